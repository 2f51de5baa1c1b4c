"""Lining up optional fields and streams with the anchors, by step or by a count of readings."""

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.offsets import rows_at
from episodestore.sampling.plan import Anchors, Blend, Plan, Read
from episodestore.storage.own_rows import NO_ROW, OwnRows
from episodestore.storage.snapshot import Snapshot


def lead_to_own_rows(plan: Plan, at: Anchors, snapshot: Snapshot) -> None:
    """Have each read of a field that may be missing, which a spec has planned by step, take that field's own rows."""
    for read in plan.reads.values():
        if read.present is None and read.field in snapshot.portioned:
            _lead(read, at["position"], snapshot.own(read.field))


def _lead(read: Read, positions: Array, own: OwnRows) -> None:
    if read.rows.ndim > 1:
        positions = positions[:, None]
    placed = own.at_steps(positions, read.rows)
    if read.blend is not None:
        lower = placed
        upper = own.at_steps(positions, read.blend.rows)
        weights = read.blend.weights
        placed = own.at_steps(positions, np.where(weights > 0.5, read.blend.rows, read.rows))
        has_both = (lower.present & upper.present).reshape(*weights.shape, -1).all(axis=-1)
        placed = placed._replace(rows=np.where(has_both, lower.rows, placed.rows))
        read.blend = Blend(rows=upper.rows, weights=np.where(has_both, weights, 0))
    read.rows = placed.rows
    read.present = placed.present
    read.broken = None


def read_by_count(name: str, own: OwnRows, at: Anchors, offsets: Array) -> Read:
    """Return the read of a stream's readings at these offsets from the latest at each anchor."""
    positions = at["position"]
    step_rows = at["start"] + at["step"]
    latest = own.latest(positions, step_rows)
    # The readings are an episode of their own, in which the latest is the anchor.
    among_readings = {
        "start": own.portions.start.take(positions),
        "length": own.portions.length.take(positions),
        "step": latest,
    }
    flat = offsets.reshape(-1)
    rows, real, broken = rows_at(among_readings, flat, observation=False)
    unheard = np.flatnonzero(latest < 0)
    if len(unheard):
        has_nothing = (flat <= 0) | (among_readings["length"][unheard, None] == 0)
        rows[unheard] = np.where(has_nothing, NO_ROW, rows[unheard])
        real[unheard] &= ~has_nothing
    present = real.copy()
    stale = np.flatnonzero(~own.flags(step_rows))
    if len(stale):
        present[stale] &= flat > 0
    if offsets.ndim == 0:
        return Read(name, rows[:, 0], real[:, 0], present=present[:, 0])
    return Read(name, rows, real, broken, present=present)
