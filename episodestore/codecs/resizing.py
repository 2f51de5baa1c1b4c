"""Bringing a picture to another size. A decoder may take a shortcut, where `detail_of` finds the picture smooth."""

import dataclasses
import functools
import math
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array, Attrs
from episodestore.arguments import integers
from episodestore.errors import SignatureError, UsageError
from episodestore.extras import require
from episodestore.fields.compare import FIT_ATTR
from episodestore.fields.field import KINDS, Field, Kind, can_be_picture, describe
from episodestore.fields.roles import channels_last, has_channels_first, is_picture, kind_of, picture_shape
from episodestore.wording import listing

Fit = Literal["stretch", "crop", "pad"]
FITS: tuple[Fit, ...] = get_args(Fit)
#: A height and a width.
Size = tuple[int, int]

MOST_EDGE = 16384
_DETAIL_LINES = 16


def checked_fit(fit: object) -> Fit:
    for known in FITS:
        if fit == known:
            return known
    raise UsageError(f"fit must be one of {listing(FITS)}, got {fit!r:.60}")


def checked_size(name: str, size: object) -> Size:
    edges = integers(size, f"the size of {name!r}")
    if edges.shape != (2,) or not ((edges >= 1) & (edges <= MOST_EDGE)).all():
        raise UsageError(f"the size of {name!r} is (height, width), each from 1 to {MOST_EDGE:,}; got {size!r:.60}")
    return int(edges[0]), int(edges[1])


@dataclasses.dataclass(frozen=True)
class Resizing:
    """How the pictures of a field are brought to `size`: all of each is scaled, and then cut or padded evenly."""

    source: Field
    size: Size
    fit: Fit

    @classmethod
    def checked(cls, name: str, field: Field, size: object, fit: object) -> "Resizing":
        if not is_picture(field, name):
            remedy = "; if it is one, say so with set_kind" if can_be_picture(field) else ""
            raise SignatureError(f"only pictures can be resized, and {name!r} is {describe(field)}{remedy}")
        source = dataclasses.replace(field, kind=kind_of(field, name))
        resizing = cls(source=source, size=checked_size(name, size), fit=checked_fit(fit))
        if has_channels_first(resizing.field) != has_channels_first(field):
            raise UsageError(f"{resizing.size} is too small to tell {name!r}'s height and width from its channels")
        return resizing

    @functools.cached_property
    def field(self) -> Field:
        """The field of the resized pictures."""
        shape = self.source.shape
        if has_channels_first(self.source):
            return dataclasses.replace(self.source, shape=(shape[0], *self.size), names=None)
        return dataclasses.replace(
            self.source, shape=self.size + shape[2:], names=self.source.names if shape[2:] else None
        )

    @functools.cached_property
    def scaled(self) -> Size:
        """The size of the whole picture, before it is cut or padded."""
        height, width, _ = picture_shape(self.source)
        if self.fit == "stretch":
            return self.size
        factors = (self.size[0] / height, self.size[1] / width)
        if self.fit == "pad":
            return max(1, round(height * min(factors))), max(1, round(width * min(factors)))
        # As much is cut from either side, so that the centre stays where it is.
        margins = [round((edge * max(factors) - kept) / 2) for edge, kept in zip((height, width), self.size)]
        return self.size[0] + 2 * margins[0], self.size[1] + 2 * margins[1]

    def attrs(self, name: str) -> Attrs:
        """Return what a store of these pictures says of them, so that it never gets some with another fit."""
        height, width, _ = picture_shape(self.source)
        has_same_aspect = height * self.size[1] == width * self.size[0]
        return {} if has_same_aspect else {FIT_ATTR + name: self.fit}

    @property
    def blends(self) -> bool:
        """Whether pixels are mixed. Depth and labels would get values that nothing has."""
        return self.source.kind == "image"

    def apply(self, picture: Array, out: Array) -> None:
        """Fill `out` from a picture in the source's layout."""
        self.place(self.scale(channels_last(self.source, picture)), out)

    def of(self, picture: Array) -> Array:
        out = np.empty(self.field.shape, self.field.dtype)
        self.apply(picture, out)
        return out

    def scale(self, pixels: Array) -> Array:
        """Return pixels of any size, shaped [height, width, channels], at the size `scaled`."""
        if pixels.shape[:2] == self.scaled:
            return pixels
        return _antialiased(pixels, self.scaled) if self.blends else _nearest(pixels, self.scaled)

    def place(self, scaled: Array, out: Array) -> None:
        """Put the result of `scale` into the middle of `out`."""
        target = channels_last(self.field, out)
        if self.fit == "pad":
            target[...] = 0
            target[_middle(self.size, self.scaled)] = scaled
        else:
            target[...] = scaled[_middle(self.scaled, self.size)]


