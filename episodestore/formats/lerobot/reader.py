"""LeRobot datasets, v2.0 to v3.0: parquet for the steps, and MP4 or embedded image files for the cameras."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, MissingExtraError
from episodestore.fields.field import Field, describe, is_lossy
from episodestore.fields.rates import same_rate
from episodestore.formats.containers import image_files
from episodestore.formats.containers.parquet import Parquet, to_numbers
from episodestore.formats.importing.source import Ending, Lazy, Source, SourceEpisode, Unit, fingerprint, head
from episodestore.formats.lerobot.data import Data
from episodestore.formats.lerobot.footage import SETTINGS, Footage
from episodestore.formats.lerobot.meta import Meta
from episodestore.formats.lerobot.tasks import TASKS_ATTR, is_annotation

_KNOWN_META = ("info.json", "tasks.", "episodes", "stats.json", "modality.json", "attrs.json", ".")
_HEADER = 26  # Enough of an image file to tell its kind, and a PNG's size and colours.
#: The flags of a last row, in the order in which they decide: `done` is also set at a timeout.
_ENDS: dict[str, Ending] = {"next.terminated": "terminated", "next.truncated": "truncated", "next.done": "terminated"}
_ALWAYS = ("timestamp", "task_index", *_ENDS)


class LeRobot(Source):
    """Row t holds an observation and the action taken from it. No final observation is recorded."""

    settings: ClassVar = SETTINGS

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

    @functools.cached_property
    def footage(self) -> Footage:
        return Footage(self, self.data)

    def units(self) -> list[Unit]:
        self.footage.check_size()
        listed, total = len(self.meta.episodes), self.meta.info.get("total_episodes")
        if total not in (None, listed):
            self.note("warning", f"meta/info.json counts {total} episodes, but meta lists {listed}")
        steps = sum(record.get("length") or 0 for record in self.meta.episodes.values())
        if self.meta.info.get("total_frames") not in (None, steps):
            self.note(
                "warning", f"meta/info.json counts {self.meta.info['total_frames']} steps, but meta lists {steps}"
            )
        for extra in sorted([*self.path.glob("meta/*"), *self.path.glob("scores")]):
            if not extra.name.startswith(_KNOWN_META):
                self.note("skipped", f"{extra.relative_to(self.path)}: it is not part of any episode")
        return [Unit(f"episode_{index:06d}", self._digest(index), index) for index in self.meta.episodes]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        meta, record = self.meta, self.meta.episodes[unit.where]
        if record.get("length") == 0:
            return [SourceEpisode({})]
        table, rows = self.data.locate(unit.where)
        needed = (name for name in table.types if self.options.wants(name) or name in _ALWAYS)
        columns = {name: _column(table, name, rows) for name in needed if _is_plain(table, name)}
        episode = SourceEpisode({}, ending=self._ending(columns), attrs=meta.attrs_of(record))
        seconds = np.ravel(columns.get("timestamp", np.arange(len(rows)) / meta.fps)).astype(float)
        for name in filter(self.options.wants, meta.features | table.types):
            if meta.cameras.get(name):
                episode.steps[name] = self.footage.steps(name, meta.clip(record, name), seconds)
            elif name in columns:
                episode.steps[name] = self._plain(name, columns[name])
            elif name in table.types:
                episode.steps[name] = self._images(name, table, rows)
            else:
                self.note("skipped", f"{name}: meta/info.json declares it, but no file holds it")
        self._label(episode, meta.tasks_of(record), columns)
        self._note_contradictions(unit.where, columns, seconds)
        self.attrs |= meta.attrs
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
            self.fields[name] = image_files.keep(next(self.data.images(name, table, rows)))[0]
            details = self.meta.details(name)
            if details.get("is_depth_map") and self.fields[name].shape[2] == 1:
                self.fields[name] = dataclasses.replace(self.fields[name], kind="depth")
            if unit := details.get("depth_unit"):
                self.attrs.setdefault("depth_units", {})[name] = unit

        def produce() -> Iterator[bytes | Array]:
            fitting = None
            for data in self.data.images(name, table, rows):
                if data[:_HEADER] == fitting:  # The writer checks each file in full.
                    yield data
                    continue
                value = self._fitted(name, data)
                if isinstance(value, bytes):
                    fitting = data[:_HEADER]
                yield value

        return Lazy(len(rows), produce)

    def _fitted(self, name: str, data: bytes) -> bytes | Array:
        """Return an image as the field of its column's first one holds it, or raise if that would lose something."""
        field = self.fields[name]
        its_field, value = image_files.keep(data)
        if its_field == field:
            return value
        if its_field.shape[2] > field.shape[2] or its_field.dtype != field.dtype:
            raise FormatError(
                f"{name!r} starts with an image of {describe(field)}, which cannot hold a later one of "
                f"{describe(its_field)}; leave the field out with --exclude"
            )
        if is_lossy(field) and self.options.codec(name, field) is None:
            raise FormatError(
                f"{name!r} starts with a JPEG, but has other images, which JPEG would change; "
                f"import it into a new store with --codec {name}=png"
            )
        return image_files.decode(data, field.shape[2])

    def _label(self, episode: SourceEpisode, listed: list[str], columns: dict[str, Any]) -> None:
        """Give the episode its first step's task, and the text of every number that its columns use."""
        meta = self.meta
        pointers = [name for name, values in columns.items() if _points_at_tasks(name, values)]
        used = set(listed)
        for name in pointers:
            numbers = np.unique(columns[name]).tolist()
            used.update(meta.tasks[number] for number in numbers if number in meta.tasks)
            if any(number not in meta.tasks for number in numbers):
                self.note("warning", f"{name}: it has a number that is not in meta's tasks, and so has no text")
        texts = self._step_tasks(listed, columns.get("task_index"))
        used.update(texts)
        episode.task = next(iter(texts or listed), None) or None
        if len(used) > 1 or pointers:
            numbers = sorted(number for text in used for number in meta.task_numbers.get(text, ()))
            episode.attrs[TASKS_ATTR] = {str(number): meta.tasks[number] for number in numbers}
        annotated = any(map(is_annotation, meta.features | columns))
        if (meta.several_tasks or annotated) and texts and "task" not in episode.steps:
            self.note("converted", "episodes have several tasks: the field `task` holds each step's")
            self.fields["task"] = Field((), "str")
            episode.steps["task"] = texts

    def _step_tasks(self, listed: list[str], numbers: Array | None) -> list[str]:
        """Return each step's task. Its task_index decides, as it does in LeRobot."""
        if numbers is None:
            return []
        texts = [self.meta.tasks.get(number) for number in numbers.ravel().tolist()]
        if None in texts:
            self.note("warning", "a task_index is not in meta's tasks, so the episode's own task stands for it")
        if listed and not set(texts) <= {*listed, None}:
            self.note("warning", "an episode's task_index contradicts the tasks that meta lists for it, and is taken")
        own = listed[0] if listed else ""
        return [own if text is None else text for text in texts]

    def _note_contradictions(self, index: int, columns: dict[str, Any], seconds: Array) -> None:
        """Say where an episode's rows and meta disagree. The rows are stored as they are."""
        if "episode_index" in columns and np.any(np.not_equal(columns["episode_index"], index)):
            self.note("warning", "an episode's rows have another episode_index than meta gives it")
        interval = float(np.median(np.diff(seconds))) if len(seconds) > 1 else 0
        if interval > 0 and not same_rate(1 / interval, self.meta.fps):
            self.note("warning", f"meta/info.json gives {self.meta.fps:g} fps, but timestamps give {1 / interval:.3g}")
        for name, values in columns.items():
            declared = self.meta.features.get(name, {}).get("shape")
            if declared and isinstance(values, np.ndarray) and np.prod(declared) != values[0].size:
                actual = list(values.shape[1:])
                self.note("warning", f"{name}: meta/info.json gives the shape {declared}, but its rows have {actual}")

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


def _points_at_tasks(name: str, values: Any) -> bool:
    return is_annotation(name) and isinstance(values, np.ndarray) and values.dtype.kind in "iu"
