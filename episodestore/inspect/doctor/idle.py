"""The check for a robot that stands still.

- `idle` (warning): a start or an end, of at least a pause and a twelfth of the episode, in which no state or action
  moves by 0.5% of its range. It is mended by `trim`, unless that cuts off the episode's highest reward, or by `delete`
  if nothing ever moves.
"""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, Finding, Steps, Trim
from episodestore.inspect.doctor.parts import Part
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
        like_first = _is_like_edge(given, part, limits, edges=part.firsts)
        like_last = _is_like_edge(given, part, limits, edges=part.firsts + part.lengths - 1)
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


def _is_like_edge(given: DoctorInput, part: Part, limits: dict[str, Array], edges: Array) -> Array:
    """Say for each place whether all is as it is at its episode's edge, which `edges` gives as a place."""

    def is_near(name: str, span: slice) -> Array:
        distance = part.numbers(name, span)
        if given.states:  # With no state to go by, a steady action may be a steady speed: only zero is rest.
            distance -= part.numbers(name, edges[part.episode[span]])
        moved = (np.abs(distance) > limits[name]).any(axis=1)
        unknown = np.isnan(distance).all(axis=1)
        return np.asarray(~moved & ~unknown)

    alike = np.ones(len(part.rows), bool)
    for name in limits:
        alike &= part.verdicts(name, functools.partial(is_near, name))
    return alike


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
    reader = given.episodes.snapshot.field(given.reward)
    rewards = reader.read(record.start, record.start + record.length).reshape(-1)
    return bool((rewards[trim.stop :] > rewards[trim.start : trim.stop].max()).any())
