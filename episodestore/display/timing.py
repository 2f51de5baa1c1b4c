"""The times of steps, and the rates that they show."""

import dataclasses

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import evenly
from episodestore.errors import CorruptStoreError
from episodestore.fields.clock import CLOCK
from episodestore.storage import table
from episodestore.storage.extent import portions_of
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.storage.times import SECOND

#: A summary reads something of up to this many episodes. In a bucket, each may cost a request.
_QUICKLY_READ = 1000
_QUICKLY_FETCHED = 12


@dataclasses.dataclass
class Duration:
    """The time that all steps take. If it is `estimated`, the rates are those of a sample of the episodes."""

    seconds: float
    min_fps: float
    max_fps: float
    estimated: bool


def quickly_read(episodes: Selection) -> int:
    """Return how many of these episodes a summary may look into."""
    return _QUICKLY_FETCHED if episodes.snapshot.folder.remote else _QUICKLY_READ


def step_times(snapshot: Snapshot, record: Record, *, with_final: bool = False) -> Array | None:
    """Return an episode's times in nanoseconds, or None if it has none."""
    if not record.portions.get(CLOCK, table.NOTHING).length:
        return None
    count = record.length + record.final if with_final else record.length
    return snapshot.read(CLOCK, record.start, record.start + count)


def has_times(episodes: Selection) -> Array:
    """Say for each episode whether its steps have times."""
    signature = episodes.snapshot.signature
    if CLOCK not in signature:
        return np.zeros(len(episodes), bool)
    return np.asarray(portions_of(signature, CLOCK, episodes.records.T).length > 0)


def measured_rates(episodes: Selection) -> Array:
    """Return each episode's steps a second, from its first time and its last, or NaN if it has no two that differ."""
    rates = np.full(len(episodes), np.nan)
    timed = np.flatnonzero(has_times(episodes))
    if len(timed):
        starts = episodes.column("start")[timed]
        intervals = episodes.column("length")[timed] - 1
        firsts, lasts = episodes.snapshot.gather(CLOCK, np.stack([starts, starts + intervals]))
        rates[timed] = intervals / np.where(lasts > firsts, (lasts - firsts) / SECOND, np.nan)
    return rates


def duration_by_times(episodes: Selection, *, exact: bool) -> Duration | None:
    """Return how long episodes with times take, or None if those tell nothing. Unless `exact`, a few stand for many.

    An episode's last step takes as long as its others do on average. An episode of one step goes by the rest.
    """
    sample = episodes if exact else episodes.subset(evenly(np.arange(len(episodes)), quickly_read(episodes)))
    try:
        rates = measured_rates(sample)
    except CorruptStoreError:  # That is for `verify` to tell.
        return None
    known = ~np.isnan(rates)
    if not known.any():
        return None
    seconds_a_step = np.average(1 / rates[known], weights=sample.column("length")[known])
    return Duration(
        seconds=float(seconds_a_step * episodes.column("length").sum()),
        min_fps=rounded_rate(rates[known].min()),
        max_fps=rounded_rate(rates[known].max()),
        estimated=len(sample) < len(episodes),
    )


def rounded_rate(rate: float) -> float:
    """Return a measured rate without the digits that are only jitter."""
    return float(f"{rate:.3g}")


def rate_text(rate: float) -> str:
    return f"{rounded_rate(rate):,g} Hz"


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.1f} h"


def interval_text(nanoseconds: float) -> str:
    """Return such as "4 ms" or "1.25 s"."""
    seconds = nanoseconds / SECOND
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 120 else duration_text(seconds)
