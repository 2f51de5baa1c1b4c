"""Camera frames as files that a browser shows."""

import base64
import contextlib
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.base import MediaCodec
from episodestore.codecs.jpeg import Jpeg
from episodestore.codecs.png import Png
from episodestore.display import pictures
from episodestore.errors import MissingExtraError, NotFoundError
from episodestore.fields.field import Field, is_media, is_sequential
from episodestore.fields.roles import picture_shape
from episodestore.storage import table
from episodestore.store.episode import Episode
from episodestore.store.store import Store

_LOSSLESS_PIXELS, _THUMBNAIL, _SAMPLED = 256 * 256, 128, 5


class Picture(NamedTuple):
    media_type: str
    data: bytes

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


def row_of(episode: Episode, field: Field, step: int) -> int:
    return int(episode._record[table.SLOT] if field.per_episode else episode._record[table.START] + step)


def value_at(episode: Episode, name: str, step: int) -> Array:
    """Return a field's value as an array, without the padding of a ragged one. The step must exist."""
    snapshot, field = episode._snapshot, episode._snapshot.signature[name]
    row = np.array([row_of(episode, field, step)])
    value = snapshot.gather(name, row)[0, ...]
    return value[snapshot.row_mask(name, row)[0]] if field.ragged else value


class Frames:
    def __init__(self, store: Store) -> None:
        self._signature = store.signature
        self.kinds = {
            name: pictures.shown_as(field) for name, field in pictures.picture_fields(self._signature).items()
        }
        #: The camera that stands for an episode in the table.
        self.cover = min(self.kinds, key=lambda name: self.kinds[name] != "colour", default=None)
        self._limits: dict[tuple[int, str], tuple[float, float]] = {}

    def aspect(self, name: str) -> float:
        height, width, _ = picture_shape(self._signature[name])
        return float(width / height)

    def limits(self, episode: Episode, name: str) -> tuple[float, float]:
        """Return the ends of the colour scale, which is one for the whole episode so that it does not flicker."""
        if not pictures.has_scale(self._signature[name]):
            return 0, 255
        if (episode.id, name) not in self._limits:
            steps = np.linspace(0, len(episode) - 1, _SAMPLED, dtype=int).tolist()
            frames = np.stack([value_at(episode, name, step) for step in steps])
            self._limits[episode.id, name] = pictures.limits_of(frames, self._signature[name])
        return self._limits[episode.id, name]

    def at(self, episode: Episode, name: str, step: int, small: bool = False) -> Picture:
        field = self._signature[name]
        # A browser would show what is behind a transparent PNG, not its colours.
        if is_media(field) and not is_sequential(field) and self.kinds[name] == "colour" and field.shape[2:] != (4,):
            reader: Any = episode._snapshot.field(name)
            with contextlib.suppress(ValueError):  # Decoding, below, says where the damage is.
                data = MediaCodec.unwrap(reader.chunk(row_of(episode, field, step)))
                return Picture(f"image/{field.codec}", bytes(data))
        return self.of(value_at(episode, name, step), episode, name, small)

    def of(self, frame: Array, episode: Episode, name: str, small: bool) -> Picture:
        rgb = pictures.to_rgb(frame, self._signature[name], self.limits(episode, name))
        if small:
            stride = max(1, min(rgb.shape[:2]) // _THUMBNAIL)
            rgb = np.ascontiguousarray(rgb[::stride, ::stride])
        if rgb.shape[0] * rgb.shape[1] > _LOSSLESS_PIXELS and self.kinds[name] != "labels":
            with contextlib.suppress(MissingExtraError):
                return _encoded(Jpeg(Field(rgb.shape, "uint8", quality=95, codec="jpeg")), rgb)
        return _encoded(Png(Field(rgb.shape, "uint8")), rgb)

    def thumbnail(self, episode: Episode) -> Picture:
        """Return the last frame, which shows how the episode came out."""
        if self.cover is None:
            raise NotFoundError("this store has no camera")
        return self.at(episode, self.cover, len(episode) - 1, small=True)


def _encoded(codec: MediaCodec, rgb: Array) -> Picture:
    return Picture(codec.media_type, bytes(codec.unwrap(codec.encode(rgb))))
