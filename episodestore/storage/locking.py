"""The lock that lets one writer at a time change a store."""

import contextlib
import os
import threading
from collections.abc import Iterator

from episodestore.errors import UsageError
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage.names import LOCK

#: The process, thread and real path of each store lock that is held.
_held: set[tuple[int, int, str]] = set()


@contextlib.contextmanager
def lock(folder: Folder) -> Iterator[None]:
    """Exclude every other writer, and explain the system's errors."""
    holder = (os.getpid(), threading.get_ident(), os.path.realpath(folder.path))
    if holder in _held:
        raise UsageError(f"{folder.path} cannot be written from inside one of its own edits")
    outcome = "every committed episode is intact, and this change is either whole or absent"
    with files.explained(f"write to {folder.path}", outcome), locks.locked(folder.locate(LOCK)):
        try:
            _held.add(holder)
            yield
        finally:
            _held.discard(holder)
