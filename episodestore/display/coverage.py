"""How much of a store has an optional field or a stream, from the table and a bounded number of flags and times."""

import dataclasses

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import evenly, has_value
from episodestore.display.timing import quickly_read, rate_text
from episodestore.errors import CorruptStoreError
from episodestore.storage.extent import portions_of
from episodestore.storage.portions import cut_portion
from episodestore.storage.selection import Selection
from episodestore.storage.times import SECOND
from episodestore.wording import counted

_STEPS_AT_ONCE = 1 << 20


@dataclasses.dataclass
class Coverage:
    """The attributes are the keys that `info --json` prints.

    Attributes:
        episodes: How many have a value, or a reading.
        share: Of all steps, those that have a real value. It is None if the files that would tell are damaged.
        readings: A stream's number of them.
        rate: A stream's mean readings a second, between each episode's first and last, if any has two.
        estimated: Whether `share` and `rate` are those of a sample.
    """

    episodes: int
    share: float | None
    readings: int | None
    rate: float | None
    estimated: bool

    def in_words(self, total: int, noun: str) -> str:
        """Return such as "100 Hz, 6,000 readings, 98% of steps, in 3 of 4 episodes"."""
        about = "about " if self.estimated else ""
        facts = []
        if self.rate is not None:
            facts.append(about + rate_text(self.rate))
        if self.readings is not None:
            facts.append(counted(self.readings, "reading"))
        facts.append("cannot be read" if self.share is None else f"{about}{share_text(self.share)} of steps")
        facts.append(f"in {self.episodes:,} of {counted(total, noun)}")
        return ", ".join(facts)


def share_text(share: float) -> str:
    """Return a percentage that is 0% only for none, and 100% only for all."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def coverage_of(episodes: Selection, name: str, *, exact: bool = False) -> Coverage:
    """Measure a field that may be missing. Unless `exact`, an even sample of the episodes stands for a large store."""
    is_stream = episodes.signature[name].stream
    counts = portions_of(episodes.snapshot.signature, name, episodes.records.T).length
    having = np.flatnonzero(counts)
    coverage = Coverage(len(having), share=0.0, readings=0 if is_stream else None, rate=None, estimated=False)
    if not len(having):
        return coverage
    lengths = episodes.column("length")
    greatest_share = float(lengths[having].sum() / lengths.sum())
    if episodes.signature[name].per_episode:
        coverage.share = greatest_share
        return coverage
    sample = episodes.subset(having if exact else evenly(having, quickly_read(episodes)))
    steps = int(sample.column("length").sum())
    steps_read = steps if exact else min(steps, _STEPS_AT_ONCE)
    coverage.estimated = len(sample) < len(having) or steps_read < steps
    if is_stream:
        coverage.readings = int(counts.sum())
    try:
        real_steps = _real_steps(sample, name, steps_read)
        coverage.share = greatest_share * int(real_steps.sum()) / steps_read
        if is_stream:
            starts, sampled_counts = _readings(sample, name)
            coverage.rate = _rate(sample, name, starts, sampled_counts)
            if episodes.whole is not episodes:  # The table counts the readings of whole episodes.
                coverage.readings = round(int(sampled_counts.sum()) * int(lengths[having].sum()) / steps)
        elif not coverage.estimated:  # A trim may have left only steps that lack it.
            coverage.episodes = int(np.count_nonzero(real_steps))
    except CorruptStoreError:
        coverage.share = None
    return coverage


def _real_steps(episodes: Selection, name: str, steps_read: int) -> Array:
    """Count by episode the steps that have a value, among all of them or among `steps_read` random ones."""
    lengths = episodes.column("length")
    ends = lengths.cumsum()
    to_row = episodes.column("start") - (ends - lengths)
    counts = np.zeros(len(episodes), np.int64)
    for start in range(0, steps_read, _STEPS_AT_ONCE):
        numbers = np.arange(start, min(start + _STEPS_AT_ONCE, steps_read))
        if steps_read < ends[-1]:
            numbers = np.sort(np.random.default_rng(start).integers(0, ends[-1], len(numbers)))
        positions = ends.searchsorted(numbers, "right")
        is_real = has_value(episodes.snapshot, name, to_row[positions] + numbers)
        counts += np.bincount(positions[is_real], minlength=len(episodes))
    return counts


def _readings(episodes: Selection, name: str) -> tuple[Array, Array]:
    """Return the first row and the number of each episode's or segment's readings."""
    if episodes.whole is episodes:
        portions = portions_of(episodes.snapshot.signature, name, episodes.records.T)
        return portions.start, portions.length
    cut = [cut_portion(episodes.snapshot, name, episodes.record(position)) for position in range(len(episodes))]
    return np.array([one.start for one in cut]), np.array([one.length for one in cut])


def _rate(episodes: Selection, name: str, starts: Array, counts: Array) -> float | None:
    times = episodes.snapshot.own(name).times
    firsts = starts[counts > 1]
    intervals = counts[counts > 1] - 1
    if not len(firsts):
        return None
    seconds = float(((times.take(firsts + intervals) - times.take(firsts)) / SECOND).sum())
    return int(intervals.sum()) / seconds if seconds else None
