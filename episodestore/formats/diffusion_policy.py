"""The Zarr replay buffers of Diffusion Policy and UMI, as a folder or a zip."""

import functools
import itertools
import json
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers import flat, mark_names, unwritten
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import count, standard, under
from episodestore.formats.containers.questions import question, setting
from episodestore.formats.importing.source import SourceEpisode, Unit, head

_ENDS = "meta/episode_ends"
FIELD = "episodestore_field"  # The attribute in which our own export keeps a field's name.


class DiffusionPolicy(Columnar):
    settings: ClassVar = {**flat.SETTINGS, **unwritten.SETTINGS}
    splits = True

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return (path / _ENDS).is_dir() or _has_actions(path)
        if head(path, 4) != b"PK\3\4" or path.suffix == ".npz":
            return False
        with zipfile.ZipFile(path) as archive:
            return _prefix(archive) is not None

    @functools.cached_property
    def table(self) -> flat.Table:
        import zarr

        root: Any = self.path
        store: Any = self.path
        prefix = ""
        if self.path.is_file():
            archive = self.opened.enter_context(zipfile.ZipFile(self.path))
            root = zipfile.Path(archive, prefix := _prefix(archive) or "")
            store = self.opened.enter_context(zarr.storage.ZipStore(self.path, mode="r"))
        is_plain = not (root / "data").is_dir()  # A group of arrays, as in a flat npz file.
        found: list[tuple[str, Any, str]] = []
        for child in sorted(root.iterdir(), key=lambda child: child.name):
            if child.name == ".zattrs":
                self.attrs.update(json.loads(child.read_bytes()))
            elif child.name == "zarr.json":
                self.attrs.update(json.loads(child.read_bytes()).get("attributes", {}))
            elif not child.is_dir() or child.name == "__MACOSX" or child.name.startswith("."):
                continue
            elif is_plain or child.name in ("data", "meta"):
                found += _arrays(child, child.name)
            else:
                self.note("skipped", f"{child.name!r}: it lies outside data and meta")
        columns: dict[str, Any] = {}
        for name, folder, text in found:
            if "imagecodecs_" in text:
                require("imagecodecs.numcodecs", "umi").register_codecs(verbose=False)
                self.note("converted", f"{name!r} is decoded to pixels; --codec jpeg or video keeps it small")
            array = zarr.open_array(store, path=prefix + name, mode="r")
            self.attrs.update({f"{name}/{key}": value for key, value in array.attrs.items() if key != FIELD})
            # zarr-python 2, which sorts its keys, writes every chunk; 3 leaves out those that hold only fill.
            whole = next(iter(json.loads(text))) == "chunks" or FIELD in array.attrs
            columns[name] = _Chunks(self, array, folder, whole) if array.shape else array
        self._check_written(columns)
        ends = columns.pop(_ENDS)[:] if _ENDS in columns else None
        if is_plain:
            return flat.Table(self, columns, ends)
        named: dict[str, Any] = {}
        for path, column in columns.items():
            name = _field(path, columns, has_ends=ends is not None)
            named[path if name in named else name] = column  # data/task and meta/task may both be there.
        return flat.Table(self, named, ends)

    def _check_written(self, columns: dict[str, Any]) -> None:
        """Raise for arrays that lack a great many rows, or rows that no array has. Other gaps show on reading."""
        arrays = {name: column for name, column in columns.items() if isinstance(column, _Chunks) and count(column)}
        written = {name: column.written_rows() for name, column in arrays.items()}
        longest = max(map(count, arrays.values()), default=0)
        steps = [name for name, column in arrays.items() if count(column) == longest]
        is_any_whole = any(written[name] == longest for name in steps)
        for name, column in arrays.items():
            is_absurd = count(column) - written[name] > unwritten.MAX_FILLED_ROWS
            if (is_absurd and not (is_any_whole and name in steps)) or (name in steps and not is_any_whole):
                room = min(written[name] for name in steps)
                usable = unwritten.rows_before_blanks({name: arrays[name].array for name in steps}, room)
                unwritten.check_written(self.options, name, count(column), written[name], usable)

    def units(self) -> Iterable[Unit]:
        return self.table.units()

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        return self.table.read(unit.where)


class _Chunks:
    """A Zarr array that does not take a missing chunk for zeros in silence."""

    def __init__(self, source: Columnar, array: Any, folder: Any, whole: bool) -> None:
        self.source, self.array, self.folder, self.whole = source, array, folder, whole
        self.shape, self.dtype, self.attrs = array.shape, array.dtype, array.attrs
        self.chunks = array.chunks

    def written_rows(self) -> int:
        """Return how many rows the array's chunk files have room for."""
        edges = self.array.shards or self.array.chunks
        across = math.prod(math.ceil(edge / size) for edge, size in zip(self.shape[1:], edges[1:]))
        return int(min(self.shape[0], _chunk_files(self.folder) // across * edges[0]) if across else self.shape[0])

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Array:
        slices = [*(index if isinstance(index, tuple) else [index]), *[slice(None)] * len(self.shape)]
        spans = [part.indices(edge)[:2] for part, edge in zip(slices, self.shape)]
        grid = [range(a // size, -(-b // size)) for (a, b), size in zip(spans, self.array.shards or self.array.chunks)]
        for key in map(self.array.metadata.encode_chunk_key, itertools.product(*grid)):
            if not (self.folder / key).exists():
                self._check_gap(key)
        return np.asarray(self.array[index])

    def _check_gap(self, key: str) -> None:
        """Raise for a missing chunk, unless it is of a reward or flag that zarr 3 found to be all fill."""
        if unwritten.may_fill(self.source.options):
            return
        if not self.whole and math.prod(self.shape[1:]) == 1:
            self.source.note("warning", f"{self.array.path!r} lacks chunks, which read as {self.array.fill_value}")
            return
        problem = f"the chunk {self.array.path}/{key} is missing; if the copy is incomplete, get the dataset again"
        meaning = f"it was left out because it held only {self.array.fill_value}"
        raise question(self.source.options, problem, [setting(meaning, "missing_chunks", "fill")])


def _chunk_files(folder: Any) -> int:
    children = [child for child in folder.iterdir() if not child.name.startswith((".", "zarr.json"))]
    return sum(_chunk_files(child) if child.is_dir() else 1 for child in children)


def _has_actions(path: Path) -> bool:
    """Say whether a folder is a Zarr group with an array of actions, in it or in its `data`."""
    if not any((path / name).exists() for name in (".zgroup", "zarr.json")):
        return False
    places = itertools.product((path, path / "data"), ("action", "actions"), (".zarray", "zarr.json"))
    return not (path / "steps").exists() and any((folder / name / file).exists() for folder, name, file in places)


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


def _is_named_for_its_role(name: str) -> bool:
    is_observation = any(under(known, "obs", "next_obs") for known in standard({name: None}))
    return is_observation or bool(mark_names.row_mark(name) or mark_names.list_mark(name))


def _field(path: str, columns: dict[str, Any], has_ends: bool) -> str:
    name = path.partition("/")[2]
    if under(path, "meta") or under(name, "action", "actions", "reward", "rewards"):
        return name
    if not has_ends and FIELD not in columns[path].attrs and _is_named_for_its_role(name):
        return name
    if FIELD in columns[path].attrs:
        return str(columns[path].attrs[FIELD])
    others = [key for key in columns if under(key, "data") and not under(key[5:], "action", "reward", "obs")]
    return name if name.startswith("obs/") or (name == "obs" and not others) else f"obs/{name}"
