"""The page's questions, answered from the store's latest commit, or from one version."""

import functools
import re
import threading
import zlib
from collections.abc import Callable, Mapping

from episodestore.aliases import Json
from episodestore.errors import NotFoundError, StaleSnapshotError, UsageError
from episodestore.inspect.shell import why_no_commands
from episodestore.inspect.summary import summarize
from episodestore.inspect.versions import from_history, is_past
from episodestore.io.retry import retried
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import read_commit
from episodestore.storage.history import History
from episodestore.storage.selection import Selection
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of
from episodestore.viewer import player, plots, window
from episodestore.viewer.columns import Columns
from episodestore.viewer.commands import Command, edit_commands
from episodestore.viewer.frames import Frames, Picture
from episodestore.viewer.listing import Listing, Order

_MOST_TASKS = 200
_MOST_ROWS = 500
_ATTEMPTS = 6


class Reads:
    """Answers for many threads at once.

    `select` narrows the store. It is applied again to each new commit, so new episodes that fit it appear. With `at`,
    the store is that version or tag, and stays so.
    """

    def __init__(
        self, store: Store, select: Callable[[Store], Store] = lambda store: store, at: str | None = None
    ) -> None:
        self._select = select
        self._at = at
        self._lock = threading.Lock()
        self._state = _State(select(store), selection_of(store).snapshot.commit, previous=None)

    def answer(self, path: str, query: Mapping[str, str]) -> Json | Picture:
        """Answer a request. Only /api/store, which the page polls, and rows that are gone, lead to a new commit."""
        if path == "/api/store":
            self._refresh()

        def attempt() -> Json | Picture:
            try:
                return self._state.answer(path, _Query(query))
            except StaleSnapshotError:
                self._refresh()
                raise

        return retried(attempt, on=StaleSnapshotError, attempts=_ATTEMPTS)

    def _refresh(self) -> None:
        with self._lock:
            snapshot = self._state.episodes.snapshot
            if read_commit(snapshot.folder).to_bytes() != self._state.commit:
                self._state = from_history(snapshot.folder, self._next_state)

    def _next_state(self, history: History) -> "_State":
        """An earlier version is opened anew too, since a compaction moves its rows."""
        episodes = Selection(history.head) if self._at is None else history.selection(self._at)
        return _State(self._select(Store(episodes)), history.head.commit, previous=self._state)


class _Query:
    """A request's parameters."""

    def __init__(self, parameters: Mapping[str, str]) -> None:
        self.parameters = parameters

    def text(self, name: str, default: str = "") -> str:
        return self.parameters.get(name, default)

    def number(self, name: str) -> int:
        text = self.text(name)
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise UsageError(f"{name} must be a whole number, got {text!r:.60}")
        return int(text)

    def seconds(self, name: str) -> float:
        text = self.text(name)
        if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]{1,9})?", text):
            raise UsageError(f"{name} must be a number of seconds, got {text!r:.60}")
        return float(text)

    def order(self) -> Order:
        return Order(filter=self.text("filter"), sort=self.text("sort", "id"))


class _State:
    """The selected episodes of one commit, and what has been worked out about them. `head` is the latest commit."""

    def __init__(self, store: Store, head: Commit, previous: "_State | None") -> None:
        self.episodes = selection_of(store)
        self.commit = head.to_bytes()
        self.columns: Columns = Columns(self.episodes, previous.columns if previous else None)
        self._store = store
        self._listing = Listing(store, self.columns)
        self._frames = Frames(store.signature)

    def answer(self, path: str, query: _Query) -> Json | Picture:
        match path:
            case "/api/store":
                return self._overview
            case "/api/rows":
                count = min(query.number("count"), _MOST_ROWS)
                return self._listing.rows(query.order(), first=query.number("first"), count=count)
            case "/api/place":
                return self._listing.place(query.order(), query.number("id"))
            case "/api/ids":
                return self._listing.runs(query.text("filter"))
            case "/api/episode":
                return player.outline(self._episode(query), self._frames)
            case "/api/cover":
                return self._frames.thumbnail(self._episode(query))
            case "/api/series":
                return self._series(query)
            case "/api/step":
                return self._step(query)
            case "/api/commands":
                return self._commands(query)
        raise NotFoundError(f"the viewer has no page {path!r:.60}; open /")

    def _commands(self, query: _Query) -> dict[str, Command]:
        if is_past(self.episodes.snapshot):
            raise UsageError(why_no_commands(self._store.version))
        return edit_commands(self._store.path, task=query.text("task"), attrs=query.text("set"))

    def _episode(self, query: _Query) -> Episode:
        return self._store.by_id(query.number("id"))

    def _series(self, query: _Query) -> dict[str, Json]:
        episode = self._episode(query)
        name = query.text("field")
        first = query.number("first")
        if "from" in query.parameters:
            return plots.series_by_time(episode, name, query.seconds("from"), query.seconds("until"), first)
        return plots.series(episode, name, range(query.number("start"), query.number("stop")), first)

    def _step(self, query: _Query) -> dict[str, Json]:
        episode = self._episode(query)
        step = query.number("step")
        answer = player.moment(episode, step, self._frames)
        if "window" in query.parameters:
            pad = query.text("pad", "edge")
            answer["window"] = window.sample(episode, step, query.text("window"), pad, self._frames)
        return answer

    @functools.cached_property
    def _overview(self) -> dict[str, Json]:
        summary = summarize(self._store, most_tasks=_MOST_TASKS)
        return {
            "path": summary.path,
            "version": zlib.crc32(self.commit),
            "earlier_version": self._store.version if is_past(self.episodes.snapshot) else None,
            "selected": self.episodes.chosen is not None,
            "remote": self.episodes.snapshot.folder.remote,
            "episodes": summary.episodes,
            "steps": summary.steps,
            "bytes": summary.bytes,
            "duration": vars(summary.duration) if summary.duration else None,
            "num_tasks": summary.num_tasks,
            "tasks": [size.task for size in summary.tasks],
            "longest": summary.lengths.max if summary.lengths else 0,
            "last_id": self._store[-1].id if len(self._store) else 0,
            "columns": self._listing.attr_names(),
            "cover": self._frames.cover,
            "window": window.suggestion(self._store.signature),
        }
