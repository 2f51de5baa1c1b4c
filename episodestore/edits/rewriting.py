"""Carrying out a compaction: new arrays with only the rows that are needed, and a history that points at them."""

import dataclasses

import numpy as np

from episodestore.aliases import Array
from episodestore.edits.retention import Era, Needs, lasting_axis, span_of
from episodestore.storage import table
from episodestore.storage.commit import Tag
from episodestore.storage.extent import EPISODES, STEPS, axis_of, extent, portions_of
from episodestore.storage.history import History
from episodestore.storage.names import (
    ABOUT,
    ATTRS,
    KEPT,
    KEYS,
    LEDGER,
    SCHEMAS,
    TABLE,
    TAGGED,
    TASKS,
    TEXT,
    VERSIONS,
    all_arrays,
    field_name,
    payload_arrays,
)
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction
from episodestore.storage.versions import Entry, Schema


@dataclasses.dataclass
class Plan:
    """What a compaction keeps, and which arrays it must copy for that."""

    eras: list[Era]
    #: The versions that stay without a tag.
    recent: range
    needs: Needs
    #: The uids of the payload arrays that are copied. The others stay as they are.
    copied: set[int]
    erased_tasks: set[int]

    @property
    def versions(self) -> int:
        return sum(len(era.versions) for era in self.eras)

    @staticmethod
    def erased(task: int) -> str:
        """Return what stands in the place of a task that no version uses any more."""
        return f"(removed task {task})"


def rewrite(arrays: Transaction, history: History, plan: Plan) -> None:
    """Replace the store's arrays. Ids, versions and tags stay, and no version is added."""
    arrays.keeps_version = True
    _check_episodes(plan)
    rewriter = _Rewriter(arrays, history, plan)
    rewriter.copy_payload()
    rewriter.copy_texts()
    rewriter.write_history(rewriter.write_tables())
    # The old files go with the commit, so first see that the new ones can be read.
    new = History(Snapshot(arrays.folder, arrays.state()))
    for era in plan.eras:
        last, _ = era.versions[-1]
        _ = new.snapshot(new.entry(last.version)).records


def _check_episodes(plan: Plan) -> None:
    """Raise unless all that is copied passes its checksum: the copy gets new ones, which would hide any damage."""
    checked: set[tuple[int, int, int]] = set()
    for era in plan.eras:
        snapshot = era.snapshot
        for column, (array, field) in enumerate(payload_arrays(snapshot.signature).items(), table.CHECK):
            uid = snapshot.commit.arrays[array].uid
            for row in era.rows[era.counts] if uid in plan.copied else ():
                record = table.record_from(row, snapshot.portioned)
                rows = (uid, *extent(array, field, record))
                if rows not in checked:
                    snapshot.check_array(array, record, int(row[column]))
                if len(plan.eras) > 1:
                    checked.add(rows)


