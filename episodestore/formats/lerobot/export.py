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
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.fields.roles import is_picture
from episodestore.formats.containers.parquet import from_numbers
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot import cameras, names, vectors
from episodestore.formats.lerobot.meta import ATTRS_PATH, MODALITY_PATH, PATHS, json_rate
from episodestore.formats.lerobot.pictures import find_cameras
from episodestore.formats.lerobot.policy import training_advice
from episodestore.formats.lerobot.tasks import TASKS_ATTR, TaskTable, own_texts
from episodestore.store.store import Store
from episodestore.wording import listing

DATA_FILE_MB = 100
EPISODES_PER_FILE = 1000
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
MOST_STATS = 1 << 12


def export(target: Target) -> None:
    job = _Export(target, _rate(target))
    try:
        job.write_episodes(job.add(index, episode) for index, episode in enumerate(target.episodes()))
    finally:
        job.close()
    job.write_meta()


def _rate(target: Target) -> Fraction:
    if target.fps is not None:
        return Fraction(target.fps).limit_denominator(1001)
    if target.mixed_rates:
        ids: dict[float | None, list[int]] = {}
        for id_, rate in target.rates.items():
            ids.setdefault(rate, []).append(id_)
        groups = (f"{f'{rate:g}' if rate else 'no'} fps in episodes {listing(some)}" for rate, some in ids.items())
        raise UsageError(
            f"a LeRobot dataset has one rate, but there is {'; '.join(itertools.islice(groups, 8))}; "
            "export each rate's episodes on their own, with --ids or --where fps=RATE (store.filter in Python)"
        )
    stated = target.store.attrs.get("fps")
    cause = "states none" if stated is None else f"gives its fps as {stated!r}, which is no rate"
    raise UsageError(f"LeRobot needs the steps a second, but {target.store.path} {cause}; pass --fps (fps= in Python)")


