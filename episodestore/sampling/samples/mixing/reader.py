"""Reading a mixture: each index goes to its source, and the parts are united."""

import functools
import hashlib
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.sampling.plan import Batch, Finish
from episodestore.sampling.samples.base import StoreSamples, reader_of
from episodestore.sampling.samples.mixing import shares
from episodestore.sampling.samples.mixing.layout import UnitedLayout
from episodestore.sampling.samples.mixing.source import Source, line_up_all
from episodestore.sampling.weights import Draw, Weights
from episodestore.storage.selection import Selection
from episodestore.wording import listing


class MixtureReader:
    """A `SampleReader` of several sample sets, end to end. Its arguments are those of `Mixture`.

    It holds the public sets, not their readers: it runs their transforms, and they pickle without their indexes.
    """

    def __init__(
        self, sets: Sequence[StoreSamples], weights: ArrayLike | None, *, align: str | None, mix_fps: bool
    ) -> None:
        sizes = np.array([len(samples) for samples in sets], np.int64)
        self.size = int(sizes.sum())
        self.is_weighted = weights is not None
        self.is_batchwise = any(samples.transform is not None for samples in sets)
        self.takes_luck = any(reader_of(samples).takes_luck for samples in sets)
        self._sets = sets
        self._firsts = sizes.cumsum() - sizes
        self._shares = shares.of_sources(weights, sizes)
        self._tasks = shares.UnitedTasks(sets)
        self._sources = [Source(sets[number], number) for number in np.flatnonzero(sizes).tolist()]
        self._alignments = line_up_all(self._sources, align=align, mix_fps=mix_fps)
        self._layout = UnitedLayout(self._sources, self._alignments)
        self.entries = self._layout.entries

    def read(self, indices: Array, luck: Array | None = None) -> Batch:
        batch = self._layout.empty(len(indices))
        for source, places, own_indices in self._split(indices):
            read = reader_of(source.samples).read(own_indices, None if luck is None else luck[places])
            part = source.part(read, self._firsts[source.number], self._tasks.positions[source.number])
            self._layout.put(batch, places, source, part)
        return batch

    def start(self, indices: Array, luck: Array | None = None) -> Finish:
        return lambda: self.read(indices, luck)

    def read_key(self, indices: Array, key: str) -> Batch:
        return self.read(indices)

    def prefetch(self, indices: Array, luck: Array | None = None) -> None:
        for source, places, own_indices in self._split(indices):
            reader_of(source.samples).prefetch(own_indices, None if luck is None else luck[places])

    @property
    def tasks(self) -> list[str]:
        return list(self._tasks.tasks)

    @property
    def selections(self) -> list[Selection]:
        return [selection for samples in self._sets for selection in reader_of(samples).selections]

    @functools.cached_property
    def bytes_per_sample(self) -> int:
        parts = [reader_of(source.samples).bytes_per_sample for source in self._sources]
        return self._layout.bytes_per_sample + max(parts, default=0)

    @functools.cached_property
    def cost(self) -> int:
        parts = [reader_of(source.samples).cost for source in self._sources]
        return max([self._layout.bytes_per_sample, *parts])

    def drawing(self, weights: Weights) -> Draw:
        """Where the sources have shares of their own, a Sampler's weights apply within each."""
        if weights is not None and not self.is_weighted:
            return shares.drawing_across(self._sets, weights, self._tasks)
        own_weights = shares.weights_by_source(self._sets, weights, self._tasks)
        return shares.drawing_within(self._sets, own_weights, self._shares, self._firsts)

    def fingerprint(self) -> str:
        content = repr([reader_of(samples).fingerprint() for samples in self._sets]).encode()
        content += self._shares.tobytes()
        content += bytes([self.is_weighted])
        return hashlib.blake2b(content, digest_size=12).hexdigest()

    def explain(self) -> str:
        lines = [f"{self.size:,} samples from {len(self._sets)} sources"]
        fractions = self._shares / (self._shares.sum() or 1)
        for number, samples in enumerate(self._sets):
            lines.append(f"source {number}, {samples.store.path}: {fractions[number]:.1%} of a random batch")
            lines.append(textwrap.indent(samples.explain(), "  "))
        for key, alignment in self._alignments.items():
            if alignment.moves and alignment.names:
                lines.append(f"{key!r} is lined up by name: {listing(alignment.names, 40)}")
        return "\n".join(lines)

    def _split(self, indices: Array) -> Iterator[tuple[Source, Array, Array]]:
        """Yield each source that has some of these samples, their places in the batch, and its own indices of them."""
        owners = self._firsts.searchsorted(indices, "right") - 1
        for source in self._sources:
            places = (owners == source.number).nonzero()[0]
            if len(places):
                yield source, places, indices[places] - self._firsts[source.number]
