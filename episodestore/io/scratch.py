"""Folders for work in progress, which a later run clears if their process was killed.

Each holds a lock file, named for its host, and a folder "work". That is made only once the lock is held, so a folder
with work and a free lock is abandoned. Another host's lock may not show here, so its folders are left alone.
"""

import contextlib
import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from episodestore.io import locks

_WORK = "work"
_TEMPORARY_PREFIX = "episodestore-buffer-"
_PREFIXES = (".import-", ".export-", _TEMPORARY_PREFIX)
_OWNER_MAY_ALL = 0o700


@contextlib.contextmanager
def scratch(parent: Path, kind: str) -> Iterator[Path]:
    """Yield an empty hidden folder under `parent`, for an "import" or an "export", and remove it afterwards."""
    mode = parent.stat().st_mode & 0o7777 | _OWNER_MAY_ALL  # A cluster's workers may run as another user.
    with contextlib.ExitStack() as until:
        yield _make(parent, f".{kind}-", mode, until)


class Scratch:
    """A private folder under TMPDIR, at `path`. It goes with this object, but not with a pickled or forked copy."""

    def __init__(self) -> None:
        parent = Path(tempfile.gettempdir())
        sweep(parent)
        until = contextlib.ExitStack()
        weakref.finalize(self, _close_in_owner, until, os.getpid())
        self.path = str(_make(parent, _TEMPORARY_PREFIX, _OWNER_MAY_ALL, until))


def sweep(parent: Path) -> None:
    """Remove the folders of this host's runs that have died."""
    for prefix in _PREFIXES:
        for folder in list(parent.glob(f"{prefix}*")):
            with contextlib.suppress(OSError):  # It is another user's, or has just gone.
                if _is_abandoned(folder):
                    _remove(folder)


def _make(parent: Path, prefix: str, mode: int, until: contextlib.ExitStack) -> Path:
    """Return a new folder for work, which is locked until the stack closes, and then removed."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent.absolute()))
    until.callback(_remove, folder)
    folder.chmod(mode)
    until.enter_context(locks.locked(str(_lock_in(folder))))
    work = folder / _WORK
    work.mkdir()
    work.chmod(mode)
    return work


def _is_abandoned(folder: Path) -> bool:
    if folder.is_symlink() or not _lock_in(folder).is_file() or not (folder / _WORK).is_dir():
        return False
    with locks.locked(str(_lock_in(folder)), wait=False) as taken:
        return taken


def _lock_in(folder: Path) -> Path:
    return folder / f"{socket.gethostname()}.lock"


def _close_in_owner(until: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        until.close()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder / _WORK, ignore_errors=True)  # First, so that a kill here leaves it to `sweep`.
    shutil.rmtree(folder, ignore_errors=True)
