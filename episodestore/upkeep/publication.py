"""One attempt to bring a remote store up to a local one's commit."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from episodestore.arrays import metadata
from episodestore.arrays.layout import SHARD_NAME, Layout, plan
from episodestore.errors import FormatError, StorageError
from episodestore.fields.field import Field
from episodestore.io import threads
from episodestore.io.remote.bucket import BadSource, Bucket, Conflict, Mark, PutMode
from episodestore.io.remote.folder import RemoteFolder
from episodestore.io.remote.hub.staging import Staging
from episodestore.storage.commit import Commit
from episodestore.storage.names import COMMIT, CONTROL, GROUPS, TAGGED
from episodestore.storage.snapshot import Snapshot
from episodestore.upkeep.ancestry import descends_from, keep_receipt
from episodestore.upkeep.shared_history import shared_commit
from episodestore.upkeep.uploads import check_rows, committed_part, crc_of

_UPLOADS_AT_ONCE = 8
_MOST_COMMIT_BYTES = 64 << 20
_MOST_METADATA_BYTES = 1 << 20
_MOST_NAME_LENGTH = 200
#: The first object of a store, by which an interrupted first attempt is known for what it is.
_CLAIM = f"{CONTROL}/{metadata.NAME}"


@dataclasses.dataclass
class Published:
    """What `publish` did.

    Attributes:
        url: Where the store is.
        episodes: How many the bucket now holds.
        objects: How many were uploaded.
        bytes: How many were uploaded.
        deleted: How many objects `prune` deleted.
        public: On the Hub, whether anyone can read the repository. None for a bucket.
    """

    url: str
    episodes: int = 0
    objects: int = 0
    bytes: int = 0
    deleted: int = 0
    public: bool | None = None


class _PlacedShard(NamedTuple):
    """A shard of the array that the commit calls `array`. The layout has the array's path in the bucket."""

    array: str
    layout: Layout
    number: int

    @property
    def name(self) -> str:
        return self.layout.shard_name(self.number)


