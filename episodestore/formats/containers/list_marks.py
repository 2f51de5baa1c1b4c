"""The marks that arrays with a value for each episode give: starts, ends and lengths."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers import mark_names, marks
from episodestore.formats.containers.columns import count, under
from episodestore.formats.containers.questions import question
from episodestore.formats.containers.row_marks import Mark, RowMarks
from episodestore.wording import listing

_JUMPS = 16
#: The readings to try for a list, by what its name says.
_COVERING: dict[str | None, list[str]] = {
    "lengths": ["lengths"],
    "starts": ["starts", "ends"],
    "ends": ["ends", "last_rows"],
    "last_rows": ["last_rows", "ends"],
    None: ["starts", "ends", "last_rows", "lengths"],
}


class ListMarks(RowMarks):
    """Reads lists, and settles a doubtful one by the marks of the rows."""

    def named_lists(self) -> list[Mark]:
        names = [name for name, column in self.free_columns() if not self.is_by_row(column)]
        names = [name for name in names if mark_names.list_mark(name) and self.is_list(name)]
        # Those that account for the whole table come first, and settle what the others mean.
        sure = [mark for mark in map(self._covering_list, names) if mark]
        doubtful = [name for name in names if all(mark.name != name for mark in sure)]
        return sure or [self.named_list(name) for name in doubtful[:1]]

    def _covering_list(self, name: str) -> Mark | None:
        values = self.values(name)
        said = mark_names.list_mark(name)
        kinds = _COVERING[said]
        for rows, kind in itertools.product((self.rows, self.rows + self.spare_observations()), kinds):
            if marks.covers(kind, values, rows):
                may_count_observations = kind == "starts" and 1 < len(values) == self.spare_observations()
                return self._starts_of_either(name) if may_count_observations else self.list_as(name, kind)
        return None

    def _starts_of_either(self, name: str) -> Mark:
        """Return starts that may count steps or observations, as the flags or jumps of the observations show."""
        either = self._lists(name, ["starts", "starts_of_obs"])
        either = [mark for mark in either if len(mark.bounds) - 1 == self.spare_observations()] or either
        flagged = [mark.bounds for mark in self.named_by_row() if len(mark.bounds) > 2]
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
        covering = self._covering_list(name)
        if covering:
            return covering
        values = self.values(name)
        said = mark_names.list_mark(name)
        is_plain = said == "last_rows" or (said == "starts" and values[0] != 1) or name.endswith("episode_ends")
        plain = self.list_as(name, str(said)) if is_plain else None
        if plain:
            return plain
        kinds = {"lengths": ["lengths"], "starts": ["starts", "starts_from_1"]}.get(str(said), ["ends", "last_rows"])
        readings = [mark.reading() for mark in self._lists(name, kinds)]
        problem = f"{name!r}, which is {listing(values.tolist(), 6)}, does not account for the {self.rows} rows"
        raise question(self.options, problem, [*readings, self.by_flags_alone()])

    def likely_lists(self) -> Iterator[Mark]:
        for name, column in self.free_columns():
            if self.is_by_row(column) or mark_names.is_unrelated(name) or not self.is_list(name):
                continue
            values = self.values(name)
            kinds = [
                kind for kind in ("starts", "ends", "last_rows", "lengths") if marks.covers(kind, values, self.rows)
            ]
            for mark in self._lists(name, kinds or (["starts", "last_rows"] if len(values) > 1 else [])):
                if np.median(np.diff(mark.bounds)) > 1:
                    yield mark

    def _lists(self, name: str, kinds: Iterable[str]) -> list[Mark]:
        return [mark for mark in (self.list_as(name, kind) for kind in kinds) if mark]

    def list_as(self, name: str, kind: str | None) -> Mark | None:
        values = self.values(name)
        bounds = marks.list_bounds(str(kind), values, self.rows)
        if bounds is None and self.spare_observations():
            bounds = marks.list_bounds(str(kind), values, self.rows + self.spare_observations())
        return None if bounds is None else Mark(name=name, kind=str(kind), bounds=self.in_steps(bounds))

    def is_list(self, name: str) -> bool:
        """Say whether the array holds one whole number for each episode, or a first row and an end."""
        column = self.columns[name]
        if not 0 < count(column) <= self.rows + 1 or column.shape[1:] not in ((), (1,), (2,)):
            return False
        return column.dtype.kind in "iuf" and marks.are_whole(self.values(name))
