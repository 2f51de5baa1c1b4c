"""A transaction in terms of episodes: appending drafts, and writing records."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.arrays.rows import StoredRows, checksum
from episodestore.errors import SignatureError
from episodestore.fields.compare import differences
from episodestore.fields.field import Field
from episodestore.fields.joining import needs_mixing
from episodestore.fields.signature import Signature
from episodestore.io import threads
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.bundle import Bundle, Checksums
from episodestore.storage.catalog import Catalog
from episodestore.storage.draft import Draft, Earlier, Part, digest_of
from episodestore.storage.extent import EPISODES, STEPS, Axis, axis_of, extent
from episodestore.storage.labels import attrs_to_json
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import ABOUT, ATTRS, KEYS, LEDGER, TABLE, TASKS, all_arrays, payload_arrays
from episodestore.storage.segments import check_label_name, label_names
from episodestore.storage.table import Portion, Record
from episodestore.storage.transaction import Transaction, transaction
from episodestore.storage.versions import Edit, with_added
from episodestore.wording import episodes_named

#: From this size on, rows are written and checksummed on two threads.
_PARALLEL_BYTES = 1 << 20
_MOST_WAITING_RECORDS = 4096
#: An edit starts the table anew once it has this many records for each episode, and this many more.
_RECORDS_PER_EPISODE = 4
_SPARE_RECORDS = 256


class Change:
    """Adds to `arrays`, on top of the snapshot `base`.

    `catalog` knows the tasks and keys of the base; None says that there are none to keep.
    """

    def __init__(self, arrays: Transaction, catalog: Catalog | None) -> None:
        self.arrays = arrays
        self.base = arrays.base
        self._catalog = catalog
        self._stored_tasks: dict[str, int] | None = None
        self._new_tasks: dict[str, int] = {}
        self._new_keys: dict[str, tuple[int, ...]] = {}
        self._waiting_records: list[list[int]] = []
        self._agreed: Signature | None = None
        self._payload: dict[str, Field] = {}
        self._axes: dict[str, Axis] = {}
        self._added_ids: list[int] = []
        self._checked_labels: set[str] = set()

    def begin_edit(self, summary: str, undoes: int = 0, *, partial: bool = False, restores: int | None = None) -> None:
        """Make this change an edit, which `undo` can take back. The summary quotes no task, key, attr or label."""
        self.arrays.edit = Edit(summary=summary, undoes=undoes, partial=partial, restores=restores)

    def agree(self, signature: Signature) -> None:
        """Give a store that has no signature this one, or raise unless it is the store's, less what may be missing."""
        if signature is self._agreed:
            return
        if not self.arrays.signature:
            self.arrays.declare(signature)
        found = differences(self.arrays.signature, signature)
        if found:
            remedy = "give the values as the store has them, and leave the signature out; or write to a new store"
            if needs_mixing(self.arrays.signature, signature):
                remedy += (
                    ". For a rig that has changed, declare a new field with optional=True, and let one of the store's "
                    "be missing with writer.make_optional or `episodestore field optional`"
                )
            raise SignatureError(
                f"the signature does not agree with that of {self.base.folder.path}: {'; '.join(found[:5])}; {remedy}"
            )
        self._agreed = signature
        self._payload = payload_arrays(self.arrays.signature)
        self._axes = {array: axis_of(array, field) for array, field in self._payload.items()}

    def digests(self, key: str) -> tuple[int, ...]:
        """Return the digests that the episode with this key has had. There are none if the key is free."""
        if key in self._new_keys:
            return self._new_keys[key]
        return self._catalog.digests(self.base, key) if self._catalog else ()

    def holder(self, key: str) -> int | None:
        """Return the id of the episode that had this key before this change."""
        return self._catalog.holder(self.base, key) if self._catalog else None

    def claim(self, key: str, digest: int) -> None:
        """Take a key for an episode that is about to be added."""
        self._new_keys[key] = (digest,)

    def task(self, task: str) -> int:
        """Return the task's position, adding it if it is new."""
        if self._stored_tasks is None:
            self._stored_tasks = self._catalog.tasks(self.base) if self._catalog else {}
        if task in self._stored_tasks:
            return self._stored_tasks[task]
        if task not in self._new_tasks:
            self._new_tasks[task] = self.text(TASKS, task)
        return self._new_tasks[task]

    def text(self, array: str, text: str | None) -> int:
        """Append to a text array and return the row, which is -1 for None."""
        for name in label_names(text) if array == ATTRS else ():
            if name not in self._checked_labels:
                check_label_name(self.arrays.signature, name)
                self._checked_labels.add(name)
            if name not in self.arrays.labels:
                self.arrays.labels += (name,)
        return self.arrays.text(array, text)

    def set_about(self, attrs: Attrs) -> None:
        """Make these the store's own attrs."""
        text = attrs_to_json(attrs, "the store")
        if text != attrs_to_json(self.base.about(), "the store"):
            self.text(ABOUT, text or "{}")

    def write(self, array: str, rows: StoredRows, crc: int) -> int:
        """Append rows to an array, and return their checksum, continued from `crc`."""
        appender = self.arrays.appender(array)
        if isinstance(rows, np.ndarray) and rows.nbytes >= _PARALLEL_BYTES:
            result: list[int] = []
            jobs = [lambda: appender.append(rows), lambda: result.append(checksum(rows, crc))]
            threads.each(lambda job: job(), jobs)
            return result[0]
        appender.append(rows)
        return checksum(rows, crc)

    def add(self, draft: Draft, id_: int | None = None) -> int:
        """Append an episode, under the next id unless one is given, and return the id."""
        self.agree(draft.signature)
        if id_ is None:
            id_ = self.arrays.next_id
            self.arrays.next_id += 1
        next_rows = {axis: self.arrays.stop(array) for array, axis in self._axes.items()}
        record = Record(
            id=id_,
            start=next_rows[STEPS] + draft.lead,
            length=draft.length,
            final=int(draft.final),
            ending=draft.ending,
            task=self.task(draft.task),
            key=self.text(KEYS, draft.key),
            attrs=self.text(ATTRS, draft.attrs),
            slot=next_rows.get(EPISODES, 0),
            lead=draft.lead,
            digest=0,
            origin=draft.origin,
            portions={name: placed_at(draft.portions.get(name), next_rows[name]) for name in self.arrays.portioned},
        )
        checksums = list(self.write_rows(self._payload, draft.parts, record).values())
        for array, axis in self._axes.items():
            if axis == STEPS:
                appender = self.arrays.appender(array)
                appender.skip(record.start + record.length + record.final - appender.stop)
        digest = digest_of(self._payload, checksums) if draft.digest is None else draft.digest
        self.put(record._replace(digest=digest), checksums, draft.earlier)
        self._added_ids.append(id_)
        if draft.key is not None:
            self.claim(draft.key, digest)
        return id_

    def add_bundle(self, bundle: Bundle, wanted: Array) -> None:
        """Append a bundle's rows, and the records of the episodes that the mask `wanted` picks."""
        self.agree(bundle.signature)
        first_rows = {axis: self.arrays.stop(array) for array, axis in self._axes.items()}
        picked = np.flatnonzero(wanted)
        checksums = self._write_bundle(bundle, first_rows)[picked]
        records = np.zeros((len(picked), table.CHECK), np.int64)
        records[:, table.ID] = bundle.ids[picked]
        records[:, table.START] = first_rows[STEPS] + bundle.starts[picked]
        records[:, table.LENGTH] = bundle.lengths[picked]
        records[:, table.FINAL] = bundle.finals[picked]
        records[:, table.ENDING] = bundle.endings[picked]
        records[:, table.TASK] = [self.task(bundle.tasks[at]) for at in picked.tolist()]
        records[:, table.KEY] = -1
        records[:, table.ATTRS] = [self.text(ATTRS, bundle.attrs[at]) for at in picked.tolist()]
        records[:, table.SLOT] = first_rows[EPISODES] + picked if EPISODES in first_rows else 0
        records[:, table.DIGEST] = [digest_of(self._payload, own) for own in checksums.tolist()]
        records[:, table.ORIGIN] = bundle.origins[picked]
        portions_and_check = np.zeros((len(picked), table.PORTION_WIDTH * len(self.arrays.portioned) + 1), np.int64)
        self._waiting_records += np.hstack([records, checksums, portions_and_check]).tolist()
        self._added_ids += bundle.ids[picked].tolist()

    def _write_bundle(self, bundle: Bundle, first_rows: dict[Axis, int]) -> Array:
        """Write the rows, and return the checksums of each episode. The store may have fields that these lack."""
        fields = payload_arrays(bundle.signature)
        sums = {array: Checksums(*bundle.extents(field)) for array, field in fields.items()}
        for array in fields:
            appender = self.arrays.appender(array)
            appender.skip(first_rows[self._axes[array]] - appender.stop)
        for array, rows in bundle.parts:
            self.arrays.appender(array).append(rows)
            sums[array].add(rows)
        checksums = np.zeros((len(bundle.ids), len(self._payload)), np.int64)
        for column, (array, field) in enumerate(self._payload.items()):
            if array in sums:
                assert sums[array].rows == bundle.row_count(field)
                checksums[:, column] = sums[array].values
            elif self._axes[array] == STEPS:
                appender = self.arrays.appender(array)
                appender.skip(first_rows[STEPS] + bundle.row_count(field) - appender.stop)
        return checksums

    def write_rows(self, arrays: dict[str, Field], parts: Iterable[Part], record: Record) -> dict[str, int]:
        """Write an episode's parts of these arrays where its record says, after filler. Return their checksums."""
        appenders = {array: self.arrays.appender(array) for array in arrays}
        extents = {array: extent(array, field, record) for array, field in arrays.items()}
        for array, (start, _) in extents.items():
            appenders[array].skip(start - appenders[array].stop)
        checksums = dict.fromkeys(arrays, 0)
        for array, rows in parts:
            checksums[array] = self.write(array, rows, checksums[array])
        for array, (start, stop) in extents.items():
            appender = appenders[array]
            if appender.stop != stop and start < stop:
                raise SignatureError(f"{array} got {appender.stop - stop:+} rows more than its episode has")
        return checksums

    def id_from(self, origin: int) -> int | None:
        """Return the id of the episode that came from this crash log, if an earlier commit has stored it."""
        history = self.base.history
        ids = history[history[:, table.ORIGIN] == origin, table.ID]
        return int(ids[0]) if len(ids) else None

    def restart_table(self, signature: Signature) -> None:
        """Set the signature, whose arrays must be in place, and empty the table: the caller puts every episode again.

        Their columns follow the fields, so a new table or ledger begins where its width has changed.
        """
        self.flush()
        arrays = self.arrays
        first_row = arrays.stop(TABLE)
        for array in (TABLE, LEDGER):
            field = all_arrays(signature)[array]
            if field.shape == arrays.arrays[array].field.shape:
                arrays.retire(array, first_row)
            else:
                arrays.set_aside(array)
                arrays.create(array, field, first_row)
        arrays.declare(signature)
        self._agreed = None

    def shorten_table(self) -> None:
        """Start the table anew if most of it is superseded, so that opening does not slow down as edits add up.

        Call it before anything is put.
        """
        base = self.base
        if len(base.history) > _RECORDS_PER_EPISODE * len(base.records) + _SPARE_RECORDS:
            self.restart_table(self.arrays.signature)
            for line in Ledger(base):
                self.put(line.record, list(line.checksums.values()), line.earlier)

    def put(self, record: Record, checksums: Sequence[int], earlier: Sequence[Earlier] = ()) -> None:
        """Append a record, which replaces any other of its id, after a superseded one for each of `earlier`."""
        for past in earlier:
            if past.digest != record.digest:
                self.put(record._replace(length=past.length, digest=past.digest), checksums)
        portions = [cell for name in self.arrays.portioned for cell in record.portions[name]]
        self._waiting_records.append([*table.fixed_cells(record), *checksums, *portions, 0])
        if len(self._waiting_records) >= _MOST_WAITING_RECORDS:
            self.flush()

    def flush(self) -> None:
        """Write the records that wait. The ledger repeats each with its checksums, so repair can do without either."""
        if not self._waiting_records:
            return
        ledger_rows = np.array(self._waiting_records, np.int64)
        table_rows = table.without_checksums(ledger_rows, self.arrays.portioned)
        for array, rows in ((TABLE, table_rows), (LEDGER, ledger_rows)):
            appender = self.arrays.appender(array)
            appender.append(table.seal(rows, appender.stop))
        self._waiting_records = []

    def finish(self) -> None:
        """Write all that waits, and word the version's summary."""
        self.flush()
        edit = self.arrays.edit
        if edit:
            self.arrays.summary = with_added(edit.summary, self._added_ids)
        elif self._added_ids:
            self.arrays.summary = f"add {episodes_named(self._added_ids)}"


def placed_at(portion: Portion | None, next_row: int) -> Portion:
    """Return a draft's portion as it lies from this row on."""
    if portion is None or not portion.length:
        return table.NOTHING
    return portion._replace(start=next_row + portion.lead)


@contextlib.contextmanager
def changing(folder: Folder, catalog: Catalog | None) -> Iterator[Change]:
    """Lock the store, and commit when the block ends without an error."""
    with transaction(folder) as arrays:
        change = Change(arrays, catalog)
        yield change
        change.finish()
