"""Making packets of H.264 through PyAV: one for each picture, at once, with a keyframe every second one."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.base import PictureSize
from episodestore.codecs.ffmpeg import converter, plain_errors
from episodestore.extras import require

if TYPE_CHECKING:
    from av import VideoCodecContext

KEYFRAME_INTERVAL = 2
FAILURE = "the picture cannot be encoded as H.264"

_OPTIONS = {
    "preset": "ultrafast",  # With so many keyframes, slower presets save little at equal PSNR.
    "tune": "fastdecode,zerolatency",
    "x264-params": f"keyint={KEYFRAME_INTERVAL}:scenecut=0:bframes=0:repeat-headers=1",
}
#: x264 needs a rate, though rows have none.
_NOMINAL_FPS = Fraction(30)
# FFmpeg's numbers for what players assume of a stream, so the colours hold even where tags are lost.
_BT601 = 6
_LIMITED_RANGE = 1


def _open(encoder: str, pixel_format: str, **options: str) -> "VideoCodecContext":
    context: VideoCodecContext = require("av", "video").CodecContext.create(encoder, "w")
    context.pix_fmt = pixel_format
    context.time_base = 1 / _NOMINAL_FPS
    context.thread_count = 1
    context.options = {**_OPTIONS, **options}
    return context


class LossyEncoder:
    """Encodes the grey or RGB pictures of one stream. An odd edge grows by a pixel, since 4:2:0 needs even ones."""

    def __init__(self, size: PictureSize, quality: int) -> None:
        self._av = require("av", "video")
        self._padding = ((0, size.height % 2), (0, size.width % 2), (0, 0))
        self._convert = converter("yuv420p")
        self._count = 0
        # The root makes a quality look much as in JPEG: 100 is CRF 5, 90 is 17, 80 is 23 and 1 is 51.
        crf = 5.1 * math.sqrt(101 - quality)
        self._context = _open("libx264", "yuv420p", crf=f"{crf:.1f}")
        self._context.height = size.height + size.height % 2
        self._context.width = size.width + size.width % 2
        self._context.framerate = _NOMINAL_FPS
        self._context.colorspace = _BT601
        self._context.color_range = _LIMITED_RANGE

    def encode(self, picture: Array) -> bytes:
        """Return the packet of the next picture."""
        picture = np.atleast_3d(picture)
        if picture.shape[0] % 2 or picture.shape[1] % 2:
            picture = np.pad(picture, self._padding, mode="edge")
        if picture.shape[2] == 1:
            picture = picture.repeat(3, axis=2)
        rgb = self._av.VideoFrame.from_ndarray(picture, format="rgb24")
        frame = self._convert(rgb, dst_colorspace="ITU601", dst_color_range="MPEG")
        frame.pts = self._count
        self._count += 1
        (packet,) = self._context.encode(frame)
        return bytes(packet)


def exact_packets(pictures: Iterable[Array]) -> Iterator[bytes]:
    """Yield a packet of lossless H.264 for each RGB picture. As rows, they decode to the very same pixels."""
    av = require("av", "video")
    context = _open("libx264rgb", "rgb24", qp="0")
    for number, picture in enumerate(pictures):
        if number == 0:
            context.height, context.width = picture.shape[:2]
        frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
        frame.pts = number
        with plain_errors(FAILURE):
            (packet,) = context.encode(frame)
        yield bytes(packet)
