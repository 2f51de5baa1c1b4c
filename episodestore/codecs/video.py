"""Video rows, through PyAV: one packet a row, and no container."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import bitstream
from episodestore.codecs.base import Chunk, Encoder, MediaCodec
from episodestore.codecs.bitstream import Headers
from episodestore.extras import require
from episodestore.fields.field import Field

DEFAULT_QUALITY = 85
KEYFRAME_INTERVAL = 2
DECODERS_PER_THREAD = 8
#: Without this, FFmpeg papers over damage with the pixels of whatever it decoded before.
STRICT = {"err_detect": "crccheck+bitstream+buffer+explode"}
_BT601, _LIMITED_RANGE = (6, 1)  # What players assume of a stream, so the colours hold even where tags are lost.
_SHORT_GROUPS = f"keyint={KEYFRAME_INTERVAL}:scenecut=0:bframes=0:repeat-headers=1"

_local = threading.local()


class Video(MediaCodec):
    """Each row is one packet: H.264 that we made, or a source's own H.264, HEVC or AV1.

    Every keyframe carries its headers, so the rows describe themselves and the codec may change there.
    """

    media_type = "video/x-packets"
    sequential = True
    _checked: Headers | None = None

    def encode(self, value: Array | bytes) -> bytes:
        return self.encoder()(value)

    def encoder(self) -> Encoder:
        return _Stream(self.field)

    def check(self, data: bytes) -> None:
        bitstream.check_framing(data)
        # Only a keyframe states a size, in its headers: one decoding answers for all with the same.
        if (headers := bitstream.keyframe_headers(data)) and headers != self._checked:
            bitstream.check_picture(data, headers.codec)
            self.decode_run([self.wrap(data)], [np.empty(self.field.shape, np.uint8)])
            self._checked = headers

    def is_keyframe(self, chunk: Chunk) -> bool:
        return bitstream.keyframe_headers(bytes(self.unwrap(chunk))) is not None

    def decode(self, chunk: Chunk, out: Array) -> None:
        self.decode_run([chunk], [out])

    def decode_run(self, chunks: Sequence[Chunk], outs: Sequence[Array | None]) -> None:
        groups: list[tuple[Headers, list[tuple[bytes, Array | None]]]] = []
        for chunk, out in zip(chunks, outs, strict=True):
            packet = bytes(self.unwrap(chunk))
            if headers := bitstream.keyframe_headers(packet):
                groups.append((headers, []))
            elif not groups:
                raise ValueError("its video does not start with a keyframe")
            groups[-1][1].append((packet, out))
        for headers, rows in groups:
            while rows and rows[-1][1] is None:
                rows.pop()
            if rows:
                with _decoder(headers, self.field.shape) as decoder:
                    decoder.run(rows)


@contextlib.contextmanager
def _decoder(headers: Headers, shape: tuple[int, ...]) -> Iterator["_Decoder"]:
    """Lend this thread's decoder for a kind of stream. One that fails is not used again.

    Streams do not share a decoder, because FFmpeg keeps colour tags that the next headers leave out.
    """
    idle = _local.__dict__.setdefault("decoders", {})
    with plain_errors("the video is damaged"):
        decoder = idle.pop((headers, shape), None) or _Decoder(headers.codec, shape)
        yield decoder
    idle[headers, shape] = decoder
    if len(idle) > DECODERS_PER_THREAD:
        del idle[next(iter(idle))]


@contextlib.contextmanager
def plain_errors(what: str) -> Iterator[None]:
    """Raise FFmpeg's errors, which are of many builtin types, as ValueError."""
    try:
        yield
    except require("av", "video").FFmpegError as error:
        raise ValueError(f"{what} ({error.strerror})") from error


def converter(format: str) -> Any:
    """Return a function from a frame to a frame of the pixel format, which starts no threads."""
    av = require("av", "video")
    options = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}  # Before that it had none.
    return functools.partial(av.video.reformatter.VideoReformatter().reformat, format=format, **options)


def new_packet(data: bytes) -> Any:
    """Return a PyAV packet that owns a copy of `data`, with the padding that FFmpeg reads past the end."""
    packet = require("av", "video").Packet(len(data))
    packet.update(data)
    return packet


