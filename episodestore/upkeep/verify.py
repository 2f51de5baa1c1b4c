"""Verifying a store that others may be writing to."""

from collections.abc import Mapping

from episodestore.aliases import PathLike
from episodestore.errors import StaleSnapshotError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.io.remote.folder import folder_at
from episodestore.io.retry import retried
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import read_or_spare
from episodestore.upkeep.damage import Damage
from episodestore.upkeep.scan import DamageScan


def verify(path: PathLike, *, storage_options: Mapping[str, object] | None = None) -> list[Damage]:
    """Read the whole store, and return its faults: none if it is sound. It takes no lock and writes nothing.

    It checks every version and tag that is kept. A fault that hits only earlier versions names them.
    """
    return scan_unlocked(folder_at(path, storage_options)).damage


def scan_unlocked(folder: Folder) -> DamageScan:
    """Scan a store that may be in use: files that a writer removes meanwhile are no damage."""

    def scan_once() -> DamageScan:
        with files.explained(f"read {folder.path}", "check the disk"):
            scan = DamageScan(folder)
            if scan.damage and not _files_of(scan.snapshot.commit) <= _files_of(read_or_spare(folder)[0]):
                raise StaleSnapshotError(f"{folder.path} has lost files to a later commit")
        return scan

    try:
        return retried(scan_once, on=StaleSnapshotError, attempts=10)
    except StaleSnapshotError as error:
        raise StaleSnapshotError(
            f"{folder.path} keeps being compacted or evicted; check it once its writers rest"
        ) from error


def _files_of(commit: Commit) -> set[tuple[object, ...]]:
    return {(layout.path, layout.uid, layout.shards.start, layout.held) for layout in commit.arrays.values()}
