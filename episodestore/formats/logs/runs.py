"""Cutting a log's rows into runs, at the places where it marks an episode's start or end."""

import array
import dataclasses
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.logs.cells import Value
from episodestore.formats.logs.columns import Column
from episodestore.formats.logs.order import Label, Order
from episodestore.formats.logs.plan import Plan
from episodestore.formats.logs.settings import Settings
from episodestore.formats.logs.table import Row

#: One column's values. Numbers are packed in an `array.array`, whose type depends on the column.
Values = MutableSequence[Any]

_PACKED = {"float64": "d", "int64": "q"}
_FIRST_STEP_TYPES = (0, "first", "steptype.first")


@dataclasses.dataclass
class Run:
    """The rows between two marks, by column. It is one episode, unless its values show a border too."""

    first_row: int
    first_line: int
    last_line: int
    values: dict[str, Values]

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))


def is_blank(value: Value) -> bool:
    if isinstance(value, np.ndarray):
        return bool(np.all(value != value))
    return value != value or value in ("", "None", "nan")


def blanks(columns: Iterable[Sequence[Value]]) -> Array:
    """Say for each row whether all these columns are empty in it."""
    return np.asarray(np.all([_blanks_of(values) for values in columns], axis=0))


def _blanks_of(values: Sequence[Value]) -> Array:
    if isinstance(values, array.array):
        return np.isnan(values)
    return np.array([is_blank(value) for value in values], bool)


class Cutter:
    """Cuts rows into runs. Those of parallel environments may interleave."""

    def __init__(self, plan: Plan, order: Order, settings: Settings) -> None:
        self._plan = plan
        self._order = order
        self._repeats = settings.repeats
        self._open: dict[Label, Run] = {}
        self._ended: set[Label] = set()  # Open runs that have had their flag, and may yet get a final observation.
        self._empty_lines: list[int] = []
        actions = [plan.columns[name] for name in plan.action_columns]
        self._has_bare_rows = bool(actions) and all(column.has_blanks for column in actions)

    def runs(self, rows: Iterable[Row]) -> Iterator[Run]:
        """Yield the runs as they end."""
        count = 0
        for index, label, row in self._order.arranged(rows, self._plan):
            count += 1
            values = {name: column.value(row.cells.get(name)) for name, column in self._plan.columns.items()}
            if label in self._open and self._starts_run(label, row, values):
                yield self._close(label)
            self._append(index, label, row, values)
            is_flagged = self._is_flagged(row, values)
            if is_flagged and self._has_bare_rows and not self._is_bare(values):
                self._ended.add(label)
            elif is_flagged or label in self._ended:
                yield self._close(label)
            if label in self._open and row.line == self._order.last_lines.get(label):
                yield self._close(label)
        if 2 <= len(self._empty_lines) < count / 2:
            raise _ambiguous_break(self._empty_lines[0], "an empty line")
        yield from self._open.values()

    def _close(self, label: Label) -> Run:
        self._ended.discard(label)
        return self._open.pop(label)

    def _append(self, index: int, label: Label, row: Row, values: dict[str, Value]) -> None:
        run = self._open.get(label)
        if run is None:
            empty = {name: _no_values(column) for name, column in self._plan.columns.items()}
            run = Run(first_row=index, first_line=row.line, last_line=row.line, values=empty)
            self._open[label] = run
        run.last_line = row.line
        for name, column in run.values.items():
            column.append(values[name])

    def _starts_run(self, label: Label, row: Row, values: dict[str, Value]) -> bool:
        if row.line in self._order.starts or any(self._is_start(name, values[name]) for name in self._plan.start_flags):
            return True
        if label in self._ended:
            first = {name: self._open[label].values[name][0] for name in self._plan.action_columns}
            holds_final_observation = self._is_bare(values) and not self._is_bare(first)
            return not holds_final_observation
        return row.after is not None and self._is_cut_by_break(row)

    def _is_cut_by_break(self, row: Row) -> bool:
        if self._plan.has_episode_labels or self._plan.is_cut_as_asked or self._repeats == "join":
            return False
        if self._repeats == "cut":
            return True
        if "step" in self._plan.roles or self._plan.following:
            return False
        if row.after != "an empty line":
            raise _ambiguous_break(row.line, str(row.after))
        if not self._plan.has_marks and not self._order.starts:
            self._empty_lines.append(row.line)
        return False

    def _is_start(self, name: str, value: Value) -> bool:
        if isinstance(value, np.ndarray):
            return False
        if self._plan.role(name) == "step_type":
            return (value.lower() if isinstance(value, str) else value) in _FIRST_STEP_TYPES
        return value == 1

    def _is_bare(self, values: dict[str, Value]) -> bool:
        """Say whether the row has no action."""
        return all(is_blank(values[name]) for name in self._plan.action_columns)

    def _is_flagged(self, row: Row, values: dict[str, Value]) -> bool:
        ends = [_is_set(values[name], name, row.line) for name in self._plan.end_flags]
        return any(ends) or any(values[name] == 0 for name in self._plan.going_on_flags)


def _no_values(column: Column) -> Values:
    if column.shape or column.dtype not in _PACKED:
        return []
    return array.array(_PACKED[column.dtype])


def _is_set(value: Value, name: str, line: int) -> bool:
    if isinstance(value, np.ndarray) or (value not in (0, 1) and value == value):
        raise FormatError(
            f"line {line}: {name!r} must be 0, 1, true or false, got {value!r}; "
            f"if it is no flag, give --set columns={name}:{name}_value"
        )
    return value == 1


def _ambiguous_break(line: int, what: str) -> FormatError:
    return FormatError(
        f"line {line} follows {what}, which may start a new episode; "
        "give --set repeats=cut if it does, or --set repeats=join if it does not"
    )
