"""Checking each episode of each kept version: its steps against their checksums, and its task, key and attrs."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.errors import CorruptStoreError
from episodestore.fields.field import Field, may_be_missing
from episodestore.storage import table
from episodestore.storage.bounds import in_bounds
from episodestore.storage.extent import extent
from episodestore.storage.names import ATTRS, KEYS, TASKS, field_name, payload_arrays
from episodestore.storage.table import Record
from episodestore.upkeep.damage import Findings, field_of
from episodestore.upkeep.healing import Healer
from episodestore.upkeep.records import SalvagedEra
from episodestore.upkeep.shards import ShardScan, Span

#: The array that each of these columns of a record points into.
TEXT_COLUMNS = {table.TASK: TASKS, table.KEY: KEYS, table.ATTRS: ATTRS}


class _Use(NamedTuple):
    """A record that is a live episode in some versions."""

    era: SalvagedEra
    place: int
    record: Record
    is_in_bounds: bool

    def cell(self, column: int) -> int:
        return table.fixed_cells(self.record)[column]


class EpisodeScan:
    """Marks in the eras what is lost. All records of an id are checked together, so rows that they share are read once.

    Attributes:
        damaged: The rows that do not hold what their episode wrote.
        healed: The ids of the episodes that have a second copy of such rows.
        stand_ins: The row of an earlier text for a current episode's lost one, by its id and the column.
    """

    def __init__(self, eras: list[SalvagedEra], shards: ShardScan, findings: Findings) -> None:
        self.healer = Healer(shards)
        self.damaged: set[Span] = set()
        self.healed: set[int] = set()
        self.stand_ins: dict[tuple[int, int], int] = {}
        self._shards = shards
        self._findings = findings
        self._payloads = {era: payload_arrays(era.snapshot.signature) for era in eras}
        for _, group in itertools.groupby(_uses_by_id(eras), lambda use: use.record.id):
            uses = list(group)
            for position, use in enumerate(uses):
                self._check_steps(use, uses)
                if use.is_in_bounds:
                    self._check_texts(use, earlier=uses[:position])
            self.healer.forget()

    def _report(self, use: _Use, problem: str, field: str | None = None) -> None:
        self._findings.add(problem, [use.era.versions(use.place)], episode=use.record.id, field=field)

    def _check_steps(self, use: _Use, uses: list[_Use]) -> None:
        era = use.era
        if use.is_in_bounds:
            if not era.has_checksums[use.place]:
                self._report(use, "its checksums are lost, so only its files can be checked")
            arrays = enumerate(self._payloads[era].items(), table.CHECK)
            whole = [self._is_whole(use, uses, column, array, field) for column, (array, field) in arrays]
        else:
            self._report(use, "its record points outside the store")
            whole = [False]
        if not all(whole):
            era.lost.add(use.place)
            era.spoil(use.place)

    def _is_whole(self, use: _Use, uses: list[_Use], column: int, array: str, field: Field) -> bool:
        """Say whether an episode's part of an array can be had. A lost checksum is made anew."""
        era = use.era
        rows = Span(era.snapshot.commit.arrays[array].uid, *extent(array, field, use.record))
        expected = int(era.ledger[use.place, column]) if era.has_checksums[use.place] else None
        try:
            found = self.healer.checksum(rows)
        except CorruptStoreError as error:
            problem = error.problem
        else:
            if found == expected or (expected is None and self._shards.is_sound(rows)):
                era.ledger[use.place, column] = found
                return True
            problem = "its bytes cannot be trusted" if expected is None else "its bytes fail their checksum"
        self.damaged.add(rows)
        starts = {
            extent(array, field, other.record)[0]
            for other in uses
            if other.is_in_bounds and _has_rows_of(other, array, field)
        }
        is_healed = expected is not None and self.healer.heal(rows, expected, starts)
        if is_healed:
            self.healed.add(use.record.id)
            problem += ", but the store has a second copy"
        self._report(use, problem, field_of(array))
        return is_healed

    def _check_texts(self, use: _Use, earlier: list[_Use]) -> None:
        for column, array in TEXT_COLUMNS.items():
            if self._shards.has_text(array, use.cell(column)):
                continue
            use.era.mislabelled.setdefault(use.place, []).append(column)
            use.era.spoil(use.place)
            problem = f"its {table.COLUMNS[column]} cannot be read"
            is_current = use.era.versions(use.place)[1] == self._shards.head.commit.version
            stand_in = self._stand_in(use, earlier, column) if is_current else None
            if stand_in:
                self.stand_ins[use.record.id, column] = stand_in.cell(column)
                problem += f"; repair goes back to what it had in version {stand_in.era.versions(stand_in.place)[1]}"
            self._report(use, problem)

    def _stand_in(self, use: _Use, earlier: list[_Use], column: int) -> _Use | None:
        """Return the newest earlier record whose text in this column can be read."""
        # Labels lie in the attrs, and count steps from the episode's first.
        counts_steps = column == table.ATTRS and bool(self._shards.head.commit.labels)
        for other in reversed(earlier):
            has_same_steps = other.record.start == use.record.start and other.record.length == use.record.length
            can_be_read = other.is_in_bounds and self._shards.has_text(TEXT_COLUMNS[column], other.cell(column))
            if can_be_read and (has_same_steps or not counts_steps):
                return other
        return None


def _has_rows_of(use: _Use, array: str, field: Field) -> bool:
    """Say whether a record says where its rows of such an array would be."""
    return not may_be_missing(field) or field_name(array) in use.record.portions


def _uses_by_id(eras: list[SalvagedEra]) -> Iterator[_Use]:
    """Yield the records that count, in order of id, and those of one id oldest first."""
    parts = [np.empty((0, 4), np.int64)]
    for number, era in enumerate(eras):
        places = np.flatnonzero(era.counts)
        if len(places):
            records = era.ledger[places]
            columns = [
                records[:, table.ID],
                np.full(len(places), number),
                places,
                in_bounds(era.snapshot.commit, records),
            ]
            parts.append(np.stack(columns, axis=1))
    found = np.concatenate(parts)
    for _, number, place, is_in_bounds in found[found[:, 0].argsort(kind="stable")]:
        record = table.record_from(eras[number].ledger[place], eras[number].snapshot.portioned)
        yield _Use(era=eras[number], place=int(place), record=record, is_in_bounds=bool(is_in_bounds))