class _Export:
    def __init__(self, target: Target, fps: Fraction) -> None:
        self.target, self.fps, self.store = target, fps, target.store
        self.arrow, self.parquet = require("pyarrow", "arrow"), require("pyarrow.parquet", "arrow")
        self.signature = self.store.signature
        self.cameras = find_cameras(target, fps)
        has_camera = any(camera.shape.channels == 3 for camera in self.cameras.values())
        self.vectors = vectors.choose(self.signature, target.state, has_camera)
        self.keys = names.feature_keys(target, fps, self.cameras, self.vectors)
        for name, camera in self.cameras.items():
            camera.key = self.keys[name]
        self.videos = {name: one for name, one in self.cameras.items() if isinstance(one, cameras.Videos)}
        self.features: dict[str, Any] = {}
        self.tasks = TaskTable(self.store)
        self.attrs = [episode.attrs for episode in self.store]
        for attrs in filter(own_texts, self.attrs):
            del attrs[TASKS_ATTR]  # Its numbers are not those of the new table.
        self.file: Any = None
        self.files = self.rows = 0
        self.endings = names.endings(self.store)
        unwritten = [flag for flag in ("next.done", "next.truncated") if flag not in self.keys.values()]
        self.flags = [flag for flag in unwritten if self.endings[flag].any()]
        if self.store.episodes["has_final"].any():
            target.note("skipped", "final observations: LeRobot has no place for them")
        self._note_vectors()

    def _note_vectors(self) -> None:
        for key, parts in self.vectors.items():
            self.target.note("converted", f"{key}: joined from {listing(parts, 40)}")
        read = {name for parts in self.vectors.values() for name in parts}
        read.update(name for name, key in self.keys.items() if key in (vectors.STATE, vectors.ENVIRONMENT))
        apart = [name for name in vectors.observed_vectors(self.signature) if name not in read]
        if apart and not self.target.state:
            self.target.note("guessed", f"{listing(apart, 40)}: written, but not in {vectors.STATE}; --state chooses")
        for key in (vectors.STATE, vectors.ACTION):
            if key not in self.vectors and key not in self.keys.values():
                self.target.note("warning", f"the store has nothing for {key}, which LeRobot's policies read")

    def add(self, index: int, episode: Any) -> dict[str, Any]:
        """Write an episode's steps, and return its row of the episode table."""
        if self.file is not None and Path(self.file.where).stat().st_size >= DATA_FILE_MB << 20:
            self.file.close()
            self.file = None
        tasks = self.tasks.step_tasks(episode)
        numbers = np.array([self.tasks.number(task) for task in tasks], np.int64)
        listed = [*tasks, *own_texts(episode.attrs).values()]
        size = sum(row_bytes(self.signature[name]) for name in self.keys if name not in self.videos)
        for steps in blocks(len(episode), size):
            self._write(self._table(index, episode, steps, numbers[steps]))
        row = {"episode_index": index, "tasks": list(dict.fromkeys(listed)), "length": len(episode)}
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
        numbers = self.tasks.numbers
        tasks = self.arrow.table({"task_index": [*numbers.values()], "task": [*numbers]}, metadata=pandas)
        self.parquet.write_table(tasks, root / "meta/tasks.parquet")
        about = self.store.attrs
        info = {
            "codebase_version": "v3.0",
            "robot_type": about.get("robot"),
            "fps": json_rate(float(self.fps)),
            "total_episodes": len(self.store),
            "total_frames": self.rows,
            "total_tasks": len(numbers),
            "chunks_size": cameras.FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": cameras.VIDEO_FILE_MB,
            "splits": names.splits(attrs),
            **PATHS["v3"],
            "features": {one.key: one.feature() for one in self.cameras.values()} | self.features,
        }
        advice = training_advice(info["features"])
        if advice:
            self.target.note("warning", advice)
        self._write_attrs()
        stats = {one.key: one.stats() for one in self.cameras.values()} | self._stats(self.store)
        for file, content in ("info.json", info), ("stats.json", stats):
            (root / "meta" / file).write_text(json.dumps(content, indent=4), "utf-8")

    def _write_attrs(self) -> None:
        """Write the store's attrs that info.json has no place for. LeRobot passes these files over."""
        rest = {name: value for name, value in self.store.attrs.items() if name not in ("fps", "robot", "depth_units")}
        files = {ATTRS_PATH: rest}
        if isinstance(rest.get("modality"), dict) and not self.vectors:  # It gives positions in the store's vectors.
            files[MODALITY_PATH] = rest.pop("modality")
        for path, content in files.items():
            if content:
                (self.target.path / path).write_text(json.dumps(content, indent=4), "utf-8")

    def _table(self, index: int, episode: Any, steps: range, tasks: Array) -> Any:
        at, columns = np.array(steps), {}
        take = functools.partial(self.store.take, episode_ids=episode.id, steps=at)
        for name, key in self.keys.items():
            field = self.signature[name]
            if name in self.cameras:
                if name not in self.videos:
                    columns[key] = self.cameras[name].column(episode, steps)
                continue
            values = take(name)
            if name in self.tasks.pointers:
                values = self.tasks.renumbered(episode, name, values)
            columns[key] = self._column(key, values, field)
            if field.ragged:
                columns[f"{key}_length"] = self._column(f"{key}_length", take(f"mask/{name}").sum(axis=1))
        for key, parts in self.vectors.items():
            values = vectors.join([take(name) for name in parts])
            joined = Field(values.shape[1:], values.dtype, names=vectors.entry_names(self.signature, parts))
            columns[key] = self._column(key, values, joined)
        last = at == len(episode) - 1
        added = {flag: last & self.endings[flag][index] for flag in self.flags}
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

    def _stats(self, store: Store) -> dict[str, Any]:
        """Return the statistics of the features that are amounts. LeRobot normalises whatever has some."""
        measured = functools.cache(functools.partial(_field_stats, store))
        found: dict[str, dict[str, Array]] = {}
        for name, key in self.keys.items():
            field = self.signature[name]
            if is_picture(field) or is_text(field) or name in self.tasks.pointers:
                continue
            if math.prod(field.shape) > MOST_STATS:
                self.target.notes["skipped", f"{key}: statistics of more than {MOST_STATS} dimensions"] = 1
                continue
            found[key] = measured(name)
        for key, parts in self.vectors.items():
            each = [measured(name) for name in parts]
            found[key] = {label: np.concatenate([part[label].ravel() for part in each]) for label in each[0]}
        count = {"count": [store.num_steps]}
        return {key: {label: values.tolist() for label, values in found[key].items()} | count for key in found}


def _field_stats(store: Store, name: str) -> dict[str, Array]:
    shape = store.signature[name].shape or 1
    stats = cameras.labelled(store.stats(name))
    return {label: np.broadcast_to(values, shape).astype(float) for label, values in stats.items()}
