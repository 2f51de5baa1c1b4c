"""The trims that cut idle starts and ends."""

import dataclasses

import numpy as np

from episodestore.arguments import whole_number
from episodestore.edits.fixes import Fix
from episodestore.inspect.doctor.doctor_input import DoctorInput, Memo
from episodestore.inspect.doctor.fixing import trim_fix
from episodestore.inspect.doctor.idle_cut import idle_cut
from episodestore.inspect.doctor.stillness import idle_ends, never_moves
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, selection_of


@dataclasses.dataclass
class Spared:
    """An episode with idle steps that stay, and why."""

    id: int
    reason: str


@dataclasses.dataclass
class IdlePlan:
    fixes: list[Fix]
    spared: list[Spared]


def idle_trims(store: Store, *, keep: int | None = None, memo: Memo | None = None) -> list[Fix]:
    """Return a fix for each episode with an idle start or end, for `Writer.apply`. It is what `trim --idle` does.

    An episode keeps its ending, each of its labels, and its highest reward. One in which nothing ever moves is left
    whole.

    Args:
        store: A store or a view.
        keep: The idle steps to keep beside the motion. By default 5, or a quarter of a second if that is more.
        memo: As for `scores`.
    """
    return plan_idle_trims(selection_of(store), keep, memo).fixes


def plan_idle_trims(episodes: Selection, keep: int | None, memo: Memo | None = None) -> IdlePlan:
    if keep is not None:
        keep = whole_number(keep, "keep", 1)
    plan = IdlePlan(fixes=[], spared=[])
    if not len(episodes):
        return plan
    given = DoctorInput(episodes, usual=Selection(episodes.snapshot), memo=memo)
    with np.errstate(all="ignore"):  # The data may hold anything.
        ends = idle_ends(given)
    for position in np.flatnonzero(ends.at_start + ends.at_end > 0).tolist():
        record = episodes.record(position)
        if never_moves(ends.at_start[position], ends.at_end[position], record.length):
            plan.spared.append(Spared(record.id, "nothing ever moves"))
            continue
        cut = idle_cut(given, ends, position, keep)
        if cut.outcome_at_end:
            plan.spared.append(Spared(record.id, f"the end has the highest {cut.outcome_at_end!r}"))
        if cut.outcome_at_start:
            plan.spared.append(Spared(record.id, f"the start has the highest {cut.outcome_at_start!r}"))
        if len(cut.kept) < record.length:
            plan.fixes.append(trim_fix(given.usual, record, cut.kept, keeps_ending=True))
    return plan
