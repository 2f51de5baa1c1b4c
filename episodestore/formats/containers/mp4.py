"""MP4 files, as a source of a video field's rows and as a place to put them.

A *stamp* is the time at which a frame is shown, in the file's own ticks.
"""

import io
import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import bitstream
from episodestore.codecs.ffmpeg import STRICT, converter, new_packet, plain_errors
from episodestore.codecs.video import Video
from episodestore.codecs.x264 import exact_packets
from episodestore.extras import require
from episodestore.fields.field import Field

Container = Any  # av.container.InputContainer
Packet = Any  # av.Packet, whose stubs make every time optional. In an MP4 file they are there.

#: A random read decodes from the last keyframe, so packets further apart than this are not worth keeping.
LONGEST_GROUP = 10
#: The codecs that a video field holds, and FFmpeg's filter that gives their packets the form of its rows.
_FILTERS = {"h264": "h264_mp4toannexb", "hevc": "hevc_mp4toannexb", "av1": None}
_LFS_POINTER = b"version https://git-lfs"
#: A bare AV1 stream must start with this, a temporal delimiter.
_AV1_START = b"\x12\0"
_SECOND_SEEK_SECONDS = 2


class Entry(NamedTuple):
    """What is known of a frame without decoding it. `pts` is its stamp; `usable` says if its packet can be a row."""

    pts: int
    keyframe: bool
    usable: bool


