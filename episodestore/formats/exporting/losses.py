"""What a format with one rate leaves out: the readings between steps, and the times."""

from collections import defaultdict

import numpy as np

from episodestore.formats import interrupts
from episodestore.formats.exporting.presence import placed
from episodestore.formats.exporting.target import Target
from episodestore.formats.pace import clock_name
from episodestore.storage.own_rows import NO_ROW
from episodestore.store.episode import Episode, portion_of
from episodestore.wording import listing


def note_losses(target: Target) -> None:
    store = target.store
    by_counts = defaultdict(list)  # The members of one topic share a line.
    for name, field in store.signature.items():
        if field.stream:
            by_counts[_count_readings(target, name)].append(name)
    for (used, total), names in by_counts.items():
        if used < total:
            text = f"{total - used:,} of {total:,} readings of {listing(names)}, and the times of all"
            target.note("skipped", f"{text}: each step has only its latest")
        elif total:
            target.note("skipped", f"the times of the readings of {listing(names)}")
    clock = clock_name(store.signature)
    if any(_loses_times(episode, clock) for episode in store):
        target.note("skipped", "the times of the steps: the format has no place for them, but mcap does")


def _count_readings(target: Target, name: str) -> tuple[int, int]:
    """Return how many of a stream's readings some step has, and how many there are."""
    total = 0
    used = 0
    for episode in target.store:
        interrupts.check()
        rows = placed(episode, name, np.arange(len(episode))).rows
        total += portion_of(episode, name).length
        used += len(np.unique(rows[rows != NO_ROW]))
    return used, total


def _loses_times(episode: Episode, clock: str | None) -> bool:
    """An imported bag has its times as a field too."""
    times = episode.times_ns
    return times is not None and not (clock and np.array_equal(episode[clock], times))
