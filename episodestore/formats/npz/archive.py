"""The arrays of an npz file, read in bounded memory and without running pickles."""

import contextlib
import functools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import EllipsisType
from typing import IO, Literal

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.signature import flatten
from episodestore.formats.containers import pickles
from episodestore.formats.containers.columns import BLOCK_BYTES, Column
from episodestore.formats.source import fingerprint


class Archive(contextlib.ExitStack):
    """An open npz file. `digest` stands for all of its content."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.zip = self.enter_context(zipfile.ZipFile(path))
        arrays = [entry for entry in self.zip.infolist() if entry.filename.endswith(".npy")]
        self.entries = {entry.filename.removesuffix(".npy"): entry for entry in arrays}
        self.digest = fingerprint(sorted((name, entry.CRC, entry.file_size) for name, entry in self.entries.items()))

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        return {name: Member(self, name) for name in self.entries}


class Member:
    """One array, as a column. Its checksum is verified before any of its rows is given out."""

    def __init__(self, archive: Archive, name: str) -> None:
        self.archive = archive
        self.name = name
        self.entry = archive.entries[name]
        with archive.zip.open(self.entry) as file:
            is_old = np.lib.format.read_magic(file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
            self.shape, is_fortran, self.dtype = read_header(file)
            self.offset = file.tell()
        self.order: Literal["C", "F"] = "F" if is_fortran else "C"
        self.size = math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and self.offset + self.size != self.entry.file_size:
            raise FormatError(f"{name!r} does not have the size that its shape {self.shape} needs")

    def __getitem__(self, rows: int | slice | tuple[slice, ...] | EllipsisType) -> Array:
        if self.dtype.hasobject or self.size <= BLOCK_BYTES:
            return self._whole[rows]
        # A map that is dropped at once keeps the pages of a large file out of this process's memory.
        return np.array(np.memmap(self._unpacked, self.dtype, "r", self.offset, self.shape, self.order)[rows])

    @functools.cached_property
    def _whole(self) -> Array:
        with self.archive.zip.open(self.entry) as file:
            file.read(self.offset)
            if not self.dtype.hasobject:
                flat = np.frombuffer(file.read(), self.dtype)
                return flat.reshape(self.shape, order=self.order)
            array = pickles.load(file, where=repr(self.name))
        if not isinstance(array, np.ndarray) or array.shape != self.shape:
            raise FormatError(f"{self.name!r} does not hold an array of shape {self.shape}")
        return array

    @functools.cached_property
    def _unpacked(self) -> IO[bytes]:
        copy = self.archive.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the archive closes it)
        with self.archive.zip.open(self.entry) as file:
            shutil.copyfileobj(file, copy, 1 << 20)
        copy.flush()
        return copy


def object_columns(name: str, objects: Array) -> tuple[dict[str, Array], list[str]]:
    """Return an array of objects as columns, and the names of those that are left out.

    Dicts give a column for each key that every row has.
    """
    rows = list(objects.flat)
    if not rows or not all(isinstance(row, dict) for row in rows):
        return {name: _stacked(rows, objects.shape)}, []
    rows = [flatten(row, f"{name}/") for row in rows]
    keys = dict.fromkeys(key for row in rows for key in row)
    everywhere = [key for key in keys if all(key in row for row in rows)]
    columns = {key: _stacked([row[key] for row in rows], objects.shape) for key in everywhere}
    return columns, [key for key in keys if key not in columns]


def _stacked(rows: Sequence[object], shape: tuple[int, ...]) -> Array:
    try:
        array = np.array(rows)
        return array.reshape(*shape, *array.shape[1:]) if shape else array[0, ...]
    except ValueError:  # The rows differ in shape.
        return np.fromiter(rows, object, len(rows)).reshape(shape)
