"""JPEG rows, through simplejpeg's libjpeg-turbo."""

from collections.abc import Sequence

from episodestore.aliases import Array
from episodestore.codecs.base import Chunk, MediaCodec
from episodestore.codecs.resizing import Resizing, detail_of
from episodestore.extras import require

DEFAULT_QUALITY = 90
#: From this quality on, halving the colour's resolution would be the largest loss.
FULL_COLOUR_QUALITY = 95
#: With more `Detail` than this, a frame that was decoded at a reduced size could fall below 35 dB. Footage has less.
_MOST_DETAIL = 700
_MAGIC = b"\xff\xd8\xff"
#: By simplejpeg's name of a file's colour space. The others have three.
_CHANNELS = {"Gray": 1, "CMYK": 4, "YCCK": 4}


class Jpeg(MediaCodec):
    """`codec="jpeg"`: uint8 grey or RGB pictures, each a whole JPEG file. It is lossy, and needs the `images` extra.

    Use it for cameras when reading speed matters most; it is also the cheapest to encode. Never use it for masks or
    depth.

    `quality` is on libjpeg's scale, and 90 by default. Colour has half the resolution (4:2:0) below 95, and the full
    resolution from 95 on. Even 100 loses detail.

    In place of an array, a step may give the bytes of a file, such as a webcam's MJPEG frame. They are stored
    unchanged, so nothing more is lost and `quality` does not apply. The file must be whole, and have the field's size
    and channels.

    Decoded pixels can differ by a level or two between versions of the decoder and between processors. A flipped bit
    can still decode, to a wrong picture: `episodestore verify` finds it by checksum.
    """

    media_type = "image/jpeg"
    usual_ratio = 8

    @property
    def _colorspace(self) -> str:
        return "GRAY" if self.size.channels == 1 else "RGB"

    def encode(self, value: Array | bytes) -> bytes:
        if isinstance(value, bytes):
            return self.wrap(value)
        quality = self.field.quality or DEFAULT_QUALITY
        if self.size.channels == 1:
            subsampling = "Gray"
        elif quality >= FULL_COLOUR_QUALITY:
            subsampling = "444"
        else:
            subsampling = "420"
        simplejpeg = require("simplejpeg", "images")
        return self.wrap(simplejpeg.encode_jpeg(value.reshape(self.size), quality, self._colorspace, subsampling))

    def decode(self, chunk: Chunk, out: Array) -> None:
        self._read(self.unwrap(chunk), colorspace=self._colorspace, buffer=out)

    def decode_resized(self, chunks: Sequence[Chunk], outs: Sequence[Array | None], resizing: Resizing) -> None:
        """libjpeg can decode at a half, a quarter or an eighth of the size, which is less to decode and to scale."""
        height, width, _ = self.size
        most = min(height // resizing.scaled[0], width // resizing.scaled[1])
        # Only a whole number of reduced pixels covers just the picture.
        divisor = next(one for one in (8, 4, 2, 1) if one <= max(most, 1) and not (height % one or width % one))
        for chunk, out in zip(chunks, outs):
            if out is None:
                continue
            data = self.unwrap(chunk)
            reduced = {"min_height": height // divisor, "min_width": width // divisor}
            scaled = resizing.scale(self._read(data, colorspace=self._colorspace, **reduced))
            if divisor > 1 and _is_too_fine(scaled):
                scaled = resizing.scale(self._read(data, colorspace=self._colorspace))
            resizing.place(scaled, out)

    def check(self, data: bytes) -> None:
        # A header cannot tell that the file was cut short. A grey thumbnail reads every byte, cheaply.
        self._read(data, colorspace="GRAY", min_height=1, min_width=1)

    def _read(self, data: Chunk, **options: object) -> Array:
        """Decode a file with these options of simplejpeg's, unless it has another size than the field."""
        simplejpeg = require("simplejpeg", "images")
        if data[: len(_MAGIC)] != _MAGIC:
            raise ValueError("the bytes are not a JPEG file")
        try:
            height, width, colorspace, _ = simplejpeg.decode_jpeg_header(data)
            size = (height, width, _CHANNELS.get(colorspace, 3))
            if size == self.size:
                pixels: Array = simplejpeg.decode_jpeg(data, **options)
                return pixels
        except (ValueError, KeyError) as error:  # KeyError: a subsampling that simplejpeg has no name for.
            raise ValueError(f"the JPEG is damaged ({error})") from error
        raise ValueError(f"the JPEG must be {list(self.size)}, got {list(size)}")


def _is_too_fine(scaled: Array) -> bool:
    detail = detail_of(scaled)
    return detail.brightness + detail.colour / 2 > _MOST_DETAIL
