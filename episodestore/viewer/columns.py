"""The values by which the table is filtered and sorted: four of the episode table's columns, and any attribute."""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.inspect.attributes import SortKey, attrs_texts, sort_key
from episodestore.storage.names import ATTRS
from episodestore.storage.segments import parse_attrs
from episodestore.storage.selection import Selection
from episodestore.storage.table import ENDINGS
from episodestore.viewer.text import LONGEST_CELL

OWN_COLUMNS = ("id", "length", "task", "ending")

_KeysByName = dict[str, SortKey | None]


class Column(NamedTuple):
    """Episodes often share a value, so it is judged once: `codes` has each episode's position in `keys`."""

    keys: list[SortKey | None]
    codes: Array


def cell_key(value: Json) -> SortKey | None:
    """Return what a value is compared by. Of a long text only the start counts, since every episode's is kept."""
    key = sort_key(value)
    if key and isinstance(key.value, str):
        return SortKey(is_text=True, value=key.value[:LONGEST_CELL])
    return key


class Columns:
    """`previous`, of an earlier commit, lends the attrs that it has read, so a growing store has each read once."""

    def __init__(self, episodes: Selection, previous: "Columns | None") -> None:
        self._episodes = episodes
        layout = episodes.snapshot.commit.arrays.get(ATTRS)
        self.attrs_uid = layout.uid if layout else None
        self.attrs_by_row: dict[int, _KeysByName] = {}
        if previous and previous.attrs_uid == self.attrs_uid:  # A compaction makes a new array, with other rows.
            self.attrs_by_row = previous.attrs_by_row

    def named(self, name: str) -> Column:
        """Return one of `OWN_COLUMNS`, or else an attribute. "attrs.length" is the attribute of that name."""
        stored = self._episodes.column(name if name in OWN_COLUMNS else "attrs")
        distinct, codes = np.unique(stored, return_inverse=True)
        cells = distinct.tolist()
        keys: list[SortKey | None]
        match name:
            case "id" | "length":
                keys = [SortKey(is_text=False, value=cell) for cell in cells]
            case "task":
                keys = [cell_key(self._episodes.snapshot.tasks[cell]) for cell in cells]
            case "ending":
                keys = [cell_key(ENDINGS[cell]) for cell in cells]
            case _:
                attribute = name.removeprefix("attrs.")
                keys = [attrs.get(attribute) for attrs in self._attrs(cells)]
        return Column(keys=keys, codes=codes)

    def _attrs(self, rows: list[int]) -> list[_KeysByName]:
        """Return the attrs in these ascending rows, and keep only those."""
        known = dict(self.attrs_by_row)  # Other threads may be reading it.
        missing = [row for row in rows if row not in known]
        by_text: dict[str, _KeysByName] = {}
        for row, text in zip(missing, attrs_texts(self._episodes.snapshot, np.array(missing, np.int64))):
            if text not in by_text:
                by_text[text] = {name: cell_key(value) for name, value in parse_attrs(text)[0].items()}
            known[row] = by_text[text]
        self.attrs_by_row = {row: known[row] for row in rows}
        return [known[row] for row in rows]
