"""Making a damaged store sound again, without destroying anything."""

import dataclasses
import itertools
import os
from typing import Literal

from episodestore.arrays import metadata
from episodestore.errors import UsageError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import is_settled, read_commit, write_commit
from episodestore.storage.locking import lock
from episodestore.storage.names import COMMIT, CONTROL, COPY, DAMAGED, GROUPS
from episodestore.storage.paths import check_inside
from episodestore.storage.tidying import tidy
from episodestore.storage.transaction import move_home
from episodestore.upkeep.damage import Damage
from episodestore.upkeep.rebuilding import rebuild
from episodestore.upkeep.recordings import Recovered, unfinished
from episodestore.upkeep.scan import DamageScan
from episodestore.upkeep.survivors import Survivors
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
        healed: The ids of those whose damaged rows came back, bit for bit, from a second copy.
        lost_versions: The versions that were given up, since they were no longer whole.
        lost_tags: Likewise the tags.
    """

    damage: list[Damage]
    kept: int
    lost: list[int]
    recordings: list[Recovered]
    saved: str | None
    journaled: list[int] = dataclasses.field(default_factory=list)
    healed: list[int] = dataclasses.field(default_factory=list)
    lost_versions: list[int] = dataclasses.field(default_factory=list)
    lost_tags: list[str] = dataclasses.field(default_factory=list)


def repair_store(folder: Folder, recover: bool, dry_run: bool, discard: bool = False) -> Repair:
    if discard and not recover:
        raise UsageError("unfinished recordings are either left alone or discarded; give one of the two")
    saved = None
    if dry_run or not os.path.isdir(folder.locate(CONTROL)):
        scan = scan_unlocked(folder)
        survivors = Survivors(scan)
    else:
        with lock(folder):
            scan = DamageScan(folder)
            survivors = Survivors(scan)
            saved = _mend(scan, survivors)
            move_home(folder, read_commit(folder))
    origins = set(scan.eras[-1].ledger[:, table.ORIGIN].tolist())
    action: Literal["recover", "discard", "list"] = "discard" if discard else "recover"
    with files.explained(f"recover the recordings in {folder.path}", "they are kept; run repair again"):
        recordings = list(unfinished(folder, origins, action if recover and not dry_run else "list"))
    return Repair(
        damage=scan.damage,
        kept=survivors.kept,
        lost=survivors.lost,
        recordings=recordings,
        saved=saved,
        healed=sorted(scan.episodes.healed.difference(survivors.lost)),
        lost_versions=survivors.lost_versions,
        lost_tags=survivors.lost_tags,
    )


def _mend(scan: DamageScan, survivors: Survivors) -> str | None:
    """Commit the survivors alone. Return the folder that keeps the old files, if any are replaced."""
    folder = scan.snapshot.folder
    commit = scan.snapshot.commit
    check_inside(folder, commit)
    saved = _save(folder, commit) if scan.needs_rebuilding or scan.commit_lost else None
    if scan.commit_lost:
        commit = dataclasses.replace(commit, next_id=scan.next_id)
        write_commit(folder, commit)
    if scan.needs_rebuilding:
        commit = rebuild(scan, survivors)
    elif not is_settled(folder):  # Its writer may have died before syncing it.
        files.sync(folder.locate(CONTROL))
    if scan.shards.undescribed:
        _describe(folder, commit)
    tidy(folder, commit, sweep=True)
    return saved


def _describe(folder: Folder, commit: Commit) -> None:
    """Write the zarr.json files that are missing or damaged."""
    touched: set[str] = set()
    for layout in commit.arrays.values():
        touched.update(metadata.make_groups(folder, layout.path))
        if not metadata.describes(folder, layout):
            files.put(folder.locate(f"{layout.path}/{metadata.NAME}"), metadata.render(layout))
    for path in sorted(touched):
        files.sync(path)


def _save(folder: Folder, commit: Commit) -> str:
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
    last_shards = {folder.locate(part.shard_name(part.shards[-1])) for part in commit.parts() if part.shards}
    for name, target in zip(names, targets):
        source = folder.locate(name)
        files.link(source, target, may_grow=source in last_shards)  # No writer changes a file that has two names.
    for path in targets + parents:
        files.sync(path)
    return saved.path
