"""Cameras that lie beside a table: videos, numbered pictures, and pictures that a column names."""

import collections
import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.fields.roles import named_like_observation
from episodestore.formats.containers import image_files, mp4
from episodestore.formats.containers.columns import plain
from episodestore.formats.source import Lazy, Source, SourceEpisode, Value, natural

_VIDEOS = (".mp4", ".mov")
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
_EPISODE = re.compile(r"(episode|ep|traj|trajectory|demo|rollout|trial|run)[_-]?\d+", re.IGNORECASE)

#: One video, or the pictures of one series in order.
Footage = tuple[Path, ...]


class Place(NamedTuple):
    """Where an episode lies in its dataset. `start` and `rows` are known if that is one table."""

    number: int
    episodes: int
    start: int = 0
    rows: int | None = None


def footage_among(paths: Iterable[Path]) -> list[Footage]:
    """Return the videos, and the series of pictures whose names differ only in the number that changes most."""
    found: list[Footage] = []
    alike = collections.defaultdict(list)
    for path in paths:
        if path.suffix.lower() in _VIDEOS:
            found.append((path,))
        elif path.suffix.lower() in _PICTURES and re.search(r"\d", path.stem):
            fixed = re.findall(
                r"(?:cam|camera|view|episode|ep|traj|demo)[_-]?\d+(?=[_-].*\d)|(?<=\d_)cam\w+", path.stem
            )
            alike[path.parent, re.sub(r"\d+", "#", path.name), *fixed].append(path)
    return found + [tuple(sorted(series, key=_in_time)) for series in alike.values() if len(series) > 1]


def _in_time(path: Path) -> list[object]:
    is_seconds = re.fullmatch(r"\d+\.\d+", path.stem)  # As text or as two numbers, 1.25 would follow 1.5.
    return [float(path.stem)] if is_seconds else list(natural(path.name))


def owners(footage: Sequence[Footage], tables: Sequence[Path]) -> dict[Path, list[Footage]]:
    """Return the footage of each table: what is named after it, or else has no other table as near."""
    within = collections.defaultdict(list)
    by_word = collections.defaultdict(list)
    for table in tables:
        for folder in (table, *table.parents):
            within[folder].append(table)
            for word in _words(table.stem):
                by_word[folder, word].append(table)
    found = collections.defaultdict(list)
    for files in footage:
        place = files[0] if len(files) == 1 else files[0].parent / _common_start(files)
        shared = [parent for parent in place.parents if parent in within]
        if not shared:
            continue
        folder = shared[0]
        words = (word for level in place.with_suffix("").relative_to(folder).parts for word in _words(level))
        named = (by_word[folder, word] for word in words if len(by_word[folder, word]) == 1)
        nearest = within[folder] if len(within[folder]) == 1 else next(named, [])
        for table in nearest:
            found[table].append(files)
    return found


def _words(stem: str) -> list[str]:
    """Return what ties a name to another: itself, its episode, and its only number."""
    numbers = re.findall(r"(?<![a-z\d])\d+", stem)
    return [stem, *(found[0] for found in _EPISODE.finditer(stem)), *(str(int(number)) for number in numbers[:1])]


def _common_start(files: Footage) -> str:
    """Return the name of a series without the numbers that change."""
    pieces = zip(re.split(r"(\d+)", files[0].stem), re.split(r"(\d+)", files[-1].stem))
    return "".join(first for first, last in pieces if first == last).strip("_-. ") or "_"


