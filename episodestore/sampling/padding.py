"""Which of a key's padding is zeros, and which repeats a real step."""

import math
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.entries import Padding


def zero_padding(values: Any, mask: Any, padding: Padding, step_axis: int | None) -> Array:
    """Return, in the mask's shape, where the values are zero padding. Both may be torch tensors.

    Where the samples do not say how they pad, the values tell. `step_axis` is the mask's axis of steps, if it has one.
    """
    real = _on_host(mask)
    if padding == "edge" or real.all():
        return np.zeros(real.shape, bool)
    if padding == "zero":
        return np.asarray(~real)
    width = math.prod(values.shape[real.ndim :])
    blank = _on_host((values == 0).reshape((*real.shape, width)).all(-1))
    zeros = np.asarray(blank & ~real)
    if padding == "ragged edge" or step_axis is None or not zeros.any():
        return zeros
    return zeros & ~_repeats_blank_step(blank, real, step_axis)


def _repeats_blank_step(blank: Array, real: Array, step_axis: int) -> Array:
    """Say where padding lies beside a real step that is itself all zeros, and so is taken to repeat it."""
    shape = (-1, real.shape[step_axis], math.prod(real.shape[step_axis + 1 :]))
    real_values = real.reshape(shape)
    real_steps = np.asarray(real_values.any(axis=2))
    blank_steps = np.asarray(blank.reshape(shape).all(axis=2))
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


def _on_host(flags: Any) -> Array:
    return np.asarray(flags.cpu() if hasattr(flags, "cpu") else flags, bool)
