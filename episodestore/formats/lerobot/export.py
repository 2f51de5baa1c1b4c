"""Export to LeRobot v3.0."""

import functools
import itertools
import json
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.extras import require
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.fields.roles import is_image
from episodestore.formats.containers.parquet import from_numbers
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot import cameras, names
from episodestore.formats.lerobot.meta import PATHS

DEFAULT_FPS = 30
DATA_FILE_MB = 100
EPISODES_PER_FILE = 1000
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
MOST_STATS = 1 << 12


def export(target: Target) -> None:
    if target.fps is None:
        target.note("guessed", f"the store has no fps, so it is given as {DEFAULT_FPS}; pass --fps to set it")
    job = _Export(target, Fraction(target.fps or DEFAULT_FPS).limit_denominator(1001))
    try:
        job.write_episodes(job.add(index, episode) for index, episode in enumerate(target.episodes()))
    finally:
        job.close()
    job.write_meta()


class _Export:
    def __init__(self, target: Target, fps: Fraction) -> None:
        self.target, self.fps, self.store = target, fps, target.store
        self.arrow, self.parquet = require("pyarrow", "arrow"), require("pyarrow.parquet", "arrow")
        self.signature, self.keys = self.store.signature, names.feature_keys(target, fps)
        self.cameras = {
            name: cameras.camera(target, name, key, fps)
            for name, key in self.keys.items()
            if is_image(self.signature[name]) and not self.signature[name].per_episode
        }
        self.videos = {name: one for name, one in self.cameras.items() if isinstance(one, cameras.Videos)}
        self.features: dict[str, Any] = {}
        self.attrs = [episode.attrs for episode in self.store]
        self.tasks, self.step_tasks = names.numbered_tasks(self.attrs), names.holds_tasks(self.store)
        self.file: Any = None
        self.files = self.rows = 0
        ended, flags = self.store.episodes, set(self.keys.values())
        has_timeouts = ended["truncated"].any()
        wanted = {"next.done": has_timeouts or ended["terminated"].any(), "next.truncated": has_timeouts}
        self.flags = [flag for flag, needed in wanted.items() if needed and flag not in flags]
        if ended["has_final"].any():
            target.note("skipped", "final observations: LeRobot has no place for them")

    def add(self, index: int, episode: Any) -> dict[str, Any]:
        """Write an episode's steps, and return its row of the episode table."""
        if self.file is not None and Path(self.file.where).stat().st_size >= DATA_FILE_MB << 20:
            self.file.close()
            self.file = None
        tasks = episode["task"].tolist() if self.step_tasks else [episode.task] * len(episode)
        numbers = np.array([self.tasks.setdefault(task, len(self.tasks)) for task in tasks], np.int64)
        size = sum(row_bytes(self.signature[name]) for name in self.keys if name not in self.videos)
        for steps in blocks(len(episode), size):
            self._write(self._table(index, episode, steps, numbers[steps]))
        row = {"episode_index": index, "tasks": list(dict.fromkeys(tasks)), "length": len(episode)}
        row |= {f"data/{label}": value for label, value in cameras.place(self.files - 1).items()}
        row |= {"dataset_from_index": self.rows, "dataset_to_index": self.rows + len(episode)}
        self.rows += len(episode)
        for video in self.videos.values():
            row |= video.add(episode)
        # LeRobot's tools that delete or split episodes build the new statistics from these.
        stats = {one.key: one.measure(episode) for one in self.cameras.values()}
        stats |= self._stats(self.store[index : index + 1])
        return row | {f"stats/{key}/{label}": value for key in stats for label, value in stats[key].items()}

    def close(self) -> None:
        for file in filter(None, [self.file, *self.videos.values()]):
            file.close()

    def write_episodes(self, rows: Iterator[dict[str, Any]]) -> None:
        """Write the episode table a part at a time: with its statistics, it can be large."""
        attrs = self.arrow.table(names.attr_columns(self.attrs))
        for number, start in enumerate(range(0, len(self.store), EPISODES_PER_FILE)):
            where = cameras.place(number)
            table = self.arrow.Table.from_pylist(list(itertools.islice(rows, EPISODES_PER_FILE)))
            added = {f"meta/episodes/{label}": [[value] * len(table)] for label, value in where.items()}
            added |= {name: attrs[name][start : start + len(table)] for name in attrs.column_names}
            for name, column in added.items():
                table = table.append_column(name, column)
            path = self.target.path / EPISODES_PATH.format(**where)
            path.parent.mkdir(parents=True, exist_ok=True)
            self.parquet.write_table(table, path)
        next(rows, None)  # The progress bar counts an episode when the next is asked for.

    def write_meta(self) -> None:
        attrs, root = self.attrs, self.target.path
        # LeRobot reads the tasks with pandas, and expects their text to be the index.
        column = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"}
        pandas = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": [column]})}
        tasks = self.arrow.table({"task_index": [*self.tasks.values()], "task": [*self.tasks]}, metadata=pandas)
        self.parquet.write_table(tasks, root / "meta/tasks.parquet")
        about = self.store.attrs
        info = {
            "codebase_version": "v3.0",
            "robot_type": about.get("robot"),
            "fps": cameras.json_rate(self.fps),
            "total_episodes": len(self.store),
            "total_frames": self.rows,
            "total_tasks": len(self.tasks),
            "chunks_size": cameras.FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": cameras.VIDEO_FILE_MB,
            "splits": names.splits(attrs),
            **PATHS["v3"],
            "features": {one.key: one.feature() for one in self.cameras.values()} | self.features,
        }
        if lost := sorted(about.keys() - {"fps", "robot", "depth_units"}):
            self.target.note("skipped", f"the store's attrs {', '.join(lost)}: LeRobot has no place for them")
        stats = {one.key: one.stats() for one in self.cameras.values()} | self._stats(self.store)
        for file, content in ("info.json", info), ("stats.json", stats):
            (root / "meta" / file).write_text(json.dumps(content, indent=4), "utf-8")

    def _table(self, index: int, episode: Any, steps: range, tasks: Array) -> Any:
        at, columns = np.array(steps), {}
        take = functools.partial(self.store.take, episode_ids=episode.id, steps=at)
        for name, key in self.keys.items():
            field = self.signature[name]
            if name in self.cameras:
                if name not in self.videos:
                    columns[key] = self.cameras[name].column(episode, steps)
                continue
            columns[key] = self._column(key, take(name), field)
            if field.ragged:
                columns[f"{key}_length"] = self._column(f"{key}_length", take(f"mask/{name}").sum(axis=1))
        last = at == len(episode) - 1
        ends = {"next.done": episode.terminated or episode.truncated, "next.truncated": episode.truncated}
        added = {flag: last & ends[flag] for flag in self.flags}
        if last[-1] and any(key in ends and np.any(take(name)[-1]) != ends[key] for name, key in self.keys.items()):
            self.target.note("skipped", "an ending, since the store's own next.done or next.truncated says otherwise")
        added["timestamp"] = (at / float(self.fps)).astype(np.float32)
        added |= zip(names.COUNTERS, (at, np.full(len(at), index), self.rows + at, tasks))
        return self.arrow.table(columns | {key: self._column(key, values) for key, values in added.items()})

    def _column(self, key: str, values: Array, field: Field | None = None) -> Any:
        """Return the values as a column, and declare its feature."""
        text = values.dtype == object
        if key not in self.features:
            self.features[key] = {
                "dtype": "string" if text else values.dtype.name,
                "shape": (not text and values.shape[1:]) or (1,),
                "names": field.names if field and not text else None,
            }
            for applies, what in (
                (field and field.per_episode, "repeated on every step"),
                (field and field.ragged, f"padded, with its number of rows in {key}_length"),
                (text and values.ndim > 1, "kept as JSON, since LeRobot has no arrays of text"),
                (not text and values.shape[1:] == (1,), "a scalar, as LeRobot makes of shape (1,)"),
            ):
                if applies:
                    self.target.note("converted", f"{key}: {what}")
        if text:
            rows = values.tolist()
            return self.arrow.array(rows if values.ndim == 1 else map(json.dumps, rows), self.arrow.string())
        return from_numbers(values[:, 0] if values.shape[1:] == (1,) else values)

    def _write(self, table: Any) -> None:
        if self.file is None:
            path = self.target.path / PATHS["v3"]["data_path"].format(**cameras.place(self.files))
            path.parent.mkdir(parents=True, exist_ok=True)
            self.file, self.files = self.parquet.ParquetWriter(str(path), table.schema), self.files + 1
        self.file.write_table(table)

    def _stats(self, store: Any) -> dict[str, Any]:
        """Return the statistics of the features that are numbers."""
        found = {}
        for name, key in self.keys.items():
            field = self.signature[name]
            if name in self.cameras or is_text(field):
                continue
            if math.prod(field.shape) > MOST_STATS:
                self.target.notes["skipped", f"{key}: statistics of more than {MOST_STATS} dimensions"] = 1
                continue
            stats = store.stats(name)
            values = {label: getattr(stats, label) for label in ("min", "max", "mean", "std")}
            values |= {label: stats.quantile(share) for label, share in cameras.QUANTILES.items()}
            shaped = {label: np.broadcast_to(value, field.shape or 1) for label, value in values.items()}
            found[key] = {label: value.astype(float).tolist() for label, value in shaped.items()}
            found[key]["count"] = [store.num_steps]
        return found
