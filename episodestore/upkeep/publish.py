"""Publishing: bringing a store in a bucket up to a local one's commit."""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.arrays import metadata
from episodestore.arrays.layout import SHARD_NAME, SLOT, Layout, plan
from episodestore.arrays.reader import Reader
from episodestore.errors import FormatError, StaleSnapshotError, StorageError
from episodestore.fields.field import Field
from episodestore.io.folder import Folder
from episodestore.io.remote.bucket import BadSource, Conflict, Mark
from episodestore.io.remote.folder import RemoteFolder
from episodestore.io.threads import together
from episodestore.storage import held_back, table
from episodestore.storage.commit import COMMIT, CONTROL, GROUPS, Commit
from episodestore.storage.snapshot import Snapshot

_UPLOADS = 8
_CLAIM = f"{CONTROL}/{metadata.NAME}"


@dataclasses.dataclass
class Published:
    """The episodes that the bucket now holds, the objects and bytes that were uploaded, and the objects deleted."""

    url: str
    episodes: int = 0
    objects: int = 0
    bytes: int = 0
    deleted: int = 0


def publish(
    path: str | os.PathLike[str], url: str, *, storage_options: Mapping[str, Any] | None = None, prune: bool = False
) -> Published:
    """Upload what has changed in the local store, and its commit last, so that readers see all of it or none.

    The store may be written meanwhile, and an interrupted call can be repeated. Raises if the URL holds anything but
    an earlier state of this store. `prune` then deletes what the new commit does not need, which older readers may.
    """
    local, remote = Folder(path), RemoteFolder(os.fspath(url), storage_options, timeout="5min")
    report = Published(remote.path)
    held_back.commit(local)
    for _ in range(5):
        with contextlib.suppress(StaleSnapshotError):  # A compaction or an eviction got in between.
            return _Publication(Snapshot.latest(local), remote, report).carry_out(prune)
    return _Publication(Snapshot.latest(local), remote, report).carry_out(prune)


