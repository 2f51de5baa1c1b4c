"""Reading a field that may be missing. Its values have rows of their own, and this leads there from the steps."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.raw import RawReader
from episodestore.arrays.reader import Reader, ValueReader
from episodestore.fields.field import is_text, memory_dtype
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.extent import portions_of
from episodestore.storage.names import latest_of, lengths_of, present_of, times_of
from episodestore.storage.table import Portions

#: In the place of a row, where there is no value.
NO_ROW = -1


class Placed(NamedTuple):
    """Where some steps' values are."""

    #: Among the field's own rows, or NO_ROW.
    rows: Array
    #: Whether each is real. A stale reading has a row and is not. With `optional="entries"` it has the field's axis.
    present: Array


class OwnRows:
    """One optional field or stream of a snapshot. A *position* counts among `records`, its live episodes."""

    def __init__(
        self, signature: Signature, name: str, records: Array, readers: Mapping[str, Reader], values: ValueReader
    ) -> None:
        self.field = signature[name]
        self.values = values
        self._name = name
        self._readers = readers
        self._records = records
        self._as_stored = portions_of(signature, name, records.T)

    @functools.cached_property
    def portions(self) -> Portions:
        """By position."""
        return Portions(*map(np.ascontiguousarray, self._as_stored))

    @functools.cached_property
    def _starts(self) -> Array:
        return np.ascontiguousarray(self._records[:, table.START])

    @property
    def times(self) -> Reader:
        """A stream's times, which have the rows of its values."""
        return self._readers[times_of(self._name)]

    def at_steps(self, positions: Array, step_rows: Array) -> Placed:
        """Find the values at rows of the steps. `positions` are their episodes', and broadcast against them."""
        portions = self.portions
        starts = portions.start.take(positions)
        lengths = portions.length.take(positions)
        present = np.broadcast_to(lengths > 0, step_rows.shape)
        if self.field.per_episode:
            return Placed(rows=np.where(present, starts, NO_ROW), present=present.copy())
        if present_of(self._name) in self._readers:  # The clock has every step or none.
            flags = self.flags(step_rows)
            present = flags & (present[..., None] if flags.ndim > present.ndim else present)
        if self.field.stream:
            numbers = self.latest(positions, step_rows)
            return Placed(rows=np.where(numbers >= 0, starts + numbers, NO_ROW), present=present)
        has_value = present.any(axis=-1) if present.ndim > step_rows.ndim else present
        rows = step_rows + (starts - self._starts.take(positions))
        return Placed(rows=np.where(has_value, rows, NO_ROW), present=np.array(present))

    def flags(self, step_rows: Array) -> Array:
        """Return `Placed.present` for steps of episodes that have the field."""
        return taken(self._readers[present_of(self._name)], step_rows)

    def latest(self, positions: Array, step_rows: Array) -> Array:
        """Return the number, within its episode, of the latest reading at each of these steps, or -1."""
        heard = taken(self._readers[latest_of(self._name)], step_rows) - self.portions.skipped.take(positions)
        numbers: Array = np.minimum(np.maximum(heard, 0), self.portions.length.take(positions)) - 1
        return numbers

    def take(self, rows: Array) -> Array:
        """Return the values at own rows of any shape, with zeros for NO_ROW."""
        return or_blank(self.values, rows)

    def take_runs(self, rows: Array, broken: Array) -> Array:
        """Return `take` for rows shaped [n, count] faster, given that all but the `broken` of the n are consecutive."""
        reader = self.values
        values = None
        if isinstance(reader, RawReader) and len(broken) < len(rows):
            values = reader.take_runs(rows if reader.passed.complete else np.maximum(rows, reader.layout.start))
        if values is None:
            return self.take(rows)
        if len(broken):
            values[broken] = self.take(rows[broken])
        return values

    def mask(self, placed: Placed) -> Array:
        """Return what is real of these values. A ragged field's mask has one more axis, for its rows."""
        if not self.field.ragged:
            return placed.present
        mask: Array = self.row_mask(placed.rows) & placed.present[..., None]
        return mask

    def row_mask(self, rows: Array) -> Array:
        """Return which rows of a ragged field's blocks are no padding."""
        lengths = or_blank(self._readers[lengths_of(self._name)], rows)
        mask: Array = np.arange(self.field.shape[0]) < lengths[..., None]
        return mask


def taken(reader: ValueReader, rows: Array) -> Array:
    """Return an array's values at rows of any shape."""
    if rows.ndim == 1:
        return reader.take(rows)
    return reader.take(rows.reshape(-1)).reshape(rows.shape + reader.layout.field.shape)


def or_blank(reader: ValueReader, rows: Array) -> Array:
    """Return `taken`, with zeros or "" for NO_ROW."""
    if not rows.size or rows.min() > NO_ROW:
        return taken(reader, rows)
    field = reader.layout.field
    shape = rows.shape + field.shape
    values = np.full(shape, "", object) if is_text(field) else np.zeros(shape, memory_dtype(field))
    has_row = rows > NO_ROW
    values[has_row] = reader.take(rows[has_row])
    return values
