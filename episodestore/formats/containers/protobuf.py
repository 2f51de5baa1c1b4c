"""The protobuf wire format, which TFRecords and ML-Agents demos use."""

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError

_EMPTY = memoryview(b"")


def varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return the number that starts at `at`, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise _damaged()


def _damaged() -> FormatError:
    return FormatError("a protobuf message is damaged or cut short; get the file again")


class Message:
    """One message, read by field number. Nothing is copied, and an absent field has protobuf's default."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._parts: dict[int, list[memoryview]] = {}
        view, at = memoryview(data), 0
        while at < len(view):
            tag, at = varint(view, at)
            wire = tag & 7
            if wire == 0:
                size = varint(view, at)[1] - at
            elif wire == 2:
                size, at = varint(view, at)
            elif wire in (1, 5):
                size = 8 if wire == 1 else 4
            else:
                raise _damaged()
            if tag < 8 or at + size > len(view):
                raise _damaged()
            self._parts.setdefault(tag >> 3, []).append(view[at : at + size])
            at += size

    def __contains__(self, number: int) -> bool:
        return number in self._parts

    def blobs(self, number: int) -> list[memoryview]:
        return self._parts.get(number, [])

    def blob(self, number: int) -> memoryview:
        return self._parts.get(number, [_EMPTY])[-1]

    def text(self, number: int) -> str:
        return str(self.blob(number), "utf-8", "replace")

    def child(self, number: int) -> "Message":
        return Message(self.blob(number))

    def children(self, number: int) -> list["Message"]:
        return [Message(part) for part in self.blobs(number)]

    def integer(self, number: int) -> int:
        return varint(self.blob(number), 0)[0] if number in self else 0

    def real(self, number: int) -> np.float32:
        return np.float32(next(iter(self.floats(number)), 0))

    def floats(self, number: int) -> Array:
        """Return a repeated float field, packed or not."""
        data = self._joined(number)
        if len(data) % 4:
            raise _damaged()
        return np.frombuffer(data, "<f4")

    def integers(self, number: int, dtype: str = "int64") -> Array:
        """Return a repeated integer or bool field, packed or not."""
        raw, parts = np.frombuffer(self._joined(number), np.uint8), [np.empty(0, dtype)]
        while len(raw):  # In blocks, since an episode of pixels takes 40 bytes each on the way.
            ends = np.flatnonzero(raw[: 1 << 16] < 0x80)
            sizes = np.diff(ends, prepend=-1)
            if not len(ends) or sizes.max() > 10:
                raise _damaged()
            # From each number's last byte, which is its most significant, back to its first.
            values = raw[ends].astype(np.uint64)
            for back in range(1, sizes.max()):
                longer = np.flatnonzero(sizes > back)
                values[longer] = values[longer] << np.uint64(7) | raw[ends[longer] - back] & 0x7F
            parts.append(values.view(np.int64).astype(dtype))
            raw = raw[ends[-1] + 1 :]
        return np.concatenate(parts)

    def _joined(self, number: int) -> bytes | memoryview:
        parts = self.blobs(number)
        return parts[0] if len(parts) == 1 else b"".join(parts)