class Publication:
    """One attempt to publish one commit. It adds what it does to `report`."""

    def __init__(self, source: Snapshot, bucket: Bucket | Staging, remote: RemoteFolder, report: Published) -> None:
        self._source = source
        self._shared = shared_commit(source)
        self._bucket = bucket
        self._report = report
        #: The bucket's commit, if it has one.
        self._found = self._bucket.get(COMMIT, _MOST_COMMIT_BYTES)
        #: The size of each object that the bucket had at the start.
        self._sizes = self._bucket.sizes()
        #: The bucket's arrays, by uid.
        self._old: dict[int, Layout] = {}
        #: Whether all of the new commit's shards have marks, which those of a store that was copied there lack.
        self._all_marked = True
        #: Whether the store has only gained or lost tags since the bucket's commit, whose shards all have marks.
        self._only_tags = False
        if self._found:
            old = Commit.from_bytes(bytes(self._found.data), remote.path)
            self._old = {layout.uid: layout for layout in old.arrays.values()}
            if not descends_from(source, Snapshot(remote, old)):
                raise FormatError(
                    f"{remote.path} holds another store than {source.folder.path}, or a later or different state of "
                    "it; publish to a new URL, or delete what is there"
                )
            self._only_tags = self._found.mark == self._bucket.seal and _differ_in_tags_alone(self._shared, old)
        elif self._sizes and _CLAIM not in self._sizes:
            raise FormatError(f"{remote.path} has objects and is not an episode store; choose a new or empty prefix")

    def run(self, prune: bool) -> None:
        arrays = {
            name: dataclasses.replace(layout, path=self._path_for(layout))
            for name, layout in self._shared.arrays.items()
        }
        if _CLAIM not in self._sizes:
            self._put({_CLAIM: metadata.render(plan(Field((), "uint8"), path="", most_rows=1))})
        shard_names = self._upload_shards(arrays)
        metadata_names = self._upload_metadata(arrays.values())
        keep_receipt(self._source)
        self._commit(dataclasses.replace(self._shared, arrays=arrays))
        if prune:
            self._prune(needed=shard_names | metadata_names)
        self._report.episodes = len(self._source.records)

    def _path_for(self, layout: Layout) -> str:
        """Return a path in the bucket that no other array has, so that nothing in use is overwritten."""
        if layout.uid in self._old:
            return self._old[layout.uid].path
        group, _, name = layout.path.partition("/")
        flat_name = name.partition("~")[0].replace("/", ".")[:_MOST_NAME_LENGTH]
        unique_path = f"{group}/{flat_name}~{layout.uid:x}"
        begun_there = bool(self._objects_under(unique_path))  # By an attempt that was interrupted.
        if "~" in name or begun_there or not self._is_own_path_free(layout):
            return unique_path
        return layout.path

    def _is_own_path_free(self, layout: Layout) -> bool:
        """Say whether an array's local path holds nothing in the bucket, or only its own shards."""
        if not self._found:
            return True
        if any(f"{layout.path}/".startswith(f"{old.path}/") for old in self._old.values()):
            return False
        first = min(self._objects_under(layout.path), default=None)
        return first is None or self._bucket.marks([first]).get(first, Mark()).uid == layout.uid

    def _objects_under(self, path: str) -> list[str]:
        return [name for name in self._sizes if name.startswith(f"{path}/")]

    def _upload_shards(self, arrays: Mapping[str, Layout]) -> set[str]:
        """Upload those that the bucket lacks, and return the names of all."""
        shards = [
            _PlacedShard(array=array, layout=layout, number=number)
            for array, layout in arrays.items()
            for part in layout.parts()
            for number in part.shards
        ]
        shards.sort(key=lambda shard: shard.number - shard.layout.shards.start)  # An eviction takes the oldest first.
        marks = self._marks([shard for shard in shards if shard.name in self._sizes])

        def upload(shard: _PlacedShard) -> int:
            return self._upload_shard(shard, marks.get(shard.name, Mark()))

        for size in threads.together(upload, shards, _UPLOADS_AT_ONCE):
            if size:
                self._report.objects += 1
                self._report.bytes += size
        return {shard.name for shard in shards}

    def _marks(self, shards: list[_PlacedShard]) -> dict[str, Mark]:
        """Return the marks of these objects. Each takes a request, so for a new tag the commit's word is taken."""
        taken_on_trust = {
            shard.name: Mark(uid=shard.layout.uid, rows=shard.layout.rows_in(shard.number))
            for shard in shards
            if self._only_tags and shard.array != TAGGED
        }
        return taken_on_trust | self._bucket.marks([shard.name for shard in shards if shard.name not in taken_on_trust])

    def _upload_shard(self, shard: _PlacedShard, found: Mark) -> int:
        """Upload a shard, unless its object, which has the mark `found`, holds its rows. Return the bytes sent."""
        reader = self._source.array(shard.array)
        opened = reader.open_shard(shard.number)  # Not `shard`, which would keep every file mapped.
        upload = committed_part(reader, shard.number, opened)
        if self._is_published(shard, upload.size, found):
            if found.uid is None:
                self._all_marked = False
            return 0
        check_rows(self._source, shard.array, shard.number, replaces=shard.name in self._sizes)
        mark = Mark(uid=shard.layout.uid, rows=shard.layout.rows_in(shard.number), crc=crc_of(upload, opened.file))
        if self._sizes.get(shard.name) == upload.size and found == mark:  # An interrupted attempt sent it.
            return 0
        try:
            self._bucket.upload(shard.name, upload, mark)
        except BadSource as error:
            raise reader.damaged(shard.number, error.problem) from None
        return upload.size

    def _is_published(self, shard: _PlacedShard, size: int, found: Mark) -> bool:
        """Say whether the bucket's commit has all of this shard's rows already, and its object can be trusted."""
        layout = shard.layout
        rows = layout.rows_in(shard.number)
        old = self._old.get(layout.uid)
        if old is None or old.rows_in(shard.number) != rows or self._sizes.get(shard.name, 0) < size:
            return False
        if found.uid is not None:
            return found.uid == layout.uid and found.rows == rows
        # To upload a full shard of a store that was copied there would stop those who read it.
        was_copied = self._found is not None and self._found.mark != self._bucket.seal
        return was_copied and shard.number not in layout.shards[-1:]

    def _upload_metadata(self, layouts: Iterable[Layout]) -> set[str]:
        """Upload the zarr.json files that have changed or are missing, and return the names of all."""
        wanted = {metadata.NAME: metadata.GROUP}
        changed = set()
        for layout in layouts:
            group = layout.path
            while "/" in group:
                group = group.rpartition("/")[0]
                wanted.setdefault(f"{group}/{metadata.NAME}", metadata.GROUP)
            name = f"{layout.path}/{metadata.NAME}"
            wanted[name] = metadata.render(layout)
            if layout != self._old.get(layout.uid):
                changed.add(name)
        changed.update(name for name, data in wanted.items() if self._sizes.get(name) != len(data))
        self._put({name: data for name, data in wanted.items() if name in changed})
        return set(wanted)

    def _commit(self, commit: Commit) -> None:
        """Replace the bucket's commit, if it is still the one that was found."""
        data = commit.to_bytes()
        if self._found and self._found.data == data:
            return
        mode: PutMode = {"e_tag": self._found.version} if self._found else "create"
        try:
            self._put({COMMIT: data}, mode, self._bucket.seal if self._all_marked else None)
        except Conflict:
            # If the first reply was lost, the retry has met our own commit.
            now = self._bucket.get(COMMIT, len(data))
            if now is None or now.data != data:
                raise StorageError(f"someone else published to {self._bucket.url} meanwhile; publish again") from None

    def _put(self, objects: Mapping[str, bytes], mode: PutMode = "overwrite", mark: Mark | None = None) -> None:
        self._bucket.put(objects, mode, mark)
        self._report.objects += len(objects)
        self._report.bytes += sum(map(len, objects.values()))

    def _prune(self, needed: set[str]) -> None:
        """Delete the shards and the metadata that are not needed. Others' objects stay."""
        unneeded = [name for name in sorted(self._sizes.keys() - needed) if self._is_ours(name)]
        self._bucket.delete(unneeded)
        self._report.deleted += len(unneeded)

    def _is_ours(self, name: str) -> bool:
        parts = name.split("/")
        if parts[0] not in GROUPS:
            return False
        if parts[-1] != metadata.NAME:
            return SHARD_NAME.fullmatch(parts[-1]) is not None
        reply = self._bucket.get(name, _MOST_METADATA_BYTES)
        content = bytes(reply.data) if reply else b""
        return content == metadata.GROUP or f'"{metadata.UID_ATTRIBUTE}"'.encode() in content


def _differ_in_tags_alone(new: Commit, old: Commit) -> bool:
    return new.tags != old.tags and new.version == old.version and new.names_by_uid() == old.names_by_uid()
