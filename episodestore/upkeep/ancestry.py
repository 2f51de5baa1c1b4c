"""Whether a store is a later state of another, so that publishing it over that one loses nothing."""

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import Layout
from episodestore.arrays.reader import Reader
from episodestore.storage import table
from episodestore.storage.snapshot import Snapshot


def descends_from(new: Snapshot, old: Snapshot) -> bool:
    """Say whether `new` came from `old`, or equals it. A copy of a store shares its uids, and can still part ways."""
    if new.commit.sequence < old.commit.sequence or new.commit.next_id < old.commit.next_id:
        return False
    old_layouts = {layout.uid: layout for layout in old.commit.arrays.values()}
    shared = {name: old_layouts[layout.uid] for name, layout in new.commit.arrays.items() if layout.uid in old_layouts}
    if shared:
        return all(_extends(new.array(name), old_layout) for name, old_layout in shared.items())
    return not len(old.records) or _keeps_episodes(new, old)


def _extends(reader: Reader, old: Layout) -> bool:
    """Say whether an array still has the newest bytes of its older self, unless it has retired them."""
    if reader.layout.stop < old.stop:
        return False
    if old.tail is None or old.tail.shard not in reader.layout.shards:
        return True
    return old.tail.is_in(reader.file(old.tail.shard))


def _keeps_episodes(new: Snapshot, old: Snapshot) -> bool:
    """After a compaction only the episodes can tell: it keeps their ids, and only a trim changes a checksum."""
    ours = _ledger_rows(new, old.history[:, table.ID])
    theirs = _ledger_rows(old, ours[:, table.ID])
    if len(theirs) < len(ours):  # A deleted episode never comes back.
        return False
    unchanged = _same_checksums(ours[:, table.CHECK : -1], theirs[:, table.CHECK : -1])
    trimmed = ours[:, table.LENGTH] < theirs[:, table.LENGTH]
    return bool(unchanged.any() and (unchanged | trimmed).all())


def _ledger_rows(snapshot: Snapshot, ids: Array) -> Array:
    """Return the ledger's rows, each a record and its checksums, of the live episodes that have one of these ids."""
    wanted = np.isin(snapshot.records[:, table.ID], ids)
    rows: Array = snapshot.ledger()[snapshot.places[wanted]]
    return rows


def _same_checksums(ours: Array, theirs: Array) -> Array:
    """Say for each episode whether its content is the same. Both are shaped [episodes, arrays].

    Fields may have been renamed, and added or dropped, so each of the fewer checksums need only be among the others.
    """
    fewer, more = sorted((ours, theirs), key=lambda checksums: checksums.shape[1])
    found = [(more == column[:, None]).any(axis=1) for column in fewer.T]
    return np.asarray(np.all(found, axis=0))
