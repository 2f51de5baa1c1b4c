"""Minari, in its HDF5, Arrow and Parquet forms."""

import functools
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.formats.containers.columns import Span, ending, standard, under
from episodestore.formats.containers.hdf5 import Hdf5, numbered, open_file, parsed, read_attrs
from episodestore.formats.containers.questions import choice, question, setting
from episodestore.formats.importing.source import SourceEpisode, Unit, fingerprint, head

MAIN = "main_data.hdf5"
REPEATED = "final_observation_is_repeated"
_FLAGS = ("terminations", "truncations")


class Minari(Hdf5):
    """The `data` folder of a dataset, or the HDF5 file in it."""

    settings: ClassVar = {**Hdf5.settings, "flags": "'keep' or 'drop' terminations and truncations before a last step"}

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not path.is_dir():
            return super().detect(path)
        text = head(path / "metadata.json", 1 << 26)
        return (path / MAIN).is_file() or (b'"data_format"' in text and b'"total_episodes"' in text)

    @staticmethod
    def fits(file: Any) -> bool:
        return any("terminations" in file[name] for name in numbered(file, "episode")[:3])

    @functools.cached_property
    def file(self) -> Any:
        return self.opened.enter_context(open_file(self.path / MAIN if self.path.is_dir() else self.path))

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        """The dataset's metadata, which versions before 0.5 kept in the HDF5 file."""
        beside = (self.path if self.path.is_dir() else self.path.parent) / "metadata.json"
        info = json.loads(beside.read_bytes()) if beside.exists() else read_attrs(self.file)
        stale = ("total_episodes", "total_steps", "dataset_size", "data_format", "jpeg_encoding")
        large = [name for name, value in info.items() if isinstance(value, str) and len(value) > 1 << 20]
        for name in large:
            self.note("skipped", f"the metadata {name!r}, which is too large for an attr")
        self.attrs.update({name: value for name, value in info.items() if name not in (*stale, *large)})
        self.report_rate(info)
        return dict(info)

    def units(self) -> Iterable[Unit]:
        total = int(self.info.get("total_episodes", 0))
        if total > 1 << 26:
            raise FormatError(f"its metadata claims {total:,} episodes; it is damaged")
        if self.info.get("data_format", "hdf5") == "hdf5":
            listed = [f"episode_{i}" for i in range(total)]
            return self.groups(self.file, listed + numbered(self.file, "episode"))
        return [Unit(f"episode_{i}", fingerprint(*self._parts(i)), i) for i in range(total)]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        if self.info.get("data_format", "hdf5") == "hdf5":
            columns, attrs = self.group(self.file, unit.name)
            columns = {name.replace("/_index_", "/"): column for name, column in columns.items()}
        else:
            columns = standard(self._table(unit.where))
            attrs = parsed(head(self.path / str(unit.where) / "metadata.json", 1 << 24))
        answer = choice(self.options, "flags", ("keep", "drop"))
        flags = [np.asarray(columns[name][:]) for name in _FLAGS]
        if answer is None and any(flag[:-1].any() for flag in flags):
            readings = [
                setting("keep terminations and truncations as fields", "flags", "keep"),
                setting("only those of the last step count", "flags", "drop"),
            ]
            raise question(self.options, "it goes on after a step that is terminated or truncated", readings)
        if answer != "keep":
            columns = {name: column for name, column in columns.items() if name not in _FLAGS}
        episode = self.assemble(columns, attrs, ending(*(flag[-1:] for flag in flags)))
        episode.attrs.pop("total_steps", None)
        if episode.attrs.pop(REPEATED, False):
            episode.final = None
        return [episode]

    def _parts(self, index: int) -> list[Path]:
        return sorted((self.path / str(index)).glob("part-*"))

    def _table(self, index: int) -> dict[str, Any]:
        if not (parts := self._parts(index)):
            raise FormatError(f"the dataset lists it, but its folder {index}/ is missing or holds no table")
        dataset = require("pyarrow.dataset", "arrow").dataset(parts, format=self.info["data_format"])
        table = dataset.to_table(use_threads=False)
        table.validate(full=True)
        spaces = {f"{kind}s": parsed(self.info.get(f"{kind}_space")) for kind in ("observation", "action")}
        columns: dict[str, Any] = {}
        for field, values in zip(table.schema, table.columns):
            columns |= _arrays(field.name, field, values.combine_chunks(), spaces.get(field.name, {}))
        # Every column is padded to the length of the observations.
        padded = ("actions", "rewards", *_FLAGS)
        return {name: Span(c, 0, len(c) - 1) if under(name, *padded) else c for name, c in columns.items()}


def _arrays(name: str, field: Any, values: Any, space: dict[str, Any]) -> dict[str, Any]:
    """Return an Arrow column as NumPy arrays, shaped as its space or its metadata says."""
    types = require("pyarrow", "arrow").types
    if types.is_struct(field.type):
        inner = space.get("subspaces", {})
        inner = inner if isinstance(inner, dict) else {str(i): part for i, part in enumerate(inner)}
        found: dict[str, Any] = {}
        for child, part in zip(field.type, values.flatten()):
            found |= _arrays(f"{name}/{child.name}", child, part, inner.get(child.name, {}))
        return found
    if not types.is_fixed_size_list(field.type):
        return {name: values.to_numpy(zero_copy_only=False)}
    if b"shape" in (field.metadata or {}):
        shape = [int(edge) for edge in field.metadata[b"shape"].split(b",") if edge]
    elif "nvec" in space:
        shape = list(np.shape(space["nvec"]))
    else:
        shape = np.atleast_1d(space.get("shape", space.get("n", field.type.list_size))).astype(int).tolist()
    if math.prod(shape) != field.type.list_size:
        raise FormatError(f"{name!r} has {field.type.list_size} values a step, but its space has shape {shape}")
    return {name: values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), *shape)}
