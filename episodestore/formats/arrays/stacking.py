"""A tree's leaves as columns: lists stacked, entries cut out, and arrays joined."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.arrays.tree import Tree, is_sequence, shape_of
from episodestore.formats.containers.columns import BLOCK_BYTES, Column


def column_of(leaf: Tree) -> Column:
    """Return a leaf as a column. Rows that differ in shape, or are no numbers or text, give one of objects."""
    if not is_sequence(leaf):
        return leaf if hasattr(leaf, "shape") and not isinstance(leaf, np.generic) else _array(leaf)
    if leaf and all(hasattr(row, "shape") for row in leaf) and len({(row.shape, row.dtype) for row in leaf}) == 1:
        is_large = len(leaf) * math.prod(leaf[0].shape) * leaf[0].dtype.itemsize > BLOCK_BYTES
        if is_large and leaf[0].shape:
            return Stacked(leaf)
    rows = [in_memory(row) for row in leaf]
    try:
        return _array(rows)
    except ValueError:
        return _reshaped(rows)


def in_memory(row: Tree) -> Tree:
    is_unread = hasattr(row, "shape") and not isinstance(row, np.ndarray | np.generic)
    return np.asarray(row[:] if row.shape else row[()]) if is_unread else row


def _array(value: Tree) -> Array:
    array = np.array(value)
    if array.dtype.kind == "S":  # Such a dtype drops the zeros at the end of a file.
        return np.array(value, object)
    return array


def _reshaped(rows: Sequence[Tree]) -> Array:
    """Return rows such as 1 and [1], or (4,) and (1, 4), in the most usual of their shapes."""
    shapes = collections.Counter(map(shape_of, rows))
    if len({tuple(edge for edge in shape if edge != 1) for shape in shapes}) == 1:
        try:
            return np.array([np.reshape(row, shapes.most_common(1)[0][0]) for row in rows])
        except ValueError:
            pass
    return np.fromiter(rows, object, len(rows))


class Stacked:
    """A column whose rows are arrays of one shape, which may not have been read yet."""

    def __init__(self, rows: Sequence[Column]) -> None:
        self._rows = rows
        self.shape = (len(rows), *rows[0].shape)
        self.dtype = rows[0].dtype

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Array:
        rows, within = index if isinstance(index, tuple) else (index, slice(None))
        chosen = [np.asarray(row[within]) for row in self._rows[rows]]
        return np.stack(chosen) if chosen else np.empty((0, *self.shape[1:]), self.dtype)


class Derived:
    """A column that a function makes from the same rows of others. It may change only the last axis."""

    def __init__(self, make: Callable[..., Array], *columns: Column) -> None:
        self._make = make
        self._columns = columns
        first = self[:1]
        self.shape = (columns[0].shape[0], *first.shape[1:])
        self.dtype = first.dtype

    def __getitem__(self, index: Any) -> Array:
        return self._make(*(np.asarray(column[index]) for column in self._columns))


def entries_of(name: str, column: Column, entries: slice | int) -> Column:
    """Return some entries of a column's last axis."""
    width = column.shape[-1] if len(column.shape) > 1 else 0
    if not (range(width)[entries] if isinstance(entries, slice) else -width <= entries < width):
        raise FormatError(f"{name!r} has shape {column.shape}, so its last axis lacks the entries that were asked for")
    return Derived(lambda rows: rows[..., entries], column)


def joined(name: str, columns: Sequence[Column]) -> Column:
    """Return columns side by side as one vector. Those with one axis fewer give one entry each."""
    if len(columns) == 1:
        return columns[0]
    if len({column.shape[:1] for column in columns}) > 1 or not columns[0].shape:
        raise FormatError(f"the parts of {name!r} differ in length: {[column.shape for column in columns]}")
    axes = max(2, *(len(column.shape) for column in columns))

    def join(*parts: Array) -> Array:
        return np.concatenate([part if part.ndim == axes else part[..., None] for part in parts], axis=-1)

    return Derived(join, *columns)
