"""Reading a store's history: which versions it has, and the store as of each."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from episodestore.errors import NotFoundError, UsageError
from episodestore.storage.commit import Commit, Tag
from episodestore.storage.names import COMMIT, SCHEMAS, TAGGED, VERSIONS, all_arrays, payload_arrays
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.versions import Entry, Schema, entry_for
from episodestore.wording import listing

T = TypeVar("T")

_ENTRIES_AT_ONCE = 256


class History:
    """The versions that the snapshot `head` knows: a run of recent ones that ends with its own, and tagged ones."""

    def __init__(self, head: Snapshot) -> None:
        self.head = head
        layout = head.commit.arrays.get(VERSIONS)
        count = layout.stop - layout.start if layout else 1
        self.recent = range(head.commit.version + 1 - count, head.commit.version + 1)
        self.tags = {tag.name: tag for tag in head.commit.tags if tag.name is not None}
        self._schemas: dict[int, Schema] = {}

    def __contains__(self, version: int) -> bool:
        return version in self.recent or any(tag.version == version for tag in self.head.commit.tags)

    def __iter__(self) -> Iterator[Entry]:
        """Yield every version's entry, oldest first."""
        yield from map(self.entry, self._older())
        for at in range(0, len(self.recent), _ENTRIES_AT_ONCE):
            yield from self._recent_entries(self.recent[at : at + _ENTRIES_AT_ONCE])

    def __reversed__(self) -> Iterator[Entry]:
        for stop in range(len(self.recent), 0, -_ENTRIES_AT_ONCE):
            yield from reversed(self._recent_entries(self.recent[max(0, stop - _ENTRIES_AT_ONCE) : stop]))
        yield from map(self.entry, reversed(self._older()))

    def _older(self) -> list[int]:
        return sorted({tag.version for tag in self.head.commit.tags if tag.version not in self.recent})

    def _recent_entries(self, versions: range) -> list[Entry]:
        if self.head.commit.format == 1:
            return [entry_before_history(self.head)]
        first_row = self.head.commit.arrays[VERSIONS].stop - self.recent.stop + versions.start
        return self._read(VERSIONS, first_row, len(versions), Entry.from_text)

    def _read(self, array: str, first_row: int, count: int, parse: Callable[[str], T]) -> list[T]:
        if not 0 <= first_row <= self.head.commit.arrays[array].stop - count:
            raise self.head.corrupt(f"the history points outside {array}")
        texts = self.head.texts(array, first_row, first_row + count)
        try:
            return [parse(text) for text in texts]
        except (ValueError, TypeError, LookupError) as error:
            raise self.head.corrupt(f"{array} is damaged ({error})") from None

    def entry(self, at: int | str) -> Entry:
        """Return the entry of a version, by its number or a tag. Only a tag's can be of a view."""
        at = _plain(at)
        if isinstance(at, str) and at in self.tags:
            return self.tagged(self.tags[at])
        if isinstance(at, int) and at in self.recent:
            return self._recent_entries(range(at, at + 1))[0]
        for tag in self.head.commit.tags:
            if tag.version == at:
                return self.tagged(tag)._replace(ids=None, segments=None)
        raise self.missing(at)

    def tagged(self, tag: Tag) -> Entry:
        return self._read(TAGGED, tag.row, 1, Entry.from_text)[0]

    def missing(self, at: int | str) -> NotFoundError:
        """Return the error for a version or a tag that is not there, which lists those that are."""
        path = self.head.folder.path
        if isinstance(at, str):
            problem = f"{path} has no tag {at!r}"
        elif 0 < at < self.recent.start:
            problem = f"{path} no longer has version {at}, which was compacted away or evicted"
        else:
            problem = f"{path} has no version {at}"
        recent = f"{self.recent.start} to {self.recent[-1]}" if len(self.recent) > 1 else str(self.recent.start)
        older = f"{listing(self._older())} and " if self._older() else ""
        return NotFoundError(f"{problem}; its versions are {older}{recent}, and its tags are {listing(self.tags)}")

    def schema(self, entry: Entry) -> Schema:
        if self.head.commit.format == 1:
            return Schema.of(self.head.commit)
        if entry.schema not in self._schemas:
            self._schemas[entry.schema] = self._read(SCHEMAS, entry.schema, 1, Schema.from_text)[0]
        return self._schemas[entry.schema]

    def commit(self, entry: Entry) -> Commit:
        """Return a commit that reads this version from the arrays as they are now."""
        head = self.head.commit
        schema = self.schema(entry)
        names = head.names_by_uid()
        payload = payload_arrays(schema.signature)
        arrays = {}
        for (name, field), (start, stop) in zip(all_arrays(schema.signature).items(), entry.rows):
            layout = head.arrays.get(names.get(schema.uids[name], ""))
            if layout is None or not 0 <= start <= stop <= layout.stop:
                raise self.head.corrupt(f"version {entry.version} needs rows of {name} that the store lacks")
            layout = dataclasses.replace(layout, field=field)
            arrays[name] = layout.covering(start, stop) if name in payload else layout.as_of(start, stop)
        return dataclasses.replace(
            head,
            signature=schema.signature,
            arrays=arrays,
            first_id=entry.first_id,
            next_id=entry.next_id,
            version=entry.version,
            labels=schema.labels,
            tags=(),
        )

    def snapshot(self, entry: Entry) -> Snapshot:
        """Return the whole store as of a version."""
        if entry.version == self.head.commit.version:
            return self.head
        return Snapshot(self.head.folder, self.commit(entry))

    def selection(self, at: int | str) -> Selection:
        """Return the episodes of a version, or of a tag, which may be a view."""
        entry = self.entry(at)
        everything = Selection(self.snapshot(entry))
        if entry.segments is not None:
            name, starts = entry.segments
            return SegmentSelection.of(everything, name).starting_at(starts)
        if entry.ids is None:
            return everything
        edges = np.array(entry.ids, np.int64).reshape(-1)
        is_inside = edges.searchsorted(everything.column("id"), "right") % 2 == 1
        return everything.subset(np.flatnonzero(is_inside))


def _plain(at: object) -> int | str:
    """Return a version's number or a tag's name. A name is never a number, so digits are one."""
    if isinstance(at, str):
        return int(at) if at.isascii() and at.isdecimal() and len(at) < 20 else at
    if isinstance(at, bool) or not isinstance(at, int | np.integer):
        raise UsageError(f"a version is a whole number or a tag's name, got {at!r:.60}")
    return int(at)


def entry_before_history(snapshot: Snapshot) -> Entry:
    """Return the entry of the one version that a store of format 1 has."""
    written = 0.0
    if not snapshot.folder.remote:
        with contextlib.suppress(OSError):
            written = os.path.getmtime(snapshot.folder.locate(COMMIT))
    return entry_for(snapshot.commit, schema=0, time=written, summary="as written in format 1")
