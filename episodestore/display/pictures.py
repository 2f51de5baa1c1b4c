"""Turning any frame of a picture field into RGB."""

import colorsys
import functools
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.fields.roles import channels_last, is_picture, kind_of
from episodestore.fields.signature import Signature

_NEAR_TO_FAR = ((252, 231, 60), (245, 130, 50), (200, 55, 105), (115, 40, 150), (30, 40, 130))
#: A prime, so that ids which are a round number apart get different colours.
_LABEL_COUNT = 1021
#: About how many of a picture field's values decide its scale.
_SAMPLED_VALUES = 100_000
#: Floats that reach past this, and stay within 0 to 255, are taken for bytes.
_BRIGHTER_THAN_NORMALIZED = 8


class Limits(NamedTuple):
    """The values at the two ends of a colour scale."""

    low: float
    high: float


BYTE_LIMITS = Limits(low=0, high=255)
_UNIT_LIMITS = Limits(low=0, high=1)


def picture_fields(signature: Signature) -> Signature:
    """Return the fields that hold pictures, per-episode ones too."""
    return {name: field for name, field in signature.items() if is_picture(field, name)}


def shown_as(field: Field) -> str:
    """Return what reports call a picture field: "colour", "depth" or "labels"."""
    kind = kind_of(field)
    return "colour" if kind == "image" else str(kind)


def has_scale(field: Field) -> bool:
    """Say whether a picture's colours depend on `limits_of`."""
    kind = kind_of(field)
    return kind == "depth" or (kind == "image" and field.dtype != np.uint8)


def limits_of(frames: Array, field: Field) -> Limits:
    """Return the values for the two ends of the scale. Take them from several frames, and a clip does not flicker."""
    if not has_scale(field):
        return BYTE_LIMITS
    stride = frames.size // _SAMPLED_VALUES | 1  # Odd, so that it does not keep to a few columns.
    values = frames.reshape(-1)[::stride].astype(np.float64)
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return _UNIT_LIMITS
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    if kind_of(field) == "image" and low >= 0:
        if high <= 1:
            return _UNIT_LIMITS
        if _BRIGHTER_THAN_NORMALIZED < high <= 255:
            return BYTE_LIMITS
    return Limits(low=low, high=high)


def to_rgb(frame: Array, field: Field, limits: Limits | None = None) -> Array:
    """Return one frame as contiguous uint8[height, width, 3].

    Depth is coloured, and black where it is 0 or NaN. Each label has a colour of its own, and 0 is black.
    """
    frame = channels_last(field, frame)
    kind = kind_of(field)
    if kind == "labels":
        return _paint_labels(frame)
    levels = _levels(frame, *(limits or limits_of(frame, field))) if has_scale(field) else frame
    if kind == "depth":
        is_known = np.isfinite(frame[..., :1]) & (frame[..., :1] != 0)
        return np.where(is_known, _depth_colours()[levels[..., 0]], np.uint8(0))
    colours = levels[..., :3] if levels.shape[2] >= 3 else levels[..., :1].repeat(3, axis=2)
    return np.ascontiguousarray(colours)


def _levels(frame: Array, low: float, high: float) -> Array:
    with np.errstate(all="ignore"):
        scaled = (frame.astype(np.float32) - low) * (255 / (high - low or 1))
    return np.asarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))


def _paint_labels(frame: Array) -> Array:
    """Where a label has several channels, such as a class and an instance, each combination is one label."""
    numbers = np.zeros(frame.shape[:2], np.int64)
    for channel in np.moveaxis(frame, -1, 0):
        numbers = (numbers * 257 + channel.astype(np.int64) % _LABEL_COUNT) % _LABEL_COUNT
    return np.where(frame.any(axis=2, keepdims=True), _label_colours()[numbers], np.uint8(0))


@functools.cache
def _depth_colours() -> Array:
    """Return a colour for each of 256 levels."""
    stops = range(len(_NEAR_TO_FAR))
    levels = np.linspace(stops[0], stops[-1], 256)
    channels = [np.interp(levels, stops, channel) for channel in zip(*_NEAR_TO_FAR)]
    return np.stack(channels, axis=-1).astype(np.uint8)


@functools.cache
def _label_colours() -> Array:
    return np.array([_label_colour(number) for number in range(_LABEL_COUNT)], np.uint8)


def _label_colour(number: int) -> list[int]:
    """Steps of the golden ratio round the hue circle keep the colours of neighbouring labels far apart."""
    hue = number * 0.618033988749895 % 1
    saturation = (0.9, 0.55)[number // 3 % 2]
    brightness = (0.7, 1.0, 0.85)[number % 3]
    return [round(255 * share) for share in colorsys.hsv_to_rgb(hue, saturation, brightness)]
