"""Running a caller's transform on a batch.

A batch is a plain dict, and a Normalizer may sit deep inside the caller's function. So what the samples know of
the keys reaches it through `current_entry`, for as long as the transform runs.
"""

import contextvars
import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from episodestore.errors import UsageError
from episodestore.sampling.entries import Entries, Entry
from episodestore.sampling.plan import Batch

Transform = Callable[[Batch], Batch]

#: While a transform runs: the batch as it was given, and the entries of its keys.
_running: contextvars.ContextVar[tuple[Batch, Entries] | None] = contextvars.ContextVar("transform", default=None)


class Traced(NamedTuple):
    """A batch after a transform."""

    batch: Batch
    #: For each key whose values the transform only passed on, the key that they had before.
    passed_on: dict[str, str]


def check_transform(transform: object) -> None:
    if transform is not None and not callable(transform):
        raise UsageError(f"transform must be a function from batch to batch, got {transform!r:.60}")


def apply(transform: Transform | None, batch: Batch, entries: Entries | None = None) -> Batch:
    """Return the batch after the transform, which may change the dict that it is given."""
    if transform is None:
        return batch
    token = _running.set((batch.copy(), entries or {}))
    try:
        result = transform(batch)
    finally:
        _running.reset(token)
    if result is None:
        raise UsageError("the transform returned None; it must return the batch")
    return result


def apply_traced(transform: Transform, batch: Batch, entries: Entries) -> Traced:
    """Apply a transform, and keep each mask with its key, also where the transform dropped it or renamed the key."""
    before = dict(batch)
    after = dict(apply(transform, batch, entries))
    old_keys = {id(values): key for key, values in before.items()}
    passed_on = {key: old_keys[id(values)] for key, values in after.items() if id(values) in old_keys}
    for key in list(after):
        if f"mask/{key}" in after:
            continue
        old_mask_key = f"mask/{passed_on.get(key, key)}"
        mask = after.get(old_mask_key, before.get(old_mask_key))
        if mask is not None and np.shape(after[key])[: mask.ndim] == mask.shape:
            after[f"mask/{key}"] = mask
    for key in [key for key in before if key not in after]:
        after.pop(f"mask/{key}", None)
    if "sample/mask" in before:
        after = {"sample/mask": before["sample/mask"]} | after
    return Traced(batch=after, passed_on=passed_on)


def current_entry(batch: Mapping[str, object], key: str) -> Entry | None:
    """Inside a transform, return the entry that a key stems from, under whatever name. Elsewhere return None."""
    running = _running.get()
    if running is None:
        return None
    given, entries = running
    values = batch[key]
    if given.get(key) is values:
        return entries.get(key)
    for source, entry in entries.items():
        if given.get(source) is values:
            return entry
    # Computed values are padded where their mask says, but their dimensions may be in any order.
    mask = batch.get(f"mask/{key}")
    if mask is None:
        return None
    for source, entry in entries.items():
        if given.get(f"mask/{source}") is mask:
            return entry if entry.names is None else dataclasses.replace(entry, names=None)
    return None
