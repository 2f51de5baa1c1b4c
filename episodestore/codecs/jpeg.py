"""JPEG rows, through libjpeg-turbo."""

from typing import Any

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk, MediaCodec
from episodestore.extras import require

DEFAULT_QUALITY = 90
#: From this quality on, halving the colour's resolution would be the largest loss.
FULL_COLOUR_QUALITY = 95


class Jpeg(MediaCodec):
    """Each row is a whole JPEG file."""

    media_type = "image/jpeg"

    @property
    def _size(self) -> tuple[int, ...]:
        return (*self.field.shape, 1)[:3]

    @property
    def _colorspace(self) -> str:
        return "GRAY" if self._size[2] == 1 else "RGB"

    def encode(self, value: Array | bytes) -> bytes:
        if isinstance(value, bytes):
            return self.wrap(value)
        quality = self.field.quality or DEFAULT_QUALITY
        colour = "444" if quality >= FULL_COLOUR_QUALITY else "420"
        subsampling = "Gray" if self._size[2] == 1 else colour
        encode = require("simplejpeg", "images").encode_jpeg
        return self.wrap(encode(value.reshape(self._size), quality, self._colorspace, subsampling))

    def decode(self, chunk: Chunk, out: Array) -> None:
        self._read(self.unwrap(chunk), colorspace=self._colorspace, buffer=out)

    def check(self, data: bytes) -> None:
        # A header cannot tell that the file was cut short. A grey thumbnail reads every byte, cheaply.
        self._read(data, colorspace="GRAY", min_height=1, min_width=1)

    def _read(self, data: Chunk, **options: Any) -> None:
        simplejpeg = require("simplejpeg", "images")
        if data[:3] != b"\xff\xd8\xff":
            raise ValueError("the bytes are not a JPEG file")
        try:
            height, width, colorspace, _ = simplejpeg.decode_jpeg_header(data)
            size = (height, width, {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(colorspace, 3))
            if size == self._size:
                simplejpeg.decode_jpeg(data, **options)
        except (ValueError, KeyError) as error:  # KeyError: a subsampling that simplejpeg has no name for.
            raise ValueError(f"the JPEG is damaged ({error})") from error
        if size != self._size:
            raise ValueError(f"the JPEG must be {list(self._size)}, got {list(size)}")
