"""For how many steps nothing moves at each end of an episode. The doctor, the scores and `trim --idle` share this.

A first look, at all steps, finds where no state or action moves by 0.5% of its range. What is missing or stale says
nothing, and nor does a slow stream between its readings. `stirring` then looks closely at what lasts for a pause.
"""

import functools
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import has_value, real_entries
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.parts import Part
from episodestore.inspect.doctor.stirring import OF_CHANGE, OF_WIDTH, still_steps, watched_fields


class IdleEnds(NamedTuple):
    """Steps for each episode, as floats. Less than a pause is 0, and an episode with no state or action has NaN."""

    at_start: Array
    at_end: Array


def never_moves(at_start: float, at_end: float, length: int) -> bool:
    return max(at_start, at_end) == length or at_start + at_end > length


def idle_ends(given: DoctorInput) -> IdleEnds:
    if not given.movers:
        return IdleEnds(*np.full((2, len(given.episodes)), np.nan))
    limits = given.motion_limits(given.movers, of_width=OF_WIDTH, of_change=OF_CHANGE)
    ends = np.concatenate([_at_first_sight(given, part, limits) for part in given.parts()], axis=1)
    ends[ends < given.pauses] = 0
    names = watched_fields(given)
    for position in np.flatnonzero(ends.sum(axis=0) > 0).tolist():
        _look_closely(given, position, names, ends[:, position])
    return IdleEnds(*ends)


def _at_first_sight(given: DoctorInput, part: Part, limits: dict[str, Array]) -> Array:
    """Return two rows: for each episode, the steps from its start, and its end, to the nearest one that differs."""
    is_watched = _is_watched(part, given.states or given.movers)
    like_first = is_watched & _is_like_edge(given, part, limits, at_start=True)
    like_last = is_watched & _is_like_edge(given, part, limits, at_start=False)
    length = part.lengths[part.episode]
    at_start = np.minimum.reduceat(np.where(like_first, length, part.step), part.firsts)
    at_end = np.minimum.reduceat(np.where(like_last, length, length - 1 - part.step), part.firsts)
    has_any = np.any([has_value(part.episodes.snapshot, name, part.rows) for name in limits], axis=0)
    return np.where(np.logical_or.reduceat(has_any, part.firsts), [at_start, at_end], np.nan)


def _look_closely(given: DoctorInput, position: int, names: list[str], ends: Array) -> None:
    """Shorten an episode's two ends, in place, to where none of these fields stirs."""
    episode = given.episodes.subset(np.array([position]))
    pauses = given.pauses[position : position + 1]
    for name in names:
        if not ends.any():
            return
        part = Part.of_field(episode, pauses, name, with_finals=True)
        for end in np.flatnonzero(ends).tolist():
            still = still_steps(given, part, name, int(ends[end]), at_start=end == 0)
            ends[end] = still if still >= pauses[0] else 0


def _is_watched(part: Part, names: list[str]) -> Array:
    """Say for each place whether it is outside every stretch of half a pause in which these fields bring no news."""
    snapshot = part.episodes.snapshot
    has_news = np.zeros(len(part.rows), bool)
    for name in names:
        is_new = has_value(snapshot, name, part.rows)
        if part.signature[name].stream:
            is_new &= np.diff(snapshot.placed(name, part.rows).rows, prepend=-1) != 0
        has_news |= is_new
    is_watched = np.ones(len(part.rows), bool)
    for run in part.runs(~has_news):
        is_watched[run] = 2 * (run.stop - run.start) < part.pauses[part.episode[run.start]]
    return is_watched


def _is_like_edge(given: DoctorInput, part: Part, limits: dict[str, Array], *, at_start: bool) -> Array:
    """Say for each place whether all that it has is as it first, or last, is in its episode."""

    def is_near(name: str, edges: Array, span: slice) -> Array:
        distance = part.numbers(name, span)
        real = real_entries(part.episodes.snapshot, name, part.rows[span])
        moved = np.zeros(len(distance), bool)
        if given.states:  # With no state to go by, a steady action may be a steady speed: only zero is rest.
            own_edges = edges[part.episode[span]]
            distance -= part.numbers(name, own_edges)
            if part.signature[name].optional == "entries":  # An entry that the edge lacks may have been anywhere.
                moved |= (real & ~real_entries(part.episodes.snapshot, name, part.rows[own_edges])).any(axis=1)
        moved |= (np.abs(distance) > limits[name]).any(axis=1)
        unknown = np.isnan(distance).all(axis=1) & real.any(axis=1)
        return np.asarray(~moved & ~unknown)

    alike = np.ones(len(part.rows), bool)
    for name in limits:
        alike &= part.verdicts(name, functools.partial(is_near, name, _edges(part, name, at_start=at_start)))
    return alike


def _edges(part: Part, name: str, *, at_start: bool) -> Array:
    """Return each episode's first or last place with a value. Without any, it is the one at the other end."""
    is_real = has_value(part.episodes.snapshot, name, part.rows)
    if at_start:
        steps = np.minimum.reduceat(np.where(is_real, part.step, part.lengths[part.episode] - 1), part.firsts)
    else:
        steps = np.maximum.reduceat(np.where(is_real, part.step, 0), part.firsts)
    return np.asarray(part.firsts + steps)
