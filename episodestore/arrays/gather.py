"""Copying rows out of mapped memory, which is all the work of reading a raw field.

These two functions know nothing of stores, so they are the place for a compiled kernel.
"""

import numpy as np

from episodestore.aliases import Array


def take(source: Array, rows: Array, out: Array) -> Array:
    """Copy these rows of `source` into `out`, and return it. The caller has checked that they exist."""
    return source.take(rows, 0, out, "clip")  # "clip" spares NumPy a buffered copy and a check.


def take_runs(source: Array, firsts: Array, count: int) -> Array:
    """Return `count` consecutive rows from each first one, shaped [len(firsts), count, ...], with one copy a run.

    `source` is C-contiguous and has at least `count` rows. A run that would leave it is moved inside it.
    """
    row_bytes = source.nbytes // len(source)
    # Each item of this view is a whole run, and overlaps the next.
    runs = np.ndarray(len(source) - count + 1, f"V{count * row_bytes}", source, strides=(row_bytes,))
    taken: Array = runs[np.minimum(np.maximum(firsts, 0), len(runs) - 1)]
    return taken.view(source.dtype).reshape(len(firsts), count, *source.shape[1:])
