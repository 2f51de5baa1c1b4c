"""Crash logs: rows that are not committed yet, in files that outlive a crash but are not part of the store.

A `LogFile` is a row of frames, each with a CRC, that is appended to with no sync. A torn frame ends it.
A `CrashLog` keeps an open episode in one, a step to a frame. A replay buffer's journal keeps an episode to a frame.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from episodestore.aliases import Json
from episodestore.arrays.rows import StoredRows, as_bytes
from episodestore.errors import CorruptStoreError
from episodestore.fields.field import Field, is_mapped
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage.draft import Part
from episodestore.storage.names import SPOOLS, payload_arrays
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import ORIGIN

#: <owner>.<origin>.steps
_NAME = re.compile(r"([0-9a-z]+)\.[0-9a-f]{1,16}\.steps")
#: The size and the CRC of a frame's body.
_FRAME_HEAD = struct.Struct("<QI")
#: The header and the per-episode values come before the steps.
_LEADING_FRAMES = 2
_BLOCK_BYTES = 8 << 20
_PIECE_OVERHEAD = 200

Piece = bytes | memoryview
Frame = list[memoryview]


def _frame_of(pieces: Sequence[Piece]) -> bytes:
    """Return pieces as a frame, whose body is their number, their sizes, and then the pieces."""
    sizes = struct.pack(f"<{len(pieces) + 1}I", len(pieces), *map(len, pieces))
    body = b"".join([sizes, *pieces])
    return _FRAME_HEAD.pack(len(body), zlib.crc32(body)) + body


def read_frames(file: BinaryIO) -> Iterator[Frame]:
    """Yield each frame's pieces, up to the first that is torn."""
    file_size = os.fstat(file.fileno()).st_size
    while True:
        head = file.read(_FRAME_HEAD.size)
        if len(head) < _FRAME_HEAD.size:
            return
        size, crc = _FRAME_HEAD.unpack(head)
        if not 4 <= size <= file_size - file.tell():
            return
        body = file.read(size)
        if zlib.crc32(body) != crc:
            return
        (count,) = struct.unpack_from("<I", body)
        sizes = struct.unpack_from(f"<{count}I", body, 4)
        edges = itertools.accumulate(sizes, initial=4 + 4 * count)
        yield [memoryview(body)[start:stop] for start, stop in itertools.pairwise(edges)]


def json_piece(value: Json) -> bytes:
    return json.dumps(value).encode()


def pieces_of(rows: StoredRows) -> list[Piece]:
    """Return raw rows as one piece, and encoded ones as a piece each."""
    return [as_bytes(rows)] if isinstance(rows, np.ndarray) else [chunk or b"" for chunk in rows]


def rows_of(field: Field, pieces: Sequence[memoryview], count: int) -> StoredRows:
    """Return the `count` rows that these pieces hold."""
    if is_mapped(field):
        return np.frombuffer(b"".join(pieces), field.dtype).reshape(count, *field.shape)
    return list(pieces)


class Written(NamedTuple):
    """The two are one value, so that Ctrl-C cannot part them."""

    frames: int
    bytes: int


class LogFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.written = Written(frames=0, bytes=0)

    def append(self, *frames: Sequence[Piece]) -> None:
        """Add frames with one write and no sync. A failed write is overwritten by the next."""
        data = b"".join(map(_frame_of, frames))
        count, offset = self.written
        files.write(self.path, [(offset, data)])
        self.written = Written(frames=count + len(frames), bytes=offset + len(data))


class Labels(NamedTuple):
    """What is known of an episode when it opens. `attrs` is JSON."""

    task: str
    key: str | None
    attrs: str | None


