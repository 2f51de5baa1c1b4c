"""Copies of a run as stores of their own, which share their files with the source where hard links can be had."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import metadata
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.change import changing
from episodestore.storage.commit_file import read_commit, write_commit, write_spare
from episodestore.storage.creation import is_vacant
from episodestore.storage.eviction import keep_only
from episodestore.storage.locking import lock
from episodestore.storage.names import CONTROL, VERSIONS
from episodestore.storage.runs import Run
from episodestore.storage.snapshot import Snapshot


def link_store(source: Folder, target: Folder) -> None:
    """Make an empty folder a durable copy of a store that nobody is writing to, with its history.

    A writer of either copies a shared file before it appends to it, so neither changes the other.
    """
    commit = read_commit(source)
    unsynced = set()
    for layout in commit.arrays.values():
        unsynced.update(metadata.make_groups(target, layout.path))
        metadata.update_shape(target, layout)
        for shard in (shard for part in layout.parts() for shard in part.shards):
            name = layout.shard_name(shard)
            files.link(source.locate(name), target.locate(name), may_grow=shard in layout.shards[-1:])
            unsynced.add(target.locate(name))
    files.make_folder(target.locate(CONTROL))
    disguise = f"{CONTROL}/{metadata.NAME}"
    files.put(target.locate(disguise), Path(source.locate(disguise)).read_bytes())
    for path in sorted(unsynced, reverse=True):
        files.sync(path)
    write_commit(target, commit)
    write_spare(target, commit)


def keep_only_run(folder: Folder, run: Run) -> None:
    """Leave a copy with only the episodes that the run draws, and no tag or earlier version that holds others."""
    with changing(folder, None) as change:
        arrays = change.arrays
        arrays.tags = ()
        arrays.forget_untagged()
        if VERSIONS in arrays.arrays:  # So that there is a commit, even if no episode goes.
            arrays.retire(VERSIONS, arrays.stop(VERSIONS) - 1)
        keep_only(change, run.draws(change.base.records), arrays.next_id)


def same_episodes(first: Folder, second: Folder, run: Run) -> bool:
    """Say whether a run draws the same episodes in two stores."""
    return np.array_equal(_drawn(first, run), _drawn(second, run))


def _drawn(folder: Folder, run: Run) -> Array:
    records = Snapshot.latest(folder).records
    return records[run.draws(records)][:, [table.ID, table.DIGEST, table.ENDING, table.ORIGIN]]


def _numbered(path: Path) -> Iterator[Path]:
    """Yield "replay.zarr", "replay-2.zarr", "replay-3.zarr" and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


def occupied_paths(path: Path, source: Folder) -> Iterator[Path]:
    """Yield `path` and the copies that `copy_to_vacant` has made beside it, but never `source` itself."""
    occupied = itertools.takewhile(lambda place: not is_vacant(Folder(place)), _numbered(path))
    return (place for place in occupied if not place.samefile(source.path))


def copy_to_vacant(source: Folder, path: Path) -> Folder:
    """Copy a store to `path`, or else to the first numbered name beside it that holds nothing."""
    target = next(folder for folder in map(Folder, _numbered(path)) if _claim(folder))
    with lock(target):
        link_store(source, target)
    return target


def _claim(folder: Folder) -> bool:
    if not is_vacant(folder):
        return False
    files.make_folders(folder.path)
    try:
        os.mkdir(folder.locate(CONTROL))
    except FileExistsError:  # Another process that loads a checkpoint was first.
        return False
    return True
