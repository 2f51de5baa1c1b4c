"""What the commands that change a store share. Each is one commit; `--dry-run` makes its checks without writing."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import click

from episodestore.cli.common import dry_run_option, emit_json, json_option, plain, store_argument
from episodestore.io.folder import Folder
from episodestore.storage import held_back
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from episodestore.wording import listing

Command = Callable[..., None]


def edit_arguments(command: Command) -> Command:
    """Add STORE, --dry-run and --json."""
    return store_argument(dry_run_option(json_option(command)))


@contextlib.contextmanager
def editing(path: str, dry_run: bool) -> Iterator[tuple[Store, Change | None]]:
    """Yield the store as it is under the lock, so that no other writer comes between selecting and editing."""
    folder = Folder(path)
    held_back.commit(folder)
    snapshot = Snapshot.latest(folder)
    with contextlib.nullcontext() if dry_run else changing(snapshot.folder, Catalog()) as change:
        yield Store(change.base if change else snapshot), change


def report(verbs: tuple[str, str], what: str, dry_run: bool, as_json: bool, **facts: Any) -> None:
    if as_json:
        return emit_json({"dry_run": dry_run} | facts)
    ids = f" (ids {listing(facts['ids'])})" if facts.get("ids") else ""
    click.echo(plain(f"{f'Would {verbs[0]}' if dry_run else verbs[1]} {what}{ids}"))
