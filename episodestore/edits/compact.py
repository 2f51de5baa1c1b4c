"""Compaction: forgetting old versions, and freeing what only they needed."""

import dataclasses
import math
import numbers
import os

import numpy as np

from episodestore.edits.retention import Needs, eras_of, needs_of, recent_entries, span_of
from episodestore.edits.rewriting import Plan, rewrite
from episodestore.errors import UsageError
from episodestore.io.folder import Folder
from episodestore.storage.extent import STEPS, arrays_on, extents
from episodestore.storage.history import History
from episodestore.storage.names import DAMAGED, KEPT, TABLE, TAGGED, TASKS
from episodestore.storage.rehearsal import check_writable
from episodestore.storage.row_sets import RowSet
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.space import bytes_of_rows, history_bytes, history_bytes_by_array, stored_bytes
from episodestore.storage.transaction import migrate, transaction
from episodestore.storage.versions import Schema
from episodestore.wording import counted, listing, size_text

KEEP_DAYS = 7


@dataclasses.dataclass(frozen=True)
class Compaction:
    """What `compact` did. `str` gives it in words, with the way to free the rest.

    Attributes:
        freed_bytes: How much smaller the store is.
        rows: How many rows of deleted and trimmed steps it removed.
        history_bytes: The steps and values that it kept for earlier versions alone.
        versions_kept: The number of versions that are left, with the current one.
        versions_forgotten: The number of those that are gone for good.
        tags: The tags that hold an earlier version.
        saved: The folder in which `repair` has kept the store as it was, if there is one. It may hold deleted data.
    """

    freed_bytes: int
    rows: int
    history_bytes: int
    versions_kept: int
    versions_forgotten: int
    tags: tuple[str, ...]
    saved: str | None = None

    def __str__(self) -> str:
        done = f"Freed {size_text(self.freed_bytes)}, and forgot {counted(self.versions_forgotten, 'version')}."
        if self.history_bytes:
            done += f" Kept {size_text(self.history_bytes)} for history; {how_to_free(self.tags)}."
        if self.saved:
            done += f" A repair left old files in {self.saved}, which may hold deleted data; remove it to free them."
        return done


def how_to_free(tags: tuple[str, ...]) -> str:
    untag = f"untag {listing(tags)} and " if tags else ""
    return f"to free it for good, {untag}compact with keep_days=0 (--keep-days 0)"


def older_tags(snapshot: Snapshot) -> tuple[str, ...]:
    """Return the names of the tags that are not of the current version."""
    return tuple(name for name, tag in History(snapshot).tags.items() if tag.version != snapshot.commit.version)


def check_keep_days(keep_days: object) -> None:
    if isinstance(keep_days, bool) or not isinstance(keep_days, numbers.Real) or not float(keep_days) >= 0:
        raise UsageError(f"keep_days is a number of days, 0 or more, got {keep_days!r:.60}")


def compact(folder: Folder, keep_days: float = KEEP_DAYS) -> Compaction:
    check_keep_days(keep_days)
    migrate(folder)
    with transaction(folder) as arrays:
        history = History(arrays.base)
        size_before = stored_bytes(arrays.base)
        plan = plan_compaction(history, keep_days)
        if frees_anything(history, plan):
            rewrite(arrays, history, plan)
    after = Snapshot.latest(folder)
    return Compaction(
        freed_bytes=max(0, size_before - stored_bytes(after)),
        rows=_removed_rows(history.head, plan),
        history_bytes=history_bytes(after),
        versions_kept=plan.versions,
        versions_forgotten=_count_versions(history) - plan.versions,
        tags=older_tags(after),
        saved=_saved_by_repair(folder),
    )


def rehearse_compaction(folder: Folder, keep_days: float) -> Compaction:
    """Return what `compact` would, and write nothing. The bytes count only steps and values, so they are estimates."""
    check_keep_days(keep_days)
    head = Snapshot.latest(folder)
    check_writable(head)
    history = History(head)
    plan = plan_compaction(history, keep_days)
    held = history_bytes_by_array(head)
    kept = sum(_bytes_kept(head, plan, array, size) for array, size in held.items())
    return Compaction(
        freed_bytes=sum(held.values()) - kept,
        rows=_removed_rows(head, plan),
        history_bytes=kept,
        versions_kept=plan.versions,
        versions_forgotten=_count_versions(history) - plan.versions,
        tags=older_tags(head),
        saved=_saved_by_repair(folder),
    )


