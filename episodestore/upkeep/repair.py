"""Making a damaged store sound again, without destroying anything."""

import dataclasses
import itertools
import os
from typing import Literal

from episodestore.arrays import metadata
from episodestore.edits.copying import copy_of
from episodestore.errors import UsageError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.change import Change
from episodestore.storage.commit import (
    ABOUT,
    COMMIT,
    CONTROL,
    COPY,
    DAMAGED,
    GROUPS,
    Commit,
    all_arrays,
    is_history,
    read_commit,
    write_commit,
)
from episodestore.storage.draft import Draft
from episodestore.storage.locking import lock
from episodestore.storage.tidying import tidy
from episodestore.storage.transaction import Transaction, move_home
from episodestore.upkeep.damage import Damage, DamageScan, Found
from episodestore.upkeep.recordings import Recovered, unfinished
from episodestore.upkeep.verify import scan_unlocked


@dataclasses.dataclass(frozen=True)
class Repair:
    """What `repair` found and did.

    Attributes:
        damage: The faults, as `verify` gives them.
        kept: The number of whole episodes.
        lost: The ids of the others.
        recordings: The recordings that had never ended.
        saved: The folder that keeps the files as they were, if any were replaced.
        journaled: The ids of the episodes that were committed from a replay buffer's journal.
    """

    damage: list[Damage]
    kept: int
    lost: list[int]
    recordings: list[Recovered]
    saved: str | None
    journaled: list[int] = dataclasses.field(default_factory=list)


def repair_store(folder: Folder, recover: bool, dry_run: bool, discard: bool = False) -> Repair:
    if discard and not recover:
        raise UsageError("unfinished recordings are either left alone or discarded; give one of the two")
    saved = None
    if dry_run or not os.path.isdir(folder.locate(CONTROL)):
        scan = scan_unlocked(folder)
    else:
        with lock(folder):
            scan = DamageScan(folder)
            saved = _mend(scan)
            move_home(folder, read_commit(folder))
    action: Literal["recover", "discard", "list"] = "discard" if discard else "recover"
    with files.explained(f"recover the recordings in {folder.path}", "they are kept; run repair again"):
        recordings = list(unfinished(folder, scan.origins, action if recover and not dry_run else "list"))
    return Repair(
        damage=list(dict.fromkeys(scan.damage)),
        kept=len(scan.whole),
        lost=sorted(episode.record.id for episode in scan.lost),
        recordings=recordings,
        saved=saved,
    )


def _mend(scan: DamageScan) -> str | None:
    """Commit the whole episodes alone. Return the folder that keeps the old files, if any are replaced."""
    base = scan.snapshot
    folder = base.folder
    change = Change(Transaction(base), None)
    saved = _save(folder) if scan.structural or scan.commit_lost else None
    if scan.commit_lost:
        write_commit(folder, dataclasses.replace(base.commit, next_id=scan.next_id))
    try:
        change.arrays.next_id = scan.next_id
        if scan.structural:
            _rebuild(change, scan)
        else:
            for record, checksums in scan.lost:
                change.put(record._replace(deleted=1), checksums)
        change.finish()
        change.arrays.summary = "repair"
        commit = change.arrays.commit()
    except BaseException:
        change.arrays.abort()
        raise
    if scan.metadata_lost:
        _describe(folder, commit)
    tidy(folder, commit, sweep=True)
    return saved


def _rebuild(change: Change, scan: DamageScan) -> None:
    """Replace every array with a new one that holds only the whole episodes, under their old ids."""
    for array, field in all_arrays(change.base.signature).items():
        change.arrays.create(array, field)
    change.arrays.arrays = {name: layout for name, layout in change.arrays.arrays.items() if not is_history(name)}
    change.arrays.migrate()
    change.arrays.start_history()
    change.arrays.tags = ()
    change.text(ABOUT, scan.about)
    for task in scan.tasks:
        change.task(task)
    for episode in scan.whole:
        change.add(_copy(scan, episode), episode.record.id)


def _copy(scan: DamageScan, episode: Found) -> Draft:
    draft = copy_of(scan.snapshot, episode.record, episode.checksums, scan.snapshot.signature)
    draft.task, draft.key, draft.attrs = scan.labels(episode.record)
    return draft


def _describe(folder: Folder, commit: Commit) -> None:
    """Write the zarr.json files that are missing or damaged."""
    touched: set[str] = set()
    for layout in commit.arrays.values():
        touched.update(metadata.make_groups(folder, layout.path))
        if not metadata.describes(folder, layout):
            files.put(folder.locate(f"{layout.path}/{metadata.NAME}"), metadata.render(layout))
    for path in sorted(touched):
        files.sync(path)


def _save(folder: Folder) -> str:
    """Keep the store as it is now in a folder of its own, through hard links where there are any."""
    numbered = (folder.locate(f"{DAMAGED}/{number}") for number in itertools.count(1))
    saved = Folder(next(path for path in numbered if not os.path.lexists(path)))
    names = [COMMIT, COPY, metadata.NAME]
    for group in GROUPS:
        for path, _, found in os.walk(folder.locate(group)):
            names += (os.path.relpath(os.path.join(path, name), folder.path) for name in found)
    names = [name for name in names if os.path.isfile(folder.locate(name))]
    targets = [saved.locate(name) for name in names]
    parents = sorted({os.path.dirname(target) for target in targets})
    for parent in parents:
        files.make_folders(parent)
    for name, target in zip(names, targets):
        files.link(folder.locate(name), target)  # No writer changes a file that has two names.
    for path in targets + parents:
        files.sync(path)
    return saved.path