class _Publication:
    def __init__(self, source: Snapshot, remote: RemoteFolder, report: Published) -> None:
        self._source, self._bucket, self._report = source, remote.bucket, report
        self._found = self._bucket.call("get", COMMIT, (0, 64 << 20))
        self._sizes: dict[str, int] = self._bucket.call("sizes")
        self._marks: dict[str, Mark] = {}
        #: Whether all of the new commit's shards have marks, which those of a store that was copied there lack.
        self._sealed = True
        #: The bucket's arrays by uid.
        self._old: dict[int, Layout] = {}
        if self._found:
            old = Commit.from_bytes(bytes(self._found.data), remote.path)
            self._old = {layout.uid: layout for layout in old.arrays.values()}
            if not self._descends_from(Snapshot(remote, old)):
                raise FormatError(
                    f"{remote.path} holds another store than {source.folder.path}, or a later or different state of "
                    "it; publish to a new URL, or delete what is there"
                )
        elif self._sizes and _CLAIM not in self._sizes:
            raise FormatError(f"{remote.path} has objects and is not an episode store; choose a new or empty prefix")

    def _descends_from(self, old: Snapshot) -> bool:
        """Say whether the source came from the bucket's state. A copy of a store shares its uids, and can part ways."""
        new = self._source
        if new.commit.sequence < old.commit.sequence or new.commit.next_id < old.commit.next_id:
            return False
        shared = [name for name, layout in new.commit.arrays.items() if layout.uid in self._old]
        if not all(self._extends(new.array(name)) for name in shared):
            return False
        if shared or not len(old.records):
            return True
        # After a compaction only the episodes can tell: it keeps their ids, and only a trim changes a checksum.
        ours = new.ledger()[new.places[np.isin(new.records[:, table.ID], old.history[:, table.ID])]]
        theirs = old.ledger()[old.places[np.isin(old.records[:, table.ID], ours[:, table.ID])]]
        if len(theirs) < len(ours):  # A deleted episode never comes back.
            return False
        # Fields may have been renamed, and added or dropped: each of the fewer checksums is among the others.
        fewer, more = sorted((rows[:, table.CHECK : -1] for rows in (ours, theirs)), key=lambda sums: sums.shape[1])
        same = np.all([(more == column[:, None]).any(axis=1) for column in fewer.T], axis=0)
        return bool(same.any() and (same | (ours[:, table.LENGTH] < theirs[:, table.LENGTH])).all())

    def _extends(self, reader: Reader) -> bool:
        """Say whether an array still has the newest bytes of its published self."""
        layout, old = reader.layout, self._old[reader.layout.uid]
        if layout.stop < old.stop:
            return False
        if not old.tail or old.tail[0] not in layout.shards:
            return True
        shard, offset, size, crc = old.tail
        return zlib.crc32(reader.file(shard).view(offset, size).data) == crc

    def carry_out(self, prune: bool) -> Published:
        arrays = {name: self._placed(layout) for name, layout in self._source.commit.arrays.items()}
        # The first object claims the prefix, so that an interrupted first attempt is known for what it is.
        if _CLAIM not in self._sizes:
            self._put({_CLAIM: metadata.render(plan(Field((), "uint8"), "", 1))})
        shards = [(name, layout, shard) for name, layout in arrays.items() for shard in layout.shards]
        shards.sort(key=lambda item: item[2] - item[1].shards.start)  # An eviction takes the oldest first.
        self._look_at([layout.shard_name(shard) for _, layout, shard in shards])
        for size in filter(None, together(lambda item: self._upload(*item), shards, _UPLOADS)):
            self._report.objects += 1
            self._report.bytes += size
        groups = {layout.path[: at + 1] for layout in arrays.values() for at, c in enumerate(layout.path) if c == "/"}
        wanted = {f"{group}{metadata.NAME}": metadata.GROUP for group in ("", *groups)}
        stale = {f"{a.path}/{metadata.NAME}" for a in arrays.values() if a != self._old.get(a.uid)}
        wanted |= {f"{layout.path}/{metadata.NAME}": metadata.render(layout) for layout in arrays.values()}
        self._put({name: data for name, data in wanted.items() if name in stale or self._sizes.get(name) != len(data)})
        self._commit(dataclasses.replace(self._source.commit, arrays=arrays))
        if prune:
            self._prune({*wanted, *(layout.shard_name(shard) for _, layout, shard in shards)})
        self._report.episodes = len(self._source.records)
        return self._report

    def _placed(self, layout: Layout) -> Layout:
        """Give an array a path in the bucket that no other array has, so that nothing in use is overwritten."""
        if layout.uid in self._old:
            return dataclasses.replace(layout, path=self._old[layout.uid].path)
        group, _, rest = layout.path.partition("/")
        own = f"{group}/{rest.partition('~')[0].replace('/', '.')[:200]}~{layout.uid:x}"
        if "~" not in rest and not any(name.startswith(f"{own}/") for name in self._sizes):
            there = min((name for name in self._sizes if name.startswith(f"{layout.path}/")), default=None)
            nested = any(f"{layout.path}/".startswith(f"{old.path}/") for old in self._old.values())
            if not self._found or (not nested and (there is None or self._look_at([there])[0].uid == layout.uid)):
                return layout
        return dataclasses.replace(layout, path=own)

    def _look_at(self, names: list[str]) -> list[Mark]:
        """Return the marks of these objects, and keep them."""
        there = [name for name in names if name in self._sizes]
        replies = self._bucket.start([("get", name) for name in there])()
        self._marks |= {name: reply.mark for name, reply in zip(there, replies) if reply}
        return [self._marks.get(name, Mark()) for name in names]

    def _upload(self, array: str, layout: Layout, shard: int) -> int:
        """Store a shard's committed rows, without what a writer is adding, unless they are there. Return the bytes."""
        reader, name, rows = self._source.array(array), layout.shard_name(shard), layout.rows_in(shard)
        file, index = reader.open_shard(shard)  # Not `shard`, which would keep every file mapped.
        slots = layout.raw_slots(0, rows) if layout.raw else index
        stop = layout.body + (rows * layout.row_bytes if layout.raw else int(np.maximum(slots[:, 1], 0).sum()))
        size, old = layout.raw_size(rows) if layout.raw else stop, self._old.get(layout.uid)
        found = self._marks.get(name, Mark())
        if old and old.rows_in(shard) == rows and self._sizes.get(name, 0) >= size:
            if (found.uid, found.rows) == (layout.uid, rows):
                return 0
            if found.uid is None and self._found.mark != self._bucket.seal and shard != layout.shards[-1]:
                self._sealed = False  # It was copied there. To upload it again would stop those who read it.
                return 0
        head = slots.tobytes() + b"\xff" * (layout.index_bytes - SLOT * len(slots)) + layout.stamp(shard)
        crc = zlib.crc32(file.view(len(head), stop - len(head)).data, zlib.crc32(head))
        mark = Mark(layout.uid, rows, zlib.crc32(bytes(size - stop), crc))
        if self._sizes.get(name) == size and found == mark:
            return 0
        path = reader.folder.locate(reader.layout.shard_name(shard))
        try:
            self._bucket.call("upload", name, head, path, layout.index_bytes, stop, size, mark.text())
        except BadSource as problem:
            raise reader.damaged(shard, str(problem)) from None
        return size

    def _put(self, objects: dict[str, bytes], mode: Any = "overwrite", mark: str = "") -> None:
        self._bucket.start([("put", name, data, mode, mark) for name, data in objects.items()])()
        self._report.objects += len(objects)
        self._report.bytes += sum(map(len, objects.values()))

    def _commit(self, commit: Commit) -> None:
        data = commit.to_bytes()
        if self._found and self._found.data == data:
            return
        try:
            mode = {"e_tag": self._found.version} if self._found else "create"
            self._put({COMMIT: data}, mode, self._bucket.seal.text() * self._sealed)
        except Conflict:
            # If the first reply was lost, the retry has met our own commit.
            if not (now := self._bucket.call("get", COMMIT, (0, len(data)))) or now.data != data:
                raise StorageError(f"someone else published to {self._bucket.url} meanwhile; publish again") from None

    def _prune(self, needed: set[str]) -> None:
        """Delete the shards and the metadata that are not needed. Others' objects stay."""
        ours = []
        for name in sorted(self._sizes.keys() - needed):
            group, leaf = name.partition("/")[0], name.rpartition("/")[2]
            if group in GROUPS and (SHARD_NAME.fullmatch(leaf) or (leaf == metadata.NAME and self._wrote(name))):
                ours.append(name)
        if ours:
            self._bucket.call("delete", ours)
        self._report.deleted += len(ours)

    def _wrote(self, name: str) -> bool:
        reply = self._bucket.call("get", name, (0, 1 << 20))
        return bool(reply) and (reply.data == metadata.GROUP or b'"episodestore_uid"' in bytes(reply.data))
