"""The user's bounded folder of fetched files, which all of their processes share.

It holds the entries, named by a hash of their keys; drafts of entries, with a random suffix; the locks; and `used`,
a count of bytes that is never too low. It may be deleted whenever nothing is being fetched.
"""

import contextlib
import hashlib
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterable
from typing import NamedTuple

from episodestore.errors import StorageError, UsageError
from episodestore.extras import require
from episodestore.io import files, locks, windows

_DEFAULT_GB = "16"
_ENTRY_OR_DRAFT = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]+)?")
#: An eviction goes down to this share of the limit, so that the next entries need none.
_EVICT_TO = 0.9


class _Entry(NamedTuple):
    opened_ns: int
    size: int
    path: str


def limit() -> int:
    """Return the most bytes that the cache may hold."""
    text = os.environ.get("EPISODESTORE_CACHE_GB") or _DEFAULT_GB
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        raise UsageError(f"EPISODESTORE_CACHE_GB must be a number of gigabytes, such as 50 or 0.5, got {text!r}")
    return int(float(text) * 1e9)


def descriptor(key: str, size: int, content: Iterable[files.Buffer]) -> int:
    """Open the entry for `key`. If there is none, one process takes `content` to make it, and the others wait.

    An entry appears whole and never changes, so it is safe to map, and to go on using after it is evicted.
    """
    with files.explained("use the cache", "set EPISODESTORE_CACHE_DIR to a local disk with room"):
        root = _root()
        name = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
        path = os.path.join(root, name)
        with locks.locked(os.path.join(root, f"lock.{name[:2]}")):
            with contextlib.suppress(FileNotFoundError):
                if os.stat(path).st_size == size:
                    os.utime(path)
                    return files.open_to_read(path)
            return _fill(root, path, size, content)


def _root() -> str:
    """Return the cache's folder, which is made on first use, and which no other user can enter."""
    base = os.environ.get("EPISODESTORE_CACHE_DIR") or require("platformdirs", "remote").user_cache_dir()
    user = 0 if sys.platform == "win32" else os.getuid()
    root = os.path.join(os.path.expanduser(base), f"episodestore-{user}")
    os.makedirs(root, stat.S_IRWXU, exist_ok=True)
    status = os.lstat(root)
    is_own_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == user
    open_to_others = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    if sys.platform != "win32" and (open_to_others or not is_own_folder):
        raise StorageError(
            f"the cache {root} must be a folder that only you can use; chmod it to 700, or set EPISODESTORE_CACHE_DIR"
        )
    return root


def _fill(root: str, path: str, size: int, content: Iterable[files.Buffer]) -> int:
    """Make an entry, and return a descriptor of it. One that is larger than the cache gets no name."""
    draft = f"{path}.{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        stack.callback(_remove, draft)
        with locks.locked(os.path.join(root, "lock")):
            _make_room(root, size)
            created = os.open(draft, os.O_RDWR | os.O_CREAT | files.BINARY, 0o600)
            if sys.platform == "win32":  # It is renamed while it is open.
                os.close(created)
                created = windows.open_shared(draft, write=True)
            file = stack.enter_context(os.fdopen(created, "r+b"))
            file.truncate(size)  # So that others count it at its full size.
        file.writelines(content)
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave zeros under the entry's name.
        if size <= limit():
            with contextlib.suppress(OSError):  # The draft may have been evicted already.
                os.replace(draft, path)
        return os.dup(file.fileno())


def _make_room(root: str, size: int) -> None:
    """Count `size` more bytes as used, evicting if need be. The count spares most listings of the folder."""
    counter = os.path.join(root, "used")
    most = limit()
    used = _read_count(counter)
    if used is None or used + size > most:
        used = _evict(root, down_to=most * _EVICT_TO - size)
    files.write(counter, [(0, b"%20d" % (used + size))])


def _read_count(path: str) -> int | None:
    try:
        with open(path, "rb") as file:
            return int(file.read())
    except (FileNotFoundError, ValueError):
        return None


def _evict(root: str, down_to: float) -> int:
    """Remove the entries opened longest ago, and return the bytes of those that are left."""
    entries = []
    for name in filter(_ENTRY_OR_DRAFT.fullmatch, os.listdir(root)):
        path = os.path.join(root, name)
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            entries.append(_Entry(opened_ns=status.st_mtime_ns, size=status.st_size, path=path))
    used = sum(entry.size for entry in entries)
    for entry in sorted(entries):
        if used <= down_to:
            break
        _remove(entry.path)
        used -= entry.size
    return used


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # Windows keeps a file that is mapped.
        os.unlink(path)
