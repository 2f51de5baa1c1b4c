"""The values by which episodes are filtered and sorted: four of the table's columns, any attribute, and the scores."""

import functools
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.inspect.attributes import SortKey, sort_key
from episodestore.inspect.attrs_index import AttrsIndex, Column, cell_key
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.scoring import scores_of
from episodestore.storage.selection import Selection
from episodestore.storage.table import ENDINGS

OWN_COLUMNS = ("id", "length", "task", "ending")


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
        self.attrs: AttrsIndex = AttrsIndex(episodes.snapshot)
        if previous and previous.attrs.fits(episodes.snapshot):
            self.attrs = previous.attrs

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
        return self.attrs.names(Selection(self.episodes.snapshot))

    def named(self, name: str) -> Column:
        """Return the column that `full_name` takes this name for."""
        source, _, rest = self.full_name(name).partition(".")
        if source == "attrs":
            return self.attrs.column(self.episodes, rest)
        stored = self._scores(rest) if source == "scores" else self.episodes.column(source)
        distinct, codes = np.unique(stored, return_inverse=True)
        cells = distinct.tolist()
        keys: list[SortKey | None]
        match source:
            case "task":
                keys = [cell_key(self.episodes.tasks[cell]) for cell in cells]
            case "ending":
                keys = [cell_key(ENDINGS[cell]) for cell in cells]
            case _:
                keys = [sort_key(cell) for cell in cells]
        return Column(keys=keys, codes=codes)

    def numbers(self, name: str) -> Array | None:
        """Return the ids, the lengths or a score, with NaN for one that is missing. Any other column gives None."""
        source, _, rest = self.full_name(name).partition(".")
        if source == "scores":
            return self._scores(rest)
        return self.episodes.column(source) if source in ("id", "length") else None

    def ranks(self, name: str, *, reverse: bool) -> Array:
        """Return a number for each episode to be sorted by. Missing values come last, in either direction."""
        numbers = self.numbers(name)
        if numbers is not None:
            return -numbers if reverse else numbers  # NumPy sorts NaN last.
        keys, codes = self.named(name)
        ordered = sorted({key for key in keys if key}, reverse=reverse)
        rank_of = {key: rank for rank, key in enumerate([*ordered, None])}
        return np.array([rank_of[key] for key in keys], np.int64).take(codes)

    def _computed_score(self, name: str) -> Array:
        if name not in self.computed:
            self.computed |= scores_of(self.episodes, [name])
        return self.computed[name]
