"""What all sample sets share: indexing, statistics and pickling."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.errors import NoSamplesError, OutOfRangeError, UsageError
from episodestore.sampling.anchor_rule import AnchorRule
from episodestore.sampling.episode_values import TASK_TEXT
from episodestore.sampling.index import Index
from episodestore.sampling.limits import check_batch
from episodestore.sampling.live import Buffer, LiveReader, Request, only_for_stores, reader_for, store_of
from episodestore.sampling.reader import SampleReader
from episodestore.sampling.samples.unbatching import unbatched
from episodestore.sampling.spec import SampleSpec
from episodestore.sampling.stats import sample_stats
from episodestore.sampling.store_reader import StoreReader
from episodestore.sampling.transforms import Transform, apply, check_transform
from episodestore.sampling.valid_steps import ValidSteps
from episodestore.stats.moments import Stats
from episodestore.storage.step_labels import may_be_labelled
from episodestore.store.store import Store, selection_of

#: A sample or a batch as the caller gets it. Its values are arrays, or whatever the transform makes of them.
Sample = dict[str, Any]


class _NothingToIndex(NoSamplesError, IndexError):
    pass


class Samples:
    """A numbered set of samples, in order of episode and then of step.

    `len(samples)` is the number of valid indices. `samples[i]` is one sample, and `samples[array]` or a slice is a
    batch: a flat dict of NumPy arrays that the caller owns, with text as object arrays.

    - A batch has `sample/index`, `sample/episode_id`, `sample/step`, `sample/length` and `sample/task`.
    - If you name them among the fields, it has `sample/task_text`, and `attrs/<name>` with `mask/attrs/<name>`. An
      attr is text, a number or a list of numbers. Where an episode lacks it, it is `""` or zeros, and masked.
    - In a mask, **True means real data**. A ragged field always has `mask/<field>`, with one more axis for its rows.
    - So has an optional field or a stream. A missing value is zeros, and a stale one keeps its last reading.
    - A sample never holds a row of another episode, and only the fields that are named are read.
    - A sample has at most 1,000,000 steps of a field, and a batch must fit in the memory that the process may have.
      Anything larger is refused at once.

    It is also a map-style dataset for a PyTorch `DataLoader` of your own. That is slower than
    `episodestore.adapters.torch.loader`, cannot resume, and turns a window of text around: `batch[key][step][sample]`.

    Attributes:
        transform: A function from batch to batch, such as a `Normalizer`, or None. It may return dicts and tuples,
            nested, of values with one row a sample.
    """

    transform: Transform | None
    _reader: SampleReader

    def __len__(self) -> int:
        return self._reader.size

    def __getitem__(self, index: object) -> Sample:
        reader = self._reader
        indices = self._checked(index)
        luck = np.random.randint(0, 1 << 64, indices.size, np.uint64) if reader.takes_luck else None
        batch = reader.read(indices.reshape(-1), luck)
        if self.transform is not None:
            batch = apply(self.transform, batch, reader.entries)
        if indices.ndim:
            return batch
        sample: Sample = unbatched(batch, 1, text_as_lists=False)[0]
        return sample

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        """Read samples together, for PyTorch's DataLoader. Its collation takes text only as lists."""
        return list(unbatched(self[indices], len(indices), text_as_lists=True))

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    @property
    def tasks(self) -> list[str]:
        """The tasks that `sample/task` is a position in."""
        return self._reader.tasks

    def explain(self) -> str:
        """Say how many steps are valid and why the others are not, and how many values are missing, and why."""
        return self._reader.explain()

    def stats(self, key: str, *, per_offset: bool = False) -> Stats:
        """Return the statistics of what batches hold under `key`, after the transform, where its mask is True.

        The steps of a window count alike, so the result has the field's dimensions. A key that the transform only
        renames is treated as before. One that it computes is pooled over the axes of `mask/<key>`, so add that too.

        With a transform, and in a mixture, all keys are read: leave the cameras out of samples that serve only for
        statistics.

        Args:
            key: A key of the batches.
            per_offset: Keep the places of a window or chunk apart, so that the result is `[len, *dimensions]`, and
                `finite` counts the real values at each. A `Normalizer` then takes only whole windows.

        Raises:
            NoSamplesError: If there are no samples.
            NotFoundError: If batches have no such key.
        """
        return sample_stats(self._reader, self.transform, key, per_offset=per_offset)

    def _is_plain(self, indices: Array) -> bool:
        """Clear the usual case, a flat array of valid indices, with few calls."""
        if indices.dtype != np.int64 or indices.ndim != 1 or not len(indices):
            return False
        check_batch(len(indices), self._reader.bytes_per_sample, "indices")
        unsigned = indices.view(np.uint64)  # A negative index is then huge.
        return bool(unsigned[unsigned.argmax()] < self._reader.size)

    def _checked(self, index: object) -> Array:
        """Return one index, or a flat array of them, as a new array with none negative."""
        size = self._reader.size
        if not size:
            raise _NothingToIndex(self.explain())
        if type(index) is np.ndarray and self._is_plain(index):
            return index.copy()
        if isinstance(index, slice):
            index = range(size)[index]
        if isinstance(index, range) and index:  # Checked by its ends, before it takes any memory.
            self._checked([index[0], index[-1]])
            check_batch(len(index), self._reader.bytes_per_sample, "indices")
            index = np.arange(index.start, index.stop, index.step)
        indices = integers(index, "indices")
        check_batch(indices.size, self._reader.bytes_per_sample, "indices")
        if indices.ndim > 1:
            raise UsageError(f"indices are one number or a flat array, got the shape {indices.shape}")
        wrong = (indices < -size) | (indices >= size)
        if wrong.any():
            raise OutOfRangeError(f"there is no index {indices[wrong][0]} among {size:,} samples")
        return np.where(indices < 0, indices + size, indices)


