"""Choosing samples of a live buffer and reading them, here or in a loader's worker."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.errors import NoSamplesError, OutOfRangeError, UsageError
from episodestore.fields.field import Field
from episodestore.replay.anchors import LiveAnchors
from episodestore.replay.blank import BlankRows, blank_anchor
from episodestore.replay.handle import BufferHandle
from episodestore.replay.live import LiveBuffer
from episodestore.replay.sending import Unread, read_sent, set_aside
from episodestore.sampling.entries import Entry
from episodestore.sampling.footprint import footprint_of
from episodestore.sampling.index import Located
from episodestore.sampling.live import Drawn, LiveReader, Request
from episodestore.sampling.plan import Batch, Chance, RowSource, add_places
from episodestore.sampling.weights import Weights
from episodestore.storage.snapshot import Snapshot

#: In the batches of a prioritized buffer's samples, so that it knows its own among a mixture's.
BUFFER_KEY = "sample/buffer"
_TEXT = Entry(field=Field((), "str", per_episode=True), leading=1, padding="none")
#: What a copy in another process keeps.
_PICKLED = ("entries", "bytes_per_sample", "cost", "takes_luck", "_fingerprint")


class Read(NamedTuple):
    batch: Batch
    anchors: Located
    #: The keys that are left to a worker, if any.
    unread: Unread | None


class BufferReader(LiveReader):
    """The samples that `request` describes. Methods that take `live` are for a caller that holds the handle's lock."""

    def __init__(self, handle: BufferHandle, request: Request) -> None:
        live = handle.live
        self.spec = request.spec
        self.takes_luck = self.spec.takes_luck
        self.anchors = LiveAnchors(request.rule, live.priorities, live.commits.task_position)
        self._text_keys = request.text_keys
        self._handle: BufferHandle | None = handle
        self._blank = BlankRows(live.signature)
        footprint = footprint_of(self.spec, self.spec.plan(blank_anchor(), self._blank), live.signature)
        self.entries = footprint.entries | dict.fromkeys(self._text_keys, _TEXT)
        self.bytes_per_sample = footprint.bytes_per_sample
        self.cost = footprint.cost
        self._fingerprint = hashlib.blake2b(repr(request.description).encode(), digest_size=12).hexdigest()
        #: In a worker, the snapshot that it last read from.
        self._snapshot: Snapshot | None = None
        handle.readers.add(self)
        buffers.keep_heap()

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in _PICKLED} | {"_handle": None, "_snapshot": None}

    @property
    def handle(self) -> BufferHandle:
        if self._handle is None:
            raise UsageError("a copy of a buffer's samples cannot choose any; give workers to adapters.torch.loader")
        return self._handle

    @property
    def size(self) -> int:
        with self.handle.lock:
            return self.update(self.handle.up_to_date())

    @property
    def tasks(self) -> list[str]:
        return list(self.handle.live.commits.tasks)

    def update(self, live: LiveBuffer) -> int:
        """Bring the anchors up to date, and return their number."""
        index = live.open.index
        if index is not self.anchors.index:
            self.spec.forget_rows()
        return self.anchors.update(index)

    def count_valid(self, live: LiveBuffer, wanted: int) -> int:
        """Return the number of anchors, or raise if some are wanted and there are none."""
        valid = self.update(live)
        if valid or not wanted:
            return valid
        remedy = "add more, and test buffer.num_valid or len(samples)"
        if 2 * live.open.count * (self._wait + 1) > live.capacity:
            remedy += f"; capacity={live.capacity:,} may be too small for {live.open.count:,} env(s)"
        raise NoSamplesError(
            f"the buffer has {live.num_steps:,} steps and none can be drawn yet: a step of an open "
            f"episode waits for the {self._wait} after it; {remedy}"
        )

    def read_chosen(
        self,
        live: LiveBuffer,
        choose: Callable[[], Located],
        luck: Array | None,
        *,
        rows: RowSource | None = None,
        to_send: bool = False,
    ) -> Read:
        """Read the samples at the anchors that `choose` gives. It may be asked twice. A plan may read other `rows`."""

        def attempt() -> Read:
            anchors = choose()
            live.index_of_last_batch = None
            pending = live.open.pending
            chance = None if luck is None else Chance(luck, self.anchors.size, self.anchors.at)
            plan = self.spec.plan(anchors, rows or pending, chance)
            unread = set_aside(plan, pending) if to_send else None
            return Read(plan.read(pending), anchors, unread)

        return live.reading(attempt)

    def sample(
        self,
        live: LiveBuffer,
        count: int,
        rng: np.random.Generator,
        weights: Weights,
        *,
        beta: float | None = None,
        to_send: bool = False,
    ) -> Read:
        """Draw with replacement: by priority if the buffer has them, or else by `weights`."""
        if weights is not None and live.priorities:
            raise UsageError("weights are not for a prioritized buffer; open it with prioritized=False")

        def choose() -> Located:
            self.count_valid(live, count)
            return self.anchors.draw(count, rng, weights, live.commits.tasks)

        luck = rng.bit_generator.random_raw(count) if self.takes_luck else None
        read = self.read_chosen(live, choose, luck, to_send=to_send)
        anchors = read.anchors
        self._label(live, read.batch, anchors, self.anchors.indices_of(anchors))
        if live.priorities:
            leaves = anchors["leaf"] + anchors["step"]
            read.batch["sample/weight"] = live.priorities.weights(self.anchors.tree, leaves, beta)
            self._as_own(live, read.batch)
        return read

    def draw(self, count: int, rng: np.random.Generator, weights: Weights, *, to_send: bool = False) -> Drawn:
        with self.handle.lock:
            batch, _, unread = self.sample(self.handle.current(), count, rng, weights, to_send=to_send)
        return batch, unread

    def finish(self, drawn: Drawn) -> Batch:
        batch: Batch = drawn[0]
        unread: Unread | None = drawn[1]
        if unread is None:
            return batch
        if self._snapshot is None or self._snapshot.commit != unread.snapshot.commit:
            if self._snapshot is not None:
                unread.snapshot.inherit_checks(self._snapshot)
            self._snapshot = unread.snapshot
        return read_sent(unread, self._snapshot) | batch

    def read(self, indices: Array, luck: Array | None = None) -> Batch:
        def choose() -> Located:
            if indices.max(initial=-1) >= self.update(live):
                raise OutOfRangeError(f"the buffer now has only {self.anchors.size:,} samples, as it has evicted some")
            return self.anchors.at(indices)

        if self.takes_luck and luck is None:
            luck = indices
        with self.handle.lock:
            live = self.handle.usable()
            batch, anchors, _ = self.read_chosen(live, choose, luck)
            self._label(live, batch, anchors, indices)
        return self._as_own(live, batch)

    def read_key(self, indices: Array, key: str) -> Batch:
        with self.handle.lock:
            live = self.handle.usable()
            if self.takes_luck or indices.max(initial=-1) >= self.update(live):
                return self.read(indices)
            plan = self.spec.plan(self.anchors.at(indices), live.open.pending)
            if key not in plan.reads and key not in plan.known:
                return self.read(indices)
            plan.reads = {name: read for name, read in plan.reads.items() if name == key}
            return plan.read(live.open.pending)

    def example(self) -> Batch:
        anchor = blank_anchor()
        chance = Chance(np.zeros(1, np.uint64), 1, lambda _: anchor)
        batch = self.spec.plan(anchor, self._blank, chance).read(self._blank)
        self._label(None, batch, anchor, np.zeros(1, np.int64))
        return self._as_own(self.handle.live, batch)

    def fingerprint(self) -> str:
        return self._fingerprint

    def explain(self) -> str:
        size = self.size
        live = self.handle.live
        return (
            f"{size:,} of {live.num_steps:,} steps are valid now; in the {live.open.count:,} open episode(s), "
            f"a step waits for the {self._wait} after it"
        )

    @property
    def _wait(self) -> int:
        return max(self.anchors.rule.observations_ahead, self.anchors.rule.steps_ahead)

    def _label(self, live: LiveBuffer | None, batch: Batch, anchors: Located, indices: Array) -> None:
        """Add the keys that say where the samples are from, and their tasks as text."""
        add_places(batch, anchors, indices)
        for key in self._text_keys:
            batch[key] = np.array(list(live.commits.tasks) if live else [""], object)[anchors["task"]]

    def _as_own(self, live: LiveBuffer, batch: Batch) -> Batch:
        """Add what a prioritized buffer's samples have. Those that were not drawn by priority need no weight."""
        if live.priorities:
            count = len(batch["sample/index"])
            if "sample/weight" not in batch:
                batch["sample/weight"] = np.ones(count, np.float32)
            batch[BUFFER_KEY] = np.full(count, self.handle.number)
        return batch
