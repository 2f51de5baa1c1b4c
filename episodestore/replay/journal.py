"""How a buffer's finished episodes reach the store: in a commit each, or in groups behind a journal.

A commit takes milliseconds, which is more than a whole episode of a fast env. So once commits have had their
share of the time, an episode is written to a file without a sync, which outlives a kill, and committed soon after.
"""

import contextlib
import dataclasses
import json
import math
import os
import secrets
import sys
import threading
import time
import weakref
from collections.abc import Iterator

import numpy as np

from episodestore.arrays.layout import Layout
from episodestore.arrays.rows import as_bytes
from episodestore.edits.evict import evict, move_others_back
from episodestore.errors import EpisodeStoreError, FormatError, SignatureError
from episodestore.fields.signature import Signature, signature_to_json
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage import held_back, table
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import CONTROL, Commit, payload_arrays, read_commit
from episodestore.storage.draft import Draft, Part
from episodestore.storage.runs import SHARED, Run, run_numbers
from episodestore.storage.transaction import Transaction
from episodestore.writing.crash_log import frame_of, read_frames

JOURNALS = f"{CONTROL}/journal"
#: Commits may take this many seconds, and from then on this share of the time, before they are grouped.
ALLOWANCE, SHARE = 5.0, 0.02
_LABELS = ("length", "final", "ending", "task", "attrs", "origin")


@dataclasses.dataclass
class Entry:
    id: int
    draft: Draft


