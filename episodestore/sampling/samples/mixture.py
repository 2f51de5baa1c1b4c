"""Mixtures: several sample sets as one, in set shares."""

import dataclasses
import functools
import hashlib
import math
import textwrap
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.errors import NoSamplesError, UsageError
from episodestore.fields.rates import has_own_times, rate_of
from episodestore.sampling.alignment import ALIGNS, Offer, check_rates, line_up, with_axes
from episodestore.sampling.entries import Entry, Padding, fitted, mask_of
from episodestore.sampling.normalizer import Normalizer
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import Samples, StoreSamples
from episodestore.sampling.source_shares import draw_shares, weights_by_source
from episodestore.sampling.transforms import Transform, transformed
from episodestore.sampling.weights import Draw, Weights, drawing, shares
from episodestore.wording import listing

#: Each key's shape for one sample, and its dtype.
Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]


class Mixture(Samples):
    """The samples of all sources, end to end; "sample/source" says which one a sample is from.

    Under `order="random"`, the default with `weights`, each batch holds every source's share of them, or else its
    share of the samples. The other orders visit every sample once. A source's own transform sees its part of each
    batch. Then keys are united and zero-padded to the largest shape, and a key that differs gets "mask/<key>",
    which covers its axes up to the last that differs. `transform` sees the result.

    Dimensions line up by name where one source has all the names of another, and by position where they share
    none. Between the two, `align` must say "names" or "position". Windows of one shape at different rates need
    `mix_fps`.
    """

    def __init__(
        self,
        sources: Iterable[Samples],
        weights: ArrayLike | None = None,
        *,
        align: str | None = None,
        mix_fps: bool = False,
        transform: Transform | None = None,
    ) -> None:
        if align is not None and align not in ALIGNS:
            raise UsageError(f"align must be one of {listing(ALIGNS)}, got {align!r:.60}")
        given = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, Samples) else []
        self.sources = tuple(source for source in given if isinstance(source, StoreSamples))
        if not given or len(self.sources) < len(given):
            raise UsageError(f"a Mixture takes one flat list of Windows, Transitions or Sequences, got {sources!r:.80}")
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be a function from batch to batch, got {transform!r:.60}")
        self.transform, self._weighted = transform, weights is not None
        sizes = np.array([len(source) for source in self.sources], np.int64)
        self._firsts, self._size = sizes.cumsum() - sizes, int(sizes.sum())
        relative = sizes / max(1, self._size) if weights is None else shares(weights, len(sizes), "source")
        self._weights = relative / (relative.max() or 1)
        self._tasks = list(dict.fromkeys(task for source in self.sources for task in source.tasks))
        positions = {task: at for at, task in enumerate(self._tasks)}
        self._task_maps = [np.array([positions[task] for task in source.tasks], np.int64) for source in self.sources]
        self._batchwise = any(source.transform for source in self.sources)
        self._own_entries: dict[int, dict[str, Entry | None]] = {}
        # A transform may change keys and shapes, so only a sample can tell them.
        probes: dict[int, Batch] = {}
        offers: dict[str, list[Offer]] = {}
        for number in np.flatnonzero(sizes).tolist():
            probes[number], passed_on = self._part(number, np.zeros(1, np.int64))
            for key, offer in self._offers(number, probes[number], passed_on).items():
                offers.setdefault(key, []).append(offer)
        self._layouts = {number: _layout(probe) for number, probe in probes.items()}
        if not mix_fps:
            check_rates(offers)
        self._alignments = {key: line_up(key, offered, align) for key, offered in offers.items()}
        probes = {number: self._aligned(number, probe) for number, probe in probes.items()}
        self._layout, self._masked = self._unite(probes)
        self._united_entries = {key: self._united_entry(key, offered, probes) for key, offered in offers.items()}

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<Mixture: {len(self):,} samples from {len(self.sources)} sources>"

    @property
    def tasks(self) -> list[str]:
        return list(self._tasks)

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """The names along each key's last axis, where all sources that have the key line up by them."""
        return {key: entry.names for key, entry in self._entries.items() if entry.names}

    @property
    def _entries(self) -> dict[str, Entry]:
        return self._united_entries

    @functools.cached_property
    def _sample_bytes(self) -> int:
        united = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._layout.values())
        return united + max((self.sources[number]._sample_bytes for number in self._layouts), default=0)

    def explain(self) -> str:
        lines = [f"{len(self):,} samples from {len(self.sources)} sources"]
        for number, (source, share) in enumerate(zip(self.sources, self._weights / (self._weights.sum() or 1))):
            lines.append(f"source {number}, {source.store.path}: {share:.1%} of a random batch")
            lines.append(textwrap.indent(source.explain(), "  "))
        for key, alignment in self._alignments.items():
            if alignment.moves and alignment.names:
                lines.append(f"{key!r} is lined up by name: {listing(alignment.names, 40)}")
        return "\n".join(lines)

    def _offers(self, number: int, probe: Batch, passed_on: dict[str, str]) -> dict[str, Offer]:
        """Note the entries of a source's keys, and return what it gives under each."""
        source = self.sources[number]
        own = {key: source._entries.get(passed_on.get(key, key)) for key in probe}
        self._own_entries[number] = own
        rate = None if has_own_times(source.store.signature) else rate_of(source.store.attrs)
        offers = {}
        for key, values in probe.items():
            if key.startswith("mask/"):
                continue
            entry = fitted(own[key], values, self._mask(number, probe, key))
            is_window = entry is own[key] and entry.leading == 2 and values.shape[1] > 1
            computed = key not in passed_on
            offers[key] = Offer(
                source=number,
                entry=entry,
                values=values,
                computed=computed,
                keeps_order=not computed or isinstance(source.transform, Normalizer),
                seconds=source._spacing(passed_on.get(key, key)) / rate if rate and is_window else None,
            )
        return offers

    def _aligned(self, number: int, part: Batch) -> Batch:
        """Return a source's part with its dimensions and channels where the mixture has them."""
        aligned = dict(part)
        for key, alignment in self._alignments.items():
            if number in alignment.moves:
                mask = self._mask(number, part, key)
                aligned[key], moved_mask = alignment.moves[number](part[key], mask)
                if moved_mask is not None and moved_mask is not mask:
                    aligned[f"mask/{key}"] = moved_mask
        return aligned

    def _united_entry(self, key: str, offers: list[Offer], probes: dict[int, Batch]) -> Entry:
        paddings: set[Padding] = {offer.entry.padding for offer in offers}
        shapes = {probe[key].shape if key in probe else None for probe in probes.values()}
        alignment = self._alignments[key]
        if len(shapes) > 1 or alignment.moves:
            paddings.add("zero")
        paddings.discard("none")
        if "ragged edge" in paddings and "edge" not in paddings:
            paddings.discard("zero")
        padding = paddings.pop() if len(paddings) == 1 else "unknown"
        return dataclasses.replace(offers[0].entry, padding=padding, names=alignment.names)

    def _unite(self, probes: dict[int, Batch]) -> tuple[Layout, list[str]]:
        """Return the layout of batches, and the keys that have a mask."""
        layout: Layout = {}
        masked = []
        keys = dict.fromkeys(key for probe in probes.values() for key in probe)
        # "sample/mask" cannot speak for a source that lacks it.
        unlike = len({"sample/mask" in probe for probe in probes.values()}) > 1
        for key in keys:
            if key.startswith("mask/") and key.removeprefix("mask/") in keys:
                continue
            found = {number: probe[key] for number, probe in probes.items() if key in probe}
            if len({(values.ndim, values.dtype.hasobject) for values in found.values()}) > 1:
                kinds = ", ".join(f"{v.dtype.name}{list(v.shape[1:])} in source {n}" for n, v in found.items())
                raise UsageError(
                    f"{key!r} is {kinds}; give it as many axes and one kind of value in each, or rename it"
                )
            shapes = np.array([values.shape for values in found.values()])
            shape = tuple(shapes.max(axis=0).tolist()[1:])
            layout[key] = shape, np.result_type(*found.values())
            differing = np.flatnonzero(np.ptp(shapes, axis=0))
            needed = unlike or len(differing) or len(found) < len(probes)
            if f"mask/{key}" in keys or (needed and not key.startswith(("sample/", "mask/"))):
                masks = [self._mask(number, probes[number], key) for number in found]
                axes = max([differing.max(initial=0), *(mask.ndim - 1 for mask in masks if mask is not None)])
                layout[f"mask/{key}"] = shape[:axes], np.dtype(bool)
                masked.append(key)
        return layout, masked

    def _mask(self, number: int, part: Batch, key: str) -> Array | None:
        entry = self._own_entries[number].get(key)
        return mask_of(part, key, entry.leading if entry else None)

    def _split(self, indices: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each source that has some of these samples, their places, and its own indices for them."""
        owners = self._firsts.searchsorted(indices, "right") - 1
        for number in self._layouts:
            if len(places := np.flatnonzero(owners == number)):
                yield number, places, indices[places] - self._firsts[number]

    def _part(self, number: int, indices: Array) -> tuple[Batch, dict[str, str]]:
        """Return a source's samples, and what each key that its transform only passed on was called before."""
        source = self.sources[number]
        part = source._read(indices)
        passed_on = {key: key for key in part}
        tasks = self._task_maps[number][part["sample/task"]]
        if source.transform is not None:
            part, passed_on = transformed(source.transform, part, source._entries)
            part = {key: _array(values) for key, values in part.items()}
            if wrong := [key for key, values in part.items() if values.shape[:1] != indices.shape]:
                raise UsageError(f"the transform of source {number} must give {wrong[0]!r} one row for each sample")
        ours = {"sample/index": indices + self._firsts[number], "sample/source": np.full(len(indices), number)}
        return part | ours | {"sample/task": tasks}, passed_on

    def _read(self, indices: Array) -> Batch:
        batch = {key: buffers.empty((len(indices), *shape), dtype) for key, (shape, dtype) in self._layout.items()}
        for number, places, own in self._split(indices):
            part, _ = self._part(number, own)
            if changed := _layout(part).items() ^ self._layouts[number].items():
                raise UsageError(
                    f"source {number} gives {min(key for key, _ in changed)!r} differently than when the Mixture was "
                    "made; set its transform before that, and move what varies in shape to the Mixture's transform"
                )
            part = self._aligned(number, part)
            for key in self._masked:
                if key in part:
                    mask, shape = self._mask(number, part, key), part[key].shape[: batch[f"mask/{key}"].ndim]
                    real = True if mask is None else with_axes(mask, len(shape))
                    part[f"mask/{key}"] = np.broadcast_to(real, shape)
            for key, whole in batch.items():
                values = part.get(key)
                if values is None or values.shape[1:] != whole.shape[1:]:
                    whole[places] = "" if whole.dtype.hasobject else 0
                if values is not None:
                    corner: Any = (places, *map(slice, values.shape[1:]))
                    whole[corner] = values
        return batch

    def _prefetch(self, indices: Array) -> None:
        for number, _, own in self._split(indices):
            self.sources[number]._prefetch(own)

    def _cost(self) -> int:
        united = sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in self._layout.values())
        return max([united, *(self.sources[number]._cost() for number in self._layouts)])

    def _drawing(self, weights: Weights) -> Draw:
        """Where the sources have shares of their own, a Sampler's weights apply within each."""
        if weights is not None and not self._weighted:
            tasks = [ours[source.store.episodes["task"]] for ours, source in zip(self._task_maps, self.sources)]
            united = types.SimpleNamespace(tasks=self._tasks, episodes={"task": np.concatenate(tasks)})
            return drawing(weights, united, np.concatenate([source._counts() for source in self.sources]))
        used, own, draws = np.flatnonzero(self._weights), weights_by_source(weights, self.sources, self._tasks), []
        for number in used.tolist():
            source = self.sources[number]
            if not len(source):
                raise NoSamplesError(f"source {number} has a weight but no samples: {source.explain()}")
            try:
                draws.append(source._drawing(own[number]))
            except (UsageError, NoSamplesError) as error:
                raise type(error)(f"source {number}: {error}") from None
        return functools.partial(draw_shares, self._weights[used].cumsum(), self._firsts[used], draws)

    def _fingerprint(self) -> str:
        content = repr([source._fingerprint() for source in self.sources]).encode() + self._weights.tobytes()
        content += bytes([self._weighted])
        return hashlib.blake2b(content, digest_size=12).hexdigest()


def _array(values: Any) -> Array:
    array = np.asarray(values)
    return array.astype(object) if array.dtype.kind in "UT" else array


def _layout(batch: Batch) -> Layout:
    return {key: (values.shape[1:], values.dtype) for key, values in batch.items()}
