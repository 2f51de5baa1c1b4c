"""Which indices each batch holds: a pure function of seed, epoch, batch number and rank.

A seed gives the same batches in every release, so the arithmetic here is fixed.
"""

import dataclasses
import functools
import math

import numpy as np

from episodestore.aliases import Array
from episodestore.hashing import bits_at, key_of
from episodestore.sampling.weights import Draw

ORDERS = ("shuffle", "sequential", "random")
#: Up to this size a permutation is stored whole, since a tiny grid would favour some orders.
_SMALL = 1 << 14
_ROUNDS = 3
#: The last parts of the keys of random draws and of the samples' luck, which set them apart from other keys.
_DRAWS = 1
_LUCK = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """One rank's batches among `size` samples. The fields are a Sampler's arguments; `kind` is its `order`."""

    size: int
    batch_size: int
    kind: str
    seed: int
    drop_last: bool
    num_batches: int | None
    #: Set for the kind "random" only, and not for a replay buffer.
    draw: Draw | None
    rank: int = 0
    world_size: int = 1

    @functools.cached_property
    def batches(self) -> int:
        """The number of batches in an epoch, which is the same on every rank."""
        if self.num_batches is not None:
            return self.num_batches
        full, rest = divmod(self.size, self.batch_size * self.world_size)
        return full + 1 if rest and not self.drop_last else full

    def indices(self, epoch: int, first: int, count: int = 1) -> tuple[Array, Array]:
        """Return the indices of `count` batches end to end, and which are not filler. The last batch may be short."""
        start = first * self.batch_size
        stop = (first + count) * self.batch_size
        if self.draw is not None:
            bits = bits_at(_key(self.seed, epoch, self.rank, _DRAWS), np.arange(start, stop))
            return self.draw(bits.reshape(count, -1)).reshape(-1), np.ones(stop - start, bool)

        # The ranks take turns through one order, so they differ by at most one real sample: the last.
        stop = min(stop, _divide_up(self.size, self.world_size))
        positions = np.arange(start * self.world_size + self.rank, stop * self.world_size, self.world_size)
        real = positions < self.size
        positions[-1] %= self.size
        if self.kind == "shuffle":
            positions = _permutation(self.size, self.seed, epoch).at(positions)
        return positions, real

    def generator(self, epoch: int, number: int) -> np.random.Generator:
        """Return what draws a batch from a replay buffer, which has no fixed indices."""
        return np.random.default_rng([self.seed, epoch, number, self.rank])

    def luck(self, epoch: int, first: int, samples: int) -> Array:
        """Return random bits for this many samples, from the start of batch `first` on."""
        start = first * self.batch_size
        return bits_at(_key(self.seed, epoch, self.rank, _LUCK), np.arange(start, start + samples))


class Permutation:
    """A random order of range(size) that can be read at any position, in memory of about sqrt(size).

    It is a Feistel network over a grid that just covers the range, with tables as its round functions: each round
    shifts every column up by its own amount, then flips bits of the column by row.
    """

    def __init__(self, size: int, key: np.uint64) -> None:
        self._size = size
        if size <= _SMALL:
            self._whole = np.argsort(bits_at(key, np.arange(size)))
            return
        self._column_bits = math.isqrt(size).bit_length()
        width = 1 << self._column_bits
        self._height = _divide_up(size, width)
        bits = bits_at(key, np.arange(_ROUNDS * (width + self._height))).reshape(_ROUNDS, -1)
        self._shifts = (bits[:, :width] % np.uint64(self._height)).astype(np.int64)
        self._flips = (bits[:, width:] % np.uint64(width)).astype(np.int64)

    def at(self, positions: Array) -> Array:
        """Return the values at these positions of the order."""
        if self._size <= _SMALL:
            return self._whole[positions]
        rows = positions >> self._column_bits
        columns = positions & ((1 << self._column_bits) - 1)
        unsigned_rows = rows.view(np.uint64)
        for shifts, flips in zip(self._shifts, self._flips):
            rows += shifts.take(columns, mode="clip")
            # Modulo the height, with no division: below it, the difference wraps around and is the larger.
            np.minimum(unsigned_rows, unsigned_rows - np.uint64(self._height), out=unsigned_rows)
            columns ^= flips.take(rows, mode="clip")
        values: Array = rows << self._column_bits | columns
        # The grid is a little larger than the range. A value beyond it walks on until it is inside.
        outside = np.flatnonzero(values >= self._size)
        if len(outside):
            values[outside] = self.at(values[outside])
        return values


@functools.lru_cache(maxsize=4)
def _permutation(size: int, seed: int, epoch: int) -> Permutation:
    return Permutation(size, key_of(seed, epoch))


_key = functools.lru_cache(maxsize=8)(key_of)


def _divide_up(total: int, part: int) -> int:
    return (total + part - 1) // part
