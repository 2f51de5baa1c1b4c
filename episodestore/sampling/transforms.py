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


class _Running(NamedTuple):
    given: Batch
    entries: Entries


_running: contextvars.ContextVar[_Running | None] = contextvars.ContextVar("running_transform", default=None)


def apply(transform: Transform | None, batch: Batch, entries: Entries | None = None) -> Batch:
    if transform is None:
        return batch
    token = _running.set(_Running(given=dict(batch), entries=entries or {}))
    try:
        result = transform(batch)
    finally:
        _running.reset(token)
    if result is None:
        raise UsageError("the transform returned None; it must return the batch")
    return result


def current_entry(batch: Mapping[str, object], key: str) -> Entry | None:
    """Inside a transform, return the entry that a key stems from, under whatever name. Elsewhere return None."""
    running = _running.get()
    if running is None:
        return None
    for source, entry in running.entries.items():
        if running.given.get(source) is batch[key]:
            return entry
    # Computed values are padded where their mask says, but their dimensions may be in any order.
    mask = batch.get(f"mask/{key}")
    for source, entry in running.entries.items():
        if mask is not None and running.given.get(f"mask/{source}") is mask:
            return dataclasses.replace(entry, names=None)
    return None


def transformed(transform: Transform | None, batch: Batch, entries: Entries) -> tuple[Batch, dict[str, str]]:
    """Apply a transform, and keep each mask with its key, also where the transform dropped it or renamed the key.

    Also returns, for each key whose values the transform only passed on, the key that they had before.
    """
    before = dict(batch)
    after = dict(apply(transform, batch, entries))
    names = {id(values): key for key, values in before.items()}
    passed_on = {key: names[id(values)] for key, values in after.items() if id(values) in names}
    for key in list(after):
        source = passed_on.get(key, key)
        mask = after.get(f"mask/{source}", before.get(f"mask/{source}"))
        if mask is not None and f"mask/{key}" not in after and np.shape(after[key])[: mask.ndim] == mask.shape:
            after[f"mask/{key}"] = mask
    gone = [f"mask/{key}" for key in before if key not in after]
    after = {key: values for key, values in after.items() if key not in gone}
    if "sample/mask" in before:
        after = {"sample/mask": before["sample/mask"]} | after
    return after, passed_on
