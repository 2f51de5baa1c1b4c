"""Spools: the steps of open episodes, in files that outlive a crash but are not part of the store."""

import contextlib
import itertools
import json
import os
import re
import secrets
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from episodestore.arrays.layout import as_bytes
from episodestore.errors import CorruptStoreError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.commit import SPOOLS, payload_arrays
from episodestore.storage.draft import Part

_NAME = re.compile(r"([0-9a-z]+)\.[0-9a-f]{1,16}\.steps")
_FRAME = struct.Struct("<QI")
_BLOCK_BYTES = 8 << 20


def frame_of(pieces: Sequence[bytes | memoryview]) -> bytes:
    body = b"".join([struct.pack(f"<{len(pieces) + 1}I", len(pieces), *map(len, pieces)), *pieces])
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def read_frames(file: BinaryIO) -> Iterator[list[memoryview]]:
    """Yield each frame's pieces, up to the first that is torn."""
    size = os.fstat(file.fileno()).st_size
    while len(head := file.read(_FRAME.size)) == _FRAME.size:
        length, crc = _FRAME.unpack(head)
        if not 4 <= length <= size - file.tell() or zlib.crc32(body := file.read(length)) != crc:
            return
        (count,) = struct.unpack_from("<I", body)
        edges = itertools.accumulate(struct.unpack_from(f"<{count}I", body, 4), initial=4 + 4 * count)
        yield [memoryview(body)[start:stop] for start, stop in itertools.pairwise(edges)]


class Spool:
    """One episode's file: a header, the per-episode values that are known, then a frame for each step."""

    def __init__(self, path: str, signature: Signature, header: dict[str, Any]) -> None:
        self.path, self.signature, self.header = path, signature, header
        self.origin = int(os.path.basename(path).split(".")[1], 16)
        arrays = payload_arrays(signature)
        self._steps = {array: field for array, field in arrays.items() if not field.per_episode}
        self._values = {array: field for array, field in arrays.items() if field.per_episode}
        self._written = (0, 0)  # Steps and bytes, in one value so that Ctrl-C cannot part them.

    @property
    def steps(self) -> int:
        return self._written[0]

    def begin(self, known: Signature, values: list[Part]) -> None:
        """Start the file. `known` is the signature without the per-episode fields that have no value yet."""
        fields = signature_to_json(known)
        data = frame_of([json.dumps(self.header | {"signature": fields}).encode()])
        data += self._pack({array: f for array, f in payload_arrays(known).items() if f.per_episode}, values)
        files.write(self.path, [(0, data)])
        self._written = (0, len(data))

    def add(self, parts: list[Part]) -> None:
        """Append one step with one write and no sync. A failed one is overwritten by the next."""
        data, (steps, offset) = self._pack(self._steps, parts), self._written
        files.write(self.path, [(offset, data)])
        self._written = (steps + 1, offset + len(data))

    @staticmethod
    def _pack(arrays: dict[str, Field], parts: list[Part]) -> bytes:
        pieces = {name: as_bytes(rows) if isinstance(rows, np.ndarray) else rows[0] or b"" for name, rows in parts}
        return frame_of([pieces[array] for array in arrays])

    @staticmethod
    def _unpack(arrays: dict[str, Field], frames: list[list[memoryview]]) -> Iterator[Part]:
        for (array, field), pieces in zip(arrays.items(), zip(*frames)):
            if field.codec == "raw":
                yield array, np.frombuffer(b"".join(pieces), field.dtype).reshape(len(pieces), *field.shape)
            else:
                yield array, list(pieces)

    def values(self) -> list[Part]:
        with open(self.path, "rb") as file:
            return list(self._unpack(self._values, list(itertools.islice(read_frames(file), 1, 2))))

    def parts(self) -> Iterator[Part]:
        """Read the steps back, a bounded amount at a time."""
        with open(self.path, "rb") as file:
            block, size, count = [], 0, 0
            for count, frame in enumerate(itertools.islice(read_frames(file), 2, 2 + self.steps), 1):
                block.append(frame)
                size += sum(len(piece) + 200 for piece in frame)
                if size >= _BLOCK_BYTES or count == self.steps:
                    yield from self._unpack(self._steps, block)
                    block, size = [], 0
        if count < self.steps:
            raise CorruptStoreError(f"{self.path} is damaged at step {count}; repair recovers the steps before")

    def let_go(self) -> None:
        """Take the file from its owner, so that repair offers it back while the writer is still open."""
        with contextlib.suppress(OSError):
            files.replace(self.path, os.path.join(os.path.dirname(self.path), f"left.{self.origin:x}.steps"))

    @property
    def has_unread(self) -> bool:
        """Whether a loaded file goes on past its whole steps for longer than one torn step would."""
        steps, size = self._written
        return os.path.getsize(self.path) - size > max(4096, 2 * size // max(steps, 1))

    @classmethod
    def load(cls, path: str) -> "Spool | None":
        """Return what a file holds of a recording, or None if not even its header is whole."""
        with open(path, "rb") as file:
            frames = read_frames(file)
            if (first := next(frames, None)) is None:
                return None
            header = json.loads(bytes(first[0]))
            signature = signature_from_json(header.pop("signature"))
            spool = cls(path, signature, header)
            for steps, _ in enumerate(frames):
                spool._written = (steps, file.tell())
        return spool


class Owner:
    """A writer's claim on its spools: one lock, however many episodes are open, that ends with its process."""

    def __init__(self, folder: Folder) -> None:
        self.pid, self._stack = os.getpid(), contextlib.ExitStack()
        files.make_folder(folder.locate(SPOOLS))
        self._prefix = folder.locate(f"{SPOOLS}/{secrets.token_hex(8)}")
        self._stack.enter_context(files.locked(f"{self._prefix}.lock"))

    def new_path(self) -> str:
        return f"{self._prefix}.{secrets.randbits(62) + 1:x}.steps"

    def release(self) -> None:
        self._stack.close()
        if os.getpid() == self.pid:
            with contextlib.suppress(OSError):
                files.unlink(f"{self._prefix}.lock")


def abandoned(folder: Folder) -> list[str]:
    """Return the spool files whose writers are gone, oldest first."""
    root, found = folder.locate(SPOOLS), []
    for name in filter(_NAME.fullmatch, os.listdir(root) if os.path.isdir(root) else ()):
        path = os.path.join(root, name)
        lock = lock_of(path)
        with files.locked(lock, wait=False) if os.path.exists(lock) else contextlib.nullcontext(True) as free:
            if free and os.path.isfile(path):
                with contextlib.suppress(FileNotFoundError):
                    found.append((os.path.getmtime(path), path))
    return [path for _, path in sorted(found)]


def lock_of(spool: str) -> str:
    return f"{spool.rsplit('.', 2)[0]}.lock"
