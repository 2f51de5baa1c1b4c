"""Mixtures: several sample sets as one, in set shares."""

import functools
import hashlib
import textwrap
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.errors import NoSamplesError, UsageError
from episodestore.hashing import GOLDEN, below, mix
from episodestore.sampling.entries import Entry, entries_of, fitted, mask_of, transformed
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples import Samples, StoreSamples, Transform
from episodestore.sampling.weights import Draw, Weights, drawing, shares
from episodestore.wording import listing

#: Each key's shape for one sample, and its dtype.
Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]


class Mixture(Samples):
    """The samples of all sources, end to end; "sample/source" says which one a sample is from.

    Under `order="random"` each batch holds every source's share of `weights`, by default its share of the
    samples. The other orders visit every sample once, whatever the weights. A source's own transform sees its
    part of each batch. Then keys are united and zero-padded to the largest shape, and a key that differs gets
    "mask/<key>", which covers its axes up to the last that differs. `transform` sees the result.
    """

    def __init__(
        self, sources: Iterable[Samples], weights: ArrayLike | None = None, *, transform: Transform | None = None
    ) -> None:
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
        probes: dict[int, Batch] = {}
        for number in np.flatnonzero(sizes).tolist():
            # A transform may change keys and shapes, so only a sample can tell them.
            probes[number], before = self._part(number, np.zeros(1, np.int64))
            entries = entries_of(self.sources[number])
            self._own_entries[number] = {key: entries.get(before.get(key, key)) for key in probes[number]}
        self._layouts = {number: _layout(probe) for number, probe in probes.items()}
        self._layout, self._masked = self._unite(probes)
        self._entries = {
            key: fitted(self._own_entries[number].get(key), values, self._mask(number, probe, key))
            for number, probe in probes.items()
            for key, values in probe.items()
        }

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<Mixture: {len(self):,} samples from {len(self.sources)} sources>"

    @property
    def tasks(self) -> list[str]:
        return list(self._tasks)

    def explain(self) -> str:
        lines = [f"{len(self):,} samples from {len(self.sources)} sources"]
        for number, (source, share) in enumerate(zip(self.sources, self._weights / (self._weights.sum() or 1))):
            lines.append(f"source {number}, {source.store.path}: {share:.1%} of a random batch")
            lines.append(textwrap.indent(source.explain(), "  "))
        return "\n".join(lines)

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
        """Return a source's samples, and what each key was called before its transform."""
        source, before = self.sources[number], dict[str, str]()
        part = source._read(indices)
        tasks = self._task_maps[number][part["sample/task"]]
        if source.transform is not None:
            part, before = transformed(source.transform, part)
            part = {key: _array(values) for key, values in part.items()}
            if wrong := [key for key, values in part.items() if values.shape[:1] != indices.shape]:
                raise UsageError(f"the transform of source {number} must give {wrong[0]!r} one row for each sample")
        ours = {"sample/index": indices + self._firsts[number], "sample/source": np.full(len(indices), number)}
        return part | ours | {"sample/task": tasks}, before

    def _read(self, indices: Array) -> Batch:
        batch = {key: buffers.empty((len(indices), *shape), dtype) for key, (shape, dtype) in self._layout.items()}
        for number, places, own in self._split(indices):
            part, _ = self._part(number, own)
            if changed := _layout(part).items() ^ self._layouts[number].items():
                raise UsageError(
                    f"source {number} gives {min(key for key, _ in changed)!r} differently than when the Mixture was "
                    "made; set its transform before that, and move what varies in shape to the Mixture's transform"
                )
            for key in self._masked:
                if key in part:
                    mask, shape = self._mask(number, part, key), part[key].shape[: batch[f"mask/{key}"].ndim]
                    real = True if mask is None else mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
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
        used, own, draws = np.flatnonzero(self._weights), self._by_source(weights), []
        for number in used.tolist():
            source = self.sources[number]
            if not len(source):
                raise NoSamplesError(f"source {number} has a weight but no samples: {source.explain()}")
            try:
                draws.append(source._drawing(own[number]))
            except (UsageError, NoSamplesError) as error:
                raise type(error)(f"source {number}: {error}") from None
        return functools.partial(_draw, self._weights[used].cumsum(), self._firsts[used], draws)

    def _by_source(self, weights: Weights) -> list[Any]:
        if weights is None or isinstance(weights, str):
            return [weights] * len(self.sources)
        if not isinstance(weights, Mapping):
            ends = np.cumsum([len(source.store) for source in self.sources])
            return list(np.split(shares(weights, ends[-1], "episode of each source in turn"), ends[:-1]))
        if unknown := weights.keys() - set(self.tasks):
            raise UsageError(f"weights name the unknown tasks {listing(unknown)}; the tasks are {listing(self.tasks)}")
        held = [set(np.array(s.tasks, object)[s.store.episodes["task"][s._counts() > 0]]) for s in self.sources]
        if empty := [task for task, share in weights.items() if share and not any(task in tasks for tasks in held)]:
            raise NoSamplesError(f"the tasks {listing(empty)} have a weight but no valid sample; see explain()")
        return [{task: share for task, share in weights.items() if task in tasks} for tasks in held]

    def _fingerprint(self) -> str:
        content = repr([source._fingerprint() for source in self.sources]).encode() + self._weights.tobytes()
        content += bytes([self._weighted])
        return hashlib.blake2b(content, digest_size=12).hexdigest()


def _draw(edges: Array, firsts: Array, draws: list[Draw], bits: Array) -> Array:
    """Give each source its share of every batch, rounded up or down at random, in random places."""
    spare = mix(bits + GOLDEN)
    # One random shift for all edges keeps the total, and makes each count right on average.
    ends = np.floor(edges[:-1] * bits.shape[1] / edges[-1] + below(mix(spare[:, :1] + GOLDEN), 1.0))
    owners = (spare.argsort(axis=1)[..., None] >= ends[:, None]).sum(axis=2)
    indices = np.empty(bits.shape, np.int64)
    for number, draw in enumerate(draws):
        mine = owners == number
        indices[mine] = firsts[number] + draw(bits[mine][None])[0]
    return indices


def _array(values: Any) -> Array:
    array = np.asarray(values)
    return array.astype(object) if array.dtype.kind in "UT" else array


def _layout(batch: Batch) -> Layout:
    return {key: (values.shape[1:], values.dtype) for key, values in batch.items()}
