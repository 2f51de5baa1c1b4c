"""Copying rows out of mapped memory, which is all the work of reading a raw field.

`gather_kernel.c` does it faster, if there was a compiler when the package was installed.
"""

import importlib.util

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers

HAS_KERNEL = importlib.util.find_spec("episodestore.arrays.gather_kernel") is not None
if HAS_KERNEL:
    from episodestore.arrays import gather_kernel


def take(source: Array, rows: Array, out: Array) -> Array:
    """Copy these rows of `source` into `out`, and return it. The caller has checked that they exist."""
    if not HAS_KERNEL:
        return source.take(rows, 0, out, "clip")  # "clip" spares NumPy a buffered copy and a check.
    gather_kernel.take_runs(source, source.nbytes // len(source), np.ascontiguousarray(rows, np.int64), out)
    return out


def take_runs(source: Array, firsts: Array, count: int) -> Array:
    """Return `count` consecutive rows from each first one, shaped [len(firsts), count, ...], with one copy a run.

    `source` is C-contiguous and has at least `count` rows. A run that would leave it is moved inside it.
    """
    row_bytes = source.nbytes // len(source)
    shape = (len(firsts), count, *source.shape[1:])
    if HAS_KERNEL:
        return take(source, firsts, buffers.empty(shape, source.dtype))
    # Each item of this view is a whole run, and overlaps the next.
    runs = np.ndarray(len(source) - count + 1, f"V{count * row_bytes}", source, strides=(row_bytes,))
    taken: Array = runs[np.minimum(np.maximum(firsts, 0), len(runs) - 1)]
    return taken.view(source.dtype).reshape(shape)
