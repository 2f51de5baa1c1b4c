"""The normaliser: a shift and a scale for each dimension, which can be undone and saved."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, NotFoundError, UsageError
from episodestore.fields.compare import names_conflict
from episodestore.fields.field import Field
from episodestore.io import files
from episodestore.sampling.entries import Entry, mask_of
from episodestore.sampling.padding import zero_padding
from episodestore.sampling.transforms import current_entry
from episodestore.stats.moments import Stats
from episodestore.wording import listing

_MODES = ("mean_std", "min_max", "quantile")
_PADS = ("edge", "zero")


class _Rule(NamedTuple):
    center: Array
    scale: Array
    pad: str
    names: tuple[str, ...] | None


class Normalizer:
    """Maps each key of `stats`, and its "next/<key>", to (value - center) / scale. It serves as a `transform`.

    `mode` is "mean_std", or "min_max" or "quantile", which map the range or the two `quantiles` to -1 and 1.
    Nothing is clipped, and a dimension that does not move is only shifted. Zero padding stays 0, and padding that
    repeats a step is normalised like it; `pad="zero"` makes that 0 too. `mode` and `pad` may be dicts by key.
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
        self._rules: dict[str, _Rule] = {}
        for key, found in stats.items():
            center, scale = _fit(found, modes[key], quantiles)
            self._rules[key] = _Rule(center=center, scale=scale, pad=pads[key], names=found.names)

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
        """Write it as JSON: each key's "center", "scale" and "pad", and its "names" if it has some."""
        keys = {key: _to_json(rule) for key, rule in self._rules.items()}
        with files.explained(f"write {os.fspath(path)}", "check the folder and the permissions"):
            Path(path).write_text(json.dumps(keys, indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Normalizer":
        """Read what `save` wrote. It needs no store."""
        loaded = cls.__new__(cls)
        try:
            loaded._rules = {key: _from_json(**rule) for key, rule in json.loads(Path(path).read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise FormatError(f"{os.fspath(path)} is not a file from Normalizer.save: {error}") from None
        return loaded

    def _mapped(self, batch: Mapping[str, Any], inverse: bool) -> dict[str, Any]:
        if not isinstance(batch, Mapping):
            raise UsageError(f"a Normalizer takes a dict such as {{'action': values}}, got {type(batch).__name__}")
        rules = {f"next/{key}": rule for key, rule in self._rules.items()} | self._rules
        if not (keys := [key for key in rules if key in batch]):
            raise NotFoundError(f"the Normalizer is for {listing(self._rules)}, but the keys are {listing(batch)}")
        return dict(batch) | {key: _map_key(batch, key, rules[key], inverse) for key in keys}


def _map_key(batch: Mapping[str, Any], key: str, rule: _Rule, inverse: bool) -> Any:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(batch[key], torch.Tensor)
    values = batch[key] if is_tensor else np.asarray(batch[key])
    entry = current_entry(batch, key)
    _check_names(key, rule, entry)
    _check_shape(key, rule, tuple(values.shape))
    result = (_of_tensor if is_tensor else _of_array)(values, rule.center, rule.scale, inverse)
    zeros = _zeros(dict(batch) | {key: values}, key, rule, entry)
    if zeros is not None and zeros.any():
        result[torch.from_numpy(zeros).to(result.device) if torch and is_tensor else zeros] = 0
    return result


def _check_names(key: str, rule: _Rule, entry: Entry | None) -> None:
    """Reordering would not do: `invert` has no source, so it would give the robot its actions in the wrong scales."""
    if entry is None or not entry.names or not rule.names or entry.names == rule.names:
        return
    ours, theirs = (Field([len(names)], "float32", names=names) for names in (rule.names, entry.names))
    if names_conflict(ours, theirs):
        raise UsageError(
            f"the statistics of {key!r} are in the order {listing(rule.names, 40)}, but these samples have "
            f"{listing(entry.names, 40)}; use the statistics of these samples, or line the sources up in a Mixture "
            "and give the Normalizer to that"
        )


def _check_shape(key: str, rule: _Rule, shape: tuple[int, ...]) -> None:
    own = rule.center.shape
    if len(shape) < len(own) or any(ours not in (1, theirs) for ours, theirs in zip(own[::-1], shape[::-1])):
        raise UsageError(
            f"{key!r} has the shape {shape}, which does not end in that of its statistics, {own}; "
            "take them from what the Normalizer will see, with samples.stats(key)"
        )


def _zeros(batch: dict[str, Any], key: str, rule: _Rule, entry: Entry | None) -> Array | None:
    """Return where the result is 0, over the key's first axes, or None if it has no padding."""
    values = batch[key]
    is_one_sample = getattr(batch.get("sample/step"), "ndim", None) == 0
    batch_axes = 0 if is_one_sample else 1
    outer_axes = values.ndim - rule.center.ndim
    # With two more axes beyond its statistics', it is one picture a sample: its height is no axis of steps.
    has_steps = outer_axes - batch_axes not in (-1, 0, 2)
    leading = entry.leading if entry else None
    mask = mask_of(batch, key, leading or (None if has_steps else 1))
    if mask is None:
        return None
    mask = mask if hasattr(mask, "shape") else np.asarray(mask)
    if tuple(mask.shape) != tuple(values.shape[: mask.ndim]):
        if rule.pad == "edge":
            return None  # A transform has reshaped the values, so the mask is no longer theirs.
        raise UsageError(f"'mask/{key}' does not cover the first axes of {key!r}; reshape the two alike")
    if rule.pad == "zero" or "sample/mask" in batch:
        return zero_padding(values, mask, "zero", None)
    step_axis = min(mask.ndim, outer_axes) - 1
    padding = entry.padding if entry else "unknown"
    return zero_padding(values, mask, padding, step_axis if step_axis >= batch_axes else None)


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


def _to_json(rule: _Rule) -> dict[str, Any]:
    saved = {"center": rule.center.tolist(), "scale": rule.scale.tolist(), "pad": rule.pad}
    return saved | {"names": rule.names} if rule.names else saved


def _from_json(center: Any, scale: Any, pad: str, names: list[str] | None = None) -> _Rule:
    center, scale = np.array([center, scale], np.float64)
    if pad not in _PADS or not (np.isfinite(center) & np.isfinite(scale) & (scale > 0)).all():
        raise ValueError(f"a center is finite, a scale is positive, and pad is one of {listing(_PADS)}")
    names_given = tuple(map(str, names)) if names else None
    return _Rule(center=np.asarray(center), scale=np.asarray(scale), pad=pad, names=names_given)
