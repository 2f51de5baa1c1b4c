"""Checking what one version holds, as before a run that trains on a tag."""

from collections.abc import Iterator

from episodestore.aliases import PathLike
from episodestore.errors import CorruptStoreError
from episodestore.opening import open as open_store
from episodestore.storage.names import ATTRS, KEYS, TASKS, payload_arrays, shown_name
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import episodes_or_segments
from episodestore.upkeep.damage import Damage


def verify_version(path: PathLike, version: int | str) -> list[Damage]:
    """Read the episodes of a version or a tag, and return their faults. The rest of the store is not read."""
    try:
        episodes = episodes_or_segments(open_store(path, version=version)).whole.whole
        episodes.snapshot.about()
    except CorruptStoreError as error:
        return [Damage(episode=None, field=None, problem=error.problem)]
    positions = sorted(set(episodes.snapshot_positions.tolist()))
    return [fault for position in positions for fault in _faults(episodes.snapshot, position)]


def _faults(snapshot: Snapshot, position: int) -> Iterator[Damage]:
    record = snapshot.record(position)
    try:
        checksums = snapshot.checksums(position)
        for array, row in ((TASKS, record.task), (KEYS, record.key), (ATTRS, record.attrs)):
            snapshot.text(array, row)
    except CorruptStoreError as error:
        yield Damage(episode=record.id, field=None, problem=error.problem)
        return
    for array, expected in zip(payload_arrays(snapshot.signature), checksums):
        try:
            snapshot.check_array(array, record, expected)
        except CorruptStoreError as error:
            yield Damage(episode=record.id, field=shown_name(array), problem=error.problem)
