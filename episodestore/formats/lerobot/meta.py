"""The meta folder of a LeRobot dataset: its features, tasks and episodes, alike for v2 and v3."""

import bisect
import contextlib
import functools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.aliases import Attrs
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.fields.rates import as_rate

VERSIONS = ("v2.0", "v2.1", "v3.0")
PATHS = {
    "v2": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    },
    "v3": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
}
#: The column of the episode table in which our own export puts the attrs that fit no column of their own.
ATTRS = "attrs"
#: Where our own export puts the store's attrs.
ATTRS_PATH = "meta/attrs.json"
#: GR00T's account of which entries of the state and the action are which limb.
MODALITY_PATH = "meta/modality.json"
_LAYOUT = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
_LAYOUT_GROUPS = ("data/", "videos/", "meta/", "stats/")


def is_layout(column: str) -> bool:
    """Say whether a column of the episode table is LeRobot's own."""
    return column in _LAYOUT or column.startswith(_LAYOUT_GROUPS)


def json_rate(fps: float) -> float:
    """Return a whole rate as an int, which is what LeRobot expects."""
    return int(fps) if fps.is_integer() else fps


class Clip(NamedTuple):
    """Where an episode lies in a video file, in seconds."""

    path: Path
    start: float
    stop: float


class Meta:
    """Reads each file when it is first needed. An episode is its row of the episode table, as a dict."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if not (root / "meta/info.json").is_file():
            raise FormatError(f"{root} has no meta/info.json; LeRobot v1 must first be converted by LeRobot")
        try:
            self.info = json.loads((root / "meta/info.json").read_bytes())
            self.version = self.info["codebase_version"]
            fps = as_rate(self.info["fps"])
            self.features = {name: dict(feature) for name, feature in self.info["features"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"{root}/meta/info.json is damaged ({error!r}); download it again") from error
        if self.version not in VERSIONS or self.info.get("storage_format") not in (None, "lerobot"):
            raise FormatError(
                f"{root} is LeRobot {self.version} in {self.info.get('storage_format') or 'parquet'}, but "
                f"only {', '.join(VERSIONS)} in parquet can be read; convert it with LeRobot"
            )
        if fps is None:
            raise FormatError(f"{root}/meta/info.json must give an fps above 0, got {self.info['fps']!r}; correct it")
        self.fps: float = fps
        self._clips: dict[str, dict[Path, list[Clip]]] = {}
        self._videos: dict[tuple[object, ...], Path] = {}

    @functools.cached_property
    def episodes(self) -> dict[int, dict[str, Any]]:
        rows = self._table("episodes/*/*.parquet" if self.version == "v3.0" else "episodes.jsonl")
        episodes = {int(row["episode_index"]): row for row in rows}
        if len(episodes) != len(rows):
            raise FormatError(f"{self.root}/meta lists an episode_index twice; remove the wrong entry")
        return dict(sorted(episodes.items()))

    @functools.cached_property
    def tasks(self) -> dict[int, str]:
        rows = self._table("tasks.parquet" if self.version == "v3.0" else "tasks.jsonl")
        tasks: dict[int, str] = {}
        for row in rows:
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
    def task_numbers(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, text in self.tasks.items():
            numbers.setdefault(text, []).append(number)
        return numbers

    @functools.cached_property
    def attrs(self) -> Attrs:
        """What the dataset says of itself, as a store's attrs."""
        attrs = self._object(ATTRS_PATH) | {"fps": json_rate(self.fps)}
        if self.info.get("robot_type"):
            attrs["robot"] = self.info["robot_type"]
        if modality := self._object(MODALITY_PATH):
            attrs["modality"] = modality
        return attrs

    @functools.cached_property
    def several_tasks(self) -> bool:
        """Whether any episode has more than one task."""
        return any(len(self.tasks_of(episode)) > 1 for episode in self.episodes.values())

    @functools.cached_property
    def cameras(self) -> dict[str, bool]:
        """Each video feature, and whether any of its files is there."""
        return {
            name: any(self._listed_clip(episode, name).path.exists() for episode in self.filmed(name))
            for name, feature in self.features.items()
            if feature.get("dtype") == "video"
        }

    def tasks_of(self, episode: dict[str, Any]) -> list[str]:
        tasks = episode.get("tasks") or []
        return [str(task) for task in ([tasks] if isinstance(tasks, str) else tasks)]

    def attrs_of(self, episode: dict[str, Any]) -> dict[str, Any]:
        """Return the episode's split, and whatever its row says beyond where it lies."""
        attrs = {}
        for split, span in (self.info.get("splits") or {}).items():
            start, _, stop = str(span).partition(":")
            if start.isdigit() and stop.isdigit() and int(start) <= episode["episode_index"] < int(stop):
                attrs["split"] = split
        for key, value in episode.items():
            if key == ATTRS and str(value).startswith('{"'):
                attrs |= json.loads(value)
            elif value is not None and not is_layout(key):
                attrs[key] = json.loads(json.dumps(value, default=str))
        return attrs

    def data_file(self, episode: dict[str, Any]) -> Path:
        return self._file("data_path", episode, "data")

    def clip(self, episode: dict[str, Any], camera: str) -> Clip:
        """Return the episode's part of its video file. It ends where the next begins, whatever the table says."""
        clip = self._listed_clip(episode, camera)
        if self.version != "v3.0":
            return clip
        clips = self.clips_by_file(camera)[clip.path]
        following = bisect.bisect_right(clips, clip.start, key=lambda other: other.start)
        next_start = clips[following].start if following < len(clips) else math.inf
        return clip._replace(stop=min(clip.stop, next_start))

    def clips_by_file(self, camera: str) -> dict[Path, list[Clip]]:
        """Return the clips that the episode table lists in each of a camera's files, in order."""
        if camera not in self._clips:
            files: dict[Path, list[Clip]] = {}
            for clip in sorted(self._listed_clip(episode, camera) for episode in self.filmed(camera)):
                files.setdefault(clip.path, []).append(clip)
            self._clips[camera] = files
        return self._clips[camera]

    def _listed_clip(self, episode: dict[str, Any], camera: str) -> Clip:
        group = f"videos/{camera}"
        if self.version != "v3.0":
            return Clip(self._file("video_path", episode, group, video_key=camera), 0.0, math.inf)
        place = (camera, episode.get(f"{group}/chunk_index"), episode.get(f"{group}/file_index"))
        if place not in self._videos:
            self._videos[place] = self._file("video_path", episode, group, video_key=camera)
        return Clip(self._videos[place], episode[f"{group}/from_timestamp"], episode[f"{group}/to_timestamp"])

    def details(self, name: str) -> dict[str, Any]:
        """Return a camera's settings, which have had two homes and two spellings."""
        feature = self.features.get(name, {})
        both = (feature.get("video_info") or {}) | (feature.get("info") or {})
        return {key.removeprefix("video."): value for key, value in both.items() if value is not None}

    def labels(self, name: str) -> list[str]:
        """Return a feature's dimension names: a list, lists in a list or a dict, or a dict of positions."""
        names = self.features.get(name, {}).get("names") or []
        if isinstance(names, dict):
            positions = all(isinstance(value, int) for value in names.values())
            names = sorted(names, key=names.__getitem__) if positions else list(names.values())
        groups = [group if isinstance(group, list) else [group] for group in names]
        return [names] if isinstance(names, str) else [str(label) for group in groups for label in group]

    def inside(self, relative: str) -> Path:
        """Return a path that the dataset names. Links are followed, since the Hub's cache is made of them."""
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            raise FormatError(f"{relative!r} lies outside the dataset; make the path relative to its folder")
        return self.root / relative

    def filmed(self, camera: str) -> list[dict[str, Any]]:
        """Return the episodes for which the table names a video of this camera."""
        if self.version != "v3.0":
            return list(self.episodes.values())
        keys = [f"videos/{camera}/{key}" for key in ("file_index", "from_timestamp", "to_timestamp")]
        return [episode for episode in self.episodes.values() if None not in map(episode.get, keys)]

    def _file(self, template: str, episode: dict[str, Any], group: str, **names: Any) -> Path:
        index = episode["episode_index"]
        names |= {"episode_index": index, "episode_chunk": index // (self.info.get("chunks_size") or 1000)}
        names |= {key: episode.get(f"{group}/{key}") for key in ("chunk_index", "file_index")}
        # Published datasets have templates that name no file, and then follow LeRobot's usual layout.
        paths = []
        for pattern in self.info.get(template), PATHS[self.version[:2]][template]:
            with contextlib.suppress(LookupError, ValueError, TypeError, AttributeError):
                paths.append(pattern.format(**names))
        if not paths:
            raise FormatError(f"meta does not say which file holds its {group}; download meta again")
        return next(filter(Path.exists, map(self.inside, paths)), self.root / paths[0])

    def _object(self, relative: str) -> Attrs:
        path = self.root / relative
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise FormatError(f"{path} is damaged ({error}); download it again") from error

    def _table(self, pattern: str) -> list[dict[str, Any]]:
        if not (paths := sorted(self.root.glob(f"meta/{pattern}"))):
            raise FormatError(f"{self.root} has no meta/{pattern}; download the whole dataset")
        rows = []
        for path in paths:
            try:
                if path.suffix == ".jsonl":
                    rows += [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
                    continue
                with require("pyarrow.parquet", "arrow").ParquetFile(path) as file:
                    columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                    rows += file.read(columns, use_threads=False).to_pylist()
            except (ValueError, OSError) as error:
                raise FormatError(f"{path} is damaged ({error}); download it again") from error
        return rows
