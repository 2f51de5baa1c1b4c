"""The values by which episodes are filtered and sorted: four of the table's columns, any attribute, and the scores."""

import functools
import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.inspect.attributes import SortKey, attrs_texts, sort_key
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.scoring import scores_of
from episodestore.storage.names import ATTRS
from episodestore.storage.segments import parse_attrs
from episodestore.storage.selection import Selection
from episodestore.storage.table import ENDINGS

OWN_COLUMNS = ("id", "length", "task", "ending")
#: The characters that are kept of a text, since every episode's is kept. A hash stands for the rest.
_LONGEST_KEY = 200

_KeysByName = dict[str, SortKey | None]


class Column(NamedTuple):
    """Episodes often share a value, so it is judged once: `codes` has each episode's position in `keys`."""

    keys: list[SortKey | None]
    codes: Array


def cell_key(value: Json) -> SortKey | None:
    """Return what a value is compared by. Long texts are ordered by their starts, and equal only if all is."""
    key = sort_key(value)
    if key and isinstance(key.value, str) and len(key.value) > _LONGEST_KEY:
        rest = hashlib.blake2b(key.value.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        return SortKey(is_text=True, value=key.value[:_LONGEST_KEY] + rest)
    return key


class Columns:
    """The columns of some episodes, by the names that a person types.

    `previous`, of an earlier commit, lends the attrs that it has read, so a growing store has each read once.
    `scores` gives a score's values by its name; by default they are worked out when they are first asked for.
    """

    def __init__(
        self, episodes: Selection, previous: "Columns | None" = None, scores: Callable[[str], Array] | None = None
    ) -> None:
        self.episodes = episodes
        self._scores = scores or self._computed_score
        self.computed: dict[str, Array] = {}
        layout = episodes.snapshot.commit.arrays.get(ATTRS)
        self.attrs_uid = layout.uid if layout else None
        self.attrs_by_row: dict[int, _KeysByName] = {}
        if previous and previous.attrs_uid == self.attrs_uid:  # A compaction makes a new array, with other rows.
            self.attrs_by_row = previous.attrs_by_row

    def full_name(self, name: str) -> str:
        """Return one of `OWN_COLUMNS`, "attrs.NAME" or "scores.NAME".

        An attribute wins over a score of its name, and over "steps", which is otherwise the length. Whether there is
        one goes by the whole store, so that a name means the same in every view.
        """
        if name in OWN_COLUMNS or name.startswith("attrs."):
            return name
        score = name.removeprefix("scores.")
        if (name != "steps" and score not in SCORES) or name in self.store_attr_names:
            return f"attrs.{name}"
        return "length" if name == "steps" else f"scores.{score}"

    @functools.cached_property
    def store_attr_names(self) -> set[str]:
        """The attributes that any episode of the whole store has."""
        rows = np.unique(Selection(self.episodes.snapshot).column("attrs")).tolist()
        return {name for attrs in self._attrs(rows) for name in attrs}

    def named(self, name: str) -> Column:
        """Return the column that `full_name` takes this name for."""
        source, _, rest = self.full_name(name).partition(".")
        stored = self._scores(rest) if source == "scores" else self.episodes.column(source)
        distinct, codes = np.unique(stored, return_inverse=True)
        cells = distinct.tolist()
        keys: list[SortKey | None]
        match source:
            case "task":
                keys = [cell_key(self.episodes.tasks[cell]) for cell in cells]
            case "ending":
                keys = [cell_key(ENDINGS[cell]) for cell in cells]
            case "attrs":
                keys = [attrs.get(rest) for attrs in self._attrs(cells)]
            case _:
                keys = [sort_key(cell) for cell in cells]
        return Column(keys=keys, codes=codes)

    def ranks(self, name: str, *, reverse: bool) -> Array:
        """Return a number for each episode to be sorted by. Missing values come last, in either direction."""
        source, _, rest = self.full_name(name).partition(".")
        if source in ("id", "length", "scores"):
            numbers = self._scores(rest) if source == "scores" else self.episodes.column(source)
            return -numbers if reverse else numbers  # NumPy sorts NaN last.
        keys, codes = self.named(name)
        ordered = sorted({key for key in keys if key}, reverse=reverse)
        rank_of = {key: rank for rank, key in enumerate([*ordered, None])}
        return np.array([rank_of[key] for key in keys], np.int64).take(codes)

    def _computed_score(self, name: str) -> Array:
        if name not in self.computed:
            self.computed |= scores_of(self.episodes, [name])
        return self.computed[name]

    def _attrs(self, rows: list[int]) -> list[_KeysByName]:
        """Return the attrs in these ascending rows, and keep only those."""
        known = dict(self.attrs_by_row)  # Other threads may be reading it.
        missing = [row for row in rows if row not in known]
        by_text: dict[str, _KeysByName] = {}
        for row, text in zip(missing, attrs_texts(self.episodes.snapshot, np.array(missing, np.int64))):
            if text not in by_text:
                by_text[text] = {name: cell_key(value) for name, value in parse_attrs(text)[0].items()}
            known[row] = by_text[text]
        self.attrs_by_row = {row: known[row] for row in rows}
        return [known[row] for row in rows]
