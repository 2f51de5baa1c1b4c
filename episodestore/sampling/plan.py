"""A batch before it is read: which rows of which fields go under which keys."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import is_mapped
from episodestore.fields.signature import Signature
from episodestore.io import threads
from episodestore.storage.snapshot import Snapshot

Batch = dict[str, Array]
#: For each sample: its `step`, and its episode's `start`, `length`, `slot`, and the bools `final`,
#: `terminated` and `truncated`.
Anchors = Mapping[str, Array]

_THREADED_ROWS = 16_384


class RowSource(Protocol):
    """Where rows come from: a snapshot, or anything else that numbers them the same way."""

    signature: Signature

    def gather(self, name: str, rows: Array) -> Array: ...
    def row_mask(self, name: str, rows: Array) -> Array: ...


@dataclasses.dataclass(slots=True)
class Read:
    """`rows` are all real, of the sample's own episode. Where `real` is False, they stand in for padding."""

    field: str
    rows: Array
    real: Array | None = None
    #: If given, all samples but these have consecutive rows.
    broken: Array | None = None
    zero: bool = False
    #: Whether `real` goes into the batch as this key's mask.
    masked: bool = True


@dataclasses.dataclass(slots=True)
class Plan:
    reads: dict[str, Read]
    #: The keys that are known without reading more.
    known: Batch

    def start(self, source: Snapshot) -> Callable[[], Batch]:
        """Return the function that gives the batch. Until then, other threads read the raw keys of a large one."""
        if sum(read.rows.size for read in self.reads.values()) < _THREADED_ROWS:
            return lambda: self.read(source)
        gathered: Batch = {}
        keys = [key for key, read in self.reads.items() if is_mapped(source.signature[read.field])]
        job = threads.Job(lambda key: gathered.update(self._gather(source, key)), keys)
        job.start()

        def finish() -> Batch:
            job.finish()
            return self.read(source, gathered)

        return finish

    def read(self, source: RowSource, gathered: Batch | None = None) -> Batch:
        batch, gathered = {}, gathered or {}
        for key, read in self.reads.items():
            field = source.signature[read.field]
            if key not in gathered:
                gathered.update(self._gather(source, key))
            batch[key], real = gathered[key], read.real
            if real is not None and read.zero:
                batch[key][~real] = "" if batch[key].dtype.hasobject else 0
            if field.ragged:
                mask = batch[f"mask/{key}"] = source.row_mask(read.field, read.rows)
                if real is not None:
                    mask &= real[..., None]
            elif real is not None and read.masked:
                batch[f"mask/{key}"] = real.copy()
        return batch | self.known

    def _gather(self, source: RowSource, key: str) -> Batch:
        """Read this key, along with the others of its field if they may share the decoding of a frame."""
        read = self.reads[key]
        name = read.field
        if is_mapped(source.signature[name]):
            if read.broken is not None and isinstance(source, Snapshot):
                return {key: source.gather_runs(name, read.rows, read.broken)}
            return {key: source.gather(name, read.rows)}
        rows = {other: same.rows for other, same in self.reads.items() if same.field == name}
        values = source.gather(name, np.concatenate([part.reshape(-1) for part in rows.values()]))
        parts = np.split(values, np.cumsum([part.size for part in rows.values()])[:-1])
        return {other: part.reshape(rows[other].shape + part.shape[1:]) for other, part in zip(rows, parts)}


def window(at: Anchors, offsets: Array, observation: bool) -> tuple[Array, Array, Array | None]:
    """Return a `Read`'s rows, real and broken for these offsets from each anchor, held inside its episode."""
    start, step, last = at["start"], at["step"], at["length"] - 1
    if observation:
        last += at["final"]
    if offsets.ndim == 0:
        wanted = step + offsets
        held = np.minimum(np.maximum(wanted, 0), last)
        return start + held, held == wanted, None
    # Most windows lie inside their episode, so only the others are clamped.
    listed = offsets.tolist()
    edge = ((step < -min(listed)) | (step + max(listed) > last)).nonzero()[0]
    runs = listed == list(range(listed[0], listed[0] + len(listed))) and 2 * len(edge) < len(step)
    # Of runs, mostly the first column is read, and NumPy fills long columns faster than short rows.
    rows = (offsets[:, None] + (start + step)).T if runs else (start + step)[:, None] + offsets
    real = np.ones(rows.shape, bool)
    wanted = step[edge, None] + offsets
    held = np.minimum(np.maximum(wanted, 0), last[edge, None])
    rows[edge], real[edge] = start[edge, None] + held, held == wanted
    return rows, real, edge if runs else None
