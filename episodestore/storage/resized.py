"""A snapshot whose pictures are read at another size. What is stored, and so all that copies or checks it, stays."""

import contextlib
import functools
import hashlib
import importlib.metadata
import math
import numbers
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

from episodestore.aliases import Attrs, PathLike
from episodestore.arrays.reader import Reader, ValueReader
from episodestore.arrays.resized import ResizedReader
from episodestore.codecs.resizing import Resizing
from episodestore.errors import UsageError
from episodestore.fields.clock import without_clock
from episodestore.fields.field import row_bytes
from episodestore.fields.signature import flatten, lookup
from episodestore.io.folder import is_url
from episodestore.io.frame_cache import CacheFolder, FrameSlots
from episodestore.storage.cached_frames import CachedFrames, Ownership
from episodestore.storage.names import VERSIONS, array_of
from episodestore.storage.snapshot import Snapshot

#: Their pixels can differ by a level between versions, and a cache must give just what they would.
_LIBRARIES = ("av", "pillow", "simplejpeg")


class ResizedSnapshot(Snapshot):
    """`resized` has each field's resizing, and `caches` the folder of those that have one."""

    def __init__(self, stored: Snapshot, resized: Mapping[str, Resizing], caches: Mapping[str, CacheFolder]) -> None:
        super().__init__(stored.folder, stored.commit)
        self.stored = stored
        self.resized = dict(resized)
        self.caches = dict(caches)
        self.signature = stored.signature | {name: resizing.field for name, resizing in resized.items()}
        self.fields = without_clock(self.signature)
        self.records = stored.records
        self.places = stored.places
        self.passed = stored.passed

    def __reduce__(self) -> tuple[Callable[..., Snapshot], tuple[object, ...]]:
        return ResizedSnapshot, (self.stored, self.resized, self.caches)

    def about(self) -> Attrs:
        about = super().about()
        for name, resizing in self.resized.items():
            about |= resizing.attrs(name)
        return about

    def array(self, name: str) -> Reader:
        return self.stored.array(name)

    def _values_of(self, name: str) -> ValueReader:
        array = array_of(name, self.signature[name])
        if name not in self.resized:
            return self.array(array)
        reader = ResizedReader(self.array(array), self.resized[name])
        return CachedFrames(reader, self._slots(name), Ownership(self.stored, array)) if name in self.caches else reader

    def _slots(self, name: str) -> FrameSlots:
        resizing = self.resized[name]
        options = repr((resizing.size, resizing.fit, resizing.blends, _library_versions()))
        return FrameSlots(
            self.caches[name],
            store=_name_in_cache(self),
            uid=self.commit.arrays[array_of(name, resizing.source)].uid,
            options=hashlib.blake2b(options.encode(), digest_size=8).hexdigest(),
            frame_bytes=row_bytes(resizing.field),
        )

    def later(self, latest: Snapshot) -> Snapshot:
        resized = {
            name: Resizing.checked(name, latest.fields[name], resizing.size, resizing.fit)
            for name, resizing in self.resized.items()
            if name in latest.fields
        }
        return ResizedSnapshot(latest, resized, self.caches)


def _name_in_cache(snapshot: Snapshot) -> str:
    """A copy of a store has its identity too, and must not clear the original's frames when it is compacted."""
    path = snapshot.folder.path
    place = path if is_url(path) else os.path.realpath(path)
    return f"{snapshot.commit.identity:x}-{zlib.crc32(os.fsencode(place)):x}"


def cache_folder(path: PathLike | None, gigabytes: object) -> CacheFolder | None:
    """Return the cache for the arguments of `Store.resize`."""
    if path is None:
        if gigabytes is not None:
            raise UsageError("cache_gb goes with cache=, the folder that it limits")
        return None
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or is_url(os.fspath(path)):
        raise UsageError(f"the cache is a folder on this machine, got {path!r:.60}")
    folder = Path(path).expanduser().absolute()
    for part in (folder, *folder.parents):
        if os.path.isfile(part):
            raise UsageError(f"the cache is a folder, and {part} is a file")
    if gigabytes is None:
        return CacheFolder(str(folder), None)
    if not isinstance(gigabytes, numbers.Real) or not 0 <= float(gigabytes) < math.inf:
        raise UsageError(f"cache_gb is a number of gigabytes, got {gigabytes!r:.60}")
    return CacheFolder(str(folder), round(float(gigabytes) * 1e9))


def resized_snapshot(
    snapshot: Snapshot, sizes: Mapping[str, object], fit: object, cache: CacheFolder | None
) -> ResizedSnapshot:
    """Return the snapshot with these fields resized too."""
    if not isinstance(sizes, Mapping) or not sizes:
        raise UsageError(f"resize takes a dict such as {{'obs/front': (224, 224)}}, got {sizes!r:.60}")
    resized = {
        name: Resizing.checked(name, lookup(snapshot.fields, name), size, fit) for name, size in flatten(sizes).items()
    }
    caches = dict.fromkeys(resized, cache) if cache else {}
    if cache and VERSIONS in snapshot.commit.arrays:  # An earlier version knows only its own arrays.
        cache.drop_others(_name_in_cache(snapshot), snapshot.commit.names_by_uid())
    if not isinstance(snapshot, ResizedSnapshot):
        return ResizedSnapshot(snapshot, resized, caches)
    for name in resized.keys() & snapshot.resized.keys():
        raise UsageError(f"{name!r} is resized already in this view; resize the store that it came from")
    return ResizedSnapshot(snapshot.stored, snapshot.resized | resized, snapshot.caches | caches)


@functools.cache
def _library_versions() -> list[str]:
    versions = []
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{library} {importlib.metadata.version(library)}")
    return versions
