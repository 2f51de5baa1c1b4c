"""Video rows: one packet a row, and no container.

`bitstream.py` reads what a packet says of itself, `ffmpeg.py` decodes packets, and `x264.py` makes them.
"""

from collections.abc import Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import bitstream, ffmpeg, x264
from episodestore.codecs.base import Chunk, Encoder, MediaCodec, PictureSize
from episodestore.codecs.bitstream import Headers
from episodestore.codecs.resizing import Resizing

DEFAULT_QUALITY = 85


class Video(MediaCodec):
    """`codec="video"`: uint8 grey or RGB pictures, each one packet of video. It is lossy, and needs the `video` extra.

    Use it for cameras when size matters most, and never for masks or depth. Arrays become H.264 with a keyframe every
    second step. So a random read decodes at most two packets, with no container to open and no seek, and two
    neighbouring frames cost little more than one. An odd height or width is padded by a pixel, and cropped on reading.

    `quality` is 85 by default, and x264's CRF is 5.1 * sqrt(101 - quality): 100 is CRF 5, 85 is 20, and 70 is 28.
    Colour is always 4:2:0, BT.601. Even 100 loses detail.

    In place of an array, a step may give a packet of H.264 or HEVC (Annex B) or of AV1, which is stored unchanged, if:

    - it holds one picture, which is no B-frame;
    - every keyframe carries its headers (SPS and PPS, also VPS for HEVC; the sequence header for AV1);
    - the episode's first packet is a keyframe, as is the first packet after an array.

    So the rows describe themselves, and the codec may change at any keyframe. A read decodes from the last keyframe:
    keep them a few steps apart. Packets are checked for their layout and picture size, but are not all decoded, so
    damage inside one shows when it is read. Video of 10 or 12 bits is read as 8.

    Decoded pixels can differ by a level or two between versions of the decoders and between processors. A flipped bit
    can still decode, to a wrong picture: `episodestore verify` finds it by checksum.
    """

    media_type = "video/x-packets"
    usual_ratio = 8
    #: The headers that `check` last found to fit the field.
    _checked: Headers | None = None

    def encode(self, value: Array | bytes) -> bytes:
        return self.encoder()(value)

    def encoder(self) -> Encoder:
        return _EpisodeEncoder(self.size, self.field.quality or DEFAULT_QUALITY)

    def check(self, data: bytes) -> None:
        bitstream.check_framing(data)
        # Only a keyframe states a size, in its headers: one decoding answers for all with the same.
        headers = bitstream.keyframe_headers(data)
        if headers and headers != self._checked:
            bitstream.check_picture(data, headers.codec)
            self.decode(self.wrap(data), np.empty(self.field.shape, np.uint8))
            self._checked = headers

    def is_keyframe(self, chunk: Chunk) -> bool:
        return bitstream.keyframe_headers(bytes(self.unwrap(chunk))) is not None

    def decode(self, chunk: Chunk, out: Array) -> None:
        self.decode_run([chunk], [out])

    def decode_run(self, chunks: Sequence[Chunk], outs: Sequence[Array | None]) -> None:
        self.decode_resized(chunks, outs, None)

    def decode_resized(self, chunks: Sequence[Chunk], outs: Sequence[Array | None], resizing: Resizing | None) -> None:
        groups: list[tuple[Headers, list[ffmpeg.Row]]] = []
        for chunk, out in zip(chunks, outs, strict=True):
            packet = bytes(self.unwrap(chunk))
            headers = bitstream.keyframe_headers(packet)
            if headers:
                rows: list[ffmpeg.Row] = []
                groups.append((headers, rows))
            elif not groups:
                raise ValueError("its video does not start with a keyframe")
            rows.append(ffmpeg.Row(packet=packet, out=out))
        for headers, rows in groups:
            while rows and rows[-1].out is None:
                rows.pop()
            if rows:
                ffmpeg.decode(headers, self.size, rows, resizing)


class _EpisodeEncoder:
    """Takes one episode's rows in order. Arrays are encoded and packets kept; each change starts a keyframe."""

    def __init__(self, size: PictureSize, quality: int) -> None:
        self._size = size
        self._quality = quality
        # The stream that the last row belongs to: ours, or else the caller's, by its codec.
        self._ours: x264.LossyEncoder | None = None
        self._given_codec: str | None = None

    def __call__(self, value: Array | bytes) -> bytes:
        packet = self._adopt(value) if isinstance(value, bytes) else self._encode(value)
        return Video.wrap(packet)

    def _encode(self, picture: Array) -> bytes:
        with ffmpeg.plain_errors(x264.FAILURE):
            if self._ours is None:
                self._ours = x264.LossyEncoder(self._size, self._quality)
            self._given_codec = None
            return self._ours.encode(picture)

    def _adopt(self, packet: bytes) -> bytes:
        headers = bitstream.keyframe_headers(packet)
        codec = headers.codec if headers else self._given_codec
        if codec is None:
            raise ValueError(
                "packets must start with a keyframe that carries its headers; start at one, or give arrays"
            )
        bitstream.check_picture(packet, codec)
        self._ours = None
        self._given_codec = codec
        return packet
