"""The order of a log's rows, and the places where its steps, times or episode numbers start again.

Rows that share their labels (environment and episode) are a track. A track's clock may run forwards, start again,
or be out of order, as after a spreadsheet has sorted the file.
"""

import array
import collections
import dataclasses
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.formats.logs.clocks import past_midnight, tick
from episodestore.formats.logs.plan import Plan
from episodestore.formats.logs.rows import Note
from episodestore.formats.logs.settings import Settings
from episodestore.formats.logs.table import Row
from episodestore.wording import listing

Label = tuple[Hashable, ...]


@dataclasses.dataclass
class Order:
    """What a pass over the labels and clocks has found. Rows are known by their line numbers."""

    starts: set[int] = dataclasses.field(default_factory=set)  # Rows that start an episode, though no flag says so.
    last_lines: dict[Label, int] = dataclasses.field(default_factory=dict)
    sortings: dict[Label, Array] = dataclasses.field(default_factory=dict)  # For tracks that are out of order.

    def arranged(self, rows: Iterable[Row], plan: Plan) -> Iterator[tuple[int, Label, Row]]:
        """Yield each row with its place in the file and its label. Only tracks that are out of order are held."""
        held: dict[Label, list[tuple[int, Label, Row]]] = collections.defaultdict(list)
        for index, row in enumerate(rows):
            label = label_of(row, plan)
            if label not in self.sortings:
                yield index, label, row
                continue
            held[label].append((index, label, row))
            if len(held[label]) == len(self.sortings[label]):
                track = held.pop(label)
                yield from (track[position] for position in self.sortings[label])


class _Clock(NamedTuple):
    name: str
    counts_steps: bool
    day_first: bool = True


def label_of(row: Row, plan: Plan) -> Label:
    label: list[Hashable] = []
    for name in plan.labels:
        value = plan.columns[name].value(row.cells.get(name))
        if isinstance(value, np.ndarray) or value != value or value == "":
            raise FormatError(
                f"column {name!r} needs one value in every row, but line {row.line} has "
                f"{str(row.cells.get(name, ''))[:40]!r}; fill it in, or remove a row that is not a step"
            )
        label.append(value)
    return tuple(label)


def find_order(rows: Iterable[Row], plan: Plan, settings: Settings, note: Note) -> Order:
    """Return the order, or raise where the file allows more than one."""
    clocks = _clocks(plan, settings)
    if not clocks and not plan.labels:
        return Order()
    scan = _Scan(rows, plan, clocks)
    order = Order()
    clock = scan.best_clock()
    if clock and settings.order is None and not plan.is_cut_as_asked:
        _check_one_row_a_step(scan, clocks)
    for label, positions in scan.tracks.items():
        track = np.asarray(positions)
        if clock:
            sorting, restarts = _read_track(scan, clock, track, plan, settings)
            if sorting is not None:
                note("converted", f"the rows of an episode to the order of {clock.name!r}")
                order.sortings[label] = sorting
                track = track[sorting]
            order.starts.update(scan.lines[track[restarts]].tolist())
        order.last_lines[label] = int(scan.lines[track[-1]])
    order.starts |= _reused_labels(scan, clock, order.starts, plan, settings)
    return order


def _clocks(plan: Plan, settings: Settings) -> list[_Clock]:
    """Return the columns that may order the rows, steps before times."""
    if settings.order not in (None, "file", *plan.columns):
        raise UsageError(
            f"--set order is file or a column, got {settings.order!r}; they are {listing(plan.columns, 40)}"
        )
    clocks = []
    for name, column in plan.columns.items():
        is_chosen = name == settings.order
        is_clock = plan.role(name) in ("step", "time") and settings.order in (None, "file")
        if (is_chosen or is_clock) and not column.shape:
            clocks.append(_Clock(name, counts_steps=plan.role(name) == "step" and column.is_whole))
            if column.dtype == "str" and "/" in column.examples.get("text", ""):
                clocks.append(_Clock(name, counts_steps=False, day_first=False))
    return sorted(clocks, key=lambda clock: not clock.counts_steps)


