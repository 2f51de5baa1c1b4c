"""Every call that changes a file.

Fault tests replace these functions and this module's `os`. So callers write `files.sync(...)`, and no other module
changes a store's files by itself.
"""

import contextlib
import errno
import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from episodestore.errors import EpisodeStoreError, StorageError
from episodestore.io import advice, windows
from episodestore.io.retry import retried

if sys.platform != "win32":
    import fcntl

Buffer = bytes | memoryview
T = TypeVar("T")

#: Flags of `os.open` that only some systems have.
BINARY: int = getattr(os, "O_BINARY", 0)
NONBLOCK: int = getattr(os, "O_NONBLOCK", 0)
_NOFOLLOW: int = getattr(os, "O_NOFOLLOW", 0)
# A store may come from anywhere: a link in a file's place must not lead a write outside, nor a pipe block it.
_CREATE = os.O_CREAT | BINARY | _NOFOLLOW | NONBLOCK
_MODE = 0o666

_WRITE_BYTES = 4 << 20
_COPY_BYTES = 8 << 20
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
#: The end of the name under which a removed file waits for its readers.
_DISCARDED = ".discarded"


def open_to_read(path: str) -> int:
    """Return a descriptor that does not keep a writer from removing the file."""
    if sys.platform == "win32":
        return _patiently(lambda: windows.open_shared(path))
    # Without NONBLOCK, a pipe in a file's place would hang the reader.
    return os.open(path, os.O_RDONLY | NONBLOCK)


def _patiently(work: Callable[[], T]) -> T:
    """Windows refuses to replace a file while it is read, and to open it while it is replaced. Both last a moment."""
    return retried(work, on=PermissionError, attempts=200, pause=0.01)


def write(path: str, pieces: Iterable[tuple[int, Buffer]], *, size: int = 0) -> None:
    """Write (offset, bytes) pieces in order, creating the file, and grow it to `size`. It never shrinks."""
    descriptor = open_to_write(path)
    try:
        for offset, data in pieces:
            write_into(descriptor, offset, data)
        if size and os.fstat(descriptor).st_size < size:
            _write_at(descriptor, b"\0", size - 1)
    finally:
        close(descriptor)


def open_to_write(path: str) -> int:
    return os.open(path, os.O_WRONLY | _CREATE, _MODE)


def close(descriptor: int) -> None:
    os.close(descriptor)


def write_into(descriptor: int, offset: int, data: Buffer) -> None:
    rest = memoryview(data)
    while rest:
        written = _write_at(descriptor, rest[:_WRITE_BYTES], offset)
        if len(data) > _WRITE_BYTES:
            advice.start_writing(descriptor, offset, written)
        rest = rest[written:]
        offset += written


def _write_at(descriptor: int, data: Buffer, offset: int) -> int:
    if hasattr(os, "pwrite"):
        return os.pwrite(descriptor, data, offset)
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.write(descriptor, data)


def sync(path: str) -> None:
    """Make a file's bytes, or a folder's entries, survive a power cut."""
    if sys.platform == "win32":
        _sync_on_windows(path)
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, whose entries their server has written already.
        if error.errno not in _UNSUPPORTED or not os.path.isdir(path):
            raise
    finally:
        os.close(descriptor)


