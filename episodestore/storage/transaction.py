"""The one place that commits: the order of writes and syncs that makes a change atomic."""

import contextlib
import dataclasses
import itertools
import os
import secrets
import time
from collections.abc import Iterator

from episodestore.arrays import metadata
from episodestore.arrays.appender import Appender
from episodestore.arrays.layout import Layout
from episodestore.codecs.text import CheckedText
from episodestore.errors import EpisodeStoreError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import migration, paths
from episodestore.storage.commit import FORMAT, Commit
from episodestore.storage.commit_file import expect_commit, is_settled, read_commit, write_commit
from episodestore.storage.history import History, entry_before_history
from episodestore.storage.locking import lock
from episodestore.storage.names import (
    CONTROL,
    HISTORY,
    KEPT,
    SCHEMAS,
    TEXT,
    VERSIONS,
    all_arrays,
    is_history,
    portioned,
)
from episodestore.storage.planning import layout_for
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.tidying import gives_up_shards, only_for_tags, tidy
from episodestore.storage.versions import Edit, Schema, entry_for, rows_of

_STORE_ID_BITS = 52


class Transaction:
    """Changes to a store's arrays, made under the lock. Nothing counts until `commit`."""

    def __init__(self, base: Snapshot) -> None:
        paths.check_inside(base.folder, base.commit)
        self.base = base
        self.folder = base.folder
        #: These six become the new commit.
        self.signature = base.signature
        self.arrays = dict(base.commit.arrays)
        self.first_id = base.commit.first_id
        self.next_id = base.commit.next_id
        self.labels = base.commit.labels
        self.tags = base.commit.tags
        #: The fields of `signature` that may be missing.
        self.portioned = base.portioned
        #: What the history says of the new version, and the edit that it belongs to, if it is one.
        self.summary = "change the fields or the attrs"
        self.edit: Edit | None = None
        #: Set by a change that writes the history itself, and so makes no version: a compaction.
        self.keeps_version = False
        self._forgets = False
        self._format = base.commit.format
        self._appenders: dict[str, Appender] = {}
        self._unsynced: set[str] = set()
        #: The size that each file which is appended to had before.
        self._sizes: dict[str, int] = {}
        self._committed_names = base.commit.names_by_uid()

    def appender(self, name: str) -> Appender:
        """Return the one appender that this transaction has for an array."""
        if name not in self._appenders:
            if self._format != FORMAT:
                migration.check_no_old_writer(self.folder)  # A refusal is better before the work than after it.
            layout = self.arrays[name]
            committed = self._committed_names.get(layout.uid)
            if committed and layout.shards and layout.stop % layout.shard_rows:
                self.base.array(committed).file(layout.shards[-1])  # Appending would cover up damage there.
                last = self.folder.locate(layout.shard_name(layout.shards[-1]))
                files.make_private(last)
                self._sizes[last] = os.path.getsize(last)
            self._appenders[name] = Appender(self.folder, layout, self._unsynced)
        return self._appenders[name]

    def stop(self, name: str) -> int:
        """Return the number of an array's next row."""
        return self._appenders[name].stop if name in self._appenders else self.arrays[name].stop

    def text(self, array: str, text: str | None) -> int:
        """Append to one of the store's own text arrays and return the row, which is -1 for None."""
        if text is None:
            return -1
        appender = self.appender(array)
        appender.append([CheckedText.chunk(text)])
        return appender.stop - 1

    def declare(self, signature: Signature) -> None:
        """Set the signature, with a new array for each that it needs. Any other is set aside."""
        self.signature = signature
        self.portioned = portioned(signature)
        wanted = all_arrays(signature)
        for name in [name for name in self.arrays if name not in wanted and not is_history(name)]:
            self.set_aside(name)
        for name, field in wanted.items():
            if name not in self.arrays:
                self.create(name, field)

    def set_aside(self, name: str) -> None:
        """Take an array out of the current version, and keep it for the earlier ones."""
        self.rename(name, f"{KEPT}{self.arrays[name].uid:x}")

    def rename(self, name: str, new_name: str) -> None:
        """Give an array a name that is free. Its folder follows later."""
        self.arrays[new_name] = self.arrays.pop(name)
        if name in self._appenders:
            self._appenders[new_name] = self._appenders.pop(name)

    def create(self, name: str, field: Field, start: int = 0, most_rows: int | None = None) -> None:
        """Put an empty array, whose first row will be `start`, in the place of any of this name."""
        path = paths.choose(self.folder, name, self._taken())
        layout = layout_for(name, field, path, self.base.commit.shard_steps, most_rows)
        self._make(layout)
        self.arrays[name] = dataclasses.replace(layout, start=start, stop=start - start % layout.shard_rows)
        self._appenders.pop(name, None)
        self.appender(name).skip(start % layout.shard_rows)

    def move_home(self, name: str) -> None:
        """Give a committed array its usual path, or else one in its own group, without copying its bytes."""
        old = self.arrays[name]
        path = old.path if old.path == paths.home(name) else paths.choose(self.folder, name, self._taken())
        was_kept = old.path.startswith(KEPT) and not name.startswith(KEPT)
        is_in_own_way = old.path.lower() == paths.home(name).lower()  # It steps aside, and goes home next.
        if path != old.path and (path == paths.home(name) or was_kept or is_in_own_way):
            new = dataclasses.replace(old, path=path)
            self.arrays[name] = new
            self._make(new)
            for shard in (shard for part in old.parts() for shard in part.shards):
                target = self.folder.locate(new.shard_name(shard))
                files.link(self.folder.locate(old.shard_name(shard)), target, may_grow=shard in old.shards[-1:])
                self._unsynced.add(target)

    def retire(self, name: str, start: int) -> None:
        """Take an array's rows before `start` out of the current version. Earlier ones hold on to their shards."""
        old = self.arrays[name]
        if start > old.start:
            self.appender(name)
            needed = [*itertools.starmap(range, old.held), range(old.shards.start, start // old.shard_rows)]
            self.arrays[name] = dataclasses.replace(old, start=start).holding(needed)

    def forget_untagged(self) -> None:
        """Have the commit drop every earlier version that has no tag, and all that only those need."""
        self._forgets = True

    def migrate(self) -> None:
        """Give a store of format 1 a history, in which it is the first version."""
        if self._format == FORMAT:
            return
        migration.check_no_old_writer(self.folder)
        self._format = FORMAT
        self.start_history()
        self.text(SCHEMAS, Schema.of(self.base.commit).to_text())
        self.text(VERSIONS, entry_before_history(self.base).to_text())

    def start_history(self) -> None:
        """Put empty arrays in the place of the history's."""
        for name in HISTORY:
            self.create(name, TEXT)

    def _taken(self) -> set[str]:
        """Return the paths that the base or this transaction uses."""
        # A failed attempt may hold the paths that are wanted. Once this one has written, a sweep would take that too.
        if not self._unsynced:
            paths.sweep(self.folder, self.base.commit)
        return {layout.path for arrays in (self.arrays, self.base.commit.arrays) for layout in arrays.values()}

    def _make(self, layout: Layout) -> None:
        self._unsynced.update(metadata.make_groups(self.folder, layout.path))
        metadata.update_shape(self.folder, dataclasses.replace(layout, stop=0))  # It must not lead the commit.

    def commit(self) -> Commit:
        """Make the changes durable, all at once, and return the store's new state."""
        old = self.base.commit
        new = self.state()
        is_version = not self.keeps_version and self._differs_from_base(new)
        if new == old and not is_version:
            if not is_settled(self.folder):  # The caller will rely on what it found, such as a stored key.
                files.sync(self.folder.locate(CONTROL))
                tidy(self.folder, old, sweep=True)
            return old
        self.migrate()
        if is_version:
            self._add_version(dataclasses.replace(new, version=old.version + 1))
        self._clear_away()
        new = dataclasses.replace(
            self.state(),
            sequence=old.sequence + 1,
            version=old.version + 1 if is_version else old.version,
            store_id=old.identity if old.arrays else secrets.randbits(_STORE_ID_BITS),
        )
        for path in sorted(self._unsynced, reverse=True):
            files.sync(path)  # Rows must be durable before the commit points at them.
        write_commit(self.folder, new)
        if new.signature is old.signature and list(new.arrays) == list(old.arrays):  # Parsing sets fields and order.
            expect_commit(self.folder, new)
        if is_version and self.edit:
            self.edit.first_version = self.edit.first_version or new.version
            self.edit.last_version = new.version
        tidy(self.folder, new, sweep=gives_up_shards(old, new), since=old)
        if old.format != new.format:
            migration.announce(self.folder)
        return new

    def state(self) -> Commit:
        """Write the rows that wait, and return the state with them."""
        for name, appender in self._appenders.items():
            if name in self.arrays and appender.stop != self.arrays[name].stop:
                now = self.arrays[name]
                self.arrays[name] = dataclasses.replace(
                    appender.finish(), path=now.path, start=now.start, held=now.held
                )
        return dataclasses.replace(
            self.base.commit,
            signature=self.signature,
            arrays=dict(self.arrays),
            first_id=self.first_id,
            next_id=self.next_id,
            format=self._format,
            labels=self.labels,
            tags=self.tags,
        )

    def _differs_from_base(self, new: Commit) -> bool:
        """Say whether this is another version. An undo always is, so that the next one goes further back."""
        old = self.base.commit
        if not old.arrays or new.first_id != old.first_id or (self.edit and self.edit.undoes):
            return True
        return rows_of(new) != rows_of(old) or not Schema.of(new).same_as(Schema.of(old))

    def _add_version(self, new: Commit) -> None:
        schema = Schema.of(new)
        if not self.base.commit.arrays or not schema.same_as(Schema.of(self.base.commit)):
            self.text(SCHEMAS, schema.to_text())
        schema_row = self.stop(SCHEMAS) - 1
        entry = entry_for(new, schema=schema_row, time=time.time(), summary=self.summary, edit=self.edit)
        self.text(VERSIONS, entry.to_text())

    def _clear_away(self) -> None:
        """Drop what no version needs any more, and move what was set aside out of other Zarr readers' way."""
        if self._forgets:
            self.retire(VERSIONS, self.stop(VERSIONS) - 1)
            self.tags = tuple(tag for tag in self.tags if tag.name is not None)
            self.arrays = only_for_tags(self.arrays, self.tags, History(self.base))
        for name in self.arrays.keys() - self.base.commit.arrays.keys():
            if name.startswith(KEPT) and self.arrays[name].uid in self._committed_names:
                self.move_home(name)

    def abort(self) -> None:
        """Give back the space that was taken, which matters on a full disk. The commit may have happened."""
        if self._unsynced:
            with contextlib.suppress(OSError, EpisodeStoreError):
                current = read_commit(self.folder)
                if current == self.base.commit:
                    for path, size in self._sizes.items():
                        files.shrink(path, size)
                paths.sweep(self.folder, current)


@contextlib.contextmanager
def transaction(folder: Folder) -> Iterator[Transaction]:
    """Lock the store, and commit when the block ends without an error."""
    with lock(folder):
        change = Transaction(Snapshot(folder, read_commit(folder)))
        try:
            yield change
            new = change.commit()
        except BaseException:
            change.abort()
            raise
        if new.names_by_uid() != change.base.commit.names_by_uid():
            move_home(folder, new)


def move_home(folder: Folder, commit: Commit) -> Commit:
    """Give each array its usual path where that is free, for other Zarr readers. The caller holds the lock.

    It is a commit of its own, since a path is free only once the commit that used it is replaced. It makes no
    version, and what fails now is done when a writer next opens the store.
    """
    if commit.format != FORMAT or all(layout.path == paths.home(name) for name, layout in commit.arrays.items()):
        return commit
    change = Transaction(Snapshot(folder, commit))
    try:
        for name in commit.arrays:
            change.move_home(name)
        moved = change.commit()
    except OSError:
        change.abort()
        return read_commit(folder)
    return commit if moved == commit else move_home(folder, moved)


def migrate(folder: Folder) -> None:
    """Bring a store to the current format, ahead of a write that must not find out later that it cannot."""
    if read_commit(folder).format != FORMAT:
        with transaction(folder) as change:
            change.migrate()
