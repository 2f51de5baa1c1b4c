"""Which of a key's padding is zeros, which a Normalizer leaves at 0, and which repeats a real step."""

import math
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.sampling.entries import Entry, mask_of
from episodestore.sampling.scaling import Scaling, Values


def zero_places(
    batch: Mapping[str, Values], key: str, values: Values, scaling: Scaling, entry: Entry | None
) -> Array | None:
    """Return where a key's result is 0, over its first axes, or None if nowhere. `values` is it as array or tensor."""
    is_sequence = "sample/mask" in batch
    all_padding_is_zero = is_sequence or scaling.pad == "zero"
    if not all_padding_is_zero and entry is not None and entry.padding == "edge":
        return None
    if not is_sequence and f"mask/{key}" not in batch:
        return None

    is_one_sample = getattr(batch.get("sample/step"), "ndim", None) == 0
    batch_axes = 0 if is_one_sample else 1
    outer_axes = values.ndim - scaling.center.ndim + scaling.per_offset  # Those before the dimensions of one step.
    leading = _guessed_leading(outer_axes - batch_axes) if entry is None else entry.leading
    mask = mask_of({**batch, key: values}, key, leading)
    if mask is None:
        return None
    real = _on_host(mask)
    if real.shape != tuple(values.shape[: real.ndim]):
        if scaling.pad == "edge":
            return None  # A transform has reshaped the values, so the mask is not theirs.
        raise UsageError(f"'mask/{key}' does not cover the first axes of {key!r}; reshape the two alike")

    padding = "unknown" if entry is None else entry.padding
    if all_padding_is_zero or padding == "zero":
        return np.asarray(~real)
    step_axis = min(real.ndim, outer_axes) - 1
    may_repeat_zeros = padding != "edge or zero" and step_axis >= batch_axes
    return _told_by_values(values, real, step_axis if may_repeat_zeros else None)


def _guessed_leading(axes: int) -> int | None:
    """Return 1 for a key with no axis of steps, given how many axes a sample has beyond its statistics'."""
    is_one_picture = axes == 2  # Its height is no axis of steps.
    return 1 if axes in (-1, 0) or is_one_picture else None


def _told_by_values(values: Values, real: Array, step_axis: int | None) -> Array | None:
    """Return the padding that holds zeros. With a `step_axis`, leave out what repeats a real step of zeros."""
    if real.all():
        return None
    width = math.prod(values.shape[real.ndim :])
    blank = _on_host((values == 0).reshape((*real.shape, width)).all(-1))
    zeros = np.asarray(blank & ~real)
    if step_axis is None or not zeros.any():
        return zeros
    return zeros & ~_repeats_blank_step(blank, real, step_axis)


def _repeats_blank_step(blank: Array, real: Array, step_axis: int) -> Array:
    """Say where padding lies beside a real step that is itself all zeros, and so is taken to repeat it."""
    by_step = (-1, real.shape[step_axis], math.prod(real.shape[step_axis + 1 :]))
    real_values = real.reshape(by_step)
    real_steps = np.asarray(real_values.any(axis=2))
    blank_steps = np.asarray(blank.reshape(by_step).all(axis=2))
    if not blank_steps[real_steps].any():
        return np.zeros(real.shape, bool)

    # The step that padding would repeat is the last real one before it, or else the first real one.
    steps = np.arange(real_steps.shape[1])
    nearest = np.maximum.accumulate(np.where(real_steps, steps, -1), axis=1)
    nearest = np.where(nearest < 0, real_steps.argmax(axis=1, keepdims=True), nearest)
    beside_blank = np.take_along_axis(blank_steps, nearest, axis=1)
    padded_steps = ~real_steps & real_steps.any(axis=1, keepdims=True)
    if blank_steps[padded_steps].all() and not beside_blank[padded_steps].all():
        return np.zeros(real.shape, bool)  # Other samples show that this key is padded with zeros.
    # A dimension that a mixture added is never real, and so never repeated.
    repeats = beside_blank[..., None] & real_values.any(axis=1, keepdims=True)
    return np.asarray(repeats.reshape(real.shape))


def _on_host(flags: Values) -> Array:
    return np.asarray(flags.cpu() if hasattr(flags, "cpu") else flags, bool)