def _sync_on_windows(path: str) -> None:
    try:
        descriptor = windows.open_shared(path, write=True)
        try:
            _flush(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Not every file system lets a folder be opened to write, or flushed. Any failed flush is EBADF.
        if error.errno not in (errno.EACCES, errno.EBADF, *_UNSUPPORTED) or not os.path.isdir(path):
            raise


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        try:  # There, fsync stops at the drive's cache. Not every file system has the full form.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def shrink(path: str, size: int) -> None:
    """Cut a file back to `size`. No reader may have a use for the bytes beyond."""
    if os.path.getsize(path) > size:
        os.truncate(path, size)


def replace(source: str, target: str) -> None:
    """Rename atomically."""
    if sys.platform == "win32":
        _patiently(lambda: os.replace(source, target))
    else:
        os.replace(source, target)


def put(path: str, data: bytes) -> None:
    """Replace a file's content atomically. It is durable once its folder is synced."""
    draft = path + ".next"
    unlink(draft)
    write(draft, [(0, data)])
    sync(draft)
    replace(draft, path)


def link(source: str, target: str, *, may_grow: bool = True) -> None:
    """Give a file a second name, or copy it where the file system has no hard links.

    On Windows one that `may_grow` is copied too, as `make_private` cannot replace a file there that is mapped.
    """
    if may_grow and sys.platform == "win32":
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
        _copy(source, target)
        return
    try:
        os.link(os.path.realpath(source), target)
    except FileExistsError:
        raise
    except OSError:
        _copy(source, target)


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as file:
        offsets = range(0, os.path.getsize(source), _COPY_BYTES)
        write(target, ((offset, file.read(_COPY_BYTES)) for offset in offsets))


def is_private(path: str) -> bool:
    """Say whether this is a plain file with no other name, so that writing in place changes nothing else."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink <= 1


def make_private(path: str) -> None:
    """Give a name a copy of its own, durably, if it shares its file: as after `cp -l`, or in a download cache."""
    if is_private(path):
        return
    if sys.platform == "win32" and not os.path.islink(path):
        raise StorageError(
            f"{path} has a hard link elsewhere, and on Windows such a file cannot be appended to; "
            "nothing was changed. Copy the store's folder, and write to the copy"
        )
    draft = path + ".next"
    unlink(draft)
    _copy(path, draft)
    sync(draft)
    # Until the rename is durable the copy has two names too, so a try that fails is repeated.
    guard = path + ".held"
    unlink(guard)
    link(draft, guard, may_grow=False)
    replace(draft, path)
    sync(os.path.dirname(path))
    unlink(guard)


def unlink(path: str) -> None:
    """Remove a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def discard(path: str, trash: str) -> None:
    """Remove a file that readers may have mapped, so that its name and its folder are free at once.

    Windows may keep the name until the last reader has gone, so there the file first moves to the folder `trash`.
    """
    if sys.platform != "win32":
        unlink(path)
        return
    aside = os.path.join(trash, secrets.token_hex(8) + _DISCARDED)
    with contextlib.suppress(FileNotFoundError):
        os.replace(path, aside)
    with contextlib.suppress(PermissionError):
        unlink(aside)


def empty_trash(trash: str) -> None:
    """Remove what `discard` had to leave, as far as its readers have gone."""
    for name in os.listdir(trash):
        if name.endswith(_DISCARDED):
            with contextlib.suppress(PermissionError):
                unlink(os.path.join(trash, name))


def make_folder(path: str) -> None:
    """Make one folder if it is not there."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)


def make_folders(path: str) -> None:
    """Make a folder and the missing ones above it, durably."""
    parent = os.path.dirname(path)
    if not os.path.isdir(parent):
        make_folders(parent)
    make_folder(path)
    with contextlib.suppress(PermissionError):  # A parent may be open to passing through, but not to reading.
        sync(parent)


def remove_folder(path: str) -> None:
    """Remove an empty folder."""
    os.rmdir(path)


def open_lock(path: str, *, read_only: bool) -> int:
    """Return a descriptor of a lock's file, creating the file if it is not there."""
    access = os.O_RDONLY if read_only else os.O_RDWR
    # Locking changes nothing in a file, so a link may be followed, but not to create one.
    create = NONBLOCK if os.path.islink(path) else _CREATE
    return os.open(path, access | create, _MODE)


@contextlib.contextmanager
def explained(doing: str, outcome: str) -> Iterator[None]:
    """Turn the system's errors into ours, with what was being done and what state is left."""
    try:
        yield
    except OSError as error:
        if isinstance(error, EpisodeStoreError):
            raise
        failure = StorageError(f"could not {doing}: {error}; {outcome}")
        failure.errno = error.errno
        raise failure from error
