"""What all sample sets share: indexing, and the account of which steps are valid."""

import dataclasses
import functools
import hashlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.arrays import buffers
from episodestore.errors import NoSamplesError, OutOfRangeError, UsageError
from episodestore.fields.field import is_mapped, row_bytes
from episodestore.fields.signature import Signature
from episodestore.sampling.entries import Entry, planned_entries
from episodestore.sampling.index import Index, Located
from episodestore.sampling.limits import check_batch
from episodestore.sampling.plan import Anchors, Batch, Plan
from episodestore.sampling.transforms import Transform as Transform
from episodestore.sampling.transforms import apply as apply
from episodestore.sampling.weights import Draw, Weights, drawing
from episodestore.storage import table
from episodestore.store.store import Store
from episodestore.wording import counted, listing

if TYPE_CHECKING:
    from episodestore.stats.moments import Stats


def _apart(values: Any, count: int, text_as_lists: bool) -> Any:
    """Return a batch's samples, whatever dicts and tuples a transform has put it in. Each gets what has no axis."""
    if isinstance(values, Mapping):
        return [dict(zip(values, row)) for row in _apart(tuple(values.values()), count, text_as_lists)]
    if isinstance(values, tuple):
        rows = list(zip(*(_apart(part, count, text_as_lists) for part in values))) or [()] * count
        return list(map(values._make, rows)) if hasattr(values, "_make") else rows
    if not isinstance(values, list) and not getattr(values, "ndim", None):
        return [values] * count
    if len(values) != count:
        raise UsageError(
            f"the transform gave a {type(values).__name__} of {len(values)} for {count} sample(s), which cannot be "
            "taken apart; give each value one row a sample, and group values in dicts or tuples"
        )
    return values.tolist() if text_as_lists and getattr(values, "dtype", None) == "O" else values


class _NothingToIndex(NoSamplesError, IndexError):
    pass


class Samples(ABC):
    """A numbered set of samples. `[i]` gives one, and `[array]` a batch that the caller owns."""

    transform: Transform | None
    #: Whether `_read` must get one batch at a time, because it runs a caller's function.
    _batchwise = False
    #: Whether it has shares of its own, which only random draws can give.
    _weighted = False

    @property
    @abstractmethod
    def tasks(self) -> list[str]:
        """The tasks that `sample/task` points into."""

    @property
    @abstractmethod
    def _entries(self) -> dict[str, Entry]:
        """What is known of the keys, before the transform."""

    @property
    @abstractmethod
    def _sample_bytes(self) -> int:
        """About how much memory it takes to read one sample."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def explain(self) -> str:
        """Say how many steps are valid, and why the others are not."""

    @abstractmethod
    def _read(self, indices: Array) -> Batch:
        """Return the batch for valid int64 indices, which it may keep, before the transform."""

    @abstractmethod
    def _prefetch(self, indices: Array) -> None:
        """Start fetching the bytes of these samples."""

    @abstractmethod
    def _cost(self) -> int:
        """Return about how many bytes one sample takes, counting an image's decoding as more."""

    @abstractmethod
    def _drawing(self, weights: Weights) -> Draw:
        """Return the function from random bits, shaped [batches, size], to indices."""

    @abstractmethod
    def _fingerprint(self) -> str:
        """Return a hash of what the indices mean, which compaction and copying leave as it is."""

    def stats(self, key: str) -> "Stats":
        """Return the statistics of what batches hold under `key`, after the transform and under its mask."""
        from episodestore.sampling.stats import sample_stats

        return sample_stats(self, key)

    def _start(self, indices: Array) -> Callable[[], Batch]:
        """Return the function that gives what `_read` does. Other threads may work on that meanwhile."""
        return lambda: self._read(indices)

    def _transformed(self, batch: Batch) -> Batch:
        return apply(self.transform, batch, self._entries)

    def _checked(self, index: Any) -> Array:
        if not len(self):
            raise _NothingToIndex(self.explain())
        if isinstance(index, slice):
            index = range(len(self))[index]
        if isinstance(index, range) and index:
            self._checked([index[0], index[-1]])
            check_batch(len(index), self._sample_bytes, "indices")
            index = np.arange(index.start, index.stop, index.step)
        indices = integers(index, "indices")
        check_batch(indices.size, self._sample_bytes, "indices")
        if indices.ndim > 1:
            raise UsageError(f"indices are one number or a flat array, got the shape {indices.shape}")
        if (wrong := (indices < -len(self)) | (indices >= len(self))).any():
            raise OutOfRangeError(f"there is no index {indices[wrong][0]} among {len(self):,} samples")
        return np.where(indices < 0, indices + len(self), indices)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        indices = self._checked(index)
        batch = self._transformed(self._read(indices.reshape(-1)))
        return batch if indices.ndim else cast(dict[str, Any], _apart(batch, 1, False)[0])

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        """Read samples together, for PyTorch's DataLoader. Its collation takes text only as lists."""
        return list(_apart(self[indices], len(indices), True))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))


