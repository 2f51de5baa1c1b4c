"""A record's features as fields and their values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field, row_bytes
from episodestore.formats.containers import image_files
from episodestore.formats.rlds.example import Example, Packed
from episodestore.formats.rlds.features import UNKNOWN, Feature
from episodestore.formats.source import Lazy

_COMPRESSED_FROM = 4096

Row = Array | bytes
Rows = Array | Packed | Sequence[Row]


class Column(NamedTuple):
    """A feature's value in each row of a record. A last row may be no step."""

    field: Field
    rows: Rows

    def first(self, count: int) -> Array | Sequence[Row] | Lazy:
        if isinstance(self.rows, Packed):
            decode = self.rows.decode
            return Lazy(count, lambda: map(decode, range(count)))
        return self.rows[:count]


def count_rows(features: Sequence[Feature], example: Example) -> int:
    """Return a record's number of rows, from the feature that is cheapest to count."""
    countable = []
    for feature in features:
        has_known_size = feature.kind == "image" or (feature.kind == "tensor" and UNKNOWN not in feature.shape)
        if feature.in_steps and not feature.is_nested and has_known_size and example.has(feature):
            countable.append(feature)
    if not countable:
        raise FormatError("the record has no steps; check that features.json belongs to these files")
    cheapest = min(countable, key=lambda feature: (feature.kind == "image", sum(feature.shape)))
    return len(example.items(cheapest))


def is_readable(feature: Feature) -> bool:
    if feature.kind not in ("tensor", "image"):
        return False
    own_sequences = len(feature.lengths) - 1 if feature.in_steps else len(feature.lengths)
    if own_sequences == 0:
        return True
    has_open_size = feature.in_steps and UNKNOWN in feature.shape
    return own_sequences == 1 and feature.kind == "tensor" and not has_open_size


def varies_in_length(feature: Feature) -> bool:
    """Say whether features.json leaves open how many rows a step's value has, and nothing else."""
    if feature.is_nested:
        return feature.lengths[1] == UNKNOWN
    is_open = feature.shape[:1] == (UNKNOWN,) and UNKNOWN not in feature.shape[1:]
    return feature.kind == "tensor" and feature.encoding != "none" and is_open


def value_lengths(feature: Feature, example: Example) -> set[int]:
    """Return the lengths that a record's values have, for a feature that `varies_in_length`."""
    if feature.is_nested:
        return set(_row_lengths(feature, example, len(example.items(feature))).tolist())
    return {len(value) for value in example.items(feature)}


def step_column(feature: Feature, example: Example, length: int, room: int | None) -> Column:
    """Return a feature's `length` rows. `room` is the most rows that one value may have, if it is to be ragged."""
    values = example.items(feature, None if feature.is_nested else length)
    rows: Rows = _sequences(feature, example, values) if feature.is_nested else values
    if len(rows) != length:
        raise FormatError(f"{feature.key!r} has {len(rows)} steps, and the others {length}")
    if isinstance(values, list):
        return _images(feature, values)
    if feature.is_nested:
        return Column(Field((room or feature.lengths[1], *feature.shape), feature.field_dtype, ragged=bool(room)), rows)
    if room:
        return Column(Field((room, *feature.shape[1:]), feature.dtype, ragged=True), rows)
    field = Field(np.shape(rows[0]), feature.field_dtype)
    if isinstance(rows, Packed) and row_bytes(field) > _COMPRESSED_FROM:
        field = Field(field.shape, field.dtype, codec="zstd")
    return Column(field, rows)


def _images(feature: Feature, files: list[bytes]) -> Column:
    kept = [image_files.keep(file, feature.channels) for file in files]
    fields = {field for field, _ in kept}
    if len(fields) > 1:
        raise FormatError(f"the images of {feature.name!r} differ in size or format; use --exclude {feature.name}")
    return Column(fields.pop(), [value for _, value in kept])


def _row_lengths(feature: Feature, example: Example, items: int) -> Array:
    sizes = example.row_lengths(feature)
    if sum(sizes.tolist()) != items or (sizes < 0).any():
        raise FormatError(f"the lengths of {feature.key!r} do not match its values; get the file again")
    return sizes


def _sequences(feature: Feature, example: Example, items: Rows) -> list[Array]:
    sizes = _row_lengths(feature, example, len(items))
    flat = np.asarray(items if isinstance(items, np.ndarray) else list(items), feature.dtype)
    return np.split(flat.reshape(len(items), *feature.shape), np.cumsum(sizes)[:-1])


def per_episode(feature: Feature, value: Row) -> tuple[Field, Row]:
    """Return the field and value for an image or a large array that lies outside the steps."""
    if not isinstance(value, bytes):
        return Field(value.shape, value.dtype, per_episode=True), value
    field, kept = image_files.keep(value, feature.channels)
    return Field(field.shape, field.dtype, codec=field.codec, per_episode=True), kept
