"""The meta folder of a LeRobot dataset: its features, tasks and episodes, alike for v2 and v3."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path

from episodestore.aliases import Attrs
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.fields.rates import as_rate
from episodestore.formats.lerobot import layout
from episodestore.formats.pace import plain_rate
from episodestore.formats.source import head

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_USUAL_CHUNK_SIZE = 1000
_LFS_POINTER = b"version https://git-lfs"


@dataclasses.dataclass(frozen=True)
class ListedEpisode:
    """An episode as the episode table lists it. `row` has all of its columns but the statistics."""

    index: int
    length: int | None
    tasks: list[str]
    row: Attrs


class Meta:
    """Reads info.json at once, and each other file when it is first needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        path = root / layout.INFO_PATH
        if not path.is_file():
            raise FormatError(f"{root} has no {layout.INFO_PATH}; LeRobot v1 must first be converted by LeRobot")
        try:
            self.info: Attrs = json.loads(path.read_bytes())
            version = self.info["codebase_version"]
            fps = as_rate(self.info["fps"])
            self.features: dict[str, Attrs] = {name: dict(one) for name, one in self.info["features"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"{path} is damaged ({error!r}); download it again") from error
        storage = self.info.get("storage_format")
        if version not in _VERSIONS or storage not in (None, "lerobot"):
            raise FormatError(
                f"{root} is LeRobot {version} in {storage or 'parquet'}, but "
                f"only {', '.join(_VERSIONS)} in parquet can be read; convert it with LeRobot"
            )
        if fps is None:
            raise FormatError(f"{path} must give an fps above 0, got {self.info['fps']!r}; correct it")
        self.fps: float = fps
        self.is_v3: bool = version == "v3.0"

    @functools.cached_property
    def episodes(self) -> dict[int, ListedEpisode]:
        """The episodes, by rising index."""
        rows = self._table("episodes/*/*.parquet" if self.is_v3 else "episodes.jsonl")
        episodes = {episode.index: episode for episode in map(_listed_episode, rows)}
        if len(episodes) != len(rows):
            raise FormatError(f"{self.root}/meta lists an episode_index twice; remove the wrong entry")
        return dict(sorted(episodes.items()))

    @functools.cached_property
    def tasks(self) -> dict[int, str]:
        """The task table: each number's text."""
        tasks: dict[int, str] = {}
        for row in self._table("tasks.parquet" if self.is_v3 else "tasks.jsonl"):
            number = row["task_index"]
            # pandas saves the text as its index, which had no name before LeRobot gave it one.
            text = str(row.get("task", row.get("__index_level_0__")))
            if tasks.setdefault(number, text) != text:
                raise FormatError(
                    f"{self.root}/meta gives task {number} two texts, {tasks[number]!r} and {text!r}; "
                    "remove the wrong entry"
                )
        return tasks

    @functools.cached_property
    def subtasks(self) -> dict[int, str]:
        """The table of subtasks, if there is one: each number's text."""
        if not (self.root / layout.SUBTASKS_PATH).is_file():
            return {}
        subtasks = {}
        for position, row in enumerate(self._table("subtasks.parquet")):
            texts = (value for value in (row.get("subtask"), *row.values()) if isinstance(value, str))
            subtasks[row.get(layout.SUBTASK_INDEX, position)] = next(texts, "")
        return subtasks

    @functools.cached_property
    def label_columns(self) -> dict[str, str]:
        """The columns in which our own export put labels, and the name of each one's."""
        infos = {key: self._own_info(key) for key in self.features}
        return {key: str(info[layout.LABEL]) for key, info in infos.items() if layout.LABEL in info}

    @functools.cached_property
    def has_derived_language(self) -> bool:
        """Whether the language columns only repeat what other columns say."""
        return bool(self._own_info(layout.PERSISTENT).get(layout.IS_DERIVED))

    def is_field(self, name: str) -> bool:
        """Say whether a column is more than the place where our own export put labels."""
        is_derived = name in (layout.PERSISTENT, layout.EVENTS) and self.has_derived_language
        return not is_derived and name not in self.label_columns

    @functools.cached_property
    def attrs(self) -> Attrs:
        """What the dataset says of itself, as a store's attrs."""
        attrs = self._object(layout.ATTRS_PATH)
        attrs["fps"] = plain_rate(self.fps)
        if self.info.get("robot_type"):
            attrs["robot"] = self.info["robot_type"]
        modality = self._object(layout.MODALITY_PATH)
        if modality:
            attrs["modality"] = modality
        return attrs

    def attrs_of(self, episode: ListedEpisode) -> Attrs:
        """Return the episode's split, and whatever its row says beyond where it lies."""
        attrs = {}
        for split, span in (self.info.get("splits") or {}).items():
            start, _, stop = str(span).partition(":")
            if start.isdigit() and stop.isdigit() and int(start) <= episode.index < int(stop):
                attrs["split"] = split
        for column, value in episode.row.items():
            if column == layout.ATTRS_COLUMN and str(value).startswith('{"'):
                attrs |= json.loads(value)
            elif value is not None and not layout.is_own_column(column):
                attrs[column] = json.loads(json.dumps(value, default=str))
        return attrs

    def camera_settings(self, name: str) -> Attrs:
        """Return a camera's settings, which have had two homes and two spellings."""
        feature = self.features.get(name, {})
        both = (feature.get("video_info") or {}) | (feature.get("info") or {})
        return {key.removeprefix("video."): value for key, value in both.items() if value is not None}

    def dimension_names(self, name: str) -> list[str]:
        """Return a feature's names, which come as a list, as lists in a list or a dict, or as a dict of positions."""
        names = self.features.get(name, {}).get("names") or []
        if isinstance(names, str):
            return [names]
        if isinstance(names, dict):
            gives_positions = all(isinstance(value, int) for value in names.values())
            names = sorted(names, key=names.__getitem__) if gives_positions else list(names.values())
        groups = [group if isinstance(group, list) else [group] for group in names]
        return [str(entry) for group in groups for entry in group]

    def file_of(self, episode: ListedEpisode, camera: str | None = None) -> Path:
        """Return the episode's video of a camera, or else its data file. It may not exist."""
        candidates = self.names_of(episode, camera)
        if not candidates:
            raise FormatError(f"meta does not say which file holds its {camera or 'data'}; download meta again")
        existing = filter(Path.exists, map(self.inside, candidates))
        return next(existing, self.root / candidates[0])

    def names_of(self, episode: ListedEpisode, camera: str | None = None) -> list[str]:
        """Return the names that this file may have, the likeliest first."""
        template = "data_path" if camera is None else "video_path"
        group = "data" if camera is None else f"videos/{camera}"
        blanks = {
            "episode_index": episode.index,
            "episode_chunk": episode.index // (self.info.get("chunks_size") or _USUAL_CHUNK_SIZE),
            "chunk_index": episode.row.get(f"{group}/chunk_index"),
            "file_index": episode.row.get(f"{group}/file_index"),
            "video_key": camera,
        }
        # Published datasets have templates that name no file, and then follow the usual ones.
        usual = layout.V3_PATHS if self.is_v3 else layout.V2_PATHS
        candidates = []
        for pattern in (self.info.get(template, usual[template]), usual[template]):
            with contextlib.suppress(LookupError, ValueError, TypeError, AttributeError):
                candidates.append(pattern.format(**blanks))
        return candidates

    def inside(self, relative: str) -> Path:
        """Return a path that the dataset names. Links are followed, since the Hub's cache is made of them."""
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            raise FormatError(f"{relative!r} lies outside the dataset; make the path relative to its folder")
        return self.root / relative

    def _own_info(self, name: str) -> Attrs:
        info = self.features.get(name, {}).get("info")
        return info if isinstance(info, dict) else {}

    def _object(self, relative: str) -> Attrs:
        """Return the JSON object in a file that may be absent."""
        path = self.root / relative
        if not path.is_file():
            return {}
        with _reading(path):
            return dict(json.loads(path.read_bytes()))

    def _table(self, pattern: str) -> list[Attrs]:
        paths = sorted(self.root.glob(f"meta/{pattern}"))
        if not paths:
            raise FormatError(f"{self.root} has no meta/{pattern}; download the whole dataset")
        rows = []
        for path in paths:
            with _reading(path):
                rows += _rows_of(path)
        return rows


def is_lfs_pointer(path: Path) -> bool:
    """Say whether a file is what a clone has in the place of one that was not pulled."""
    return head(path, len(_LFS_POINTER)) == _LFS_POINTER


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError) as error:
        raise FormatError(f"{path} is damaged ({error}); download it again") from error


def _rows_of(path: Path) -> list[Attrs]:
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    with require("pyarrow.parquet", "arrow").ParquetFile(path) as file:
        columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        return list(file.read(columns, use_threads=False).to_pylist())


def _listed_episode(row: Attrs) -> ListedEpisode:
    tasks = row.get("tasks") or []
    if isinstance(tasks, str):
        tasks = [tasks]
    return ListedEpisode(index=int(row["episode_index"]), length=row.get("length"), tasks=[*map(str, tasks)], row=row)