@dataclasses.dataclass(frozen=True)
class LeftOut:
    """Steps that are no anchors, for one reason, and the ids of the episodes that it leaves with none."""

    reason: str
    steps: int
    episodes: list[int]


class StoreSamples(Samples):
    """Samples that are anchored at steps of one store. A subclass narrows the anchors, then plans batches."""

    def __init__(self, store: Store, transform: Transform | None, settings: dict[str, Any]) -> None:
        if not isinstance(store, Store):
            raise UsageError(f"samples are drawn from a store, got {type(store).__name__}; call es.open(path)")
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be a function from batch to batch, got {transform!r:.60}")
        if not store.signature:
            raise NoSamplesError(f"{store.path} is empty: it has no episodes and no signature yet")
        self.store, self.transform, self._settings = store, transform, settings
        self._signature: Signature = store.signature
        self._left_out: list[LeftOut] = []
        #: Each episode's anchors are the steps from `_first` up to `_stop`.
        self._first, self._stop = np.zeros(len(store), np.int64), store.episodes["length"].copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arguments, not the index. A subclass keeps what it has added."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("episodestore."))
        added = {name: value for name, value in vars(self).items() if name not in self._built}
        return _rebuild, (type(self), ours, self.store, self._settings), added

    def __len__(self) -> int:
        return self._index.size

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} samples from {self.store.path}>"

    @property
    def tasks(self) -> list[str]:
        return self.store.tasks

    @functools.cached_property
    def _entries(self) -> dict[str, Entry]:
        return planned_entries(self._plan_of_one(), self._signature)

    @functools.cached_property
    def _sample_bytes(self) -> int:
        reads = self._plan_of_one().reads.values()
        return 128 + sum(read.rows.size * (32 + row_bytes(self._signature[read.field])) for read in reads)

    def explain(self) -> str:
        store = self.store
        if not len(store):
            return f"no samples: {'' if store._chosen is None else 'this view of '}{store.path} is empty"
        lines = [f"{len(self):,} of {store.num_steps:,} steps are valid, in {counted(len(store), 'episode')}"]
        for left in self._left_out:
            lines.append(f"{left.steps:,} left out: {left.reason}")
            if left.episodes:
                which = (
                    f"episode {left.episodes[0]}" if len(left.episodes) == 1 else f"episodes {listing(left.episodes)}"
                )
                lines.append(f"  no sample at all from {which}" + ": too short" * ("anchors" not in left.reason))
        return "\n".join(lines)

    @abstractmethod
    def _plan(self, at: Anchors) -> Plan: ...

    def _plan_of_one(self) -> Plan:
        return self._plan(self._locate(np.zeros(1, np.int64)))

    def _spacing(self, key: str) -> float:
        """Return how many steps lie between one value of a key's window and the next."""
        return 1

    def _narrow(self, reason: str, first: Array | int = 0, stop: Array | None = None) -> None:
        before = np.maximum(self._stop - self._first, 0)
        self._first = np.maximum(self._first, first)
        self._stop = self._stop if stop is None else np.minimum(self._stop, stop)
        self._note(reason, before, np.maximum(self._stop - self._first, 0))

    def _note(self, reason: str, before: Array, after: Array) -> None:
        if steps := int((before - after).sum()):
            self._left_out.append(LeftOut(reason, steps, self.store._ids[(before > 0) & (after == 0)].tolist()))

    def _set_index(self, index: Index | None = None) -> None:
        self._index = index or Index(np.arange(len(self.store)), self._first, self._stop - self._first)
        del self._first, self._stop
        buffers.keep_heap()
        columns = self.store.episodes
        columns |= {"final": columns.pop("has_final"), "slot": self.store._by_column["slot"]}
        runs = self._index.episodes
        one_each = len(runs) == len(self.store) and (runs[1:] > runs[:-1]).all()
        self._columns = columns if one_each else {name: column[runs] for name, column in columns.items()}
        self._built = {*vars(self), "_built", "_entries", "_sample_bytes"} - {"transform"}

    def _locate(self, indices: Array) -> Anchors:
        return Located(self._columns, *self._index.locate(indices))

    def _read(self, indices: Array) -> Batch:
        return self._start(indices)()

    def _start(self, indices: Array) -> Callable[[], Batch]:
        at = self._locate(indices)
        finish, places = self._plan(at).start(self.store._snapshot), {"sample/index": indices}
        for key, name in (("episode_id", "id"), ("step", "step"), ("length", "length"), ("task", "task")):
            places[f"sample/{key}"] = at[name]
        return lambda: finish() | places

    def _prefetch(self, indices: Array) -> None:
        reads = self._plan(self._locate(indices)).reads.values()
        for name in dict.fromkeys(read.field for read in reads):
            rows = [read.rows.reshape(-1) for read in reads if read.field == name]
            self.store._snapshot.field(name).prefetch(np.concatenate(rows))

    def _cost(self) -> int:
        cost = 64
        for read in self._plan_of_one().reads.values():
            field = self._signature[read.field]
            cost += read.rows.size * (8 + row_bytes(field) if is_mapped(field) else 1024 + 8 * row_bytes(field))
        return cost

    def _counts(self) -> Array:
        """Return how many samples each episode has."""
        return np.bincount(self._index.episodes, self._index.counts, len(self.store)).astype(np.int64)

    def _drawing(self, weights: Weights) -> Draw:
        return drawing(weights, self.store, self._counts())

    def _fingerprint(self) -> str:
        columns = [table.ID, table.LENGTH, table.FINAL, table.ENDING, table.TASK, table.DIGEST]
        digest = hashlib.blake2b(repr((type(self).__name__, self._settings)).encode(), digest_size=12)
        digest.update(self.store._records[:, columns].tobytes() + self._index.counts.tobytes())
        return digest.hexdigest()


def _rebuild(kind: type[StoreSamples], ours: type[StoreSamples], store: Store, settings: dict[str, Any]) -> Samples:
    samples = kind.__new__(kind)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The original has given them.
        ours.__init__(samples, store, **settings)
    return samples


class _Reader:
    def __init__(self, samples: Any) -> None:
        self._samples = samples
        self.read, self.prefetch, self.start = samples._read, samples._prefetch, samples._start

    bytes_per_sample = property(lambda self: self._samples._sample_bytes)
    cost = property(lambda self: self._samples._cost())
    entries = property(lambda self: self._samples._entries)
    locate = property(lambda self: self._samples._locate)
    index = property(lambda self: self._samples._index)
    left_out = property(lambda self: self._samples._left_out)
    episode_counts = property(lambda self: self._samples._counts)


def reader_of(samples: Samples) -> Any:
    """Return the reader behind a sample set."""
    return _Reader(samples)
