"""The episode table: filtered and sorted here, so that the browser holds only the rows in sight."""

import collections
import functools
import re
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import UsageError
from episodestore.inspect.attributes import as_text, typed_value
from episodestore.inspect.columns import Columns
from episodestore.inspect.filters import parse_condition, passing, terms
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import record_of
from episodestore.store.store import Store
from episodestore.viewer.dimensions import Interval, reaching
from episodestore.viewer.findings import Findings
from episodestore.viewer.text import LONGEST_CELL, attr_pairs

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_INTERVAL = re.compile(rf"(?P<low>{_NUMBER})<=(?P<field>.+)\[(?P<dimension>\d{{1,9}})\]<(?P<high>{_NUMBER})")

#: So many attributes get a column, if they have at most so many characters in so many sampled episodes.
_MOST_COLUMNS = 3
_SHORT = 24
_SAMPLED = 100
_KEPT_TERMS = 16


class Order(NamedTuple):
    """Which episodes are listed, as the person typed it, and by which column; "-" before its name reverses."""

    filter: str
    sort: str


def _terms(filter: str) -> list[str]:
    """Split a filter. Beside a comparison, "and" and "or" are not words to look for in the tasks."""
    found = terms(filter)
    kept = []
    for at, term in enumerate(found):
        joins = any(map(parse_condition, found[max(at - 1, 0) : at + 2]))
        if joins and term.lower() in ("or", "|", "||"):
            raise UsageError(
                f'an episode must fit every term, so there is no {term!r}; write "{term}" to find it in tasks'
            )
        if not (joins and term.lower() in ("and", "&", "&&", ",")):
            kept.append(term.removesuffix(",") if parse_condition(term) else term)
    return kept


class Listing:
    def __init__(self, store: Store, columns: Columns, findings: Findings) -> None:
        self._store = store
        self._episodes = columns.episodes
        self._columns = columns
        self._findings = findings
        #: The latest order's positions, since scrolling asks for the same again and again.
        self._latest: dict[Order, Array] = {}
        self._passes: dict[str, Array] = {}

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
        """Return some of the `rows`, their `total`, and their `version`. With none, a `hint` says why."""
        positions = self._positions(order)
        rows = list(map(self._row, positions[first : first + count].tolist()))
        hint = "" if len(positions) or not len(self._store) else self._why_none(order.filter)
        return {"total": len(positions), "rows": rows, "version": self._store.version, "hint": hint}

    def place(self, order: Order, id_: int) -> int | None:
        """Return the number of an episode's row, if it has one."""
        ids = self._episodes.column("id")[self._positions(order)]
        found = np.flatnonzero(ids == id_)
        return int(found[0]) if len(found) else None

    def runs(self, order: Order, rows: slice) -> list[tuple[int, int]]:
        """Return the first and the last id of each run of consecutive ids in these rows."""
        ids = self._episodes.column("id")[np.sort(self._positions(order)[rows])]
        is_first = np.ones(len(ids), bool)
        is_first[1:] = np.diff(ids) > 1
        is_last = np.roll(is_first, -1)
        return list(zip(ids[is_first].tolist(), ids[is_last].tolist()))

    def progress(self, order: Order, attribute: str, after: int | None) -> dict[str, Json]:
        """Count the listed episodes that have an attribute, and find the `next` that lacks it, going round the list."""
        positions = self._positions(order)
        keys, codes = self._columns.named(f"attrs.{attribute}")
        is_judged = np.array([key is not None for key in keys], bool)[codes[positions]]
        is_failure = np.array([key is not None and not key.value for key in keys], bool)[codes[positions]]
        place = None if after is None else self.place(order, after)
        waiting = np.flatnonzero(~is_judged)
        if place is not None:
            waiting = np.concatenate([waiting[waiting > place], waiting[waiting < place]])
        return {
            "total": len(positions),
            "judged": int(is_judged.sum()),
            "failures": int(is_failure.sum()),
            "next": int(self._episodes.column("id")[positions[waiting[0]]]) if len(waiting) else None,
        }

    def passing(self, filter: str) -> Array:
        """Say for each episode whether it fits every term of the filter."""
        return functools.reduce(np.logical_and, map(self._passing, _terms(filter)), np.ones(len(self._store), bool))

    def _positions(self, order: Order) -> Array:
        """Return the listed episodes' positions. Ties stay in order of id."""
        positions = self._latest.get(order)
        if positions is None:
            listed = np.flatnonzero(self.passing(order.filter))
            ranks = self._columns.ranks(order.sort.removeprefix("-"), reverse=order.sort.startswith("-"))
            positions = listed[np.argsort(ranks[listed], kind="stable")]
            self._latest = {order: positions}
        return positions

    def _passing(self, term: str) -> Array:
        passes = self._passes.get(term)
        if passes is None:
            passes = self._judged(term)
            self._passes = dict(list(self._passes.items())[-_KEPT_TERMS:]) | {term: passes}
        return passes

    def _judged(self, term: str) -> Array:
        """The page has two kinds of term that `--where` lacks: a dimension's interval, and `finding=`."""
        if found := _INTERVAL.fullmatch(term):
            field = str(typed_value(found["field"])) if found["field"].startswith('"') else found["field"]
            interval = Interval(field, int(found["dimension"]), low=float(found["low"]), high=float(found["high"]))
            return reaching(self._episodes, interval)
        condition = parse_condition(term)
        if condition and condition.name == "finding" and condition.sign in ("=", "!="):
            return np.asarray(self._findings.having(condition.typed.lower()) == (condition.sign == "="))
        source, _, name = self._columns.full_name(condition.name).partition(".") if condition else ("", "", "")
        if source == "scores":
            self._findings.check_scored(name)
        return passing(self._columns, term)

    def _why_none(self, filter: str) -> str:
        for term in _terms(filter):
            if self._passing(term).any():
                continue
            if parse_condition(term):
                return f"No episode has {term}."
            return f"No task contains {term}. To compare, write such as success=false or steps>50."
        return "Each term fits some episodes, but no episode fits them all."

    def _row(self, position: int) -> dict[str, Json]:
        episode = self._store[position]
        return {
            "id": episode.id,
            "length": len(episode),
            "digest": str(record_of(episode).digest),
            "task": episode.task[:LONGEST_CELL],
            "ending": ENDINGS[record_of(episode).ending],
            "attrs": attr_pairs(episode.attrs, LONGEST_CELL),
            "scores": self._findings.scores_at(position),
            "findings": self._findings.badges(episode.id),
        }
