"""What every codec does."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from episodestore.aliases import Array
from episodestore.fields.field import Field

Chunk = bytes | memoryview
Encoder = Callable[[Array | bytes], bytes]


class Codec(ABC):
    """Turns one row of a field into one Zarr chunk and back. Instances are shared between threads.

    A method that meets bytes it cannot use raises ValueError; its caller adds the place.
    """

    #: Whether a row can depend on the rows before it.
    sequential = False
    #: Whether coding a row is long enough, and frees the GIL, to be worth a thread.
    heavy = True

    def __init__(self, field: Field) -> None:
        self.field = field

    @abstractmethod
    def metadata(self) -> dict[str, Any]:
        """Return the Zarr `data_type`, `fill_value`, row `shape`, inner `codecs` and `attributes`."""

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


class MediaCodec(Codec):
    """A codec whose rows Zarr sees as opaque bytes, since one unknown codec hides the whole group."""

    media_type: str

    def metadata(self) -> dict[str, Any]:
        return {
            "data_type": "bytes",
            "fill_value": "",
            "shape": [],
            "codecs": [{"name": "vlen-bytes"}],
            "attributes": {"media_type": self.media_type},
        }

    @staticmethod
    def wrap(payload: bytes) -> bytes:
        """Return the vlen-bytes chunk that holds `payload`."""
        return struct.pack("<II", 1, len(payload)) + payload

    @staticmethod
    def unwrap(chunk: Chunk) -> memoryview:
        """Return the payload of a vlen-bytes chunk, without copying it."""
        if len(chunk) < 8 or struct.unpack_from("<II", chunk) != (1, len(chunk) - 8):
            raise ValueError("its length prefix does not match its size")
        return memoryview(chunk)[8:]
