"""Arrays with an axis for episodes beside the one for time, laid end to end. A lane is one index of that axis."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.ambiguity import choice, question, setting
from episodestore.formats.containers.borders import fillers, names, time_axis
from episodestore.formats.containers.borders.bounds import are_flags, are_whole
from episodestore.formats.containers.columns import (
    BLOCK_BYTES,
    Column,
    Columns,
    count,
    flat_values,
    is_blank,
    one_value_a_row,
    under,
)
from episodestore.formats.source import Options
from episodestore.wording import counted


class Unstacked(NamedTuple):
    """A table with one step a row."""

    columns: dict[str, Column]
    bounds: Array  # The first row of each lane, then the number of rows.
    padding: int  # The number of rows that were left out.


class Lanes:
    """A column of the steps from `starts` to `stops` of each lane in turn."""

    def __init__(self, column: Column, axis: int, starts: Array, stops: Array) -> None:
        self.column = column
        self.axis = axis
        self.starts = starts
        self.stops = stops
        self.bounds = np.concatenate([[0], np.cumsum(stops - starts)])
        self.shape = (int(self.bounds[-1]), *column.shape[2:])
        self.dtype = column.dtype

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        first, last = np.searchsorted(self.bounds, [start, stop - 1], "right") - 1
        if first == last:
            return self._part(first, start, stop)
        between = _block(self.column, self.axis, slice(first + 1, last), slice(None))
        steps = np.arange(between.shape[1])
        real = (steps >= self.starts[first + 1 : last, None]) & (steps < self.stops[first + 1 : last, None])
        head = self._part(first, start, self.bounds[first + 1])
        return np.concatenate([head, between[real], self._part(last, self.bounds[last], stop)])

    def _part(self, lane: int, start: int, stop: int) -> Array:
        shift = self.starts[lane] - self.bounds[lane]
        return np.asarray(_block(self.column, self.axis, slice(lane, lane + 1), slice(start + shift, stop + shift))[0])


def _block(column: Column, axis: int, lanes: slice, steps: slice) -> Array:
    """Return part of a column as [lanes, steps, ...]."""
    return np.asarray(column[lanes, steps]) if axis == 0 else np.asarray(column[steps, lanes]).swapaxes(0, 1)


def unstack(options: Options, columns: Columns) -> Unstacked | None:
    """Return the columns as a flat table without padding, or None if each row is one step already."""
    asked = choice(options, "episode_axis", ("0", "1", "none"))
    grid = time_axis.grid_of(columns) or time_axis.grid_of(columns, "obs")
    if asked == "none" or (asked is None and not time_axis.may_be_stacked(columns)):
        return None
    if grid is None:
        raise UsageError(f"episode_axis={asked} needs actions with two axes or more")
    axis = int(asked) if asked else _episode_axis(options, columns, grid)
    if not asked and _has_one_reward_for_all_lanes(columns, lanes=grid[axis], steps=grid[1 - axis]):
        raise _which_axis(options, grid, "but its rewards have only one of them")
    return _Stack(options, columns, axis, grid).unstacked()


def _episode_axis(options: Options, columns: Columns, grid: tuple[int, int]) -> int:
    time = time_axis.shown(columns, grid)
    if time is not None:
        return 1 - time
    raise _which_axis(options, grid, "and nothing shows which is time")


def _has_one_reward_for_all_lanes(columns: Columns, *, lanes: int, steps: int) -> bool:
    """Such rewards suggest that the lanes are stacked frames, or chunks of actions."""
    rewards = [column for name, column in columns.items() if under(name, "reward")]
    return any(one_value_a_row(column) and count(column) == steps != lanes for column in rewards)


def _which_axis(options: Options, grid: tuple[int, int], doubt: str) -> FormatError:
    readings = [
        setting(f"{counted(grid[0], 'episode')} of {counted(grid[1], 'step')}", "episode_axis", 0),
        setting(f"{counted(grid[1], 'episode')} of {counted(grid[0], 'step')}", "episode_axis", 1),
        setting(f"{counted(grid[0], 'step')}, each with {grid[1]} actions", "episode_axis", "none"),
    ]
    return question(options, f"its arrays start with the axes {grid}, {doubt}", readings)


class _Stack:
    """Columns with `lanes` lanes along `axis`, each padded to `steps` steps."""

    def __init__(self, options: Options, columns: Columns, axis: int, grid: tuple[int, int]) -> None:
        self.options = options
        self.columns = columns
        self.axis = axis
        self.lanes = grid[axis]
        self.steps = grid[1 - axis]
        self.spare = {name: self._spare_steps(column) for name, column in columns.items()}

    def unstacked(self) -> Unstacked:
        used, starts, stops = self._real_steps()
        flat: dict[str, Column] = {}
        for name, column in self.columns.items():
            spare = self.spare[name]
            if name == used:
                continue
            if spare is not None:
                flat[name] = Lanes(column, self.axis, starts, np.where(stops > starts, stops + spare, stops))
            elif under(name, "obs", "next_obs", "action"):
                raise FormatError(f"{name!r} has shape {column.shape}, not {self.lanes} episodes of {self.steps} steps")
            elif count(column) == self.steps != self.lanes:  # One for all lanes, such as a clock.
                shared = np.asarray(column[:])
                flat[name] = Lanes(np.broadcast_to(shared, (self.lanes, *shared.shape)), 0, starts, stops)
            elif count(column) == self.lanes:
                flat["return" if name == "reward" else name] = _of_real_lanes(column, stops > starts)
            else:
                flat[name] = column
        bounds = np.unique(np.concatenate([[0], np.cumsum(stops - starts)]))
        return Unstacked(columns=flat, bounds=bounds, padding=self.lanes * self.steps - int(bounds[-1]))

    def _spare_steps(self, column: Column) -> int | None:
        """Return 0 for a column with a value for each step, 1 if it has a final one too, and else None."""
        if len(column.shape or ()) < 2 or column.shape[self.axis] != self.lanes:
            return None
        spare = int(column.shape[1 - self.axis]) - self.steps
        return spare if spare in (0, 1) else None

    def _real_steps(self) -> tuple[str | None, Array, Array]:
        """Return the array that tells padding from data, if any, and where each lane's data starts and stops."""
        starts = np.zeros(self.lanes, np.int64)
        whole = np.full(self.lanes, self.steps)
        asked = self.options.settings.get("padding")
        if asked == "none":
            return None, starts, whole
        if asked in ("blank", "flagged"):
            return None, starts, self._before_blanks() if asked == "blank" else self._to_first_flag()
        filler = self._fillers().get(asked) if asked in fillers.NAMES else None
        if filler:
            return None, filler.starts, filler.stops
        for name in self.columns if asked is None else [asked]:
            span = self._span(name, is_asked_for=asked is not None)
            if span is not None:
                return name, *span
        if asked is not None:
            raise UsageError(
                f"padding must be 'none', 'blank', 'flagged' or an array of lengths or a mask, got {asked!r}"
            )
        return None, starts, self._unmarked_stops()

    def _span(self, name: str, is_asked_for: bool) -> tuple[Array, Array] | None:
        """Return the starts and stops that an array of lengths or a mask gives, or None if it is neither."""
        if name not in self.columns:
            return None
        if is_asked_for or names.list_mark(name) == "lengths":
            lengths = self._lengths(name)
            if lengths is not None and not 0 <= lengths.min() <= lengths.max() <= self.steps:
                raise FormatError(f"{name!r} has lengths up to {lengths.max()}, but there are only {self.steps} steps")
            if lengths is not None:
                return np.zeros_like(lengths), lengths
        is_inverted = names.is_padding_mask(name)
        real = self._flags(name) if is_asked_for or is_inverted or names.is_real_mask(name) else None
        if real is None:
            return None
        if is_inverted:
            real = ~real
        if not time_axis.has_one_run_each(real):
            return None
        if not is_asked_for and self._may_mean_not_done(real):
            readings = [setting("they are padding", "padding", name), setting("they are steps", "padding", "none")]
            raise question(self.options, f"{name!r} masks only last rows, and those hold actions", readings)
        starts = real.argmax(axis=1)
        return starts, starts + real.sum(axis=1)

    def _may_mean_not_done(self, real: Array) -> bool:
        return bool(real[:, :-1].all() and (self._before_blanks() > real.sum(axis=1)).any())

    def _unmarked_stops(self) -> Array:
        """Return each lane's length where no array states it. Raises if rows look like padding, and may not be."""
        before_blanks = self._before_blanks()
        flagged = self._to_first_flag()
        is_explained = self._blanks_follow_flags(before_blanks, flagged)
        if is_explained and ((flagged < self.steps).any() or not self._fillers()):
            return flagged
        if self._blanks_are_nan(before_blanks):
            return before_blanks
        readings = []
        if (before_blanks < self.steps).any() and before_blanks.any():
            readings.append(setting("rows of zeros or NaN at an episode's end are padding", "padding", "blank"))
        readings += [setting(filler.meaning, "padding", name) for name, filler in self._fillers().items()]
        ends = self._end_flags()
        if ends[:, -2:].all(axis=1).any() and self.steps > 1:
            readings.append(setting("rows after an episode's first end flag are padding", "padding", "flagged"))
        for name in self.columns:
            lengths = None if under(name, "reward") or names.row_mark(name) == "ids" else self._lengths(name)
            if lengths is not None and 1 < lengths.min() < lengths.max() <= self.steps:
                readings.append(setting(f"{name!r} holds each episode's length", "padding", name))
        if readings:
            readings.append(setting("every row is a step", "padding", "none"))
            raise question(self.options, "its episodes may be padded to one length", readings)
        return np.full(self.lanes, self.steps)

    def _blanks_follow_flags(self, before_blanks: Array, flagged: Array) -> bool:
        """Say whether each lane is blank just after its first end flag, bar a final observation with no action."""
        if not np.isin(before_blanks - flagged, (0, 1)).all():
            return False
        return bool((self._before_blanks("action", "reward") <= flagged).all())

    def _fillers(self) -> dict[str, fillers.Filler]:
        """Return the other kinds of padding that the actions and the first readings may have."""
        actions = self.columns.get("action")
        if actions is None or actions.dtype.kind not in "iuf" or not math.prod(actions.shape):
            return {}
        for column in time_axis.observed(self.columns, (actions.shape[0], actions.shape[1])):
            is_small = 0 < math.prod(column.shape) <= time_axis.MOST_SEARCHED
            if column.dtype.kind == "f" and is_small and self._spare_steps(column) is not None:
                blocks = (_block(each, self.axis, slice(None), slice(None)) for each in (column, actions))
                return fillers.fillers_in(*(block.reshape(*block.shape[:2], -1) for block in blocks))
        return {}

    def _blanks_are_nan(self, before_blanks: Array) -> bool:
        """Say whether some lanes end in blank rows, and the first of each has NaN for actions. Zeros may be steps."""
        actions = self.columns.get("action")
        padded = np.flatnonzero(before_blanks < self.steps).tolist()
        if actions is None or actions.dtype.kind != "f" or not padded:
            return False
        for lane in padded:
            stop = before_blanks[lane]
            rows = _block(actions, self.axis, slice(lane, lane + 1), slice(max(0, stop - 1), stop + 1))[0]
            if not np.isnan(rows[-1]).all() or (stop and np.isnan(rows[0]).all()):
                return False
        return True

    def _before_blanks(self, *groups: str) -> Array:
        """Return each lane's length without the rows at its end whose observation, action and reward are blank."""
        stops = np.zeros(self.lanes, np.int64)
        for name, column in self.columns.items():
            if self.spare[name] is None or not under(name, *(groups or ("obs", "action", "reward"))):
                continue
            for lanes in self._open_lanes(column, stops):
                steps = _block(column, self.axis, lanes, slice(self.steps))
                filled = ~is_blank(steps, leading=2)
                lengths = np.where(filled, np.arange(1, self.steps + 1), 0).max(axis=1)
                stops[lanes] = np.maximum(stops[lanes], lengths)
        return stops

    def _open_lanes(self, column: Column, stops: Array) -> Iterator[slice]:
        """Yield blocks of lanes whose last row is blank in this column, and mark the others as full."""
        lane_bytes = self.steps * math.prod(column.shape[2:]) * column.dtype.itemsize
        size = max(1, BLOCK_BYTES // max(1, lane_bytes))
        for first in range(0, self.lanes, size):
            lanes = slice(first, first + size)
            last_rows = _block(column, self.axis, lanes, slice(self.steps - 1, self.steps))
            stops[lanes][~is_blank(last_rows)] = self.steps
            if (stops[lanes] < self.steps).any():
                yield lanes

    def _to_first_flag(self) -> Array:
        """Return each lane's length up to and with its first end flag."""
        ends = self._end_flags()
        return np.asarray(np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, self.steps))

    def _end_flags(self) -> Array:
        ends = np.zeros((self.lanes, self.steps), bool)
        for name in self.columns:
            flags = self._flags(name) if names.row_mark(name) == "last_flags" else None
            if flags is not None:
                ends |= flags
        return ends

    def _flags(self, name: str) -> Array | None:
        column = self.columns[name]
        if self.spare[name] is None or math.prod(column.shape[2:]) != 1:
            return None
        values = _block(column, self.axis, slice(None), slice(self.steps)).reshape(self.lanes, self.steps)
        return values != 0 if are_flags(values) else None

    def _lengths(self, name: str) -> Array | None:
        column = self.columns[name]
        if count(column) != self.lanes or not one_value_a_row(column):
            return None
        values = flat_values(column)
        return values.astype(np.int64) if are_whole(values) else None


def _of_real_lanes(column: Column, is_real: Array) -> Column:
    return column if is_real.all() else np.asarray(column[:])[is_real]
