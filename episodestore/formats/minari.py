"""Minari, in its HDF5, Arrow and Parquet forms."""

import functools
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers.ambiguity import choice, each_value, question
from episodestore.formats.containers.columns import Column, ending, standard, under
from episodestore.formats.containers.hdf5 import Hdf5, Node, numbered, open_file, parsed, read_attrs
from episodestore.formats.containers.parquet import ArrowArray
from episodestore.formats.source import SourceEpisode, Unit, fingerprint, head

ArrowField = Any  # pyarrow.Field

MAIN = "main_data.hdf5"
#: The attr by which our own export says that it had no final observation to give.
REPEATED = "final_observation_is_repeated"
_FLAGS = ("terminations", "truncations")
_EARLY_FLAGS = {"keep": "keep terminations and truncations as fields", "drop": "only those of the last step count"}
#: Metadata that describes Minari's files, and would not be true of a store.
_STALE = ("total_episodes", "total_steps", "dataset_size", "data_format", "jpeg_encoding")
_MAX_ATTR_CHARACTERS = 1 << 20
_MAX_EPISODES = 1 << 26


class Minari(Hdf5):
    """Minari datasets as HDF5, Arrow or Parquet: a dataset's `data` folder, or the HDF5 file in it.

    **Steps.** `observations`, `actions` and `rewards` become `obs`, `action` and `reward`, with a field for each part
    of a Dict or Tuple space. The last rows of the observations and `infos` are the final observation. The last
    `terminations` and `truncations` give the ending; one that is set earlier needs `--set flags=`.

    The dataset's metadata becomes the store's attrs, and an episode's its own. In the Arrow and Parquet forms, an
    episode is read whole.
    """

    settings: ClassVar = {**Hdf5.settings, "flags": "'keep' or 'drop' terminations and truncations before a last step"}

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not path.is_dir():
            return super().detect(path)
        text = head(path / "metadata.json", 1 << 26)
        return (path / MAIN).is_file() or (b'"data_format"' in text and b'"total_episodes"' in text)

    @staticmethod
    def fits(file: Node) -> bool:
        return any("terminations" in file[name] for name in numbered(file, "episode")[:3])

    @functools.cached_property
    def file(self) -> Node:
        return self.opened.enter_context(open_file(self.path / MAIN if self.path.is_dir() else self.path))

    def units(self) -> Iterable[Unit]:
        total = int(self._info.get("total_episodes", 0))
        if total > _MAX_EPISODES:
            raise FormatError(f"its metadata claims {total:,} episodes; it is damaged")
        listed = [f"episode_{index}" for index in range(total)]
        if self._form == "hdf5":
            return self.group_units(self.file, listed + numbered(self.file, "episode"))
        return [Unit(name, fingerprint(*self._tables(index)), index) for index, name in enumerate(listed)]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        columns, attrs = self._from_hdf5(unit.name) if self._form == "hdf5" else self._from_arrow(unit.where)
        answer = choice(self.options, "flags", tuple(_EARLY_FLAGS))
        terminations = np.asarray(columns["terminations"][:])
        truncations = np.asarray(columns["truncations"][:])
        if answer is None and (terminations[:-1].any() or truncations[:-1].any()):
            problem = "it goes on after a step that is terminated or truncated"
            raise question(self.options, problem, each_value("flags", _EARLY_FLAGS))
        if answer != "keep":
            columns = {name: column for name, column in columns.items() if name not in _FLAGS}
        episode = self.assemble(columns, attrs, ending(terminations[-1:], truncations[-1:]))
        episode.attrs.pop("total_steps", None)
        if episode.attrs.pop(REPEATED, False):
            episode.final = None
        return [episode]

    @functools.cached_property
    def _info(self) -> Attrs:
        """The dataset's metadata, which versions before 0.5 kept in the HDF5 file."""
        folder = self.path if self.path.is_dir() else self.path.parent
        beside = folder / "metadata.json"
        info: Attrs = json.loads(beside.read_bytes()) if beside.exists() else read_attrs(self.file)
        for name, value in info.items():
            if isinstance(value, str) and len(value) > _MAX_ATTR_CHARACTERS:
                self.note("skipped", f"the metadata {name!r}, which is too large for an attr")
            elif name not in _STALE:
                self.attrs[name] = value
        self.report_rate(info)
        return info

    @property
    def _form(self) -> str:
        return str(self._info.get("data_format", "hdf5"))

    def _from_hdf5(self, group: str) -> tuple[dict[str, Column], Attrs]:
        columns, attrs = self.open_group(self.file, group)
        return {name.replace("/_index_", "/"): column for name, column in columns.items()}, attrs

    def _tables(self, index: int) -> list[Path]:
        return sorted((self.path / str(index)).glob("part-*"))

    def _from_arrow(self, index: int) -> tuple[dict[str, Column], Attrs]:
        files = self._tables(index)
        if not files:
            raise FormatError(f"the dataset lists it, but its folder {index}/ is missing or holds no table")
        table = require("pyarrow.dataset", "arrow").dataset(files, format=self._form).to_table(use_threads=False)
        table.validate(full=True)
        spaces = {f"{kind}s": parsed(self._info.get(f"{kind}_space")) for kind in ("observation", "action")}
        columns: dict[str, Column] = {}
        for field, values in zip(table.schema, table.columns):
            for name, array in _arrays(field.name, field, values.combine_chunks(), spaces.get(field.name, {})).items():
                is_padded = under(name, "actions", "rewards", *_FLAGS)  # To the length of the observations.
                columns[name] = array[:-1] if is_padded else array
        return standard(columns), parsed(head(self.path / str(index) / "metadata.json", 1 << 24))


def _arrays(name: str, field: ArrowField, values: ArrowArray, space: Attrs) -> dict[str, Array]:
    """Return an Arrow column as NumPy arrays, one for each part of its space."""
    types = require("pyarrow", "arrow").types
    if types.is_struct(field.type):
        subspaces = space.get("subspaces", {})
        if not isinstance(subspaces, dict):
            subspaces = {str(index): part for index, part in enumerate(subspaces)}
        found = {}
        for child, part in zip(field.type, values.flatten()):
            found.update(_arrays(f"{name}/{child.name}", child, part, subspaces.get(child.name, {})))
        return found
    if not types.is_fixed_size_list(field.type):
        return {name: values.to_numpy(zero_copy_only=False)}
    shape = _row_shape(field, space)
    if math.prod(shape) != field.type.list_size:
        raise FormatError(f"{name!r} has {field.type.list_size} values a step, but its space has shape {shape}")
    return {name: values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), *shape)}


def _row_shape(field: ArrowField, space: Attrs) -> list[int]:
    if b"shape" in (field.metadata or {}):
        return [int(edge) for edge in field.metadata[b"shape"].split(b",") if edge]
    if "nvec" in space:
        return list(np.shape(space["nvec"]))
    stated = space.get("shape", space.get("n", field.type.list_size))
    return [int(edge) for edge in np.atleast_1d(stated)]
