"""The data files of a LeRobot dataset: finding an episode's rows in them, and reading those."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import FormatError
from episodestore.formats.containers.parquet import Parquet, to_numbers
from episodestore.formats.lerobot.importing.meta import ListedEpisode, Meta, is_lfs_pointer

#: An episode's part of a column that holds no images: an array if they are numbers, and else a list.
Values = Array | list[Json]

_IMAGE_TYPES = ("struct<bytes: ", "struct<path: string, bytes: ")
_IMAGES_AT_ONCE = 8


class EpisodeRows:
    """An episode's rows of a data file. They can be read until `Tables` opens another file."""

    def __init__(self, meta: Meta, table: Parquet, rows: range) -> None:
        self._meta = meta
        self._table = table
        self._rows = rows
        self.image_columns = [name for name, kind in table.types.items() if str(kind).startswith(_IMAGE_TYPES)]
        self.plain_columns = [name for name in table.types if name not in self.image_columns]
        #: The features that meta declares, whether a file holds them or not, and then the other columns.
        self.names = list(dict.fromkeys([*meta.features, *table.types]))

    def __len__(self) -> int:
        return len(self._rows)

    def values(self, name: str) -> Values:
        """Return one of the `plain_columns`."""
        column = self._table.column(name, self._rows)
        try:
            numbers = to_numbers(column)
        except ValueError as error:
            raise FormatError(f"{name!r} {error}; leave it out with --exclude") from error
        return list(column.to_pylist()) if numbers is None else numbers

    def first(self, name: str) -> Json:
        """Return the first value of one of the `plain_columns`."""
        return self._table.column(name, self._rows[:1]).to_pylist()[0]

    def images(self, name: str) -> Iterator[bytes]:
        """Yield the files of one of the `image_columns`, whether they are embedded or lie beside it."""
        for piece in self._table.pieces(name, self._rows, _IMAGES_AT_ONCE):
            for image in piece.to_pylist():
                if not image or not (image["bytes"] or image.get("path")):
                    raise FormatError(f"{name!r} lacks an image; leave the field out with --exclude")
                yield image["bytes"] or self._meta.inside(image["path"]).read_bytes()


class Tables:
    """Finds episodes in the data files. The last file stays open, since in v3 many episodes share one."""

    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self._table: Parquet | None = None
        self._spans: dict[int, range] = {}  # In v3, the rows of each episode in the open file.

    def close(self) -> None:
        if self._table is not None:
            self._table.close()
        self._table = None
        self._spans = {}

    def rows_of(self, episode: ListedEpisode) -> EpisodeRows:
        """Return the episode's rows, or raise if they are not as many as meta says."""
        path = self.path_of(episode)
        table = self._open(path)
        rows = self._spans.get(episode.index, range(0)) if self._meta.is_v3 else range(len(table))
        if not rows or episode.length not in (None, len(rows)):
            raise FormatError(f"meta gives it {episode.length} steps, but {path} has {len(rows)}")
        return EpisodeRows(self._meta, table, rows)

    def path_of(self, episode: ListedEpisode) -> Path:
        """Return the episode's data file. It may not exist."""
        listed = self._meta.file_of(episode)
        if not self._meta.is_v3 or is_lfs_pointer(listed):
            return listed
        if listed.exists() and episode.index in self._episodes_in(listed):
            return listed
        # LeRobot reads every data file and never follows the table's pointer, so a wrong one goes unnoticed.
        return self._true_paths.get(episode.index, listed)

    @functools.cached_property
    def _true_paths(self) -> dict[int, Path]:
        paths: dict[int, Path] = {}
        for path in sorted(self._meta.root.glob("data/*/*.parquet")):
            with contextlib.suppress(ValueError, OSError):  # Its own episodes will report it.
                paths |= dict.fromkeys(self._episodes_in(path), path)
        return paths

    def _episodes_in(self, path: Path) -> dict[int, range]:
        self._open(path)
        return self._spans

    def _open(self, path: Path) -> Parquet:
        if self._table is None or self._table.path != path:
            self.close()
            table = Parquet(path)
            self._spans = _episode_spans(table) if self._meta.is_v3 else {}
            self._table = table
        return self._table


def _episode_spans(table: Parquet) -> dict[int, range]:
    """Return the rows of each episode in a v3 data file."""
    if not len(table):
        return {}
    numbers = None
    if "episode_index" in table.types:
        numbers = to_numbers(table.column("episode_index", range(len(table))))
    if numbers is None:
        raise FormatError(f"{table.path} has no episode_index column, so it is not LeRobot's")
    changes = np.flatnonzero(np.diff(numbers.ravel())) + 1
    edges = [0, *changes.tolist(), len(numbers)]
    return {numbers[start].item(): range(start, stop) for start, stop in itertools.pairwise(edges)}
