"""The options with which every command chooses episodes: --ids, --task, --where, --length and --ended."""

import dataclasses
import functools
import re
import warnings
from typing import NamedTuple

import click
import numpy as np

from episodestore.aliases import Array
from episodestore.cli.options import Command
from episodestore.errors import NotFoundError, UsageError
from episodestore.inspect.attributes import typed_value
from episodestore.inspect.columns import OWN_COLUMNS, Columns
from episodestore.inspect.filters import Condition, meeting, parse_condition
from episodestore.storage.table import ENDINGS
from episodestore.store.store import Store, episodes_or_segments, with_attrs
from episodestore.wording import listing

_RANGE = re.compile(r"\s*(?P<low>\d{1,18})?(?P<dash>-(?P<high>\d{1,18})?)?\s*")
_NO_LIMIT = 1 << 62


class Range(NamedTuple):
    """Whole numbers, with both ends included."""

    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class Criteria:
    """The options as given. An episode must meet all of them. It is false if none was given."""

    ids: list[Range]
    tasks: tuple[str, ...]
    where: list[Condition]
    lengths: list[Range]
    ended: str | None

    def __bool__(self) -> bool:
        return any(vars(self).values())


def parse_ranges(text: str) -> list[Range]:
    """Parse such as "3,7-9,20-"."""
    return [_parse_range(part) for part in text.split(",")]


def _parse_range(text: str) -> Range:
    found = _RANGE.fullmatch(text)
    if found and (found["low"] or found["high"]):
        low = int(found["low"] or 0)
        high = int(found["high"] or _NO_LIMIT) if found["dash"] else low
        if low <= high:
            return Range(low, high)
    raise click.BadParameter(f"expected numbers and ranges such as 3,7-9,20-, got {text!r}")


def _ranges_option(_: click.Context, __: click.Parameter, text: str | None) -> list[Range]:
    return [] if text is None else parse_ranges(text)


def _where_option(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[Condition]:
    conditions = []
    for text in texts:
        condition = parse_condition(text)
        if condition is None:
            raise click.BadParameter(
                f"expected NAME=VALUE, or one of != < <= > >= for the sign, in quotes; got {text!r}"
            )
        conditions.append(condition)
    return conditions


def selection_options(command: Command) -> Command:
    """Give a command the options, which it receives as one argument, `criteria`."""

    @click.option(
        "--ids", callback=_ranges_option, metavar="IDS", help="Only these ids, such as 3,7-9,20-. Both ends count."
    )
    @click.option("--task", "tasks", multiple=True, help="Only episodes of this task; repeat it for several.")
    @click.option(
        "--where",
        multiple=True,
        callback=_where_option,
        metavar="CONDITION",
        help="Such as success=false, 'steps>50' or 'jerk>=3', of an attribute or a score; may be repeated.",
    )
    @click.option(
        "--length", "lengths", callback=_ranges_option, metavar="STEPS", help="Only these lengths: -10 or 50-200."
    )
    @click.option("--ended", type=click.Choice(ENDINGS), help="Only episodes that ended this way.")
    @functools.wraps(command)
    def with_criteria(
        ids: list[Range],
        tasks: tuple[str, ...],
        where: list[Condition],
        lengths: list[Range],
        ended: str | None,
        **rest: object,
    ) -> None:
        command(criteria=Criteria(ids=ids, tasks=tasks, where=where, lengths=lengths, ended=ended), **rest)

    return with_criteria


def select(store: Store, criteria: Criteria, strict: bool = True) -> Store:
    """Return the view that meets the criteria. With `strict`, an unknown task, attribute or single id raises."""
    if not criteria:
        return store
    if strict:
        _check_known(store, criteria)
    column = episodes_or_segments(store).column
    keep = np.ones(len(store), bool)
    if criteria.ids:
        keep &= _within(column("id"), criteria.ids)
    if criteria.lengths:
        keep &= _within(column("length"), criteria.lengths)
    if criteria.ended:
        keep &= column("ending") == ENDINGS.index(criteria.ended)
    view = store.filter(keep, task=criteria.tasks or None)
    for condition in criteria.where:
        view = _meeting(view, condition, strict)
    return view


def _meeting(view: Store, condition: Condition, strict: bool) -> Store:
    name, sign, typed = condition
    columns = Columns(episodes_or_segments(view))
    if name in OWN_COLUMNS and name in columns.store_attr_names:
        if sign != "=":
            raise UsageError(f"{name!r} is an attribute too: write attrs.{name}, or use --ids, --length or --task")
        name = f"attrs.{name}"
    source, _, attribute = columns.full_name(name).partition(".")
    is_unknown = source == "attrs" and attribute not in columns.store_attr_names
    value = typed_value(typed)
    if condition.asks_for_null:
        if is_unknown and len(view):
            warnings.warn(f"no episode has the attribute {attribute!r}, so it is null in all", stacklevel=2)
    elif source == "attrs" and sign == "=" and (is_unknown or isinstance(value, list | dict)):
        return with_attrs(view, {attribute: value})  # It compares by content, and warns of an unknown name.
    elif is_unknown and not strict:
        return view if sign == "!=" else view[:0]
    return view.filter(meeting(columns, condition._replace(name=name)))


def _check_known(store: Store, criteria: Criteria) -> None:
    single_ids = [low for low, high in criteria.ids if low == high]
    episodes_or_segments(store).whole.positions_of(np.array(single_ids, np.int64))  # Raises for one that is missing.
    known = store.tasks if criteria.tasks else []
    for task in criteria.tasks:
        if task not in known:
            raise NotFoundError(f"{store.path} has no task {task!r}; its tasks are {listing(known)}")


def _within(values: Array, ranges: list[Range]) -> Array:
    inside = np.zeros(len(values), bool)
    for low, high in ranges:
        inside |= (low <= values) & (values <= high)
    return inside
