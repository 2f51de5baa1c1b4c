"""The data files of a LeRobot export: a row for each step, with a column for each feature but the videos."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.extras import require
from episodestore.fields.field import Field, row_bytes
from episodestore.formats.containers.parquet import ArrowArray, from_numbers
from episodestore.formats.exporting.presence import placed, presence_field
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.exporting.vectors import join
from episodestore.formats.lerobot.exporting import files
from episodestore.formats.lerobot.exporting.language import Language
from episodestore.formats.lerobot.exporting.media import image_column
from episodestore.formats.lerobot.exporting.names import ending_flags, length_key
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.formats.lerobot.exporting.vectors import joined_field
from episodestore.formats.lerobot.layout import LABEL, V3_PATHS
from episodestore.storage.step_labels import LABEL_FIELD
from episodestore.store.episode import Episode

ParquetWriter = Any  # pyarrow.parquet.ParquetWriter


class DataFiles:
    """Writes the episodes' steps, in order."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self._target = target
        self._plan = plan
        self._store = target.store
        signature = self._store.signature
        self._joined_fields = {key: joined_field(signature, parts) for key, parts in plan.joined.items()}
        videos = [name for name, camera in plan.cameras.items() if camera.is_video]
        self._keys = {name: key for name, key in plan.keys.items() if name not in videos}
        self._step_bytes = sum(row_bytes(signature[name]) for name in self._keys)
        flags = ending_flags(self._store)
        unwritten = [flag for flag in ("next.done", "next.truncated") if flag not in plan.keys.values()]
        self._added_flags = {flag: flags[flag] for flag in unwritten if flags[flag].any()}
        self._language = Language(target, plan.fps)
        self._series = files.FileSeries(target.path, V3_PATHS["data_path"], "data")
        self._file: ParquetWriter | None = None
        self._rows_written = 0
        #: The entries of info.json for the columns that are not cameras, once an episode is written.
        self.features: dict[str, Attrs] = {}

    def add(self, index: int, episode: Episode, step_tasks: list[str]) -> dict[str, int]:
        """Write an episode, and return the columns of the episode table that say where it is."""
        if self._file is not None and Path(self._file.where).stat().st_size >= files.DATA_FILE_MB << 20:
            self.close()
        task_numbers = np.array([self._plan.tasks.number(task) for task in step_tasks], np.int64)
        language = self._language.persistent_rows(episode)
        for block in blocks(len(episode), self._step_bytes + language.nbytes):
            steps = np.array(block)
            columns = self._field_columns(episode, steps)
            columns |= self._joined_columns(episode, steps)
            columns |= self._presence_columns(episode, steps)
            columns |= self._own_columns(index, episode, steps, task_numbers[steps])
            columns |= self._label_columns(episode, steps)
            if self._language.features:
                columns |= self._language.columns(episode, steps, language)
            self._write(columns)
        self.features |= self._language.features
        start = self._rows_written
        self._rows_written += len(episode)
        return self._series.pointer() | {"dataset_from_index": start, "dataset_to_index": self._rows_written}

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _field_columns(self, episode: Episode, steps: Array) -> dict[str, ArrowArray]:
        columns = {}
        for name, key in self._keys.items():
            if name in self._plan.cameras:
                columns[key] = image_column(self._plan.cameras[name], episode, steps)
                continue
            field = self._store.signature[name]
            values = self._store.take(name, episode.id, steps)
            if name in self._plan.tasks.annotations:
                values = self._plan.tasks.renumbered(episode, name, values)
            columns[key] = self._column(key, values, field)
            if field.ragged:
                lengths = self._store.take(f"mask/{name}", episode.id, steps).sum(axis=1)
                columns[length_key(key)] = self._column(length_key(key), lengths)
        return columns

    def _joined_columns(self, episode: Episode, steps: Array) -> dict[str, ArrowArray]:
        columns = {}
        for key, field in self._joined_fields.items():
            parts = {name: self._store.take(name, episode.id, steps) for name in self._plan.joined[key]}
            columns[key] = self._column(key, join(parts, field, episode), field)
        return columns

    def _presence_columns(self, episode: Episode, steps: Array) -> dict[str, ArrowArray]:
        columns = {}
        for name, key in self._plan.presence.items():
            field = presence_field(self._store.signature[name])
            columns[key] = self._column(key, placed(episode, name, steps).present, field)
        return columns

    def _label_columns(self, episode: Episode, steps: Array) -> dict[str, ArrowArray]:
        columns = {}
        for name, key in self._plan.labels.items():
            columns[key] = self._column(key, self._store.take(name, episode.id, steps), LABEL_FIELD)
            self.features[key]["info"] = {LABEL: name}
        return columns

    def _own_columns(self, index: int, episode: Episode, steps: Array, task_numbers: Array) -> dict[str, ArrowArray]:
        """Return the columns that LeRobot needs for itself."""
        is_last = steps == len(episode) - 1
        own = {flag: is_last & is_set[index] for flag, is_set in self._added_flags.items()}
        own["timestamp"] = (steps / float(self._plan.fps)).astype(np.float32)
        own["frame_index"] = steps
        own["episode_index"] = np.full(len(steps), index)
        own["index"] = self._rows_written + steps
        own["task_index"] = task_numbers
        return {key: self._column(key, values) for key, values in own.items()}

    def _column(self, key: str, values: Array, field: Field | None = None) -> ArrowArray:
        """Return the values as a column. The first time, declare its feature."""
        if key not in self.features:
            self._declare(key, values, field or Field((), values.dtype))
        if values.dtype != object:
            return from_numbers(values[:, 0] if values.shape[1:] == (1,) else values)
        texts = values.tolist() if values.ndim == 1 else [json.dumps(row) for row in values.tolist()]
        arrow = require("pyarrow", "arrow")
        return arrow.array(texts, arrow.string())

    def _declare(self, key: str, values: Array, field: Field) -> None:
        note = self._target.note
        shape = values.shape[1:]
        if values.dtype == object:
            self.features[key] = {"dtype": "string", "shape": (1,), "names": None}
            if shape:
                note("converted", f"{key}: kept as JSON, since LeRobot has no arrays of text")
        else:
            self.features[key] = {"dtype": values.dtype.name, "shape": shape or (1,), "names": field.names}
            if shape == (1,):
                note("converted", f"{key}: a scalar, as LeRobot makes of shape (1,)")
        if field.per_episode:
            note("converted", f"{key}: repeated on every step")
        if field.ragged:
            note("converted", f"{key}: padded, with its number of rows in {length_key(key)}")

    def _write(self, columns: dict[str, ArrowArray]) -> None:
        table = require("pyarrow", "arrow").table(columns)
        if self._file is None:
            self._file = require("pyarrow.parquet", "arrow").ParquetWriter(str(self._series.next_path()), table.schema)
        self._file.write_table(table)
