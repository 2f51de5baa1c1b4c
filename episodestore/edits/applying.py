"""Carrying out fixes, as one edit."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from episodestore.edits import episodes as episode_edits
from episodestore.edits.fields import drop_field
from episodestore.edits.fixes import Fix, check_fresh
from episodestore.edits.values import update_field
from episodestore.errors import UsageError
from episodestore.fields.signature import lookup
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.rehearsal import Rehearsal, rehearsing
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.store.episode import Episode
from episodestore.wording import episodes_named


@dataclasses.dataclass
class Effect:
    """What fixes changed, or would change.

    Attributes:
        summary: The edit in words, as the history gives it.
        deleted: The ids of the episodes that go.
        kept: By id, the `start` and `stop` of the steps that a trimmed episode keeps.
        relabelled: The ids of those with another task or ending.
        fields: The fields that are dropped or scaled.
        steps: How many steps go.
        version: The version that the edit made, for `undo`. It is None in a dry run, or if nothing changed.
    """

    summary: str = ""
    deleted: list[int] = dataclasses.field(default_factory=list)
    kept: dict[int, tuple[int, int]] = dataclasses.field(default_factory=dict)
    relabelled: list[int] = dataclasses.field(default_factory=list)
    fields: list[str] = dataclasses.field(default_factory=list)
    steps: int = 0
    version: int | None = None


def distinct_fixes(fixes: Fix | Iterable[Fix]) -> list[Fix]:
    """Return a caller's fixes, each once, or raise if they cannot be one edit."""
    listed = list(fixes) if isinstance(fixes, Iterable) else [fixes]
    for fix in listed:
        if not isinstance(fix, Fix):
            raise UsageError(f"expected a finding's fix, got {fix!r:.60}; for JSON, use Fix.from_json")
    distinct = list(dict.fromkeys(listed))
    if len(distinct) > 1 and any(fix.field is not None for fix in distinct):
        raise UsageError("a fix that drops or scales a field is an edit of its own; apply it alone, after the others")
    return distinct


def preview_fixes(snapshot: Snapshot, fixes: Fix | Iterable[Fix]) -> Effect:
    """Do as `apply_fixes` does, with all of its checks, and write nothing."""
    with rehearsing(Rehearsal(snapshot)) as change:
        return apply_fixes(change, fixes)


def apply_fixes(change: Change, fixes: Fix | Iterable[Fix]) -> Effect:
    """Make the fixes one edit. The effect has no version, which only the commit gives."""
    distinct = distinct_fixes(fixes)
    everything = Selection(change.base)
    for fix in distinct:
        check_fresh(fix, everything)
    if not distinct:
        return Effect()
    if distinct[0].field is None:
        effect = _fix_episodes(change, distinct)
    else:
        effect = _fix_field(change, distinct[0], distinct[0].field)
    effect.summary = change.arrays.edit.summary if change.arrays.edit else ""
    return effect


def _fix_field(change: Change, fix: Fix, name: str) -> Effect:
    if fix.action == "drop-field":
        drop_field(change, name)
        return Effect(fields=[name])
    field = lookup(change.base.fields, name)
    factors = np.array(fix.factors, np.float64)
    width = field.shape[-1] if field.shape else 1
    if field.dtype.kind != "f" or factors.shape != (width,):
        raise UsageError(f"{name!r} cannot be scaled by {fix.factors!r:.60}; it takes floats and a factor a dimension")

    def scaled(episode: Episode) -> object:
        if field.stream:
            times, values = episode.readings(name)
            return times, (values * factors).astype(field.dtype)
        return (episode.with_final(name) * factors).astype(field.dtype)

    update_field(change, name, scaled, fix.ids)
    return Effect(fields=[name])


def _fix_episodes(change: Change, fixes: list[Fix]) -> Effect:
    """An episode keeps the steps that all of its trims keep, and goes if there are none."""
    by_id: dict[int, list[Fix]] = {}
    for fix in fixes:
        if fix.action == "relabel" or fix.ending is not None:
            episode_edits.check_labels(fix.task, None, fix.ending)
        for id_ in fix.ids:
            by_id.setdefault(id_, []).append(fix)
    effect = Effect()
    for old, checksums in episode_edits.begin(change, "fix", list(by_id)):
        own = by_id[old.id]
        kept = _kept(old, own)
        effect.steps += old.length - len(kept)
        if not kept:
            effect.deleted.append(old.id)
            change.put(old._replace(deleted=1), checksums)
            continue
        record = old
        if len(kept) < old.length:
            effect.kept[old.id] = (kept.start, kept.stop)
            record, checksums = episode_edits.cut(change, old, checksums, kept)
        record = _relabelled(change, record, own, old.length)
        if (record.task, record.ending) != (old.task, old.ending):
            effect.relabelled.append(old.id)
        if record != old:
            change.put(record, checksums)
    verbs = " or ".join(sorted({fix.action for fix in fixes}))
    change.begin_edit(f"{verbs} {episodes_named(sorted(by_id))}")
    return effect


def _kept(record: Record, fixes: list[Fix]) -> range:
    if any(fix.action == "delete" for fix in fixes):
        return range(0)
    ranges = [episode_edits.trim_range(record.id, record.length, fix.start, fix.stop) for fix in fixes]
    return range(max(kept.start for kept in ranges), min(kept.stop for kept in ranges))


def _relabelled(change: Change, record: Record, fixes: list[Fix], old_length: int) -> Record:
    """An ending is that of the step at which its fix lets the episode end. It does not hold if another cuts more."""
    stops = [old_length if fix.stop is None else fix.stop for fix in fixes]
    for fix, stop in zip(fixes, stops):
        if fix.task is not None:
            record = record._replace(task=change.task(fix.task))
        if fix.ending is not None and stop == min(stops):
            record = record._replace(ending=table.ENDINGS.index(fix.ending))
    return record
