"""The normaliser: a shift and a scale for each dimension, which can be undone and saved."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, NotFoundError, UsageError
from episodestore.io import files
from episodestore.sampling.entries import mask_of
from episodestore.stats.moments import Stats
from episodestore.wording import listing

_MODES = ("mean_std", "min_max", "quantile")
_PADS = ("edge", "zero")


class Normalizer:
    """Maps each key of `stats`, and its "next/<key>", to (value - center) / scale. It serves as a `transform`.

    `mode` is "mean_std", or "min_max" or "quantile", which map the range or the two `quantiles` to -1 and 1.
    Nothing is clipped, and a dimension that does not move is only shifted. With `pad="edge"` padding is
    normalised like the steps that it repeats; with "zero", and in Sequences, all that is masked out is 0.
    `mode` and `pad` may be dicts by key.
    """

    def __init__(
        self,
        stats: Mapping[str, Stats],
        *,
        mode: str | Mapping[str, str] = "mean_std",
        quantiles: tuple[float, float] = (0.01, 0.99),
        pad: str | Mapping[str, str] = "edge",
    ) -> None:
        if not isinstance(stats, Mapping) or not stats or not all(isinstance(s, Stats) for s in stats.values()):
            raise UsageError(
                f"a Normalizer takes a dict such as {{'action': store.stats('action')}}, got {stats!r:.60}"
            )
        modes, pads = _by_key(mode, list(stats), _MODES, "mode"), _by_key(pad, list(stats), _PADS, "pad")
        if np.shape(quantiles) != (2,) or not quantiles[0] < quantiles[1]:
            raise UsageError(f"quantiles are a lower and a higher one, such as (0.01, 0.99); got {quantiles!r:.60}")
        self._rules = {key: (*_fit(stats[key], modes[key], quantiles), pads[key]) for key in stats}

    def __repr__(self) -> str:
        return f"<Normalizer of {listing(self._rules)}>"

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return a new dict in which its keys are normalised, as float32 unless they were float64.

        Values are arrays or torch tensors with any leading axes. They are not changed.
        """
        return self._mapped(batch, inverse=False)

    def invert(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return a new dict in which its keys are back in the data's units, as floats."""
        return self._mapped(batch, inverse=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON: each key's "center", "scale" and "pad"."""
        keys = {
            key: {"center": c.tolist(), "scale": s.tolist(), "pad": pad} for key, (c, s, pad) in self._rules.items()
        }
        with files.explained(f"write {os.fspath(path)}", "check the folder and the permissions"):
            Path(path).write_text(json.dumps(keys, indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Normalizer":
        """Read what `save` wrote. It needs no store."""
        loaded = cls.__new__(cls)
        try:
            loaded._rules = {key: _rule(**rule) for key, rule in json.loads(Path(path).read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise FormatError(f"{os.fspath(path)} is not a file from Normalizer.save: {error}") from None
        return loaded

    def _mapped(self, batch: Mapping[str, Any], inverse: bool) -> dict[str, Any]:
        if not isinstance(batch, Mapping):
            raise UsageError(f"a Normalizer takes a dict such as {{'action': values}}, got {type(batch).__name__}")
        rules = {f"next/{key}": rule for key, rule in self._rules.items()} | self._rules
        if not (keys := [key for key in rules if key in batch]):
            raise NotFoundError(f"the Normalizer is for {listing(self._rules)}, but the keys are {listing(batch)}")
        result, torch = dict(batch), sys.modules.get("torch")
        for key in keys:
            center, scale, pad = rules[key]
            tensor = torch is not None and isinstance(batch[key], torch.Tensor)
            values = batch[key] if tensor else np.asarray(batch[key])
            shape = tuple(values.shape)
            if len(shape) < center.ndim or any(a not in (1, b) for a, b in zip(center.shape[::-1], shape[::-1])):
                raise UsageError(
                    f"{key!r} has the shape {shape}, which does not end in that of its statistics, {center.shape}; "
                    "take them from what the Normalizer will see, with samples.stats(key)"
                )
            values = result[key] = (_of_tensor if tensor else _of_array)(values, center, scale, inverse)
            if pad == "zero" or "sample/mask" in batch:
                # With three axes beyond its statistics', it is one picture a sample: its height is no axis of steps.
                mask = mask_of(result, key, 1 if len(shape) - center.ndim in (0, 1, 3) else None)
                if mask is not None:
                    values[~mask] = 0
        return result


def _of_array(values: Array, center: Array, scale: Array, inverse: bool) -> Array:
    # Rounding a center to float32 would lose a small spread on a large offset. Pixels cannot have that.
    working: Any = np.float32 if values.itemsize == 1 else np.float64
    if center.ndim == 1 and values.ndim > 2:  # NumPy is slow along a short last axis, such as channels.
        center, scale = (np.broadcast_to(part, values.shape[-2:]) for part in (center, scale))
    center, scale, result = center.astype(working, "C"), scale.astype(working, "C"), values.astype(working)
    if inverse:
        result *= scale
        result += center
    else:
        result -= center
        result /= scale
    return result.astype(np.float64 if values.dtype == np.float64 else np.float32, copy=False)


def _of_tensor(values: Any, center: Array, scale: Array, inverse: bool) -> Any:
    values = values if values.is_floating_point() and values.element_size() == 8 else values.float()
    shift, factor = values.new_tensor(center), values.new_tensor(scale)
    return values * factor + shift if inverse else (values - shift) / factor


def _by_key(given: str | Mapping[str, str], keys: list[str], choices: tuple[str, ...], what: str) -> dict[str, str]:
    named = dict(given) if isinstance(given, Mapping) else dict.fromkeys(keys, given)
    if unknown := [key for key in named if key not in keys]:
        raise UsageError(f"{what} names {listing(unknown)}, but there are statistics for {listing(keys)}")
    if wrong := [choice for choice in named.values() if choice not in choices]:
        raise UsageError(f"{what} must be one of {listing(choices)}, got {wrong[0]!r}")
    return dict.fromkeys(keys, choices[0]) | named


def _fit(stats: Stats, mode: str, quantiles: tuple[float, float]) -> tuple[Array, Array]:
    center, scale = stats.mean, stats.std
    if mode != "mean_std":
        low, high = stats.quantile(quantiles) if mode == "quantile" else (stats.min, stats.max)
        # A dimension that seldom moves, such as a gripper, may have equal quantiles.
        low, high = np.where(low < high, (low, high), (stats.min, stats.max))
        center, scale = low / 2 + high / 2, high / 2 - low / 2
    # Scaling rounding noise up to 1 would make the first real movement enormous.
    moves = (scale > np.clip(1e-6 * np.abs(center), 1e-12, 1e-6)) & np.isfinite(scale)
    return np.where(np.isfinite(center), center, 0.0), np.where(moves, scale, 1.0)


def _rule(center: Any, scale: Any, pad: str) -> tuple[Array, Array, str]:
    center, scale = np.array([center, scale], np.float64)
    if pad not in _PADS or not (np.isfinite(center) & np.isfinite(scale) & (scale > 0)).all():
        raise ValueError(f"a center is finite, a scale is positive, and pad is one of {listing(_PADS)}")
    return np.asarray(center), np.asarray(scale), pad