class Reader:
    """The video of one file. It has one position: start an iterator only when done with the last.

    Damage raises ValueError.

    Attributes:
        codec: FFmpeg's name for the codec.
        pixel_format: FFmpeg's name for the form of its pixels.
        size: The height and the width.
        bits: The bits of its deepest channel.
        tick: The seconds that a stamp counts in.
        seconds: When the video ends, by the file's header.
        has_audio: Whether the file also has sound.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._container = _open(path)
        videos = self._container.streams.video
        if not videos or videos[0].codec_context is None or not videos[0].codec_context.pix_fmt:
            self.close()
            raise ValueError(f"{path} holds no video that can be decoded")
        self._stream = videos[0]
        context = self._stream.codec_context
        context.thread_count = 1
        context.options = dict(STRICT)
        self.codec: str = context.codec.canonical_name
        self.pixel_format: str = context.pix_fmt
        self.size: tuple[int, int] = (context.height, context.width)
        self.bits: int = max(component.bits for component in context.format.components)
        self.tick = float(self._stream.time_base)
        self.seconds: float = ((self._stream.start_time or 0) + (self._stream.duration or 0)) * self.tick
        self.has_audio = bool(self._container.streams.audio)

    def close(self) -> None:
        self._container.close()

    def entries(self, start: float, stop: float) -> list[Entry]:
        """Return the frames from `start` to before `stop` seconds, in the order that they are stored."""
        found = []
        for packet in self._filtered(start / self.tick):
            if packet.dts * self.tick >= stop:
                break
            if start <= packet.pts * self.tick < stop:
                data = bytes(packet)
                is_keyframe = bitstream.keyframe_headers(data) is not None
                found.append(Entry(pts=packet.pts, keyframe=is_keyframe, usable=self._can_be_row(data)))
        return found

    def first_packet(self, start: float) -> bytes:
        """Return the first packet from `start` seconds on, which is empty if there is none."""
        for packet in self._filtered(start / self.tick):
            if packet.pts * self.tick >= start:
                return bytes(packet)
        return b""

    def obstacle(self, entries: Sequence[Entry], stamps: Sequence[int]) -> str | None:
        """Return why the frames at these `stamps` cannot be kept as packets, or None if they can."""
        if self.codec not in _FILTERS:
            return f"it is {self.codec}"
        spanned = [entry for entry in entries if stamps[0] <= entry.pts <= stamps[-1]]
        keyframes = [row for row, entry in enumerate(spanned) if entry.keyframe]
        if not keyframes or np.diff([0, *keyframes, len(spanned)]).max() > LONGEST_GROUP:
            return f"its keyframes are more than {LONGEST_GROUP} frames apart"
        if not all(entry.usable for entry in spanned):
            return "it has B-frames"
        if [entry.pts for entry in spanned] != list(stamps):
            return "its frames are not one a step, in order"
        if not self._decodes_alike_alone(stamps[keyframes[0]]):
            return "only its container tells its colours"
        return None

    def rows(self, entries: Sequence[Entry], stamps: Sequence[int]) -> Iterator[bytes]:
        """Yield the file's own packets from the first keyframe on, and lossless ones for the frames before it.

        There must be no `obstacle`.
        """
        keyframe = next(entry for entry in entries if entry.keyframe and entry.pts >= stamps[0])
        first = stamps.index(keyframe.pts)
        yield from exact_packets(self.frames(stamps[:first]))
        yield from itertools.islice(self._packets_from(keyframe.pts), len(stamps) - first)

    def frames(self, stamps: Sequence[int], pixel_format: str = "rgb24") -> Iterator[Array]:
        """Yield the picture at each of the `stamps`, which never fall."""
        if not stamps:
            return
        convert = converter(pixel_format)
        with plain_errors(f"{self.path} is damaged"):
            decoded = itertools.chain.from_iterable(packet.decode() for packet in self._demux(stamps[0]))
            frame = None
            for stamp in stamps:
                while frame is None or frame.pts < stamp:
                    frame = next(decoded, None)
                    if frame is None or frame.is_corrupt or frame.pts > stamp:
                        raise ValueError(f"{self.path} is damaged at {stamp * self.tick:.3f} s")
                yield convert(frame).to_ndarray()

    def _decodes_alike_alone(self, stamp: int) -> bool:
        """Say whether a keyframe gives the same pixels as a row of a store as it does within its file."""
        alone = np.empty((*self.size, 3), np.uint8)
        codec = Video(Field(alone.shape, "uint8", codec="video"))
        codec.decode(Video.wrap(next(self._packets_from(stamp))), alone)
        return np.array_equal(alone, next(self.frames([stamp])))

    def _can_be_row(self, data: bytes) -> bool:
        if self.codec not in _FILTERS:
            return False
        try:
            bitstream.check_picture(data, self.codec)
        except ValueError:
            return False
        return True

    def _packets_from(self, stamp: int) -> Iterator[bytes]:
        return (bytes(packet) for packet in self._filtered(stamp) if packet.pts >= stamp)

    def _filtered(self, stamp: float) -> Iterator[Packet]:
        """Yield the packets from a keyframe at or before `stamp`, in the form that rows have."""
        name = _FILTERS.get(self.codec)
        with plain_errors(f"{self.path} is damaged"):
            packets = (packet for packet in self._demux(stamp) if packet.size)
            if name is None:
                yield from packets
                return
            to_rows = require("av.bitstream", "video").BitStreamFilterContext(name, self._stream)
            for packet in packets:
                yield from to_rows.filter(packet)

    def _demux(self, stamp: float) -> Iterator[Packet]:
        """Yield the packets from a keyframe at or before `stamp`. The last is empty, and flushes a decoder."""
        # A seek goes by decoding time, so with B-frames it can land on a keyframe that is shown too late.
        for target in (stamp, stamp - _SECOND_SEEK_SECONDS / self.tick):
            self._container.seek(max(0, int(target)), stream=self._stream)
            packets = self._container.demux(self._stream)
            first = next(packets)
            if first.pts is None or first.pts <= max(0, stamp):
                break
        for packet in itertools.chain([first], packets):
            if packet.is_corrupt:
                raise ValueError(f"{self.path} is cut short")
            yield packet


def _open(path: Path) -> Container:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ValueError(f"{path.name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    av = require("av", "video")
    # Tags that are not UTF-8 must not refuse the video. From PyAV 19 on there is no such option.
    major_version = int(av.__version__.partition(".")[0])
    lenient = {"metadata_errors": "replace"} if major_version < 19 else {}
    with plain_errors(f"{path} cannot be read as MP4"):
        return av.open(str(path.absolute()), format="mp4", **lenient)


class Writer:
    """A new file, at a steady rate, for packets that have the headers of `keyframe`.

    `frames` counts the packets that were added, and `size` their bytes.
    """

    def __init__(self, path: Path, keyframe: bytes, fps: Fraction) -> None:
        av = require("av", "video")
        self.headers = bitstream.keyframe_headers(keyframe)
        assert self.headers is not None
        self.codec = self.headers.codec
        self.frames = 0
        self.size = 0
        self._tick = 1 / fps
        # FFmpeg learns the stream's settings from the keyframe, read as a bare stream.
        is_av1 = self.codec == "av1"
        bare = io.BytesIO(_AV1_START + keyframe if is_av1 else keyframe)
        with av.open(bare, format="obu" if is_av1 else self.codec) as sample:
            template = sample.streams.video[0]
            self.pixel_format: str = template.codec_context.pix_fmt
            self._container = av.open(str(path.absolute()), "w", format="mp4")
            self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = self._tick

    def add(self, data: bytes) -> None:
        packet = new_packet(data)
        packet.stream = self._stream
        packet.time_base = self._tick
        packet.pts = self.frames
        packet.dts = self.frames
        packet.duration = 1
        packet.is_keyframe = bitstream.keyframe_headers(data) is not None
        self._container.mux(packet)
        self.frames += 1
        self.size += len(data)

    def close(self) -> None:
        self._container.close()
