"""What the commands that change a store share. Each is one commit; `--dry-run` makes its checks without writing."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

from episodestore.aliases import Json
from episodestore.cli import render
from episodestore.cli.options import Command, dry_run_option, json_option, refused_at_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Styled
from episodestore.inspect.shell import undo_command
from episodestore.io.folder import Folder
from episodestore.storage import held_back
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.rehearsal import Rehearsal, rehearsing
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from episodestore.wording import listing

_PAST_TENSE = {
    "add": "Added",
    "delete": "Deleted",
    "drop": "Dropped",
    "label": "Labelled",
    "mark": "Marked",
    "merge": "Merged",
    "relabel": "Relabelled",
    "remove": "Removed",
    "rename": "Renamed",
    "restore": "Restored",
    "set": "Set",
    "split": "Split",
    "tag": "Tagged",
    "take back": "Took back",
    "trim": "Trimmed",
    "update": "Updated",
}


@dataclasses.dataclass
class EditJob:
    """One run of a command that writes: its STORE, --dry-run and --json, and then what came of it."""

    path: str
    dry_run: bool
    as_json: bool
    #: Whether the edit made a version, or would.
    changed: bool = False
    #: The version that it made, which `undo` takes.
    version: int | None = None

    @contextlib.contextmanager
    def changing(self) -> Iterator[tuple[Store, Change]]:
        """Yield the store, and the change that is committed when the block ends, unless this is a dry run.

        The store is as it is under the lock, so no other writer comes between selecting and editing.
        """
        folder = Folder(self.path)
        held_back.commit(folder)
        snapshot = Snapshot.latest(folder)  # Raises if there is no store, before a lock would make its folder.
        if self.dry_run:
            rehearsal = Rehearsal(snapshot)
            with rehearsing(rehearsal) as change:
                yield Store(Selection(snapshot)), change
            self.changed = rehearsal.makes_version()
            return
        with changing(folder, Catalog()) as change:
            yield Store(Selection(change.base)), change
        self.version = change.arrays.edit.last_version if change.arrays.edit else None
        self.changed = self.version is not None

    def did(self, verb: str) -> str:
        """Return such as "Deleted", or "Would delete"."""
        return f"Would {verb}" if self.dry_run else _PAST_TENSE[verb]

    def report(self, verb: str, what: str, *, lists_ids: bool = True, **facts: Json) -> None:
        """Say what an edit did, or would do, and how to take it back. `facts` are the keys of the JSON."""
        if self.as_json:
            emit_json({"dry_run": self.dry_run, "version": self.version} | facts)
            return
        ids = f" (ids {listing(facts['ids'])})" if lists_ids and facts.get("ids") else ""
        render.line(f"{self.did(verb)} {what}{ids}")
        if self.version is not None:
            print_way_back(undo_command(self.path, self.version))
        elif not self.changed:
            render.line("That would change nothing." if self.dry_run else "That changed nothing.")


def print_way_back(command: str) -> None:
    render.line("To take it back: ", Styled(command, "good"))


def job_arguments(command: Command) -> Command:
    """Add STORE, --dry-run and --json, which the command receives as one argument, `job`."""

    @store_argument
    @dry_run_option
    @json_option
    @functools.wraps(command)
    def with_job(path: str, dry_run: bool, as_json: bool, **rest: object) -> None:
        command(job=EditJob(path=path, dry_run=dry_run, as_json=as_json), **rest)

    return with_job


def edit_arguments(command: Command) -> Command:
    """Add the `job_arguments` to a command that has no use for --at."""
    reason = "this command changes the current version; to work on from an earlier one, `episodestore restore` it first"
    return job_arguments(refused_at_option(reason)(command))