class Cameras:
    """Adds the footage in `source.cameras` to the source's episodes."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stamps: dict[Path, list[int]] = {}

    def add_to(self, episode: SourceEpisode, place: Place) -> None:
        if not self._source.cameras or not episode.length:
            return
        listed = self._add_listed(episode)
        for name, alike in self._by_name.items():
            if listed.intersection(files[0].parent for files in alike):
                continue
            if len(alike) == place.episodes:
                self._add_footage(episode, name, alike[place.number], 0, episode.length)
            elif len(alike) == 1 and place.rows is not None:
                self._add_footage(episode, name, alike[0], place.start, place.rows)
            else:
                self._source.note("skipped", f"the camera {name!r}: nothing tells which episodes it shows")

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Footage]]:
        found = collections.defaultdict(list)
        for files in sorted(self._source.cameras, key=lambda files: natural(files[0])):
            found[self._name(files)].append(files)
        return found

    def _name(self, files: Footage) -> str:
        """Return a camera's name: where it lies, without what tells the episode."""
        table = self._source.path
        folder = next(parent for parent in files[0].parents if parent == table or parent in table.parents)
        levels = [
            *files[0].parent.relative_to(folder).parts,
            files[0].stem if len(files) == 1 else _common_start(files),
        ]
        words = (re.sub(r"(^|[_-])\d{3,}$|^\d+$", "", _EPISODE.sub("", level)) for level in levels)
        kept = [word.replace(".", "_").strip("_- ") for word in words if word != table.stem]
        if len(files) == 1:
            kept = [re.sub(r"^(video|rollout|recording)[_-]?\d+$", r"\1", word) for word in kept]
        telling = [word for word in kept if word and not re.fullmatch(r"(frame|step|img|image|video)s?|obs", word)]
        return "_".join(telling) or "image"

    @functools.cached_property
    def _pictures(self) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for files in self._source.cameras:
            for path in files:
                found[path.name].append(path)
        return found

    def _picture_at(self, written: object) -> Path | None:
        """Return the picture whose path ends most like one that was written, perhaps on another machine."""
        levels = re.split(r"[/\\]", str(written).strip())
        found = self._pictures.get(levels[-1], [])
        for depth in range(2, len(levels) + 1):
            found = (
                found if len(found) < 2 else [path for path in found if list(path.parts[-depth:]) == levels[-depth:]]
            )
        return found[0] if len(found) == 1 else None

    def _add_listed(self, episode: SourceEpisode) -> set[Path]:
        """Put pictures in the place of columns of their paths, and return the folders that they are in."""
        folders = set()
        for name, steps in list(episode.steps.items()):
            first = next(iter(steps)) if isinstance(steps, list | np.ndarray) else None
            if not isinstance(first, str) or not first.strip().lower().endswith(_PICTURES):
                continue
            final = episode.final.pop(name, None) if isinstance(episode.final, dict) else None
            written = [*steps, *([] if final is None else [final])]
            paths = [self._picture_at(text) for text in written]
            if None in paths:
                raise FormatError(f"{name!r} names the picture {written[paths.index(None)]!r}, which is not there")
            files = tuple(filter(None, paths))
            folders |= {path.parent for path in files}
            del episode.steps[name]
            field = _field_of(files[0])
            short = re.sub(r"^obs/|[_-]?(path|file|filename|name)s?$", "", name) or "image"
            self._add(episode, short, field, Lazy(len(files), functools.partial(_read_pictures, files, field)))
        return folders

    def _add_footage(self, episode: SourceEpisode, name: str, files: Footage, start: int, rows: int) -> None:
        if not self._source.options.wants(f"obs/{name}"):
            return
        is_video = files[0].suffix.lower() in _VIDEOS
        frames = len(self._stamps_of(files[0])) if is_video else len(files)
        has_final = frames == rows + 1 and rows == episode.length
        if frames != rows and not has_final:
            self._source.note("skipped", f"the camera {name!r}: it does not have one frame for each step")
            return
        chosen = slice(start, start + episode.length + has_final)
        if is_video:
            stamps = self._stamps_of(files[0])[chosen]
            field = Field(next(_read_video(files[0], stamps[:1])).shape, "uint8", codec="zstd", observation=True)
            self._source.note("converted", f"the video {name!r} to pixels; --codec video or jpeg keeps it small")
            self._add(episode, name, field, Lazy(len(stamps), lambda: _read_video(files[0], stamps)))
        else:
            field = _field_of(files[0])
            self._add(episode, name, field, Lazy(len(files[chosen]), lambda: _read_pictures(files[chosen], field)))

    def _stamps_of(self, video: Path) -> list[int]:
        if video not in self._stamps:
            reader = mp4.Reader(video)
            try:
                self._stamps[video] = sorted(entry.pts for entry in reader.entries(0, math.inf))
            finally:
                reader.close()
        return self._stamps[video]

    def _add(self, episode: SourceEpisode, short: str, field: Field, frames: Lazy) -> None:
        """Add a camera, which may have a frame more than there are steps."""
        source = self._source
        name = f"obs/{short}"
        if name in episode.steps:
            source.note("skipped", f"the camera {short!r}: the table has a field of that name")
            return
        final = dict(episode.final) if isinstance(episode.final, dict) else {}
        if "obs" in episode.steps:  # A field cannot be a group too.
            episode.steps["obs/state"] = episode.steps.pop("obs")
            source.fields["obs/state"] = source.fields["obs"]
            final = {"obs/state" if key == "obs" else key: value for key, value in final.items()}
        steps = episode.length
        is_first = not any(map(named_like_observation, episode.steps))
        if len(frames) > steps and (final or is_first):
            final[name] = collections.deque(frames, maxlen=1)[0]
        elif len(frames) > steps:
            source.note("skipped", f"the last frame of {name!r}, because the other observations have no final one")
        elif final:
            episode.attrs |= {f"final/{key}": plain(value) for key, value in final.items() if np.ndim(value) < 2}
            source.note("converted", f"the final observation's vectors to attrs, because {name!r} has no final frame")
            final = {}
        episode.final = final or None
        episode.steps[name] = Lazy(steps, lambda: (frame for _, frame in zip(range(steps), frames)))
        source.fields[name] = field


def _field_of(picture: Path) -> Field:
    found, _ = image_files.keep(picture.read_bytes())
    return Field(found.shape, found.dtype, codec=found.codec, observation=True)


def _read_pictures(files: Footage, field: Field) -> Iterator[Value]:
    for path in files:
        found, value = image_files.keep(path.read_bytes())
        if (found.shape, found.dtype, found.codec) != (field.shape, field.dtype, field.codec):
            raise FormatError(f"{path} differs from the first picture in size or format")
        yield value


def _read_video(path: Path, stamps: Sequence[int]) -> Iterator[Value]:
    reader = mp4.Reader(path)
    try:
        yield from reader.frames(stamps)
    finally:
        reader.close()
