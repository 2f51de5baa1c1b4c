"""Which edit an undo takes back, and between which versions it lies."""

from collections.abc import Iterator
from typing import NamedTuple

from episodestore.errors import NotFoundError, UsageError
from episodestore.storage.history import History
from episodestore.storage.versions import Entry, with_added, with_standing
from episodestore.wording import runs_of


class Target(NamedTuple):
    """An edit that stands."""

    #: The entry of its last version, with a summary of them all.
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
    spans = [(first - 1, stop - 1) for first, stop in reversed(runs)]
    last = entries[0]
    if len(entries) > 1:
        added = (range(history.entry(before).next_id, history.entry(after).next_id) for before, after in spans)
        last = last._replace(summary=with_added(last.summary, [id_ for ids in added for id_ in ids]))
    return Target(entry=last, spans=spans)


def _standing(history: History, since: int) -> Iterator[Entry]:
    """Yield the versions of the edits that were not taken back, newest first. An undo that was counts for nothing."""
    for entry, stands in with_standing(reversed(history)):
        if entry.version < max(since, history.recent.start):
            return
        if stands:
            yield entry
