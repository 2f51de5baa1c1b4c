"""A store's versions and tags, as `log` and `tag` list them. The attributes of these records are their JSON's keys."""

import contextlib
import dataclasses
import datetime
from collections.abc import Callable, Iterator
from typing import TypeVar

from episodestore.errors import CorruptStoreError, StaleSnapshotError
from episodestore.io.folder import Folder
from episodestore.io.retry import retried
from episodestore.storage import held_back
from episodestore.storage.commit_file import read_commit
from episodestore.storage.history import History
from episodestore.storage.names import VERSIONS
from episodestore.storage.snapshot import ATTEMPTS, Snapshot
from episodestore.storage.space import history_bytes
from episodestore.storage.versions import Entry, with_standing

T = TypeVar("T")


@dataclasses.dataclass
class LogRow:
    version: int
    time: str | None
    summary: str
    tags: list[str]
    is_edit: bool
    #: Whether a later undo, which itself stands, has taken the edit back.
    undone: bool


@dataclasses.dataclass
class TagRow:
    name: str
    version: int
    time: str | None
    #: How many a view has. None for a whole version.
    episodes: int | None


@dataclasses.dataclass
class HistorySummary:
    """What `info` says of the history, which is the same whichever version it shows."""

    current_version: int
    tags: list[TagRow]
    #: What only earlier versions hold. None if a file that would tell is missing, which is for `verify` to report.
    history_bytes: int | None


def summarize_history(snapshot: Snapshot) -> HistorySummary:
    """Summarise the history of the store that this is a version of. No payload is read."""
    if is_past(snapshot):
        return from_history(snapshot.folder, _summary)
    return _summary(History(snapshot))


def _summary(history: History) -> HistorySummary:
    size = None
    with contextlib.suppress(CorruptStoreError):
        size = history_bytes(history.head)
    return HistorySummary(current_version=history.head.commit.version, tags=tag_rows(history), history_bytes=size)


def from_history(folder: Folder, read: Callable[[History], T]) -> T:
    """Return what `read` makes of the history, trying again if a compaction gets in between."""
    held_back.commit(folder)

    def attempt() -> T:
        return read(History(Snapshot(folder, read_commit(folder))))

    return retried(attempt, on=StaleSnapshotError, attempts=ATTEMPTS)


def is_past(snapshot: Snapshot) -> bool:
    """Say whether this was opened as an earlier version than the current one. Those carry no history."""
    return snapshot.commit.format > 1 and VERSIONS not in snapshot.commit.arrays


def log_rows(history: History) -> Iterator[LogRow]:
    """Yield the versions, newest first. They are read as they are asked for."""
    tags: dict[int, list[str]] = {}
    for name, tag in history.tags.items():
        tags.setdefault(tag.version, []).append(name)
    for entry, stands in with_standing(reversed(history)):
        yield LogRow(
            version=entry.version,
            time=_time(entry),
            summary=entry.summary,
            tags=tags.get(entry.version, []),
            is_edit=bool(entry.edit),
            undone=bool(entry.edit) and not stands,
        )


def tag_rows(history: History) -> list[TagRow]:
    """Return the tags, those of the newest version first."""
    rows = [tag_row(name, history.tagged(tag)) for name, tag in history.tags.items()]
    return sorted(rows, key=lambda row: -row.version)


def tag_row(name: str, entry: Entry) -> TagRow:
    episodes = None if entry.ids is None else sum(stop - first for first, stop in entry.ids)
    return TagRow(name=name, version=entry.version, time=_time(entry), episodes=episodes)


def _time(entry: Entry) -> str | None:
    if not entry.time:
        return None
    return datetime.datetime.fromtimestamp(entry.time, datetime.UTC).isoformat(timespec="seconds")
