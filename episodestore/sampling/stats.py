"""Statistics of what batches hold: reading a key's real values, block by block, for `stats.moments.Stats`."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, NotFoundError, UsageError
from episodestore.fields.field import describe
from episodestore.fields.roles import is_picture, picture_shape
from episodestore.sampling.entries import Entry, fitted, mask_of
from episodestore.sampling.live import LiveReader
from episodestore.sampling.plan import with_axes
from episodestore.sampling.reader import SampleReader
from episodestore.sampling.transforms import Traced, Transform, apply_traced
from episodestore.stats.moments import BLOCK_BYTES, Stats
from episodestore.stats.quantiles import WIDEST
from episodestore.wording import listing


class OffsetStats(Stats):
    """Statistics whose first axis is the places of a window."""


def sample_stats(reader: SampleReader, transform: Transform | None, key: str, *, per_offset: bool = False) -> Stats:
    """Return the statistics of a key after this transform. Quantiles are read later, after the same one."""
    if not reader.size:
        raise NoSamplesError(f"there are no samples, so there are no statistics: {reader.explain()}")
    blocks = functools.partial(_real_values, reader, transform, key, per_offset)
    kind = OffsetStats if per_offset else Stats
    stats = kind(blocks, repr(key), _names(reader, transform, key))
    if isinstance(reader, LiveReader) and np.size(stats.mean) <= WIDEST:
        stats.quantile(0.5)  # It keeps what this reads. By a later call, the buffer would have other samples.
    return stats


def _read(reader: SampleReader, transform: Transform | None, indices: Array, key: str) -> Traced:
    """Read only this key, unless a transform may need the others."""
    if transform is None:
        return Traced(batch=reader.read_key(indices, key), passed_on={key: key})
    return apply_traced(transform, reader.read(indices), reader.entries)


def _names(reader: SampleReader, transform: Transform | None, key: str) -> tuple[str, ...] | None:
    """Return the names of a key's dimensions, unless the transform computes it."""
    source: str | None = key
    if transform is not None:
        source = _read(reader, transform, np.zeros(1, np.int64), key).passed_on.get(key)
    entry = None if source is None else reader.entries.get(source)
    if entry is None or is_picture(entry.field):
        return None
    return entry.names


def _real_values(reader: SampleReader, transform: Transform | None, key: str, per_offset: bool) -> Iterator[Array]:
    count = max(1, 2 * BLOCK_BYTES // reader.cost)
    for first in range(0, reader.size, count):
        indices = np.arange(first, min(first + count, reader.size))
        batch, passed_on = _read(reader, transform, indices, key)
        if key not in batch:
            raise NotFoundError(f"batches have no key {key!r}; the keys are {listing(batch, 40)}")
        entry = reader.entries.get(passed_on.get(key, key))
        values = np.asarray(batch[key])
        mask = mask_of(batch, key, entry.leading if entry else None)
        mask = np.ones(len(values), bool) if mask is None else np.asarray(mask, bool)
        if mask.shape != values.shape[: mask.ndim]:
            raise UsageError(
                f"{key!r} has the shape {values.shape}, which does not start with its mask's, {mask.shape}; "
                f"a transform that reshapes it must reshape 'mask/{key}' too"
            )
        entry = fitted(entry, values, mask)
        if per_offset:
            yield _windows(key, values, mask, entry)
        elif is_picture(entry.field):
            yield _pixels(values, mask, entry)
        else:
            yield _steps(values, mask, entry)


def _windows(key: str, values: Array, mask: Array, entry: Entry) -> Array:
    """Pool only the samples, so that each place of a window has dimensions of its own."""
    if entry.leading < 2:
        raise UsageError(
            f"per_offset needs a window, and {key!r} has one value a sample; give it a sequence of offsets or, "
            f"if a transform computes it, a 'mask/{key}' that covers them"
        )
    if is_picture(entry.field) or entry.field.ragged:
        raise UsageError(f"per_offset is for numbers of a fixed shape, and {key!r} is {describe(entry.field)}")
    return _pooled(values, mask, 1, values.shape[1:])


def _steps(values: Array, mask: Array, entry: Entry) -> Array:
    """Pool the steps of a window, and the rows of a ragged field."""
    pooled_axes = entry.leading + 1 if entry.field.ragged else entry.leading
    return _pooled(values, mask, pooled_axes, values.shape[pooled_axes:])


def _pixels(values: Array, mask: Array, entry: Entry) -> Array:
    """Pool a picture's pixels by channel. With channels first, the result broadcasts against such a picture."""
    if len(entry.field.shape) != 3:
        return _pooled(values, mask, values.ndim, ())
    channels = picture_shape(entry.field).channels
    shape = values.shape[entry.leading + 1 if entry.field.ragged else entry.leading :]
    has_channels_first = shape[-1:] != (channels,) and shape[-3:-2] == (channels,)
    if not has_channels_first:
        return _pooled(values, mask, values.ndim - 1, shape[-1:])
    mask = np.moveaxis(_spread(mask, values), -3, -1)
    return _pooled(np.moveaxis(values, -3, -1), mask, values.ndim - 1, (channels, 1, 1))


def _pooled(values: Array, mask: Array, pooled_axes: int, shape: tuple[int, ...]) -> Array:
    """Return the real values as [n, *shape], where n stands for all of the first `pooled_axes`."""
    count = math.prod(values.shape[:pooled_axes])
    if mask.all():
        return values.reshape(count, *shape)
    if mask.ndim <= pooled_axes:
        real_values = values[mask]
        return real_values.reshape(math.prod(real_values.shape[: pooled_axes - mask.ndim + 1]), *shape)
    # The mask also says which dimensions a sample has: in a mixture, or where they are a window's places.
    real = _spread(mask, values).reshape(count, *shape)
    used = real.reshape(count, -1).any(axis=1)
    return np.ma.MaskedArray(values.reshape(count, *shape)[used], ~real[used])


def _spread(mask: Array, values: Array) -> Array:
    return np.broadcast_to(with_axes(mask, values.ndim), values.shape)
