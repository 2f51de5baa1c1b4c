"""The video cameras of a LeRobot import: keeping their exact pixels, and stopping first where that is costly."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.codecs import codec_for
from episodestore.codecs.video import exact_packets
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.formats.containers import mp4
from episodestore.formats.importing.source import Lazy, Source
from episodestore.formats.lerobot.data import Data
from episodestore.formats.lerobot.meta import Clip

SETTINGS = {
    "pixels": "'exact' keeps a video's exact pixels, however much room they take",
    "bits": "for video of more than 8 bits: 16 keeps them all, as uint16, and 8 reads it as LeRobot does",
}
_ALLOWED = {"pixels": ("exact",), "bits": ("8", "16")}
#: An import stops first if exact pixels would take more than both of these.
MOST_BYTES = 10**10
MOST_GROWTH = 5
_SAMPLED_EPISODES = 3
_SAMPLED_FRAMES = 4
_CHOICES = {"video": "lossy", "jpeg": "lossy", "png": "exact"}


class _Sample(NamedTuple):
    """Some frames of an episode whose packets cannot be kept, and how many frames they stand for."""

    pictures: list[Array]
    frames: float


class Footage:
    """Reads the video cameras of `source`, and declares their fields there."""

    def __init__(self, source: Source, data: Data) -> None:
        self.source = source
        self.options = source.options
        self.data = data
        self.meta = data.meta
        for name, allowed in _ALLOWED.items():
            given = self.options.settings.get(name, allowed[0])
            if given not in allowed:
                raise UsageError(f"{name} can only be set to {' or '.join(allowed)}, got {given!r}")

    def steps(self, name: str, clip: Clip, seconds: Array) -> Lazy:
        """Return the camera's frame for each step of an episode."""
        video = self.data.video(name, clip)
        entries, stamps = self.data.match(name, clip, seconds)
        if len(entries) != len(stamps):
            self.source.note("warning", f"{name}: frames and steps differ in number, so they are paired by timestamp")
        if video.has_audio:
            self.source.note("skipped", f"{name}: its sound")
        if video.bits > 8 and self._keeps_all_bits(name, video):
            return self._deep_steps(name, video, stamps)
        field = _colour_field(video)
        self.source.fields[name] = field
        asked = self.options.codec(name, field)
        if asked not in (None, "video"):
            return Lazy(len(stamps), lambda: video.frames(stamps))
        obstacle = video.obstacle(entries, stamps)
        if obstacle is None:
            return Lazy(len(stamps), lambda: video.rows(entries, stamps))
        if asked:
            self.source.note("converted", f"{name}: re-encoded as H.264, which is lossy, as asked")
            return Lazy(len(stamps), lambda: video.frames(stamps))
        self.source.note("converted", f"{name}: the same pixels in lossless H.264, which is larger, because {obstacle}")
        return Lazy(len(stamps), lambda: exact_packets(video.frames(stamps)))

    def _keeps_all_bits(self, name: str, video: mp4.Reader) -> bool:
        bits = self.options.settings.get("bits")
        if bits is None and not _is_grey(video):
            raise FormatError(
                f"{name!r} is {video.bits}-bit video ({video.pixel_format}), but a camera holds 8 bits; pass "
                "--set bits=16 to keep them all as uint16, or --set bits=8 to read it as LeRobot does"
            )
        return bits == "16" or _is_grey(video)

    def _deep_steps(self, name: str, video: mp4.Reader, stamps: list[int]) -> Lazy:
        if not _is_grey(video):
            self.source.note("converted", f"{name}: {video.bits}-bit video became uint16, from 0 to 65535")
            self.source.fields[name] = Field((*video.size, 3), "uint16", codec="zstd", kind="image")
            return Lazy(len(stamps), lambda: video.frames(stamps, "rgb48le"))
        details = self.meta.details(name)
        values: Array = np.arange(1 << video.bits, dtype=np.uint16)
        if details.get("is_depth_map") and video.bits == 12:
            self.source.note("converted", f"{name}: depth video became millimetres, as LeRobot reads it")
            self.source.attrs.setdefault("depth_units", {})[name] = "mm"
            values = _millimetres(details)
        codec = "png" if values.dtype == np.uint16 else "zstd"
        self.source.fields[name] = Field((*video.size, 1), values.dtype, codec=codec)
        return Lazy(len(stamps), lambda: (values[codes, None] for codes in video.frames(stamps, video.pixel_format)))

    def check_size(self) -> None:
        """Raise, with each choice and its size, if exact pixels would take far more room than the source."""
        if "pixels" in self.options.settings:
            return
        cameras = [name for name, present in self.meta.cameras.items() if present and self.options.wants(name)]
        samples = {name: self._samples(name) for name in cameras}
        costly = [name for name in cameras if samples[name]]
        pooled = [sample for name in costly for sample in samples[name]]
        exact = _estimate(pooled, None)
        files = [path for name in costly for path in self.meta.clips_by_file(name) if path.is_file()]
        source = sum(path.stat().st_size for path in files)
        if exact <= MOST_BYTES or exact <= MOST_GROWTH * source:
            return
        choices = [f"--set pixels=exact (exact, about {_gigabytes(exact)})"]
        for codec, effect in _CHOICES.items():
            flags = " ".join(f"--codec {name}={codec}" for name in costly)
            choices.append(f"{flags} ({effect}, about {_gigabytes(_estimate(pooled, codec))})")
        choices.append(" ".join(f"--exclude {name}" for name in costly) + " (no pictures)")
        raise UsageError(
            f"{self.meta.root} has {_gigabytes(source)} of video that cannot be read at random as it is, and its "
            f"exact pixels would take about {_gigabytes(exact)}; nothing is imported until you pass one of these: "
            + "; ".join(choices)
        )

    def _samples(self, name: str) -> list[_Sample]:
        """Return samples, from evenly spread episodes, of the frames that would be encoded without loss."""
        episodes = [one for one in self.meta.filmed(name) if self.meta.clip(one, name).path.is_file()]
        frames = sum(episode.get("length") or 0 for episode in episodes)
        chosen = episodes[:: max(1, math.ceil(len(episodes) / _SAMPLED_EPISODES))]
        found = []
        for episode in chosen:
            with contextlib.suppress(ValueError, OSError):  # Reading the episode reports it.
                found.append(self._pictures(name, self.meta.clip(episode, name)))
        return [_Sample(pictures, frames / len(found)) for pictures in found if pictures]

    def _pictures(self, name: str, clip: Clip) -> list[Array]:
        """Return a clip's first pictures, or none if it is not to be encoded without loss."""
        video = self.data.video(name, clip)
        if self.options.codec(name, _colour_field(video)) or (video.bits > 8 and _is_grey(video)):
            return []
        half = 0.5 / self.meta.fps
        entries = video.entries(clip.start - half, clip.stop - half)
        stamps = sorted(entry.pts for entry in entries)
        if not stamps or video.obstacle(entries, stamps) is None:
            return []
        middle = len(stamps) // 2
        return list(video.frames(stamps[middle : middle + _SAMPLED_FRAMES]))


