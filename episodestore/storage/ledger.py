"""A version's episodes with their checksums, for the edits and comparisons that look at two versions at once."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.storage import table
from episodestore.storage.draft import Earlier
from episodestore.storage.names import payload_arrays
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record


class Line(NamedTuple):
    """One episode of a version."""

    record: Record
    #: By the uid of each array, which a rename keeps, in the signature's order.
    checksums: dict[int, int]
    earlier: list[Earlier]


class Ledger:
    """The live episodes of a snapshot, by id."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.ids = np.ascontiguousarray(snapshot.records[:, table.ID])
        #: The uid of each payload array, by its name.
        self.uids = {array: snapshot.commit.arrays[array].uid for array in payload_arrays(snapshot.signature)}

    @functools.cached_property
    def checksums(self) -> Array:
        """A row for each episode, with a column for each of `uids`."""
        if not self.snapshot.signature:
            return np.empty((0, 0), np.int64)
        checksums: Array = self.snapshot.ledger()[self.snapshot.places, table.checksum_columns(self.snapshot.portioned)]
        return checksums

    @functools.cached_property
    def _earlier(self) -> dict[int, list[Earlier]]:
        return earlier_of(self.snapshot)

    def __iter__(self) -> Iterator[Line]:
        return map(self.line, range(len(self.ids)))

    def line(self, position: int) -> Line:
        record = self.snapshot.record(position)
        checksums = dict(zip(self.uids.values(), self.checksums[position].tolist()))
        return Line(record=record, checksums=checksums, earlier=self._earlier.get(record.id, []))

    def get(self, id_: int) -> Line | None:
        position = self._position(id_)
        return None if position is None else self.line(position)

    def record(self, id_: int) -> Record | None:
        position = self._position(id_)
        return None if position is None else self.snapshot.record(position)

    def _position(self, id_: int) -> int | None:
        position = int(self.ids.searchsorted(id_))
        return position if position < len(self.ids) and self.ids[position] == id_ else None

    def differing_ids(self, other: "Ledger") -> list[int]:
        """Return the ids that only one of the two has, or whose records are not the same."""
        shared, ours, theirs = np.intersect1d(self.ids, other.ids, assume_unique=True, return_indices=True)
        same = self.snapshot.records[ours, : table.CHECK] == other.snapshot.records[theirs, : table.CHECK]
        ids: list[int] = np.setdiff1d(np.union1d(self.ids, other.ids), shared[same.all(axis=1)]).tolist()
        return ids


def earlier_of(snapshot: Snapshot) -> dict[int, list[Earlier]]:
    """Return, by id, what each live episode with a key was before it was edited."""
    history = snapshot.history
    is_live = np.zeros(len(history), bool)
    is_live[snapshot.places] = True
    found: dict[int, list[Earlier]] = {}
    for place in table.worth_remembering(history, is_live)[0].tolist():
        record = table.record_from(history[place], ())
        found.setdefault(record.id, []).append(Earlier(length=record.length, digest=record.digest))
    return found
