"""What every codec does, and what the codecs of numbers and of pictures share."""

import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.codecs.resizing import Resizing
from episodestore.fields.field import Field, is_lossy, is_mapped, is_sequential, row_bytes

#: One row as it is stored.
Chunk = bytes | memoryview
Encoder = Callable[[Array | bytes], bytes]

#: What Zarr's vlen codecs put before a lone item: the number of items, which is 1, and the item's size.
VLEN_PREFIX = struct.Struct("<II")
_HEAVY_ROW_BYTES = 16 << 10


class RowMetadata(NamedTuple):
    """How Zarr sees one row, in the words of a zarr.json."""

    data_type: str
    fill_value: Json
    shape: list[int]
    codecs: list[dict[str, Json]]
    attributes: dict[str, Json]


class Codec(ABC):
    """Turns one row of a field into one Zarr chunk and back. Instances are shared between threads.

    A method that meets bytes it cannot use raises ValueError; its caller adds the place.
    """

    #: Whether coding a row is long enough, and frees the GIL, to be worth a thread.
    heavy = True
    #: By how much rows usually shrink at least. It sets how many go into a shard.
    usual_ratio = 2

    def __init__(self, field: Field) -> None:
        self.field = field
        # A field is checked against these three before it has a codec, so `fields/field.py` is their one source.
        #: Whether rows lie on disk as they do in memory.
        self.mapped = is_mapped(field)
        #: Whether a decoded row can differ from the array that was encoded.
        self.lossy = is_lossy(field)
        #: Whether a row can depend on the rows before it.
        self.sequential = is_sequential(field)

    @abstractmethod
    def metadata(self) -> RowMetadata:
        """Describe a row so that any Zarr reader can decode it."""

    @abstractmethod
    def encode(self, value: Array | bytes) -> bytes:
        """Return the chunk for a C-contiguous array of the field's shape, or for bytes that passed `check`."""

    @abstractmethod
    def decode(self, chunk: Chunk, out: Array) -> None:
        """Fill `out`, which is C-contiguous and has the field's shape."""

    def check(self, data: bytes) -> None:
        """Raise ValueError unless `data` is an already encoded value that can be stored as it is."""
        raise ValueError("bytes are stored as they are only in jpeg, png and video fields")

    def encoder(self) -> Encoder:
        """Return a function that encodes one episode's rows in order, each at once. Its first is a keyframe."""
        return self.encode

    def is_keyframe(self, chunk: Chunk) -> bool:
        """Say whether the chunk decodes without those before it."""
        return True

    def decode_run(self, chunks: Sequence[Chunk], outs: Sequence[Array | None]) -> None:
        """Decode consecutive rows that start with a keyframe. A row whose `out` is None is not wanted."""
        for chunk, out in zip(chunks, outs):
            if out is not None:
                self.decode(chunk, out)

    def decode_resized(self, chunks: Sequence[Chunk], outs: Sequence[Array | None], resizing: Resizing) -> None:
        """Do as `decode_run` does, into `outs` of the resized shape. A sequential codec must have its own."""
        picture = np.empty(self.field.shape, self.field.dtype)
        for chunk, out in zip(chunks, outs):
            if out is not None:
                self.decode(chunk, picture)
                resizing.apply(picture, out)


class NumbersCodec(Codec):
    """A lossless codec that Zarr knows, so that its readers see the field's own shape and dtype."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self.heavy = row_bytes(field) >= _HEAVY_ROW_BYTES

    @abstractmethod
    def compressors(self) -> list[dict[str, Json]]:
        """Return the Zarr codecs that the numbers' bytes go through."""

    def metadata(self) -> RowMetadata:
        zero = {"b": False, "c": [0, 0]}.get(self.field.dtype.kind, 0)
        to_bytes = {"name": "bytes", "configuration": {"endian": sys.byteorder}}
        return RowMetadata(
            data_type=self.field.dtype.name,
            fill_value=zero,
            shape=list(self.field.shape),
            codecs=[to_bytes, *self.compressors()],
            attributes={},
        )


def bytes_of(value: Array) -> Array:
    """Return a C-contiguous array's memory as a flat uint8 view."""
    return value.reshape(-1).view(np.uint8)


class PictureSize(NamedTuple):
    height: int
    width: int
    channels: int


class MediaCodec(Codec):
    """A codec of pictures, shaped (height, width) or (height, width, channels), with colour in RGB order.

    Zarr sees its rows as opaque bytes, one file or packet each, since one unknown codec would hide the whole group.
    The array's attributes give their `media_type`.
    """

    media_type: str

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        channels = field.shape[2] if len(field.shape) == 3 else 1
        self.size = PictureSize(height=field.shape[0], width=field.shape[1], channels=channels)

    def metadata(self) -> RowMetadata:
        return RowMetadata(
            data_type="bytes",
            fill_value="",
            shape=[],
            codecs=[{"name": "vlen-bytes"}],
            attributes={"media_type": self.media_type},
        )

    @staticmethod
    def wrap(payload: bytes) -> bytes:
        """Return the vlen-bytes chunk that holds `payload`."""
        return VLEN_PREFIX.pack(1, len(payload)) + payload

    @staticmethod
    def unwrap(chunk: Chunk) -> memoryview:
        """Return the payload of a vlen-bytes chunk, without copying it."""
        size = len(chunk) - VLEN_PREFIX.size
        if size < 0 or VLEN_PREFIX.unpack_from(chunk) != (1, size):
            raise ValueError("its length prefix does not match its size")
        return memoryview(chunk)[VLEN_PREFIX.size :]
