"""The folders of buffers that do not keep everything."""

import contextlib
import os
import shutil
import socket
import tempfile
import weakref
from pathlib import Path

from episodestore.io import locks

_PREFIX = "episodestore-buffer-"


class Scratch:
    """A temporary folder, which goes with the object that made it and not with a copy of that.

    One whose process was killed is removed when the next is made on that host.
    """

    def __init__(self) -> None:
        _sweep()
        folder, lock = Path(tempfile.mkdtemp(prefix=_PREFIX)), contextlib.ExitStack()
        weakref.finalize(self, _remove, folder, lock, os.getpid())
        lock.enter_context(locks.locked(str(_lock_in(folder))))
        self.path = str(folder / "work")
        os.mkdir(self.path)  # Only now, so that a folder with work and a free lock is abandoned.


def _lock_in(folder: Path) -> Path:
    return folder / f"{socket.gethostname()}.lock"  # Another host's lock may not show here.


def _sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # It is another user's, or has just gone.
            if not folder.is_symlink() and (folder / "work").is_dir() and _lock_in(folder).is_file():
                with locks.locked(str(_lock_in(folder)), wait=False) as abandoned:
                    if abandoned:
                        shutil.rmtree(folder)


def _remove(folder: Path, lock: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        lock.close()
        shutil.rmtree(folder, ignore_errors=True)
