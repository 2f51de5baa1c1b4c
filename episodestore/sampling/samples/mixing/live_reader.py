"""Reading a mixture that has a replay buffer among its sources, so that sizes and tasks change from batch to batch."""

import hashlib
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.sampling.live import Drawn, LiveReader
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import StoreSamples, reader_of
from episodestore.sampling.samples.mixing import shares
from episodestore.sampling.samples.mixing.layout import UnitedLayout
from episodestore.sampling.samples.mixing.source import Source, line_up_all
from episodestore.sampling.weights import Draw, Weights, check_known_tasks, weights_label


class _Part(NamedTuple):
    """One source's samples in a batch."""

    source: int
    places: Array
    #: What a buffer's reader has drawn, or a store's indices and their luck.
    drawn: Drawn
    first_index: int
    task_positions: Array


class LiveMixtureReader(LiveReader):
    """Its arguments are those of `Mixture`."""

    def __init__(
        self, sets: Sequence[StoreSamples], weights: ArrayLike | None, *, align: str | None, mix_fps: bool
    ) -> None:
        self.is_weighted = weights is not None
        self.takes_luck = any(reader_of(samples).takes_luck for samples in sets)
        self._sets = sets
        self._shares = None if weights is None else shares.of_sources(weights, self._sizes())
        self._sources = {
            number: Source(samples, number)
            for number, samples in enumerate(sets)
            if isinstance(reader_of(samples), LiveReader) or len(samples)
        }
        sources = list(self._sources.values())
        self._layout = UnitedLayout(sources, line_up_all(sources, align=align, mix_fps=mix_fps))
        self.entries = self._layout.entries
        self.bytes_per_sample = 2 * self._layout.bytes_per_sample
        self.cost = max(reader_of(source.samples).cost for source in sources)
        #: Each task's position. A new one goes to the end, so none ever moves.
        self._tasks: dict[str, int] = {}
        #: By source: how many tasks it had when last asked, and their positions here.
        self._positions: dict[int, tuple[list[str], Array]] = {}
        self._store_draws: dict[tuple[int, str | None], Draw] = {}
        _ = self.tasks

    @property
    def size(self) -> int:
        return int(self._sizes().sum())

    @property
    def tasks(self) -> list[str]:
        for number in range(len(self._sets)):
            self._task_positions(number)
        return list(self._tasks)

    def draw(self, count: int, rng: np.random.Generator, weights: Weights, *, to_send: bool = False) -> Drawn:
        if weights is not None and self._shares is None:
            raise UsageError(
                "with a replay buffer, a Sampler's weights apply within each source; give the Mixture some"
            )
        if isinstance(weights, Mapping):
            check_known_tasks(weights, self.tasks)
        sizes = self._sizes()
        wanted = sizes if self._shares is None else self._shares
        for number in np.flatnonzero((wanted > 0) & (sizes == 0)).tolist():
            raise NoSamplesError(f"source {number} has a weight but no samples: {self._sets[number].explain()}")
        if not sizes.any():
            raise NoSamplesError(f"there is nothing to sample: {self.explain()}")
        owners = shares.owners(wanted.cumsum(), rng.bit_generator.random_raw((1, count)))[0]
        parts = []
        for number in np.unique(owners).tolist():
            places = np.flatnonzero(owners == number)
            drawn = self._draw_from(number, len(places), rng, weights, to_send)
            parts.append(_Part(number, places, drawn, int(sizes[:number].sum()), self._task_positions(number)))
        return parts

    def finish(self, drawn: Drawn) -> Batch:
        read = []
        for part in drawn:
            reader = reader_of(self._sets[part.source])
            batch = reader.finish(part.drawn) if isinstance(reader, LiveReader) else reader.read(*part.drawn)
            read.append(part._replace(drawn=batch))
        return self._united(read)

    def read(self, indices: Array, luck: Array | None = None) -> Batch:
        sizes = self._sizes()
        firsts = sizes.cumsum() - sizes
        owners = firsts.searchsorted(indices, "right") - 1
        read = []
        for number in np.unique(owners).tolist():
            places = np.flatnonzero(owners == number)
            first = int(firsts[number])
            batch = reader_of(self._sets[number]).read(indices[places] - first, None if luck is None else luck[places])
            read.append(_Part(number, places, batch, first, self._task_positions(number)))
        return self._united(read)

    def example(self) -> Batch:
        return self._layout.empty(1)

    def fingerprint(self) -> str:
        content = repr([reader_of(samples).fingerprint() for samples in self._sets]).encode()
        content += b"" if self._shares is None else self._shares.tobytes()
        return hashlib.blake2b(content, digest_size=12).hexdigest()

    def explain(self) -> str:
        lines = [f"{self.size:,} samples from {len(self._sets)} sources"]
        for number, samples in enumerate(self._sets):
            lines.append(f"source {number}, {samples.store.path}:")
            lines.append(textwrap.indent(samples.explain(), "  "))
        return "\n".join(lines)

    def _sizes(self) -> Array:
        return np.array([len(samples) for samples in self._sets], np.int64)

    def _task_positions(self, number: int) -> Array:
        tasks = self._sets[number].tasks
        if number not in self._positions or self._positions[number][0] != tasks:
            positions = [self._tasks.setdefault(task, len(self._tasks)) for task in tasks]
            self._positions[number] = (tasks, np.array(positions, np.int64))
        return self._positions[number][1]

    def _draw_from(self, number: int, count: int, rng: np.random.Generator, weights: Weights, to_send: bool) -> Drawn:
        reader = reader_of(self._sets[number])
        if isinstance(weights, Mapping):
            weights = {task: weights[task] for task in reader.tasks if task in weights}
        if isinstance(reader, LiveReader):
            return reader.draw(count, rng, weights, to_send=to_send)
        key = (number, weights_label(weights))
        if key not in self._store_draws:
            self._store_draws[key] = reader.drawing(weights)
        bits, luck = rng.bit_generator.random_raw((2, count))
        return self._store_draws[key](bits[None])[0], luck

    def _united(self, parts: list[_Part]) -> Batch:
        """Unite parts that are read."""
        batch = self._layout.empty(sum(len(part.places) for part in parts))
        for part in parts:
            source = self._sources[part.source]
            own = source.part(part.drawn, part.first_index, part.task_positions)
            if "sample/weight" in batch and "sample/weight" not in own:  # It has no priorities to make up for.
                own["sample/weight"] = np.ones(len(part.places), np.float32)
            self._layout.put(batch, part.places, source, own)
        return batch

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_store_draws": {}}
