"""The episode table: filtered and sorted here, so that the browser holds only the rows in sight."""

import collections
import json
import operator
import re
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.storage import table
from episodestore.storage.commit import ATTRS
from episodestore.store.store import Store

_TESTS = {"!=": operator.ne, "<=": operator.le, ">=": operator.ge, "=": operator.eq, "<": operator.lt, ">": operator.gt}
_OWN_COLUMNS = ("id", "length", "task", "ending")
_MOST_COLUMNS, _SHORT, _LONGEST, _SAMPLED, _BLOCK = 3, 24, 200, 100, 1024


def words(text: str) -> list[str]:
    """Split at spaces that are not between double quotes, and drop those quotes."""
    return [word.replace('"', "") for word in re.findall(r'(?:[^\s"]|"[^"]*"?)+', text)]


def as_text(value: Any) -> str:
    """Return an attribute as the page shows it. JavaScript would round large integers, and JSON has no NaN."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _key(value: Any) -> tuple[Any, ...]:
    """Return what a value is compared by: numbers, then text, with the empty key for none."""
    if value is None or value != value:
        return ()
    return (0, value) if isinstance(value, int | float) else (1, as_text(value)[:_LONGEST])


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except (ValueError, RecursionError):
        return text


class Listing:
    """`previous`, of an earlier commit, lends the attributes that it has read."""

    def __init__(self, store: Store, previous: "Listing | None") -> None:
        self._store, layout = store, store._snapshot.commit.arrays.get(ATTRS)
        self._uid = layout.uid if layout else None
        self._attrs: dict[int, dict[str, Any]] = previous._attrs if previous and previous._uid == self._uid else {}
        self._last: tuple[tuple[str, str], Array] | None = None

    def attr_names(self) -> list[str]:
        """Choose the attributes that get a column, from some episodes: short ones, first those that vary."""
        seen: dict[str, set[str]] = collections.defaultdict(set)
        for position in np.linspace(0, len(self._store) - 1, min(_SAMPLED, len(self._store)), dtype=int).tolist():
            for name, value in self._store[position].attrs.items():
                seen[name].add(as_text(value))
        short = [name for name, values in seen.items() if max(map(len, values)) <= _SHORT]
        return sorted(short, key=lambda name: len(seen[name]) < 2)[:_MOST_COLUMNS]

    def rows(self, filter: str, sort: str, first: int, count: int) -> dict[str, Any]:
        order, rows = self._order(filter, sort), []
        for position in order[first : first + count].tolist():
            episode = self._store[position]
            rows.append(
                {
                    "id": episode.id,
                    "length": len(episode),
                    "task": episode.task[:_LONGEST],
                    "ending": table.ENDINGS[episode._record[table.ENDING]],
                    "attrs": [[name, as_text(value)[:_LONGEST]] for name, value in episode.attrs.items()],
                }
            )
        return {"total": len(order), "rows": rows}

    def place(self, filter: str, sort: str, id_: int) -> int | None:
        """Return the number of an episode's row, if it has one."""
        found = np.flatnonzero(self._store._ids[self._order(filter, sort)] == id_)
        return int(found[0]) if len(found) else None

    def runs(self, filter: str) -> list[list[int]]:
        """Return the first and the last id of each run of consecutive ids that pass the filter."""
        ids = self._store._ids[self._passing(filter)]
        firsts, lasts = ids[np.diff(ids, prepend=-2) > 1], ids[np.diff(ids, append=1 << 62) > 1]
        return [list(run) for run in zip(firsts.tolist(), lasts.tolist())]

    def _order(self, filter: str, sort: str) -> Array:
        """Return positions; "-" before the name reverses. Ties stay in order of id, and missing values come last."""
        if (last := self._last) and last[0] == (filter, sort):
            return last[1]
        name, passing = sort.removeprefix("-"), np.flatnonzero(self._passing(filter))
        if name in ("id", "length"):
            ranks = self._store.episodes[name] * (1 if name == sort else -1)
        else:
            keys, codes = self._column(name)
            rank = {key: at for at, key in enumerate(sorted(set(keys) - {()}, reverse=name != sort))}
            ranks = np.array([rank.get(key, len(rank)) for key in keys], np.int64)[codes]
        order: Array = passing[np.argsort(ranks[passing], kind="stable")]
        self._last = (filter, sort), order
        return order

    def _passing(self, filter: str) -> Array:
        keep = np.ones(len(self._store), bool)
        for word in words(filter):
            if found := re.fullmatch(f"(.+?)({'|'.join(_TESTS)})(.*)", word):
                keep &= self._compared(*found.groups())
                continue
            named = np.array([word.casefold() in task.casefold() for task in self._store.tasks], bool)
            is_id = re.fullmatch("[0-9]{1,18}", word) and self._store._ids == int(word)
            keep &= named[self._store.episodes["task"]] | (False if is_id is None else is_id)
        return keep

    def _compared(self, name: str, sign: str, text: str) -> Array:
        keys, codes = self._column(name)
        if keys and not any(keys):
            raise UsageError(f"no episode has an attribute {name!r}; the table also has {', '.join(_OWN_COLUMNS)}")
        # 7 equals the text "7" too, but only a number is less than 7.
        readings = [_typed(text), text] if sign in ("=", "!=") else [_typed(text)]
        wanted = {key[0]: key for key in map(_key, readings) if key}
        test = _TESTS[sign]
        passed = [test(key, wanted[key[0]]) if key and key[0] in wanted else sign == "!=" for key in keys]
        found: Array = np.array(passed, bool)[codes]
        return found

    def _column(self, name: str) -> tuple[list[tuple[Any, ...]], Array]:
        """Return keys, and for each episode the position of its own. "attrs.length" is the attribute of that name."""
        column = table.COLUMNS.index(name) if name in _OWN_COLUMNS else table.ATTRS
        distinct, codes = np.unique(self._store._records[:, column], return_inverse=True)
        cells = distinct.tolist()
        if column == table.ATTRS:
            attrs, name = self._read_attrs(cells), name.removeprefix("attrs.")
            return [attrs[row].get(name, ()) for row in cells], codes
        texts = self._store.tasks if name == "task" else table.ENDINGS if name == "ending" else None
        return [(0, cell) if texts is None else _key(texts[cell]) for cell in cells], codes

    def _read_attrs(self, rows: list[int]) -> dict[int, dict[str, Any]]:
        """Return the keys of the attributes in these ascending rows. Each row is read once, however the store grows."""
        known: dict[int, dict[str, Any]] = self._attrs | {-1: {}}
        missing = np.array([row for row in rows if row not in known], np.int64)
        for block in np.split(missing, np.flatnonzero(np.diff(missing // _BLOCK)) + 1) if len(missing) else ():
            first = int(block[0])
            texts = self._store._snapshot.texts(ATTRS, first, int(block[-1]) + 1)
            parsed = {text: {name: _key(value) for name, value in json.loads(text).items()} for text in set(texts)}
            known.update((row, parsed[text]) for row, text in enumerate(texts, first))
        self._attrs = {row: known[row] for row in rows}
        return known
