"""The field that a column becomes: pictures, text or numbers."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files
from episodestore.formats.containers.columns import BLOCK_BYTES, Buffered, Column, plain, row_size
from episodestore.formats.source import Lazy

#: A field's values for some steps. Pictures come as a list, of files or of pixels.
Values = Array | list[bytes] | list[Array]

_PICTURE_STARTS = (b"\xff\xd8\xff", image_files.PNG)
_MOST_BYTES_OF_NO_PICTURE = 64


class ColumnField(NamedTuple):
    """A column's field, and the function that turns some of its rows into that field's values."""

    field: Field
    convert: Callable[[Array], Values]

    def read(self, column: Column, start: int, stop: int) -> Values:
        return self.convert(np.asarray(column[start:stop]))

    def steps(self, column: Column, length: int) -> Values | Lazy:
        """Return the first `length` values, which are read later if they are too many to hold."""
        block = max(1, BLOCK_BYTES // row_size(column))
        if length <= block:
            return self.read(column, 0, length)
        buffered = Buffered(column)
        starts = range(0, length, block)
        return Lazy.in_blocks(length, lambda: (self.read(buffered, at, min(length, at + block)) for at in starts))


def field_of(name: str, column: Column, observation: bool) -> ColumnField | None:
    """Return the column's field, or None if it holds neither numbers of one shape, text nor pictures."""
    shape = tuple(column.shape[1:])
    kind = column.dtype.kind
    may_hold_files = kind in "OS" or (column.dtype == "u1" and len(shape) == 1)
    first = np.asarray(column[:1])[0] if may_hold_files else np.zeros(())
    if _is_picture(first):
        return _picture_field(_unpadded(first), observation)
    first_entry = next(np.asarray(first, object).flat, 0)
    if kind in "SUT" or isinstance(first_entry, str | bytes):
        return ColumnField(_field(shape, "str", observation), lambda rows: np.array(plain(rows), object))
    if kind not in "biufc":
        return None
    if name == "reward" and shape == (1,):
        return ColumnField(_field((), column.dtype, observation), lambda rows: rows[:, 0])
    return ColumnField(_field(shape, column.dtype, observation), np.asarray)


def _picture_field(first: bytes, observation: bool) -> ColumnField:
    found, _ = image_files.keep(first)
    shape = found.shape[:2] if found.shape[2] == 1 else found.shape
    field = Field(shape, found.dtype, codec=found.codec, observation=observation)
    if found.codec == "zstd":  # A store cannot hold such files as they are.
        return ColumnField(field, lambda rows: [image_files.decode(_unpadded(row)) for row in rows])
    return ColumnField(field, lambda rows: [_unpadded(row) for row in rows])


@functools.lru_cache(1024)
def _field(shape: tuple[int, ...], dtype: Dtype | str, observation: bool) -> Field:
    return Field(shape, dtype, observation=observation)


def _is_picture(row: object) -> bool:
    if isinstance(row, bytes) or (isinstance(row, np.ndarray) and row.dtype == "u1" and row.ndim == 1):
        return len(row) > _MOST_BYTES_OF_NO_PICTURE and bytes(row[:8]).startswith(_PICTURE_STARTS)
    return False


def _unpadded(row: bytes | Array) -> bytes:
    return bytes(row).rstrip(b"\0")  # Neither a JPEG nor a PNG ends in a zero.
