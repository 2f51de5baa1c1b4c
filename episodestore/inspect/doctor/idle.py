"""The check for a robot that stands still.

- `idle` (warning): a start or an end, of at least a pause and a twelfth of the episode, in which nothing moves, as
  `stillness` has it. It is mended by `trim`, unless that cuts off the episode's highest reward, or by `delete` if
  nothing ever moves.
"""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, Finding, Steps, Trim
from episodestore.inspect.doctor.outcomes import cuts_outcome
from episodestore.inspect.doctor.stillness import idle_ends, never_moves
from episodestore.storage.table import TERMINATED, Record
from episodestore.wording import counted

#: An idle stretch is at least one in so many of its episode's steps.
_ONE_IN = 12
CLEARS_ENDING = " (a trim clears `terminated`)"


def idle(given: DoctorInput) -> Iterator[Finding]:
    at_start, at_end = idle_ends(given)
    shortest = np.maximum(given.pauses, given.episodes.column("length") / _ONE_IN)
    for at in np.flatnonzero(np.maximum(at_start, at_end) >= shortest).tolist():
        record = given.episodes.record(at)
        for finding in _findings(record, given.movers[0], int(at_start[at]), int(at_end[at]), float(shortest[at])):
            trim = finding.remedy
            if isinstance(trim, Trim) and (outcome := cuts_outcome(given, record, range(trim.start, trim.stop))):
                finding.withdraw_remedy(f" (no command: a trim would cut off the highest {outcome})")
            yield finding


def _findings(record: Record, name: str, at_start: int, at_end: int, shortest: float) -> Iterator[Finding]:
    """Yield the findings of an episode with so many still steps at each end. A trim keeps one of them."""
    finding = functools.partial(Finding, "idle", episode=record.id, field=name)
    length = record.length
    if never_moves(at_start, at_end, length):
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
            message += CLEARS_ENDING
        yield finding(message, steps=steps, remedy=Trim(start=0, stop=steps.first + 1))
