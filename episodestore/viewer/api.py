"""The page's questions, answered from the store's latest commit."""

import dataclasses
import functools
import re
import threading
import zlib
from collections.abc import Callable
from typing import Any

from episodestore.errors import NotFoundError, StaleSnapshotError, UsageError
from episodestore.fields.rates import rate_of
from episodestore.inspect.shell import editable, quote
from episodestore.inspect.summary import summarize
from episodestore.storage.commit import read_commit
from episodestore.store.store import Store
from episodestore.viewer import player, window
from episodestore.viewer.frames import Frames
from episodestore.viewer.listing import Listing, words

_MOST_TASKS, _MOST_ROWS, _ATTEMPTS = 200, 500, 5


class _State:
    """The selected episodes of one commit, and what has been worked out about them."""

    def __init__(self, store: Store, previous: "_State | None") -> None:
        self.store, self.commit = store, store._snapshot.commit.to_bytes()
        self.listing: Listing = Listing(store, previous.listing if previous else None)
        self.frames = Frames(store)

    @functools.cached_property
    def overview(self) -> dict[str, Any]:
        summary = dataclasses.asdict(summarize(self.store, most_tasks=_MOST_TASKS))
        return {name: summary[name] for name in ("path", "episodes", "steps", "bytes", "num_tasks")} | {
            "version": zlib.crc32(self.commit),
            "selected": self.store._chosen is not None,
            "remote": self.store._snapshot.folder.remote,
            "duration": summary["duration"],
            "tasks": [entry["task"] for entry in summary["tasks"]],
            "longest": summary["lengths"]["max"] if summary["lengths"] else 0,
            "last_id": self.store[-1].id if len(self.store) else 0,
            "columns": self.listing.attr_names(),
            "cover": self.frames.cover,
            "window": window.suggestion(self.store.signature),
        }


class Api:
    """`select` narrows the store. It is applied again to each new commit, so new episodes that fit it appear."""

    def __init__(self, store: Store, select: Callable[[Store], Store] = lambda store: store) -> None:
        self._select, self._lock = select, threading.Lock()
        self._state = _State(select(store), None)

    def answer(self, path: str, query: dict[str, str]) -> Any:
        """Return plain values for JSON, or a Picture. Only /api/store, which the page polls, looks for a new commit."""
        state = self._refresh() if path == "/api/store" else self._state
        for _ in range(_ATTEMPTS):
            try:
                return _answer(state, path, query)
            except StaleSnapshotError:
                state = self._refresh()
        return _answer(state, path, query)

    def _refresh(self) -> _State:
        with self._lock:
            snapshot = self._state.store._snapshot
            if read_commit(snapshot.folder).to_bytes() != self._state.commit:
                self._state = _State(self._select(Store(snapshot).refresh()), self._state)
            return self._state


def _answer(state: _State, path: str, query: dict[str, str]) -> Any:
    def number(name: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text := query.get(name, "")):
            raise UsageError(f"{name} must be a whole number, got {text!r:.60}")
        return int(text)

    store, wanted = state.store, (query.get("filter", ""), query.get("sort", "id"))
    match path:
        case "/api/store":
            return state.overview
        case "/api/rows":
            return state.listing.rows(*wanted, number("first"), min(number("count"), _MOST_ROWS))
        case "/api/place":
            return state.listing.place(*wanted, number("id"))
        case "/api/ids":
            return state.listing.runs(wanted[0])
        case "/api/episode":
            episode = store.by_id(number("id"))
            return player.outline(episode, state.frames) | {"fps": rate_of(store.attrs, episode.attrs)}
        case "/api/cover":
            return state.frames.thumbnail(store.by_id(number("id")))
        case "/api/series":
            span = number("start"), number("stop")
            return player.series(store.by_id(number("id")), query.get("field", ""), *span, number("first"))
        case "/api/step":
            episode, step = store.by_id(number("id")), number("step")
            found = player.moment(episode, step, state.frames)
            if "window" in query:
                found["window"] = window.sample(episode, step, query["window"], query.get("pad", "edge"), state.frames)
            return found
        case "/api/commands":
            return _commands(store.path, query.get("task", ""), query.get("set", ""))
    raise NotFoundError(f"the viewer has no page {path!r:.60}; open /")


def _commands(path: str, task: str, attrs: str) -> dict[str, list[str]]:
    """Return each command's text before and after its ids, quoted for the shell."""
    pairs = words(attrs)
    if wrong := [pair for pair in pairs if "=" not in pair[1:]]:
        raise UsageError(f"attributes are NAME=VALUE, got {wrong[0]!r:.60}; put quotes around text with spaces")
    if "\0" in task + attrs:
        raise UsageError("a command cannot hold a NUL character; use Writer.relabel")
    labels = f" --set-task {quote(task)}" * bool(task) + "".join(f" --set {quote(pair)}" for pair in pairs)
    return {
        verb: [f"episodestore {verb} {editable(path)} --ids ", rest]
        for verb, rest in (("delete", ""), ("relabel", labels))
    }
