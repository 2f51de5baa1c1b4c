"""The united batch of a mixture: its keys, their shapes and masks, and how each source's part is put into it."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.errors import UsageError
from episodestore.sampling.entries import Entry, Padding
from episodestore.sampling.episode_values import TASK_TEXT
from episodestore.sampling.plan import Batch, blank_of, with_axes
from episodestore.sampling.samples.mixing.alignment import Alignment
from episodestore.sampling.samples.mixing.source import Layout, Source

#: One sample of each source, as a batch, lined up with the others.
Examples = dict[Source, Batch]


class UnitedLayout:
    """Every key that any source has, in the largest shape that it has anywhere.

    Attributes:
        entries: What is known of the united keys.
    """

    def __init__(self, sources: Sequence[Source], alignments: dict[str, Alignment]) -> None:
        examples = {source: source.example() for source in sources}
        self._layout: Layout = {}
        self._masked: list[str] = []
        keys = dict.fromkeys(key for example in examples.values() for key in example)
        for key in keys:
            is_mask_of_key = key.startswith("mask/") and key.removeprefix("mask/") in keys
            if not is_mask_of_key:
                self._add(key, examples, has_mask=f"mask/{key}" in keys)
        self.entries = {key: _united_entry(key, alignment, examples) for key, alignment in alignments.items()}

    @property
    def bytes_per_sample(self) -> int:
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._layout.values())

    def empty(self, count: int) -> Batch:
        """Return a batch of `count` samples, each of which must still be `put`."""
        return {key: buffers.empty((count, *shape), dtype) for key, (shape, dtype) in self._layout.items()}

    def put(self, batch: Batch, places: Array, source: Source, part: Batch) -> None:
        """Put a source's part at these places of the batch, with zeros for all that it lacks."""
        for key in self._masked:
            if key in part:
                mask_shape = part[key].shape[: batch[f"mask/{key}"].ndim]
                mask = source.mask(part, key)
                real = True if mask is None else with_axes(mask, len(mask_shape))
                part[f"mask/{key}"] = np.broadcast_to(real, mask_shape)
        for key, united in batch.items():
            values = part.get(key)
            if values is not None and values.shape[1:] == united.shape[1:]:
                united[places] = values
                continue
            united[places] = blank_of(united)
            if values is not None:
                corner: tuple[Array | slice, ...] = (places, *map(slice, values.shape[1:]))
                united[corner] = values

    def _add(self, key: str, examples: Examples, *, has_mask: bool) -> None:
        """Add a key, and its mask if any source has one or the sources differ in it."""
        found = {source: example[key] for source, example in examples.items() if key in example}
        _check_alike(key, found)
        shapes = np.array([values.shape for values in found.values()])
        shape = tuple(shapes.max(axis=0).tolist()[1:])
        self._layout[key] = (shape, np.result_type(*found.values()))

        differing_axes = np.flatnonzero(np.ptp(shapes, axis=0)).tolist()
        # "sample/mask" cannot speak for a source that lacks it.
        some_lack_sample_mask = len({"sample/mask" in example for example in examples.values()}) > 1
        differs = some_lack_sample_mask or bool(differing_axes) or len(found) < len(examples)
        is_data = key == TASK_TEXT or not key.startswith(("sample/", "mask/"))
        if has_mask or (differs and is_data):
            masks = [source.mask(examples[source], key) for source in found]
            masked_axes = [mask.ndim - 1 for mask in masks if mask is not None]
            last_axis = max(differing_axes + masked_axes, default=0)
            self._layout[f"mask/{key}"] = (shape[:last_axis], np.dtype(bool))
            self._masked.append(key)


def _check_alike(key: str, found: dict[Source, Array]) -> None:
    if len({(values.ndim, values.dtype.hasobject) for values in found.values()}) == 1:
        return
    kinds = ", ".join(
        f"{values.dtype.name}{list(values.shape[1:])} in source {source.number}" for source, values in found.items()
    )
    raise UsageError(f"{key!r} is {kinds}; give it as many axes and one kind of value in each, or rename it")


def _united_entry(key: str, alignment: Alignment, examples: Examples) -> Entry:
    """Return the first source's entry, with the united names, and with a padding only if all sources pad alike."""
    entries = [source.offers[key].entry for source in examples if key in source.offers]
    paddings: set[Padding] = {entry.padding for entry in entries}
    shapes = {example[key].shape if key in example else None for example in examples.values()}
    if len(shapes) > 1 or alignment.moves:
        paddings.add("zero")
    paddings.discard("none")
    if "edge or zero" in paddings and "edge" not in paddings:
        paddings.discard("zero")  # Its rows end in zeros as it is.
    padding = paddings.pop() if len(paddings) == 1 else "unknown"
    return dataclasses.replace(entries[0], padding=padding, names=alignment.names)
