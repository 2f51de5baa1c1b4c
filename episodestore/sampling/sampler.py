"""The public `Sampler`: epochs of batches, and the state that resumes them."""

import copy
import functools
import itertools
import os
from collections.abc import Iterator, Mapping

import numpy as np

from episodestore.aliases import Json
from episodestore.arguments import seed_of, whole_number
from episodestore.errors import NoSamplesError, UsageError
from episodestore.sampling import read_ahead
from episodestore.sampling.cursor import IN_A_WORKER, Cursor
from episodestore.sampling.limits import check_batch
from episodestore.sampling.live import Drawn, LiveReader, only_for_stores
from episodestore.sampling.order import ORDERS, Order
from episodestore.sampling.plan import Batch
from episodestore.sampling.provenance import Provenance, how_to_open, provenance_of
from episodestore.sampling.reader import SampleReader
from episodestore.sampling.samples.base import Samples, StoreSamples, reader_of
from episodestore.sampling.transforms import apply
from episodestore.sampling.weights import Weights, weights_label

#: A replay buffer has no fixed number of samples to take an epoch's length from.
_LIVE_BATCHES = 1000


class Sampler:
    """Says which samples come when. A loop over it gives one epoch, of exactly `len(sampler)` batches.

    Each new loop takes the next epoch. A batch depends only on the seed, the epoch, its number and the rank. The
    shuffle is computed, not stored, so it starts at once on a store of any size.

    It reads ahead and decodes on threads, so it is often enough without worker processes. For that, one batch may
    take at most a quarter of the memory. Batches of small rows share memory in blocks of up to 8 MB: copy an array
    that you keep for long.

    From a replay buffer it draws each batch at random when it is asked for, so the buffer may be empty until then. An
    epoch has 1,000 batches by default.

    Args:
        samples: `Windows`, `Transitions`, `Sequences` or a `Mixture`.
        batch_size: The samples in a batch, on each rank.
        order: `"shuffle"` and `"sequential"` visit every sample once an epoch, over all ranks together. `"random"`
            draws with replacement. The default is `"shuffle"`, or `"random"` for a buffer or a weighted `Mixture`.
        weights: For `"random"`: each group's total share, which is spread evenly over its samples. `"episode"` and
            `"task"` give equal shares. Or give a dict with every task, or one number for each episode. `ByField`
            gives each sample a weight of its own.
        seed: The same on every rank.
        rank: This process's number, from 0.
        world_size: The number of ranks. All get as many batches, of the same sizes. That can take one filler sample
            a rank, which repeats a real one and is False in `sample/real`.
        drop_last: Leave out the short last batch, and so all filler.
        num_batches: For `"random"`: the batches in an epoch; by default as many as `"shuffle"` has.

    Raises:
        NoSamplesError: If there is nothing to sample. The message says why.
    """

    def __init__(
        self,
        samples: Samples,
        batch_size: int = 256,
        *,
        order: str | None = None,
        weights: Weights = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        num_batches: int | None = None,
    ) -> None:
        if not isinstance(samples, Samples):
            raise UsageError(f"a Sampler takes Windows, Transitions, Sequences or a Mixture, got {samples!r:.60}")
        reader = reader_of(samples)
        is_live = isinstance(reader, LiveReader)
        if order is None:
            order = "random" if reader.is_weighted or is_live else "shuffle"
        if order not in ORDERS:
            raise UsageError(f"order must be one of {ORDERS}, got {order!r}")
        is_random = order == "random"
        if not is_random and (weights is not None or num_batches is not None):
            raise UsageError(f"order={order!r} visits every sample once; weights and num_batches need order='random'")
        if is_live:
            _check_live(order, weights)
            num_batches = _LIVE_BATCHES if num_batches is None else num_batches
        elif not len(samples):
            raise NoSamplesError(f"there is nothing to sample: {samples.explain()}")
        batch_size = whole_number(batch_size, "batch_size", 1)
        _check_memory(reader, batch_size, is_random)
        unsharded = Order(
            size=len(samples),
            batch_size=batch_size,
            kind=order,
            seed=seed_of(seed),
            draw=reader.drawing(weights) if is_random and not is_live else None,
            drop_last=drop_last,
            num_batches=None if num_batches is None else whole_number(num_batches, "num_batches", 1),
        )
        self.samples = samples
        self._live_weights = weights if is_live else None
        self._weights_label = weights_label(weights)
        self._cursor = Cursor(unsharded)
        self._cursor.shard(rank, world_size)

    def __iter__(self) -> Iterator[Batch]:
        # The epoch is claimed here, and not when the generator first runs.
        epoch, start = self._cursor.begin()
        return self._loop(epoch, start, os.getpid())

    def _loop(self, epoch: int, start: int, process: int) -> Iterator[Batch]:
        cursor = self._cursor
        reader = reader_of(self.samples)
        transform = self.samples.transform
        if isinstance(reader, LiveReader):
            batches: Iterator[Batch] = (finished(reader, draw_of(self, epoch, at)) for at in itertools.count(start))
        else:
            batches = read_ahead.batches(reader, cursor.order, epoch, start)
        for number in range(start, len(self)):
            if os.getpid() != process:
                raise UsageError(IN_A_WORKER)
            batch = next(batches)
            if transform is not None:
                batch = apply(self.samples.transform, batch, reader.entries)
            cursor.delivered(epoch, number)
            yield batch
        cursor.finish()

    def __len__(self) -> int:
        return self._cursor.order.batches

    def __repr__(self) -> str:
        order = self._cursor.order
        return f"<Sampler: {len(self):,} {order.kind} batches of {order.batch_size} from {self.samples!r}>"

    def stream(self) -> Iterator[Batch]:
        """Yield batches without end, epoch after epoch."""
        return itertools.chain.from_iterable(itertools.repeat(self))

    def set_epoch(self, epoch: int, start: int | None = None) -> None:
        """Make the next loop this epoch, from batch `start`. Without `start`, a resume into this epoch stands."""
        self._cursor.move_to(epoch, start)

    def state_dict(self) -> dict[str, Json]:
        """Return the position after the last batch that you received, as plain values. It serves every rank.

        It names its data: `"version"` is the store's, or for a `Mixture` a list of each source's. Tag that version to
        keep it. The random numbers that a transform draws are not part of it.
        """
        epoch, batch = self._cursor.position
        stores = copy.deepcopy(self._provenance)
        versions = [store["version"] for store in stores]
        version = versions[0] if versions and isinstance(self.samples, StoreSamples) else versions
        return {"epoch": epoch, "batch": batch, "version": version, "stores": stores} | self._settings()

    def load_state_dict(self, state: Mapping[str, Json]) -> None:
        """Resume from the result of `state_dict`.

        Any version or copy with the same episodes and values will do. Labels count only if the samples read them.

        Raises:
            UsageError: If the episodes, the samples or the settings have changed since. The message has the `es.open`
                call that gives the data on which the state was saved.
        """
        settings = self._settings()
        if not isinstance(state, Mapping) or not {"epoch", "batch", *settings} <= state.keys():
            raise UsageError(f"this is not a Sampler's state_dict: {state!r:.80}")
        self._check_data(state)
        for name, value in settings.items():
            if state[name] != value:
                change = f"{name} was {state[name]!r} and is {value!r}"
                raise UsageError(f"cannot resume: {change}; restore that, or start an epoch with set_epoch")
        self.set_epoch(state["epoch"], state["batch"])

    def _check_data(self, state: Mapping[str, Json]) -> None:
        saved = state.get("stores", [])  # Those of 1.0.0 name none.
        same_codecs = all(was["lossy"] == now["lossy"] for was, now in zip(saved, self._provenance))
        if state["data"] == self._fingerprint and same_codecs:
            return
        message = "cannot resume: the episodes or samples have changed; restore that, or start an epoch with set_epoch"
        if saved:
            message += ". The state was saved on samples of:" + how_to_open(saved, reader_of(self.samples).selections)
        raise UsageError(message)

    @functools.cached_property
    def _provenance(self) -> list[Provenance]:
        return [provenance_of(selection) for selection in reader_of(self.samples).selections]

    def _settings(self) -> dict[str, Json]:
        """Return all that must be the same for a position to mean the same batch."""
        order = self._cursor.order
        return {
            "data": self._fingerprint,
            "order": order.kind,
            "weights": self._weights_label,
            "seed": order.seed,
            "batch_size": order.batch_size,
            "world_size": order.world_size,
            "batches": order.batches,
        }

    @functools.cached_property
    def _fingerprint(self) -> str:
        return reader_of(self.samples).fingerprint()


