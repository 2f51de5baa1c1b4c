"""Which edit an undo takes back, and between which versions it lies."""

from collections.abc import Iterator
from typing import NamedTuple

from episodestore.errors import NotFoundError, UsageError
from episodestore.storage.history import History
from episodestore.storage.versions import Entry, with_standing
from episodestore.wording import runs_of


class Target(NamedTuple):
    """An edit that stands."""

    #: The entry of its last version.
    entry: Entry
    #: The versions before and after each run of its commits, newest first. Others can commit during an import.
    spans: list[tuple[int, int]]


def choose(history: History, version: int | None) -> Target:
    """Return the edit that made this version, or else the newest one that is not an undo and was not taken back."""
    path = history.head.folder.path
    if version is None:
        chosen = next((entry for entry in _standing(history, since=0) if not entry.undoes), None)
        if chosen is None:
            raise UsageError(
                f"{path} has no edit to take back; recording is none. `episodestore log` lists the versions"
            )
    else:
        chosen = history.entry(version)
        if not chosen.edit:
            raise UsageError(
                f"version {chosen.version} of {path} ({chosen.summary}) is no edit; delete what it added, "
                f"or `restore` version {chosen.version - 1}"
            )
    if chosen.edit not in history.recent or chosen.edit - 1 not in history:
        gone = history.missing(chosen.edit - 1)
        raise NotFoundError(f"version {chosen.version} ({chosen.summary}) cannot be taken back: {gone}")
    entries = [entry for entry in _standing(history, since=chosen.edit) if entry.edit == chosen.edit]
    if not entries:
        raise UsageError(
            f"version {chosen.version} of {path} ({chosen.summary}) has been taken back already, by undo or restore"
        )
    runs = runs_of(entry.version for entry in entries)
    return Target(entry=entries[0], spans=[(first - 1, stop - 1) for first, stop in reversed(runs)])


def _standing(history: History, since: int) -> Iterator[Entry]:
    """Yield the versions of the edits that were not taken back, newest first. An undo that was counts for nothing."""
    for entry, stands in with_standing(reversed(history)):
        if entry.version < max(since, history.recent.start):
            return
        if stands:
            yield entry
