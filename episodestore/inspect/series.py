"""One episode's fields as curves over its steps, read a bounded amount at a time."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.storage.names import lengths_of
from episodestore.store.episode import Episode, record_of, snapshot_of

#: How much of a field is decoded at once.
BLOCK_BYTES = 8 << 20
#: However small a row is, working on it takes about this much.
_LEAST_ROW_BYTES = 64

#: The values of each dimension over the steps, by label.
Curves = dict[str, Array]


def rows_per_block(bytes_per_row: int) -> int:
    """Return how many rows to read at once."""
    return max(1, BLOCK_BYTES // max(_LEAST_ROW_BYTES, bytes_per_row))


def split_where_changed(values: Array, keys: Array) -> list[Array]:
    """Return the stretches of `values` over which their keys stay the same."""
    if not len(values):
        return []
    return np.split(values, np.flatnonzero(np.diff(keys)) + 1)


def round_numbers() -> Iterator[int]:
    """Yield 1, 2, 5, 10, 20, 50 and so on, for ticks and bins."""
    for power in itertools.count():
        for digit in (1, 2, 5):
            yield digit * 10**power


def label(field: Field, dimension: int) -> str:
    """Return the name of one of a value's flattened dimensions, which is "" for a plain number."""
    index = [str(at) for at in np.unravel_index(dimension, field.shape)]
    if field.names:
        index[-1:] = [field.names[dimension % len(field.names)]]
    return ",".join(index)


def blocks(episode: Episode, name: str) -> Iterator[Array]:
    """Yield a field's steps in order."""
    reader = snapshot_of(episode).field(name)
    start = record_of(episode).start
    stop = start + len(episode)
    count = rows_per_block(row_bytes(reader.layout.field))
    for row in range(start, stop, count):
        yield reader.read(row, min(row + count, stop))


def curves(episode: Episode, name: str, most: int) -> Curves:
    """Return the first `most` dimensions of a numeric field.

    Complex numbers give their magnitudes, and a ragged field its number of rows.
    """
    field = snapshot_of(episode).signature[name]
    if field.ragged:
        return {"rows": _row_counts(episode, name)}
    count = min(most, math.prod(field.shape))
    if is_text(field) or not count:
        return {}
    # The copy lets go of the rest of each block.
    values = np.concatenate([block.reshape(len(block), -1)[:, :count].copy() for block in blocks(episode, name)])
    if field.dtype.kind == "c":
        values = np.abs(values)
    labels = [label(field, dimension) for dimension in range(count)]
    if len(set(labels)) < count:
        labels = [str(dimension) for dimension in range(count)]
    return dict(zip(labels, values.T))


def _row_counts(episode: Episode, name: str) -> Array:
    start = record_of(episode).start
    return snapshot_of(episode).array(lengths_of(name)).read(start, start + len(episode))


def sole_value(lines: Curves) -> float | None:
    """Return the number that curves of one dimension never leave, if there is one: they need no plot."""
    if len(lines) != 1:
        return None
    (values,) = lines.values()
    first: float = values[0].item()
    return first if (values == values[0]).all() else None


def changes(episode: Episode, name: str) -> Iterator[tuple[int, object]]:
    """Yield the step and the value wherever a text field takes a new one. A ragged one comes without its padding."""
    values = (value for block in blocks(episode, name) for value in block.tolist())
    if snapshot_of(episode).signature[name].ragged:
        values = (value[:count] for value, count in zip(values, _row_counts(episode, name).tolist()))
    last = None
    for step, value in enumerate(values):
        if value != last:
            yield step, value
        last = value
