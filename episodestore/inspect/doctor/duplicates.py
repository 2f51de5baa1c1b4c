"""The check for copies.

- `duplicate` (warning): an episode with the same stored bytes as an earlier one, times, clocks and counters aside.
  It is mended by `delete`.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import GOLDEN
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import DeleteCopy, Finding
from episodestore.storage import table
from episodestore.storage.names import field_name, payload_arrays, times_of
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record


def duplicates(given: DoctorInput) -> Iterator[Finding]:
    episodes = given.episodes
    arrays = [array for array in payload_arrays(given.signature) if array != times_of(field_name(array))]
    compared = [array for array in arrays if field_name(array) not in given.counters] or arrays
    originals: dict[bytes, Record] = {}
    for position in _candidates(episodes, compared).tolist():
        record = episodes.record(position)
        if all(record.portions.get(field_name(array)) == table.NOTHING for array in compared):
            continue
        original = originals.setdefault(_content_hash(episodes.snapshot, record, compared), record)
        if original is record:
            continue
        message = f"is a copy of episode {original.id}"
        if original.task != record.task:
            message += ", under another task"
        yield Finding("duplicate", message, episode=record.id, remedy=DeleteCopy(original=original.id))


def _candidates(episodes: Selection, compared: list[str]) -> Array:
    """Return the positions of the episodes that share their length and checksums with another. Only those are read."""
    snapshot = episodes.snapshot
    arrays = list(payload_arrays(snapshot.signature))
    ledger = snapshot.ledger()
    ledger_rows = snapshot.places[episodes.snapshot_positions]
    hashes = episodes.column("length").astype(np.uint64)
    for array in compared:
        checksums = ledger[ledger_rows, table.CHECK + arrays.index(array)]
        hashes = hashes * np.uint64(GOLDEN) + checksums.view(np.uint64)
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.flatnonzero(sizes[groups] > 1)


def _content_hash(snapshot: Snapshot, record: Record, arrays: list[str]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        for rows in snapshot.blocks(array, record):
            if isinstance(rows, np.ndarray):
                digest.update(rows.tobytes())
            else:
                digest.update(b"".join(chunk or b"" for chunk in rows))
    return digest.digest()
