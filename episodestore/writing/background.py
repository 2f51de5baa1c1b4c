"""Episodes that have ended with `wait=False`. One thread commits them, in order."""

import collections
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from typing import NamedTuple

from episodestore.io.folder import Folder
from episodestore.storage import held_back


class _Job(NamedTuple):
    commit: Callable[[], None]
    key: str | None


class BackgroundCommits:
    """The thread lives only while there is work, and is no daemon: a program that ends without closing waits for it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        #: The first is being committed.
        self._jobs: collections.deque[_Job] = collections.deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._failures: list[Exception] = []

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def keys(self) -> list[str | None]:
        with self._changed:
            return [job.key for job in self._jobs]

    def start(self, commit: Callable[[], None], key: str | None) -> None:
        with self._changed:
            self._jobs.append(_Job(commit, key))
            if self._thread is None or not self._thread.is_alive():
                started = threading.Event()
                self._thread = threading.Thread(target=self._work, args=[started], name="episodestore-commits")
                self._thread.daemon = False
                self._thread.start()
                started.wait()

    def wait(self) -> None:
        """Return once every job so far is done. In a forked child, whose parent does them, that is at once."""
        thread = self._thread
        if thread is not None and thread.is_alive():
            with self._changed:
                last = self._jobs[-1] if self._jobs else None
                self._changed.wait_for(lambda: last not in self._jobs)

    def check(self) -> None:
        """Raise, once, the error of a commit that has failed."""
        if self._failures:
            raise self._failures.pop(0)

    def _work(self, started: threading.Event) -> None:
        # A function of its own, since the next thread may register before this one has left.
        with held_back.registered(self._folder, functools.partial(self.wait)):
            started.set()
            while self._next():
                pass

    def _next(self) -> bool:
        """Do the first job, and say whether there is another."""
        try:
            self._jobs[0].commit()
        except Exception as error:
            self._failures.append(error)
            with contextlib.suppress(Warning):  # The program may never call its writer again.
                warnings.warn("\n".join([str(error), *getattr(error, "__notes__", ())]), stacklevel=1)
        with self._changed:
            self._jobs.popleft()
            self._changed.notify_all()
            if not self._jobs:
                self._thread = None
            return bool(self._jobs)
