"""From an episode's clip to the steps of a field, with the same pixels unless less is asked for."""

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.codecs.x264 import exact_packets
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import mp4
from episodestore.formats.lerobot.importing.clips import Clip, Clips
from episodestore.formats.source import Lazy, Source

#: LeRobot's depth video holds codes of this many bits, by these settings unless the camera has its own.
_DEPTH_BITS = 12
_USUAL_DEPTH_SETTINGS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def colour_field(video: mp4.Reader) -> Field:
    return Field((*video.size, 3), "uint8", codec="video")


def is_deep_grey(video: mp4.Reader) -> bool:
    """Say whether the video is one channel of more than 8 bits, such as depth."""
    return video.bits > 8 and video.pixel_format.startswith("gray")


def video_steps(source: Source, camera: Clips, clip: Clip, seconds: Array, settings: Attrs) -> Lazy:
    """Return the camera's frame at each of the steps' `seconds`, and declare its field in `source`."""
    name = camera.name
    video = camera.video(clip)
    entries = camera.entries(clip)
    stamps = camera.pair(clip, entries, seconds)
    if len(entries) != len(stamps):
        source.note("warning", f"{name}: frames and steps differ in number, so they are paired by timestamp")
    if video.has_audio:
        source.note("skipped", f"{name}: its sound")
    if is_deep_grey(video):
        return _deep_grey_steps(source, name, video, stamps, settings)
    bits = source.options.settings.get("bits")
    if video.bits <= 8 or bits == "8":
        return _colour_steps(source, name, video, entries, stamps)
    if bits is None:
        raise FormatError(
            f"{name!r} is {video.bits}-bit video ({video.pixel_format}), but a camera holds 8 bits; pass "
            "--set bits=16 to keep them all as uint16, or --set bits=8 to read it as LeRobot does"
        )
    source.note("converted", f"{name}: {video.bits}-bit video became uint16, from 0 to 65535")
    source.fields[name] = Field((*video.size, 3), "uint16", codec="zstd", kind="image")
    return Lazy(len(stamps), lambda: video.frames(stamps, "rgb48le"))


def _colour_steps(source: Source, name: str, video: mp4.Reader, entries: list[mp4.Entry], stamps: list[int]) -> Lazy:
    """Return the file's own packets, or lossless ones, or pictures for the codec that was asked for to encode."""
    field = colour_field(video)
    source.fields[name] = field
    pictures = Lazy(len(stamps), lambda: video.frames(stamps))
    asked = source.options.codec(name, field)
    if asked not in (None, field.codec) or source.options.resizing(name, field):
        return pictures
    obstacle = video.obstacle(entries, stamps)
    if obstacle is None:
        return Lazy(len(stamps), lambda: video.rows(entries, stamps))
    if asked:
        source.note("converted", f"{name}: re-encoded as H.264, which is lossy, as asked")
        return pictures
    source.note("converted", f"{name}: the same pixels in lossless H.264, which is larger, because {obstacle}")
    return Lazy(len(stamps), lambda: exact_packets(pictures))


def _deep_grey_steps(source: Source, name: str, video: mp4.Reader, stamps: list[int], settings: Attrs) -> Lazy:
    """Return depth as millimetres, and anything else as its codes."""
    value_of_code: Array = np.arange(1 << video.bits, dtype=np.uint16)
    if settings.get("is_depth_map") and video.bits == _DEPTH_BITS:
        source.note("converted", f"{name}: depth video became millimetres, as LeRobot reads it")
        source.attrs.setdefault("depth_units", {})[name] = "mm"
        value_of_code = _millimetres(_USUAL_DEPTH_SETTINGS | settings)
    codec = "png" if value_of_code.dtype == np.uint16 else "zstd"
    source.fields[name] = Field((*video.size, 1), value_of_code.dtype, codec=codec)
    return Lazy(len(stamps), lambda: (value_of_code[codes, None] for codes in video.frames(stamps, video.pixel_format)))


def _millimetres(settings: Attrs) -> Array:
    """Return the depth that each code stands for: even steps, of metres or of their shifted log."""
    near = settings["depth_min"]
    far = settings["depth_max"]
    shift = settings["shift"]
    if settings["use_log"]:
        metres = np.geomspace(near + shift, far + shift, 1 << _DEPTH_BITS) - shift
    else:
        metres = np.linspace(near, far, 1 << _DEPTH_BITS)
    millimetres = np.rint(metres * 1000)
    fits_uint16 = millimetres[-1] <= np.iinfo(np.uint16).max
    return np.asarray(millimetres, np.uint16 if fits_uint16 else np.float32)
