"""Which indices each batch holds: a pure function of seed, epoch, batch number and rank."""

import dataclasses
import functools
import math

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import bits_at, key_of
from episodestore.sampling.weights import Draw

_SMALL = 1 << 14
_ROUNDS = 3


class Permutation:
    """A random order of range(size) that can be read at any position, in memory of about sqrt(size).

    It is a Feistel network over a grid that just covers the range, with tables as its round functions.
    """

    def __init__(self, size: int, key: np.uint64) -> None:
        self._size = size
        if size <= _SMALL:  # A tiny grid would favour some orders.
            self._whole = np.argsort(bits_at(key, np.arange(size)))
            return
        self._bits = math.isqrt(size).bit_length()
        width = 1 << self._bits
        self._height = -(-size // width)
        bits = bits_at(key, np.arange(_ROUNDS * (width + self._height))).reshape(_ROUNDS, -1)
        self._shifts = (bits[:, :width] % np.uint64(self._height)).astype(np.int64)
        self._flips = (bits[:, width:] % np.uint64(width)).astype(np.int64)

    def at(self, positions: Array) -> Array:
        if self._size <= _SMALL:
            return self._whole[positions]
        rows, columns = positions >> self._bits, positions & ((1 << self._bits) - 1)
        unsigned = rows.view(np.uint64)
        for shifts, flips in zip(self._shifts, self._flips):
            rows += shifts.take(columns, mode="clip")
            np.minimum(unsigned, unsigned - np.uint64(self._height), out=unsigned)  # Modulo the height.
            columns ^= flips.take(rows, mode="clip")
        values: Array = rows << self._bits | columns
        if len(outside := np.flatnonzero(values >= self._size)):
            values[outside] = self.at(values[outside])
        return values


@functools.lru_cache(maxsize=4)
def _permutation(size: int, seed: int, epoch: int) -> Permutation:
    return Permutation(size, key_of(seed, epoch))


_key = functools.lru_cache(maxsize=8)(key_of)


@dataclasses.dataclass(frozen=True)
class Order:
    size: int
    batch_size: int
    kind: str
    seed: int
    rank: int
    world_size: int
    batches: int
    draw: Draw | None

    def indices(self, epoch: int, first: int, count: int) -> tuple[Array, Array]:
        """Return the indices of `count` batches end to end, and which are not filler. The last may be short."""
        start, stop = first * self.batch_size, (first + count) * self.batch_size
        if self.draw is not None:
            bits = bits_at(_key(self.seed, epoch, self.rank, 1), np.arange(start, stop))
            return self.draw(bits.reshape(count, -1)).reshape(-1), np.ones(stop - start, bool)
        # The ranks take turns through one order, so they differ by at most one real sample.
        stop = min(stop, -(-self.size // self.world_size))
        positions = np.arange(start * self.world_size + self.rank, stop * self.world_size, self.world_size)
        real = positions < self.size
        positions[-1] %= self.size
        if self.kind == "shuffle":
            positions = _permutation(self.size, self.seed, epoch).at(positions)
        return positions, real
