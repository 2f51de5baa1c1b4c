"""TensorFlow Datasets' features: what features.json declares, and how a tf.train.Example holds it."""

import dataclasses
import json
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import MAX_ROW_BYTES
from episodestore.formats.containers import image_files
from episodestore.formats.containers.protobuf import Message

_KINDS = ("featuresDict", "sequence", "tensor", "image", "text", "classLabel")
_OLD_KINDS = {"Dataset": "sequence", "Scalar": "tensor"}
_DTYPES = {"string": "object", "str": "object", "str_": "object", "bool_": "bool"}


@dataclasses.dataclass(frozen=True)
class Feature:
    """A leaf of features.json. `kind` is "tensor", "image", or the name of a class that cannot be read.

    `lengths` has one entry for each sequence around the leaf, the steps first. An unknown size is -1.
    """

    key: str
    kind: str
    lengths: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "object"
    encoding: str = "none"


def features(node: Any, key: str = "", lengths: tuple[int, ...] = ()) -> Iterator[Feature]:
    """Yield the leaves of a features.json, in any of the three forms that TFDS has written."""
    name = node.get("type", node.get("pythonClassName", "")).rpartition(".")[2]
    if "type" in node:
        kind, body = _OLD_KINDS.get(name, name[:1].lower() + name[1:]), node["content"]
        body = json.loads(body) if isinstance(body, str) else body
        if kind == "featuresDict" and "proto_cls" not in node:
            body = {"features": body}
    else:
        kind = next((kind for kind in _KINDS if kind in node), name)
        body = node.get(kind)
    if kind == "featuresDict":
        for child, inner in sorted(body.get("features", {}).items()):
            yield from features(inner, f"{key}/{child}" if key else child, lengths)
    elif kind == "sequence":
        yield from features(body["feature"], key, (*lengths, int(body.get("length") or -1)))
    elif kind in ("text", "classLabel"):
        yield Feature(key, "tensor", lengths, dtype="object" if kind == "text" else "int64")
    elif kind in ("tensor", "image"):
        shape = body.get("shape", ())
        sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
        shape = tuple(-1 if size is None else int(size) for size in sizes)
        dtype = _DTYPES.get(body["dtype"], body["dtype"])
        if dtype == "bfloat16" or np.dtype(dtype).kind not in "biufO":
            kind = dtype
        yield Feature(key, kind, lengths, shape, dtype, (body.get("encoding") or "none").lower())
    else:
        yield Feature(key, name, lengths)


@dataclasses.dataclass(frozen=True)
class Packed:
    """Values that are decoded one at a time, since together they may not fit in memory."""

    length: int
    decode: Callable[[int], Array]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Array:
        return self.decode(range(self.length)[index])


class Example:
    """One tf.train.Example."""

    def __init__(self, data: bytes) -> None:
        self.lists = {entry.text(1): entry.child(2) for entry in Message(data).child(1).children(1)}

    def has(self, feature: Feature) -> bool:
        return any(feature.key + end in self.lists for end in ("", "/value", "/ragged_flat_values"))

    def items(self, feature: Feature, count: int | None = None) -> Any:
        """Return the feature's values along one axis, whatever sequences they are in.

        That is an array, or `Packed` arrays, or for images other than float32 a list of their files.
        """
        key = feature.key + ("/ragged_flat_values" if len(feature.lengths) > 1 else "")
        if feature.kind == "image":
            files = [bytes(blob) for blob in self._list(key).child(1).blobs(1)]
            if feature.dtype != "float32":
                return files
            # TFDS writes the four bytes of each float as the channels of a PNG.
            return Packed(len(files), lambda i: image_files.decode(files[i], 4).view("<f4"))
        if feature.encoding == "none":
            count = count or (1 if -1 in feature.shape else -1)
            return _shaped(self._flat(key, feature.dtype), (count, *feature.shape), key)
        dynamic = feature.shape.count(-1) > 1
        blobs = self._list(f"{key}/value" if dynamic else key).child(1).blobs(1)
        shapes = [feature.shape] * len(blobs)
        if dynamic:
            shapes = _shaped(self._flat(f"{key}/shape", "int64"), (len(blobs), len(feature.shape)), key).tolist()
        return Packed(len(blobs), lambda i: _unpacked(feature, blobs[i], shapes[i]))

    def row_lengths(self, feature: Feature) -> Array:
        """Return how many items each step has, for a sequence inside the steps."""
        return self._flat(f"{feature.key}/ragged_row_lengths_0", "int64")

    def _list(self, key: str) -> Message:
        if key not in self.lists:
            raise FormatError(f"the record has no {key!r}, which features.json declares; use --exclude")
        return self.lists[key]

    def _flat(self, key: str, dtype: str) -> Array:
        held = self._list(key)
        if dtype == "object":
            return np.array([str(b, "utf-8", "backslashreplace") for b in held.child(1).blobs(1)], object)
        # An Example has only float32 and int64, so a float64 tensor was narrowed when it was written.
        real = np.dtype(dtype).kind == "f"
        return held.child(2).floats(1).astype(dtype) if real else held.child(3).integers(1, dtype)


def _unpacked(feature: Feature, data: bytes | memoryview, shape: tuple[int, ...]) -> Array:
    dtype = np.dtype(feature.dtype)
    if feature.encoding == "zlib":
        most = MAX_ROW_BYTES if -1 in shape else min(math.prod(shape) * dtype.itemsize, MAX_ROW_BYTES)
        try:
            data = zlib.decompressobj().decompress(data, max(most, 0) + 1)
        except zlib.error as error:
            raise FormatError(f"{feature.key!r} does not decompress ({error}); get the file again") from None
    raw = _shaped(np.frombuffer(data, np.uint8), (-1, dtype.itemsize), feature.key)
    return _shaped(raw.view(dtype), shape, feature.key)


def _shaped(flat: Array, shape: tuple[int, ...], key: str) -> Array:
    try:
        return flat.reshape(shape)
    except ValueError:
        raise FormatError(
            f"{key!r} has {flat.size:,} values, which do not make the shape {tuple(shape)}; "
            "check that features.json belongs to these files"
        ) from None
