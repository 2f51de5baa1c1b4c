"""The public `open`."""

import os
from collections.abc import Mapping
from typing import Any

from episodestore.io.remote.folder import folder_at
from episodestore.storage import held_back
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store


def open(path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Store:
    """Return the store's current state. Raises FormatError if there is no store, or one of a newer format.

    `path` may be a URL such as s3://bucket/demos.zarr; `storage_options` then configure the client.
    """
    folder = folder_at(path, storage_options)
    held_back.commit(folder)
    return Store(Snapshot.latest(folder))
