"""What is left of a damaged store's history: the entries and tags that can be read, and the versions they lead to."""

import dataclasses

from episodestore.storage.commit import Tag
from episodestore.storage.history import History, entry_before_history
from episodestore.storage.names import SCHEMAS, TAGGED, VERSIONS, all_arrays
from episodestore.storage.versions import Entry, Schema, entry_for, rows_of
from episodestore.upkeep.damage import Findings
from episodestore.upkeep.shards import ShardScan

#: In the place of a row of SCHEMAS. Any negative number says that a version has the schema of the commit.
AS_COMMITTED = -1


class SalvagedHistory(History):
    """The current version is taken from the commit, so it never depends on the history's arrays.

    Attributes:
        entries: Of each version whose arrays can be found, oldest first.
        views: The entry of each tag that can be read, by its name.
    """

    def __init__(self, shards: ShardScan, findings: Findings) -> None:
        super().__init__(shards.head)
        self._shards = shards
        self._findings = findings
        self._layouts = {layout.uid: layout for layout in self.head.commit.arrays.values()}
        self._usable_schemas: dict[int, bool] = {}
        self._committed_schema = Schema.of(self.head.commit)
        self.versions = sorted({*self.recent, *(tag.version for tag in self.head.commit.tags)})
        self.views: dict[str, Entry] = {}
        stored = self._stored_entries()
        self.entries: list[Entry] = []
        for version in self.versions[:-1]:
            entry = stored.get(version)
            problem = self._problem(entry) if entry else "an entry of the history cannot be read"
            if problem:
                findings.add(problem, [(version, version)])
            elif entry:
                self.entries.append(entry)
        current = stored.get(self.head.commit.version)
        if current:
            self._refuse_other_dtypes(current)
        self.entries.append(self._current(current))

    def schema(self, entry: Entry) -> Schema:
        is_last = entry.schema < 0 or self.head.commit.format == 1 or self._is_lost_and_last(entry.schema)
        return self._committed_schema if is_last else super().schema(entry)

    def _is_lost_and_last(self, row: int) -> bool:
        return row == self.head.commit.arrays[SCHEMAS].stop - 1 and not self._shards.has_text(SCHEMAS, row)

    def _stored_entries(self) -> dict[int, Entry]:
        """Return the entries that can be read, by version. A tag has a second copy of its version's."""
        commit = self.head.commit
        if commit.format == 1:
            return {commit.version: entry_before_history(self.head)}
        found = {tag.version: entry for tag in commit.tags if (entry := self._of_tag(tag))}
        for row, version in enumerate(self.recent, commit.arrays[VERSIONS].start):
            entry = self._read_entry(VERSIONS, row, version)
            if entry:
                found[version] = entry
            elif version in found or version == commit.version:
                self._findings.add(f"the entry of version {version} cannot be read")
        return found

    def _of_tag(self, tag: Tag) -> Entry | None:
        entry = self._read_entry(TAGGED, tag.row, tag.version)
        if entry is None:
            self._findings.add(f"the tag {tag.name or '(removed)'!r} cannot be read", [(tag.version, tag.version)])
            return None
        if tag.name is not None:
            self.views[tag.name] = entry
        return entry._replace(ids=None, segments=None)

    def _read_entry(self, array: str, row: int, version: int) -> Entry | None:
        text = self._shards.text(array, row)
        try:
            entry = Entry.from_text(text or "")
        except (ValueError, TypeError):
            return None
        return entry if entry.version == version else None

    def _refuse_other_dtypes(self, current: Entry) -> None:
        """Raise if the commit and the history disagree on a dtype. No checksum can tell which errs."""
        if self.head.commit.format == 1 or not self._shards.has_text(SCHEMAS, current.schema):
            return
        schema = self.schema(current)
        for array, field in all_arrays(schema.signature).items():
            layout = self._layouts.get(schema.uids[array])
            if layout and layout.field.dtype != field.dtype:
                raise self.head.corrupt(f"the commit calls {array} {layout.field.dtype}, and the history {field.dtype}")

    def _current(self, stored: Entry | None) -> Entry:
        commit = self.head.commit
        if stored is None:
            return entry_for(commit, schema=AS_COMMITTED, time=0, summary="(its entry was lost)")
        return stored._replace(
            schema=AS_COMMITTED, first_id=commit.first_id, next_id=commit.next_id, rows=rows_of(commit)
        )

    def _problem(self, entry: Entry) -> str | None:
        """Say why an earlier version cannot be opened."""
        if not self._shards.has_text(SCHEMAS, entry.schema) and not self._is_lost_and_last(entry.schema):
            return "a list of fields in the history cannot be read"
        schema = self.schema(entry)
        if entry.schema not in self._usable_schemas:
            self._usable_schemas[entry.schema] = self._has_arrays(schema)
        if not self._usable_schemas[entry.schema]:
            return "the history names arrays that the commit lacks"
        for uid, (start, stop) in zip(schema.uids.values(), entry.rows):
            layout = self._layouts[uid]
            first_shard = start // layout.shard_rows
            is_held = first_shard >= layout.shards.start or any(a <= first_shard < b for a, b in layout.held)
            if stop > layout.stop or (start < stop and not is_held):
                return "the history names rows that the commit lacks"
        return None

    def _has_arrays(self, schema: Schema) -> bool:
        """Say whether the commit has each array, in the form that the schema gives it."""
        for array, field in all_arrays(schema.signature).items():
            layout = self._layouts.get(schema.uids[array])
            if layout is None or dataclasses.replace(layout, field=field).stamp(0) != layout.stamp(0):
                return False
        return True
