"""Stopping an import before it starts, where its video's exact pixels would take far more room than the source."""

import contextlib
import math
from pathlib import Path
from typing import NamedTuple

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.codecs.x264 import exact_packets
from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.formats.lerobot.importing.clips import Clip, Clips
from episodestore.formats.lerobot.importing.footage import colour_field, is_deep_grey
from episodestore.formats.lerobot.importing.meta import ListedEpisode
from episodestore.formats.source import Options

#: An import stops if exact pixels would take more than both of these.
MOST_BYTES = 10**10
MOST_GROWTH = 5
_SAMPLED_EPISODES = 3
_SAMPLED_FRAMES = 4
_OTHER_CODECS = {"video": "lossy", "jpeg": "lossy", "png": "exact"}


class _Sample(NamedTuple):
    """Some pictures of an episode whose packets cannot be kept, and how many frames they stand for."""

    pictures: list[Array]
    frames: float


def check_growth(root: Path, cameras: list[Clips], episodes: list[ListedEpisode], options: Options) -> None:
    """Raise, with each choice and its size, if these cameras of these episodes would pass both limits."""
    indices = {episode.index for episode in episodes}
    names = []
    samples = []
    source_bytes = 0
    for camera in cameras:
        filmed = [episode for episode in camera.episodes if episode.index in indices]
        own_samples = _samples(camera, filmed, options)
        if own_samples:
            names.append(camera.name)
            samples += own_samples
            source_bytes += sum(path.stat().st_size for path in set(map(camera.path_of, filmed)) if path.is_file())
    exact_bytes = _estimate(samples, codec=None)
    if exact_bytes <= max(MOST_BYTES, MOST_GROWTH * source_bytes):
        return
    choices = [f"--set pixels=exact (exact, about {_gigabytes(exact_bytes)})"]
    for codec, effect in _OTHER_CODECS.items():
        flags = " ".join(f"--codec {name}={codec}" for name in names)
        choices.append(f"{flags} ({effect}, about {_gigabytes(_estimate(samples, codec))})")
    choices.append(" ".join(f"--exclude {name}" for name in names) + " (no pictures)")
    raise UsageError(
        f"{root} has {_gigabytes(source_bytes)} of video that cannot be read at random as it is, and its exact pixels "
        f"would take about {_gigabytes(exact_bytes)}; nothing is imported until you pass one of these: "
        + "; ".join(choices)
    )


def _samples(camera: Clips, episodes: list[ListedEpisode], options: Options) -> list[_Sample]:
    """Return samples, from evenly spread episodes, of the frames that would be encoded without loss."""
    frames = sum(episode.length or 0 for episode in episodes)
    stride = max(1, math.ceil(len(episodes) / _SAMPLED_EPISODES))
    found = []
    for episode in episodes[::stride]:
        with contextlib.suppress(ValueError, OSError):  # Reading the episode reports it.
            found.append(_middle_pictures(camera, camera.clip_of(episode), options))
    return [_Sample(pictures=pictures, frames=frames / len(found)) for pictures in found if pictures]


def _middle_pictures(camera: Clips, clip: Clip, options: Options) -> list[Array]:
    """Return a few pictures of a clip, or none if it is not to become lossless H.264."""
    video = camera.video(clip)
    field = colour_field(video)
    if options.codec(camera.name, field) or options.resizing(camera.name, field) or is_deep_grey(video):
        return []
    entries = camera.entries(clip)
    stamps = sorted(entry.pts for entry in entries)
    if not stamps or video.obstacle(entries, stamps) is None:
        return []
    middle = len(stamps) // 2
    return list(video.frames(stamps[middle : middle + _SAMPLED_FRAMES]))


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
