"""Running the doctor and the scores beside the viewer, and again when the episodes change.

They run in a process of low priority. In a thread they would hold up every request, and they must not slow a recorder.
"""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import zlib
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple

from episodestore.aliases import Array
from episodestore.errors import EpisodeStoreError, StaleSnapshotError
from episodestore.inspect.doctor.report import ReportedFinding, examine
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.scoring import scores
from episodestore.storage.names import ABOUT
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, selection_of

#: After a run, the next waits this many times as long as it took, which bounds their share of a growing store's disk.
_REST = 2
_NICENESS = 10


class Results(NamedTuple):
    """What is known of the episodes that had these `ids` and `digests`. `findings` is None until the doctor is done."""

    ids: Array
    digests: Array
    scores: dict[str, Array]
    findings: list[ReportedFinding] | None


class Checkup:
    """Nothing runs until `start`.

    Attributes:
        results: The latest, or None.
        error: Why the last run failed, if it did.
    """

    def __init__(self) -> None:
        self.results: Results | None = None
        self.error: str | None = None
        self._followed: Store | None = None
        self._wanted: Store | None = None
        self._content: int | None = None
        self._is_busy = False
        self._is_closed = False
        self._changed = threading.Condition()
        self._worker: multiprocessing.process.BaseProcess | None = None

    @property
    def status(self) -> Literal["off", "running", "done"]:
        with self._changed:
            if self._worker is None:
                return "off"
            return "running" if self._is_busy or self._wanted is not None else "done"

    def follow(self, store: Store) -> None:
        """Have this state of the store examined next, unless only attrs have changed."""
        if store is self._followed:
            return
        self._followed = store
        content = _content_of(selection_of(store))
        with self._changed:
            if content != self._content:
                self._content = content
                self._wanted = store
                self._changed.notify()

    def start(self) -> None:
        with self._changed:
            if self._worker is not None or self._is_closed:
                return
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self._worker = context.Process(target=_work, args=[theirs], daemon=True)
            self._worker.start()
            theirs.close()
            threading.Thread(target=self._supervise, args=[ours], daemon=True).start()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        if self._worker is not None:
            self._worker.kill()
            self._worker.join()

    def _supervise(self, worker: Connection) -> None:
        with worker:
            while (store := self._next()) is not None:
                began = time.monotonic()
                try:
                    self._run(worker, store)
                except (EOFError, OSError):
                    self.error = "the checks stopped; `episodestore doctor` shows why"
                with self._changed:
                    self._is_busy = False
                    self._changed.wait_for(lambda: self._is_closed, _REST * (time.monotonic() - began))

    def _next(self) -> Store | None:
        with self._changed:
            self._changed.wait_for(lambda: self._wanted is not None or self._is_closed)
            store, self._wanted = self._wanted, None
            self._is_busy = True
            return None if self._is_closed else store

    def _run(self, worker: Connection, store: Store) -> None:
        """The first run shows its results as they come. A later one replaces them all at once."""
        is_first = self.results is None
        worker.send(store)
        latest = None
        while isinstance(message := worker.recv(), Results):
            latest = message
            if is_first:
                self.results = latest
        if isinstance(message, StaleSnapshotError):
            return  # A compaction came in between, and `follow` gets the store after it.
        self.results = latest or self.results
        self.error = message and str(message)


def _content_of(episodes: Selection) -> int:
    """Return a checksum of what the checks go by: the episodes, the store's attrs, and which arrays hold them."""
    arrays = episodes.snapshot.commit.arrays
    about = arrays[ABOUT].stop if ABOUT in arrays else 0
    crc = zlib.crc32(repr((about, episodes.signature, [layout.uid for layout in arrays.values()])).encode())
    for name in ("id", "digest", "task", "ending"):
        crc = zlib.crc32(episodes.column(name).tobytes(), crc)
    return crc


def _work(viewer: Connection) -> None:
    """For each store that comes, send ever fuller results, and then None or the error that ended them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the viewer too, which ends this process.
    os.nice(_NICENESS)
    threading.Thread(target=_end_with_the_viewer, daemon=True).start()
    memo: dict[Any, Any] = {}
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            store = viewer.recv()
            try:
                for results in _stages(store, memo):
                    viewer.send(results)
            except EpisodeStoreError as error:
                viewer.send(error)
            else:
                viewer.send(None)


def _end_with_the_viewer() -> None:
    """One that is killed cannot end this process, which might otherwise read on for an hour."""
    viewer = multiprocessing.parent_process()
    assert viewer is not None
    viewer.join()
    os._exit(0)


def _stages(store: Store, memo: dict[Any, Any]) -> Iterator[Results]:
    """The scores that need no frames come first, since they are quick."""
    episodes = selection_of(store)
    quick = scores(store, [name for name, score in SCORES.items() if not score.reads_frames], memo=memo)
    results = Results(ids=episodes.column("id"), digests=episodes.column("digest"), scores=quick, findings=None)
    yield results
    results = results._replace(findings=examine(store, memo=memo).findings)
    yield results
    slow = scores(store, [name for name in SCORES if name not in quick], memo=memo)
    yield results._replace(scores=quick | slow)
