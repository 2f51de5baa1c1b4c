"""Opening a live buffer on a folder, and guarding it against other threads, forks and use after closing."""

import contextlib
import math
import os
import threading
import weakref
import zlib
from collections.abc import Mapping
from typing import Any

from episodestore.edits import evict
from episodestore.errors import FormatError, SignatureError, UsageError
from episodestore.fields.clock import without_clock
from episodestore.fields.signature import Signature, resolve
from episodestore.io.folder import Folder
from episodestore.replay import unclosed
from episodestore.replay.commits import RunCommits
from episodestore.replay.following import Following
from episodestore.replay.intake import BatchIntake, SingleIntake
from episodestore.replay.live import LiveBuffer
from episodestore.replay.priorities import Priorities
from episodestore.replay.priority_log import PriorityLog
from episodestore.storage import held_back, journal, runs, table
from episodestore.storage.change import changing
from episodestore.storage.commit_file import read_commit
from episodestore.storage.names import COMMIT, portioned
from episodestore.storage.runs import Run
from episodestore.storage.snapshot import Snapshot
from episodestore.wording import listing
from episodestore.writing.writer import Writer

_CLOSED = 0


def stored_fields(folder: Folder, signature: Mapping[str, object] | None) -> Signature:
    """Return a store's fields, with which `signature` must agree, or none if it is to give them."""
    check_has_every_value(resolve(signature or {}), folder.path)
    if signature and not os.path.exists(folder.locate(COMMIT)):
        return {}
    if not os.path.exists(folder.path):
        raise FormatError(f"there is no store at {folder.path}; check the path, or give a signature to make one")
    stored = without_clock(read_commit(folder).signature)
    check_has_every_value(stored, folder.path)
    if not stored and not signature:
        raise SignatureError(f"{folder.path} has no signature yet; give the buffer one")
    if stored and signature:
        Writer(folder.path, signature).close()
    return stored


def check_has_every_value(signature: Signature, path: str) -> None:
    missing = portioned(signature)
    if missing:
        raise SignatureError(
            f"a replay buffer needs every field at every step, and in {path}, {listing(missing)} may be missing; "
            "record with a Writer, and draw from es.Transitions"
        )


def shard_steps_for(capacity: int | None) -> int | None:
    """Space is freed a file at a time, so a buffer's files each hold an eighth of its capacity."""
    return None if capacity is None else max(16, capacity // 8)


def make_store(folder: Folder, signature: Signature, capacity: int | None) -> None:
    Writer(folder.path, signature, shard_steps=shard_steps_for(capacity)).close()


class BufferHandle:
    """Opens a store as a `LiveBuffer`. Hold `lock`, and reach the buffer through `usable`.

    It goes on from `run`, or with None begins a new one. With `claim`, others can see that it is at work on its run.
    If it is dropped or the program ends without `close`, its open episodes are stored all the same.
    """

    def __init__(
        self,
        folder: Folder,
        signature: Signature,
        *,
        run: Run | None,
        capacity: int | None,
        adopt: bool,
        claim: bool = False,
        prioritized: Mapping[str, float] | None = None,
        commit_within: float = 0.5,
    ) -> None:
        self.path = folder.path
        #: It stands for the folder in a batch, where 0 is none. It fits an int32.
        self.number = zlib.crc32(os.fsencode(os.path.realpath(folder.path))) >> 1 or 1
        self.lock = threading.RLock()
        #: Whether no other buffer had claimed the run when this one opened.
        self.is_alone = True
        self._claim = contextlib.ExitStack()
        self._pid = os.getpid()
        held_back.commit(folder)
        unclosed.store_dropped(folder, run)
        if run is None:
            run = runs.hold_new_run(folder, self._claim)
        elif claim:
            self.is_alone = runs.hold(folder, run, self._claim)
        if capacity:
            _check_capacity(folder, run, capacity, adopt)
        journal.recover(folder)
        commits = RunCommits(folder, signature, commit_within, run)
        if adopt:
            with changing(folder, None) as change:
                evict.adopt(change, run)
        if capacity and evict.others_hold_too_much(Snapshot.latest(folder), run):
            commits.make_room()
        priorities = Priorities(prioritized, PriorityLog(folder)) if prioritized else None
        self.live = LiveBuffer(commits, signature, capacity or math.inf, priorities)
        self.single = SingleIntake(self.live)
        self.batches = BatchIntake(self.live)
        #: Each has its own anchors, and must hear of new priorities.
        self.readers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._following = Following() if run == runs.SHARED else None
        self._exit_hook = unclosed.ExitHook(self.live, self.lock, self._claim)
        weakref.finalize(self, self._exit_hook.buffer_was_dropped).atexit = False

    @property
    def is_closed(self) -> bool:
        return self._pid == _CLOSED

    def usable(self) -> LiveBuffer:
        """Return the buffer, or raise if this process may not change it or draw from it."""
        if self._pid != os.getpid():
            state = "is closed" if self.is_closed else "belongs to the process that opened it"
            raise UsageError(f"the buffer of {self.path} {state}; open another, or read it with es.open")
        if self.live.is_torn:
            raise UsageError(f"the buffer of {self.path} was interrupted; open another, which has all ended episodes")
        return self.live

    def current(self) -> LiveBuffer:
        """Return `usable`, with the episodes that other processes have added."""
        live = self.usable()
        if self._following:
            self._following.catch_up(live)
        return live

    def up_to_date(self) -> LiveBuffer:
        """Return `current` for counting, which a buffer allows even when it is closed."""
        return self.current() if self._pid == os.getpid() else self.live

    def give_way(self) -> None:
        """Let another buffer go on from the run as if alone, unless this one has steps that are still open."""
        if not self.live.open.count:
            self._claim.close()

    def close(self) -> None:
        """Store the open episodes and commit. In a forked copy, do nothing."""
        with self.lock:
            if self._pid == os.getpid():
                self.live.end_all()
                if self.live.priorities:
                    self.live.priorities.log.close()
                self._exit_hook.cancel()
                self._pid = _CLOSED


def _check_capacity(folder: Folder, run: Run, capacity: int, adopt: bool) -> None:
    """Raise if the capacity would at once delete some of what the run's earlier buffers left."""
    records = Snapshot.latest(folder).records
    counted = run.owns(records)
    if adopt:
        counted |= runs.unmarked(records)
    steps = int(records[counted, table.LENGTH].sum())
    if steps > capacity:
        raise UsageError(
            f"{folder.path} has {steps:,} steps, so capacity={capacity:,} would delete some at once; give a "
            "larger capacity, delete episodes first, or open a new buffer with this store as its demos="
        )
