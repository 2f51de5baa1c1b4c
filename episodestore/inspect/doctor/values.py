"""The checks of plain values.

- `not-finite` (error): NaN or infinity in any field, final observations and per-episode values and all of a stream's
  readings included. It is mended by cutting.
- `constant` (note): dimensions of a signal that have one value in all episodes. If that is a whole observation, it is
  mended by `field drop`.
"""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, row_bytes
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, DropField, Finding
from episodestore.inspect.doctor.parts import Part
from episodestore.inspect.series import label, rows_per_block
from episodestore.storage.selection import Selection

_MOST_NAMED = 4


def in_dimension(field: Field, dimension: int) -> str:
    """Return such as " in [elbow]" for a message, or nothing for a plain number."""
    return f" in [{label(field, dimension)}]" if field.shape or field.names else ""


def not_finite(given: DoctorInput) -> Iterator[Finding]:
    for name, field in given.signature.items():
        if field.dtype.kind not in "fc" or not row_bytes(field):
            continue
        if field.per_episode:
            yield from _not_finite_per_episode(given.episodes, name)
        else:
            for part in given.parts_of(name, with_finals=True):
                yield from _not_finite_steps(part, name)


def _not_finite_steps(part: Part, name: str) -> Iterator[Finding]:
    def describe(place: int) -> str:
        return _first_not_finite(part.signature[name], part.read(name, np.array([place])))

    marked = part.verdicts(name, lambda span: _has_not_finite(part.read(name, span)))
    return part.findings("not-finite", name, marked, describe)


def _not_finite_per_episode(episodes: Selection, name: str) -> Iterator[Finding]:
    field = episodes.signature[name]
    count = rows_per_block(row_bytes(field))
    for start in range(0, len(episodes), count):
        positions = np.arange(start, min(start + count, len(episodes)))
        values = episodes.snapshot.gather(name, episodes.rows(name, positions, np.zeros_like(positions)))
        for at in np.flatnonzero(_has_not_finite(values)).tolist():
            message = _first_not_finite(field, values[at : at + 1])
            yield Finding("not-finite", message, episode=episodes.record(start + at).id, field=name, remedy=Delete())


def _has_not_finite(values: Array) -> Array:
    """Say for each row whether it holds NaN or infinity."""
    return np.asarray(~np.isfinite(values).reshape(len(values), -1).all(axis=1))


def _first_not_finite(field: Field, value: Array) -> str:
    dimension = int(np.isfinite(value).argmin())
    what = "NaN" if np.isnan(value.flat[dimension]) else "infinity"
    return what + in_dimension(field, dimension)


def constant(given: DoctorInput) -> Iterator[Finding]:
    if given.num_steps < given.shortest_pause:
        return
    for name in given.signals:
        field = given.signature[name]
        low, high, count = _extremes(given, name)
        if count < given.shortest_pause:
            continue
        still = np.flatnonzero(low == high).tolist()
        if len(still) == len(low):
            message = f"is always {low[0]:.6g}" if (low == low[0]).all() else "never changes"
            is_dead_sensor = field.observation and given.states != [name]
            yield Finding("constant", message, field=name, remedy=DropField() if is_dead_sensor else None)
        elif still:
            shown = [f"[{label(field, dimension)}] = {low[dimension]:.4g}" for dimension in still[:_MOST_NAMED]]
            if len(still) > _MOST_NAMED:
                shown.append("...")
            yield Finding("constant", f"{len(still):,} of {len(low):,} dimensions: {', '.join(shown)}", field=name)


def _extremes(given: DoctorInput, name: str) -> tuple[Array, Array, int]:
    """Return each dimension's lowest and highest value, and the number read. It reads only until all have moved."""
    count = 0
    low = np.array(np.nan)
    high = np.array(np.nan)
    for part in given.parts_of(name, with_finals=True):
        for span in part.spans(name):
            values = part.numbers(name, span)
            low = np.fmin(low, np.fmin.reduce(values))
            high = np.fmax(high, np.fmax.reduce(values))
            count += len(values)
            if (low < high).all():
                return low, high, count
    return low, high, count
