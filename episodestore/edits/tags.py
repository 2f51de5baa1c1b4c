"""Naming versions, which keeps them for good. A tag is no edit, and makes no version."""

import os

from episodestore.errors import UsageError
from episodestore.storage.commit import Tag
from episodestore.storage.history import History
from episodestore.storage.names import TAGGED
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.transaction import Transaction
from episodestore.storage.versions import Entry
from episodestore.wording import runs_of

MAX_NAME = 200


def check_name(name: object) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable() or name != name.strip():
        raise UsageError(
            f"a tag's name is 1 to {MAX_NAME} printable characters with no space at either end, got {name!r:.60}"
        )
    if name.lstrip("+-").isdecimal():
        raise UsageError(f"the tag {name!r} would be read as a version's number; add a letter, as in 'v{name}'")


def tag(arrays: Transaction, name: str, episodes: Selection | None) -> int:
    """Name the version of these episodes, or else the current one, and return its number."""
    check_name(name)
    history = History(arrays.base)
    entry = _entry_of(history, Selection(arrays.base) if episodes is None else episodes)
    if name in history.tags:
        old = history.tagged(history.tags[name])
        if old.to_text() != entry.to_text():
            what = "other episodes of " if old.version == entry.version else ""
            raise UsageError(
                f"the tag {name!r} already names {what}version {old.version}; choose another name, or untag it first"
            )
        return entry.version
    arrays.migrate()
    row = arrays.text(TAGGED, entry.to_text())
    arrays.tags += (Tag(name=name, version=entry.version, row=row),)
    return entry.version


def _entry_of(history: History, episodes: Selection) -> Entry:
    head = history.head
    source = episodes.snapshot
    is_here = not source.folder.remote and os.path.realpath(source.folder.path) == os.path.realpath(head.folder.path)
    if not is_here or source.commit.store_id not in (0, head.commit.store_id):
        raise UsageError(f"a tag of {head.folder.path} takes a view of that store, got one of {source.folder.path}")
    if source.resized:
        raise UsageError("a tag names episodes, and would not keep their new size; tag the view before you resize it")
    entry = history.entry(source.commit.version)
    if episodes.chosen is None:
        return entry
    segments = (episodes.name, episodes.starts()) if isinstance(episodes, SegmentSelection) else None
    return entry._replace(ids=runs_of(set(episodes.column("id").tolist())), segments=segments)


def untag(arrays: Transaction, name: str) -> int:
    """Remove a name, and return the version that had it."""
    history = History(arrays.base)
    if not isinstance(name, str) or name not in history.tags:
        raise history.missing(str(name))
    arrays.tags = tuple(tag._replace(name=None) if tag.name == name else tag for tag in arrays.tags)
    return history.tags[name].version
