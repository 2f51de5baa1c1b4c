"""Finding what lies some seconds from each anchor: by the steps' times, or else by the episode's rate."""

import functools

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.reader import ValueReader
from episodestore.errors import UsageError
from episodestore.fields.clock import CLOCK
from episodestore.fields.rates import rate_of
from episodestore.sampling.plan import Anchors, Blend, Read
from episodestore.sampling.units import Seconds
from episodestore.storage.own_rows import NO_ROW, or_blank, taken
from episodestore.storage.selection import Selection
from episodestore.storage.times import SECOND

#: An offset that is within this share of a step of one is taken to mean that step.
_ROUNDING = 1e-6


class ByTime:
    """Plans the reads of `Seconds` for some episodes. Arrays here are shaped [samples, offsets]."""

    def __init__(self, selection: Selection) -> None:
        self._episodes = selection.whole
        self._snapshot = selection.snapshot

    @functools.cached_property
    def _rates(self) -> Array:
        """By position in the snapshot: the fps of each of these episodes that has no times, and 0 for any other."""
        snapshot = self._snapshot
        positions = self._episodes.snapshot_positions
        untimed = np.ones(len(positions), bool)
        if CLOCK in snapshot.signature:
            untimed = snapshot.own(CLOCK).portions.length[positions] == 0
        rows, row_of_episode = np.unique(self._episodes.column("attrs")[untimed], return_inverse=True)
        about = snapshot.about()
        found = np.array([rate_of(about, snapshot.attrs(row)) or 0 for row in rows.tolist()], float)[row_of_episode]
        if not found.all():
            id_ = self._episodes.column("id")[untimed][found.argmin()]
            raise UsageError(
                f"Seconds needs the steps' times or a rate, and episode {id_} of {self._episodes.place} has neither; "
                "give one with `episodestore set-attrs STORE fps=N`"
            )
        rates = np.zeros(len(snapshot.records))
        rates[positions[untimed]] = found
        return rates

    def check_rates(self) -> None:
        """Raise unless each episode has times or a rate."""
        _ = self._rates

    def read(self, name: str, at: Anchors, seconds: Seconds, *, is_stream: bool, observation: bool) -> Read:
        plan = self._of_stream if is_stream else self._of_steps
        read = plan(name, at, seconds, at["length"] - 1 + (at["final"] if observation else 0))
        if seconds.offsets.ndim:
            return read
        present = None if read.present is None else read.present[:, 0]
        blend = read.blend and Blend(rows=read.blend.rows[:, 0], weights=read.blend.weights[:, 0])
        real = None if read.real is None else read.real[:, 0]
        return Read(name, read.rows[:, 0], real, present=present, blend=blend)

    def _of_steps(self, name: str, at: Anchors, seconds: Seconds, last: Array) -> Read:
        offsets = seconds.offsets.reshape(-1)
        rates = self._rates.take(at["position"])
        # Each time as a number of steps, with a fraction.
        exact = at["step"][:, None] + rates[:, None] * offsets
        timed = np.flatnonzero(rates == 0)
        if len(timed):
            exact[timed] = self._by_clock(at["position"][timed], at["step"][timed], last[timed], offsets)
        last = last[:, None]
        start = at["start"][:, None]
        if not seconds.interpolate:
            nearest = np.ceil(exact - 0.5 - _ROUNDING)
            return Read(name, start + nearest.clip(0, last).astype(np.int64), (nearest >= 0) & (nearest <= last))
        real = (exact >= -_ROUNDING) & (exact <= last + _ROUNDING)
        exact = exact.clip(0, last)
        lower = np.floor(exact + _ROUNDING).astype(np.int64)
        weights = np.where(exact - lower > _ROUNDING, exact - lower, 0)
        return Read(name, start + lower, real, blend=Blend(rows=start + lower + (weights > 0), weights=weights))

    def _by_clock(self, positions: Array, steps: Array, last: Array, offsets: Array) -> Array:
        clock = self._snapshot.own(CLOCK)
        first = clock.portions.start.take(positions)[:, None]
        steps = steps[:, None]
        last = last[:, None]
        wanted = taken(clock.values, first + steps) + _nanoseconds(offsets)
        passed = count_until(clock.values, first, last + 1, wanted)
        lower = (passed - 1).clip(0, np.maximum(last - 1, 0))
        upper = np.minimum(lower + 1, last)
        before = taken(clock.values, first + lower)
        after = taken(clock.values, first + upper)
        # Beyond either end, steps are taken to go on as they did there, unless that was across a gap.
        mean = (taken(clock.values, first + last) - taken(clock.values, first)) / np.maximum(last, 1)
        beyond = np.maximum(np.minimum(after - before, mean), 1)
        exact = lower + (wanted - before) / np.maximum(after - before, 1)
        exact = np.where(passed == 0, (wanted - before) / beyond, exact)
        exact = np.where(passed > last, last + (wanted - after) / beyond, exact)
        return np.where(_nanoseconds(offsets) == 0, steps, exact)  # Other steps may have the anchor's very time.

    def _of_stream(self, name: str, at: Anchors, seconds: Seconds, last: Array) -> Read:
        own = self._snapshot.own(name)
        positions = at["position"][:, None]
        first = own.portions.start.take(positions)
        count = own.portions.length.take(positions)
        max_age = own.portions.max_age.take(positions)

        def time_of(numbers: Array) -> Array:
            return or_blank(own.times, np.where((numbers >= 0) & (numbers < count), first + numbers, NO_ROW))

        steps = np.stack([np.zeros_like(last), at["step"], last], axis=1)
        begin, now, end = np.hsplit(self._step_times(positions, at["start"][:, None] + steps), 3)
        offsets = _nanoseconds(seconds.offsets.reshape(-1))
        wanted = now + offsets
        earliest = np.where(count > 0, np.minimum(begin, time_of(np.zeros_like(count))), begin)
        latest = np.where(count > 0, np.maximum(end, time_of(count - 1)), end)
        held = wanted.clip(earliest, latest)
        numbers = count_until(own.times, first, count, held) - 1
        heard = time_of(numbers)
        read = Read(
            name,
            np.where(numbers >= 0, first + numbers, NO_ROW),
            held == wanted,
            present=(numbers >= 0) & (held - heard <= max_age),
        )
        if seconds.interpolate:
            following = time_of(numbers + 1)
            is_near = (numbers >= 0) & (numbers + 1 < count) & (following - heard <= max_age)
            is_near &= (offsets > 0) | (following <= now)
            weights = np.where(is_near, (held - heard) / np.maximum(following - heard, 1), 0)
            read.blend = Blend(rows=read.rows + is_near, weights=weights)
        return read

    def _step_times(self, positions: Array, step_rows: Array) -> Array:
        """Return zeros for an episode that has none, and so has no readings either."""
        if CLOCK not in self._snapshot.signature:
            return np.zeros(step_rows.shape, np.int64)
        clock = self._snapshot.own(CLOCK)
        return clock.take(clock.at_steps(positions, step_rows).rows)


def count_until(times: ValueReader, firsts: Array, counts: Array, wanted: Array) -> Array:
    """Return how many of `counts` ascending times, from the rows `firsts` on, are at or before each wanted one.

    It is a binary search of many episodes at once, which reads few rows however long they are.
    """
    found = np.zeros(wanted.shape, np.int64)
    has_times = np.broadcast_to(counts > 0, wanted.shape)
    firsts = np.broadcast_to(firsts, wanted.shape)[has_times]
    counts = np.broadcast_to(counts, wanted.shape)[has_times]
    wanted = wanted[has_times]
    passed = np.zeros(len(wanted), np.int64)
    for bit in reversed(range(int(counts.max(initial=0)).bit_length())):
        further = np.minimum(passed + (1 << bit), counts)
        passed = np.where(times.take(firsts + further - 1) <= wanted, further, passed)
    found[has_times] = passed
    return found


def _nanoseconds(seconds: Array) -> Array:
    return np.asarray(np.rint(seconds * SECOND).astype(np.int64))
