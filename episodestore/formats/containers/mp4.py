"""MP4 files, as a source of video rows and as a place to put them."""

import io
import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import bitstream
from episodestore.codecs.video import STRICT, Video, converter, exact_packets, new_packet, plain_errors
from episodestore.extras import require
from episodestore.fields.field import Field
from episodestore.formats.importing.source import head

#: A random read decodes from the last keyframe, so packets further apart than this are not worth keeping.
LONGEST_GROUP = 10
_FILTERS = {"h264": "h264_mp4toannexb", "hevc": "hevc_mp4toannexb", "av1": None}


class Entry(NamedTuple):
    """What is known of a frame without decoding it. `usable` says whether its packet can be a row."""

    pts: int
    keyframe: bool
    usable: bool


class Reader:
    """The video of one file. It has one position: start an iterator only when done with the last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if head(path, 23) == b"version https://git-lfs":
            raise ValueError(f"{path.name} is a Git LFS pointer; fetch the file with `git lfs pull`")
        av = require("av", "video")
        # Tags that are not UTF-8 must not refuse the video. PyAV 19 no longer has the option.
        lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
        with plain_errors(f"{path} cannot be read as MP4"):
            self._container = av.open(str(path.absolute()), format="mp4", **lenient)
        videos = self._container.streams.video
        if not videos or videos[0].codec_context is None or not videos[0].codec_context.pix_fmt:
            self.close()
            raise ValueError(f"{path} holds no video that can be decoded")
        self._stream, context = videos[0], videos[0].codec_context
        context.thread_count, context.options = 1, dict(STRICT)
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
        for pts, dts, data in self._packets(start / self.tick):
            if dts * self.tick >= stop:
                break
            if start <= pts * self.tick < stop:
                found.append(Entry(pts, bitstream.keyframe_headers(data) is not None, self._usable(data)))
        return found

    def first_bytes(self, start: float) -> bytes:
        """Return the first packet from `start` seconds on."""
        return next((data for pts, _, data in self._packets(start / self.tick) if pts * self.tick >= start), b"")

    def obstacle(self, entries: Sequence[Entry], stamps: Sequence[int]) -> str | None:
        """Return why the frames at these `stamps` cannot be kept as packets, or None if they can."""
        rows = [entry for entry in entries if stamps[0] <= entry.pts <= stamps[-1]]
        keys = [row for row, entry in enumerate(rows) if entry.keyframe]
        if self.codec not in _FILTERS:
            return f"it is {self.codec}"
        if not keys or np.diff([0, *keys, len(rows)]).max() > LONGEST_GROUP:
            return f"its keyframes are more than {LONGEST_GROUP} frames apart"
        if not all(entry.usable for entry in rows):
            return "it has B-frames"
        if [entry.pts for entry in rows] != list(stamps):
            return "its frames are not one a step, in order"
        key, alone = [stamps[keys[0]]], np.empty((*self.size, 3), np.uint8)
        Video(Field(alone.shape, "uint8", codec="video")).decode(Video.wrap(next(self.packets(key))), alone)
        return None if np.array_equal(alone, next(self.frames(key))) else "only its container tells its colours"

    def rows(self, entries: Sequence[Entry], stamps: Sequence[int]) -> Iterator[bytes]:
        """Yield the file's own packets from the first keyframe on, and lossless ones for the frames before it."""
        first = stamps.index(next(entry.pts for entry in entries if entry.keyframe and entry.pts >= stamps[0]))
        return itertools.chain(exact_packets(self.frames(stamps[:first])), self.packets(stamps[first:]))

    def packets(self, stamps: Sequence[int]) -> Iterator[bytes]:
        """Yield consecutive packets in the form that rows have."""
        found = (data for pts, _, data in self._packets(stamps[0]) if pts >= stamps[0])
        yield from itertools.islice(found, len(stamps))

    def frames(self, stamps: Sequence[int], pixel_format: str = "rgb24") -> Iterator[Array]:
        """Yield the picture at each of the rising `stamps`."""
        if not stamps:
            return
        convert, frame = converter(pixel_format), None
        with plain_errors(f"{self.path} is damaged"):
            decoded = (frame for packet in self._demux(stamps[0], flush=True) for frame in packet.decode())
            for stamp in stamps:
                while frame is None or frame.pts < stamp:
                    if (frame := next(decoded, None)) is None or frame.is_corrupt or frame.pts > stamp:
                        raise ValueError(f"{self.path} is damaged at {stamp * self.tick:.3f} s")
                yield convert(frame).to_ndarray()

    def _usable(self, data: bytes) -> bool:
        try:
            if self.codec in _FILTERS:
                bitstream.check_picture(data, self.codec)
        except ValueError:
            return False
        return True

    def _packets(self, pts: float) -> Iterator[tuple[int, int, bytes]]:
        name = _FILTERS.get(self.codec)
        with plain_errors(f"{self.path} is damaged"):
            annex_b = name and require("av.bitstream", "video").BitStreamFilterContext(name, self._stream)
            for packet in self._demux(pts):
                for made in annex_b.filter(packet) if annex_b else [packet]:
                    yield made.pts, made.dts, bytes(made)

    def _demux(self, pts: float, flush: bool = False) -> Iterator[Any]:
        """Yield the packets from a keyframe at or before `pts`."""
        # A seek goes by decoding time, so with B-frames it can land on a keyframe that is shown too late.
        for target in (max(0, int(pts)), max(0, int(pts - 2 / self.tick))):
            self._container.seek(target, stream=self._stream)
            packets = self._container.demux(self._stream)
            if (first := next(packets)).pts is None or first.pts <= max(0, pts):
                break
        for packet in itertools.chain([first], packets):
            if packet.is_corrupt:
                raise ValueError(f"{self.path} is cut short")
            if packet.size or flush:
                yield packet


class Writer:
    """A new file of packets that share their headers, at a steady rate."""

    def __init__(self, path: Path, keyframe: bytes, fps: Fraction) -> None:
        av = require("av", "video")
        self.headers = bitstream.keyframe_headers(keyframe)
        assert self.headers is not None
        self.codec = self.headers.codec
        self.frames = self.size = 0
        self._tick = 1 / fps
        path.parent.mkdir(parents=True, exist_ok=True)
        # FFmpeg learns the stream's settings from the keyframe, read as a bare stream.
        is_av1 = self.codec == "av1"
        bare = io.BytesIO(b"\x12\0" + keyframe if is_av1 else keyframe)
        with av.open(bare, format="obu" if is_av1 else self.codec) as sample:
            self.pixel_format: str = sample.streams.video[0].codec_context.pix_fmt
            self._container = av.open(str(path.absolute()), "w", format="mp4")
            self._stream = self._container.add_stream_from_template(sample.streams.video[0], opaque=True)
        self._stream.time_base = self._tick

    def add(self, data: bytes) -> None:
        packet = new_packet(data)
        packet.stream, packet.time_base = self._stream, self._tick
        packet.pts, packet.dts, packet.duration = self.frames, self.frames, 1
        packet.is_keyframe = bitstream.keyframe_headers(data) is not None
        self._container.mux(packet)
        self.frames, self.size = self.frames + 1, self.size + len(data)

    def close(self) -> None:
        self._container.close()