class _Decoder:
    """Decodes in the calling thread alone: FFmpeg's threads would add delay, and do not survive a fork."""

    def __init__(self, codec: str, shape: tuple[int, ...]) -> None:
        self.height, self.width, channels = (*shape, 1)[:3]
        self.convert = converter("rgb24" if channels == 3 else "gray")
        self.codec = codec
        self.context = self._open()

    def _open(self) -> Any:
        name = "libdav1d" if self.codec == "av1" else self.codec
        context = require("av", "video").CodecContext.create(name, "r")
        context.thread_count = 1
        context.options = {**STRICT, "max_pixels": str((self.height + 128) * (self.width + 128))}
        return context

    def run(self, rows: Sequence[tuple[bytes, Array | None]]) -> None:
        """Decode a keyframe and the packets that follow it."""
        frames = self._frames([packet for packet, _ in rows])
        for number, (_, out) in enumerate(rows):
            frame = next(frames, None)
            if frame is None or frame.is_corrupt or frame.pts != number:
                raise ValueError("the video is damaged (a packet does not give a whole picture)")
            if out is not None:
                self._copy(frame, out)
        if list(frames):
            raise ValueError("the video is damaged (it has more pictures than packets)")

    def _frames(self, packets: Sequence[bytes]) -> Iterator[Any]:
        for number, data in enumerate(packets):
            packet = new_packet(data)
            packet.pts = number
            yield from self.context.decode(packet)
        yield from self.context.decode(None)  # A stream's headers may ask for a delay that it never uses.
        self.context.flush_buffers()
        if self.codec == "hevc":  # It does not notice a picture that ends early, and shows its old buffers.
            self.context = self._open()

    def _copy(self, frame: Any, out: Array) -> None:
        height, width = self.height, self.width
        if (frame.height, frame.width) not in ((height, width), (height + height % 2, width + width % 2)):
            raise ValueError(f"the video must be [{height}, {width}], got [{frame.height}, {frame.width}]")
        plane = self.convert(frame).planes[0]
        lines = out.reshape(height, -1)
        np.copyto(lines, np.ndarray(lines.shape, np.uint8, plane, strides=(plane.line_size, 1)))


class _Stream:
    """One episode's rows in order. Arrays are encoded and packets kept; each change starts a keyframe."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.adopted: str | None = None
        self.x264: _X264 | None = None

    def __call__(self, value: Array | bytes) -> bytes:
        if not isinstance(value, bytes):
            with plain_errors("the picture cannot be encoded as H.264"):
                self.adopted, self.x264 = None, self.x264 or _X264(self.field)
                return Video.wrap(self.x264.encode(value))
        headers = bitstream.keyframe_headers(value)
        codec = headers.codec if headers else self.adopted
        if codec is None:
            raise ValueError(
                "packets must start with a keyframe that carries its headers; start at one, or give arrays"
            )
        bitstream.check_picture(value, codec)
        self.adopted, self.x264 = codec, None
        return Video.wrap(value)


class _X264:
    """An encoder that answers each picture with its packet, at once."""

    def __init__(self, field: Field) -> None:
        height, width = field.shape[:2]
        self.av = require("av", "video")
        self.padding = ((0, height % 2), (0, width % 2), (0, 0))
        self.convert = converter("yuv420p")
        self.count = 0
        self.context = context = self.av.CodecContext.create("libx264", "w")
        context.height, context.width, context.pix_fmt = height + height % 2, width + width % 2, "yuv420p"
        context.time_base, context.framerate = Fraction(1, 30), Fraction(30)
        context.colorspace, context.color_range = _BT601, _LIMITED_RANGE
        context.thread_count = 1
        # The root makes a quality look much as in JPEG: 100 is CRF 5, 90 is 17, 80 is 23 and 1 is 51.
        crf = 5.1 * math.sqrt(101 - (field.quality or DEFAULT_QUALITY))
        context.options = {
            "preset": "ultrafast",  # With so many keyframes, slower presets save little at equal PSNR.
            "tune": "fastdecode,zerolatency",
            "crf": f"{crf:.1f}",
            "x264-params": _SHORT_GROUPS,
        }

    def encode(self, picture: Array) -> bytes:
        picture = np.atleast_3d(picture)
        if picture.shape[0] % 2 or picture.shape[1] % 2:
            picture = np.pad(picture, self.padding, mode="edge")
        if picture.shape[2] == 1:
            picture = picture.repeat(3, axis=2)
        frame = self.av.VideoFrame.from_ndarray(picture, format="rgb24")
        frame = self.convert(frame, dst_colorspace="ITU601", dst_color_range="MPEG")
        frame.pts, self.count = self.count, self.count + 1
        (packet,) = self.context.encode(frame)
        return bytes(packet)


def exact_packets(pictures: Iterable[Array]) -> Iterator[bytes]:
    """Yield a packet of lossless H.264 for each RGB picture. As rows, they decode to the very same pixels."""
    av = require("av", "video")
    context = av.CodecContext.create("libx264rgb", "w")
    context.pix_fmt = "rgb24"
    context.time_base = Fraction(1, 30)
    context.thread_count = 1
    context.options = {"preset": "ultrafast", "tune": "fastdecode,zerolatency", "qp": "0", "x264-params": _SHORT_GROUPS}
    for number, picture in enumerate(pictures):
        if number == 0:
            context.height, context.width = picture.shape[:2]
        frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
        frame.pts = number
        with plain_errors("the picture cannot be encoded as H.264"):
            (packet,) = context.encode(frame)
        yield bytes(packet)
