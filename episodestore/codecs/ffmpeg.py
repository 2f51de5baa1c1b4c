"""Decoding video packets through PyAV, and what every user of PyAV needs: plain errors, packets and conversions."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.base import PictureSize
from episodestore.codecs.bitstream import Headers
from episodestore.codecs.resizing import Resizing, detail_of
from episodestore.extras import require

if TYPE_CHECKING:
    from av import VideoCodecContext, VideoFrame

Packet = Any  # av.Packet, whose type has parameters in only some versions.

#: Without this, FFmpeg papers over damage with the pixels of whatever it decoded before.
STRICT = {"err_detect": "crccheck+bitstream+buffer+explode"}
_DECODERS_PER_THREAD = 8
#: swscale's SWS_BILINEAR, which is antialiased, and SWS_FULL_CHR_H_INT, without which colour has half the resolution.
_SCALING = 0x2 | 0x2000
#: With more `Detail` than this, scaling the colour planes apart could fall below 35 dB. Footage has under a fifth.
_MOST_COLOUR_DETAIL = 800
#: A coded picture is padded to whole blocks, and the largest, AV1's, has this edge.
_LARGEST_BLOCK = 128


@contextlib.contextmanager
def plain_errors(what: str) -> Iterator[None]:
    """Raise FFmpeg's errors, which are of many builtin types, as ValueError."""
    try:
        yield
    except require("av", "video").FFmpegError as error:
        raise ValueError(f"{what} ({error.strerror})") from error


def converter(pixel_format: str) -> Callable[..., "VideoFrame"]:
    """Return a function from a frame to a frame of the pixel format, which starts no threads."""
    av = require("av", "video")
    major_version = int(av.__version__.split(".")[0])
    options = {"threads": 1} if major_version >= 17 else {}  # Before that it had none.
    return functools.partial(av.video.reformatter.VideoReformatter().reformat, format=pixel_format, **options)


def new_packet(data: bytes) -> Packet:
    """Return a PyAV packet that owns a copy of `data`, with the padding that FFmpeg reads past the end."""
    packet = require("av", "video").Packet(len(data))
    packet.update(data)
    return packet


class Row(NamedTuple):
    """A packet, and the array that its picture goes into, or None if only later pictures need it."""

    packet: bytes
    out: Array | None


class _Decoder:
    """Decodes in the calling thread alone: FFmpeg's threads would add delay, and do not survive a fork."""

    def __init__(self, codec: str, size: PictureSize) -> None:
        self._codec = codec
        self._size = size
        self._convert = converter("rgb24" if size.channels == 3 else "gray")
        self._convert_small = converter("rgb24" if size.channels == 3 else "gray")
        self._context = self._open()

    def _open(self) -> "VideoCodecContext":
        name = "libdav1d" if self._codec == "av1" else self._codec
        most_pixels = (self._size.height + _LARGEST_BLOCK) * (self._size.width + _LARGEST_BLOCK)
        context: VideoCodecContext = require("av", "video").CodecContext.create(name, "r")
        context.thread_count = 1
        context.options = {**STRICT, "max_pixels": str(most_pixels)}
        return context

    def run(self, rows: Sequence[Row], resizing: Resizing | None) -> None:
        frames = self._frames(rows)
        for number, row in enumerate(rows):
            frame = next(frames, None)
            if frame is None or frame.is_corrupt or frame.pts != number:
                raise ValueError("the video is damaged (a packet does not give a whole picture)")
            if row.out is not None:
                self._copy(frame, row.out, resizing)
        if list(frames):
            raise ValueError("the video is damaged (it has more pictures than packets)")

    def _frames(self, rows: Sequence[Row]) -> Iterator["VideoFrame"]:
        """Yield the rows' frames, and then make the decoder ready for another keyframe."""
        for number, row in enumerate(rows):
            packet = new_packet(row.packet)
            packet.pts = number
            yield from self._context.decode(packet)
        yield from self._context.decode(None)  # A stream's headers may ask for a delay that it never uses.
        self._context.flush_buffers()
        if self._codec == "hevc":  # It does not notice a picture that ends early, and shows its old buffers.
            self._context = self._open()

    def _copy(self, frame: "VideoFrame", out: Array, resizing: Resizing | None) -> None:
        height, width, _ = self._size
        padded = (height + height % 2, width + width % 2)
        if (frame.height, frame.width) not in ((height, width), padded):
            raise ValueError(f"the video must be [{height}, {width}], got [{frame.height}, {frame.width}]")
        if resizing is None:
            np.copyto(out.reshape(self._size), _pixels(self._convert(frame), self._size))
        else:
            resizing.place(self._scaled(frame, resizing), out)

    def _scaled(self, frame: "VideoFrame", resizing: Resizing) -> Array:
        """Scaling while the colours are converted takes a fraction of the time of doing one after the other."""
        height, width = resizing.scaled
        is_padded = (frame.height, frame.width) != self._size[:2]
        if not is_padded and height < self._size.height and width < self._size.width:
            small = self._convert_small(frame, height=height, width=width, interpolation=_SCALING)
            scaled = _pixels(small, PictureSize(height, width, self._size.channels))
            if detail_of(scaled).colour <= _MOST_COLOUR_DETAIL:
                return scaled
        return resizing.scale(_pixels(self._convert(frame), self._size))


def _pixels(frame: "VideoFrame", size: PictureSize) -> Array:
    plane = frame.planes[0]
    return np.ndarray(size, np.uint8, memoryview(plane), strides=(plane.line_size, size.channels, 1))


class _IdleDecoders(threading.local):
    """A thread's decoders, the one used longest ago first.

    Kinds of stream do not share one, because FFmpeg keeps colour tags that the next headers leave out.
    """

    def __init__(self) -> None:
        self.by_stream: dict[tuple[Headers, PictureSize], _Decoder] = {}


_idle = _IdleDecoders()


def decode(headers: Headers, size: PictureSize, rows: Sequence[Row], resizing: Resizing | None = None) -> None:
    """Decode a keyframe that has these headers, and the packets that follow it. Raises ValueError for damage."""
    decoders = _idle.by_stream
    with plain_errors("the video is damaged"):
        decoder = decoders.pop((headers, size), None) or _Decoder(headers.codec, size)
        decoder.run(rows, resizing)
    decoders[headers, size] = decoder  # One that has failed is not used again.
    if len(decoders) > _DECODERS_PER_THREAD:
        del decoders[next(iter(decoders))]
