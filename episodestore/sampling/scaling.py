"""One key of a Normalizer: a center and a scale for each dimension, how they are fitted, and the arithmetic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array, Json
from episodestore.errors import UsageError
from episodestore.fields.compare import names_conflict
from episodestore.fields.field import Field
from episodestore.sampling.stats import OffsetStats
from episodestore.stats.moments import Stats
from episodestore.wording import listing

#: An array or a torch tensor, or what a caller gives for one. The core does not import torch.
Values = Any

MODES = ("mean_std", "min_max", "quantile")
PADS = ("edge", "zero")
#: A scale is rounding noise up to this fraction of its center, held between the two bounds.
_NOISE_FRACTION = 1e-6
_NOISE_BOUNDS = (1e-12, 1e-6)


class _Operands(NamedTuple):
    """The center and scale as NumPy works fastest with them, for values of one shape and size of item."""

    shape: tuple[int, ...]
    itemsize: int
    center: Array
    scale: Array


class Scaling:
    """Maps values to (value - center) / scale, and back.

    Attributes:
        pad: "zero" if repeated steps become 0 too, else "edge".
        names: The order of the dimensions, if the statistics knew it.
        per_offset: Whether the first axis of the center and the scale is the places of a window.
    """

    def __init__(
        self, center: Array, scale: Array, pad: str, names: tuple[str, ...] | None = None, per_offset: bool = False
    ) -> None:
        self.center = center
        self.scale = scale
        self.pad = pad
        self.names = names
        self.per_offset = per_offset
        self._last_operands: _Operands | None = None

    @classmethod
    def fit(cls, stats: Stats, *, mode: str, quantiles: tuple[float, float], pad: str) -> "Scaling":
        center = stats.mean
        scale = stats.std
        if mode != "mean_std":
            low, high = stats.quantile(quantiles) if mode == "quantile" else (stats.min, stats.max)
            # A dimension that seldom moves, such as a gripper, may have equal quantiles.
            low, high = np.where(low < high, (low, high), (stats.min, stats.max))
            center = low / 2 + high / 2
            scale = high / 2 - low / 2
        # Scaling rounding noise up to 1 would make the first real movement enormous.
        noise = np.clip(_NOISE_FRACTION * np.abs(center), *_NOISE_BOUNDS)
        moves = (scale > noise) & np.isfinite(scale)
        scale = np.where(moves, scale, 1.0)
        per_offset = isinstance(stats, OffsetStats)
        if per_offset:  # A place that only padding reaches would otherwise stay in the data's units.
            nearest = _nearest_places(np.isfinite(center))
            center = np.take_along_axis(center, nearest, axis=0)
            scale = np.take_along_axis(scale, nearest, axis=0)
        center = np.where(np.isfinite(center), center, 0.0)
        return cls(center=center, scale=scale, pad=pad, names=stats.names, per_offset=per_offset)

    @classmethod
    def from_json(
        cls, center: ArrayLike, scale: ArrayLike, pad: str, names: Sequence[str] | None = None, per_offset: bool = False
    ) -> "Scaling":
        """Take the members of `to_json`'s result. Raises ValueError or TypeError for any others."""
        centers, scales = np.array([center, scale], np.float64)
        if pad not in PADS or not (np.isfinite(centers) & np.isfinite(scales) & (scales > 0)).all():
            raise ValueError(f"a center is finite, a scale is positive, and pad is one of {listing(PADS)}")
        known_names = tuple(map(str, names)) if names else None
        return cls(np.asarray(centers), np.asarray(scales), pad=pad, names=known_names, per_offset=bool(per_offset))

    def to_json(self) -> dict[str, Json]:
        saved = {"center": self.center.tolist(), "scale": self.scale.tolist(), "pad": self.pad}
        if self.names:
            saved["names"] = self.names
        if self.per_offset:
            saved["per_offset"] = True
        return saved

    def check_names(self, key: str, names: tuple[str, ...]) -> None:
        """Raise if values with these names have their dimensions in another order than the statistics.

        Reordering would not do: `invert` has no source, so it would give the robot its actions in the wrong scales.
        """
        if not self.names or names == self.names:
            return
        ours = Field([len(self.names)], "float32", names=self.names)
        theirs = Field([len(names)], "float32", names=names)
        if names_conflict(ours, theirs):
            raise UsageError(
                f"the statistics of {key!r} are in the order {listing(self.names, 40)}, but these samples have "
                f"{listing(names, 40)}; use the statistics of these samples, or line the sources up in a Mixture "
                "and give the Normalizer to that"
            )

    def map_array(self, key: str, values: Array, inverse: bool) -> Array:
        """Return a new array: float64 if the values were, else float32."""
        operands = self._last_operands
        if operands is None or operands.shape != values.shape or operands.itemsize != values.itemsize:
            operands = self._operands_for(key, values)
            self._last_operands = operands
        result = values.astype(operands.center.dtype)
        if inverse:
            result *= operands.scale
            result += operands.center
        else:
            result -= operands.center
            result /= operands.scale
        return result.astype(np.float64 if values.dtype == np.float64 else np.float32, copy=False)

    def map_tensor(self, key: str, values: Values, inverse: bool) -> Values:
        """Return a new tensor, on the same device and with gradients: float64 if the values were, else float32."""
        self._check_shape(key, tuple(values.shape))
        is_float64 = values.is_floating_point() and values.element_size() == 8
        if not is_float64:
            values = values.float()
        center = values.new_tensor(self.center)
        scale = values.new_tensor(self.scale)
        return values * scale + center if inverse else (values - center) / scale

    def _operands_for(self, key: str, values: Array) -> _Operands:
        self._check_shape(key, values.shape)
        center = self.center
        scale = self.scale
        if center.ndim == 1 and values.ndim > 2:  # NumPy is slow along a short last axis, such as channels.
            center = np.broadcast_to(center, values.shape[-2:])
            scale = np.broadcast_to(scale, values.shape[-2:])
        # Rounding a center to float32 would lose a small spread on a large offset. Pixels cannot have that.
        dtype = np.dtype(np.float32 if values.itemsize == 1 else np.float64)
        return _Operands(
            shape=values.shape,
            itemsize=values.itemsize,
            center=center.astype(dtype, "C"),
            scale=scale.astype(dtype, "C"),
        )

    def _check_shape(self, key: str, shape: tuple[int, ...]) -> None:
        own = self.center.shape
        last_axes = zip(reversed(own), reversed(shape))
        if self.per_offset and shape[-len(own) :] != own:
            raise UsageError(
                f"{key!r} has the shape {shape}, but its statistics are for each offset of a window, {own}; "
                "give whole windows, and cut them afterwards"
            )
        if len(shape) < len(own) or any(ours not in (1, theirs) for ours, theirs in last_axes):
            raise UsageError(
                f"{key!r} has the shape {shape}, which does not end in that of its statistics, {own}; "
                "take them from what the Normalizer will see, with samples.stats(key)"
            )


def _nearest_places(known: Array) -> Array:
    """Return, along the first axis, the last known place up to each, or else the first known one."""
    places = np.indices(known.shape)[0]
    earlier = np.maximum.accumulate(np.where(known, places, -1), axis=0)
    return np.where(earlier < 0, known.argmax(axis=0), earlier)
