"""Whether a store is a later state of another, so that publishing it over that one loses nothing.

A copy of a store shares its identity and its uids, and can still part ways. What tells them apart is the time of each
version. A store forgets old versions, so it keeps a receipt for each that it publishes. Without either, only the
arrays and the episodes can tell.
"""

import contextlib
import os

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import Layout
from episodestore.io import files
from episodestore.storage import runs, table
from episodestore.storage.commit import Commit
from episodestore.storage.history import History
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import CONTROL, KEYS, TABLE
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.versions import Entry
from episodestore.upkeep.uploads import check_rows

#: Holds an empty file for each version that was published, named for its number and its time.
_RECEIPTS = f"{CONTROL}/published"
_MOST_RECEIPTS = 256


def keep_receipt(source: Snapshot) -> None:
    """Note in a local store that this version was its own. One of format 1, or that is read-only, is left alone."""
    if source.commit.format == 1:
        return
    folder = source.folder.locate(_RECEIPTS)
    name = _receipt(History(source).entry(source.commit.version))
    with contextlib.suppress(OSError):
        files.make_folders(folder)
        if os.path.islink(folder):  # A writer stays inside its store.
            return
        files.put(os.path.join(folder, name), b"")
        for oldest in sorted(os.listdir(folder))[:-_MOST_RECEIPTS]:
            files.unlink(os.path.join(folder, oldest))


def _receipt(entry: Entry) -> str:
    return f"{entry.version:016}-{entry.time!r}"


def descends_from(new: Snapshot, old: Snapshot) -> bool:
    """Say whether `new`, which is local, came from `old` or equals it."""
    if not _may_follow(new.commit, old.commit):
        return False
    old_layouts = {layout.uid: layout for layout in old.commit.arrays.values()}
    shared = {name: old_layouts[layout.uid] for name, layout in new.commit.arrays.items() if layout.uid in old_layouts}
    if not all(_extends(new, name, old_layout) for name, old_layout in shared.items()):
        return False
    by_history = None if old.commit.format == 1 else _by_history(History(new), History(old))
    if by_history is not None:
        return by_history
    # Where a receipt could have been kept, the lack of one leaves no benefit of the doubt.
    if old.commit.format > 1 and os.access(new.folder.locate(CONTROL), os.W_OK):
        return not old.commit.next_id or _keeps_episodes(new, old, in_doubt=False)
    is_same_store = new.commit.identity == old.commit.identity
    return TABLE in shared or not len(old.records) or _keeps_episodes(new, old, in_doubt=is_same_store)


def _may_follow(new: Commit, old: Commit) -> bool:
    if old.format > 1 and new.store_id != old.store_id:
        return False
    if new.sequence == old.sequence:
        return new.tags == old.tags and new.names_by_uid() == old.names_by_uid() and new.version == old.version
    return new.sequence > old.sequence and new.version >= old.version and new.next_id >= old.next_id


def _extends(new: Snapshot, array: str, old: Layout) -> bool:
    """Say whether an array still has the newest bytes of its older self, unless it has given them up."""
    reader = new.array(array)
    if reader.layout.stop < old.stop:
        return False
    if old.tail is None or not any(old.tail.shard in part.shards for part in reader.layout.parts()):
        return True
    if old.tail.is_in(reader.file(old.tail.shard)):
        return True
    # Damage must not pass for another store, whose remedy is to delete it.
    check_rows(new, array, old.tail.shard, replaces=True)
    return False


def _by_history(ours: History, theirs: History) -> bool | None:
    """Say whether their current version was once ours, or return None if that is no longer known."""
    published = theirs.entry(theirs.recent[-1])
    for version in {published.version, *(tag.version for tag in ours.head.commit.tags)}:
        if version in ours and version in theirs:
            times = {ours.entry(version).time, theirs.entry(version).time}
            if len(times - {0}) > 1:
                return False
    if published.version in ours and ours.entry(published.version).time == published.time:
        return True
    return os.path.exists(ours.head.folder.locate(f"{_RECEIPTS}/{_receipt(published)}")) or None


def _keeps_episodes(new: Snapshot, old: Snapshot, *, in_doubt: bool) -> bool:
    """After a compaction only the episodes can tell: it keeps their ids, and only an edit changes a checksum.

    `in_doubt` is the answer if none of them is left as it was, and none speaks against it.
    """
    ours = Ledger(new)
    theirs = Ledger(old)
    # A buffer numbers episodes as they start, so one of its own may come late.
    was_given_out = (ours.ids < old.commit.next_id) & runs.unmarked(new.records)
    if not np.isin(ours.ids[was_given_out], theirs.ids).all():
        return False
    _, our_places, their_places = np.intersect1d(ours.ids, theirs.ids, return_indices=True)
    if not len(our_places):
        return in_doubt
    our_records = new.records[our_places]
    their_records = old.records[their_places]
    growth = our_records[:, table.LENGTH] - their_records[:, table.LENGTH]
    unchanged = _same_checksums(ours.checksums[our_places], theirs.checksums[their_places])
    if (growth > 0).any():
        return False
    for place in np.flatnonzero(~unchanged):
        key = new.text(KEYS, our_records[place, table.KEY])
        if key != old.text(KEYS, their_records[place, table.KEY]):
            return False
        if key is None and not growth[place] and unchanged.any():  # It looks like another episode under the same id.
            return False
    return in_doubt or bool(unchanged.any())


def _same_checksums(ours: Array, theirs: Array) -> Array:
    """Say for each episode whether its content is the same. Both are shaped [episodes, arrays].

    Fields may have been renamed, and added or dropped, so each of the fewer checksums need only be among the others.
    """
    fewer, more = sorted((ours, theirs), key=lambda checksums: checksums.shape[1])
    found = [(more == column[:, None]).any(axis=1) for column in fewer.T]
    return np.asarray(np.all(found, axis=0))
