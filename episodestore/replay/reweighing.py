"""From a learner's errors for a batch to the priorities of its steps."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.replay.arguments import flat_floats, flat_integers
from episodestore.replay.handle import BufferHandle
from episodestore.replay.index import EpisodeIndex
from episodestore.replay.reader import BUFFER_KEY
from episodestore.storage.conform import Given


def update_priorities(handle: BufferHandle, batch: Mapping[str, Given], errors: ArrayLike, *, has_demos: bool) -> None:
    """The caller holds the lock."""
    live = handle.usable()
    if not live.priorities:
        raise UsageError("this buffer has no priorities; open it with prioritized=True")
    if not isinstance(batch, Mapping) or "sample/episode_id" not in batch or "sample/step" not in batch:
        raise UsageError("update_priorities needs the batch, with its sample/episode_id and sample/step")
    ids = flat_integers(batch["sample/episode_id"], "sample/episode_id")
    steps = flat_integers(batch["sample/step"], "sample/step")
    values = live.priorities.from_errors(flat_floats(errors, "errors"))
    if not len(values) == len(ids) == len(steps):
        raise UsageError(f"give one error for each of the {len(ids):,} samples, got {len(values):,}")
    index = live.open.index
    entries = index.entries_by_id[ids]
    if live.index_of_last_batch:
        _follow_renumbered(live.index_of_last_batch, index, ids, entries)
    is_held = index.columns["held"].take(entries) & (steps >= 0) & (steps < index.columns["length"].take(entries))
    is_held &= _is_own(batch, handle.number, has_demos)
    if not is_held.all():
        entries = entries[is_held]
        steps = steps[is_held]
        values = values[is_held]
    readers = list(handle.readers)
    for reader in readers:  # New steps get the largest priority from before these.
        reader.update(live)
    live.priorities.set(index, entries, steps, values)
    for reader in readers:
        reader.anchors.reweigh(entries, steps, values)


def _follow_renumbered(old: EpisodeIndex, new: EpisodeIndex, ids: Array, entries: Array) -> None:
    """Correct the entries of the episodes that had these ids in the old index, and have others now."""
    old_entries = old.entries_by_id[ids]
    identities = old.columns["identity"].take(old_entries)
    has_moved = (old_entries > 0) & (identities != new.columns["identity"].take(entries))
    if has_moved.any():
        entries[has_moved] = new.find(identities[has_moved])


def _is_own(batch: Mapping[str, Given], number: int, has_demos: bool) -> Array | bool:
    if BUFFER_KEY in batch:
        is_own = np.equal(flat_integers(batch[BUFFER_KEY], BUFFER_KEY), number)
        if "sample/source" not in batch and not is_own.all():
            raise UsageError("this batch is from another buffer; give it to that one's update_priorities")
        return is_own
    if "sample/source" not in batch:
        return True
    if not has_demos:
        raise UsageError(f"a mixture's batch needs its {BUFFER_KEY}, which says which samples are this buffer's")
    return np.equal(flat_floats(batch["sample/source"], "sample/source"), 0)
