"""A fixed share of each batch from a store of demos, which is never written to."""

import os
from collections.abc import Callable

import numpy as np

from episodestore import opening
from episodestore.errors import NoSamplesError, SignatureError, StaleSnapshotError
from episodestore.fields import rates
from episodestore.fields.compare import differences
from episodestore.fields.signature import lookup
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import reader_of
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.store import store as stores


class Demos:
    def __init__(self, store: stores.Store | str | os.PathLike[str], share: float, rule: TransitionSpec) -> None:
        store = store if isinstance(store, stores.Store) else opening.open(store)
        self.share, self.tasks = share, store.tasks
        self._settings = rule.settings
        ours = {name: rule.signature[name] for name in rule.fields}
        theirs = {name: lookup(store.signature, name) for name in rule.fields}
        if found := differences(ours, theirs, codecs=False):
            raise SignatureError(
                f"the demos do not agree with the buffer, where {'; '.join(found[:5])}; "
                "give the buffer the demos' fields, and its steps in their order"
            )
        self._samples = Transitions(store, **rule.settings)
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

    def _draw(self, count: int, rng: np.random.Generator) -> Batch:
        return reader_of(self._samples).read(rng.integers(len(self._samples), size=count))

    def mix(self, live: Batch, count: int, position_of: Callable[[str], int], rng: np.random.Generator) -> Batch:
        """Return the live samples and `count` of the demos', in random order. `position_of` numbers a task."""
        try:
            demos = self._draw(count, rng)
        except StaleSnapshotError:  # Their rows have moved: by a compaction, or for a buffer in the same folder.
            self._samples = Transitions(self._samples.store.refresh(), **self._settings)
            self.tasks = self._samples.store.tasks
            demos = self._draw(count, rng)
        tasks = [position_of(task) for task in self.tasks]
        demos["sample/task"] = np.array(tasks).take(demos["sample/task"])
        demos["sample/weight"], demos["sample/source"] = np.ones(count, np.float32), np.ones(count, np.int64)
        live["sample/source"] = np.zeros(len(live["sample/step"]), np.int64)
        order, batch = rng.permutation(count + len(live["sample/step"])), {}
        for key, values in live.items():
            mixed = batch[key] = np.empty((len(order), *values.shape[1:]), values.dtype)
            mixed[order[:count]], mixed[order[count:]] = demos[key], values
        return batch
