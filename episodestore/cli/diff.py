"""The `diff` command."""

import json

import click

from episodestore.aliases import Json
from episodestore.cli import render
from episodestore.cli.options import complete_tags, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Styled
from episodestore.inspect.diff import (
    Diff,
    EpisodeChange,
    EpisodeChanges,
    FieldChanges,
    NamedChange,
    StepsChange,
    compare,
)
from episodestore.inspect.doctor.fix_commands import id_list
from episodestore.inspect.versions import from_history
from episodestore.io.remote.folder import folder_at
from episodestore.storage.history import History
from episodestore.wording import counted, listing

_MOST = 20
_LONGEST_VALUE = 80


@click.command()
@store_argument
@click.argument("first", metavar="A", shell_complete=complete_tags)
@click.argument("second", metavar="[B]", required=False, shell_complete=complete_tags)
@click.option("--all", "everything", is_flag=True, help=f"List every id and change, not only {_MOST}.")
@json_option
def diff(path: str, first: str, second: str | None, everything: bool, as_json: bool) -> None:
    """Say what changed from version A to version B, or to the current one.

    A and B are numbers or tags. The tag of a view stands for its episodes alone. Values and labels are compared on
    the steps that both versions have.

    \b
    Examples:
      episodestore diff demos.zarr paper
      episodestore diff demos.zarr 40 41 --json
    """

    def read(history: History) -> Diff:
        last = history.head.commit.version if second is None else second
        return compare(history.selection(first), history.selection(last))

    found = from_history(folder_at(path, None), read)
    if as_json:
        emit_json(found)
        return
    render.line(Styled(path, "bold"), f" from version {found.before} to version {found.after}: {in_short(found)}")
    most = None if everything else _MOST
    _print_section("Episodes", _episode_lines(found.episodes, most), most)
    _print_section("Fields", _field_lines(found.fields), most)
    _print_section("The store's attributes", list(map(_attr_change, found.attrs)), most)


def in_short(found: Diff) -> str:
    """Return such as "2 episodes added, 1 field dropped"."""
    groups = {"episode": vars(found.episodes), "field": vars(found.fields), "attribute": {"changed": found.attrs}}
    counts = [f"{counted(len(some), noun)} {how}" for noun in groups for how, some in groups[noun].items() if some]
    return ", ".join(counts) or "no difference"


def _print_section(title: str, lines: list[str], most: int | None) -> None:
    if lines:
        render.heading(title)
        for line in lines[:most]:
            render.line("  ", line)
        render.more(len(lines) - len(lines[:most]), "--all lists them")


def _episode_lines(episodes: EpisodeChanges, most: int | None) -> list[str]:
    """Episodes that changed in the same way share a line."""
    lines = []
    if episodes.added:
        lines.append(f"added    {_ids(episodes.added, most)}")
    if episodes.removed:
        lines.append(f"removed  {_ids(episodes.removed, most)}")
    alike: dict[str, list[int]] = {}
    for change in episodes.changed:
        for aspect in _aspects(change):
            alike.setdefault(aspect, []).append(change.id)
    return lines + [f"changed  {_ids(ids, most)}: {aspect}" for aspect, ids in alike.items()]


def _ids(ids: list[int], most: int | None) -> str:
    runs = id_list(ids).split(",")
    shown = ",".join(runs[:most])
    return shown if len(runs[:most]) == len(runs) else f"{shown},... ({len(ids):,} in all)"


def _aspects(change: EpisodeChange) -> list[str]:
    aspects = [_steps_change(change.steps)] if change.steps else []
    if change.values:
        aspects.append(f"values of {listing(change.values)}")
    if change.task:
        aspects.append(f"task {_value(change.task.before)} -> {_value(change.task.after)}")
    if change.ending:
        aspects.append(f"ending {change.ending.before} -> {change.ending.after}")
    aspects += map(_attr_change, change.attrs)
    if change.labels:
        aspects.append(f"labels of {listing(change.labels)}")
    return aspects


def _steps_change(steps: StepsChange) -> str:
    gains = {"start": -steps.shift, "end": steps.shift + steps.after - steps.before}
    ends = [f"{abs(gain):,} {'more' if gain > 0 else 'fewer'} at the {end}" for end, gain in gains.items() if gain]
    return f"steps, {' and '.join(ends)}"


def _field_lines(fields: FieldChanges) -> list[str]:
    return [
        *(f"added    {name}" for name in fields.added),
        *(f"dropped  {name}" for name in fields.dropped),
        *(f"renamed  {change.before} -> {change.after}" for change in fields.renamed),
        *(f"changed  {change.name}: {change.before} -> {change.after}" for change in fields.changed),
        *(f"updated  {name}" for name in fields.updated),
    ]


def _attr_change(change: NamedChange) -> str:
    return f"{change.name} {_value(change.before)} -> {_value(change.after)}"


def _value(value: Json) -> str:
    """Text is quoted and numbers are whole, so that "1" and 1, or 30 and 30.0000001, are seen to differ."""
    text = "(none)" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
