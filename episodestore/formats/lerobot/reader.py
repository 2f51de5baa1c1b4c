"""LeRobot datasets, v2.0 to v3.0: parquet for the steps, and MP4 or embedded image files for the cameras."""

import contextlib
import functools
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, MissingExtraError
from episodestore.extras import require
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files
from episodestore.formats.containers.parquet import Parquet, to_numbers
from episodestore.formats.importing.source import Ending, Episode, Lazy, Source, Unit, fingerprint, head
from episodestore.formats.lerobot.data import Data
from episodestore.formats.lerobot.meta import Clip, Meta

_KNOWN_META = ("info.json", "tasks.", "episodes", "stats.json", ".")
_HEADER = 26  # Enough of an image file to tell its kind, and a PNG's size and colours.
#: The flags of a last row, in the order in which they decide: `done` is also set at a timeout.
_ENDS: dict[str, Ending] = {"next.terminated": "terminated", "next.truncated": "truncated", "next.done": "terminated"}
_ALWAYS = ("timestamp", "task_index", *_ENDS)


class LeRobot(Source):
    """Row t holds an observation and the action taken from it. No final observation is recorded."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        infos = (head(path / folder / "info.json", 1 << 20) for folder in ("meta", "meta_data"))
        lists_episodes = (path / "meta/info.json").is_file() and any(path.glob("meta/episodes*"))
        return lists_episodes or any(b'"codebase_version"' in info for info in infos)

    @functools.cached_property
    def meta(self) -> Meta:
        return Meta(self.path)

    @functools.cached_property
    def data(self) -> Data:
        return self.opened.enter_context(contextlib.closing(Data(self.meta)))

    def units(self) -> list[Unit]:
        listed, total = len(self.meta.episodes), self.meta.info.get("total_episodes")
        if total not in (None, listed):
            self.note("warning", f"meta/info.json counts {total} episodes, but meta lists {listed}")
        for extra in sorted([*self.path.glob("meta/*"), *self.path.glob("scores")]):
            if not extra.name.startswith(_KNOWN_META):
                self.note("skipped", f"{extra.relative_to(self.path)}: it is not part of any episode")
        return [Unit(f"episode_{index:06d}", self._digest(index), index) for index in self.meta.episodes]

    def read(self, unit: Unit) -> list[Episode]:
        meta, record = self.meta, self.meta.episodes[unit.where]
        if record.get("length") == 0:
            return [Episode({})]
        table, rows = self.data.locate(unit.where)
        needed = (name for name in table.types if self.options.wants(name) or name in _ALWAYS)
        columns = {name: _column(table, name, rows) for name in needed if _is_plain(table, name)}
        episode = Episode({}, ending=self._ending(columns), attrs=meta.attrs_of(record))
        seconds = np.ravel(columns.get("timestamp", np.arange(len(rows)) / meta.fps)).astype(float)
        for name in filter(self.options.wants, meta.features | table.types):
            if meta.cameras.get(name):
                episode.steps[name] = self._video(name, meta.clip(record, name), seconds)
            elif name in columns:
                episode.steps[name] = self._plain(name, columns[name])
            elif name in table.types:
                episode.steps[name] = self._images(name, table, rows)
            else:
                self.note("skipped", f"{name}: meta/info.json declares it, but no file holds it")
        self._label(episode, meta.tasks_of(record), columns.get("task_index"))
        self.attrs["fps"] = meta.info["fps"]
        if meta.info.get("robot_type"):
            self.attrs["robot"] = meta.info["robot_type"]
        return [episode]

    def _digest(self, index: int) -> str:
        """Hash the episode's columns, wanted or not, and each wanted camera. Its files will not do: in v3 they grow."""
        meta, record = self.meta, self.meta.episodes[index]
        core: list[Any] = [meta.tasks_of(record)]
        pictures = []
        with _unless_damaged():
            table, rows = self.data.locate(index)
            for name in meta.features | table.types:
                wanted = self.options.wants(name)
                with _unless_damaged():
                    if _is_plain(table, name):
                        core.append(_column(table, name, rows))
                    elif wanted and meta.cameras.get(name):
                        clip = meta.clip(record, name)
                        pictures.append(self.data.video(name, clip).first_bytes(clip.start - 0.5 / meta.fps))
                    elif wanted and name in table.types:
                        pictures.append(next(self.data.images(name, table, rows)))
        return "+".join([fingerprint(*core), *(fingerprint(picture)[:8] for picture in pictures)])

    def _plain(self, name: str, values: Any) -> Any:
        if isinstance(values, list):
            self.fields[name] = Field((), "str")
            if not all(isinstance(value, str | None) for value in values):
                self.note("converted", f"{name}: it is neither numbers nor text, so it is kept as JSON")
            if None in values:
                self.note("converted", f"{name}: missing values became empty text")
            as_json = functools.partial(json.dumps, ensure_ascii=False, default=str)
            return ["" if v is None else v if isinstance(v, str) else as_json(v) for v in values]
        labels = self.meta.labels(name)
        fit = len(labels) == (values.shape[1:] or (1,))[-1] and (values.ndim <= 2 or len(labels) != values.ndim - 1)
        if labels and not fit and values.ndim <= 2:
            self.note("skipped", f"{name}: its {len(labels)} dimension names, which do not match its shape")
        self.fields[name] = Field(values.shape[1:], values.dtype, names=labels if fit else None)
        return values

    def _images(self, name: str, table: Parquet, rows: range) -> Lazy:
        if name not in self.fields:
            first = next(self.data.images(name, table, rows))
            self.fields[name] = _keep(first)[0]
            if unit := self.meta.details(name).get("depth_unit"):
                self.attrs.setdefault("depth_units", {})[name] = unit
        field = self.fields[name]

        def produce() -> Iterator[bytes | Array]:
            fitting = None
            for data in self.data.images(name, table, rows):
                if data[:_HEADER] == fitting:  # The writer checks each file in full.
                    yield data
                    continue
                its_field, value = _keep(data)
                if isinstance(value, bytes) and its_field != field:
                    self.note("converted", f"{name}: images of another kind than the first became {field.codec}")
                    value = image_files.decode(data, field.shape[2])
                elif isinstance(value, bytes):
                    fitting = data[:_HEADER]
                yield value

        return Lazy(len(rows), produce)

    def _video(self, name: str, clip: Clip, seconds: Array) -> Lazy:
        video, details = self.data.video(name, clip), self.meta.details(name)
        entries, stamps = self.data.match(name, clip, seconds)
        if len(entries) != len(stamps):
            self.note("warning", f"{name}: frames and steps differ in number, so they are paired by timestamp")
        if video.has_audio:
            self.note("skipped", f"{name}: its sound")
        if details.get("is_depth_map") and video.pixel_format == "gray12le":
            self.note("converted", f"{name}: depth video became millimetres in PNG, as LeRobot reads it")
            self.fields[name] = Field((*video.size, 1), "uint16", codec="png")
            self.attrs.setdefault("depth_units", {})[name] = "mm"
            table = _millimetres(details)
            return Lazy(len(stamps), lambda: (table[f, None] for f in video.frames(stamps, "gray12le")))
        self.fields[name] = Field((*video.size, 3), "uint8", codec="video")
        if self.options.codec(name) in (None, "video"):
            if (obstacle := video.obstacle(entries, stamps)) is None:
                if not any(entry.keyframe and entry.pts == stamps[0] for entry in entries):
                    self.note("converted", f"{name}: frames before an episode's first keyframe were re-encoded")
                return Lazy(len(stamps), lambda: video.rows(entries, stamps))
            self.note(
                "converted",
                f"{name}: re-encoded as H.264, which loses a little, because {obstacle}; "
                f"--codec {name}=png loses nothing",
            )
        return Lazy(len(stamps), lambda: video.frames(stamps))

    def _label(self, episode: Episode, listed: list[str], indices: Array | None) -> None:
        """Give the episode its first step's task, and keep the others."""
        meta = self.meta
        texts = [] if indices is None else [meta.tasks.get(index) for index in indices.ravel().tolist()]
        if None in texts:
            self.note("warning", "a task_index is not in meta's tasks, so the episode's own task stands for it")
        texts = [next(iter(listed), "") if text is None else text for text in texts]
        episode.task = next(iter(texts or listed), None) or None
        if len(tasks := {*listed, *texts}) > 1:
            episode.attrs["tasks"] = {str(index): text for index, text in meta.tasks.items() if text in tasks}
        if meta.several_tasks and texts and "task" not in episode.steps:
            self.note("converted", "episodes have several tasks: the field `task` holds each step's")
            self.fields["task"], episode.steps["task"] = Field((), "str"), texts

    def _ending(self, columns: dict[str, Any]) -> Ending:
        name = next((name for name in _ENDS if name in columns and np.any(columns[name][-1])), None)
        if name == "next.done" and "next.truncated" not in columns:
            self.note("guessed", "next.done means terminated; if it marks timeouts, pass --ending truncated")
        return _ENDS[name] if name else None


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except MissingExtraError:
        raise
    except Exception:  # `read` meets the same fault, and there it is reported.
        return


