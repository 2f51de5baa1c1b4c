"""When each episode of an MCAP export takes place."""

import itertools
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.clock import CLOCK
from episodestore.formats.exporting.target import Target
from episodestore.storage.times import SECOND, usual_interval
from episodestore.store.episode import Episode, portion_of, record_of, snapshot_of

#: From an episode of one step to the next that is laid after it.
_LONE_STEP = SECOND // 1000


class Slot(NamedTuple):
    """An episode's first and last message, by its own times, and the nanoseconds that are added to those."""

    first: int
    last: int
    shift: int = 0


def step_times(target: Target, episode: Episode) -> Array:
    """Return the time of each step, and then of any final observation: as stored, or else from 0 at its rate."""
    record = record_of(episode)
    count = record.length + record.final
    if episode.times_ns is not None:
        return snapshot_of(episode).read(CLOCK, record.start, record.start + count)
    rate = target.rates[episode.id] or target.fps
    if not rate:
        raise UsageError(
            f"MCAP needs a time for each message, but episode {episode.id} has neither times nor a rate; "
            "pass --fps (fps= in Python)"
        )
    return np.round(np.arange(count) * (SECOND / rate)).astype(np.int64)


def slots(target: Target, *, share_a_file: bool) -> dict[int, Slot]:
    """Return each episode's slot, by id. Times stay as they are unless they overlap in a file, or are negative."""
    own = {episode.id: _own_slot(target, episode) for episode in target.store}
    in_time = itertools.pairwise(sorted(own.values()))
    overlap = share_a_file and any(later.first <= earlier.last for earlier, later in in_time)
    is_negative = any(slot.first < 0 for slot in own.values())
    free_from = 0
    placed = {}
    for episode in target.store:
        slot = own[episode.id]
        placed[episode.id] = slot._replace(shift=max(0, free_from - slot.first))
        if overlap or (share_a_file and is_negative):
            pause = usual_interval(step_times(target, episode)) or _LONE_STEP
            free_from = slot.last + placed[episode.id].shift + pause
    return placed


def _own_slot(target: Target, episode: Episode) -> Slot:
    times = step_times(target, episode)
    ends = [int(times[0]), int(times[-1])]
    snapshot = snapshot_of(episode)
    for name, field in snapshot.fields.items():
        portion = portion_of(episode, name) if field.stream else None
        if portion and portion.length:
            ends += snapshot.own(name).times.take(np.array([portion.start, portion.stop - 1])).tolist()
    return Slot(first=min(ends), last=max(ends))
