"""The public `open` and `history`."""

from collections.abc import Mapping

from episodestore.aliases import PathLike
from episodestore.errors import StaleSnapshotError
from episodestore.io.remote.folder import folder_at
from episodestore.io.retry import retried
from episodestore.storage import held_back
from episodestore.storage.commit_file import read_commit
from episodestore.storage.history import History
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import ATTEMPTS, Snapshot
from episodestore.store.store import Store
from episodestore.store.versions import Version, version_of


def open(
    path: PathLike, *, version: int | str | None = None, storage_options: Mapping[str, object] | None = None
) -> Store:
    """Return the store's current state, which has every episode that this process has ended, or an earlier one.

    Every value is checked against its checksum when it is first read. A damaged one raises CorruptStoreError, which
    names the episode and the field; other episodes still read. What has passed is not checked again until the store
    is opened anew, so use `verify` to find damage that has come since.

    Fields written by 1.0 have only a checksum for each episode, so the first read of a step reads the field's whole
    episode, once in each process. From a bucket that is a download: before you publish long videos of that age for
    random access, `merge` them into a new store.

    Args:
        path: A folder, or a URL such as s3://bucket/demos.zarr or hf://datasets/user/demos.
        version: A version's number, or a tag's name. The tag of a view gives that view.
        storage_options: For a URL, the settings of the client. The Hub's are `token` and `endpoint`.

    Raises:
        FormatError: There is no store, or one of a newer format.
        KeyError: There is no such version or tag, or no longer. The message lists those that there are.
    """
    folder = folder_at(path, storage_options)
    held_back.commit(folder)
    if version is None:
        return Store(Selection(Snapshot.latest(folder)))

    def load() -> Store:
        episodes = History(Snapshot(folder, read_commit(folder))).selection(version)
        _ = episodes.records
        return Store(episodes)

    return retried(load, on=StaleSnapshotError, attempts=ATTEMPTS)


def history(path: PathLike, *, storage_options: Mapping[str, object] | None = None) -> list[Version]:
    """Return the versions that the store has, oldest first. The last is the current one."""
    folder = folder_at(path, storage_options)
    held_back.commit(folder)

    def load() -> list[Version]:
        versions = History(Snapshot(folder, read_commit(folder)))
        return [version_of(versions, entry) for entry in versions]

    return retried(load, on=StaleSnapshotError, attempts=ATTEMPTS)
