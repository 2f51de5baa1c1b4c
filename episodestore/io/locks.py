"""Locks on files, which exclude other threads and processes, and end with the process that holds them."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from episodestore.io import files

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

#: What the system raises when another holds the lock.
_HELD = PermissionError if sys.platform == "win32" else BlockingIOError
_POLL_SECONDS = 0.01
#: The descriptor of each lock that this process holds or waits for.
_descriptors: set[int] = set()


@contextlib.contextmanager
def locked(path: str, *, wait: bool = True) -> Iterator[bool]:
    """Hold the lock at this path, and yield whether it was taken, which is always so with `wait`.

    A child that is forked meanwhile does not hold it.
    """
    # Only asking must work in a read-only folder too.
    read_only = not wait and os.path.exists(path) and not os.access(path, os.W_OK)
    descriptor = files.open_lock(path, read_only=read_only)
    owner = os.getpid()
    taken = False
    try:
        _descriptors.add(descriptor)
        taken = _lock(descriptor, wait)
        yield taken
    finally:
        if os.getpid() == owner:
            try:
                # A child that is between fork and exec shares the lock, so closing alone may leave it held.
                if taken:
                    _unlock(descriptor)
            finally:
                _descriptors.discard(descriptor)
                os.close(descriptor)


def _lock(descriptor: int, wait: bool) -> bool:
    while True:
        try:
            if sys.platform == "win32":
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
        except _HELD:
            if not wait:
                return False
            time.sleep(_POLL_SECONDS)  # Windows has no call that waits for as long as it takes.


def _unlock(descriptor: int) -> None:
    if sys.platform == "win32":
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _disown() -> None:
    """Close a forked child's copies, or it would hold its parent's locks after the parent was killed."""
    while _descriptors:
        with contextlib.suppress(OSError):
            os.close(_descriptors.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
