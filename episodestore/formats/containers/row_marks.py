"""The marks that arrays with a value for each row give: flags, episode numbers and step counts."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import mark_names, marks
from episodestore.formats.containers.columns import count, under
from episodestore.formats.containers.questions import Reading, question, setting
from episodestore.formats.importing.source import Options
from episodestore.wording import counted, listing

ONE_EPISODE = setting("the table is one episode", "marks", "none")
_FIRST_STEP_TYPE = 0


class Mark(NamedTuple):
    """The bounds that one array gives, read as one kind."""

    name: str
    kind: str
    bounds: Array

    def reading(self) -> Reading:
        episodes = counted(len(self.bounds) - 1, "episode")
        return Reading(
            meaning=f"{episodes}, as {self.name!r} {marks.MEANINGS[self.kind]}",
            flags=("--split-on", self.name, "--set", f"marks={self.kind}"),
        )


@dataclasses.dataclass
class RowMarks:
    """Reads marks among `columns`, which have their standard names, for a table of `rows` steps."""

    options: Options
    columns: Mapping[str, Any]
    rows: int

    def named_by_row(self) -> list[Mark]:
        found = []
        for name, column in self.free_columns():
            kind = mark_names.row_mark(name)
            if (kind or name == "step_type") and self.is_by_row(column):
                found += self.named_row_marks(name, kind)
        # A count of steps may also count those of a phase, so it decides only where nothing else does.
        surer = [mark for mark in found if mark.kind != "steps"]
        return surer if any(len(mark.bounds) > 2 and mark.kind in ("ids", "first_flags") for mark in surer) else found

    def by_flags_alone(self) -> Reading:
        names = [mark.name for mark in self.named_by_row() if len(mark.bounds) > 2]
        if not names:
            return ONE_EPISODE
        return Reading(meaning=f"episodes are marked by {listing(names)} alone", flags=("--split-on", ",".join(names)))

    def named_row_marks(self, name: str, kind: str | None) -> list[Mark]:
        values = self.values(name)
        if name == "step_type":
            return [
                Mark(name=name, kind="first_flags", bounds=marks.row_bounds("first_flags", values == _FIRST_STEP_TYPE))
            ]
        if kind == "ids":
            is_fractional = values.dtype.kind == "f" and not marks.are_whole(values)
            return [] if is_fractional else self._by_id(name)
        if kind is None or values.dtype.kind not in "biuf":
            return []
        if kind == "steps":
            mark = self.by_row(name, kind)
            restarts = values[mark.bounds[1:-1]] <= values[:2].max()
            return [mark] if restarts.all() and len(mark.bounds) - 1 <= len(values) // 2 else []
        if kind == "resets":
            return self._resets(name) if marks.are_flags(values) and values.any() else []
        if kind == "last_flags" and len(values) == self.rows + 1 and values[1:-1].any():
            raise self._first_or_last(name)
        is_flag = marks.are_flags(values) or mark_names.is_terminal(name) or mark_names.is_done(name)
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
        mark = self.by_row(name, "ids")
        runs = len(mark.bounds) - 1
        if runs <= self.rows * 3 // 4:
            return [mark]
        values = self.values(name)
        if len(np.unique(values)) >= runs:
            return [mark] if mark_names.is_plainly_episode(name) else []
        readings = [mark.reading()]
        if "steps" in marks.likely_row_kinds(values):
            readings.append(self.by_row(name, "steps").reading())
        problem = f"rows with the same {name!r} do not lie together; if episodes are interleaved, sort the rows by it"
        raise question(self.options, problem, readings)

    def by_row(self, name: str, kind: str) -> Mark:
        values = self.values(name)
        if len(values) == self.rows + 1:
            values = values[:-1]
        return Mark(name=name, kind=kind, bounds=self.in_steps(marks.row_bounds(kind, values)))

    def likely_by_row(self) -> Iterator[Mark]:
        for name, column in self.free_columns():
            if self.is_by_row(column) and count(column) == self.rows > 1:
                yield from (self.by_row(name, kind) for kind in self._likely_kinds(name))

    def _likely_kinds(self, name: str) -> Sequence[str]:
        values = self.values(name)
        if mark_names.row_mark(name) == "steps" and values.dtype.kind in "iuf":
            return ["steps"]
        if mark_names.is_measured(name):
            return []
        kinds = marks.likely_row_kinds(values)
        if mark_names.is_success(name):  # A success may end an episode, but does not number or start one.
            return [kind for kind in kinds if kind == "last_flags"]
        return kinds

    def in_steps(self, bounds: Array) -> Array:
        """Return bounds that count observations, of which each episode has one more than steps, in steps."""
        if bounds[-1] == self.rows:
            return bounds
        if bounds[-1] != self.rows + len(bounds) - 1:
            raise FormatError(f"{bounds[-1]} observations in {len(bounds) - 1} episodes do not fit {self.rows} steps")
        return bounds - np.arange(len(bounds))

    def is_by_row(self, column: Any) -> bool:
        counts = (self.rows, self.rows + self.spare_observations())
        return marks.one_value_a_row(column) and count(column) in counts

    def spare_observations(self) -> int:
        """Return how many more observations there are than steps."""
        counts = (count(column) for name, column in self.columns.items() if under(name, "obs"))
        return max(0, max(counts, default=0) - self.rows)

    def free_columns(self) -> list[tuple[str, Any]]:
        """Return the columns that may be marks. Diffusion Policy's layout files every array under `obs`."""
        free = []
        for name, column in self.columns.items():
            is_filed = under(name, "obs") and mark_names.row_mark(name) in ("ids", "first_flags")
            if is_filed or not under(name, "obs", "next_obs", "action", "reward"):
                free.append((name, column))
        return free

    def values(self, name: str) -> Array:
        return np.asarray(self.columns[name][:]).reshape(-1)
