"""The Zarr replay buffers of Diffusion Policy and UMI, as a folder or a zip."""

import functools
import itertools
import zipfile
from collections.abc import Collection, Iterable
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import ClassVar

from episodestore.errors import FormatError
from episodestore.formats.containers import missing_rows, zarr_arrays
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import Column, standard, under
from episodestore.formats.containers.labels import LABEL, label_column
from episodestore.formats.containers.table import TABLE_SETTINGS, Table
from episodestore.formats.containers.zarr_arrays import FIELD, Found
from episodestore.formats.source import SourceEpisode, Unit, head

_ENDS = "meta/episode_ends"


class DiffusionPolicy(Columnar):
    """The replay buffers of Diffusion Policy and UMI, as a Zarr folder or a zip.

    **Steps.** `meta/episode_ends` cuts the episodes. Each row is a step; there is no final observation, and the ending
    is neither. Every array in `data` but `action` and `reward` becomes `obs/<name>`. UMI stores no actions. A group
    with no `episode_ends` is a flat table, read by the rules of `d4rl`.

    **Cameras** in JPEG XL or JPEG 2000 need the extra `umi`. They are decoded, so add `--codec jpeg` or
    `--codec video` to keep the store small.

    A missing chunk file stops the import, except in an array of single values written by zarr-python 3, which leaves
    out chunks that hold only fill. A zip may hold only one buffer.
    """

    settings: ClassVar = {**TABLE_SETTINGS, **missing_rows.SETTINGS}
    splits = True

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return (path / _ENDS).is_dir() or _has_actions(path)
        if head(path, 4) != b"PK\3\4" or path.suffix == ".npz":
            return False
        with zipfile.ZipFile(path) as archive:
            return _folder_in(archive) is not None

    def units(self) -> Iterable[Unit]:
        return self._table.units()

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        return self._table.read(unit.where)

    @functools.cached_property
    def _table(self) -> Table:
        import zarr

        root: Traversable = self.path
        store: Path | zarr.storage.ZipStore = self.path
        prefix = ""
        if self.path.is_file():
            archive = self.opened.enter_context(zipfile.ZipFile(self.path))
            prefix = _folder_in(archive) or ""
            root = zipfile.Path(archive, prefix)
            store = self.opened.enter_context(zarr.storage.ZipStore(self.path, mode="r"))
        self.attrs.update(zarr_arrays.group_attrs(root))
        columns = {}
        exported_as = {}
        for found in self._find_arrays(root):
            columns[found.path], attrs = zarr_arrays.open_array(self, store, prefix, found)
            if FIELD in attrs:
                exported_as[found.path] = str(attrs.pop(FIELD))
            if LABEL in attrs:
                exported_as[found.path] = label_column(attrs.pop(LABEL))
            self.attrs.update({f"{found.path}/{key}": value for key, value in attrs.items()})
        zarr_arrays.check_written(self.options, columns)
        ends = columns.pop(_ENDS)[:] if _ENDS in columns else None
        return Table(self, _by_field_name(columns, exported_as, has_ends=ends is not None), ends)

    def _find_arrays(self, root: Traversable) -> list[Found]:
        found: list[Found] = []
        for child in filter(zarr_arrays.is_member, zarr_arrays.children(root)):
            if child.name in ("data", "meta"):
                found += zarr_arrays.find_arrays(child, child.name)
            else:
                self.note("skipped", f"{child.name!r}: it lies outside data and meta")
        return found


def _has_actions(path: Path) -> bool:
    """Say whether a folder is a Zarr group with an array of actions, in its `data`, and is not a store."""
    is_group = any((path / name).exists() for name in (".zgroup", "zarr.json"))
    if not is_group or (path / "steps").exists():
        return False
    places = itertools.product([path / "data"], ("action", "actions"), (".zarray", "zarr.json"))
    return any((folder / name / file).exists() for folder, name, file in places)


def _folder_in(archive: zipfile.ZipFile) -> str | None:
    """Return the folder inside a zip that holds the buffer."""
    signs = (f"{_ENDS}/.zarray", f"{_ENDS}/zarr.json")
    found = sorted(name.rpartition(_ENDS)[0] for name in archive.namelist() if name.endswith(signs))
    if len(found) > 1:
        raise FormatError(f"it holds {len(found)} replay buffers; unpack it, and import the ones you want")
    return found[0] if found else None


def _by_field_name(columns: dict[str, Column], exported_as: dict[str, str], has_ends: bool) -> dict[str, Column]:
    named = {}
    for path, column in columns.items():
        name = _field_name(path, columns, exported_as.get(path), has_ends)
        named[path if name in named else name] = column  # data/task and meta/task may both be there.
    return named


def _field_name(path: str, paths: Collection[str], exported_as: str | None, has_ends: bool) -> str:
    name = path.partition("/")[2]
    if under(path, "meta") or under(name, "action", "actions", "reward", "rewards"):
        return name
    if exported_as is not None:
        return exported_as
    if name.startswith("obs/") or (not has_ends and _is_named_for_its_role(name)):
        return name
    in_data = [other.removeprefix("data/") for other in paths if under(other, "data")]
    is_only_observation = name == "obs" and all(under(other, "action", "reward", "obs") for other in in_data)
    return name if is_only_observation else f"obs/{name}"


def _is_named_for_its_role(name: str) -> bool:
    is_observation = any(under(usual, "obs", "next_obs") for usual in standard({name: None}))
    return is_observation or bool(names.row_mark(name) or names.list_mark(name))
