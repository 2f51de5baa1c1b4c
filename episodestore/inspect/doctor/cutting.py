"""Mending by cutting: which steps stay, given the episode's idle ends, and what else the trim costs."""

import numpy as np

from episodestore.aliases import Array
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Cut, Delete, Finding, Steps, Trim, TrimIdle
from episodestore.inspect.doctor.outcomes import cuts_outcome
from episodestore.storage.table import TERMINATED, Record

#: The share of an episode, without its idle ends, that a trim must keep. With less, the episode is deleted.
_WORTH_KEEPING = 0.75


def choose_cuts(given: DoctorInput, findings: list[Finding]) -> None:
    """Turn each `Cut` into a trim or a deletion. Faults that all lie in an episode's idle ends go with those."""
    idle = {finding.episode: finding.remedy for finding in findings if isinstance(finding.remedy, TrimIdle)}
    still: dict[int | None, list[Steps]] = {}
    by_id: dict[int, list[Finding]] = {}
    for finding in findings:
        if finding.check == "idle" and finding.steps and not isinstance(finding.remedy, Delete):
            still.setdefault(finding.episode, []).append(finding.steps)
        if finding.episode is not None and isinstance(finding.remedy, Cut | Trim):
            by_id.setdefault(finding.episode, []).append(finding)
    for id_, own in by_id.items():
        record = given.episodes.record(int(given.episodes.positions_of(np.array(id_))))
        moving = _between(still.get(id_, []), record.length)
        for finding in own:
            if isinstance(finding.remedy, Cut):
                finding.remedy = _longest_clean(finding.remedy, moving)
        trims = [(finding, finding.remedy) for finding in own if isinstance(finding.remedy, Trim)]
        is_all_idle = id_ in idle and all(_covers(trim, idle[id_].kept) for _, trim in trims)
        for finding, trim in trims:
            if is_all_idle:
                finding.remedy = idle[id_]
            elif losses := trim_losses(given, record, range(trim.start, trim.stop), keeps_ending=False):
                finding.message += f" (the trim also loses {' and '.join(losses)})"


def worth_keeping(trim: Trim, length: int) -> Trim | None:
    """Return a trim only if it keeps most of an episode of this length."""
    return trim if trim.stop - trim.start >= _WORTH_KEEPING * length else None


def _between(idle_ends: list[Steps], length: int) -> range:
    """Return the steps that move, whether or not the idle ends can be cut."""
    start = max((steps.last + 1 for steps in idle_ends if steps.first == 0), default=0)
    stop = min((steps.first for steps in idle_ends if steps.first > 0), default=length)
    return range(start, stop)


def _covers(trim: Trim, steps: range) -> bool:
    return trim.start <= steps.start and steps.stop <= trim.stop


def _longest_clean(cut: Cut, moving: range) -> Trim | Delete:
    kept: Array = np.minimum(cut.stops, moving.stop) - np.maximum(cut.starts, moving.start)
    best = kept.argmax()
    if kept[best] < _WORTH_KEEPING * len(moving):
        return Delete()
    return Trim(start=int(cut.starts[best]), stop=int(cut.stops[best]))


def trim_losses(given: DoctorInput, record: Record, kept: range, *, keeps_ending: bool) -> list[str]:
    """Return, in words, what an episode loses beside its other steps."""
    losses = []
    outcome = cuts_outcome(given, record, kept) or cuts_outcome(given, record, kept, at_start=True)
    if outcome:
        losses.append(f"the highest {outcome}")
    segments = given.segments(record)
    if any(segment.stop <= kept.start or segment.start >= kept.stop for segment in segments):
        losses.append("a label")
    if record.ending == TERMINATED and kept.stop < record.length and not keeps_ending:
        losses.append("`terminated`")
    return losses
