"""A writer's memory of the stored tasks and keys, so that a commit costs the same however many there are."""

from typing import NamedTuple

from episodestore.storage import table
from episodestore.storage.names import KEYS, TABLE, TASKS
from episodestore.storage.snapshot import Snapshot


class _Progress(NamedTuple):
    """How far an array has been read. Compaction gives it another uid."""

    uid: int = -1
    row: int = 0


class _Holder(NamedTuple):
    """The episode that has a key, and the digests that its content has had."""

    id: int
    digests: tuple[int, ...]


class Catalog:
    """Reads only what was committed since it last looked. Use it under the store's lock."""

    def __init__(self) -> None:
        self._tasks: dict[str, int] = {}
        self._tasks_read = _Progress()
        self._holders: dict[str, _Holder] = {}
        self._table_read = _Progress()

    def tasks(self, snapshot: Snapshot) -> dict[str, int]:
        """Return each task's position."""
        layout = snapshot.commit.arrays.get(TASKS)
        if layout is None:
            return self._tasks
        start = self._tasks_read.row
        if self._tasks_read.uid != layout.uid or start > layout.stop:
            self._tasks = {}
            start = 0
        self._tasks.update(zip(snapshot.texts(TASKS, start, layout.stop), range(start, layout.stop)))
        self._tasks_read = _Progress(uid=layout.uid, row=layout.stop)
        return self._tasks

    def digests(self, snapshot: Snapshot, key: str) -> tuple[int, ...]:
        """Return the digests that the episode with this key has had, before and after edits. None: the key is free."""
        self._read_keys(snapshot)
        holder = self._holders.get(key)
        return holder.digests if holder and holder.id >= snapshot.commit.first_id else ()

    def holder(self, snapshot: Snapshot, key: str) -> int | None:
        """Return the id of the episode with this key."""
        return self._holders[key].id if self.digests(snapshot, key) else None

    def _read_keys(self, snapshot: Snapshot) -> None:
        layout = snapshot.commit.arrays.get(TABLE)
        if layout is None or self._table_read == (layout.uid, layout.stop):
            return
        start = self._table_read.row
        if self._table_read.uid != layout.uid or not layout.start < start <= layout.stop:
            self._holders = {}
            start = layout.start
        keys = snapshot.commit.arrays[KEYS]
        records = snapshot.sealed(TABLE, start, layout.stop)
        records = records[records[:, table.KEY] >= keys.start]
        # New episodes have the newest keys, which are read together. Only an edit's record points further back.
        first = max(keys.stop - len(records), keys.start)
        newest = snapshot.texts(KEYS, first, keys.stop)
        for id_, row, digest, deleted in records[:, [table.ID, table.KEY, table.DIGEST, table.DELETED]].tolist():
            key = newest[row - first] if first <= row < keys.stop else snapshot.text(KEYS, row) or ""
            holder = self._holders.get(key)
            earlier = holder.digests if holder and holder.id == id_ else ()
            if not deleted:
                self._holders[key] = _Holder(id_, earlier if digest in earlier else (*earlier, digest))
            elif earlier:
                del self._holders[key]
        self._table_read = _Progress(uid=layout.uid, row=layout.stop)
