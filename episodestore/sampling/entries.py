"""Where a batch's keys come from, and which of their values are real."""

import dataclasses

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.fields.roles import is_image
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples import Samples, StoreSamples, Transform, apply


@dataclasses.dataclass(frozen=True)
class Entry:
    """A key that is read from a field, whose own shape follows the `leading` axes: the batch's, and a window's."""

    field: Field
    leading: int


def entries_of(samples: Samples) -> dict[str, Entry]:
    """Return the keys that are read from fields. A sample set that is made of others has them as `_entries`."""
    if not isinstance(samples, StoreSamples):
        return dict(getattr(samples, "_entries", {}))
    reads = samples._plan(samples._locate(np.zeros(1, np.int64))).reads
    return {key: Entry(samples._signature[read.field], read.rows.ndim) for key, read in reads.items()}


def fitted(entry: Entry | None, values: Array, mask: Array | None) -> Entry:
    """Return the entry, unless a transform made or reshaped the values: then only the mask says what are steps."""
    if entry is not None:
        axes = values.ndim - entry.leading
        if axes == len(entry.field.shape) or (is_image(entry.field) and axes >= 2):
            return entry
    leading = 1 if mask is None else mask.ndim
    return Entry(Field(values.shape[leading:], np.uint8 if values.dtype == np.uint8 else np.float64), leading)


def mask_of(batch: Batch, key: str, leading: int | None) -> Array | None:
    """Return the mask that covers a key's first axes, or None if all is real. `leading` is its entry's, if any."""
    if (mask := batch.get(f"mask/{key}")) is not None:
        return mask
    steps = batch.get("sample/mask")
    fits = steps is not None and leading != 1 and tuple(batch[key].shape[: steps.ndim]) == tuple(steps.shape)
    return steps if fits else None


def transformed(transform: Transform | None, batch: Batch) -> tuple[Batch, dict[str, str]]:
    """Apply a transform, and keep each mask with its key, also where the transform dropped it or renamed the key.

    Also returns for each key the one that it had before, if it was only renamed, and else itself.
    """
    before = dict(batch)
    after = dict(apply(transform, batch))
    names = {id(values): key for key, values in before.items()}
    sources = {key: names.get(id(values), key) for key, values in after.items()}
    for key, source in sources.items():
        mask = after.get(f"mask/{source}", before.get(f"mask/{source}"))
        if mask is not None and f"mask/{key}" not in after and np.shape(after[key])[: mask.ndim] == mask.shape:
            after[f"mask/{key}"] = mask
    gone = [f"mask/{key}" for key in before if key not in after]
    after = {key: values for key, values in after.items() if key not in gone}
    return {"sample/mask": before["sample/mask"]} | after if "sample/mask" in before else after, sources