class _Scan:
    """Each row's line, flag and clocks, by its place in the file, and the places of each track's rows."""

    def __init__(self, rows: Iterable[Row], plan: Plan, clocks: list[_Clock]) -> None:
        self.tracks: dict[Label, array.array[int]] = {}
        self.returns: list[tuple[int, int]] = []  # Where a track goes on after another's rows, and its row before.
        self.takes_turns = True  # No two rows of one track stand together.
        lines = array.array("q")
        ended = bytearray()
        ticks = {clock: array.array("d") for clock in clocks}
        current: dict[Label, Label] = {}  # By environment.
        env_labels = 1 if plan.roles.get("env") in plan.labels[:1] else 0
        for index, row in enumerate(rows):
            label = label_of(row, plan)
            self._place(index, label, is_current=current.get(label[:env_labels]) == label)
            current[label[:env_labels]] = label
            lines.append(row.line)
            ended.append(any(_equals_one(plan, row, flag) for flag in plan.end_flags))
            for clock, values in ticks.items():
                value = plan.columns[clock.name].value(row.cells.get(clock.name))
                values.append(tick(value, day_first=clock.day_first))
        self.lines = np.asarray(lines)
        self.ended = np.frombuffer(ended, bool)
        self.ticks = {clock: np.asarray(values) for clock, values in ticks.items()}
        for clock, clock_ticks in self.ticks.items():
            if plan.columns[clock.name].dtype == "str":
                self.ticks[clock] = past_midnight(clock_ticks)

    def _place(self, index: int, label: Label, *, is_current: bool) -> None:
        track = self.tracks.setdefault(label, array.array("q"))
        if is_current:
            self.takes_turns = False
        elif track:
            self.returns.append((index, track[-1]))
        track.append(index)

    def goes_back(self, clock: _Clock) -> bool:
        ticks = self.ticks[clock]
        return any(len(_descents(ticks[np.asarray(track)])) for track in self.tracks.values())

    def best_clock(self) -> _Clock | None:
        """Return the first clock that goes back within a track, or else the first. Of a date's readings, the better."""
        readings: dict[str, _Clock] = {}
        for clock, ticks in self.ticks.items():
            other = readings.get(clock.name)
            if other is None or _faults(ticks) < _faults(self.ticks[other]):
                readings[clock.name] = clock
        clocks = list(readings.values())
        return next(filter(self.goes_back, clocks), clocks[0] if clocks else None)


def _equals_one(plan: Plan, row: Row, name: str) -> bool:
    value = plan.columns[name].value(row.cells.get(name))
    return not isinstance(value, np.ndarray) and value == 1


def _faults(ticks: Array) -> tuple[int, int]:
    return int(np.isnan(ticks).sum()), len(_descents(ticks))


def _descents(ticks: Array) -> Array:
    return np.flatnonzero(ticks[1:] < ticks[:-1]) + 1


def _read_track(
    scan: _Scan, clock: _Clock, track: Array, plan: Plan, settings: Settings
) -> tuple[Array | None, list[int]]:
    """Return the order to read a track in, if it is not the file's, and the places in it where the clock restarts."""
    ticks = scan.ticks[clock][track]
    ended = scan.ended[track]
    if not len(_descents(ticks)):
        return None, []
    by_clock = np.argsort(ticks, kind="stable")
    if settings.order == clock.name:
        return by_clock, []
    restarts = _restarts(ticks, ended)
    # Another column counts the steps, and it finds them in order.
    is_vouched_for = not clock.counts_steps and any(other.counts_steps for other in scan.ticks)
    if settings.order == "file" or is_vouched_for:
        return None, [] if plan.is_cut_as_asked or plan.has_episode_labels else restarts or []
    if _is_one_sequence(ticks, clock) and (plan.has_episode_labels or not _is_regular(ticks, ended, restarts)):
        return by_clock, []
    if plan.is_cut_as_asked:
        return None, []
    if restarts is not None:
        return None, restarts
    restarts = _restarts(ticks[::-1], ended[::-1])
    if restarts is not None and len(_descents(ticks)) > len(ticks) / 3:  # The newest row is first.
        return np.arange(len(track))[::-1], restarts
    raise FormatError(
        f"column {clock.name!r} goes backwards on line {scan.lines[track[_descents(ticks)[0]]]}; give --set "
        f"order={clock.name} to sort each episode's rows by it, or --set order=file to keep them as they are"
    )


