"""The one place that commits: the lock, and the order of writes and syncs that makes a change atomic."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator

from episodestore.arrays import metadata
from episodestore.arrays.appender import Appender
from episodestore.arrays.layout import MAX_SHARD_ROWS, Layout, plan
from episodestore.errors import EpisodeStoreError, FormatError, UsageError
from episodestore.fields.field import Field, Kind, is_mapped
from episodestore.fields.signature import Signature
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage import paths
from episodestore.storage.commit import (
    ABOUT,
    COMMIT,
    CONTROL,
    COPY,
    LOCK,
    TABLE,
    TEXTS,
    Commit,
    all_arrays,
    is_settled,
    read_commit,
    write_commit,
    write_spare,
)
from episodestore.storage.snapshot import Snapshot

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


class Transaction:
    """Changes to a store's arrays, made under the lock. Nothing counts until `commit`."""

    def __init__(self, base: Snapshot) -> None:
        paths.check_inside(base.folder, base.commit)
        self.base = base
        self.folder = base.folder
        #: These four become the new commit.
        self.signature = base.signature
        self.arrays = dict(base.commit.arrays)
        self.first_id = base.commit.first_id
        self.next_id = base.commit.next_id
        self._appenders: dict[str, Appender] = {}
        self._unsynced: set[str] = set()
        #: The size that each file which is appended to had before.
        self._sizes: dict[str, int] = {}
        self._swept = False

    def appender(self, name: str) -> Appender:
        """Return the one appender that this transaction has for an array."""
        if name not in self._appenders:
            layout = self.arrays[name]
            is_committed = layout is self.base.commit.arrays.get(name)
            if is_committed and layout.shards and layout.stop % layout.shard_rows:
                self.base.array(name).file(layout.shards[-1])  # Appending would cover up damage there.
                last = self.folder.locate(layout.shard_name(layout.shards[-1]))
                files.make_private(last)
                self._sizes[last] = os.path.getsize(last)
            self._appenders[name] = Appender(self.folder, layout, self._unsynced)
        return self._appenders[name]

    def declare(self, signature: Signature) -> None:
        """Set the signature, with a new array for each that it needs and none for any other."""
        self.signature = signature
        wanted = all_arrays(signature)
        self.arrays = {name: layout for name, layout in self.arrays.items() if name in wanted}
        for name, field in wanted.items():
            if name not in self.arrays:
                self.create(name, field)

    def create(self, name: str, field: Field, start: int = 0) -> None:
        """Put an empty array, whose first row will be `start`, in the place of any of this name."""
        most_rows = _most_shard_rows(name, field, self.base.commit.shard_steps)
        layout = plan(field, paths.choose(self.folder, name, self._taken()), most_rows, name in TEXTS)
        self._make(layout)
        self.arrays[name] = dataclasses.replace(layout, start=start, stop=start - start % layout.shard_rows)
        self._appenders.pop(name, None)
        self.appender(name).skip(start % layout.shard_rows)

    def move_home(self, name: str) -> None:
        """Give a committed array its usual path, if that is free, without copying its bytes."""
        old = self.arrays[name]
        if paths.is_free(self.folder, paths.home(name), self._taken()):
            new = dataclasses.replace(old, path=paths.home(name))
            self.arrays[name] = new
            self._make(new)
            for shard in old.shards:
                target = self.folder.locate(new.shard_name(shard))
                files.link(self.folder.locate(old.shard_name(shard)), target)
                self._unsynced.add(target)

    def retire(self, name: str, start: int) -> None:
        """Give up an array's rows before `start`. Shards that hold no others go after the commit."""
        self.appender(name)
        self.arrays[name] = dataclasses.replace(self.arrays[name], start=max(start, self.arrays[name].start))

    def _taken(self) -> set[str]:
        """Return the paths that the base or this transaction uses."""
        if not self._swept:
            paths.sweep(self.folder, self.base.commit)  # A failed attempt may hold the paths that are wanted.
            self._swept = True
        return {layout.path for arrays in (self.arrays, self.base.commit.arrays) for layout in arrays.values()}

    def _make(self, layout: Layout) -> None:
        self._unsynced.update(metadata.make_groups(self.folder, layout.path))
        metadata.update_shape(self.folder, dataclasses.replace(layout, stop=0))  # It must not lead the commit.

    def commit(self) -> Commit:
        """Make the changes durable, all at once, and return the store's new state."""
        old = self.base.commit
        for name, appender in self._appenders.items():
            if name in self.arrays:
                self.arrays[name] = dataclasses.replace(appender.finish(), start=self.arrays[name].start)
        new = dataclasses.replace(
            old, signature=self.signature, arrays=self.arrays, first_id=self.first_id, next_id=self.next_id
        )
        if new == old and _kinds(new) == _kinds(old):
            if not is_settled(self.folder):  # The caller will rely on what it found, such as a stored key.
                files.sync(self.folder.locate(CONTROL))
                tidy(self.folder, old, sweep=True)
            return old
        new = dataclasses.replace(new, sequence=old.sequence + 1)
        for path in sorted(self._unsynced, reverse=True):
            files.sync(path)  # Rows must be durable before the commit points at them.
        write_commit(self.folder, new)
        tidy(self.folder, new, sweep=not _first_shards(old) <= _first_shards(new))
        return new

    def abort(self) -> None:
        """Give back the space that was taken, which matters on a full disk. The commit may have happened."""
        if self._unsynced:
            with contextlib.suppress(OSError, EpisodeStoreError):
                current = read_commit(self.folder)
                if current == self.base.commit:
                    for path, size in self._sizes.items():
                        files.shrink(path, size)
                paths.sweep(self.folder, current)