class StoreSamples(Samples):
    """Samples that are anchored at steps of one store, or of a replay buffer.

    Those of a buffer follow it: they are what it holds at each call, open episodes included, and a Sampler draws them
    by its priorities. In an open episode, a sample is valid once all of its steps are there. They have no labels,
    attrs, `Seconds` or `anchors`, and none of the buffer's `demos` or its `transform`.

    Attributes:
        store: The store or view that they are read from. For a buffer, it is the folder as it was at the start.
    """

    def __init__(self, store: Store | Buffer, transform: Transform | None) -> None:
        """A subclass then makes a spec, and calls `_open` with an index, or `_open_live` for a buffer."""
        if isinstance(store, Buffer):
            store = store_of(store)
        if not isinstance(store, Store):
            raise UsageError(f"samples are drawn from a store, got {type(store).__name__}; call es.open(path)")
        check_transform(transform)
        if not store.signature:
            raise NoSamplesError(f"{store.path} is empty: it has no episodes and no signature yet")
        self.store = store
        self.transform = transform

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} samples from {self.store.path}>"

    def __reduce__(self) -> tuple[Callable[..., "StoreSamples"], tuple[object, ...], dict[str, object]]:
        """Pickle the arguments, not the index. A caller's subclass keeps what it has added."""
        if isinstance(self._reader, LiveReader):
            return _blank, (type(self),), {name: value for name, value in vars(self).items() if name != "_spec"}
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("episodestore."))
        added = {name: value for name, value in vars(self).items() if name not in ("store", "_reader", "_spec")}
        return _rebuild, (type(self), ours, self.store, store_reader_of(self).settings), added

    def _open(
        self,
        spec: SampleSpec,
        index: Index,
        valid: ValidSteps,
        episode_values: Mapping[str, str],
        settings: Mapping[str, object],
    ) -> None:
        self._spec = spec
        self._reader = StoreReader(
            self.store,
            spec,
            index,
            episode_values=episode_values,
            left_out=valid.left_out,
            kind=type(self).__name__,
            settings=settings,
        )

    def _open_live(self, buffer: Buffer, spec: SampleSpec, rule: AnchorRule, episode_values: Mapping[str, str]) -> None:
        snapshot = selection_of(self.store).snapshot
        labels = [name for name in spec.fields if name in snapshot.commit.labels and may_be_labelled(snapshot, name)]
        for name in [*episode_values.values(), *labels]:
            if name != TASK_TEXT:
                raise only_for_stores(f"reading {name!r}")
        description = {"kind": type(self).__name__, **spec.settings}
        self._spec = spec
        self._reader = reader_for(buffer, Request(spec, rule, list(episode_values), description))


def reader_of(samples: Samples) -> SampleReader:
    """Return the reader behind a sample set. It does not run the set's `transform`."""
    return samples._reader  # noqa: SLF001 (it unwraps this module's facade)


def store_reader_of(samples: StoreSamples) -> StoreReader:
    """Return that reader, for a caller that cannot take a replay buffer's."""
    reader = reader_of(samples)
    if not isinstance(reader, StoreReader):
        raise only_for_stores(f"this use of {type(samples).__name__}")
    return reader


def spec_of(samples: StoreSamples) -> SampleSpec:
    """Return what kind of sample a set gives. A pickled copy of a buffer's has none."""
    return samples._spec  # noqa: SLF001 (it unwraps this module's facade)


def _blank(kind: type[StoreSamples]) -> StoreSamples:
    return kind.__new__(kind)


def _rebuild(
    kind: type[StoreSamples], ours: type[StoreSamples], store: Store, settings: Mapping[str, object]
) -> StoreSamples:
    """Make a `kind` by the constructor of `ours`, its base, since a caller's subclass may take other arguments."""
    samples = kind.__new__(kind)
    construct: Callable[..., None] = ours.__init__
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The original has given them.
        construct(samples, store, **settings)
    return samples