class _Rewriter:
    """Every array keeps its name. A new one has another uid, so `_names` says which is whose successor."""

    def __init__(self, arrays: Transaction, history: History, plan: Plan) -> None:
        self._arrays = arrays
        self._history = history
        self._head = history.head
        self._plan = plan
        self._needs = plan.needs
        self._task_count = len(self._head.tasks)
        self._names = self._head.commit.names_by_uid()
        used = {uid for era in plan.eras for uid in Schema.of(era.snapshot.commit).uids.values()}
        for uid, name in self._names.items():
            if name.startswith(KEPT) and uid not in used:
                del arrays.arrays[name]

    def _renew(self, name: str, start: int = 0) -> None:
        old = self._head.commit.arrays[name]
        self._arrays.create(name, old.field, start, most_rows=old.shard_rows)

    def copy_payload(self) -> None:
        for uid, name in self._names.items():
            if uid not in self._plan.copied:
                continue
            self._renew(name)
            appender = self._arrays.appender(name)
            rows = self._needs.payload[uid]
            shared = self._needs.shared[self._needs.axes[uid]]
            for (start, stop), new_start in zip(rows.runs(), shared.packed(rows.starts).tolist()):
                appender.skip(new_start - appender.stop)
                for block in self._head.rows_unchecked(name, start, stop):
                    appender.append(block)
        for name in [*payload_arrays(self._head.signature), *self._copied_flags()]:
            # Also those that stay: a field that is only kept can have more per-episode rows than they do.
            axis = self._needs.axes[self._head.commit.arrays[name].uid]
            missing = self._needs.shared[axis].size - self._arrays.stop(name)
            if missing > 0:
                self._arrays.appender(name).skip(missing)

    def _copied_flags(self) -> list[str]:
        """Return the copied arrays that say when a field is missing. Even an episode that lacks it has rows there."""
        uids = set()
        for era in self._plan.eras:
            snapshot = era.snapshot
            for array, field in payload_arrays(snapshot.signature).items():
                if field_name(array) in snapshot.portioned and axis_of(array, field) == STEPS:
                    uids.add(snapshot.commit.arrays[array].uid)
        return [self._names[uid] for uid in sorted(uids & self._plan.copied)]

    def copy_texts(self) -> None:
        head = self._head
        for array, rows in self._needs.texts.items():
            if array in head.commit.arrays:
                self._arrays.create(array, TEXT)
                for start, stop in rows.runs():
                    for text in head.texts(array, start, stop):
                        self._arrays.text(array, text)
        if head.signature:
            self._arrays.create(TASKS, TEXT)
            for row, task in enumerate(head.tasks):
                self._arrays.text(TASKS, Plan.erased(row) if row in self._plan.erased_tasks else task)

    def write_tables(self) -> list[int]:
        """Write each era's records, and return the row at which each starts."""
        arrays = self._arrays
        if not self._head.signature:
            return [0] * len(self._plan.eras)
        firsts = []
        renewed: set[str] = set()
        first = 0
        for era in self._plan.eras:
            firsts.append(first)
            if not era.snapshot.signature:
                continue
            ledger = self._renumbered(era)
            for array, rows in ((TABLE, table.without_checksums(ledger, era.snapshot.portioned)), (LEDGER, ledger)):
                name = self._names[era.snapshot.commit.arrays[array].uid]
                if name not in renewed:
                    self._renew(name, first)
                    renewed.add(name)
                arrays.appender(name).skip(first - arrays.stop(name))
                arrays.appender(name).append(table.seal(rows, first))
            first += len(ledger)
        arrays.retire(TABLE, firsts[-1])
        arrays.retire(LEDGER, firsts[-1])
        return firsts

    def _renumbered(self, era: Era) -> Array:
        needs = self._needs
        rows = np.ascontiguousarray(era.rows).copy()
        for name in era.snapshot.portioned:
            portions = portions_of(era.snapshot.signature, name, rows.T)
            packed = needs.shared[lasting_axis(era.snapshot.commit, name)].packed(portions.start)
            portions.start[:] = np.where(portions.length > 0, packed, 0)
        rows[:, table.START] = needs.shared[STEPS].packed(rows[:, table.START])
        rows[:, table.SLOT] = needs.shared[EPISODES].packed(rows[:, table.SLOT])
        rows[:, table.KEY] = needs.texts[KEYS].packed(rows[:, table.KEY])
        rows[:, table.ATTRS] = needs.texts[ATTRS].packed(rows[:, table.ATTRS])
        return rows

    def write_history(self, firsts: list[int]) -> None:
        arrays = self._arrays
        arrays.start_history()
        schema_rows: dict[int, int] = {}
        entries: dict[int, Entry] = {}
        for era, first in zip(self._plan.eras, firsts):
            for entry, count in era.versions:
                if entry.schema not in schema_rows:
                    schema_rows[entry.schema] = arrays.text(SCHEMAS, self._schema_text(entry))
                rows = self._spans(entry, table_rows=(first, first + count))
                entries[entry.version] = entry._replace(schema=schema_rows[entry.schema], rows=rows)
        for version in self._plan.recent:
            arrays.text(VERSIONS, entries[version].to_text())
        tags = []
        for tag in self._history.tags.values():
            if tag.version in entries:
                old = self._history.tagged(tag)
                entry = entries[tag.version]._replace(ids=old.ids, segments=old.segments)
                tags.append(Tag(name=tag.name, version=tag.version, row=arrays.text(TAGGED, entry.to_text())))
        # A repair can leave a gap, and a version from before that is found only through a tag.
        for version in sorted(entries.keys() - set(self._plan.recent) - {tag.version for tag in tags}):
            tags.append(Tag(name=None, version=version, row=arrays.text(TAGGED, entries[version].to_text())))
        arrays.tags = tuple(tags)

    def _schema_text(self, entry: Entry) -> str:
        schema = self._history.schema(entry)
        uids = {array: self._arrays.arrays[self._names[uid]].uid for array, uid in schema.uids.items()}
        return schema._replace(uids=uids).to_text()

    def _spans(self, entry: Entry, table_rows: tuple[int, int]) -> list[tuple[int, int]]:
        """Return a version's new `rows`. Where only its records say what it has of an array, it gets all of that."""
        schema = self._history.schema(entry)
        about_row = self._needs.texts[ABOUT].packed(np.array(span_of(self._history, entry, ABOUT)[1] - 1))
        exact = {
            TABLE: table_rows,
            LEDGER: table_rows,
            TASKS: (0, min(span_of(self._history, entry, TASKS)[1], self._task_count)),
            ABOUT: (0, int(about_row) + 1),
        }
        return [
            exact.get(array) or (0, self._arrays.stop(self._names[schema.uids[array]]))
            for array in all_arrays(schema.signature)
        ]
