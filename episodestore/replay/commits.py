"""A buffer's dealings with its store: ids and task numbers given out ahead, and commits that evict.

A commit takes milliseconds, which is more than a whole episode of a fast env. So once commits have had their
share of the time, an episode goes to a journal, which outlives a kill, and is committed soon after.
"""

import contextlib
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import Layout
from episodestore.edits.evict import move_others_back
from episodestore.errors import EpisodeStoreError, FormatError
from episodestore.fields.signature import Signature
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.bundle import Bundle
from episodestore.storage.change import Change
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import commit_bytes, read_commit
from episodestore.storage.eviction import evict
from episodestore.storage.journal import Journal, Unstored, not_yet_stored
from episodestore.storage.names import CONTROL
from episodestore.storage.runs import Run
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction
from episodestore.writing.committer import CommitBudget, Committer, committing_later


class _StoreState(NamedTuple):
    """Enough of a commit to tell that someone else has made another."""

    first_id: int
    next_id: int
    arrays: dict[str, Layout]


def _state_of(commit: Commit | Transaction) -> _StoreState:
    return _StoreState(first_id=commit.first_id, next_id=commit.next_id, arrays=commit.arrays)


class RunCommits:
    """Stores one run's episodes, each at most `within` seconds late. A timer calls it too, so it has its own lock."""

    def __init__(self, folder: Folder, signature: Signature, within: float, run: Run) -> None:
        self.folder = folder
        self.run = run
        #: The most steps of the run that the next commit leaves in the store.
        self.room = math.inf
        #: Whether someone else has changed the store since `go_on_from`.
        self.store_changed = False
        #: Ids below this may have been taken by someone else.
        self.taken_below = 0
        #: Each task's position, which it has or will have in the store.
        self.tasks: dict[str, int] = {}
        self._new_tasks: list[str] = []
        self._signature = signature
        self._within = within
        self._committer = Committer(folder, prepare=False)
        self._budget = CommitBudget()
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._last_seen = _state_of(read_commit(folder))
        #: Those of a commit that was found to have that state.
        self._bytes_seen: bytes | None = None
        self._next_id = self._last_seen.next_id
        self._reserved: set[int] = set()
        #: The episodes in the journal, and when they must be committed.
        self._waiting: list[Bundle] = []
        self._due = math.inf
        #: Whether the last commit raised. It may have happened all the same.
        self._in_doubt = False
        self._journal: Journal | None = None
        self._until_commit = contextlib.ExitStack()
        self._together = False
        # An open folder keeps its inode from being used again. Windows opens none, and deletes no mapped file.
        self._control = None if sys.platform == "win32" else os.open(folder.locate(CONTROL), os.O_RDONLY)
        if self._control is not None:
            weakref.finalize(self, os.close, self._control).atexit = False

    def has_its_store(self) -> bool:
        """Say whether the store at the path is still the one that was opened."""
        try:
            now = os.stat(self.folder.locate(CONTROL))
            return self._control is None or os.path.samestat(now, os.fstat(self._control))
        except OSError:
            return False

    def others_have_committed(self) -> bool:
        """Say whether someone else has changed the store since `go_on_from`."""
        with self._lock:
            if self._in_doubt or self.store_changed:
                return not self._in_doubt
            data = commit_bytes(self.folder)
            if data == self._bytes_seen:  # Parsing would take as long as a draw.
                return False
            if _state_of(read_commit(self.folder)) != self._last_seen:
                return True
            self._bytes_seen = data
            return False

    def reserve_ids(self, count: int) -> Array:
        """Return the ids of episodes that start now."""
        with self._lock:
            first = self._next_id
            self._next_id += count
            self._reserved.update(range(first, first + count))
            return np.arange(first, first + count)

    def release_ids(self, ids: Array) -> None:
        with self._lock:
            self._reserved.difference_update(ids.tolist())

    def lowest_id(self) -> int:
        """Return the lowest id that may still be committed."""
        with self._lock:
            return min(self._reserved, default=self._next_id)

    def task_position(self, task: str) -> int:
        """Return a task's position. The next commit adds a new one to the store."""
        if task not in self.tasks:
            self.tasks[task] = len(self.tasks)
            self._new_tasks.append(task)
        return self.tasks[task]

    def go_on_from(self, snapshot: Snapshot) -> None:
        """Take note that the buffer has read this snapshot, and number the tasks as it does."""
        with self._lock:
            self._notice(_state_of(snapshot.commit))
            self._last_seen = _state_of(snapshot.commit)
        self.store_changed = False
        self.tasks = {task: position for position, task in enumerate(snapshot.tasks)}
        new_tasks = self._new_tasks
        self._new_tasks = []
        for task in new_tasks:
            self.task_position(task)

    def add(self, bundle: Bundle, *, may_wait: bool) -> None:
        """Make episodes safe from a kill. Those that may wait are held in memory; after an error they are not."""
        with self._lock:
            should_wait = self._budget.is_spent() and self._within > 0 and time.monotonic() < self._due
            if may_wait and (should_wait or self._together):
                self._write_to_journal(bundle)
            else:
                self.flush(bundle)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Commit the block's episodes when it ends, and start no timer: an interpreter that is exiting cannot."""
        self._together = True
        try:
            yield
        finally:
            self._together = False
            self.flush()

    def flush(self, *more: Bundle, always: bool = False) -> None:
        """Commit all that waits, and evict. With `always`, look at the store even if nothing does."""
        with self._lock:
            bundles = [*self._waiting, *more]
            if not bundles and not always:
                return
            began = time.monotonic()
            self._check_store()
            self._in_doubt = True
            with self._committer.changing() as change:
                self._store(change, self._renumbered(change, bundles))
            self._last_seen = _state_of(change.arrays)
            self._in_doubt = False
            for bundle in bundles:
                self.release_ids(bundle.ids)
            self._waiting = []
            self._due = math.inf
            self._until_commit.close()
            self._budget.charge(time.monotonic() - began)

    def make_room(self) -> None:
        """Free the evicted rows that lie behind episodes which are not the run's."""
        with self._lock:
            with self._committer.changing() as change:
                move_others_back(change, self.run)
            self.flush(always=True)  # It takes note of the change, as of anyone else's.

    def _check_store(self) -> None:
        if not self.has_its_store():
            raise FormatError(f"{self.folder.path} was moved, deleted or replaced under its buffer; open a new buffer")

    def _store(self, change: Change, unstored: list[Unstored]) -> None:
        change.agree(self._signature)
        for task in list(self._new_tasks):
            change.task(task)
        for bundle, wanted in unstored:
            change.add_bundle(bundle, wanted)
        change.arrays.next_id = self._next_id
        if self.room < math.inf:
            room_for_older = self.room - sum(int(bundle.lengths[wanted].sum()) for bundle, wanted in unstored)
            evict(change, self.run, room_for_older, self.lowest_id())

    def _renumbered(self, change: Change, bundles: list[Bundle]) -> list[Unstored]:
        """Return the episodes that are not in the store yet, under ids that are free."""
        now = _state_of(change.base.commit)
        if now == self._last_seen:
            unstored = [(bundle, np.ones(len(bundle.ids), bool)) for bundle in bundles]
        else:
            self.store_changed = True
            unstored = not_yet_stored(change, bundles)
        self._notice(now)
        for bundle, wanted in unstored:
            taken = np.flatnonzero(wanted & (bundle.ids < self.taken_below))
            bundle.ids[taken] = self.reserve_ids(len(taken))
        return unstored

    def _notice(self, now: _StoreState) -> None:
        """Give up the reserved ids, if someone else may have used them or evicted past them."""
        if now.first_id != self._last_seen.first_id or now.next_id != self._last_seen.next_id:
            self._next_id = max(self._next_id, now.next_id)
            self.taken_below = self._next_id
            self._reserved.clear()

    def _write_to_journal(self, bundle: Bundle) -> None:
        bundle.parts = list(bundle.parts)
        with files.explained(f"write to {self.folder.path}", "the episode is still open; end it again"):
            if self._journal is None or not self._waiting:
                self._journal = self._begin_journal()
            self._journal.append(bundle, self.room)
        self._waiting.append(bundle)

    def _begin_journal(self) -> Journal:
        self._check_store()
        until = self._until_commit
        until.close()
        next_id = self._last_seen.next_id
        journal = Journal(self.folder, until, self._signature, next_id=next_id, taken_below=self.taken_below)
        seconds = None if self._together else self._within
        until.enter_context(committing_later(self.folder, self._flush_quietly, seconds))
        self._due = time.monotonic() + self._within
        return journal

    def _flush_quietly(self) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(EpisodeStoreError):  # Being overdue, the next episode tries again, and raises.
                self.flush()