def _is_plain(table: Parquet, name: str) -> bool:
    """Say whether this is a column that holds no images."""
    pictures = ("struct<bytes: ", "struct<path: string, bytes: ")
    return name in table.types and not str(table.types[name]).startswith(pictures)


def _column(table: Parquet, name: str, rows: range) -> Any:
    """Return a column as an array of numbers, or else as a list."""
    column = table.column(name, rows)
    try:
        numbers = to_numbers(column)
    except ValueError as error:
        raise FormatError(f"{name!r} {error}; leave it out with --exclude") from error
    return column.to_pylist() if numbers is None else numbers


def _keep(data: bytes) -> tuple[Field, bytes | Array]:
    """Return an image's field and value. LeRobot writes depth as TIFF, in uint16 or float32."""
    if not data.startswith((b"II*\0", b"MM\0*")):
        return image_files.keep(data)
    with require("PIL.Image", "images").open(io.BytesIO(data), formats=["TIFF"]) as image:
        pixels = np.atleast_3d(np.asarray(image))
    return Field(pixels.shape, pixels.dtype, codec="zstd"), pixels


def _millimetres(details: dict[str, Any]) -> Array:
    """Return the depth that each 12-bit code stands for: even steps, of metres or of their shifted log."""
    near, far = details.get("depth_min", 0.01), details.get("depth_max", 10.0)
    shift = details.get("shift", 3.5)
    if details.get("use_log", True):
        metres = np.geomspace(near + shift, far + shift, 4096) - shift
    else:
        metres = np.linspace(near, far, 4096)
    return np.asarray(np.rint(metres * 1000).clip(0, 65535), np.uint16)
