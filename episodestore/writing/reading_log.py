"""One stream's readings in an open episode. They are logged as they come, and put in order when they are read back."""

import array as typed
import itertools
import os
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.errors import CorruptStoreError
from episodestore.fields.field import Field, is_mapped, is_sequential, row_bytes
from episodestore.storage.draft import Part
from episodestore.storage.frames import FRAME_HEAD, Frame, OpenLogFile, bytes_before_pieces, read_frames
from episodestore.storage.names import array_of, lengths_of, payload_arrays
from episodestore.writing.row_log import BLOCK_BYTES, TIME_BYTES, RowLog


class ReadingLog(RowLog):
    file: OpenLogFile

    def __init__(self, path: str, name: str, field: Field) -> None:
        kept = (array_of(name, field), lengths_of(name))
        arrays = {array: its_field for array, its_field in payload_arrays({name: field}).items() if array in kept}
        super().__init__(path, {name: field}, arrays, is_timed=True)
        self.field = field
        self.file = OpenLogFile(path)


class LoggedReadings:
    """The whole readings in a log's file. It takes 24 bytes of memory for each.

    Attributes:
        times: Ascending. Readings with the same time stay in the order in which they came.
        unread_bytes: How much of the file follows the last whole reading.
    """

    def __init__(self, log: ReadingLog) -> None:
        self._log = log
        # Raw readings all have frames of one size, so NumPy can take thousands apart at once.
        self._layout = _frame_layout(log) if is_mapped(log.field) else None
        times = np.empty(0, np.int64)
        self._offsets = np.zeros(1, np.int64)
        self.unread_bytes = 0
        if os.path.exists(log.path):
            with open(log.path, "rb") as file:
                times = self._scan(file) if self._layout is None else self._scan_raw(file, self._layout)
            self.unread_bytes = os.path.getsize(log.path) - int(self._offsets[-1])
        if len(times) < log.rows:
            raise CorruptStoreError(f"{log.path} is damaged at reading {len(times)}; repair recovers those before")
        self._order = times.argsort(kind="stable")
        self.times = times[self._order]

    def _scan(self, file: BinaryIO) -> Array:
        times = typed.array("q")
        offsets = typed.array("q", [0])
        for frame in read_frames(file):
            times.append(self._log.time_in(frame))
            offsets.append(file.tell())
        self._offsets = np.array(offsets)
        return np.array(times, np.int64)

    def _scan_raw(self, file: BinaryIO, layout: np.dtype[np.void]) -> Array:
        size = layout.itemsize
        blocks = [np.empty(0, np.int64)]
        while True:
            data = memoryview(file.read(_frames_in_block(layout) * size))
            frames = np.frombuffer(data, layout, len(data) // size)
            crcs = [zlib.crc32(data[at + FRAME_HEAD.size : at + size]) for at in range(0, frames.nbytes, size)]
            is_whole = np.logical_and.accumulate(frames["crc"] == np.array(crcs, np.uint32))
            blocks.append(frames["time"][is_whole])
            if len(blocks[-1]) < _frames_in_block(layout):
                break
        times = np.concatenate(blocks)
        self._offsets = np.arange(len(times) + 1) * size
        return times

    def parts(self) -> Iterator[Part]:
        """Read the values back in the order of `times`, a bounded amount at a time."""
        if not len(self.times):
            return
        with open(self._log.path, "rb") as file:
            if self._layout is not None:
                yield from self._raw_parts(file, self._layout)
            elif is_sequential(self._log.field):
                yield from self._log.unpack(self._decodable_frames(file), self._log.arrays)
            else:
                yield from self._log.unpack(self._frames(file, self._order), self._log.arrays)

    def _raw_parts(self, file: BinaryIO, layout: np.dtype[np.void]) -> Iterator[Part]:
        count = _frames_in_block(layout)
        for at in range(0, len(self._order), count):
            pieces = []
            for first, length in _runs(self._order[at : at + count]):
                file.seek(first * layout.itemsize)
                pieces.append(file.read(length * layout.itemsize))
            frames = np.frombuffer(b"".join(pieces), layout)
            for array in self._log.arrays:
                yield array, np.ascontiguousarray(frames[array])

    def _frames(self, file: BinaryIO, numbers: Array) -> Iterator[Frame]:
        for first, length in _runs(numbers):
            file.seek(int(self._offsets[first]))
            yield from itertools.islice(read_frames(file), length)

    def _decodable_frames(self, file: BinaryIO) -> Iterator[Frame]:
        """Yield a video's frames in order. One that no longer follows the packet which it builds on is decoded."""
        log = self._log
        codec = codec_for(log.field)
        (array,) = log.arrays
        last_packet = None
        for number, frame in zip(map(int, self._order), self._frames(file, self._order)):
            if log.plain_value(frame, 0, array) is not None:
                last_packet = None
            elif last_packet == number - 1 or codec.is_keyframe(frame[0]):
                last_packet = number
            else:
                last_packet = None
                frame = log.with_plain_value(frame, self._decoded(number))
            yield frame

    def _decoded(self, number: int) -> Array:
        field = self._log.field
        codec = codec_for(field)
        chunks: list[memoryview] = []
        with open(self._log.path, "rb") as file:
            for frame in self._frames(file, np.arange(number, -1, -1)):
                chunks.insert(0, frame[0])
                if codec.is_keyframe(frame[0]):
                    break
        pixels = np.empty(field.shape, field.dtype)
        codec.decode_run(chunks, [*[None] * (len(chunks) - 1), pixels])
        return pixels


def _frame_layout(log: ReadingLog) -> np.dtype[np.void]:
    names = ["crc", *log.arrays, "time"]
    formats = ["<u4", *((field.dtype, field.shape) for field in log.arrays.values()), "<i8"]
    sizes = [*map(row_bytes, log.arrays.values()), TIME_BYTES]
    *offsets, size = itertools.accumulate(sizes, initial=bytes_before_pieces(len(sizes)))
    return np.dtype({"names": names, "formats": formats, "offsets": [FRAME_HEAD.size - 4, *offsets], "itemsize": size})


def _frames_in_block(layout: np.dtype[np.void]) -> int:
    """The loop over a block holds the GIL, so it is short: another take may be under way."""
    return max(1, min(1024, BLOCK_BYTES // layout.itemsize))


def _runs(numbers: Array) -> Iterator[tuple[int, int]]:
    """Yield the first and the length of each run of consecutive numbers."""
    edges = np.concatenate([[0], np.flatnonzero(np.diff(numbers) != 1) + 1, [len(numbers)]])
    return zip(numbers[edges[:-1]].tolist(), np.diff(edges).tolist())
