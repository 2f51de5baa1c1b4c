"""A file with a frame for each row of some arrays: an episode's steps, or one stream's readings."""

import json
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.rows import StoredRows, as_bytes
from episodestore.fields.field import Field, is_mapped, row_bytes
from episodestore.fields.signature import Signature
from episodestore.storage.draft import Part, RowEncoder
from episodestore.storage.frames import Frame, LogFile, Piece, json_piece, rows_of

BLOCK_BYTES = 8 << 20
TIME_BYTES = 8
_PIECE_OVERHEAD = 200


class RowLog:
    """A frame has a piece for each array, which is empty for a missing value, and then the time if rows have one.

    It may end with one more, which names the arrays whose pieces are plain values that have yet to be encoded.
    """

    #: The frames before the first row's.
    leading_frames = 0

    def __init__(self, path: str, fields: Signature, arrays: dict[str, Field], *, is_timed: bool) -> None:
        self.path = path
        #: The fields whose values make a row.
        self.fields = fields
        self.arrays = arrays
        self.is_timed = is_timed
        self.file = LogFile(path)

    @property
    def rows(self) -> int:
        return max(0, self.file.written.frames - self.leading_frames)

    def add(self, parts: list[Part], time: int | None, unencoded: Collection[str]) -> None:
        """Append one row."""
        pieces = pack(self.arrays, parts)
        if time is not None:
            pieces.append(time.to_bytes(TIME_BYTES, "little", signed=True))
        if unencoded:
            pieces.append(json_piece(list(unencoded)))
        self.file.append(pieces)

    def time_in(self, frame: Frame) -> int:
        return int.from_bytes(frame[len(self.arrays)], "little", signed=True)

    def plain_value(self, frame: Frame, place: int, array: str) -> Array | None:
        """Return the value in a frame's piece at this place, if that has yet to be encoded."""
        usual = len(self.arrays) + self.is_timed
        if len(frame) == usual or array not in json.loads(bytes(frame[usual])):
            return None
        field = self.arrays[array]
        return np.frombuffer(frame[place], field.dtype).reshape(field.shape)

    def with_plain_value(self, frame: Frame, value: Array) -> Frame:
        """Return a frame of the only array, with this value in the place of its encoded one."""
        return [as_bytes(value), frame[1], memoryview(json_piece(list(self.arrays)))]

    def unpack(self, frames: Iterable[Frame], wanted: Collection[str]) -> Iterator[Part]:
        """Yield the rows of the wanted arrays as a store keeps them, a bounded amount at a time."""
        encoders = {array: RowEncoder(field) for array, field in self.arrays.items() if not is_mapped(field)}
        for block in self._blocks(frames):
            for place, array in enumerate(self.arrays):
                if array in wanted:
                    yield array, self._rows(block, place, array, encoders.get(array))

    def _blocks(self, frames: Iterable[Frame]) -> Iterator[list[Frame]]:
        filler = sum(row_bytes(field) for field in self.arrays.values() if field.optional and is_mapped(field))
        block: list[Frame] = []
        size = 0
        for frame in frames:
            block.append(frame)
            size += filler + sum(len(piece) + _PIECE_OVERHEAD for piece in frame)
            if size >= BLOCK_BYTES:
                yield block
                block = []
                size = 0
        if block:
            yield block

    def _rows(self, block: list[Frame], place: int, array: str, encoder: RowEncoder | None) -> StoredRows:
        field = self.arrays[array]
        if encoder is None:
            size = row_bytes(field)
            return rows_of(field, [frame[place] or memoryview(bytes(size)) for frame in block], len(block))
        # Each piece that is encoded already goes to the encoder as None, so that it starts anew after that.
        return [encoder(self.plain_value(frame, place, array)) or frame[place] for frame in block]


def pack(arrays: Iterable[str], parts: list[Part]) -> list[Piece]:
    """Return one row of each array as a piece."""
    pieces = {array: as_bytes(rows) if isinstance(rows, np.ndarray) else rows[0] or b"" for array, rows in parts}
    return [pieces.get(array, b"") for array in arrays]
