"""The arrays of someone else's Zarr group, as columns that do not take a missing chunk for zeros in silence."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs, Dtype
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers import missing_rows
from episodestore.formats.containers.ambiguity import question, setting
from episodestore.formats.containers.borders.padding import rows_before_blanks
from episodestore.formats.containers.columns import Column, count
from episodestore.formats.source import Options, Source

#: A zarr.Array, whose own types allow far more than the slices that are used here.
ZarrArray = Any
FIELD = "episodestore_field"  # The attribute in which our own export keeps a field's name.


class Found(NamedTuple):
    """An array's path in the group, its folder on disk or in a zip, and its metadata as JSON text."""

    path: str
    folder: Traversable
    metadata: str

    def is_from_zarr_2(self) -> bool:
        """Say whether zarr-python 2, which sorts its keys, wrote the array."""
        return bool(next(iter(json.loads(self.metadata))) == "chunks")


def children(folder: Traversable) -> list[Traversable]:
    return sorted(folder.iterdir(), key=lambda child: child.name)


def find_arrays(folder: Traversable, path: str) -> Iterator[Found]:
    """Yield each array at or below `folder`, which has this path in the group."""
    for file in (folder / ".zarray", folder / "zarr.json"):
        metadata = file.read_text(encoding="utf-8") if file.is_file() else "{}"
        if "shape" in json.loads(metadata):
            yield Found(path=path, folder=folder, metadata=metadata)
            return
    if "/" in path and not any((folder / name).is_file() for name in (".zgroup", "zarr.json")):
        raise FormatError(f"{path}/.zarray is missing; a copy may have left out the files that start with a dot")
    for child in children(folder):
        if child.is_dir() and not child.name.startswith("."):
            yield from find_arrays(child, f"{path}/{child.name}")


class CheckedArray:
    """A column that looks for each chunk's file before it reads.

    `has_every_chunk` says that its writer left none out. zarr-python 3 leaves out those that hold only fill.
    """

    def __init__(self, source: Source, array: ZarrArray, folder: Traversable, has_every_chunk: bool) -> None:
        self.array = array
        self.shape: tuple[int, ...] = array.shape
        self.dtype: Dtype = array.dtype
        self.chunks: tuple[int, ...] = array.chunks
        self._file_shape: tuple[int, ...] = array.shards or array.chunks
        self._source = source
        self._folder = folder
        self._has_every_chunk = has_every_chunk

    def written_rows(self) -> int:
        """Return how many rows the array's chunk files have room for."""
        return missing_rows.rows_in_chunks(self.shape, self._file_shape, _count_files(self._folder))

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Array:
        slices = index if isinstance(index, tuple) else [index]
        touched = []
        for part, edge, size in itertools.zip_longest(slices, self.shape, self._file_shape):
            start, stop, _ = (part or slice(None)).indices(edge)
            touched.append(range(start // size, math.ceil(stop / size)))
        for key in map(self.array.metadata.encode_chunk_key, itertools.product(*touched)):
            if not (self._folder / key).is_file():
                self._check_gap(key)
        return np.asarray(self.array[index])

    def _check_gap(self, key: str) -> None:
        """Raise for a missing chunk, unless it is of a reward or flag that zarr 3 found to be all fill."""
        if missing_rows.may_fill(self._source.options):
            return
        fill = self.array.fill_value
        if not self._has_every_chunk and math.prod(self.shape[1:]) == 1:
            self._source.note("warning", f"{self.array.path!r} lacks chunks, which read as {fill}")
            return
        problem = f"the chunk {self.array.path}/{key} is missing; if the copy is incomplete, get the dataset again"
        reading = setting(f"it was left out because it held only {fill}", "missing_chunks", "fill")
        raise question(self._source.options, problem, [reading])


def contents(source: Source, folder: Path) -> tuple[dict[str, Column], Attrs]:
    """Return the arrays of a group on disk by their paths, and the attributes of the group and of those."""
    attrs = group_attrs(folder)
    columns = {}
    for child in children(folder):
        for found in find_arrays(child, child.name) if is_member(child) else ():
            column, own = open_array(source, folder, "", found)
            attrs |= {f"{found.path}/{key}": value for key, value in own.items()}
            columns[found.path] = column
    return columns, attrs


def is_member(child: Traversable) -> bool:
    return child.is_dir() and child.name != "__MACOSX" and not child.name.startswith(".")


def group_attrs(folder: Traversable) -> Attrs:
    attrs: Attrs = {}
    if (folder / ".zattrs").is_file():
        attrs |= json.loads((folder / ".zattrs").read_bytes())
    if (folder / "zarr.json").is_file():
        attrs |= json.loads((folder / "zarr.json").read_bytes()).get("attributes", {})
    return attrs


def open_array(source: Source, store: Any, prefix: str, found: Found) -> tuple[Column, Attrs]:
    """Return an array that lies at `prefix` in a Zarr store as a column, with its attributes."""
    import zarr

    if "imagecodecs_" in found.metadata:
        require("imagecodecs.numcodecs", "umi").register_codecs(verbose=False)
        source.note("converted", f"{found.path!r} is decoded to pixels; --codec jpeg or video keeps it small")
    array: ZarrArray = zarr.open_array(store, path=prefix + found.path, mode="r")
    has_every_chunk = found.is_from_zarr_2() or FIELD in array.attrs
    column: Column = CheckedArray(source, array, found.folder, has_every_chunk) if array.shape else array
    return column, dict(array.attrs)


def check_written(options: Options, columns: Mapping[str, object]) -> None:
    """Raise for arrays that lack a great many rows, or rows that no array has. Other gaps show on reading."""
    arrays = {name: column for name, column in columns.items() if isinstance(column, CheckedArray) and count(column)}
    written = {name: column.written_rows() for name, column in arrays.items()}
    longest = max(map(count, arrays.values()), default=0)
    by_step = {name: column.array for name, column in arrays.items() if count(column) == longest}
    is_any_whole = any(written[name] == longest for name in by_step)
    for name, column in arrays.items():
        lacks_a_great_many = count(column) - written[name] > missing_rows.MAX_FILLED_ROWS
        is_suspect = not is_any_whole if name in by_step else lacks_a_great_many
        if is_suspect:
            usable = rows_before_blanks(by_step, min(written[name] for name in by_step))
            missing_rows.check_written(options, name, count(column), written[name], usable)


def _count_files(folder: Traversable) -> int:
    chunks = [child for child in folder.iterdir() if not child.name.startswith((".", "zarr.json"))]
    return sum(_count_files(child) if child.is_dir() else 1 for child in chunks)
