"""The marks that arrays with a value for each row give: flags, episode numbers and step counts."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers.ambiguity import Reading, question, setting
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import MEANINGS, are_flags, are_whole, likely_row_kinds, row_bounds
from episodestore.formats.containers.columns import (
    TRANSITION,
    Column,
    Columns,
    count,
    flat_values,
    one_value_a_row,
    under,
)
from episodestore.formats.source import Options
from episodestore.wording import counted, listing

ONE_EPISODE = setting("the table is one episode", "marks", "none")
_FIRST_STEP_TYPE = 0


class Mark(NamedTuple):
    """The bounds that one array gives, read as one kind."""

    name: str
    kind: str
    bounds: Array

    @property
    def episodes(self) -> int:
        return len(self.bounds) - 1

    def reading(self) -> Reading:
        episodes = counted(self.episodes, "episode")
        return Reading(
            meaning=f"{episodes}, as {self.name!r} {MEANINGS[self.kind]}",
            flags=("--split-on", self.name, "--set", f"marks={self.kind}"),
        )


@dataclasses.dataclass
class RowMarks:
    """Reads marks among `columns`, which have their standard names, for a table of `rows` steps."""

    options: Options
    columns: Columns
    rows: int

    def named_by_row(self) -> list[Mark]:
        """Return the marks among the arrays that have a value for each row, and are named as marks."""
        found = []
        for name, column in self.free_columns():
            kind = names.row_mark(name)
            if (kind or name == "step_type") and self.is_by_row(column):
                found += self.named_row_marks(name, kind)
        # A count of steps may also count those of a phase, so it decides only where nothing else does.
        surer = [mark for mark in found if mark.kind != "steps"]
        return surer if any(mark.episodes > 1 and mark.kind in ("ids", "first_flags") for mark in surer) else found

    def by_flags_alone(self) -> Reading:
        """Return the reading to offer beside a doubtful mark: the one without it."""
        cutting = [mark.name for mark in self.named_by_row() if mark.episodes > 1]
        if not cutting:
            return ONE_EPISODE
        meaning = f"episodes are marked by {listing(cutting)} alone"
        return Reading(meaning=meaning, flags=("--split-on", ",".join(cutting)))

    def named_row_marks(self, name: str, kind: str | None) -> list[Mark]:
        """Return the mark that an array is, if its values fit the `kind` that its name says. Raises if in doubt."""
        values = self.values(name)
        if name == "step_type":
            bounds = row_bounds("first_flags", values == _FIRST_STEP_TYPE)
            return [Mark(name=name, kind="first_flags", bounds=bounds)]
        if kind == "ids":
            is_fractional = values.dtype.kind == "f" and not are_whole(values)
            return [] if is_fractional else self._by_id(name)
        if kind is None or values.dtype.kind not in "biuf":
            return []
        if kind == "steps":
            mark = self.by_row(name, kind)
            restarts = values[mark.bounds[1:-1]] <= values[:2].max()
            return [mark] if restarts.all() and mark.episodes <= len(values) // 2 else []
        if kind == "resets":
            return self._resets(name) if are_flags(values) and values.any() else []
        if kind == "last_flags" and len(values) == self.rows + 1 and values[1:-1].any():
            raise self._first_or_last(name)
        is_flag = are_flags(values) or names.is_terminal(name) or names.is_done(name)
        return [self.by_row(name, kind)] if is_flag else []

    def _resets(self, name: str) -> list[Mark]:
        values = self.values(name)
        if values[0] != values[-1]:
            return [self.by_row(name, "first_flags" if values[0] else "last_flags")]
        raise self._first_or_last(name)

    def _first_or_last(self, name: str) -> FormatError:
        readings = [self.by_row(name, kind).reading() for kind in ("first_flags", "last_flags")]
        return question(self.options, f"{name!r} may be set on first rows or on last rows", readings)

    def _by_id(self, name: str) -> list[Mark]:
        """A number that changes on most rows may count something else, or be of interleaved episodes."""
        mark = self.by_row(name, "ids")
        runs = mark.episodes
        if runs <= self.rows * 3 // 4 or self.options.settings.get("order") == "file":
            return [mark]
        values = self.values(name)
        if len(np.unique(values)) >= runs:
            return [mark] if names.is_plainly_episode(name) else []
        readings = [mark.reading()]
        if "steps" in likely_row_kinds(values):
            readings.append(self.by_row(name, "steps").reading())
        problem = f"rows with the same {name!r} do not lie together; if episodes are interleaved, sort the rows by it"
        raise question(self.options, problem, readings)

    def by_row(self, name: str, kind: str) -> Mark:
        values = self.values(name)
        if len(values) == self.rows + 1:
            values = values[:-1]
        return Mark(name=name, kind=kind, bounds=self.in_steps(row_bounds(kind, values)))

    def likely_by_row(self) -> Iterator[Mark]:
        """Yield what looks like a mark by its values, whatever its name."""
        for name, column in self.free_columns():
            if self.is_by_row(column) and count(column) == self.rows > 1:
                yield from (self.by_row(name, kind) for kind in self.likely_kinds(name))

    def likely_kinds(self, name: str) -> Sequence[str]:
        values = self.values(name)
        if names.row_mark(name) == "steps" and values.dtype.kind in "iuf":
            return ["steps"]
        if names.is_measured(name):
            return []
        kinds = likely_row_kinds(values != 0 if names.is_discount(name) else values)
        if names.is_success(name):  # A success may end an episode, but does not number or start one.
            return [kind for kind in kinds if kind == "last_flags"]
        return kinds

    def in_steps(self, bounds: Array) -> Array:
        """Return bounds that count observations, of which each episode has one more than steps, in steps."""
        if bounds[-1] == self.rows:
            return bounds
        if bounds[-1] != self.rows + len(bounds) - 1:
            raise FormatError(f"{bounds[-1]} observations in {len(bounds) - 1} episodes do not fit {self.rows} steps")
        return bounds - np.arange(len(bounds))

    def is_by_row(self, column: Column) -> bool:
        counts = (self.rows, self.rows + self.spare_observations())
        return one_value_a_row(column) and count(column) in counts

    def spare_observations(self) -> int:
        """Return how many more observations there are than steps."""
        counts = (count(column) for name, column in self.columns.items() if under(name, "obs"))
        return max(0, max(counts, default=0) - self.rows)

    def free_columns(self) -> list[tuple[str, Column]]:
        """Return the columns that may be marks. Diffusion Policy's layout files every array under `obs`."""
        free = []
        for name, column in self.columns.items():
            is_filed = under(name, "obs") and names.row_mark(name) in ("ids", "first_flags")
            if is_filed or not under(name, *TRANSITION):
                free.append((name, column))
        return free

    def values(self, name: str) -> Array:
        return flat_values(self.columns[name])
