"""The episode table of a LeRobot export, which also takes the episodes' attrs."""

import itertools
import json
from pathlib import Path

from episodestore.aliases import Attrs, Json
from episodestore.extras import require
from episodestore.formats.lerobot.exporting import files
from episodestore.formats.lerobot.exporting.tasks import texts_by_number
from episodestore.formats.lerobot.layout import ATTRS_COLUMN, TASKS_ATTR, is_own_column
from episodestore.store.episode import Episode
from episodestore.store.store import Store

_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"


class EpisodeTable:
    """Takes a row for each of the store's episodes, and writes a file at a time: with statistics, rows are large."""

    def __init__(self, root: Path, store: Store) -> None:
        self._attrs = [_exported_attrs(episode) for episode in store]
        self._attr_table = require("pyarrow", "arrow").table(_attr_columns(self._attrs))
        self._series = files.FileSeries(root, _PATH, "meta/episodes")
        self._waiting: list[Attrs] = []
        self._written = 0

    def add(self, row: Attrs) -> None:
        self._waiting.append(row)
        is_last = self._written + len(self._waiting) == len(self._attrs)
        if is_last or len(self._waiting) == files.EPISODES_PER_FILE:
            self._write()

    def splits(self) -> dict[str, str]:
        """Return the attr `split` as ranges for info.json, if each split is one. The table has it in any case."""
        ranges = {}
        start = 0
        for split, group in itertools.groupby(attrs.get("split") for attrs in self._attrs):
            if not isinstance(split, str) or split in ranges:
                return {"train": f"0:{len(self._attrs)}"}
            stop = start + len(list(group))
            ranges[split] = f"{start}:{stop}"
            start = stop
        return ranges

    def _write(self) -> None:
        path = self._series.next_path()
        pointer = self._series.pointer()
        table = require("pyarrow", "arrow").Table.from_pylist([row | pointer for row in self._waiting])
        attrs = self._attr_table.slice(self._written, len(table))
        for name in attrs.column_names:
            table = table.append_column(name, attrs[name])
        require("pyarrow.parquet", "arrow").write_table(table, path)
        self._written += len(table)
        self._waiting = []


def _exported_attrs(episode: Episode) -> Attrs:
    attrs = episode.attrs
    if texts_by_number(attrs):
        del attrs[TASKS_ATTR]  # Its numbers are not those of the new task table.
    return attrs


def _attr_columns(episodes: list[Attrs]) -> dict[str, list[Json]]:
    """Give each attr of one scalar type a column, which LeRobot can filter on. The rest share one, as JSON."""
    columns = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(episodes)):
        is_free = name != ATTRS_COLUMN and not is_own_column(name)
        if is_free and _fits_a_column([attrs[name] for attrs in episodes if name in attrs]):
            columns[name] = [attrs.get(name) for attrs in episodes]
    others = []
    for attrs in episodes:
        rest = {name: value for name, value in attrs.items() if name not in columns}
        others.append(json.dumps(rest) if rest else None)
    if any(others):
        columns[ATTRS_COLUMN] = others
    return columns


def _fits_a_column(values: list[Json]) -> bool:
    types = set(map(type, values))
    if types == {int}:
        return all(abs(value) < 1 << 63 for value in values)
    return types in ({bool}, {float}, {str})
