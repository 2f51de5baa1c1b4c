"""Making a new store, or making sure that one is fit to write to."""

import os

from episodestore.arrays import metadata
from episodestore.arrays.layout import MAX_SHARD_ROWS, plan
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import paths
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import read_commit
from episodestore.storage.locking import lock
from episodestore.storage.names import COMMIT, CONTROL, COPY, TABLE
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.tidying import tidy
from episodestore.storage.transaction import Transaction, move_home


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
                snapshot.array(name).open_shard(layout.shards[-1])
        files.sync(folder.locate(CONTROL))
        tidy(folder, snapshot.commit, sweep=True)
        return move_home(folder, snapshot.commit)


def _first_commit(folder: Folder, shard_steps: int) -> Commit:
    files.make_folders(folder.path)
    files.sync(folder.path)  # Without its control folder, what comes next would look like another's data.
    files.put(folder.locate(f"{CONTROL}/{metadata.NAME}"), metadata.render(plan(Field((), "uint8"), "", 1)))
    first = Transaction(Snapshot(folder, Commit(signature={}, arrays={}, shard_steps=shard_steps)))
    first.declare({})
    first.start_history()
    first.summary = "create the store"
    return first.commit()


def _is_unborn(folder: Folder) -> bool:
    """Say whether no commit was ever made here, as opposed to one having been lost."""
    traces = (COMMIT, COPY, TABLE, "steps")
    return not any(os.path.lexists(folder.locate(name)) for name in traces)
