"""Episodes that have ended but wait for a shared commit, in this process or in the journal of one that was killed.

The public `open` has them committed first.
"""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator

from episodestore.io.folder import Folder
from episodestore.storage import journal

Flush = Callable[[], None]

#: The functions that commit such episodes, each with the real path of its store.
_flushes: dict[Flush, str] = {}
#: The real paths of stores whose lock is held while a caller's own code runs.
_paused: collections.Counter[str] = collections.Counter()


@contextlib.contextmanager
def registered(folder: Folder, flush: Flush) -> Iterator[None]:
    """Have `flush` called whenever this process opens the store, until the block ends."""
    _flushes[flush] = os.path.realpath(folder.path)
    try:
        yield
    finally:
        _flushes.pop(flush, None)


@contextlib.contextmanager
def paused(folder: Folder) -> Iterator[None]:
    """Let every thread open the store with no commit, which would wait for ever on the lock that this one holds."""
    path = os.path.realpath(folder.path)
    _paused[path] += 1
    try:
        yield
    finally:
        _paused[path] -= 1


def commit(folder: Folder) -> None:
    """Commit what is held back from the store. The caller must not hold the store's lock."""
    if folder.remote:
        return
    path = os.path.realpath(folder.path)
    if _paused[path]:
        return
    for flush, its_path in list(_flushes.items()):
        if its_path == path:
            flush()
    journal.recover_abandoned(folder)
