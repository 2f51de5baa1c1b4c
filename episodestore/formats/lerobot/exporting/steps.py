"""The data files of a LeRobot export: a row for each step, with a column for each feature but the videos."""

from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.extras import require
from episodestore.fields.field import row_bytes
from episodestore.formats.containers.parquet import ArrowArray, from_numbers
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot.exporting import files
from episodestore.formats.lerobot.exporting.columns import Columns
from episodestore.formats.lerobot.exporting.language import Language
from episodestore.formats.lerobot.exporting.media import image_column
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.formats.lerobot.layout import V3_PATHS
from episodestore.store.episode import Episode

ParquetWriter = Any  # pyarrow.parquet.ParquetWriter


class DataFiles:
    """Writes the episodes' steps, in order."""

    def __init__(self, target: Target, plan: Plan, columns: Columns, language: Language) -> None:
        self._columns = columns
        self._language = language
        self._images = {plan.keys[name]: camera for name, camera in plan.cameras.items() if not camera.is_video}
        videos = [name for name, camera in plan.cameras.items() if camera.is_video]
        signature = target.store.signature
        self._step_bytes = sum(row_bytes(signature[name]) for name in plan.keys if name not in videos)
        self._series = files.FileSeries(target.path, V3_PATHS["data_path"], "data")
        self._file: ParquetWriter | None = None

    def add(self, index: int, episode: Episode) -> dict[str, int]:
        """Write an episode, and return the columns of the episode table that say where it is."""
        if self._file is not None and Path(self._file.where).stat().st_size >= files.DATA_FILE_MB << 20:
            self.close()
        language = self._language.persistent_rows(episode)
        for block in blocks(len(episode), self._step_bytes + language.nbytes):
            steps = np.array(block)
            places = self._columns.places(self._columns.borders[index] + steps)
            columns = {key: image_column(camera, episode, steps) for key, camera in self._images.items()}
            columns |= {key: _as_column(self._columns.values(key, places)) for key in self._columns.features}
            if self._language.features:
                columns |= self._language.columns(episode, steps, language)
            self._write(columns)
        return self._series.pointer()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _write(self, columns: dict[str, ArrowArray]) -> None:
        table = require("pyarrow", "arrow").table(columns)
        if self._file is None:
            self._file = require("pyarrow.parquet", "arrow").ParquetWriter(str(self._series.next_path()), table.schema)
        self._file.write_table(table)


def _as_column(values: Array) -> ArrowArray:
    if values.dtype != object:
        return from_numbers(values)
    arrow = require("pyarrow", "arrow")
    return arrow.array(values.tolist(), arrow.string())