class CrashLog:
    """One episode's file: a header, the per-episode values that are known, then a frame for each step."""

    def __init__(self, path: str, signature: Signature, labels: Labels) -> None:
        self.path = path
        self.signature = signature
        self.labels = labels
        #: The number by which a stored episode is known to have come from this log.
        self.origin = int(os.path.basename(path).split(".")[1], 16)
        self._step_arrays = _arrays(signature, per_episode=False)
        self._file = LogFile(path)

    @property
    def steps(self) -> int:
        return max(0, self._file.written.frames - _LEADING_FRAMES)

    def begin(self, known: Signature, values: list[Part]) -> None:
        """Start the file. `known` is the signature without the per-episode fields that have no value yet."""
        header = self.labels._asdict() | {"signature": signature_to_json(known)}
        self._file = LogFile(self.path)
        self._file.append([json_piece(header)], _pack(_arrays(known, per_episode=True), values))

    def add(self, parts: list[Part]) -> None:
        """Append one step."""
        self._file.append(_pack(self._step_arrays, parts))

    def values(self) -> list[Part]:
        """Read the per-episode values of a loaded log back."""
        with open(self.path, "rb") as file:
            frames = list(itertools.islice(read_frames(file), 1, _LEADING_FRAMES))
        return list(_unpack(_arrays(self.signature, per_episode=True), frames))

    def parts(self) -> Iterator[Part]:
        """Read the steps back, a bounded amount at a time."""
        block: list[Frame] = []
        size = 0
        steps = 0
        with open(self.path, "rb") as file:
            for frame in itertools.islice(read_frames(file), _LEADING_FRAMES, _LEADING_FRAMES + self.steps):
                block.append(frame)
                size += sum(len(piece) + _PIECE_OVERHEAD for piece in frame)
                steps += 1
                if size >= _BLOCK_BYTES or steps == self.steps:
                    yield from _unpack(self._step_arrays, block)
                    block = []
                    size = 0
        if steps < self.steps:
            raise CorruptStoreError(f"{self.path} is damaged at step {steps}; repair recovers the steps before")

    def let_go(self) -> None:
        """Take the file from its owner, so that repair offers it back while the writer is still open."""
        with contextlib.suppress(OSError):
            files.replace(self.path, os.path.join(os.path.dirname(self.path), f"left.{self.origin:x}.steps"))

    @property
    def has_unread(self) -> bool:
        """Whether a loaded file goes on past its whole steps for longer than one torn step would."""
        size = self._file.written.bytes
        return os.path.getsize(self.path) - size > max(4096, 2 * size // max(self.steps, 1))

    @classmethod
    def load(cls, path: str) -> "CrashLog | None":
        """Return what a file holds of a recording, or None if not even its header is whole."""
        with open(path, "rb") as file:
            frames = read_frames(file)
            first = next(frames, None)
            if first is None:
                return None
            header = json.loads(bytes(first[0]))
            signature = signature_from_json(header.pop("signature"))
            log = cls(path, signature, Labels(**header))
            for count, _ in enumerate(frames, start=2):  # The header was the first.
                log._file.written = Written(frames=count, bytes=file.tell())
        return log


def _arrays(signature: Signature, *, per_episode: bool) -> dict[str, Field]:
    return {array: field for array, field in payload_arrays(signature).items() if field.per_episode == per_episode}


def _pack(arrays: dict[str, Field], parts: list[Part]) -> list[Piece]:
    """Return one row of each array as a frame."""
    pieces = {array: as_bytes(rows) if isinstance(rows, np.ndarray) else rows[0] or b"" for array, rows in parts}
    return [pieces[array] for array in arrays]


def _unpack(arrays: dict[str, Field], frames: list[Frame]) -> Iterator[Part]:
    for (array, field), pieces in zip(arrays.items(), zip(*frames)):
        yield array, rows_of(field, pieces, len(frames))


class Owner:
    """A writer's claim on its logs: one lock, however many episodes are open, that ends with its process."""

    def __init__(self, folder: Folder) -> None:
        self.pid = os.getpid()
        files.make_folder(folder.locate(SPOOLS))
        self._prefix = folder.locate(f"{SPOOLS}/{secrets.token_hex(8)}")
        self._lock = contextlib.ExitStack()
        self._lock.enter_context(locks.locked(f"{self._prefix}.lock"))

    def new_path(self) -> str:
        origin = secrets.randbits(62) + 1
        return f"{self._prefix}.{origin:x}.steps"

    def release(self) -> None:
        self._lock.close()
        if os.getpid() == self.pid:
            with contextlib.suppress(OSError):
                files.unlink(f"{self._prefix}.lock")


def lock_of(log_path: str) -> str:
    """Return the lock file of the log's owner."""
    return f"{log_path.rsplit('.', 2)[0]}.lock"


def abandoned(folder: Folder) -> list[str]:
    """Return the paths of the logs whose writers are gone, oldest first."""
    root = folder.locate(SPOOLS)
    names = os.listdir(root) if os.path.isdir(root) else []
    found = []
    for name in filter(_NAME.fullmatch, names):
        path = os.path.join(root, name)
        if _is_unowned(path) and os.path.isfile(path):
            with contextlib.suppress(FileNotFoundError):
                found.append((os.path.getmtime(path), path))
    return [path for _, path in sorted(found)]


def _is_unowned(log_path: str) -> bool:
    lock = lock_of(log_path)
    if not os.path.exists(lock):
        return True
    with locks.locked(lock, wait=False) as taken:
        return taken


def waiting(folder: Folder) -> list[CrashLog]:
    """Return the abandoned logs that `repair` would recover. Each is read through."""
    logs = []
    for path in [] if folder.remote else abandoned(folder):
        with contextlib.suppress(FileNotFoundError):
            logs.append(CrashLog.load(path))
    stored = set(Snapshot.latest(folder).history[:, ORIGIN].tolist()) if logs else set()
    return [log for log in logs if log and log.steps and log.origin not in stored]
