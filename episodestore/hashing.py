"""Stateless random bits. Splits, orders and record checks rest on these exact values, so they never change."""

import numpy as np

from episodestore.aliases import Array

#: The step between a stream's states: 2**64 over the golden ratio, as in SplitMix64.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(bits: Array) -> Array:
    """Scramble a uint64 array in place with SplitMix64's finaliser, a bijection, and return it."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def key_of(*seeds: int) -> np.uint64:
    """Mix seeds into one key."""
    return np.uint64(np.random.SeedSequence(seeds).generate_state(1, np.uint64)[0])


def bits_at(key: np.uint64, counters: Array) -> Array:
    """Return the values at these positions of the key's stream."""
    bits = counters.astype(np.uint64)
    bits *= GOLDEN
    bits += key
    return mix(bits)


def below(bits: Array, bound: float | Array) -> Array:
    """Turn random bits into floats that are uniform in [0, bound)."""
    # A float64 holds the top 52 bits exactly, and NumPy converts signed numbers faster.
    floats: Array = (bits >> np.uint64(12)).view(np.int64) * (bound * 2.0**-52)
    return floats
