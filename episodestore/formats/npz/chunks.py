"""DreamerV3's replay folder: chunks of a fixed number of rows, each naming the next. Episodes run across them."""

import functools
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.npy import Archive

_NAME = re.compile(r"\d{8}T\w+-(?P<id>\w{20,})-(?P<next>\w{20,})-(?P<length>\d+)\.npz")


class Chunk(NamedTuple):
    """One save of a chunk. As it fills, it is saved again with the same `id` and a greater `length`."""

    path: Path
    id: str
    next_id: str
    length: int

    def read(self, *names: str) -> dict[str, Array]:
        """Return the filled rows of these arrays, or of all."""
        with Archive(self.path) as archive:
            return {name: archive.columns[name][: self.length] for name in names or archive.entries}


def chunk_at(path: Path) -> Chunk | None:
    """Return the chunk that a file's name describes, if it is named as one."""
    name = _NAME.fullmatch(path.name)
    if name is None:
        return None
    return Chunk(path=path, id=name["id"], next_id=name["next"], length=int(name["length"]))


class Chain:
    """A chunk, and the later ones that its last episode runs into."""

    def __init__(self, first: Chunk) -> None:
        self.first = first

    def is_superseded(self) -> bool:
        return self._folder().by_id.get(self.first.id) != self.first

    def lacks_start(self) -> bool:
        """Say whether the first rows are of an episode whose earlier chunk is gone."""
        return not self._is_first[self.first][0] and self.first.id not in self._folder().next_ids

    def episodes(self) -> list[slice]:
        """Return the rows, in `columns`, of each episode that starts in the first chunk."""
        own_rows = len(self._is_first[self.first])
        bounds = np.flatnonzero(np.concatenate([*self._is_first.values(), [True]])).tolist()
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds) if start < own_rows]

    @functools.cached_property
    def columns(self) -> dict[str, Array]:
        parts = [chunk.read() for chunk in self._is_first]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    @functools.cached_property
    def _is_first(self) -> dict[Chunk, Array]:
        """The `is_first` of each chunk of the chain, which ends with the next one in which an episode starts."""
        chunk = self.first
        found = {chunk: chunk.read("is_first")["is_first"]}
        is_running = bool(found[chunk].any())
        while is_running:
            later = self._folder().by_id.get(chunk.next_id)
            if later is None or later in found:
                break
            chunk = later
            found[chunk] = chunk.read("is_first")["is_first"]
            is_running = not found[chunk].any()
        return found

    def _folder(self) -> "_Folder":
        folder = self.first.path.parent
        return _list_chunks(folder, folder.stat().st_mtime_ns)


class _Folder(NamedTuple):
    by_id: dict[str, Chunk]  # The longest save of each chunk.
    next_ids: set[str]


@functools.lru_cache(1)
def _list_chunks(folder: Path, changed: int) -> _Folder:
    """List a folder once for all its chunks. `changed` tells one state of it from the next."""
    chunks = sorted(filter(None, map(chunk_at, folder.iterdir())), key=lambda chunk: chunk.length)
    return _Folder(by_id={chunk.id: chunk for chunk in chunks}, next_ids={chunk.next_id for chunk in chunks})
