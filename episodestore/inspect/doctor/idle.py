"""The check for a robot that stands still.

- `idle` (warning): a start or an end, of at least a pause and a twelfth of the episode, in which nothing moves, as
  `stillness` has it. It is mended by `trim --idle`, unless that would cut off all of a label or the episode's highest
  reward, or by `delete` if nothing ever moves.
"""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, Finding, Steps, TrimIdle
from episodestore.inspect.doctor.idle_cut import idle_cut
from episodestore.inspect.doctor.stillness import IdleEnds, idle_ends, never_moves
from episodestore.wording import counted

#: An idle stretch is at least one in so many of its episode's steps.
_ONE_IN = 12


def idle(given: DoctorInput) -> Iterator[Finding]:
    ends = idle_ends(given)
    shortest = np.maximum(given.pauses, given.episodes.column("length") / _ONE_IN)
    for position in np.flatnonzero(np.maximum(ends.at_start, ends.at_end) >= shortest).tolist():
        yield from _findings(given, ends, position, float(shortest[position]))


def _findings(given: DoctorInput, ends: IdleEnds, position: int, shortest: float) -> Iterator[Finding]:
    record = given.episodes.record(position)
    length = record.length
    at_start = int(ends.at_start[position])
    at_end = int(ends.at_end[position])
    finding = functools.partial(Finding, "idle", episode=record.id, field=given.movers[0])
    if never_moves(at_start, at_end, length):
        yield finding("nothing ever moves", steps=Steps(first=0, last=length - 1), remedy=Delete())
        return
    cut = idle_cut(given, ends, position)
    remedy = TrimIdle(cut.kept)
    if at_start >= shortest:
        steps = Steps(first=0, last=at_start - 1)
        found = finding(f"nothing moves for the first {counted(at_start, 'step')}", steps=steps, remedy=remedy)
        if cut.kept.start == 0:
            _withdraw(found, cut.outcome_at_start)
        yield found
    if at_end >= shortest:
        steps = Steps(first=length - at_end, last=length - 1)
        found = finding(f"nothing moves for the last {counted(at_end, 'step')}", steps=steps, remedy=remedy)
        if cut.kept.stop == length:
            _withdraw(found, cut.outcome_at_end)
        yield found


def _withdraw(finding: Finding, outcome: str | None) -> None:
    lost = f"the highest {outcome}" if outcome else "all of a label"
    finding.withdraw_remedy(f" (no command: a trim would cut off {lost})")
