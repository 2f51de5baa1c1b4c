"""The open episodes of buffers that are never closed: they are stored when the process exits."""

import contextlib
import math
import multiprocessing.util
import os
import threading

from episodestore.errors import EpisodeStoreError
from episodestore.io.folder import Folder
from episodestore.replay.live import LiveBuffer
from episodestore.storage import table
from episodestore.storage.runs import Run
from episodestore.storage.snapshot import Snapshot

#: Each dropped buffer that waits holds memory and mapped files, so opening another stores all but this many.
_MOST_WAITING = 4


class ExitHook:
    """Outlives a buffer that is dropped. It writes nothing then, as the collector may run inside a commit.

    `claim` is closed once the buffer has nothing more to store.
    """

    def __init__(self, live: LiveBuffer, lock: threading.RLock, claim: contextlib.ExitStack) -> None:
        self.place = (os.path.realpath(live.commits.folder.path), live.commits.run)
        self._live = live
        self._lock = lock
        self._claim = claim
        # Unlike atexit's hooks, this one also runs in a process of multiprocessing, and never in a forked copy.
        self._at_exit = multiprocessing.util.Finalize(None, self.store, exitpriority=0)

    def cancel(self) -> None:
        self._at_exit.cancel()
        self._claim.close()

    def buffer_was_dropped(self) -> None:
        if self._live.open.count and self._at_exit.still_active():
            _waiting.append(self)
        else:
            self.cancel()

    def store(self) -> None:
        live = self._live
        with self._lock:
            if live.open.count and live.commits.has_its_store():
                records = Snapshot.latest(live.commits.folder).records
                if records[live.commits.run.owns(records), table.LENGTH].sum() > live.capacity:
                    live.capacity = math.inf  # A buffer with more room has gone on from this run.
                live.end_all()
        self.cancel()


_waiting: list[ExitHook] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiting.clear)


def store_dropped(folder: Folder, run: Run | None) -> None:
    """Store the open episodes of this run's dropped buffers, for a new one that goes on from them."""
    place = (os.path.realpath(folder.path), run)
    hooks = list(_waiting)
    for hook in hooks:
        if hook.place == place or hook not in hooks[-_MOST_WAITING:]:
            # Another thread may have taken it. One that cannot be stored is tried again at the exit, and reported.
            with contextlib.suppress(ValueError, EpisodeStoreError):
                _waiting.remove(hook)
                hook.store()
