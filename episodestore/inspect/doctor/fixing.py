"""From a finding's remedy to the fix that `Writer.apply` takes."""

import math

import numpy as np

from episodestore.edits.fixes import Fix, sealed
from episodestore.inspect.doctor.findings import (
    Convert,
    Delete,
    DeleteCopy,
    DropField,
    Finding,
    RenameTask,
    Terminate,
    Trim,
    TrimIdle,
)
from episodestore.storage.selection import Selection
from episodestore.storage.table import TERMINATED, Record
from episodestore.wording import counted


def fix_of(everything: Selection, finding: Finding) -> Fix | None:
    """Return a finding's own fix. Unlike its command, that takes no account of the episode's other findings."""
    remedy = finding.remedy
    if isinstance(remedy, Trim | TrimIdle):
        record = everything.record(int(everything.positions_of(np.array(finding.episode))))
        if isinstance(remedy, TrimIdle):
            return trim_fix(everything, record, remedy.kept, keeps_ending=True)
        return trim_fix(everything, record, range(remedy.start, remedy.stop), keeps_ending=False)
    fix = _unsealed(everything, finding)
    return sealed(fix, everything) if fix else None


def _unsealed(everything: Selection, finding: Finding) -> Fix | None:
    ids: tuple[int, ...] = () if finding.episode is None else (finding.episode,)
    episode = f"episode {finding.episode}"
    match finding.remedy:
        case Delete():
            return Fix(action="delete", summary=f"Delete {episode}", ids=ids)
        case DeleteCopy(original=original):
            return Fix(action="delete", summary=f"Delete {episode}, and keep {original}", ids=ids, original=original)
        case Terminate():
            return Fix(action="relabel", summary=f"Mark {episode} as terminated", ids=ids, ending="terminated")
        case DropField():
            return Fix(action="drop-field", summary=f"Drop {finding.field!r} from every episode", field=finding.field)
        case RenameTask(old=old, new=new):
            ids = tuple(ids_of_task(everything, old))
            summary = f"Give {counted(len(ids), 'episode')} the task {new!r}"
            return Fix(action="relabel", summary=summary, ids=ids, task=new)
        case Convert(factor=factor, dimensions=dimensions) if finding.field:
            width = math.prod(everything.signature[finding.field].shape)
            factors = tuple(factor if at in dimensions else 1.0 for at in range(width))
            which = "" if len(dimensions) == width else f"{counted(len(dimensions), 'dimension')} of "
            summary = f"Multiply {which}{finding.field!r} in {episode} by {factor:.4g}"
            return Fix(action="scale", summary=summary, ids=ids, field=finding.field, factors=factors)
    return None


def ids_of_task(episodes: Selection, task: str) -> list[int]:
    ids: list[int] = episodes.column("id")[episodes.column("task") == episodes.tasks.index(task)].tolist()
    return ids


def trim_fix(everything: Selection, record: Record, kept: range, *, keeps_ending: bool) -> Fix:
    """Return the fix that keeps these steps. Unless it `keeps_ending`, cutting the end clears `terminated`."""
    cut = [f"the first {counted(kept.start, 'step')}"] if kept.start else []
    if kept.stop < record.length:
        cut.append(f"the last {counted(record.length - kept.stop, 'step')}")
    summary = f"Cut {' and '.join(cut)} of episode {record.id}"
    loses_ending = record.ending == TERMINATED and kept.stop < record.length
    if loses_ending and not keeps_ending:
        summary += ", which is then no longer terminated"
    ending = "terminated" if loses_ending and keeps_ending else None
    fix = Fix(action="trim", summary=summary, ids=(record.id,), start=kept.start, stop=kept.stop, ending=ending)
    return sealed(fix, everything)
