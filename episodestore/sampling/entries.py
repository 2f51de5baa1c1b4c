"""What is known of a batch's keys beyond their values: their fields, their padding and their masks."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, may_be_missing
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import Signature
from episodestore.sampling.plan import Batch, Plan

#: What a key holds where its mask is False: repeated steps, zeros, or either, as in ragged rows or missing values.
Padding = Literal["none", "edge", "zero", "edge or zero", "unknown"]


@dataclasses.dataclass(frozen=True)
class Entry:
    """A key that is read from a field, whose own shape follows the `leading` axes: the batch's, and a window's."""

    field: Field
    leading: int
    padding: Padding = "unknown"
    #: What each entry of the last axis is, if that is known.
    names: tuple[str, ...] | None = None


Entries = Mapping[str, Entry]


def entry_of(field: Field, *, leading: int, pad: str | None) -> Entry:
    """Return the entry of a key whose steps are padded as `pad` says, or with None, not at all."""
    padding: Padding
    if may_be_missing(field):
        padding = "edge or zero"
    elif pad == "edge":
        padding = "edge or zero" if field.ragged else "edge"
    else:
        padding = "zero" if pad == "zero" or field.ragged else "none"
    return Entry(field=field, leading=leading, padding=padding, names=field.names if field.shape else None)


def planned_entries(plan: Plan, signature: Signature) -> dict[str, Entry]:
    """Return the entry of each key that a plan reads."""
    entries = {}
    for key, read in plan.reads.items():
        pad = None
        if read.real is not None:
            pad = "zero" if read.zero else "edge"
        entries[key] = entry_of(signature[read.field], leading=read.rows.ndim, pad=pad)
    return entries


def fitted(entry: Entry | None, values: Array, mask: Array | None) -> Entry:
    """Return the entry, unless a transform made or reshaped the values: then only the mask says what are steps."""
    if entry is not None:
        own_axes = values.ndim - entry.leading
        if own_axes == len(entry.field.shape) or (is_picture(entry.field) and own_axes >= 2):
            return entry
    leading = 1 if mask is None else mask.ndim
    dtype = np.uint8 if values.dtype == np.uint8 else np.float64
    return Entry(field=Field(values.shape[leading:], dtype), leading=leading)


def mask_of(batch: Batch, key: str, leading: int | None) -> Array | None:
    """Return the mask that covers a key's first axes, or None if all is real. `leading` is its entry's, if any."""
    own = batch.get(f"mask/{key}")
    if own is not None:
        return own
    shared = batch.get("sample/mask")
    if shared is None or leading == 1:
        return None
    covers_key = tuple(batch[key].shape[: shared.ndim]) == tuple(shared.shape)
    return shared if covers_key else None
