"""Hidden folders for work in progress, which the next run clears if their process was killed."""

import contextlib
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from episodestore.io import locks


@contextlib.contextmanager
def scratch(parent: Path, kind: str) -> Iterator[Path]:
    """Yield an empty folder under `parent`, for an "import" or an "export", and remove it afterwards."""
    folder = Path(tempfile.mkdtemp(prefix=f".{kind}-", dir=parent.absolute()))
    try:
        folder.chmod(parent.stat().st_mode & 0o7777 | 0o700)  # A cluster's workers may run as another user.
        with locks.locked(str(folder / _lock_name())):
            (work := folder / "work").mkdir()  # Only now, so that a folder with work and a free lock is abandoned.
            work.chmod(folder.stat().st_mode)
            yield work
    finally:
        _remove(folder)


def sweep(parent: Path) -> None:
    """Remove the folders of this host's runs that have died. Another host's lock may not show here."""
    for folder in (*parent.glob(".import-*"), *parent.glob(".export-*")):
        with contextlib.suppress(OSError):  # It is another user's, or has just gone.
            if folder.is_symlink() or not (folder / _lock_name()).is_file() or not (folder / "work").is_dir():
                continue
            with locks.locked(str(folder / _lock_name()), wait=False) as abandoned:
                pass
            if abandoned:
                _remove(folder)


def _lock_name() -> str:
    return f"{socket.gethostname()}.lock"


def _remove(folder: Path) -> None:
    shutil.rmtree(folder / "work", ignore_errors=True)  # First, so that a kill here leaves it to `sweep`.
    shutil.rmtree(folder, ignore_errors=True)
