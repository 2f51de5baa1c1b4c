"""The data and video files of a LeRobot dataset: finding an episode in them."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import mp4
from episodestore.formats.containers.parquet import Parquet, to_numbers
from episodestore.formats.lerobot.meta import Clip, Meta


class Data:
    """Keeps the last data file, and each camera's last video, open: in v3 many episodes share one."""

    def __init__(self, meta: Meta) -> None:
        self.meta = meta
        self._tables: dict[Path, tuple[Parquet, dict[int, range]]] = {}
        self._videos: dict[str, mp4.Reader] = {}
        self._sound_seconds: dict[Path, float] = {}

    def close(self) -> None:
        self._close_table()
        while self._videos:
            self._videos.popitem()[1].close()

    def locate(self, index: int) -> tuple[Parquet, range]:
        """Return an episode's data file and its rows there."""
        record, shared = self.meta.episodes[index], self.meta.version == "v3.0"
        path = self.meta.data_file(record)
        if shared and (not path.exists() or index not in self._table(path)[1]):
            # LeRobot reads every data file and never follows this pointer, so a wrong one goes unnoticed.
            path = self._homes.get(index, path)
        table, spans = self._table(path)
        rows = spans.get(index, range(0)) if shared else range(len(table))
        if not rows or len(rows) != record.get("length", len(rows)):
            raise FormatError(f"meta gives it {record.get('length')} steps, but {path} has {len(rows)}")
        return table, rows

    def images(self, name: str, table: Parquet, rows: range) -> Iterator[bytes]:
        """Yield the image files of a column, whether they are embedded or lie beside it."""
        for piece in table.pieces(name, rows, 8):
            for image in piece.to_pylist():
                if not image or not (image["bytes"] or image.get("path")):
                    raise FormatError(f"{name!r} lacks an image; leave the field out with --exclude")
                yield image["bytes"] or self.meta.inside(image["path"]).read_bytes()

    def video(self, name: str, clip: Clip) -> mp4.Reader:
        if name in self._videos and self._videos[name].path != clip.path:
            self._videos.pop(name).close()
        if name not in self._videos:
            self._videos[name] = mp4.Reader(clip.path)
        return self._videos[name]

    def match(self, name: str, clip: Clip, seconds: Array) -> tuple[list[mp4.Entry], list[int]]:
        """Return the clip's frames, and the stamp of the one that goes with each of the steps' `seconds`.

        As many frames as steps pair up in order. Otherwise each step takes the nearest, as in LeRobot,
        but never one from outside the clip: that is another episode's.
        """
        video, half = self.video(name, clip), 0.5 / self.meta.fps
        entries = video.entries(clip.start - half, clip.stop - half)
        if self.meta.version == "v3.0":
            self._check_place(name, clip, video)
        if len(entries) == len(seconds):
            return entries, sorted(entry.pts for entry in entries)
        wanted = clip.start + seconds
        stamps = np.sort([entry.pts for entry in entries])
        if entries and (np.diff(wanted) >= 0).all():
            nearest = stamps[np.searchsorted((stamps[1:] + stamps[:-1]) * video.tick / 2, wanted)]
            if np.abs(nearest * video.tick - wanted).max() <= half:
                return entries, nearest.tolist()
        raise FormatError(
            f"{clip.path} has {len(entries)} frames for its {len(seconds)} steps, and their timestamps do "
            f"not say which go together; download it again, or leave {name!r} out with --exclude"
        )

    def _check_place(self, name: str, clip: Clip, video: mp4.Reader) -> None:
        """Raise if the file lacks frames, and that may have moved another episode's into this clip."""
        clips = self.meta.clips_by_file(name)[clip.path]
        if len(clips) == 1 or clips[-1].stop - video.seconds < 0.5 / self.meta.fps:
            return
        if clip.path not in self._sound_seconds:
            self._sound_seconds[clip.path] = _sound_seconds(video, clips, self.meta.fps)
        if clip.stop > self._sound_seconds[clip.path]:
            raise FormatError(
                f"{clip.path} lasts {video.seconds:g} s, but meta gives it {clips[-1].stop:g} s, so this episode may "
                f"lack frames or have a neighbour's; download it again, or leave {name!r} out with --exclude"
            )

    def _close_table(self) -> None:
        while self._tables:
            self._tables.popitem()[1][0].close()

    def _table(self, path: Path) -> tuple[Parquet, dict[int, range]]:
        """Return a data file, and the rows of each episode in it."""
        if path not in self._tables:
            self._close_table()
            table, spans = Parquet(path), {}
            if self.meta.version == "v3.0" and len(table):
                if "episode_index" not in table.types:
                    raise FormatError(f"{path} has no episode_index column, so it is not LeRobot's")
                ids: Any = to_numbers(table.column("episode_index", range(len(table))))
                edges = [0, *(np.flatnonzero(np.diff(ids.ravel())) + 1).tolist(), len(ids)]
                spans = {ids[start].item(): range(start, stop) for start, stop in itertools.pairwise(edges)}
            self._tables[path] = table, spans
        return self._tables[path]

    @functools.cached_property
    def _homes(self) -> dict[int, Path]:
        homes: dict[int, Path] = {}
        for path in sorted(self.meta.root.glob("data/*/*.parquet")):
            with contextlib.suppress(ValueError, OSError):  # Its own episodes will report it.
                homes |= dict.fromkeys(self._table(path)[1], path)
        return homes


def _sound_seconds(video: mp4.Reader, clips: list[Clip], fps: float) -> float:
    """Return up to where the clips of a file that lacks frames are still in their place.

    LeRobot starts each episode with a keyframe, so a border that is on none has moved.
    """
    frames = {round(entry.pts * video.tick * fps): entry for entry in video.entries(0, math.inf)}
    missing = round(clips[-1].stop * fps) - max(frames, default=0) - 1
    if missing <= 0:
        return math.inf  # Only its header is short.
    keyframes = [number for number, entry in frames.items() if entry.keyframe]
    spacing = np.diff(keyframes).max(initial=1)
    if missing % spacing == 0:
        return 0.0  # A border that has moved is on a keyframe again.
    borders = set(keyframes)
    in_place = itertools.takewhile(lambda clip: round(clip.stop * fps) in borders, clips)
    return max((clip.stop for clip in in_place), default=0.0)
