"""The Zarr replay buffers of Diffusion Policy and UMI, as a folder or a zip."""

import functools
import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import under
from episodestore.formats.containers.flat import Table
from episodestore.formats.importing.source import Episode, Unit, head

_ENDS = "meta/episode_ends"
FIELD = "episodestore_field"  # The attribute in which our own export keeps a field's name.


class DiffusionPolicy(Columnar):
    settings: ClassVar = {"missing_chunks": "'fill' reads a missing chunk file as the array's fill value"}
    splits = True

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return (path / _ENDS).is_dir()
        if head(path, 4) != b"PK\3\4" or path.suffix == ".npz":
            return False
        with zipfile.ZipFile(path) as archive:
            return _prefix(archive) is not None

    @functools.cached_property
    def table(self) -> Table:
        import zarr

        root: Any = self.path
        store: Any = self.path
        prefix = ""
        if self.path.is_file():
            archive = self.opened.enter_context(zipfile.ZipFile(self.path))
            root = zipfile.Path(archive, prefix := _prefix(archive) or "")
            store = self.opened.enter_context(zarr.storage.ZipStore(self.path, mode="r"))
        for child in root.iterdir():
            if child.name == ".zattrs":
                self.attrs.update(json.loads(child.read_bytes()))
            elif child.name == "zarr.json":
                self.attrs.update(json.loads(child.read_bytes()).get("attributes", {}))
            elif child.is_dir() and child.name not in ("data", "meta", "__MACOSX") and child.name[0] != ".":
                self.note("skipped", f"{child.name!r}: it lies outside data and meta")
        columns: dict[str, Any] = {}
        for name, folder, text in itertools.chain(_arrays(root / "data", "data"), _arrays(root / "meta", "meta")):
            if "imagecodecs_" in text:
                require("imagecodecs.numcodecs", "umi").register_codecs(verbose=False)
                self.note("converted", f"{name!r} is decoded to pixels; --codec jpeg or video keeps it small")
            array = zarr.open_array(store, path=prefix + name, mode="r")
            self.attrs.update({f"{name}/{key}": value for key, value in array.attrs.items() if key != FIELD})
            # zarr-python 2, which sorts its keys, writes every chunk; 3 leaves out those that hold only fill.
            whole = next(iter(json.loads(text))) == "chunks" or FIELD in array.attrs
            columns[name] = _Chunks(self, array, folder, whole) if array.shape else array
        if _ENDS not in columns:
            raise FormatError(f"{_ENDS} is missing, so the episodes cannot be told apart")
        ends = columns.pop(_ENDS)[:]
        named: dict[str, Any] = {}
        for path, column in columns.items():
            name = _field(path, columns)
            named[path if name in named else name] = column  # data/task and meta/task may both be there.
        return Table(self, named, ends)

    def units(self) -> Iterable[Unit]:
        return self.table.units()

    def read(self, unit: Unit) -> Iterable[Episode]:
        return self.table.read(unit.where)


class _Chunks:
    """A Zarr array that does not take a missing chunk for zeros in silence."""

    def __init__(self, source: Columnar, array: Any, folder: Any, whole: bool) -> None:
        self.source, self.array, self.folder, self.whole = source, array, folder, whole
        self.shape, self.dtype, self.attrs = array.shape, array.dtype, array.attrs
        self.chunks = array.chunks

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        spans = [(start, stop), *((0, edge) for edge in self.shape[1:])]
        grid = [range(a // size, -(-b // size)) for (a, b), size in zip(spans, self.array.shards or self.array.chunks)]
        for key in map(self.array.metadata.encode_chunk_key, itertools.product(*grid)):
            if (self.folder / key).exists() or self.source.options.settings.get("missing_chunks") == "fill":
                continue
            if self.whole:
                raise FormatError(
                    f"the chunk {self.array.path}/{key} is missing; get the dataset again, or, if it was "
                    "written without its empty chunks, use --set missing_chunks=fill"
                )
            self.source.note("warning", f"{self.array.path!r} lacks chunks, which read as {self.array.fill_value}")
        return np.asarray(self.array[start:stop])


def _prefix(archive: zipfile.ZipFile) -> str | None:
    """Return the folder inside a zip that holds the buffer."""
    marks = (f"{_ENDS}/.zarray", f"{_ENDS}/zarr.json")
    found = sorted(name.rpartition(_ENDS)[0] for name in archive.namelist() if name.endswith(marks))
    if len(found) > 1:
        raise FormatError(f"it holds {len(found)} replay buffers; unpack it, and import the ones you want")
    return found[0] if found else None


def _arrays(folder: Any, name: str) -> Iterator[tuple[str, Any, str]]:
    """Yield the path, folder and metadata of each array at or below `folder`."""
    for described in (folder / ".zarray", folder / "zarr.json"):
        if described.exists() and "shape" in json.loads(text := described.read_text(encoding="utf-8")):
            yield name, folder, text
            return
    if not any((folder / group).exists() for group in (".zgroup", "zarr.json")) and name.count("/"):
        raise FormatError(f"{name}/.zarray is missing; a copy may have left out the files that start with a dot")
    for child in sorted(folder.iterdir(), key=lambda child: child.name):
        if child.is_dir() and not child.name.startswith("."):
            yield from _arrays(child, f"{name}/{child.name}")


def _field(path: str, columns: dict[str, Any]) -> str:
    name = path.partition("/")[2]
    if under(path, "meta") or under(name, "action", "actions", "reward", "rewards"):
        return name
    if FIELD in columns[path].attrs:
        return str(columns[path].attrs[FIELD])
    others = [key for key in columns if under(key, "data") and not under(key[5:], "action", "reward", "obs")]
    return name if name.startswith("obs/") or (name == "obs" and not others) else f"obs/{name}"
