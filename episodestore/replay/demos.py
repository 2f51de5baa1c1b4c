"""A fixed share of each batch from a store of demos, which is never written to."""

from collections.abc import Callable

import numpy as np

from episodestore import opening
from episodestore.aliases import PathLike
from episodestore.errors import NoSamplesError, SignatureError, StaleSnapshotError
from episodestore.fields import rates
from episodestore.fields.compare import differences
from episodestore.fields.signature import lookup
from episodestore.replay.reader import BUFFER_KEY
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import reader_of
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.store.store import Store


class Demos:
    def __init__(self, demos: Store | PathLike, share: float, spec: TransitionSpec) -> None:
        store = demos if isinstance(demos, Store) else opening.open(demos)
        ours = {name: spec.signature[name] for name in spec.fields}
        theirs = {name: lookup(store.signature, name) for name in spec.fields}
        found = differences(ours, theirs, codecs=False)
        if found:
            raise SignatureError(
                f"the demos do not agree with the buffer, where {'; '.join(found[:5])}; "
                "give the buffer the demos' fields, and its steps in their order"
            )
        self.share = share
        self._settings = spec.settings
        self._open(store)
        if not len(self._samples):
            raise NoSamplesError(f"the demos have no transition: {self._samples.explain()}")

    def check_rate(self, rate: float | None, path: str) -> None:
        """Raise if any of the demos has another rate than the buffer at `path`."""
        store = self._samples.store
        if rate is None or rates.has_own_times(store.signature):
            return
        attrs = store.attrs
        for episode in store:
            rates.check_rate(rate, rates.rate_of(attrs, episode.attrs), store=path, source="demos=")

    def mix(self, live: Batch, count: int, task_position: Callable[[str], int], rng: np.random.Generator) -> Batch:
        """Return the live samples and `count` of the demos', in random order."""
        try:
            demos = self._draw(count, rng)
        except StaleSnapshotError:  # Their rows have moved: by a compaction, or for a buffer in the same folder.
            self._open(self._samples.store.refresh())
            demos = self._draw(count, rng)
        live_count = len(live["sample/step"])
        demos["sample/task"] = np.array([task_position(task) for task in self._tasks]).take(demos["sample/task"])
        demos["sample/weight"] = np.ones(count, np.float32)
        demos[BUFFER_KEY] = np.zeros(count, np.int64)
        demos["sample/source"] = np.ones(count, np.int64)
        live["sample/source"] = np.zeros(live_count, np.int64)
        order = rng.permutation(count + live_count)
        batch = {}
        for key, values in live.items():
            mixed = np.empty((len(order), *values.shape[1:]), values.dtype)
            mixed[order[:count]] = demos[key]
            mixed[order[count:]] = values
            batch[key] = mixed
        return batch

    def _open(self, store: Store) -> None:
        self._samples = Transitions(store, **self._settings)
        self._tasks = store.tasks

    def _draw(self, count: int, rng: np.random.Generator) -> Batch:
        reader = reader_of(self._samples)
        indices = rng.integers(reader.size, size=count)
        return reader.read(indices, rng.bit_generator.random_raw(count) if reader.takes_luck else None)
