"""A fixed share of each batch from a store of demos, which is never written to."""

import os

import numpy as np

from episodestore import opening
from episodestore.errors import NoSamplesError, SignatureError
from episodestore.fields.field import describe
from episodestore.fields.signature import lookup
from episodestore.sampling.plan import Batch
from episodestore.sampling.transitions import Rule, Transitions
from episodestore.store import store as stores


class Demos:
    def __init__(self, store: stores.Store | str | os.PathLike[str], share: float, rule: Rule) -> None:
        store = store if isinstance(store, stores.Store) else opening.open(store)
        self.share, self.tasks = share, store.tasks
        for name in rule.fields:
            ours, theirs = rule.signature[name], lookup(store.signature, name)
            if len({(describe(field), field.observation, field.per_episode) for field in (ours, theirs)}) > 1:
                raise SignatureError(f"{name!r} is {ours!r} in the buffer but {theirs!r} in the demos; make them agree")
        self._samples = Transitions(store, **rule.settings)
        if not len(self._samples):
            raise NoSamplesError(f"the demos have no transition: {self._samples.explain()}")

    def mix(self, live: Batch, count: int, tasks: list[int], rng: np.random.Generator) -> Batch:
        """Return the live samples and `count` of the demos', in random order. `tasks` renumbers the demos'."""
        demos = self._samples._read(rng.integers(len(self._samples), size=count))
        demos["sample/task"] = np.array(tasks).take(demos["sample/task"])
        demos["sample/weight"], demos["sample/source"] = np.ones(count, np.float32), np.ones(count, np.int64)
        live["sample/source"] = np.zeros(len(live["sample/step"]), np.int64)
        order, batch = rng.permutation(count + len(live["sample/step"])), {}
        for key, values in live.items():
            mixed = batch[key] = np.empty((len(order), *values.shape[1:]), values.dtype)
            mixed[order[:count]], mixed[order[count:]] = demos[key], values
        return batch
