"""The check for a robot that stands still.

- `idle` (warning): a start or an end, of at least a pause and a twelfth of the episode, in which no state or action
  moves by 0.5% of its range. It is mended by `trim`, unless that cuts off the episode's highest reward, or by `delete`
  if nothing ever moves. What is missing or stale says nothing, and nor does a slow stream between its readings.
"""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import has_value, real_entries
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, Finding, Steps, Trim
from episodestore.inspect.doctor.parts import Part, numbers_at
from episodestore.storage.table import TERMINATED, Record
from episodestore.wording import counted

#: An idle stretch is at least one in so many of its episode's steps.
_ONE_IN = 12


def idle(given: DoctorInput) -> Iterator[Finding]:
    names = given.states + [name for name in given.actions if name in given.signals]
    if not names:
        return
    limits = given.motion_limits(names, of_width=1 / 200, of_change=1 / 2)
    for part in given.parts():
        is_watched = _is_watched(part, given.states or names)
        like_first = is_watched & _is_like_edge(given, part, limits, at_start=True)
        like_last = is_watched & _is_like_edge(given, part, limits, at_start=False)
        length = part.lengths[part.episode]
        # For each episode, the number of steps from its edge to the nearest one that differs.
        at_start = np.minimum.reduceat(np.where(like_first, length, part.step), part.firsts)
        at_end = np.minimum.reduceat(np.where(like_last, length, length - 1 - part.step), part.firsts)
        shortest = np.maximum(part.pauses, part.lengths / _ONE_IN)
        for at in np.flatnonzero(np.maximum(at_start, at_end) >= shortest).tolist():
            record = part.episodes.record(at)
            for finding in _idle_ends(record, names[0], int(at_start[at]), int(at_end[at]), float(shortest[at])):
                if isinstance(finding.remedy, Trim) and _cuts_best_reward(given, record, finding.remedy):
                    finding.withdraw_remedy(" (no command: a trim would cut off the highest reward)")
                yield finding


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


def _idle_ends(record: Record, name: str, at_start: int, at_end: int, shortest: float) -> Iterator[Finding]:
    """Yield the findings of an episode with so many still steps at each end. A trim keeps one of them."""
    finding = functools.partial(Finding, "idle", episode=record.id, field=name)
    length = record.length
    if max(at_start, at_end) == length or at_start + at_end > length:
        yield finding("nothing ever moves", steps=Steps(first=0, last=length - 1), remedy=Delete())
        return
    if at_start >= shortest:
        steps = Steps(first=0, last=at_start - 1)
        message = f"nothing moves for the first {counted(at_start, 'step')}"
        yield finding(message, steps=steps, remedy=Trim(start=steps.last, stop=length))
    if at_end >= shortest:
        steps = Steps(first=length - at_end, last=length - 1)
        message = f"nothing moves for the last {counted(at_end, 'step')}"
        if record.ending == TERMINATED:
            message += " (a trim clears `terminated`)"
        yield finding(message, steps=steps, remedy=Trim(start=0, stop=steps.first + 1))


def _cuts_best_reward(given: DoctorInput, record: Record, trim: Trim) -> bool:
    """Say whether a higher reward follows the steps that a trim keeps, as when success comes once all is at rest."""
    if given.reward is None:
        return False
    rewards = numbers_at(given.episodes.snapshot, given.reward, record.start + np.arange(record.length)).reshape(-1)
    best_kept = np.fmax.reduce(rewards[trim.start : trim.stop], initial=-np.inf)
    return bool((rewards[trim.stop :] > best_kept).any())
