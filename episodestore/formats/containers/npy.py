"""The arrays of an npy or npz file, read in bounded memory and without running pickles."""

import abc
import contextlib
import functools
import math
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from types import EllipsisType
from typing import IO, Literal

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import pickles, torch_files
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
        return {name: _InArchive(self, name) for name in self.entries}


class Member(abc.ABC):
    """One array, as a column. It is made from a file that is at its header.

    Attributes:
        stored_bytes: The size of the file that holds it, unpacked.
    """

    stored_bytes: int

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        is_old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        self.shape, is_fortran, self.dtype = read_header(file)
        self.offset = file.tell()
        self.order: Literal["C", "F"] = "F" if is_fortran else "C"
        self.size = math.prod(self.shape) * self.dtype.itemsize
        self._whole: Array | None = None

    def __getitem__(self, rows: int | slice | tuple[slice, ...] | EllipsisType) -> Array:
        if self.dtype.hasobject or self.size <= BLOCK_BYTES:
            return self._read_whole()[rows]
        # A map that is dropped at once keeps the pages of a large file out of this process's memory.
        return np.array(np.memmap(self._unpacked, self.dtype, "r", self.offset, self.shape, self.order)[rows])

    def unpickle(self, file: IO[bytes]) -> Array:
        """Read an array of objects from a file that is past its header."""
        array = pickles.load(file, inert=["*"], builders=torch_files.BUILDERS, where=repr(self.name))
        if not isinstance(array, np.ndarray) or array.shape != self.shape:
            raise FormatError(f"{self.name!r} does not hold an array of shape {self.shape}")
        self._whole = array
        return array

    def _read_whole(self) -> Array:
        if self._whole is not None:
            return self._whole
        with self._open() as file:
            self._go_to_data(file)
            if self.dtype.hasobject:
                return self.unpickle(file)
            self._whole = np.frombuffer(file.read(self.size), self.dtype).reshape(self.shape, order=self.order)
        return self._whole

    def _go_to_data(self, file: IO[bytes]) -> None:
        file.seek(self.offset)

    @abc.abstractmethod
    def _open(self) -> IO[bytes]: ...

    @property
    @abc.abstractmethod
    def _unpacked(self) -> IO[bytes] | Path: ...


class _InArchive(Member):
    """Its checksum is verified before any of its rows is given out."""

    def __init__(self, archive: Archive, name: str) -> None:
        self._archive = archive
        self._entry = archive.entries[name]
        self.stored_bytes = self._entry.file_size
        with self._open() as file:
            super().__init__(name, file)
        if not self.dtype.hasobject and self.offset + self.size != self.stored_bytes:
            raise FormatError(f"{name!r} does not have the size that its shape {self.shape} needs")

    def _open(self) -> IO[bytes]:
        return self._archive.zip.open(self._entry)

    def _go_to_data(self, file: IO[bytes]) -> None:
        file.read(self.offset)  # A seek would turn the checksum off.

    @functools.cached_property
    def _unpacked(self) -> IO[bytes]:
        copy = self._archive.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the archive closes it)
        with self._open() as file:
            shutil.copyfileobj(file, copy, 1 << 20)
        copy.flush()
        return copy


class _InFile(Member):
    def __init__(self, name: str, file: IO[bytes], path: Path) -> None:
        super().__init__(name, file)
        self._path = path
        self.stored_bytes = path.stat().st_size

    def _open(self) -> IO[bytes]:
        return self._path.open("rb")

    @property
    def _unpacked(self) -> Path:
        return self._path


def arrays_in(path: Path) -> list[Member]:
    """Return the array of an npy file, or all of them if a script went on saving into it."""
    arrays = []
    size = path.stat().st_size
    with path.open("rb") as file:
        while file.tell() < size:
            array = _InFile(path.name, file, path)
            if array.dtype.hasobject:
                array.unpickle(file)
            elif file.seek(array.size, os.SEEK_CUR) > size:
                raise FormatError(f"it ends before the array of shape {array.shape} does; get the file again")
            arrays.append(array)
    return list(arrays)
