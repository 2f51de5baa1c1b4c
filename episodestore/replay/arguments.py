"""Checks of what a learner hands to a buffer: indices or errors that may be tensors."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers, untensored
from episodestore.errors import UsageError


def flat_floats(values: object, what: str) -> Array:
    try:
        return np.asarray(untensored(values)).astype(np.float64).reshape(-1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{what} must make an array of numbers: {error}") from None


def flat_integers(values: object, what: str) -> Array:
    return integers(untensored(values), what).reshape(-1)


def env_key(env: Any) -> Hashable:
    """A tensor hashes by identity, so as a key it would name another env at every call."""
    try:
        key: Hashable = env.item() if hasattr(env, "__array__") else env
        hash(key)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"env names one env, as a number or a string does; got {env!r:.60}") from None
    return key
