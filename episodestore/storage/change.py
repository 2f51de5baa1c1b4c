"""A transaction in terms of episodes: appending drafts, and writing records."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from episodestore.arrays.layout import Rows, checksum
from episodestore.errors import SignatureError
from episodestore.fields.compare import differences
from episodestore.fields.signature import Signature
from episodestore.io import threads
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.catalog import Catalog
from episodestore.storage.commit import ATTRS, KEYS, LEDGER, TABLE, TASKS, payload_arrays
from episodestore.storage.draft import Draft
from episodestore.storage.snapshot import extent
from episodestore.storage.transaction import Transaction, transaction

_PARALLEL_BYTES = 1 << 20


def digest_of(arrays: Iterable[str], checksums: Sequence[int]) -> int:
    """Return a hash of which field of an episode holds what. It does not depend on the order of the fields."""
    content = json.dumps(sorted(zip(arrays, checksums)))
    return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=7).digest())


class Change:
    """`catalog` knows the tasks and keys of the transaction's base; None says that there are none to keep."""

    def __init__(self, arrays: Transaction, catalog: Catalog | None) -> None:
        self.arrays, self.base, self._catalog = arrays, arrays.base, catalog
        self._known_tasks: dict[str, int] | None = None
        self._tasks: dict[str, int] = {}
        self._keys: dict[str, int] = {}
        self._records: list[list[int]] = []
        self._agreed: Signature | None = None

    def agree(self, signature: Signature) -> None:
        """Give a store that has no signature this one, or raise unless it is the store's."""
        if signature is self._agreed:
            return
        if not self.arrays.signature:
            self.arrays.declare(signature)
        elif found := differences(self.arrays.signature, signature):
            raise SignatureError(
                f"the signature does not agree with that of {self.base.folder.path}: {'; '.join(found[:5])}; "
                "leave the signature out to use the store's, or write to a new store"
            )
        self._agreed, self._payload = signature, payload_arrays(self.arrays.signature)

    def digest(self, key: str) -> int | None:
        """Return the digest of the episode that has this key, or None if there is none."""
        if key in self._keys or self._catalog is None:
            return self._keys.get(key)
        return self._catalog.digest(self.base, key)

    def claim(self, key: str, digest: int) -> bool:
        """Take a key for an episode that is about to be added, if it is free."""
        if free := self.digest(key) is None:
            self._keys[key] = digest
        return free

    def task(self, task: str) -> int:
        """Return the task's position, adding it if it is new."""
        if self._known_tasks is None:
            self._known_tasks = self._catalog.tasks(self.base) if self._catalog else {}
        if task not in self._known_tasks and task not in self._tasks:
            self._tasks[task] = self.text(TASKS, task)
        return self._tasks[task] if task in self._tasks else self._known_tasks[task]

    def text(self, array: str, text: str | None) -> int:
        """Append to a text array and return the row, which is -1 for None."""
        if text is None:
            return -1
        appender = self.arrays.appender(array)
        appender.append([self.arrays.arrays[array].codec.encode(text)])  # type: ignore[arg-type]
        return appender.stop - 1

    def write(self, array: str, rows: Rows, crc: int) -> int:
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
        appenders = {array: self.arrays.appender(array) for array in self._payload}
        stops = {self._payload[array].per_episode: appender.stop for array, appender in appenders.items()}
        start, slot = stops[False] + draft.lead, stops.get(True, 0)
        spans = (start, draft.length, int(draft.final), slot, draft.lead)
        extents = {array: extent(field, *spans) for array, field in self._payload.items()}
        for array, appender in appenders.items():
            appender.skip(extents[array][0] - appender.stop)
        sums = dict.fromkeys(self._payload, 0)
        for array, rows in draft.parts:
            sums[array] = self.write(array, rows, sums[array])
        for array, appender in appenders.items():
            if appender.stop != extents[array][1]:
                raise SignatureError(
                    f"{array} got {appender.stop - extents[array][1]:+} rows more than its episode has"
                )
            if not self._payload[array].per_episode:
                appender.skip(start + draft.length + draft.final - appender.stop)
        if id_ is None:
            id_, self.arrays.next_id = self.arrays.next_id, self.arrays.next_id + 1
        checksums = list(sums.values())
        digest = digest_of(sums, checksums) if draft.digest is None else draft.digest
        if draft.key is not None:
            self._keys[draft.key] = digest
        texts = [self.task(draft.task), self.text(KEYS, draft.key), self.text(ATTRS, draft.attrs)]
        self.put([id_, *spans[:3], draft.ending, *texts, slot, draft.lead, digest, draft.origin, 0], checksums)
        return id_

    def add_once(self, draft: Draft) -> int:
        """Append a spooled episode, unless an attempt that seemed to fail has committed it. Return its id."""
        earlier = self.base.history[self.base.history[:, table.ORIGIN] == draft.origin, table.ID]
        return int(earlier[0]) if len(earlier) else self.add(draft)

    def put(self, record: Sequence[int], checksums: Sequence[int]) -> None:
        """Append a record, which replaces any earlier one of its id."""
        self._records.append([*record[: table.CHECK], *checksums, 0])
        if len(self._records) >= 4096:
            self.flush()

    def flush(self) -> None:
        if self._records:
            # The ledger repeats each record beside its checksums, so that repair can do without either array.
            ledger = np.array(self._records, np.int64)
            for array, rows in ((TABLE, ledger[:, : table.CHECK + 1].copy()), (LEDGER, ledger)):
                appender = self.arrays.appender(array)
                appender.append(table.seal(rows, appender.stop))
            self._records = []


@contextlib.contextmanager
def changing(folder: Folder, catalog: Catalog | None) -> Iterator[Change]:
    """Lock the store, and commit when the block ends without an error."""
    with transaction(folder) as arrays:
        change = Change(arrays, catalog)
        yield change
        change.flush()
