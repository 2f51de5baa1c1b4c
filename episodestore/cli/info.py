"""The `info` command."""

import dataclasses
from typing import Any

import click

from episodestore.cli import render
from episodestore.cli.common import Selection, emit_json, json_option, select, selection, store_argument
from episodestore.cli.render import Cell, Styled
from episodestore.fields.field import describe
from episodestore.inspect.shell import editable
from episodestore.inspect.summary import summarize
from episodestore.opening import open as open_store
from episodestore.store.store import Store
from episodestore.wording import counted
from episodestore.writing.crash_log import waiting

_MOST = 10


@click.command()
@store_argument
@click.option("--all", "everything", is_flag=True, help=f"List all tasks and attributes, not only {_MOST}.")
@selection
@json_option
def info(path: str, everything: bool, chosen: Selection, as_json: bool) -> None:
    """Summarize a store: fields, sizes, tasks and lengths.

    No payload is read. With a selection, the sizes are still those of the whole store.

    \b
    Examples:
      episodestore info demos.zarr
      episodestore info demos.zarr --where success=true
    """
    store = select(open_store(path), chosen)
    summary = dataclasses.asdict(
        summarize(store, most_tasks=None if everything or as_json else _MOST, exact_duration=everything)
    )
    summary["unfinished"] = _unfinished(store)
    if as_json:
        return emit_json(summary)
    of_all = f" of {len(store._snapshot.records):,}" if chosen else ""
    facts = [counted(len(store), "episode") + of_all, counted(summary["steps"], "step")]
    if summary["duration"]:
        facts.append(_pace(**summary["duration"]))
    render.line(Styled(path, "bold"))
    render.line(", ".join([*facts, render.size(summary["bytes"]) + " in the whole store" * bool(chosen)]))
    if summary["removed_steps"]:
        render.line(Styled("Removed steps still take room; `episodestore compact` frees it.", "dim"))
    if summary["unfinished"]["recordings"]:
        _print_unfinished(path, **summary["unfinished"])
    if store.signature:
        _fields(store, summary)
    if len(store):
        _episodes(summary)
    if attrs := list(summary["attrs"].items()):
        render.heading("Attributes")
        shown = attrs if everything else attrs[:_MOST]
        render.table(None, [(Styled(name, "name"), render.brief(value)) for name, value in shown], indent=2)
        render.more(len(attrs) - len(shown), "--all lists them")


def _unfinished(store: Store) -> dict[str, int]:
    """Count the recordings that were interrupted, and wait for `repair`. None is ever published to a bucket."""
    folder = store._snapshot.folder
    logs = [] if folder.remote else waiting(folder)
    return {"recordings": len(logs), "steps": sum(log.steps for log in logs)}


def _print_unfinished(path: str, recordings: int, steps: int) -> None:
    size = f"{counted(recordings, 'unfinished recording')}, {counted(steps, 'step')}"
    render.line(Styled(f"Waiting, and not part of the store: {size}.", "warning"))
    render.line(f"  To recover: episodestore repair {editable(path)}")
    render.line(f"  To drop:    episodestore repair {editable(path)} --discard")


def _pace(seconds: float, min_fps: float, max_fps: float, estimated: bool) -> str:
    rates = f"{min_fps:g}" if min_fps == max_fps else f"{min_fps:g} to {max_fps:g}"
    about = "about " if estimated else ""
    return f"{about}{_duration(seconds)} at {rates} fps"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _fields(store: Store, summary: dict[str, Any]) -> None:
    rows: list[list[Cell]] = []
    for name, field in store.signature.items():
        stored, decoded = (summary["fields"][name][key] for key in ("bytes", "decoded_bytes"))
        codec = field.codec + (f":{field.quality}" if field.quality else "")
        if field.codec != "raw" and stored and decoded:
            codec += f" {decoded / stored:.{int(decoded < 10 * stored)}f}x"
        role = "obs" if field.observation else "episode" if field.per_episode else ""
        shape = describe(field).removesuffix("[]")
        rows.append(
            [Styled(name, "name"), shape, field.kind or "text", Styled(role, "dim"), codec, render.size(stored)]
        )
    render.heading("Fields")
    render.table(("name", "type", "kind", "", "codec", "size"), rows, "<====>", indent=2)


def _episodes(summary: dict[str, Any]) -> None:
    tasks, lengths, columns = summary["tasks"], summary["lengths"], min(40, render.width() // 3)
    if summary["num_tasks"] > 1 or tasks[0]["task"]:
        render.heading("Tasks")
        rows = [
            (
                row["task"] or Styled("(none)", "dim"),
                f"{row['episodes']:,}",
                f"{row['steps']:,}",
                f"{row['steps'] / summary['steps']:.0%}",
            )
            for row in tasks
        ]
        render.table(("task", "episodes", "steps", "share"), rows, "<>>>", indent=2)
        render.more(summary["num_tasks"] - len(tasks), "--all lists them")
    render.heading("Lengths")
    if lengths["min"] == lengths["max"]:
        render.line(f"  always {counted(lengths['min'], 'step')}")
    else:
        render.line(
            "  " + ", ".join(f"{name} {render.number(lengths[name])}" for name in ("min", "median", "mean", "max"))
        )
        tallest = max(row["episodes"] for row in lengths["histogram"])
        bars = [
            (_span(row["min"], row["max"]), f"{row['episodes']:,}", render.bar(row["episodes"] / tallest, columns))
            for row in lengths["histogram"]
        ]
        render.table(None, bars, ">>=", indent=2)
    render.heading("Endings")
    endings = [f"{n:,} {name.replace('none', 'with no ending')}" for name, n in summary["endings"].items() if n]
    render.line(f"  {', '.join(endings)}; {summary['with_final']:,} with a final observation")


def _span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"