def _restarts(ticks: Array, ended: Array) -> list[int] | None:
    """Return the places where the clock goes back, if each follows a flag or is back at its start. Else None."""
    restarts = _descents(ticks).tolist()
    for start, restart in zip([0, *restarts], restarts):
        has_run = restart - start > 1
        is_back = ticks[restart] <= ticks[start] or ticks[restart] < (ticks[start] + ticks[start + 1]) / 2
        if not (ended[restart - 1] or (has_run and is_back)):
            return None
    return list(restarts)


def _is_one_sequence(ticks: Array, clock: _Clock) -> bool:
    """Say whether the ticks, once sorted, are one episode's: all different, and if they are times, evenly spaced."""
    with np.errstate(invalid="ignore", over="ignore"):
        intervals = np.diff(np.sort(ticks))
        if not (intervals > 0).all():
            return False
        return clock.counts_steps or bool(intervals.max() < 1.9 * intervals.min())


def _is_regular(ticks: Array, ended: Array, restarts: list[int] | None) -> bool:
    """Say whether the restarts are true ones, as in a log that begins within an episode: 5, 6, 0, 1."""
    if restarts is None:
        return False
    intervals = np.diff(ticks)
    forwards = intervals[intervals > 0]
    if not len(forwards):
        return False
    return bool(ended[np.asarray(restarts) - 1].all() or math.isclose(forwards.min(), forwards.max(), rel_tol=0.3))


def _check_one_row_a_step(scan: _Scan, clocks: list[_Clock]) -> None:
    """Raise if steps come several times over, as those of environments that no known column tells apart."""
    counters = [clock for clock in clocks if clock.counts_steps]
    for positions in scan.tracks.values() if counters else ():
        track = np.asarray(positions)
        ties = [_ties(scan.ticks[clock][track], scan.ended[track]) for clock in counters]
        if len(track) >= 4 and all(len(track) / 2 <= len(places) < len(track) - 1 for places in ties):
            raise FormatError(
                f"column {counters[0].name!r} has each step several times, first on line "
                f"{scan.lines[track[ties[0][0]]]}; if a column tells parallel environments apart, name it with "
                "--set columns=NAME:env, or give --set order=file to take each row for the next step"
            )


def _ties(ticks: Array, ended: Array) -> Array:
    return np.flatnonzero((ticks[1:] == ticks[:-1]) & ~(ended[1:] & ended[:-1])) + 1


def _reused_labels(scan: _Scan, clock: _Clock | None, starts: set[int], plan: Plan, settings: Settings) -> set[int]:
    """Return the rows where an episode's number comes again for a new episode, as when a second run is appended."""
    is_open = [not scan.ended[before] and scan.lines[index] not in starts for index, before in scan.returns]
    lines = [int(scan.lines[index]) for (index, _), goes_on in zip(scan.returns, is_open) if goes_on]
    if not lines or settings.repeats == "join":
        return set()
    if settings.repeats == "cut":
        return set(lines)
    if clock and len(_descents(scan.ticks[clock])):  # Each episode has its own steps, and they go on.
        return set()
    if not all(is_open):  # Other numbers come again after their episodes have ended.
        return set(lines)
    if plan.following or plan.end_flags or scan.takes_turns:
        return set()
    raise FormatError(
        f"line {lines[0]} has the {listing(plan.labels)} of earlier rows, with others between; give --set repeats=join "
        "if they are one episode, or --set repeats=cut if the numbers are used again"
    )
