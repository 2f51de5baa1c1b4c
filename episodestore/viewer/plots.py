"""The data of the player's plots: any stretch of a field, reduced to a bounded number of points."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.fields.signature import lookup
from episodestore.inspect.series import rows_per_block
from episodestore.storage.names import lengths_of
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.viewer.steps import steps_of
from episodestore.viewer.text import LONGEST_CELL

#: How many dimensions a plot draws at a time.
PAGE = 12
_MOST_POINTS = 2000


class _Block(NamedTuple):
    """Consecutive steps: for each, the point that it belongs to, and its flattened value."""

    points: Array
    values: Array


def plots_row_counts(field: Field) -> bool:
    """Say whether the player shows how many rows a step has, in place of its value."""
    return field.ragged and not is_text(field)


def series(episode: Episode, name: str, wanted: range, first_dimension: int) -> dict[str, Json]:
    """Return the wanted steps that a field has, from `start` up to `stop`, as one point for each `stride` of them.

    Numbers give each point's `low` and `high` for a page of dimensions, so that no spike is lost, and the points that
    are `bad`: not finite in some dimension. Text gives the points at which it `changes`.
    """
    field = lookup(snapshot_of(episode).signature, name)
    steps = range(wanted.start, min(wanted.stop, steps_of(episode, field)))
    stride = max(1, math.ceil(len(steps) / _MOST_POINTS))
    answer = {"start": steps.start, "stop": steps.stop, "stride": stride}
    blocks = _blocks(episode, name, steps, stride)
    if is_text(field):
        return answer | {"changes": _changes(blocks)}
    width = 1 if field.ragged else math.prod(field.shape)
    dimensions = range(width)[first_dimension : first_dimension + PAGE]
    return answer | _envelope(blocks, len(steps[::stride]), dimensions)


def _blocks(episode: Episode, name: str, steps: range, stride: int) -> Iterator[_Block]:
    snapshot = snapshot_of(episode)
    reader = snapshot.array(lengths_of(name)) if plots_row_counts(snapshot.signature[name]) else snapshot.field(name)
    stored = reader.layout.field
    first_row = record_of(episode).start + steps.start
    size = rows_per_block(row_bytes(stored))
    for start in range(0, len(steps), size):
        stop = min(start + size, len(steps))
        values = reader.read(first_row + start, first_row + stop).reshape(stop - start, math.prod(stored.shape))
        yield _Block(points=np.arange(start, stop) // stride, values=values)


def _changes(blocks: Iterator[_Block]) -> list[tuple[int, str]]:
    """Return each point in which the text changes, with the last text that it changes to."""
    changes = {}
    last = None
    for block in blocks:
        for point, texts in zip(block.points.tolist(), block.values.tolist()):
            if texts != last:
                changes[point] = ", ".join(filter(None, texts))[:LONGEST_CELL]
            last = texts
    return list(changes.items())


def _envelope(blocks: Iterator[_Block], count: int, dimensions: range) -> dict[str, Json]:
    """`low` and `high` have a list of points for each dimension. `high` is None where it would repeat `low`."""
    low = np.full((count, len(dimensions)), np.nan)
    high = low.copy()
    is_bad = np.zeros(count, bool)
    for block in blocks:
        is_finite = np.isfinite(block.values).all(axis=1)
        is_bad[block.points[~is_finite]] = True
        values = _drawable(block.values[:, dimensions.start : dimensions.stop])
        firsts = np.flatnonzero(np.diff(block.points, prepend=-1))
        points = block.points[firsts]
        # A point may have begun in the block before.
        low[points] = np.fmin(low[points], np.fmin.reduceat(values, firsts))
        high[points] = np.fmax(high[points], np.fmax.reduceat(values, firsts))
    lows = _with_none_for_nan(low.T)
    highs = _with_none_for_nan(high.T)
    return {"low": lows, "high": None if highs == lows else highs, "bad": np.flatnonzero(is_bad).tolist()}


def _drawable(values: Array) -> Array:
    """Return floats, with magnitudes for complex numbers, and NaN for infinity."""
    with np.errstate(all="ignore"):
        real = np.abs(values) if values.dtype.kind == "c" else values
        floats = real.astype(np.float64)
    floats[np.isinf(floats)] = np.nan
    return floats


def _with_none_for_nan(values: Array) -> Json:
    return np.ma.masked_invalid(values).tolist()
