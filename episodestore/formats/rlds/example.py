"""A record's tf.train.Example, and how TensorFlow Datasets lays each feature's values out in it."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import MAX_ROW_BYTES
from episodestore.formats.containers import image_files, protobuf
from episodestore.formats.containers.protobuf import Member, Schema
from episodestore.formats.rlds.features import UNKNOWN, Feature

# From TensorFlow's example.proto and feature.proto. Packed numbers look like bytes from outside,
# so their lists are declared as bytes, and stay so until they are wanted.
_SCHEMA = Schema(
    "tfrecord",
    {
        "Example": [Member("features", 1, "Features")],
        "Features": [Member("entries", 1, "Entry", repeated=True)],
        "Entry": [Member("key", 1, "bytes"), Member("value", 2, "Feature")],
        "Feature": [
            Member("bytes_list", 1, "BytesList"),
            Member("float_list", 2, "BytesList"),
            Member("int64_list", 3, "BytesList"),
        ],
        "BytesList": [Member("value", 1, "bytes", repeated=True)],
        "FloatList": [Member("value", 1, "float", repeated=True)],
        "Int64List": [Member("value", 1, "int64", repeated=True)],
    },
)
_BLOCK_BYTES = 1 << 16


@dataclasses.dataclass(frozen=True)
class Packed:
    """Values that are decoded one at a time, since together they may not fit in memory."""

    length: int
    decode: Callable[[int], Array]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Array:
        return self.decode(range(self.length)[index])

    def __iter__(self) -> Iterator[Array]:
        return map(self.decode, range(self.length))


class Example:
    """One record, which is one episode."""

    def __init__(self, data: bytes) -> None:
        entries = _SCHEMA.parse("Example", data).features.entries
        self._lists = {entry.key.decode(errors="replace"): entry.value for entry in entries}

    def has(self, feature: Feature) -> bool:
        return any(feature.key + end in self._lists for end in ("", "/value", "/ragged_flat_values"))

    def items(self, feature: Feature, count: int | None = None) -> Array | Packed | list[bytes]:
        """Return the feature's values along one axis, whatever sequences they are in.

        Images, other than float32 ones, come as their files. `count` is the number of values, if it is known.
        """
        key = f"{feature.key}/ragged_flat_values" if feature.is_nested else feature.key
        if feature.kind == "image":
            files = self._blobs(key)
            if feature.dtype != "float32":
                return list(files)
            # TFDS writes the four bytes of each float as the channels of a PNG.
            return Packed(len(files), lambda index: image_files.decode(files[index], 4).view("<f4"))
        if feature.encoding != "none":
            return self._packed(feature, key)
        count = count or (1 if UNKNOWN in feature.shape else UNKNOWN)
        return _shaped(self._flat(key, feature.dtype), (count, *feature.shape), key)

    def row_lengths(self, feature: Feature) -> Array:
        """Return how many items each step has, for a sequence inside the steps."""
        return self._flat(f"{feature.key}/ragged_row_lengths_0", "int64")

    def _packed(self, feature: Feature, key: str) -> Packed:
        if feature.shape.count(UNKNOWN) <= 1:
            blobs = self._blobs(key)
            return Packed(len(blobs), lambda index: _unpacked(feature, blobs[index], feature.shape))
        blobs = self._blobs(f"{key}/value")
        shapes = _shaped(self._flat(f"{key}/shape", "int64"), (len(blobs), len(feature.shape)), key).tolist()
        return Packed(len(blobs), lambda index: _unpacked(feature, blobs[index], shapes[index]))

    def _list(self, key: str) -> protobuf.Message:
        if key not in self._lists:
            raise FormatError(f"the record has no {key!r}, which features.json declares; use --exclude")
        return self._lists[key]

    def _blobs(self, key: str) -> Sequence[bytes]:
        blobs: Sequence[bytes] = self._list(key).bytes_list.value
        return blobs

    def _flat(self, key: str, dtype: str) -> Array:
        if dtype == "object":
            return np.array([blob.decode(errors="backslashreplace") for blob in self._blobs(key)], object)
        if np.dtype(dtype).kind == "f":
            # An Example has only float32, so a float64 tensor was narrowed when it was written.
            return _floats(self._list(key).float_list, key).astype(dtype, copy=False)
        blocks = (_SCHEMA.parse("Int64List", block).value for block in _in_blocks(self._list(key).int64_list))
        return np.concatenate([protobuf.integers(block).astype(dtype) for block in blocks])


def _floats(float_list: protobuf.Message, key: str) -> Array:
    if not float_list.value:  # They are not packed.
        return protobuf.floats(_SCHEMA.parse("FloatList", float_list.SerializeToString()).value)
    packed = np.frombuffer(b"".join(float_list.value), np.uint8)
    return _shaped(packed, (UNKNOWN, 4), key).view("<f4").ravel()


def _in_blocks(int64_list: protobuf.Message) -> Iterator[bytes]:
    """Cut a list of integers into short Int64Lists: parsed whole, an episode's pixels would take 16 bytes each."""
    runs = list(int64_list.value)
    if not any(runs):  # They are not packed.
        yield int64_list.SerializeToString()
    for run in runs:
        start = 0
        while start < len(run):
            stop = start + _BLOCK_BYTES
            # A number takes up to ten bytes, and only its last is below 128.
            stop += next((extra for extra, byte in enumerate(run[stop - 1 : stop + 9]) if byte < 128), 0)
            yield _SCHEMA.serialize("BytesList", value=[run[start:stop]])
            start = stop


def _unpacked(feature: Feature, data: bytes, shape: Sequence[int]) -> Array:
    dtype = np.dtype(feature.dtype)
    if feature.encoding == "zlib":
        most = MAX_ROW_BYTES if UNKNOWN in shape else min(math.prod(shape) * dtype.itemsize, MAX_ROW_BYTES)
        try:
            data = zlib.decompressobj().decompress(data, max(most, 0) + 1)
        except zlib.error as error:
            raise FormatError(f"{feature.key!r} does not decompress ({error}); get the file again") from None
    whole_numbers = _shaped(np.frombuffer(data, np.uint8), (UNKNOWN, dtype.itemsize), feature.key)
    return _shaped(whole_numbers.view(dtype), shape, feature.key)


def _shaped(flat: Array, shape: Sequence[int], key: str) -> Array:
    try:
        return flat.reshape(shape)
    except ValueError:
        raise FormatError(
            f"{key!r} has {flat.size:,} values, which do not make the shape {tuple(shape)}; "
            "check that features.json belongs to these files"
        ) from None