def _bytes_kept(head: Snapshot, plan: Plan, array: str, held: int) -> int:
    """Return how many of the `held` bytes, which an array has for history alone, would stay."""
    layout = head.commit.arrays[array]
    if layout.uid not in plan.copied:
        is_needed = any(layout.uid in Schema.of(era.snapshot.commit).uids.values() for era in plan.eras)
        return held if is_needed else 0
    needed = bytes_of_rows(head, array, plan.needs.payload[layout.uid])
    if array.startswith(KEPT):
        return min(held, needed)
    return min(
        held,
        needed - bytes_of_rows(head, array, RowSet.of([extents(head.signature, array, layout.field, head.records.T)])),
    )


def _removed_rows(head: Snapshot, plan: Plan) -> int:
    steps = arrays_on(STEPS, head.signature)
    if not steps:
        return 0
    layout = head.commit.arrays[steps[0]]
    return plan.needs.shared[STEPS].outside(layout.start, layout.stop).size


def _saved_by_repair(folder: Folder) -> str | None:
    path = folder.locate(DAMAGED)
    return path if os.path.isdir(path) and os.listdir(path) else None


def close_gaps(folder: Folder) -> None:
    """Bring the rows that tags hold in an evicted store back within its reach. No recent version is forgotten."""
    compact(folder, math.inf)


def plan_compaction(history: History, keep_days: float) -> Plan:
    """Work out what stays. It reads the tables, and writes nothing."""
    recent = recent_entries(history, keep_days)
    by_version = {tag.version: history.entry(tag.version) for tag in history.tags.values()}
    by_version |= {entry.version: entry for entry in recent}
    eras = eras_of(history, (by_version[version] for version in sorted(by_version)))
    needs = needs_of(history, eras)
    # A task keeps its place in the list. Its text goes with the last version that could have used it.
    forgets = keep_days == 0 or len(recent) < len(history.recent)
    old_tasks = span_of(history, recent[0], TASKS)[1] if forgets else 0
    return Plan(
        eras=eras,
        recent=range(recent[0].version, recent[-1].version + 1),
        needs=needs,
        copied=_worth_copying(history.head, needs),
        erased_tasks=set(range(old_tasks)) - needs.tasks,
    )


def _worth_copying(head: Snapshot, needs: Needs) -> set[int]:
    """Return the uids of the payload arrays that have rows to give up, or whose rows get other numbers."""
    names = head.commit.names_by_uid()
    copied = set()
    for uid, rows in needs.payload.items():
        layout = head.commit.arrays[names[uid]]
        shared = needs.shared[needs.axes[uid]]
        stays_in_place = layout.start == 0 and not shared.outside(0, max([layout.stop, *shared.stops[-1:]])).size
        if not stays_in_place or _has_values(head, names[uid], rows.outside(0, layout.stop)):
            copied.add(uid)
    return copied


def _has_values(head: Snapshot, array: str, rows: RowSet) -> bool:
    """Say whether any of these rows is more than filler."""
    for start, stop in rows.runs():
        for block in head.rows_unchecked(array, start, stop):
            if block.view(np.uint8).any() if isinstance(block, np.ndarray) else any(block):
                return True
    return False


def frees_anything(history: History, plan: Plan) -> bool:
    head = history.head
    arrays = head.commit.arrays
    if plan.copied or plan.versions < _count_versions(history) or arrays[TAGGED].stop > len(history.tags):
        return True
    if any(head.tasks[task] != Plan.erased(task) for task in plan.erased_tasks):
        return True
    if any(rows.size < arrays[array].stop for array, rows in plan.needs.texts.items() if array in arrays):
        return True
    return TABLE in arrays and sum(len(era.rows) for era in plan.eras) < arrays[TABLE].stop


def _count_versions(history: History) -> int:
    return len(history.recent) + len({tag.version for tag in history.head.commit.tags} - set(history.recent))
