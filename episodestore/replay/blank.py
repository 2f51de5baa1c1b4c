"""A sample of zeros, which tells a batch's keys and shapes while a buffer is still empty."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import memory_dtype
from episodestore.fields.signature import Signature
from episodestore.sampling.index import Located
from episodestore.sampling.limits import MOST_STEPS


def blank_anchor() -> Located:
    """Return the last step of an open episode, in which a block of any length goes on from its first."""
    numbers = {name: np.zeros(1, np.int64) for name in ("id", "start", "slot", "task", "follower")}
    flags = {name: np.zeros(1, bool) for name in ("terminated", "truncated", "cut", "is_rest")}
    columns = numbers | flags | {"length": np.array([MOST_STEPS]), "final": np.ones(1, bool), "open": np.ones(1, bool)}
    return Located(columns, np.zeros(1, np.int64), np.array([MOST_STEPS - 1]))


class BlankRows:
    """A `RowSource` of zeros and empty texts."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def gather(self, name: str, rows: Array) -> Array:
        field = self.signature[name]
        dtype = memory_dtype(field)
        return np.full(rows.shape + field.shape, "" if dtype.hasobject else 0, dtype)

    def row_mask(self, name: str, rows: Array) -> Array:
        return np.ones((*rows.shape, self.signature[name].shape[0]), bool)
