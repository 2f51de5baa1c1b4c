"""Many ranges of numbers as one array."""

import numpy as np

from episodestore.aliases import Array


def ranges(starts: Array, counts: Array, stride: int = 1) -> Array:
    """Return `counts[i]` numbers from each `starts[i]` on, end to end."""
    if len(starts) == 1:  # The usual case with one env, in a fifth of the time.
        start = starts.item()
        return np.arange(start, start + counts.item() * stride, stride)
    before = counts.cumsum() - counts
    numbers: Array = np.arange(0, counts.sum() * stride, stride)
    numbers += (starts - before * stride).repeat(counts)
    return numbers
