"""One file or Zarr group as a tree. The arrays of npy, npz, HDF5 and Zarr stay on disk until they are asked for."""

import bz2
import functools
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Literal

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.arrays import spelling, turning
from episodestore.formats.arrays.tree import Opaque, Plain, Tree, nested
from episodestore.formats.containers import hdf5, npy, parquet, pickles, torch_files, zarr_arrays
from episodestore.formats.containers.columns import Column
from episodestore.formats.source import Source, head

Container = Literal["npy", "npz", "hdf5", "zarr", "pickle", "torch", "json", "jsonl", "parquet", "arrow"]

_PICKLES = (".pkl", ".pickle", ".p", ".pk", ".pck", ".pt", ".pth", ".joblib")
_COMPRESSED: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BY_START: dict[bytes, Container] = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"ARROW1": "arrow"}
_BY_SUFFIX: dict[str, Container] = {".json": "json", ".jsonl": "jsonl", ".arrow": "arrow"}
_ZLIB_START = b"\x78"


def container_of(path: Path) -> Container | None:
    """Return what kind of container this is, by its first bytes and its name."""
    if path.is_dir():
        return "zarr" if any((path / name).exists() for name in (".zgroup", "zarr.json")) else None
    start = head(path, 512)
    if not start or start.startswith(b"version https://git-lfs"):
        return None
    if start.startswith(b"PK\3\4"):
        if path.suffix == ".npz" or b".npy" in start:
            return "npz"
        return "torch" if b"/data.pkl" in start or path.suffix in _PICKLES else None
    if hdf5.is_hdf5(path):
        return "hdf5"
    for magic, container in _BY_START.items():
        if start.startswith(magic):
            return container
    suffix = (Path(path.stem) if path.suffix in _COMPRESSED else path).suffix.lower()
    is_pickle = suffix in _PICKLES or re.match(rb"\x80[\x02-\x05]", start)
    return "pickle" if is_pickle else _BY_SUFFIX.get(suffix)


def is_read_whole(path: Path) -> bool:
    return container_of(path) not in (None, "npy", "npz", "hdf5", "zarr")


def tree_of(path: Path, source: Source) -> Tree:
    """Return a container's content. Files that stay open are put in `source.opened`."""
    container = container_of(path)
    if container == "npz":
        archive = source.opened.enter_context(npy.Archive(path))
        return nested({name: _unpacked(column) for name, column in archive.columns.items()}, {})
    if container == "npy":
        arrays = [_unpacked(column) for column in npy.arrays_in(path)]
        return arrays[0] if len(arrays) == 1 else arrays
    if container == "hdf5":
        attrs: Attrs = {}
        file = source.opened.enter_context(hdf5.open_file(path))
        attrs |= hdf5.read_attrs(file)
        datasets = hdf5.datasets(file, attrs=attrs, wrap=hdf5.Reopened.within(file))
        return nested({name: _unpacked(column) for name, column in datasets.items()}, attrs)
    if container == "zarr":
        return nested(*zarr_arrays.contents(source, path))
    if container is None:
        raise FormatError("it is in no container that is known")
    status = path.stat()
    return _read_whole(path.absolute(), container, status.st_size, status.st_mtime_ns)


def forget() -> None:
    """Release the last file that was read whole."""
    _read_whole.cache_clear()


@functools.lru_cache(1)  # A file is asked for once to be detected, and again to be read.
def _read_whole(path: Path, container: Container, size: int, changed: int) -> Tree:
    if container in ("parquet", "arrow"):
        return _arrow_tree(path, container)
    if container == "torch":
        with zipfile.ZipFile(path) as archive:
            name = torch_files.pickle_in(archive)
            if name is None:
                raise FormatError("it is a zip, but not one that torch.save wrote; unpack it first")
            return Plain(size).of(torch_files.load(archive, name))
    with _opened(path) as file:
        if container == "pickle":
            content = _pickled(file, size)
        elif container == "json":
            content = turning.from_pandas_json(json.load(file))
        else:
            content = [json.loads(line) for line in file if line.strip()]
        return Plain(max(size, file.tell())).of(content)


def _opened(path: Path) -> IO[bytes]:
    if path.suffix in _COMPRESSED:
        file: IO[bytes] = _COMPRESSED[path.suffix](path)
        return file
    if head(path, 1) == _ZLIB_START:  # As joblib compresses.
        return io.BufferedReader(io.BytesIO(zlib.decompress(path.read_bytes())))
    return path.open("rb")


def _pickled(file: Any, size: int) -> object:
    """Return what a file of pickles holds: a list of them if a script went on dumping into it."""
    found: list[object] = []
    while file.peek(1):
        content = pickles.load(file, inert=["*"], builders=torch_files.BUILDERS)
        if type(content) is int and content == torch_files.LEGACY_MAGIC:
            return torch_files.load_legacy(file, size)
        found.append(content)
    return found[0] if len(found) == 1 else found


def _unpacked(column: Any) -> Tree:
    """Return a pickled array as the tree that it holds, and an array of records with actions as a group."""
    if isinstance(column, npy.Member) and column.dtype.hasobject:
        try:
            return Plain(column.stored_bytes).of(column[...])
        except FormatError as error:  # Other arrays may be all that is needed.
            return Opaque("pickle", str(error))
    fields = column.dtype.names or ()
    if "action" not in spelling.roles_of(fields).values():
        return column
    records: Array = column[...]
    return {name: records[name] for name in fields}


def _arrow_tree(path: Path, container: Container) -> dict[str, Tree]:
    if container == "parquet":
        table = require("pyarrow.parquet", "arrow").read_table(path, partitioning=None)
    else:
        ipc = require("pyarrow.ipc", "arrow")
        with (ipc.open_file if head(path, 6) == b"ARROW1" else ipc.open_stream)(path) as reader:
            table = reader.read_all()
    names = [name for name in table.column_names if not name.startswith("__index_level_")]  # pandas adds those.
    return {name: _arrow_column(table[name].combine_chunks()) for name in names}


def _arrow_column(column: parquet.ArrowArray) -> Tree:
    types = require("pyarrow.types", "arrow")
    if types.is_struct(column.type):
        fields = {field.name: values for field, values in zip(column.type, column.flatten())}
        if fields.keys() == {"bytes", "path"}:  # A picture, as Hugging Face's datasets keep it.
            return fields["bytes"].to_pylist()
        return {name: _arrow_column(values) for name, values in fields.items()}
    if types.is_temporal(column.type):
        return column.cast("string").to_pylist()
    try:
        numbers: Column | None = parquet.to_numbers(column)
    except ValueError:
        if not hasattr(column, "value_lengths"):
            return column.to_pylist()
        return [None if row.values is None else _arrow_column(row.values) for row in column]
    return column.to_pylist() if numbers is None else numbers
