"""The marks that arrays with a value for each episode give: starts, ends and lengths."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.ambiguity import question
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import are_whole, covers, list_bounds
from episodestore.formats.containers.borders.by_row import Mark, RowMarks
from episodestore.formats.containers.columns import count, under
from episodestore.wording import listing

_JUMPS = 16  # Borders that are looked at for a jump in the observations.
#: The readings to try for a list, by what its name says.
_COVERING: dict[str | None, list[str]] = {
    "lengths": ["lengths"],
    "starts": ["starts", "ends"],
    "ends": ["ends", "last_rows"],
    "last_rows": ["last_rows", "ends"],
    None: ["starts", "ends", "last_rows", "lengths"],
}
#: The readings to offer for a list that leaves rows over.
_PARTIAL: dict[str | None, list[str]] = {"lengths": ["lengths"], "starts": ["starts", "starts_from_1"]}


class ListMarks(RowMarks):
    """Reads lists, and settles a doubtful one by the marks of the rows."""

    def named_lists(self) -> list[Mark]:
        """Return the lists named as marks that account for the whole table, or else the first that is so named."""
        shorter = [name for name, column in self.free_columns() if not self.is_by_row(column)]
        lists = [name for name in shorter if names.list_mark(name) and self.is_list(name)]
        covering = [mark for mark in map(self._covering_list, lists) if mark]
        return covering or [self.named_list(name) for name in lists[:1]]

    def _covering_list(self, name: str) -> Mark | None:
        values = self.values(name)
        said = names.list_mark(name)
        kinds = _COVERING[said]
        for rows, kind in itertools.product((self.rows, self.rows + self.spare_observations()), kinds):
            if covers(kind, values, rows):
                may_count_observations = kind == "starts" and 1 < len(values) == self.spare_observations()
                return self._starts_of_either(name) if may_count_observations else self.list_as(name, kind)
        return None

    def _starts_of_either(self, name: str) -> Mark:
        """Return starts that may count steps or observations, as the flags or jumps of the observations show."""
        either = self._lists(name, ["starts", "starts_of_obs"])
        either = [mark for mark in either if mark.episodes == self.spare_observations()] or either
        flagged = [mark.bounds for mark in self.named_by_row() if mark.episodes > 1]
        agreeing = [mark for mark in either if all(np.isin(bounds, mark.bounds).all() for bounds in flagged)]
        if len(agreeing) == 1:
            return agreeing[0]
        for mark, other in itertools.permutations(either):
            if self._jumps(mark).min() > 3 * self._jumps(other).max():
                return mark
        problem = f"{name!r} may count steps or observations"
        raise question(self.options, problem, [mark.reading() for mark in either])

    def _jumps(self, mark: Mark) -> Array:
        """Return how far the observation moves at the first borders, if each episode has a final one."""
        column = next(column for name, column in self.columns.items() if under(name, "obs"))
        firsts = (mark.bounds + np.arange(len(mark.bounds)))[1:-1][:_JUMPS]
        if column.dtype.kind not in "iuf" or not len(firsts):
            return np.zeros(1)
        pairs = [np.asarray(column[row - 1 : row + 1], np.float64) for row in firsts]
        return np.array([np.abs(pair[-1] - pair[0]).mean() for pair in pairs])

    def named_list(self, name: str) -> Mark:
        """Return the mark that a list is. Raises if it leaves rows over, unless its name allows only one reading."""
        covering = self._covering_list(name)
        if covering:
            return covering
        values = self.values(name)
        said = names.list_mark(name)
        is_plain = said == "last_rows" or (said == "starts" and values[0] != 1) or name.endswith("episode_ends")
        plain = self.list_as(name, said) if said and is_plain else None
        if plain:
            return plain
        kinds = _PARTIAL.get(said, ["ends", "last_rows"])
        readings = [mark.reading() for mark in self._lists(name, kinds)]
        problem = f"{name!r}, which is {listing(values.tolist(), 6)}, does not account for the {self.rows} rows"
        raise question(self.options, problem, [*readings, self.by_flags_alone()])

    def likely_lists(self) -> Iterator[Mark]:
        """Yield what looks like a list of borders by its values, whatever its name."""
        for name, column in self.free_columns():
            if self.is_by_row(column) or names.is_unrelated(name) or not self.is_list(name):
                continue
            values = self.values(name)
            kinds = [kind for kind in _COVERING[None] if covers(kind, values, self.rows)]
            if not kinds and len(values) > 1:
                kinds = ["starts", "last_rows"]
            for mark in self._lists(name, kinds):
                if np.median(np.diff(mark.bounds)) > 1:
                    yield mark

    def _lists(self, name: str, kinds: Iterable[str]) -> list[Mark]:
        return [mark for mark in (self.list_as(name, kind) for kind in kinds) if mark]

    def list_as(self, name: str, kind: str) -> Mark | None:
        """Return the list read as this kind, or None if it fits neither the steps nor the observations."""
        values = self.values(name)
        bounds = list_bounds(kind, values, self.rows)
        if bounds is None and self.spare_observations():
            bounds = list_bounds(kind, values, self.rows + self.spare_observations())
        return None if bounds is None else Mark(name=name, kind=kind, bounds=self.in_steps(bounds))

    def values(self, name: str) -> Array:
        """Of pairs of a first row and a last row, the second becomes the row after, as in the other kind of pair."""
        values = super().values(name)
        if self.columns[name].shape[1:] != (2,) or len(values) < 4 or values.dtype.kind not in "iuf":
            return values
        pairs = values.reshape(-1, 2)
        has_last_rows = (pairs[1:, 0] == pairs[:-1, 1] + 1).all()
        return (pairs + np.array([0, 1])).reshape(-1) if has_last_rows else values

    def is_list(self, name: str) -> bool:
        """Say whether the array holds one whole number for each episode, or a first row and an end."""
        column = self.columns[name]
        if not 0 < count(column) <= self.rows + 1 or column.shape[1:] not in ((), (1,), (2,)):
            return False
        return column.dtype.kind in "iuf" and are_whole(self.values(name))
