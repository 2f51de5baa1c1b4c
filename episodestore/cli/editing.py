"""What the commands that change a store share. Each is one commit; `--dry-run` makes its checks without writing."""

import contextlib
from collections.abc import Iterator

from episodestore.aliases import Json
from episodestore.cli import render
from episodestore.cli.options import Command, dry_run_option, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.io.folder import Folder
from episodestore.storage import held_back
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from episodestore.wording import listing

_PAST_TENSE = {
    "add": "Added",
    "delete": "Deleted",
    "drop": "Dropped",
    "mark": "Marked",
    "merge": "Merged",
    "relabel": "Relabelled",
    "remove": "Removed",
    "rename": "Renamed",
    "set": "Set",
    "trim": "Trimmed",
}


def edit_arguments(command: Command) -> Command:
    """Add STORE, --dry-run and --json."""
    return store_argument(dry_run_option(json_option(command)))


@contextlib.contextmanager
def editing(path: str, dry_run: bool) -> Iterator[tuple[Store, Change | None]]:
    """Yield the store, and the change that is committed when the block ends. A dry run has none.

    The store is as it is under the lock, so no other writer comes between selecting and editing.
    """
    folder = Folder(path)
    held_back.commit(folder)
    snapshot = Snapshot.latest(folder)  # Raises if there is no store, before a lock would make its folder.
    if dry_run:
        yield Store(Selection(snapshot)), None
        return
    with changing(snapshot.folder, Catalog()) as change:
        yield Store(Selection(change.base)), change


def report(verb: str, what: str, dry_run: bool, as_json: bool, **facts: Json) -> None:
    """Say what was done, or would be. `facts` are the keys of the JSON."""
    if as_json:
        emit_json({"dry_run": dry_run} | facts)
        return
    done = f"Would {verb}" if dry_run else _PAST_TENSE[verb]
    ids = f" (ids {listing(facts['ids'])})" if facts.get("ids") else ""
    render.line(f"{done} {what}{ids}")
