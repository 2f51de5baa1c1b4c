"""Reading a weight for each sample from a field, for `ByField`."""

from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import describe, may_be_missing
from episodestore.fields.signature import lookup
from episodestore.sampling.plan import Anchors
from episodestore.sampling.weights import ByField
from episodestore.storage.selection import Selection

_SAMPLES_AT_ONCE = 1 << 18


def weights_at(selection: Selection, size: int, locate: Callable[[Array], Anchors], by: ByField) -> Array:
    """Return the field's values at the anchors of all `size` samples, as floats that are finite and not negative."""
    field = lookup(selection.signature, by.name)
    if field.shape not in ((), (1,)) or field.dtype.kind not in "biuf" or field.ragged:
        raise UsageError(f"a weight must be one number a step, but {by.name!r} is {describe(field)}")
    weights = np.empty(size)
    for first in range(0, size, _SAMPLES_AT_ONCE):
        block = weights[first : first + _SAMPLES_AT_ONCE]
        at = locate(np.arange(first, first + len(block)))
        rows = at["slot"] if field.per_episode else at["start"] + at["step"]
        if may_be_missing(field):
            block[:] = _filled_in(selection, at, rows, by)
        else:
            block[:] = selection.snapshot.gather(by.name, rows).reshape(-1)
        wrong = np.flatnonzero(~np.isfinite(block) | (block < 0))
        if len(wrong):
            place = _place(at, wrong[0])
            raise UsageError(f"weights must be finite and not negative, but {by.name!r} is {block[wrong[0]]} {place}")
    return weights


def _filled_in(selection: Selection, at: Anchors, rows: Array, by: ByField) -> Array:
    own = selection.snapshot.own(by.name)
    placed = own.at_steps(at["position"], rows)
    values = own.take(placed.rows).reshape(-1).astype(np.float64)
    lacking = np.flatnonzero(~placed.present)
    if len(lacking) and by.missing is None:
        raise UsageError(
            f"{by.name!r} has no value {_place(at, lacking[0])}; "
            f"say what such steps weigh, as in es.ByField({by.name!r}, missing=0)"
        )
    values[lacking] = by.missing
    return values


def _place(at: Anchors, sample: int) -> str:
    return f"at step {at['step'][sample]} of episode {at['id'][sample]}"
