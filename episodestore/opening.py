"""The public `open`."""

from collections.abc import Mapping

from episodestore.aliases import PathLike
from episodestore.io.remote.folder import folder_at
from episodestore.storage import held_back
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store


def open(path: PathLike, *, storage_options: Mapping[str, object] | None = None) -> Store:
    """Return the store's current state, which has every episode that this process has ended.

    Args:
        path: A folder, or a URL such as s3://bucket/demos.zarr.
        storage_options: For a URL, the settings of the client.

    Raises:
        FormatError: There is no store, or one of a newer format.
    """
    folder = folder_at(path, storage_options)
    held_back.commit(folder)
    return Store(Selection(Snapshot.latest(folder)))
