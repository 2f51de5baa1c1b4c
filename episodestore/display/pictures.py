"""Telling which fields are cameras, and turning any of their frames into RGB."""

import re
from typing import Literal

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.fields.roles import is_image
from episodestore.fields.signature import Signature

Kind = Literal["colour", "depth"]

_SMALLEST = 16
# From near to far.
_STOPS = np.array([[252, 231, 60], [245, 130, 50], [200, 55, 105], [115, 40, 150], [30, 40, 130]])
_PALETTE = np.stack([np.interp(np.linspace(0, 4, 256), range(5), stop) for stop in _STOPS.T], -1).astype(np.uint8)


def kind_of(name: str, field: Field) -> Kind | None:
    """Say whether a field's values are pictures. Shape and dtype decide; a matrix of floats needs a telling name."""
    deep = bool(re.search("depth|disparity", name, re.IGNORECASE))
    if field.ragged or field.dtype.kind not in "uif" or len(field.shape) not in (2, 3) or 0 in field.shape:
        return None
    height, width, channels = _channels_last(np.broadcast_to(0, field.shape)).shape
    large = min(height, width) >= _SMALLEST
    if channels == 1 and field.dtype != np.uint8:
        return "depth" if deep or is_image(field) or (large and (field.dtype == np.uint16 or field.shape[2:])) else None
    if is_image(field) or (large and channels <= 4 and (field.dtype == np.uint8 or field.dtype.kind == "f")):
        return None if channels == 2 else "depth" if deep and channels == 1 else "colour"
    return None


def cameras(signature: Signature) -> dict[str, Kind]:
    """Return the fields that hold pictures, per-episode ones too."""
    return {name: kind for name, field in signature.items() if (kind := kind_of(name, field))}


def limits_of(frames: Array, kind: Kind) -> tuple[float, float]:
    """Return the values for the two ends of the scale. Take them from several frames, and a clip does not flicker."""
    if kind == "colour" and frames.dtype == np.uint8:
        return 0, 255
    values = frames.reshape(-1)[:: frames.size // 100_000 | 1].astype(np.float64)
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return 0, 1
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    if kind == "depth":
        return low, high
    return (0, 1) if low >= 0 and high <= 1 else (0, 255) if low >= 0 and 8 < high <= 255 else (low, high)


def to_rgb(frame: Array, kind: Kind, limits: tuple[float, float] | None = None) -> Array:
    """Return one frame as contiguous uint8[height, width, 3]. Depth is coloured, and black where it is 0 or NaN."""
    frame = _channels_last(frame)[..., :3]
    if kind == "depth" or frame.dtype != np.uint8:
        low, high = limits or limits_of(frame, kind)
        with np.errstate(all="ignore"):
            scaled = (frame.astype(np.float32) - low) * (255 / (high - low or 1))
        levels = np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
        frame = _PALETTE[levels[..., 0]] * (np.isfinite(frame) & (frame != 0)) if kind == "depth" else levels
    return np.ascontiguousarray(np.broadcast_to(frame, (*frame.shape[:2], 3)))


def _channels_last(frame: Array) -> Array:
    if frame.ndim == 2:
        return frame[..., None]
    return np.moveaxis(frame, 0, -1) if frame.shape[0] <= 4 < frame.shape[2] else frame
