"""The arrays of an npz file, read in bounded memory and without running pickles."""

import contextlib
import functools
import math
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import pickles
from episodestore.formats.containers.columns import BLOCK_BYTES
from episodestore.formats.importing.source import fingerprint


class Archive(contextlib.ExitStack):
    """An open npz file. `digest` stands for all of its content."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.zip = self.enter_context(zipfile.ZipFile(path))
        self.entries = {e.filename[:-4]: e for e in self.zip.infolist() if e.filename.endswith(".npy")}
        self.digest = fingerprint(sorted((name, e.CRC, e.file_size) for name, e in self.entries.items()))

    @functools.cached_property
    def columns(self) -> dict[str, Any]:
        return {name: Member(self, name) for name in self.entries}


class Member:
    """One array, as a column. Its checksum is verified before any of its rows is given out."""

    def __init__(self, archive: Archive, name: str) -> None:
        self.archive, self.name, self.entry = archive, name, archive.entries[name]
        with archive.zip.open(self.entry) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            self.shape, self.fortran, self.dtype = header(file)
            self.offset = file.tell()
        self.size = math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and self.offset + self.size != self.entry.file_size:
            raise FormatError(f"{name!r} does not have the size that its shape {self.shape} needs")

    def __getitem__(self, rows: Any) -> Any:
        if self.dtype.hasobject or self.size <= BLOCK_BYTES:
            return self._whole[rows]
        # A map that is dropped at once keeps the pages of a large file out of this process's memory.
        order: Any = "F" if self.fortran else "C"
        return np.array(np.memmap(self._unpacked, self.dtype, "r", self.offset, self.shape, order)[rows])

    @functools.cached_property
    def _whole(self) -> Array:
        with self.archive.zip.open(self.entry) as file:
            file.read(self.offset)
            if not self.dtype.hasobject:
                flat = np.frombuffer(file.read(), self.dtype)
                return flat.reshape(self.shape, order="F" if self.fortran else "C")
            array = pickles.load(file, where=repr(self.name))
        if not isinstance(array, np.ndarray) or array.shape != self.shape:
            raise FormatError(f"{self.name!r} does not hold an array of shape {self.shape}")
        return array

    @functools.cached_property
    def _unpacked(self) -> IO[bytes]:
        copy = self.archive.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self.archive.zip.open(self.entry) as file:
            shutil.copyfileobj(file, copy, 1 << 20)
        copy.flush()
        return copy
