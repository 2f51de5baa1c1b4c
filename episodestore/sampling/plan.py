"""A batch before it is read: which rows of which fields go under which keys."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import is_mapped
from episodestore.fields.signature import Signature
from episodestore.hashing import below, bits_at
from episodestore.io import threads
from episodestore.sampling.labelled_rows import LabelledRows
from episodestore.storage.own_rows import OwnRows, Placed
from episodestore.storage.snapshot import Snapshot

Batch = dict[str, Array]
#: Where samples are. For each: its `step`, and its episode's `start`, `length`, `slot`, and the bools `final`,
#: `terminated`, `truncated` and `open`. In a store, its episode's `position` in the snapshot too. Where a buffer has
#: cut an open episode, the part is `cut`, and what follows it in that buffer `is_rest`.
Anchors = Mapping[str, Array]
#: Gives a batch whose reading has begun, and waits for it if need be.
Finish = Callable[[], Batch]

#: With fewer rows than this, waking threads takes longer than the gathering.
_THREADED_ROWS = 16_384
#: The sources that have `gather_runs` and `own`.
_OF_STORES = (Snapshot, LabelledRows)


class RowSource(Protocol):
    """Where rows come from: a snapshot, or anything else that numbers them the same way."""

    signature: Signature

    def gather(self, name: str, rows: Array) -> Array:
        """Return a field's values at rows of any shape, as a new array."""

    def row_mask(self, name: str, rows: Array) -> Array:
        """Return which rows of a ragged field's values are real, as a new array."""


class Chance(NamedTuple):
    """What is random about a batch: 64 bits for each sample, and the way to the `size` valid steps."""

    luck: Array
    size: int
    locate: Callable[[Array], Anchors]

    def uniform(self, number: int) -> Array:
        """Return each sample's draw of this number, from [0, 1)."""
        return below(bits_at(np.uint64(number), self.luck), 1)


class Blend(NamedTuple):
    """For each row of a read: another, and how far toward that one's value the result lies."""

    rows: Array
    weights: Array


@dataclasses.dataclass(slots=True)
class Read:
    """The rows of a field that make one key of a batch."""

    field: str
    #: Shaped [samples] or [samples, steps]. Each is a row of the sample's own episode.
    rows: Array
    #: False where a row only stands in for padding. None if the key is never padded.
    real: Array | None = None
    #: If given, all samples but these have consecutive rows.
    broken: Array | None = None
    #: Whether padding is zeros, and not a repeat of its row.
    zero: bool = False
    #: Whether `real` goes into the batch as this key's mask.
    masked: bool = True
    #: Given if the rows are the field's own, as it may be missing: which of them are real. See `Placed`.
    present: Array | None = None
    blend: Blend | None = None


@dataclasses.dataclass(slots=True)
class Plan:
    """A batch's `reads` by key, and the keys that are `known` without reading more."""

    reads: dict[str, Read]
    known: Batch
    #: Each changes the batch once it is read.
    afterwards: list[Callable[[Batch], None]] = dataclasses.field(default_factory=list)

    def read(self, source: RowSource, gathered: Batch | None = None) -> Batch:
        """Return the batch, with its padding and masks. `gathered` has the keys whose rows are read already."""
        batch = {}
        gathered = gathered or {}
        for key, read in self.reads.items():
            if key not in gathered:
                self._gather(source, key, gathered)
            values = gathered[key]
            batch[key] = values
            real = read.real
            if read.blend is not None:
                _blend(source, read, read.blend, values)
            if real is not None and read.zero:
                values[~real] = blank_of(values)
            if read.present is not None:
                mask = _own(source, read).mask(Placed(read.rows, read.present))
                batch[f"mask/{key}"] = mask if real is None else mask & with_axes(real, mask.ndim)
            elif source.signature[read.field].ragged:
                mask = source.row_mask(read.field, read.rows)
                if real is not None:
                    mask &= real[..., None]
                batch[f"mask/{key}"] = mask
            elif real is not None and read.masked:
                batch[f"mask/{key}"] = real.copy()  # Several keys may share one `real`.
        batch.update(self.known)
        for change in self.afterwards:
            change(batch)
        return batch

    def start(self, source: Snapshot | LabelledRows) -> Finish:
        """Begin to read. Until the result is called, other threads gather the mapped fields of a large batch."""
        if sum([read.rows.size for read in self.reads.values()]) < _THREADED_ROWS:
            return lambda: self.read(source)
        gathered: Batch = {}
        keys = [key for key, read in self.reads.items() if is_mapped(source.signature[read.field])]
        job = threads.Job(lambda key: self._gather(source, key, gathered), keys)
        job.start()

        def finish() -> Batch:
            job.finish()
            return self.read(source, gathered)

        return finish

    def _gather(self, source: RowSource, key: str, gathered: Batch) -> None:
        """Put this key's rows into `gathered`."""
        read = self.reads[key]
        if not is_mapped(source.signature[read.field]):
            self._decode_together(source, read, gathered)
        elif read.broken is None or not isinstance(source, _OF_STORES):
            gathered[key] = _values_at(source, read, read.rows)
        elif read.present is None:
            gathered[key] = source.gather_runs(read.field, read.rows, read.broken)
        else:
            gathered[key] = source.own(read.field).take_runs(read.rows, read.broken)

    def _decode_together(self, source: RowSource, one: Read, gathered: Batch) -> None:
        """Gather all keys of an encoded field at once, so that a frame that they share is decoded once."""
        rows_by_key = {key: read.rows for key, read in self.reads.items() if read.field == one.field}
        values = _values_at(source, one, np.concatenate([rows.reshape(-1) for rows in rows_by_key.values()]))
        start = 0
        for key, rows in rows_by_key.items():
            gathered[key] = values[start : start + rows.size].reshape(rows.shape + values.shape[1:])
            start += rows.size


def _own(source: RowSource, read: Read) -> OwnRows:
    assert isinstance(source, _OF_STORES)
    return source.own(read.field)


def _values_at(source: RowSource, read: Read, rows: Array) -> Array:
    """Return the values of a read's field at rows that are numbered as its own are."""
    return source.gather(read.field, rows) if read.present is None else _own(source, read).take(rows)


def _blend(source: RowSource, read: Read, blend: Blend, values: Array) -> None:
    between = blend.weights > 0
    lower = values[between].astype(np.float64)
    upper = _values_at(source, read, blend.rows[between])
    values[between] = lower + (upper - lower) * with_axes(blend.weights[between], lower.ndim)


def add_places(batch: Batch, anchors: Anchors, indices: Array) -> None:
    """Add the keys that say where the samples are from."""
    batch["sample/index"] = indices
    batch["sample/episode_id"] = anchors["id"]
    batch["sample/step"] = anchors["step"]
    batch["sample/length"] = anchors["length"]
    batch["sample/task"] = anchors["task"]


def with_axes(mask: Array, axes: int) -> Array:
    """Return a view of a mask that broadcasts against values with this many axes."""
    return mask.reshape(mask.shape + (1,) * (axes - mask.ndim))


def blank_of(values: Array) -> str | int:
    """Return what zero padding holds in an array like this."""
    return "" if values.dtype.hasobject else 0
