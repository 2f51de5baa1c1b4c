"""A writer's memory of the stored tasks and keys, so that a commit costs the same however many there are."""

from episodestore.storage import table
from episodestore.storage.commit import KEYS, TABLE, TASKS
from episodestore.storage.snapshot import Snapshot


class Catalog:
    """Reads only what was committed since it last looked. Use it under the store's lock."""

    def __init__(self) -> None:
        self._tasks: dict[str, int] = {}
        self._tasks_seen = (-1, 0)
        self._keys: dict[str, tuple[int, int]] = {}
        self._keys_seen = (-1, 0)

    def tasks(self, snapshot: Snapshot) -> dict[str, int]:
        """Return each task's position."""
        if layout := snapshot.commit.arrays.get(TASKS):
            uid, seen = self._tasks_seen
            if uid != layout.uid or seen > layout.stop:
                self._tasks, seen = {}, 0
            self._tasks.update(zip(snapshot.texts(TASKS, seen, layout.stop), range(seen, layout.stop)))
            self._tasks_seen = (layout.uid, layout.stop)
        return self._tasks

    def digest(self, snapshot: Snapshot, key: str) -> int | None:
        """Return the digest of the episode that has this key, or None if there is none."""
        if (layout := snapshot.commit.arrays.get(TABLE)) and self._keys_seen != (layout.uid, layout.stop):
            uid, seen = self._keys_seen
            if uid != layout.uid or not layout.start <= seen <= layout.stop:
                self._keys, seen = {}, layout.start
            records = snapshot.sealed(TABLE, seen, layout.stop)
            records = records[records[:, table.KEY] >= snapshot.commit.arrays[KEYS].start]
            stop = snapshot.commit.arrays[KEYS].stop
            first = max(stop - len(records), snapshot.commit.arrays[KEYS].start)
            newest = snapshot.texts(KEYS, first, stop)  # Only an edit's record points further back.
            for id_, row, digest, deleted in records[:, [table.ID, table.KEY, table.DIGEST, table.DELETED]].tolist():
                text = newest[row - first] if first <= row < stop else snapshot.text(KEYS, row) or ""
                self._keys[text] = (-1 if deleted else id_, digest)
            self._keys_seen = (layout.uid, layout.stop)
        id_, digest = self._keys.get(key, (-1, 0))
        return digest if id_ >= snapshot.commit.first_id else None
