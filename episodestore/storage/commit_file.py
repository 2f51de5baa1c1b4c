"""Reading and writing the commit's file, and its spare copy."""

import contextlib
import os
import weakref

from episodestore.errors import CorruptStoreError, FormatError, SignatureError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.commit import Commit, check_whole, is_sealed
from episodestore.storage.names import COMMIT, CONTROL, COPY

_MOST_BYTES = 64 << 20
#: By a writer's own Folder. Parsing back what it wrote a moment ago would take a sixth of its next commit's time.
_expected: weakref.WeakKeyDictionary[Folder, Commit] = weakref.WeakKeyDictionary()


def expect_commit(folder: Folder, commit: Commit) -> None:
    """Have `read_commit` return this very commit if it finds its bytes. Parsing those must give just the same."""
    _expected[folder] = commit


def read_commit(folder: Folder) -> Commit:
    """Return the current commit. Takes no lock: the file is replaced atomically."""
    with files.explained(f"read {folder.path}", "check the path and the permissions"):
        data = _read(folder, COMMIT)
        expected = _expected.get(folder)
        if expected and expected.to_bytes() == data:
            return expected
        if data:
            return Commit.from_bytes(data, folder.path)
        # With a spare, the commit is lost, unless the store was created since the line above.
        if _read(folder, COPY):
            return Commit.from_bytes(_read(folder, COMMIT), folder.path)
    if not os.path.exists(folder.path):
        raise FormatError(f"there is no store at {folder.path}; check the path, or create one with es.Writer")
    raise FormatError(
        f"{folder.path} is not an episode store (it has no {COMMIT}); "
        "if it is a dataset of another kind, convert it with `episodestore import`"
    )


def commit_bytes(folder: Folder) -> bytes:
    """Return the current commit as it is stored, or nothing if there is none."""
    with files.explained(f"read {folder.path}", "check the path and the permissions"):
        return _read(folder, COMMIT)


def _read(folder: Folder, name: str) -> bytes:
    try:
        return folder.read(name, _MOST_BYTES)
    except FileNotFoundError:
        return b""


def _read_spare(folder: Folder) -> bytes:
    return _read(folder, COPY).rstrip(b" ")


def read_or_spare(folder: Folder) -> tuple[Commit, bool]:
    """Return the commit, or else its spare copy, which can be older after a crash, and whether it is the spare."""
    try:
        return read_commit(folder), False
    except (CorruptStoreError, FormatError) as error:
        # A newer format is no damage, and an older spare must never take its place.
        is_newer = isinstance(error, FormatError) and is_sealed(_read(folder, COMMIT))
        if not is_newer:
            with contextlib.suppress(CorruptStoreError, FormatError):
                return Commit.from_bytes(_read_spare(folder), folder.path), True
        raise


def write_commit(folder: Folder, commit: Commit) -> None:
    """Make `commit` the store's state, durably. All that it points at must be durable already."""
    try:
        check_whole(commit)
    except ValueError as error:
        problem = f"this change would leave a commit that cannot be read ({error}), so it was not made"
        raise CorruptStoreError(f"{folder.path}: {problem}; run `episodestore verify`") from None
    data = commit.to_bytes()
    if len(data) > _MOST_BYTES:
        raise SignatureError(f"a signature may take {_MOST_BYTES:,} bytes, got {len(data):,}; give fewer `names`")
    files.put(folder.locate(COMMIT), data)
    files.sync(folder.locate(CONTROL))


def write_spare(folder: Folder, commit: Commit) -> None:
    """Overwrite the spare copy in place, which costs no fsync. The commit must be durable."""
    old = _read(folder, COPY)
    new = commit.to_bytes().ljust(len(old))
    if new == old:
        return
    if not files.is_private(folder.locate(COPY)):
        files.unlink(folder.locate(COPY))
    files.write(folder.locate(COPY), [(0, new)])


def is_settled(folder: Folder) -> bool:
    """Say whether the commit is known to be durable: its writer may have died before syncing it."""
    return _read_spare(folder) == _read(folder, COMMIT)
