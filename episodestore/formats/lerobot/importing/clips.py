"""The video files of a LeRobot dataset: finding an episode's frames in them, and never a neighbour's."""

import bisect
import functools
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import mp4
from episodestore.formats.lerobot.importing.meta import ListedEpisode, Meta


class Clip(NamedTuple):
    """Where an episode lies in a video file, in seconds."""

    path: Path
    start: float
    stop: float


class Clips:
    """The videos of the camera `name`. The last file stays open, since in v3 many episodes share one."""

    def __init__(self, meta: Meta, name: str) -> None:
        self.name = name
        self._meta = meta
        self._half_step = 0.5 / meta.fps
        self._video: mp4.Reader | None = None
        self._paths: dict[tuple[object, object], Path] = {}  # In v3, by the numbers of chunk and file.
        self._trusted_seconds: dict[Path, float] = {}

    def close(self) -> None:
        if self._video is not None:
            self._video.close()
        self._video = None

    @functools.cached_property
    def episodes(self) -> list[ListedEpisode]:
        """The episodes for which the episode table names a video."""
        needed = ("file_index", "from_timestamp", "to_timestamp") if self._meta.is_v3 else ()
        columns = [f"videos/{self.name}/{column}" for column in needed]
        return [episode for episode in self._meta.episodes.values() if None not in map(episode.row.get, columns)]

    @functools.cached_property
    def by_file(self) -> dict[Path, list[Clip]]:
        """The clips that the episode table lists in each file, in order."""
        files: dict[Path, list[Clip]] = {}
        for clip in sorted(map(self._listed_clip, self.episodes)):
            files.setdefault(clip.path, []).append(clip)
        return files

    def any_exists(self) -> bool:
        return any(self.path_of(episode).exists() for episode in self.episodes)

    def path_of(self, episode: ListedEpisode) -> Path:
        return self._listed_clip(episode).path

    def clip_of(self, episode: ListedEpisode) -> Clip:
        """Return the episode's clip. It ends where the next begins, whatever the table says."""
        clip = self._listed_clip(episode)
        if not self._meta.is_v3:
            return clip
        clips = self.by_file[clip.path]
        following = bisect.bisect_right(clips, clip.start, key=lambda other: other.start)
        next_start = clips[following].start if following < len(clips) else math.inf
        return clip._replace(stop=min(clip.stop, next_start))

    def video(self, clip: Clip) -> mp4.Reader:
        """Return the clip's file, which can be read until another is asked for."""
        if self._video is None or self._video.path != clip.path:
            self.close()
            self._video = mp4.Reader(clip.path)
        return self._video

    def first_packet(self, clip: Clip) -> bytes:
        return self.video(clip).first_packet(clip.start - self._half_step)

    def entries(self, clip: Clip) -> list[mp4.Entry]:
        """Return the clip's frames, in the order that they are stored."""
        return self.video(clip).entries(clip.start - self._half_step, clip.stop - self._half_step)

    def pair(self, clip: Clip, entries: list[mp4.Entry], seconds: Array) -> list[int]:
        """Return the stamp of the frame that goes with each step, given the clip's entries and the steps' times.

        As many frames as steps pair up in order. Otherwise each step takes the nearest, as in LeRobot,
        but never one from outside the clip: that is another episode's.
        """
        if self._meta.is_v3:
            self._check_place(clip)
        stamps = sorted(entry.pts for entry in entries)
        if len(stamps) == len(seconds):
            return stamps
        wanted = clip.start + seconds
        if stamps and (np.diff(wanted) >= 0).all():
            times = np.array(stamps) * self.video(clip).tick
            midpoints = (times[1:] + times[:-1]) / 2
            nearest = midpoints.searchsorted(wanted)
            if np.abs(times[nearest] - wanted).max() <= self._half_step:
                return [stamps[frame] for frame in nearest]
        raise FormatError(
            f"{clip.path} has {len(stamps)} frames for its {len(seconds)} steps, and their timestamps do "
            f"not say which go together; download it again, or leave {self.name!r} out with --exclude"
        )

    def _listed_clip(self, episode: ListedEpisode) -> Clip:
        if not self._meta.is_v3:
            return Clip(path=self._meta.file_of(episode, self.name), start=0.0, stop=math.inf)
        row = episode.row
        group = f"videos/{self.name}"
        file = (row.get(f"{group}/chunk_index"), row.get(f"{group}/file_index"))
        if file not in self._paths:
            self._paths[file] = self._meta.file_of(episode, self.name)
        return Clip(path=self._paths[file], start=row[f"{group}/from_timestamp"], stop=row[f"{group}/to_timestamp"])

    def _check_place(self, clip: Clip) -> None:
        """Raise if the file lacks frames, and that may have moved another episode's into this clip."""
        video = self.video(clip)
        clips = self.by_file[clip.path]
        listed_seconds = clips[-1].stop
        if len(clips) == 1 or listed_seconds - video.seconds < self._half_step:
            return
        if clip.path not in self._trusted_seconds:
            self._trusted_seconds[clip.path] = _seconds_in_place(video, clips, self._meta.fps)
        if clip.stop > self._trusted_seconds[clip.path]:
            raise FormatError(
                f"{clip.path} lasts {video.seconds:g} s, but meta gives it {listed_seconds:g} s, so this episode may "
                f"lack frames or have a neighbour's; download it again, or leave {self.name!r} out with --exclude"
            )


def _seconds_in_place(video: mp4.Reader, clips: list[Clip], fps: float) -> float:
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
    possible_borders = set(keyframes)
    in_place = itertools.takewhile(lambda clip: round(clip.stop * fps) in possible_borders, clips)
    return max((clip.stop for clip in in_place), default=0.0)
