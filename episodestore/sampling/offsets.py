"""The rows at fixed offsets from each anchor, held inside the anchor's episode."""

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.plan import Anchors

#: The `rows`, `real` and `broken` of a `Read`. It is a plain tuple, since every batch makes several.
OffsetRows = tuple[Array, Array, Array | None]


def rows_at(at: Anchors, offsets: Array, *, observation: bool) -> OffsetRows:
    """Return the rows at one offset or a flat array of them. Outside the episode, its nearest row stands in.

    For an `observation`, the final one counts as a row of the episode.
    """
    start = at["start"]
    step = at["step"]
    last = at["length"] - 1
    if observation:
        last += at["final"]
    if offsets.ndim == 0:
        wanted = step + offsets
        held = np.minimum(np.maximum(wanted, 0), last)
        return start + held, held == wanted, None

    # Most windows lie inside their episode, so only those at an edge are clamped.
    listed = offsets.tolist()
    at_edge = ((step < -min(listed)) | (step + max(listed) > last)).nonzero()[0]
    is_consecutive = listed == list(range(listed[0], listed[0] + len(listed)))
    mostly_runs = is_consecutive and 2 * len(at_edge) < len(step)
    # Of runs, mostly the first column is read, and NumPy fills long columns faster than short rows.
    rows = (offsets[:, None] + (start + step)).T if mostly_runs else (start + step)[:, None] + offsets
    real = np.ones(rows.shape, bool)
    wanted = step[at_edge, None] + offsets
    held = np.minimum(np.maximum(wanted, 0), last[at_edge, None])
    rows[at_edge] = start[at_edge, None] + held
    real[at_edge] = held == wanted
    return rows, real, at_edge if mostly_runs else None
