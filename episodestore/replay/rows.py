"""Reading a buffer's rows, of which some are a snapshot's and the others are pending."""

import abc
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.storage.names import array_of, lengths_of
from episodestore.storage.snapshot import Snapshot

#: Rows and slots from this number on are pending.
FIRST_ROW = 1 << 60


class _Split(NamedTuple):
    """The rows of one read, parted into the snapshot's and the pending ones."""

    rows: Array
    #: All of them, flat. If any is the snapshot's, it stands in for each pending one.
    stored_rows: Array
    #: Where the pending ones are among those, and their numbers.
    places: Array
    pending_rows: Array


class MixedRows(abc.ABC):
    """A `RowSource` of both kinds."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.signature = snapshot.fields
        self.snapshot = snapshot
        self._array_of = {name: array_of(name, field) for name, field in self.signature.items()}
        self._last_split: _Split | None = None

    @abc.abstractmethod
    def pending_values(self, array: str, rows: Array) -> Array:
        """Return a new array of these pending rows."""

    def turn_to(self, snapshot: Snapshot) -> None:
        """Read from a later snapshot."""
        snapshot.inherit_checks(self.snapshot)
        self.snapshot = snapshot

    def gather(self, name: str, rows: Array) -> Array:
        return self._take(self._array_of[name], rows)

    def row_mask(self, name: str, rows: Array) -> Array:
        mask: Array = np.arange(self.signature[name].shape[0]) < self._take(lengths_of(name), rows)[..., None]
        return mask

    def _take(self, array: str, rows: Array) -> Array:
        split = self._last_split
        if split is None or split.rows is not rows:  # Most fields of a batch are read at the same rows.
            split = self._last_split = _split(rows)
        if len(split.places) == rows.size:
            values = self.pending_values(array, split.pending_rows)
        else:
            values = self.snapshot.array(array).take(split.stored_rows)
            if len(split.places):
                values[split.places] = self.pending_values(array, split.pending_rows)
        return values if rows.ndim == 1 else values.reshape(rows.shape + values.shape[1:])


def _split(rows: Array) -> _Split:
    flat = rows.reshape(-1)
    places = (flat >= FIRST_ROW).nonzero()[0]
    pending_rows = flat.take(places)
    if 0 < len(places) < len(flat):
        flat = flat.copy()
        flat[places] = flat.item(flat.argmin())
    return _Split(rows, flat, places, pending_rows)