class Journal:
    """Gives out episode ids and commits episodes. Its timer runs in a thread, so it guards itself."""

    def __init__(self, folder: Folder, signature: Signature, within: float, run: Run) -> None:
        self.run = run
        self._folder, self._signature, self._within, self._catalog = folder, signature, within, Catalog()
        self._fields = signature_to_json(signature)
        self._lock, self._file, self._pid = threading.RLock(), contextlib.ExitStack(), os.getpid()
        self._waiting: list[Entry] = []
        self._path, self._size, self._due = "", 0, math.inf
        self._credit, self._clock = ALLOWANCE, time.monotonic()
        self._reserved: set[int] = set()
        #: What the next commit adds to the store's tasks, and the most steps of the run that it leaves there.
        self.tasks: list[str] = []
        self.room = math.inf
        #: Whether someone else has changed the store. Ids below `void` may have been taken by them.
        self.foreign, self.void = False, 0
        self._together = False
        # An open folder keeps its inode from being used again. Windows opens none, and deletes no mapped file.
        self._control = None if sys.platform == "win32" else os.open(folder.locate(CONTROL), os.O_RDONLY)
        if self._control is not None:
            weakref.finalize(self, os.close, self._control).atexit = False
        self._recover()
        self._known = _state(read_commit(folder))
        self._next_id = self._known[1]

    def has_its_store(self) -> bool:
        """Say whether the store at the path is still the one that was opened."""
        try:
            now = os.stat(self._folder.locate(CONTROL))
            return self._control is None or os.path.samestat(now, os.fstat(self._control))
        except OSError:
            return False

    def reserve(self) -> int:
        """Return the id of an episode that starts now."""
        with self._lock:
            self._reserved.add(id_ := self._next_id)
            self._next_id += 1
            return id_

    def release(self, id_: int) -> None:
        with self._lock:
            self._reserved.discard(id_)

    def lowest_id(self) -> int:
        """Return the lowest id that may still be committed."""
        with self._lock:
            return min(self._reserved, default=self._next_id)

    def add(self, entry: Entry, small: bool) -> None:
        """Make an episode safe from a kill. One that is `small` may wait in memory; after an error it does not."""
        with self._lock:
            now = time.monotonic()
            self._credit = min(self._credit + (now - self._clock) * SHARE, max(self._credit, ALLOWANCE / 50))
            self._clock = now
            if small and (self._together or (self._within and self._credit < 0 and now < self._due)):
                self._write(entry)
            else:
                self.flush(entry)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Commit the block's episodes when it ends, and start no timer: an interpreter that is exiting cannot."""
        self._together = True
        try:
            yield
        finally:
            self._together = False
            self.flush()

    def flush(self, *more: Entry, always: bool = False) -> None:
        """Commit all that waits, and evict. With `always`, look at the store even if nothing does."""
        with self._lock:
            if not (entries := [*self._waiting, *more]) and not always:
                return
            began = time.monotonic()
            self._check_store()
            with changing(self._folder, self._catalog) as change:
                fresh = self._renumbered(change, entries)
                change.agree(self._signature)
                for task in list(self.tasks):
                    change.task(task)
                for entry in fresh:
                    change.add(entry.draft, entry.id)
                change.arrays.next_id = self._next_id
                if self.room < math.inf:
                    steps = self.room - sum(entry.draft.length for entry in fresh)
                    evict(change, self.run, steps, self.lowest_id())
            self._known = _state(change.arrays)
            self._reserved -= {entry.id for entry in entries}
            self._waiting, self._size, self._due = [], 0, math.inf
            self._file.close()
            self._credit -= time.monotonic() - began

    def make_room(self) -> None:
        """Free the evicted rows that lie behind episodes which are not the run's."""
        with self._lock:
            with changing(self._folder, self._catalog) as change:
                move_others_back(change, self.run)
            self.flush(always=True)  # It takes note of the change, as of anyone else's.

    def _check_store(self) -> None:
        if not self.has_its_store():
            raise FormatError(f"{self._folder.path} was moved, deleted or replaced under its buffer; open a new buffer")

    def _renumbered(self, change: Change, entries: list[Entry]) -> list[Entry]:
        """Return the entries that are not in the store yet, under ids that are free."""
        if (now := _state(change.base.commit)) != self._known:
            self.foreign, entries = True, _unstored(change, entries)
            if now[:2] != self._known[:2]:
                self.void = self._next_id = max(self._next_id, now[1])
                self._reserved.clear()
        for entry in entries:
            if entry.id < self.void:
                entry.id = self.reserve()
        return entries

    def _write(self, entry: Entry) -> None:
        draft = entry.draft
        draft.parts = list(draft.parts)
        pieces = [[as_bytes(rows)] if isinstance(rows, np.ndarray) else rows for _, rows in draft.parts]
        header = {name: getattr(draft, name) for name in _LABELS}
        header |= {"id": entry.id, "room": self.room, "parts": [(array, len(rows)) for array, rows in draft.parts]}
        data = frame_of([json.dumps(header).encode(), *(chunk or b"" for part in pieces for chunk in part)])
        with files.explained(f"write to {self._folder.path}", "the episode is still open; end it again"):
            if not self._size:
                start = {"signature": self._fields, "next_id": self._known[1], "void": self.void}
                data = frame_of([json.dumps(start).encode()]) + data
                self._begin()
            files.write(self._path, [(self._size, data)])
        self._waiting.append(entry)
        self._size += len(data)

    def _begin(self) -> None:
        self._check_store()
        self._file.close()
        files.make_folder(self._folder.locate(JOURNALS))
        self._path = self._folder.locate(f"{JOURNALS}/{time.time_ns()}-{secrets.token_hex(4)}")
        self._file.callback(_remove, self._path)
        self._file.enter_context(locks.locked(f"{self._path}.lock"))
        if not self._together:
            # It is no daemon, so a program that ends without `close` waits for it.
            timer = threading.Timer(self._within, self._flush_quietly)
            timer.daemon = False
            timer.start()
            self._file.callback(timer.cancel)
        self._file.enter_context(held_back.registered(self._folder, self._flush_quietly))
        self._due = time.monotonic() + self._within

    def _flush_quietly(self) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(EpisodeStoreError):  # Being overdue, the next episode tries again, and raises.
                self.flush()

    def _recover(self) -> None:
        """Commit what other buffers have journaled, and remove the journals of those that are gone."""
        root = self._folder.locate(JOURNALS)
        names = sorted(os.listdir(root)) if os.path.isdir(root) else []
        for path in (os.path.join(root, name) for name in names if not name.endswith(".lock")):
            with changing(self._folder, self._catalog) as change, locks.locked(f"{path}.lock", wait=False) as gone:
                self._replay(change, path)
            if gone:
                _remove(path)

    def _replay(self, change: Change, path: str) -> None:
        try:
            with open(path, "rb") as file:
                frames = list(read_frames(file))
        except FileNotFoundError:
            return
        if not frames:
            return
        start, now = json.loads(bytes(frames[0][0])), change.base.commit
        if start["signature"] != json.loads(json.dumps(self._fields)):
            raise SignatureError(
                f"{path} holds episodes from before the store's fields were changed; undo that change, "
                "or delete the file to give them up"
            )
        entries = _unstored(change, [self._entry(frame) for frame in frames[1:]])
        if entries:
            change.arrays.next_id = max(now.next_id, *(entry.id + 1 for entry in entries))
            for entry in entries:
                free = start["next_id"] == now.next_id and entry.id >= max(now.first_id, start["void"])
                change.add(entry.draft, entry.id if free else None)
            room = json.loads(bytes(frames[-1][0]))["room"] - sum(entry.draft.length for entry in entries)
            number = int(run_numbers(np.array(entries[0].draft.origin)))
            if number >= 0:  # The episodes of version 1.0.0 have no mark.
                evict(change, Run(number), room, min(now.next_id, *(entry.id for entry in entries)))

    def _entry(self, frame: list[memoryview]) -> Entry:
        pieces = iter(frame)
        header, arrays = json.loads(bytes(next(pieces))), payload_arrays(self._signature)
        parts: list[Part] = []
        for array, count in header["parts"]:
            field = arrays[array]
            if field.codec == "raw":
                parts.append((array, np.frombuffer(next(pieces), field.dtype).reshape(count, *field.shape)))
            else:
                parts.append((array, [next(pieces) for _ in range(count)]))
        return Entry(header["id"], Draft(self._signature, parts, **{name: header[name] for name in _LABELS}))


def recover(folder: Folder) -> None:
    """Commit the episodes that buffers which were killed had journaled."""
    Journal(folder, read_commit(folder).signature, 0, SHARED)


def _state(commit: Commit | Transaction) -> tuple[int, int, dict[str, Layout]]:
    return commit.first_id, commit.next_id, commit.arrays


def _unstored(change: Change, entries: list[Entry]) -> list[Entry]:
    """Entries are committed in order, so all up to the last one in the store were, even if since evicted."""
    found = np.isin([entry.draft.origin for entry in entries], change.base.history[:, table.ORIGIN])
    return entries[np.flatnonzero(found).max(initial=-1) + 1 :]


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # A journal that stays does no harm: its episodes are recognised.
        files.unlink(path)
        files.unlink(f"{path}.lock")
