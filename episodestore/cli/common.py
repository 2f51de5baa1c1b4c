"""What the commands share: one way to select episodes, and safe output."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable
from typing import Any

import click
import numpy as np

from episodestore.errors import EpisodeStoreError, NotFoundError
from episodestore.io.folder import Folder
from episodestore.storage.commit import read_commit
from episodestore.storage.table import ENDINGS
from episodestore.store.store import Store
from episodestore.wording import listing

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing.")
store_argument = click.argument("path", metavar="STORE", type=click.Path())


def plain(text: str) -> str:
    """Return stored text with whatever a terminal would act on, line breaks included, written as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def jsonable(value: Any) -> Any:
    """Return plain values for strict JSON, in which a number that is not finite is "nan", "inf" or "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {name: jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return (
        str(value) if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)) else value
    )


def emit_json(data: Any) -> None:
    click.echo(json.dumps(jsonable(data), indent=2))


def parse_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """A click callback for a repeated NAME=VALUE option."""
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"expected NAME=VALUE, got {wrong[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs)


def parse_attrs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    """A click callback for NAME=VALUE, where the value is JSON if it can be, and else text."""

    def value(text: str) -> Any:
        try:
            return json.loads({"True": "true", "False": "false"}.get(text, text))
        except (ValueError, RecursionError):
            return text

    return {name: value(text) for name, text in parse_pairs(context, parameter, pairs).items()}


def complete_fields(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Give the shell the fields of the store that is named on the line."""
    try:
        signature = read_commit(Folder(context.params.get("path") or context.args[0])).signature
    except (EpisodeStoreError, OSError, IndexError):
        return []
    return [name for name in signature if name.startswith(start)]


fields_argument = click.argument("named", metavar="[FIELD]...", nargs=-1, shell_complete=complete_fields)


def _ranges(_: click.Context, __: click.Parameter, text: str | None) -> list[tuple[int, int]] | None:
    """Parse "3,7-9,20-" into inclusive ranges."""
    if text is None:
        return None
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d{0,18})(-?)(\d{0,18})\s*", part)
        if (
            not found
            or not (found[1] or found[3])
            or (found[3] and (not found[2] or int(found[3]) < int(found[1] or 0)))
        ):
            raise click.BadParameter(f"expected numbers and ranges such as 3,7-9,20-, got {part!r}")
        ranges.append((int(found[1] or 0), int(found[3] or 1 << 62) if found[2] else int(found[1])))
    return ranges


@dataclasses.dataclass(frozen=True)
class Selection:
    """The selection options as given. It is false if there were none."""

    ids: list[tuple[int, int]] | None
    tasks: tuple[str, ...]
    where: dict[str, Any]
    length: list[tuple[int, int]] | None
    ended: str | None

    def __bool__(self) -> bool:
        return any(vars(self).values())


def selection(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the selection options, which it receives as one argument, `chosen`."""

    @click.option("--ids", callback=_ranges, metavar="IDS", help="Only these episode ids, such as 3,7-9,20-.")
    @click.option("--task", "tasks", multiple=True, help="Only episodes of this task; may be repeated.")
    @click.option(
        "--where", multiple=True, callback=parse_attrs, metavar="ATTR=VALUE", help="Only with this attribute."
    )
    @click.option("--length", callback=_ranges, metavar="STEPS", help="Only these lengths, such as -10 or 50-200.")
    @click.option("--ended", type=click.Choice(ENDINGS), help="Only episodes that ended this way.")
    @functools.wraps(command)
    def with_selection(**arguments: Any) -> None:
        chosen = Selection(*(arguments.pop(field.name) for field in dataclasses.fields(Selection)))
        command(chosen=chosen, **arguments)

    return with_selection


def select(store: Store, chosen: Selection, strict: bool = True) -> Store:
    """Return the view of the selected episodes. With `strict`, a task or a single id that is not there raises."""
    if not chosen:
        return store
    episodes, keep = store.episodes, np.ones(len(store), bool)
    if strict:
        store._positions(np.array([low for low, high in chosen.ids or () if low == high], np.int64))
        tasks = store.tasks if chosen.tasks else []
        if unknown := [task for task in chosen.tasks if task not in tasks]:
            raise NotFoundError(f"{store.path} has no task {unknown[0]!r}; its tasks are {listing(tasks)}")
    for column, ranges in ((episodes["id"], chosen.ids), (episodes["length"], chosen.length)):
        if ranges:
            keep &= functools.reduce(np.logical_or, ((low <= column) & (column <= high) for low, high in ranges))
    if chosen.ended:
        keep &= ~(episodes["terminated"] | episodes["truncated"]) if chosen.ended == "none" else episodes[chosen.ended]
    return store.filter(keep, task=chosen.tasks or None)._with_attrs(chosen.where)
