"""Statistics of what batches hold."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, NotFoundError, UsageError
from episodestore.fields.roles import is_picture, picture_shape
from episodestore.sampling.alignment import with_axes
from episodestore.sampling.entries import Entry, fitted, mask_of
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import Samples, StoreSamples
from episodestore.sampling.transforms import Transform, transformed
from episodestore.stats.moments import BLOCK_BYTES, Stats
from episodestore.wording import listing


def sample_stats(samples: Samples, key: str) -> Stats:
    if not len(samples):
        raise NoSamplesError(f"there are no samples, so there are no statistics: {samples.explain()}")
    # Quantiles are read later, when the samples may have another transform: often one made from these.
    blocks = functools.partial(_real_values, samples, samples.transform, key)
    return Stats(blocks, repr(key), _names(samples, key))


def _names(samples: Samples, key: str) -> tuple[str, ...] | None:
    """Return the names of a key's dimensions, unless the transform computes it."""
    entry = samples._entries.get(key)
    if samples.transform is not None:
        _, passed_on = _read(samples, samples.transform, np.zeros(1, np.int64), key)
        entry = samples._entries.get(passed_on.get(key, ""))
    return None if entry is None or is_picture(entry.field) else entry.names


def _real_values(samples: Samples, transform: Transform | None, key: str) -> Iterator[Array]:
    entries = samples._entries
    step = max(1, 2 * BLOCK_BYTES // samples._cost())
    for first in range(0, len(samples), step):
        batch, sources = _read(samples, transform, np.arange(first, min(first + step, len(samples))), key)
        entry = entries.get(sources.get(key, key))
        if key not in batch:
            raise NotFoundError(f"batches have no key {key!r}; the keys are {listing(batch, 40)}")
        values, mask = np.asarray(batch[key]), mask_of(batch, key, entry.leading if entry else None)
        mask = np.ones(len(values), bool) if mask is None else np.asarray(mask, bool)
        if mask.shape != values.shape[: mask.ndim]:
            raise UsageError(
                f"{key!r} has the shape {values.shape}, which does not start with its mask's, {mask.shape}; "
                f"a transform that reshapes it must reshape 'mask/{key}' too"
            )
        yield _pooled(values, mask, fitted(entry, values, mask))


def _read(samples: Samples, transform: Transform | None, indices: Array, key: str) -> tuple[Batch, dict[str, str]]:
    """Read only this key, unless a transform may need the others."""
    if isinstance(samples, StoreSamples) and transform is None:
        plan = samples._plan(samples._locate(indices))
        if key in plan.reads or key in plan.known:
            plan.reads = {name: read for name, read in plan.reads.items() if name == key}
            return plan.start(samples.store._snapshot)(), {}
    return transformed(transform, samples._read(indices), samples._entries)


def _pooled(values: Array, mask: Array, entry: Entry) -> Array:
    """Return the real values as [n, *dimensions]: steps of a window, ragged rows and pixels all count alike."""
    leading = entry.leading + entry.field.ragged
    shape = values.shape[leading:]
    if is_picture(entry.field):
        channels = (picture_shape(entry.field).channels,) if len(entry.field.shape) == 3 else ()
        if channels and shape[-1:] != channels and shape[-3:-2] == channels:
            mask, values = _spread(mask, values), np.moveaxis(values, -3, -1)
            mask, leading, shape = np.moveaxis(mask, -3, -1), values.ndim - 1, (*channels, 1, 1)
        else:
            shape = shape[-1:] if channels else ()
            leading = values.ndim - len(shape)
    count = math.prod(values.shape[:leading])
    if mask.all():
        return values.reshape(count, *shape)
    if mask.ndim <= leading:
        values = values[mask]
        return values.reshape(math.prod(values.shape[: leading - mask.ndim + 1]), *shape)
    # A mixture's mask also says which dimensions a sample has.
    real = _spread(mask, values).reshape(count, *shape)
    used = real.reshape(count, -1).any(axis=1)
    return np.ma.MaskedArray(values.reshape(count, *shape)[used], ~real[used])


def _spread(mask: Array, values: Array) -> Array:
    return np.broadcast_to(with_axes(mask, values.ndim), values.shape)
