"""The episode table: filtered and sorted here, so that the browser holds only the rows in sight."""

import collections
import operator
import re
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import UsageError
from episodestore.inspect.attributes import SortKey, as_text, typed_value
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import Episode, record_of
from episodestore.store.store import Store, selection_of
from episodestore.viewer.columns import OWN_COLUMNS, Columns, cell_key
from episodestore.viewer.text import LONGEST_CELL, attr_pairs, words

_TESTS = {"!=": operator.ne, "<=": operator.le, ">=": operator.ge, "=": operator.eq, "<": operator.lt, ">": operator.gt}
_COMPARISON = re.compile(f"(?P<name>.+?)(?P<sign>{'|'.join(_TESTS)})(?P<typed>.*)")
_ID = re.compile("[0-9]{1,18}")

#: So many attributes get a column, if they have at most so many characters in so many sampled episodes.
_MOST_COLUMNS = 3
_SHORT = 24
_SAMPLED = 100


class Order(NamedTuple):
    """Which episodes are listed, as the person typed it, and by which column; "-" before its name reverses."""

    filter: str
    sort: str


class Listing:
    def __init__(self, store: Store, columns: Columns) -> None:
        self._store = store
        self._episodes = selection_of(store)
        self._columns = columns
        #: The latest order's positions, since scrolling asks for the same again and again.
        self._latest: dict[Order, Array] = {}

    def attr_names(self) -> list[str]:
        """Choose the attributes that get a column: short ones, first those that vary."""
        count = len(self._store)
        seen: dict[str, set[str]] = collections.defaultdict(set)
        for position in np.linspace(0, count - 1, min(_SAMPLED, count), dtype=int).tolist():
            for name, value in self._store[position].attrs.items():
                seen[name].add(as_text(value))
        short = [name for name, values in seen.items() if max(map(len, values)) <= _SHORT]
        return sorted(short, key=lambda name: len(seen[name]) == 1)[:_MOST_COLUMNS]

    def rows(self, order: Order, *, first: int, count: int) -> dict[str, Json]:
        """Return some of the `rows`, and their `total`."""
        positions = self._positions(order)
        in_sight = positions[first : first + count].tolist()
        return {"total": len(positions), "rows": [_row(self._store[position]) for position in in_sight]}

    def place(self, order: Order, id_: int) -> int | None:
        """Return the number of an episode's row, if it has one."""
        ids = self._episodes.column("id")[self._positions(order)]
        found = np.flatnonzero(ids == id_)
        return int(found[0]) if len(found) else None

    def runs(self, filter: str) -> list[tuple[int, int]]:
        """Return the first and the last id of each run of consecutive ids that pass the filter."""
        ids = self._episodes.column("id")[self._passing(filter)]
        is_first = np.ones(len(ids), bool)
        is_first[1:] = np.diff(ids) > 1
        is_last = np.roll(is_first, -1)
        return list(zip(ids[is_first].tolist(), ids[is_last].tolist()))

    def _positions(self, order: Order) -> Array:
        """Return the listed episodes' positions. Ties stay in order of id."""
        positions = self._latest.get(order)
        if positions is None:
            passing = np.flatnonzero(self._passing(order.filter))
            ranks = self._ranks(order.sort.removeprefix("-"), reverse=order.sort.startswith("-"))
            positions = passing[np.argsort(ranks[passing], kind="stable")]
            self._latest = {order: positions}
        return positions

    def _ranks(self, name: str, *, reverse: bool) -> Array:
        """Return a number for each episode to be sorted by. Missing values come last, in either direction."""
        if name in ("id", "length"):
            numbers = self._episodes.column(name)
            return -numbers if reverse else numbers
        keys, codes = self._columns.named(name)
        ordered = sorted({key for key in keys if key}, reverse=reverse)
        rank_of = {key: rank for rank, key in enumerate([*ordered, None])}
        return np.array([rank_of[key] for key in keys], np.int64).take(codes)

    def _passing(self, filter: str) -> Array:
        """Say for each episode whether it fits every word of the filter."""
        passing = np.ones(len(self._episodes), bool)
        for word in words(filter):
            comparison = _COMPARISON.fullmatch(word)
            passing &= self._compared(**comparison.groupdict()) if comparison else self._named_by(word)
        return passing

    def _named_by(self, word: str) -> Array:
        """Say for each episode whether the word is part of its task, or is its id."""
        in_task = np.array([word.casefold() in task.casefold() for task in self._store.tasks], bool)
        named = in_task.take(self._episodes.column("task"))
        if _ID.fullmatch(word):
            named |= self._episodes.column("id") == int(word)
        return named

    def _compared(self, name: str, sign: str, typed: str) -> Array:
        keys, codes = self._columns.named(name)
        if keys and not any(keys):
            raise UsageError(f"no episode has an attribute {name!r}; the table also has {', '.join(OWN_COLUMNS)}")
        # 7 equals the text "7" too, but only a number is less than 7.
        readings = [typed_value(typed), typed] if sign in ("=", "!=") else [typed_value(typed)]
        wanted = {key.is_text: key for key in map(cell_key, readings) if key}

        def passes(key: SortKey | None) -> bool:
            if key is None or key.is_text not in wanted:
                return sign == "!="
            return bool(_TESTS[sign](key, wanted[key.is_text]))

        return np.array([passes(key) for key in keys], bool).take(codes)


def _row(episode: Episode) -> dict[str, Json]:
    return {
        "id": episode.id,
        "length": len(episode),
        "task": episode.task[:LONGEST_CELL],
        "ending": ENDINGS[record_of(episode).ending],
        "attrs": attr_pairs(episode.attrs, LONGEST_CELL),
    }
