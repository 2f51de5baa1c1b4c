"""One episode's fields as curves over its steps."""

import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.storage.table import START
from episodestore.store.episode import Episode

#: How much of a field is decoded at once.
BLOCK_BYTES = 8 << 20


def label(field: Field, dimension: int) -> str:
    """Return the name of one of a value's flattened dimensions, which is "" for a plain number."""
    place = [str(at) for at in np.unravel_index(dimension, field.shape)]
    if field.names:
        place[-1:] = [field.names[dimension % len(field.names)]]
    return ",".join(place)


def blocks(episode: Episode, name: str) -> Iterator[Array]:
    """Yield a field's steps in order, a bounded amount at a time."""
    reader, start = episode._snapshot.field(name), int(episode._record[START])
    size = max(1, BLOCK_BYTES // max(64, row_bytes(reader.layout.field)))
    for at in range(start, start + len(episode), size):
        yield reader.read(at, min(at + size, start + len(episode)))


def curves(episode: Episode, name: str, most: int) -> dict[str, Array]:
    """Return the first `most` dimensions of a numeric field, by label. A ragged field gives its number of rows."""
    field = episode._snapshot.signature[name]
    if field.ragged:
        start = int(episode._record[START])
        return {"rows": episode._snapshot.array(f"lengths/{name}").read(start, start + len(episode))}
    count = 0 if is_text(field) else min(most, math.prod(field.shape))
    if not count:
        return {}
    values = np.concatenate([block.reshape(len(block), -1)[:, :count].copy() for block in blocks(episode, name)])
    labels = [label(field, dimension) for dimension in range(count)]
    unique = labels if len(set(labels)) == count else map(str, range(count))
    return dict(zip(unique, (np.abs(values) if field.dtype.kind == "c" else values).T))


def sole_value(lines: dict[str, Array]) -> float | None:
    """Return the number that curves of one dimension never leave, if there is one: they need no plot."""
    values = next(iter(lines.values())) if len(lines) == 1 else None
    return values[0].item() if values is not None and (values == values[0]).all() else None


def changes(episode: Episode, name: str) -> Iterator[tuple[int, object]]:
    """Yield the step and the value wherever a text field takes a new one. A ragged one comes without its padding."""
    values = (value for block in blocks(episode, name) for value in block.tolist())
    if episode._snapshot.signature[name].ragged:
        values = (value[:rows] for value, rows in zip(values, curves(episode, name, 1)["rows"].tolist()))
    last = None
    for step, value in enumerate(values):
        if value != last:
            yield step, value
        last = value
