"""Repair as users call it: the store's own, and then the journals of replay buffers that were killed."""

import dataclasses
import os

import numpy as np

from episodestore.aliases import PathLike
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import journal, table
from episodestore.storage.names import JOURNALS
from episodestore.storage.snapshot import Snapshot
from episodestore.upkeep.repair import Repair, repair_store


def repair(path: PathLike, *, recover: bool = True, dry_run: bool = False, discard: bool = False) -> Repair:
    """Keep every episode, version and tag that is whole, name those that are not, and destroy nothing.

    What is whole of each damaged array is copied to new files, which needs room; the store as it was stays in the
    folder `saved`. Damaged rows come back where history has the same bytes. If the current version has lost anything,
    what is left of it becomes a new version.

    With `recover`, what a crashed recorder had spooled becomes an episode with no ending and the attribute
    "recovered", and what a killed replay buffer had journaled is committed. With `discard`, the recordings are
    dropped instead, for good. With `dry_run`, nothing is written.
    """
    folder = Folder(path)
    result = repair_store(folder, recover, dry_run, discard)
    if dry_run or not recover or not os.path.isdir(folder.locate(JOURNALS)):
        return result
    before = Snapshot.latest(folder).records[:, table.ID]
    with files.explained(f"recover the journals in {folder.path}", "they are kept; run repair again"):
        journal.recover(folder)
    after = Snapshot.latest(folder).records[:, table.ID]
    return dataclasses.replace(result, journaled=np.setdiff1d(after, before).tolist())