def _colour_field(video: mp4.Reader) -> Field:
    return Field((*video.size, 3), "uint8", codec="video")


def _is_grey(video: mp4.Reader) -> bool:
    return video.pixel_format.startswith("gray")


def _estimate(samples: list[_Sample], codec: str | None) -> float:
    """Return the bytes that the sampled frames would take in a codec, or with None in lossless H.264."""
    total = 0.0
    for sample in samples:
        if codec is None:
            packets = list(exact_packets(sample.pictures))
        else:
            encode = codec_for(Field(sample.pictures[0].shape, "uint8", codec=codec)).encoder()
            packets = [encode(picture) for picture in sample.pictures]
        total += sum(map(len, packets)) / len(packets) * sample.frames
    return total


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _millimetres(details: dict[str, Json]) -> Array:
    """Return the depth that each 12-bit code stands for: even steps, of metres or of their shifted log."""
    near = details.get("depth_min", 0.01)
    far = details.get("depth_max", 10.0)
    shift = details.get("shift", 3.5)
    if details.get("use_log", True):
        metres = np.geomspace(near + shift, far + shift, 4096) - shift
    else:
        metres = np.linspace(near, far, 4096)
    millimetres = np.rint(metres * 1000)
    return np.asarray(millimetres, np.uint16 if millimetres[-1] < 1 << 16 else np.float32)
