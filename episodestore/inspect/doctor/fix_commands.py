"""From findings to the commands that mend them.

Each distinct command may be run once, in order, whichever are skipped. So that step numbers stay true, all of an
episode's trims by number are one command, which comes before `trim --idle`; and nothing follows its deletion.
"""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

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
from episodestore.inspect.shell import editable, last_argument, quote
from episodestore.storage.selection import Selection

#: For one command: systems limit an argument's size.
_MOST_IDS = 2000


class _Edit(NamedTuple):
    """What is done to an episode: a command without its store and ids."""

    verb: str
    options: str = ""


_DELETE = _Edit("delete")


class _Batch(NamedTuple):
    """The episodes that one check gives the same edit share a command, or several if they are very many."""

    edit: _Edit
    check: str
    number: int


def fix_commands(episodes: Selection, findings: Sequence[Finding], path: str) -> list[str | None]:
    """Return each finding's command, or None. `path` is how the commands name the store."""
    store = editable(path)
    batches = _batches(episodes, findings)
    members: dict[_Batch, set[int]] = collections.defaultdict(set)
    for finding, batch in zip(findings, batches):
        if batch and finding.episode is not None:
            members[batch].add(finding.episode)
    shared = {
        batch: f"episodestore {batch.edit.verb} {store} --ids {id_list(ids)}{batch.edit.options}"
        for batch, ids in members.items()
    }
    return [shared[batch] if batch else _for_the_store(finding, store) for finding, batch in zip(findings, batches)]


def id_list(ids: Iterable[int]) -> str:
    """Return ids as `--ids` takes them, such as 3,7-9."""
    parts = []
    # Within a run of consecutive ids, an id less its rank stays the same.
    for _, run in itertools.groupby(enumerate(sorted(set(ids))), lambda ranked: ranked[1] - ranked[0]):
        numbers = [str(id_) for _, id_ in run]
        parts += [f"{numbers[0]}-{numbers[-1]}"] if len(numbers) > 2 else numbers
    return ",".join(parts)


def _batches(episodes: Selection, findings: Sequence[Finding]) -> list[_Batch | None]:
    """Return for each finding the batch that mends its episode, or None if it edits no episode."""
    trims = _joined_trims(findings)
    sizes: collections.Counter[tuple[_Edit, str]] = collections.Counter()
    by_id_and_edit: dict[tuple[int, _Edit], _Batch] = {}
    batches: list[_Batch | None] = []
    for finding in findings:
        id_ = finding.episode
        if id_ is None or finding.remedy is None:
            batches.append(None)
            continue
        length = int(episodes.column("length")[episodes.positions_of(np.array(id_))])
        edit = _edit(finding, trims.get(id_, Trim(start=0, stop=length)), length)
        if isinstance(finding.remedy, Convert) and finding.field:
            edit = _conversion(episodes, finding.field, finding.remedy)
        batch = by_id_and_edit.get((id_, _DELETE)) or by_id_and_edit.get((id_, edit))
        if batch is None:
            batch = _Batch(edit=edit, check=finding.check, number=sizes[edit, finding.check] // _MOST_IDS)
            sizes[edit, finding.check] += 1
            by_id_and_edit[id_, edit] = batch
        batches.append(batch)
    return batches


def _joined_trims(findings: Sequence[Finding]) -> dict[int, Trim]:
    """Return by id the steps that all of an episode's trims keep."""
    trims: dict[int, Trim] = {}
    for finding in findings:
        trim = finding.remedy
        if isinstance(trim, Trim) and finding.episode is not None:
            earlier = trims.get(finding.episode, trim)
            trims[finding.episode] = Trim(start=max(earlier.start, trim.start), stop=min(earlier.stop, trim.stop))
    return trims


def _edit(finding: Finding, kept: Trim, length: int) -> _Edit:
    if isinstance(finding.remedy, Delete | DeleteCopy) or kept.start >= kept.stop:
        return _DELETE
    if isinstance(finding.remedy, TrimIdle):
        return _Edit("trim", options=" --idle")
    if isinstance(finding.remedy, Terminate) and kept.stop == length:
        return _Edit("relabel", options=" --set-ending terminated")
    start = f" --start {kept.start}" if kept.start > 0 else ""
    stop = f" --stop {kept.stop - length}" if kept.stop < length else ""
    return _Edit("trim", options=start + stop)


def _conversion(episodes: Selection, name: str, remedy: Convert) -> _Edit:
    if math.isclose(remedy.factor, math.radians(1)):
        options = " --to-radians"
    elif math.isclose(remedy.factor, math.degrees(1)):
        options = " --to-degrees"
    else:
        options = f" --scale {remedy.factor:g}"
    if len(remedy.dimensions) < math.prod(episodes.signature[name].shape):
        options += f" --dims {id_list(remedy.dimensions)}"
    return _Edit("field update", options=f"{options} {last_argument(name)}")


def _for_the_store(finding: Finding, store: str) -> str | None:
    match finding.remedy:
        case DropField() if finding.field:
            return f"episodestore field drop {store} {last_argument(finding.field)}"
        case RenameTask(old=old, new=new) if "\0" not in old + new:  # No argument can hold a NUL.
            return f"episodestore relabel {store} --task {quote(old)} --set-task {quote(new)}"
    return None
