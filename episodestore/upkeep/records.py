"""The records of a damaged store's versions, from the table and the ledger, either of which has them all."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.edits.retention import span_of, table_of
from episodestore.storage import table
from episodestore.storage.names import LEDGER, TABLE
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.versions import Entry
from episodestore.upkeep.damage import Findings, Versions
from episodestore.upkeep.salvage import SalvagedHistory
from episodestore.upkeep.shards import ShardScan


class _Intact(NamedTuple):
    """Rows that pass their own check, and their numbers."""

    rows: Array
    numbers: Array


class SalvagedEra:
    """Consecutive versions whose tables start at the same record. A *place* is a position in `ledger`.

    Attributes:
        snapshot: As of the last of them. Its steps are read through the current version's arrays instead.
        ledger: The records that are left, in order, with their checksums.
        has_checksums: False for each record that only the table had.
        sizes: How many of the records each version has.
        since: For each record, the position in `entries` of the first version in which it is a live episode.
        until: That of the first in which it no longer is. It counts in none if this is not greater.
        spoiled: Whether each version has lost anything.
        incomplete: Whether it has lost records or the store's attrs, so that not even a part of it is known.
        lost: The places of the records whose steps are lost.
        mislabelled: The columns whose text is lost, by place.
    """

    def __init__(self, history: SalvagedHistory, shards: ShardScan, findings: Findings, entries: list[Entry]) -> None:
        self.entries = entries
        last = entries[-1]
        is_current = last.version == history.head.commit.version
        self.snapshot = (
            history.head if is_current else Snapshot(history.head.folder, history.commit(last), salvage=True)
        )
        self.lost: set[int] = set()
        self.mislabelled: dict[int, list[int]] = {}
        start = span_of(history, last, TABLE)[0]
        stops = np.array([span_of(history, entry, TABLE)[1] for entry in entries])
        numbers = self._read(shards, findings)
        self.sizes = numbers.searchsorted(stops)
        self.incomplete = self.sizes < stops - start
        self.spoiled = self.incomplete.copy()
        if self.incomplete.any():
            gone = stops[-1] - start - len(numbers)
            hit = (entries[self.incomplete.argmax()].version, last.version)
            findings.add(f"{gone:,} record(s) are lost in both arrays, each an episode or an edit", [hit])
        self.since = self.sizes.searchsorted(np.arange(len(numbers)), "right")
        self.until = self.sizes.searchsorted(table.next_of_same_id(self.ledger), "right")
        self.until[(self.ledger[:, table.ID] < last.first_id) | (self.ledger[:, table.DELETED] != 0)] = 0

    @property
    def counts(self) -> Array:
        """Which records are a live episode in some version."""
        counts: Array = self.since < self.until
        return counts

    def live_in(self, position: int) -> Array:
        """Return the places of the episodes of the version at this position in `entries`."""
        return np.flatnonzero((self.since <= position) & (position < self.until))

    def versions(self, places: int | Array) -> Versions:
        """Return the first and the last version in which any of these records, which all count, does."""
        return self.entries[np.min(self.since[places])].version, self.entries[np.max(self.until[places]) - 1].version

    def spoil(self, place: int) -> None:
        self.spoiled[self.since[place] : self.until[place]] = True

    def _read(self, shards: ShardScan, findings: Findings) -> Array:
        """Fill `ledger` and `has_checksums`, and return each record's row number."""
        if not self.snapshot.signature:
            self.ledger = np.empty((0, len(table.COLUMNS)), np.int64)
            self.has_checksums = np.empty(0, bool)
            return np.empty(0, np.int64)
        hits = [(self.entries[0].version, self.entries[-1].version)]
        plain = self._intact(shards, findings, TABLE, hits)
        full = self._intact(shards, findings, LEDGER, hits)
        numbers = np.union1d(plain.numbers, full.numbers)
        from_table = numbers.searchsorted(plain.numbers)
        self.ledger = np.zeros((len(numbers), full.rows.shape[1]), np.int64)
        portioned = self.snapshot.portioned
        in_both = np.delete(np.arange(self.ledger.shape[1]), table.checksum_columns(portioned))[:-1]
        self.ledger[np.ix_(from_table, in_both)] = plain.rows[:, :-1]
        self.ledger[numbers.searchsorted(full.numbers)] = full.rows
        self.has_checksums = np.isin(numbers, full.numbers)
        differing = (self.ledger[np.ix_(from_table, in_both)] != plain.rows[:, :-1]).any(axis=1).sum()
        if differing:
            findings.add(f"{differing:,} record(s) of {TABLE} differ from those of {LEDGER}", hits)
        return numbers

    def _intact(self, shards: ShardScan, findings: Findings, array: str, hits: list[Versions]) -> _Intact:
        layout = self.snapshot.commit.arrays[array]
        name = shards.names[layout.uid]
        parts = [np.empty((0, *layout.field.shape), np.int64)]
        numbers = [np.empty(0, np.int64)]
        for shard in (shard for shard in sorted(shards.present[name]) if shard in layout.shards):
            first = shard * layout.shard_rows
            skipped = max(0, layout.start - first)
            rows = self.snapshot.array(array).shard(shard).content[skipped : layout.stop - first]
            places = np.flatnonzero(table.intact(rows, first + skipped))
            parts.append(rows[places])
            numbers.append(first + skipped + places)
        damaged = layout.stop - layout.start - sum(map(len, parts))
        if damaged:
            findings.add(f"{damaged:,} record(s) of {array} are damaged", hits)
        return _Intact(rows=np.concatenate(parts), numbers=np.concatenate(numbers))


def salvaged_eras(history: SalvagedHistory, shards: ShardScan, findings: Findings) -> Iterator[SalvagedEra]:
    """Yield the eras of all versions that can be opened, oldest first."""
    for _, entries in itertools.groupby(history.entries, lambda entry: table_of(history, entry)):
        yield SalvagedEra(history, shards, findings, list(entries))
