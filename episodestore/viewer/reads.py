"""Following the store: each of the page's questions goes to the `State` of the latest commit, or of one version."""

import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Mapping

from episodestore.aliases import Json
from episodestore.errors import StaleSnapshotError
from episodestore.inspect.versions import from_history
from episodestore.io.folder import Folder
from episodestore.io.retry import retried
from episodestore.storage.commit_file import read_commit
from episodestore.storage.history import History
from episodestore.storage.names import CONTROL
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store, selection_of
from episodestore.viewer.arguments import Query
from episodestore.viewer.checkup import Checkup
from episodestore.viewer.frames import Picture
from episodestore.viewer.state import State
from episodestore.viewer.versions import versions

_ATTEMPTS = 6
#: The checks read all of a store. In a bucket, or above this size, they wait until someone asks for them.
_MOST_BYTES_UNASKED = 20e9


def identity_of(snapshot: Snapshot) -> str:
    """Return what tells a store from any other, from its copies, and from one that is later made in its place."""
    return hashlib.sha256(repr((snapshot.folder.path, snapshot.commit.identity)).encode()).hexdigest()[:16]


class Reads:
    """Answers for many threads at once.

    `select` narrows the store. It is applied again to each new commit, so new episodes that fit it appear. With `at`,
    the store is that version or tag, and stays so. With `examine`, the doctor runs unasked where that is cheap.

    Attributes:
        read_only: Why the page cannot edit, or None.
    """

    def __init__(
        self,
        store: Store,
        select: Callable[[Store], Store] = lambda store: store,
        at: str | None = None,
        *,
        read_only: bool = False,
        examine: bool = False,
    ) -> None:
        snapshot = selection_of(store).snapshot
        self.folder = snapshot.folder
        self.read_only = _why_read_only(self.folder, at, read_only)
        self.checkup = Checkup()
        self._select = select
        self._at = at
        self._examines = examine and not self.folder.remote
        self._lock = threading.Lock()
        self._commit = snapshot.commit.to_bytes()
        self._state = State(select(store), None, previous=None)
        #: The one earlier version, or tag, that the page has asked for.
        self._earlier: dict[str, State] = {}
        #: It changes whenever an answer may, which tells the page to ask again.
        self._stamp = secrets.token_hex(8)

    def answer(self, path: str, parameters: Mapping[str, str]) -> Json | Picture:
        """Answer a request. Only /api/store, which the page polls, and rows that are gone, lead to a new commit."""
        query = Query(parameters)

        def attempt() -> Json | Picture:
            try:
                return self._answer(path, query)
            except StaleSnapshotError:
                self._refresh()
                raise

        return retried(attempt, on=StaleSnapshotError, attempts=_ATTEMPTS)

    def close(self) -> None:
        self.checkup.close()

    def _answer(self, path: str, query: Query) -> Json | Picture:
        if path == "/api/store":
            return self._about(query)
        if path == "/api/versions":
            return from_history(self.folder, lambda history: versions(history, query.number("count")))
        return self._state_at(query.text("at")).answer(path, query)

    def _about(self, query: Query) -> dict[str, Json]:
        self._refresh()
        stamp = self._stamp  # Taken first, it is never newer than the answer.
        state = self._state_at(query.text("at"))
        if "examine" in query.parameters or (self._examines and state.totals["bytes"] <= _MOST_BYTES_UNASKED):
            self.checkup.start()
        status = self.checkup.status
        return state.totals | {
            "stamp": stamp,
            "identity": identity_of(state.episodes.snapshot),
            "read_only": self.read_only,
            "checkup": status if self.checkup.results is state.results else "running",
            "checkup_error": self.checkup.error,
        }

    def _refresh(self) -> None:
        with self._lock:
            has_changed = read_commit(self.folder).to_bytes() != self._commit
            results = self.checkup.results
            store = self._state.store
            if has_changed:
                store, self._commit = from_history(self.folder, self._latest)
            if has_changed or results is not self._state.results:
                self._state = State(store, results, previous=self._state)
                self._earlier = {}
                self._stamp = secrets.token_hex(8)
            self.checkup.follow(store)

    def _latest(self, history: History) -> tuple[Store, bytes]:
        """An earlier version is opened anew too, since a compaction moves its rows."""
        episodes = Selection(history.head) if self._at is None else history.selection(self._at)
        return self._select(Store(episodes)), history.head.commit.to_bytes()

    def _state_at(self, at: str) -> State:
        latest = self._state
        if at in ("", str(latest.store.version)):
            return latest
        state = self._earlier.get(at)
        if state is None:
            store = from_history(self.folder, lambda history: self._select(Store(history.selection(at))))
            state = State(store, latest.results, previous=None)
            self._earlier = {at: state}
        return state


def _why_read_only(folder: Folder, at: str | None, is_asked: bool) -> str | None:
    if is_asked:
        return "it was started with --read-only"
    if at is not None:
        return "it was started with --at"
    if folder.remote:
        return "the store is in a bucket; edit the local store, and publish it again"
    if not os.access(folder.locate(CONTROL), os.W_OK):
        return "the store's folder cannot be written"
    return None
