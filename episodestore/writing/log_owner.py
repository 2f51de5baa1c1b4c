"""Whose crash logs are whose: a writer's claim on its own, and those that no writer has any more."""

import contextlib
import os
import re
import secrets

from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage.names import SPOOLS
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import ORIGIN
from episodestore.writing.crash_log import CrashLog

#: <owner>.<origin>.steps
_NAME = re.compile(r"([0-9a-z]+)\.[0-9a-f]{1,16}\.steps")


class Owner:
    """A writer's claim on its logs: one lock, however many episodes are open, that ends with its process."""

    def __init__(self, folder: Folder) -> None:
        self.pid = os.getpid()
        files.make_folder(folder.locate(SPOOLS))
        self._prefix = folder.locate(f"{SPOOLS}/{secrets.token_hex(8)}")
        self._lock = contextlib.ExitStack()
        self._lock.enter_context(locks.locked(f"{self._prefix}.lock"))

    def new_path(self) -> str:
        origin = secrets.randbits(62) + 1
        return f"{self._prefix}.{origin:x}.steps"

    def release(self) -> None:
        self._lock.close()
        if os.getpid() == self.pid:
            with contextlib.suppress(OSError):
                files.unlink(f"{self._prefix}.lock")


def lock_of(log_path: str) -> str:
    """Return the lock file of the log's owner."""
    return f"{log_path.rsplit('.', 2)[0]}.lock"


def abandoned(folder: Folder) -> list[str]:
    """Return the paths of the logs whose writers are gone, oldest first."""
    root = folder.locate(SPOOLS)
    names = os.listdir(root) if os.path.isdir(root) else []
    found = []
    for name in filter(_NAME.fullmatch, names):
        path = os.path.join(root, name)
        if _is_unowned(path) and os.path.isfile(path):
            with contextlib.suppress(FileNotFoundError):
                found.append((os.path.getmtime(path), path))
    return [path for _, path in sorted(found)]


def _is_unowned(log_path: str) -> bool:
    lock = lock_of(log_path)
    if not os.path.exists(lock):
        return True
    with locks.locked(lock, wait=False) as taken:
        return taken


def waiting(folder: Folder) -> list[CrashLog]:
    """Return the abandoned logs that `repair` would recover. Each is read through."""
    logs = []
    for path in [] if folder.remote else abandoned(folder):
        with contextlib.suppress(FileNotFoundError):
            logs.append(CrashLog.load(path))
    stored = set(Snapshot.latest(folder).history[:, ORIGIN].tolist()) if logs else set()
    return [log for log in logs if log and log.steps and log.origin not in stored]