def _most_shard_rows(name: str, field: Field, shard_steps: int) -> int:
    if not name.startswith("episodes/") and not field.per_episode:
        return shard_steps
    # These grow by episodes, so large shards would be mostly index and padding.
    most = max(shard_steps // 32, min(shard_steps, 16))
    if name == ABOUT:
        return min(most, 64)
    return min(most, 1 << 16 if is_mapped(field) else 2048)


def _kinds(commit: Commit) -> list[Kind | None]:
    """Fields that differ only in their kind are equal."""
    return [field.kind for field in commit.signature.values()]


def _first_shards(commit: Commit) -> set[tuple[str, int]]:
    return {(layout.path, layout.shards.start) for layout in commit.arrays.values()}


def tidy(folder: Folder, commit: Commit, *, sweep: bool) -> None:
    """Bring the rest of the folder in line with the current, durable commit. What fails now is done next time."""
    with contextlib.suppress(OSError):
        for layout in commit.arrays.values():
            metadata.update_shape(folder, layout)
        write_spare(folder, commit)
        if sweep:
            files.sync(folder.locate(COPY))  # An older spare would point at the files that are about to go.
    if sweep:
        with contextlib.suppress(OSError):
            paths.sweep(folder, commit)


@contextlib.contextmanager
def transaction(folder: Folder) -> Iterator[Transaction]:
    """Lock the store, and commit when the block ends without an error."""
    with lock(folder):
        change = Transaction(Snapshot(folder, read_commit(folder)))
        try:
            yield change
            change.commit()
        except BaseException:
            change.abort()
            raise


def is_vacant(folder: Folder) -> bool:
    """Say whether there is nothing at this path, or an empty folder."""
    if os.path.isdir(folder.path):
        return not set(os.listdir(folder.path)) - {"lost+found", ".DS_Store"}
    return not os.path.exists(folder.path)


def create_or_open(folder: Folder, shard_steps: int | None = None) -> Commit:
    """Return the commit of a store that is fit to write to, making one if the folder is missing or empty."""
    with files.explained(f"create {folder.path}", "check the path and the permissions"):
        if not os.path.isdir(folder.locate(CONTROL)):
            # Another process that is creating the store makes the control folder first.
            if not is_vacant(folder) and not os.path.isdir(folder.locate(CONTROL)):
                raise FormatError(f"{folder.path} exists and is not an episode store; choose a new or empty folder")
            files.make_folders(folder.locate(CONTROL))
    with lock(folder):
        if _is_unborn(folder):
            return _first_commit(folder, shard_steps or MAX_SHARD_ROWS)
        snapshot = Snapshot(folder, read_commit(folder))
        paths.check_inside(folder, snapshot.commit)
        for name, layout in snapshot.commit.arrays.items():
            if layout.shards:  # Better to learn of damage now than after recording for an hour.
                snapshot.array(name).shard(layout.shards[-1])
        files.sync(folder.locate(CONTROL))
        tidy(folder, snapshot.commit, sweep=True)
        return snapshot.commit


def _first_commit(folder: Folder, shard_steps: int) -> Commit:
    files.make_folders(folder.path)
    files.sync(folder.path)  # Without its control folder, what comes next would look like another's data.
    files.put(folder.locate(f"{CONTROL}/{metadata.NAME}"), metadata.render(plan(Field((), "uint8"), "", 1)))
    first = Transaction(Snapshot(folder, Commit(signature={}, arrays={}, shard_steps=shard_steps)))
    first.declare({})
    return first.commit()


def _is_unborn(folder: Folder) -> bool:
    """Say whether no commit was ever made here, as opposed to one having been lost."""
    traces = (COMMIT, COPY, TABLE, "steps")
    return not any(os.path.lexists(folder.locate(name)) for name in traces)
