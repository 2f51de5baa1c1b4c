"""A field's lowest and highest value in each of some cells, such as a plot's pixels. No spike is lost, and no gap."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_text


class Block(NamedTuple):
    """Some values in order: for each its cell, its flattened entries, and flags that broadcast against those."""

    cells: Array
    values: Array
    real: Array


class Envelope(NamedTuple):
    """All but `is_bad` are shaped [cells, dimensions]. `low` and `high` are NaN in a cell with no finite value."""

    low: Array
    high: Array
    #: Whether a real value is NaN or infinite.
    not_finite: Array
    #: The same for any of the field's dimensions, wanted or not.
    is_bad: Array


def counts_rows(field: Field) -> bool:
    """Say whether a field is drawn as its number of rows, in place of its value."""
    return field.ragged and not is_text(field)


def drawn_dimensions(field: Field) -> int:
    return 1 if counts_rows(field) else math.prod(field.shape)


def envelope_of(blocks: Iterable[Block], count: int, dimensions: range) -> Envelope:
    """Reduce blocks, in any order, to `count` cells. Complex numbers give their magnitudes."""
    low = np.full((count, len(dimensions)), np.nan)
    high = low.copy()
    not_finite = np.zeros(low.shape, bool)
    is_bad = np.zeros(count, bool)
    wanted = slice(dimensions.start, dimensions.stop)
    for block in blocks:
        real = np.broadcast_to(block.real, block.values.shape)
        bad = real & ~np.isfinite(block.values)
        values = _floats(block.values[:, wanted])
        values[bad[:, wanted] | ~real[:, wanted]] = np.nan
        firsts = np.flatnonzero(np.diff(block.cells, prepend=-1))
        cells = block.cells[firsts]
        # A cell may have begun in another block.
        low[cells] = np.fmin(low[cells], np.fmin.reduceat(values, firsts))
        high[cells] = np.fmax(high[cells], np.fmax.reduceat(values, firsts))
        not_finite[cells] |= np.logical_or.reduceat(bad[:, wanted], firsts)
        is_bad[block.cells[bad.any(axis=1)]] = True
    return Envelope(low=low, high=high, not_finite=not_finite, is_bad=is_bad)


def _floats(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
