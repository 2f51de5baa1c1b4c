"""Several fields side by side in one array, for the formats that have one action or one observation."""

import math

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.store.episode import Episode


def joined_field(parts: dict[str, Field]) -> Field:
    """Return the vector that holds these fields' entries in order, each named for where it came from."""
    names = [entry for name, field in parts.items() for entry in _entry_names(name, field)]
    dtype = np.result_type(*(field.dtype for field in parts.values()))
    return Field((len(names),), dtype, names=names)


def _entry_names(name: str, field: Field) -> list[str]:
    if field.names and len(field.shape) <= 1:
        return [f"{name}/{entry}" for entry in field.names]
    if not field.shape:
        return [name]
    return [f"{name}/{index}" for index in range(math.prod(field.shape))]


def join(parts: dict[str, Array], field: Field, episode: Episode) -> Array:
    """Return the parts' steps as one array of `field`. Raise if a whole number would be rounded."""
    columns = []
    for name, values in parts.items():
        column = values.reshape(len(values), -1).astype(field.dtype)
        if values.dtype.kind in "iu" and not np.array_equal(column.astype(values.dtype).ravel(), values.ravel()):
            raise UsageError(
                f"episode {episode.id}: {name!r} has numbers that a {field.dtype} vector would round; "
                "leave it out of the vector with --state, or rename the field"
            )
        columns.append(column)
    return np.concatenate(columns, axis=1)
