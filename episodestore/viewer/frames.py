"""Camera frames as files that a browser shows."""

import base64
import contextlib
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.encoded import EncodedReader
from episodestore.codecs.base import MediaCodec
from episodestore.codecs.jpeg import Jpeg
from episodestore.codecs.png import Png
from episodestore.display import pictures
from episodestore.display.pictures import Limits
from episodestore.display.presence import evenly, steps_with_value
from episodestore.errors import MissingExtraError, NotFoundError
from episodestore.fields.field import Field, is_media, is_sequential, may_be_missing
from episodestore.fields.signature import Signature
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.viewer.steps import row_of, value_at

#: Frames of more pixels are sent as JPEG, if it is installed and they are not labels.
_LOSSLESS_PIXELS = 256 * 256
_JPEG_QUALITY = 95
#: A small picture keeps at least this many pixels along its shorter edge.
_SMALL_EDGE = 128
#: So many of an episode's frames decide its colour scale.
_SAMPLED_FRAMES = 5


class Picture(NamedTuple):
    media_type: str
    data: bytes

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


class Frames:
    """The pictures of one commit's episodes.

    Attributes:
        kinds: For each picture field, "colour", "depth" or "labels".
        cover: The camera that stands for an episode in the table, or None.
    """

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.kinds = {name: pictures.shown_as(field) for name, field in pictures.picture_fields(signature).items()}
        steady_first = sorted(self.kinds, key=lambda name: may_be_missing(signature[name]))
        self._covers = sorted(steady_first, key=lambda name: self.kinds[name] != "colour")
        self.cover = next(iter(self._covers), None)
        self._limits: dict[tuple[int, str], Limits] = {}

    def limits(self, episode: Episode, name: str) -> Limits:
        """Return the ends of the colour scale, which is one for the whole episode so that it does not flicker."""
        field = self._signature[name]
        if not pictures.has_scale(field):
            return pictures.BYTE_LIMITS
        if (episode.id, name) not in self._limits:
            steps = evenly(steps_with_frame(episode, name), _SAMPLED_FRAMES).tolist()
            frames = np.array([value_at(episode, name, step) for step in steps], field.dtype)
            self._limits[episode.id, name] = pictures.limits_of(frames, field)
        return self._limits[episode.id, name]

    def at(self, episode: Episode, name: str, step: int, *, small: bool = False) -> Picture:
        """Return a step's frame, which it must have. A stored file that a browser can show is sent as it is."""
        stored = self._as_stored(episode, name, step)
        return stored or self.of(value_at(episode, name, step), episode, name, small=small)

    def _as_stored(self, episode: Episode, name: str, step: int) -> Picture | None:
        field = self._signature[name]
        is_one_file = is_media(field) and not is_sequential(field)
        has_alpha = field.shape[2:] == (4,)  # A browser would show what is behind a transparent pixel, not its colour.
        if not is_one_file or has_alpha or self.kinds[name] != "colour":
            return None
        snapshot = snapshot_of(episode)
        row = row_of(episode, field, step)
        if may_be_missing(field):
            reader = snapshot.own(name).values
            row = int(snapshot.placed(name, np.array([row])).rows[0])
        else:
            reader = snapshot.field(name)
        assert isinstance(reader, EncodedReader)
        try:
            data = MediaCodec.unwrap(reader.chunk(row))
        except ValueError:  # Decoding it will say where the damage is.
            return None
        return Picture(media_type=f"image/{field.codec}", data=bytes(data))

    def of(self, frame: Array, episode: Episode, name: str, *, small: bool) -> Picture:
        """Return a decoded frame in the colours of its episode."""
        rgb = self.rgb(frame, episode, name)
        if small:
            stride = max(1, min(rgb.shape[:2]) // _SMALL_EDGE)
            rgb = np.ascontiguousarray(rgb[::stride, ::stride])
        return self.encoded(rgb, name)

    def rgb(self, frame: Array, episode: Episode, name: str) -> Array:
        return pictures.to_rgb(frame, self._signature[name], self.limits(episode, name))

    def encoded(self, rgb: Array, name: str) -> Picture:
        if rgb.shape[0] * rgb.shape[1] > _LOSSLESS_PIXELS and self.kinds[name] != "labels":
            with contextlib.suppress(MissingExtraError):
                return _encoded(Jpeg(Field(rgb.shape, "uint8", quality=_JPEG_QUALITY, codec="jpeg")), rgb)
        return _encoded(Png(Field(rgb.shape, "uint8")), rgb)

    def thumbnail(self, episode: Episode) -> Picture:
        """Return the last frame, which shows how the episode came out. If it lacks the cover, another camera serves."""
        if self.cover is None:
            raise NotFoundError("this store has no camera")
        for name in self._covers:
            steps = steps_with_frame(episode, name)
            if len(steps):
                return self.at(episode, name, int(steps[-1]), small=True)
        return _encoded(Png(Field((1, 1, 4), "uint8")), np.zeros((1, 1, 4), np.uint8))  # It is transparent.


def steps_with_frame(episode: Episode, name: str) -> Array:
    return steps_with_value(snapshot_of(episode), record_of(episode), name)


def _encoded(codec: MediaCodec, rgb: Array) -> Picture:
    return Picture(media_type=codec.media_type, data=bytes(codec.unwrap(codec.encode(rgb))))