def cursor_of(sampler: Sampler) -> Cursor:
    """Return a sampler's order and position, for a loader that reads the batches elsewhere."""
    return sampler._cursor  # noqa: SLF001 (it unwraps this module's facade)


def draw_of(sampler: Sampler, epoch: int, number: int, *, to_send: bool = False) -> Drawn:
    """Choose the samples of a batch from what a replay buffer holds now. For any other samples, return None."""
    reader = reader_of(sampler.samples)
    if not isinstance(reader, LiveReader):
        return None
    order = cursor_of(sampler).order
    weights = sampler._live_weights  # noqa: SLF001 (it unwraps this module's facade)
    return reader.draw(order.batch_size, order.generator(epoch, number), weights, to_send=to_send)


def finished(reader: LiveReader, drawn: Drawn) -> Batch:
    """Return the batch of `draw_of`, before the transform."""
    batch = reader.finish(drawn)
    batch["sample/real"] = np.ones(len(batch["sample/index"]), bool)
    return batch


def _check_live(order: str, weights: Weights) -> None:
    if order != "random":
        raise only_for_stores(f"order={order!r}")
    if weights is not None and not isinstance(weights, str | Mapping):
        raise UsageError("for a replay buffer, weights are 'task', 'episode' or a dict by task")


def _check_memory(reader: SampleReader, batch_size: int, is_random: bool) -> None:
    if batch_size >= reader.size and not is_random:  # The epoch is one batch, so nothing is read ahead.
        check_batch(reader.size, reader.bytes_per_sample, "batch_size")
    else:
        check_batch(batch_size, reader.bytes_per_sample, "batch_size", at_once=read_ahead.BATCHES_IN_MEMORY)