class Detail(NamedTuple):
    """A picture's finest detail: the mean squares of its second differences, down and across."""

    brightness: float
    colour: float


def detail_of(pixels: Array) -> Detail:
    """Measure some evenly spread lines. A decoder's shortcut errs by the detail, so this says when to take none."""
    height, width, _ = pixels.shape
    if min(height, width) < 3:
        return Detail(brightness=math.inf, colour=math.inf)
    rows = slice(0, height - 2, height // _DETAIL_LINES | 1)
    lines = pixels[1:][rows].astype(np.float32)
    down = pixels[rows] + (pixels[2:][rows] - 2 * lines)
    across = lines[:, :-2] + lines[:, 2:] - 2 * lines[:, 1:-1]
    brightness = 0.0
    colour = 0.0
    for differences in (down, across):
        green = differences[..., differences.shape[2] // 2]
        brightness += _mean_square(green)
        colour += (_mean_square(differences[..., 0] - green) + _mean_square(differences[..., -1] - green)) / 2
    return Detail(brightness=brightness, colour=colour)


def _mean_square(values: Array) -> float:
    return float(np.einsum("ij,ij", values, values)) / values.size  # Not `@`, which would wake the threads of BLAS.


def _middle(whole: Size, part: Size) -> tuple[slice, slice]:
    top = (whole[0] - part[0]) // 2
    left = (whole[1] - part[1]) // 2
    return slice(top, top + part[0]), slice(left, left + part[1])


def _nearest(pixels: Array, size: Size) -> Array:
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(pixels.shape, size))
    nearest: Array = pixels.take(rows, axis=0).take(columns, axis=1)
    return nearest


def _antialiased(pixels: Array, size: Size) -> Array:
    pillow = require("PIL.Image", "images")

    def bilinear(image: Array) -> Array:
        return np.asarray(pillow.fromarray(image).resize(size[::-1], pillow.Resampling.BILINEAR))

    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return bilinear(pixels)
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    scaled: Array = np.stack([bilinear(plane) for plane in planes], axis=2)
    if pixels.dtype.kind != "f" and pixels.dtype != np.uint8:
        np.rint(scaled, out=scaled)
    return scaled


def resize(frame: ArrayLike, size: Size, *, fit: Fit = "stretch", kind: Kind | None = None) -> Array:
    """Return one picture as `Store.resize` gives it, so that a robot sees what its policy was trained on.

    The two have a PSNR of 35 dB or more. An image needs the `images` extra.

    Args:
        frame: Shaped (height, width), or with 1 to 4 channels first or last. The result has its layout and dtype.
        size: The new (height, width).
        fit: As for `Store.resize`.
        kind: "image", "depth" or "labels". By default, one channel that is not uint8 is depth, and all else an image.
            To get what a view gives for any field, pass its `kind` in the store's signature.
    """
    try:
        picture = np.asarray(frame)
        field = Field(picture.shape, picture.dtype)
    except ValueError:
        raise UsageError(f"resize takes one picture, as an array of numbers; got {frame!r:.60}") from None
    if not can_be_picture(field) or kind not in (None, *KINDS):
        raise UsageError(
            f"resize takes one picture, with up to 4 channels, and a field's kind; got {describe(field)} and {kind!r}"
        )
    is_measured = picture_shape(field).channels == 1 and picture.dtype != np.uint8
    field = dataclasses.replace(field, kind=kind or ("depth" if is_measured else "image"))
    return Resizing.checked("the frame", field, size, fit).of(picture)
