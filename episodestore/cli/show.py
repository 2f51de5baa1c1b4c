"""The `show` command."""

import itertools
import math
from typing import Any

import click
import numpy as np
from rich.cells import cell_len

from episodestore.cli import render
from episodestore.cli.common import emit_json, fields_argument, json_option, store_argument
from episodestore.cli.render import Cell, Styled
from episodestore.display.pictures import shown_as
from episodestore.fields.field import Field, describe, is_text
from episodestore.fields.rates import rate_of
from episodestore.fields.roles import is_picture
from episodestore.inspect.clip import write_clip
from episodestore.inspect.contact_sheet import contact_sheet
from episodestore.inspect.series import changes, curves, sole_value
from episodestore.inspect.summary import episode_row
from episodestore.opening import open as open_store
from episodestore.sampling.choices import chosen_fields
from episodestore.store.episode import Episode
from episodestore.wording import counted

_MOST, _MOST_WHEN_NAMED = 8, 4096


@click.command()
@store_argument
@click.argument("id_", metavar="ID", type=int, required=False)
@fields_argument
@click.option("--png", type=click.Path(dir_okay=False), help="Write a contact sheet with plots.")
@click.option("--mp4", type=click.Path(dir_okay=False), help="Write a clip of the cameras.")
@click.option("--fps", type=click.FloatRange(0.01, 1000), help="The clip's rate, if not the episode's fps (or 20).")
@json_option
def show(
    path: str,
    id_: int | None,
    named: tuple[str, ...],
    png: str | None,
    mp4: str | None,
    fps: float | None,
    as_json: bool,
) -> None:
    """Show one episode: sparklines, a picture or a clip.

    With FIELD it shows only these fields, and all their dimensions.

    \b
    Examples:
      episodestore show demos.zarr 3
      episodestore show demos.zarr 3 action
      episodestore show demos.zarr 3 --png sheet.png --mp4 clip.mp4
    """
    if id_ is None:
        raise click.UsageError("give the ID of an episode, which `episodestore ls` lists; `info` shows the whole store")
    if fps is not None and (not mp4 or math.isnan(fps)):
        raise click.UsageError("--fps is a number for the clip; give it with --mp4")
    store = open_store(path)
    episode, names = store.by_id(id_), chosen_fields(store.signature, named or None)
    if mp4:
        write_clip(episode, names, mp4, fps or rate_of(store.attrs, episode.attrs) or 20)
    if png:
        contact_sheet(episode, names).save(png, "PNG")
    files, most = [file for file in (png, mp4) if file], _MOST_WHEN_NAMED if named or as_json else _MOST
    if files and not as_json:
        return render.line(f"Wrote {' and '.join(files)}")
    fields = {name: _outline(episode, name, store.signature[name], most) for name in names}
    if as_json:
        for dimension in (dimension for field in fields.values() for dimension in field.get("dimensions", ())):
            del dimension["values"]
        return emit_json(vars(episode_row(episode)) | {"fields": fields, "files": files})
    _print_head(vars(episode_row(episode)))
    _print_fields(fields, store.signature, most)


def _outline(episode: Episode, name: str, field: Field, most: int) -> dict[str, Any]:
    outline: dict[str, Any] = {"type": describe(field)}
    if is_picture(field):
        return outline | {"picture": shown_as(field)}
    if field.per_episode:
        value = episode[name][episode[f"mask/{name}"]] if field.ragged else episode[name]
        return outline | ({"value": np.asarray(value).tolist()} if np.size(value) <= most else {})
    if is_text(field):
        texts = itertools.islice(changes(episode, name), most + 1)
        return outline | {"texts": [{"step": step, "text": text} for step, text in texts]}
    dimensions = []
    for label, values in curves(episode, name, most).items():
        finite = values[np.isfinite(values)].astype(np.uint8 if values.dtype == bool else values.dtype)
        low, high = (finite.min().item(), finite.max().item()) if len(finite) else (math.nan, math.nan)
        dimensions.append(
            {"name": label, "min": low, "max": high, "not_finite": len(values) - len(finite), "values": values}
        )
    return outline | {"dimensions": dimensions}


def _print_head(row: dict[str, Any]) -> None:
    facts = [counted(row["length"], "step"), row["ending"].replace("none", "no ending")]
    facts.append(f"{'with' if row['has_final'] else 'no'} final observation")
    render.line(Styled(f"Episode {row['id']}", "bold"), ": " + ", ".join(facts))
    labels = [(name, row[name]) for name in ("task", "key") if row[name]]
    labels += [(name, render.brief(value)) for name, value in row["attrs"].items()]
    render.table(None, [(Styled(name, "dim"), value) for name, value in labels], indent=2)


def _bound(value: float) -> str:
    """Round a huge integer, such as a clock in nanoseconds: in full it would leave the sparklines no room."""
    return render.number(float(value) if abs(value) >= 1e9 else value)


def _print_fields(fields: dict[str, dict[str, Any]], signature: dict[str, Field], most: int) -> None:
    dimensions = [dimension for field in fields.values() for dimension in field.get("dimensions", ())]
    # All sparklines start and end in the same columns, so that they can be compared step by step.
    labels = render.aligned(dimension["name"] for dimension in dimensions)
    low, high = (max((len(_bound(d[key])) for d in dimensions), default=0) for key in ("min", "max"))
    columns = max(10, render.width() - max(map(cell_len, labels.values()), default=0) - low - high - 12)
    render.line()
    for name, outline in fields.items():
        field, dimensions, texts = signature[name], outline.get("dimensions", []), outline.get("texts", [])
        detail = outline["type"].removesuffix("[]") + ", once an episode" * field.per_episode
        detail += ", magnitudes" * (field.dtype.kind == "c" and bool(dimensions) and not field.ragged)
        note = render.brief(outline.get("value", ""))
        if "picture" in outline:
            note = "see --png" + " or --mp4" * (not field.per_episode)
        if (value := sole_value({d["name"]: d["values"] for d in dimensions})) is not None:
            note, dimensions = f"always {render.number(value)}" + " rows" * field.ragged, []
        render.line(Styled(name, "name"), "  ", Styled(detail, "dim"), f"  {note}" * bool(note))
        rows: list[list[Cell]] = []
        for d in dimensions:
            style = "error" if d["not_finite"] else "dim" if d["min"] == d["max"] else "chart"
            extent = f"{_bound(d['min']):>{low}} to {_bound(d['max']):>{high}}"
            rows.append([labels[d["name"]], Styled(render.sparkline(d["values"], columns), style), extent])
        render.table(None, rows, "===", indent=2)
        if rows and not field.ragged:
            render.more(math.prod(field.shape) - len(rows), "name the field to see all")
        render.table(None, [(Styled(f"step {t['step']}", "dim"), str(t["text"])) for t in texts[:most]], "=<", indent=2)
        if len(texts) > most:
            render.line(Styled("  and more; name the field to see all", "dim"))
