"""What is left of an episode once its idle ends are cut. The doctor's fix and `trim --idle` share this."""

from typing import NamedTuple

from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.outcomes import cuts_outcome
from episodestore.inspect.doctor.stillness import IdleEnds
from episodestore.storage.table import Record


class IdleCut(NamedTuple):
    kept: range
    #: A reward or a flag that is highest in the idle start, or the idle end, which therefore stays.
    outcome_at_start: str | None
    outcome_at_end: str | None


def idle_cut(given: DoctorInput, ends: IdleEnds, position: int, margin: int | None = None) -> IdleCut:
    """Keep `margin` idle steps beside the motion, or half a pause; each label; and the highest reward."""
    record = given.episodes.record(position)
    margin = margin or int(given.pauses[position]) // 2
    start = max(0, int(ends.at_start[position]) - margin)
    stop = min(record.length, record.length - int(ends.at_end[position]) + margin)
    kept = _with_every_label(given, record, range(start, stop))
    outcome_at_end = cuts_outcome(given, record, kept)
    if outcome_at_end:
        kept = range(kept.start, record.length)
    outcome_at_start = cuts_outcome(given, record, kept, at_start=True)
    if outcome_at_start:
        kept = range(kept.stop)
    return IdleCut(kept=kept, outcome_at_start=outcome_at_start, outcome_at_end=outcome_at_end)


def _with_every_label(given: DoctorInput, record: Record, kept: range) -> range:
    """Widen a trim until it keeps a step of each labelled segment."""
    segments = given.segments(record)
    start = min([kept.start, *(segment.stop - 1 for segment in segments)])
    stop = max([kept.stop, *(segment.start + 1 for segment in segments)])
    return range(start, stop)
