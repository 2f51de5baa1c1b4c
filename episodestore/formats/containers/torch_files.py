"""What `torch.save` writes, and tensors in a pickle, as NumPy arrays. Neither PyTorch nor the file's code is run."""

import io
import math
import struct
import zipfile
from collections.abc import Callable
from typing import IO

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import pickles
from episodestore.formats.containers.pickles import Unpickled

#: The first pickle of a file from before PyTorch 1.6, and of a storage inside an ordinary pickle.
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "<u2", "Long": "<i8", "Int": "<i4", "Short": "<i2",
    "Char": "i1", "Byte": "u1", "Bool": "?", "ComplexFloat": "<c8", "ComplexDouble": "<c16",
    "uint16": "<u2", "uint32": "<u4", "uint64": "<u8", "Untyped": "u1",
}  # fmt: skip
#: How many times a tensor may repeat its storage, as `expand` makes it do.
_MOST_REPEATS = 1 << 12


class _Storage:
    """The values that tensors are views of. The old format gives them only after the tensors."""

    def __init__(self, kind: Unpickled, data: bytes | bytearray) -> None:
        self.kind = _kind(kind)
        self.data = data

    def values(self, kind: str | None = None) -> Array:
        values = np.frombuffer(self.data, _DTYPES[kind or self.kind])
        # NumPy has no bfloat16, which is the upper half of a float32.
        return (values.astype("<u4") << 16).view("<f4") if (kind or self.kind) == "BFloat16" else values


def _kind(named: Unpickled) -> str:
    kind: str = named.name.rpartition(".")[2].removesuffix("Storage")
    if kind not in _DTYPES:
        raise FormatError(f"it has a tensor of the type {kind}, which cannot be read; save it as float32")
    return kind


def _tensor(storage: _Storage, offset: int, shape: Unpickled, strides: Unpickled, kind: str | None = None) -> Array:
    values = storage.values(kind)
    if math.prod(shape) > _MOST_REPEATS * max(1, len(values)):
        raise ValueError("a tensor is far larger than its data")
    size = values.itemsize  # NumPy checks that the view lies within the buffer.
    start = offset * size if math.prod(shape) else 0
    return np.ndarray(tuple(shape), values.dtype, values, start, tuple(stride * size for stride in strides))


def _storage_in(data: bytes) -> Unpickled:
    file = io.BytesIO(data)
    if pickles.load(file) != LEGACY_MAGIC:
        raise ValueError("a tensor's data is not as PyTorch writes it")
    return load_legacy(file, len(data))


#: What to build for the functions that a pickle of tensors names.
BUILDERS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": lambda *args: _tensor(*args[:4]),
    "torch._utils._rebuild_tensor_v3": lambda *args: _tensor(args[0], args[1], args[2], args[3], _kind(args[6])),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": _storage_in,
}


def pickle_in(archive: zipfile.ZipFile) -> str | None:
    """Return the name of the pickle in a zip that `torch.save` wrote."""
    return next((name for name in archive.namelist() if name.endswith("/data.pkl") and name.count("/") == 1), None)


def load(archive: zipfile.ZipFile, name: str) -> Unpickled:
    """Return what the pickle of this name holds."""
    folder = name.removesuffix("data.pkl")
    if f"{folder}byteorder" in archive.namelist() and archive.read(f"{folder}byteorder") != b"little":
        raise FormatError("it was saved on a big-endian machine; save it again as NumPy arrays")
    storages: dict[str, _Storage] = {}

    def storage(identity: Unpickled) -> _Storage:
        _, kind, key, *_ = identity
        if key not in storages:
            storages[key] = _Storage(kind, archive.read(f"{folder}data/{key}"))
        return storages[key]

    with archive.open(name) as file:
        return pickles.load(io.BufferedReader(file), inert=["*"], builders=BUILDERS, persistent=storage)  # type: ignore[type-var]


def load_legacy(file: IO[bytes], size: int) -> Unpickled:
    """Return what follows `LEGACY_MAGIC` in a file of `size` bytes."""
    pickles.load(file)  # The version of the format.
    if not pickles.load(file)["little_endian"]:
        raise FormatError("it was saved on a big-endian machine; save it again as NumPy arrays")
    start = file.tell()
    kinds: dict[str, Unpickled] = {}
    # The data follows the pickle, so that is read twice: first only for the types of its storages.
    pickles.load(file, inert=["*"], persistent=lambda identity: kinds.setdefault(identity[2], identity[1]))
    storages = {}
    for key in pickles.load(file):
        (count,) = struct.unpack("<q", file.read(8))
        length = count * np.dtype(_DTYPES[_kind(kinds[key])]).itemsize
        storages[key] = _Storage(kinds[key], file.read(max(0, min(length, size))))
        if len(storages[key].data) != length:
            raise FormatError("the file ends early; get it again")
    file.seek(start)
    return pickles.load(file, inert=["*"], builders=BUILDERS, persistent=lambda identity: storages[identity[2]])
