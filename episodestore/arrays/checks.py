"""What a reader remembers of the blocks that it has checked, and whom it asks when a block's own CRC cannot tell."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import crcs
from episodestore.arrays.layout import Layout, blocks_holding, usual_block_rows
from episodestore.arrays.rows import StoredRows

#: Returns the rows from a start to a stop as they are stored, unchecked.
ReadStored = Callable[[int, int], StoredRows]

_MOST_BLOCKS = 1 << 30  # Those beyond are checked at each touch, so that no count of rows can exhaust the memory.
_TAKES_BETWEEN = 64
_BLOCKS_AHEAD = 64
_MOST_SEARCHED = 1 << 16
# Without CRCs, a block only says what is remembered as one. All of its episodes are read, so it must hold few.
_MOST_STEPS_REMEMBERED = 256
_MOST_VALUES_REMEMBERED = 16
_PAGE_ROWS = 256
_UNSEEN = -1


class Witness(Protocol):
    """Has checksums of its own for runs of an array's rows, and knows whose they are."""

    def doubts(self, read: ReadStored, starts: Array, stops: Array) -> Array:
        """Say for each of these spans of rows whether it overlaps a run that fails."""

    def require(self, read: ReadStored, rows: Array) -> None:
        """Raise if any of these rows lies only in runs that fail."""


def rows_remembered(layout: Layout) -> int:
    """Return how many rows share a flag in `Passed`."""
    most = _MOST_VALUES_REMEMBERED if layout.field.per_episode else _MOST_STEPS_REMEMBERED
    return layout.block_rows or min(most, usual_block_rows(layout))


class Passed:
    """A flag for each block of the rows from `start` to `stop`, set once it has passed its check.

    Flags are only ever set, and nothing is locked: a race between threads repeats a check, and a fork costs nothing.
    """

    def __init__(self, start: int, stop: int, block_rows: int) -> None:
        blocks = blocks_holding(start, stop, block_rows)
        #: `row >> shift` is the number of a row's block.
        self.shift = block_rows.bit_length() - 1
        #: Whether no block is left to check.
        self.complete = not blocks
        self._first = blocks.start
        self._full_stop = stop >> self.shift
        self._count = min(len(blocks), _MOST_BLOCKS)
        # The last flag is never set, and stands for every block beyond.
        self._flags = np.zeros(self._count + 1, bool)
        #: About how many blocks are left. Races can make it wrong, so it only says when to look.
        self._left = len(blocks)
        self._takes = 0
        self._ahead = 0

    def missing(self, rows: Array) -> Array | None:
        """Return the blocks of these rows that have not passed, ascending, or None if all have."""
        blocks = rows >> self.shift
        flags = self._flags.take(blocks - self._first if self._first else blocks, mode="clip")
        if np.count_nonzero(flags) == flags.size:
            return None
        blocks = blocks[~flags]
        blocks.sort()
        is_new = np.ones(len(blocks), bool)
        is_new[1:] = blocks[1:] != blocks[:-1]
        distinct: Array = blocks[is_new]
        return distinct

    def missing_between(self, start: int, stop: int) -> Array | None:
        """Return `missing` for consecutive rows."""
        blocks = blocks_holding(start, stop, 1 << self.shift)
        flags = self._flags[blocks.start - self._first : blocks.stop - self._first]
        if np.count_nonzero(flags) == len(blocks):
            return None
        return self.missing(np.arange(blocks.start, blocks.stop) << self.shift)

    def add(self, blocks: Array) -> None:
        places = blocks - self._first
        self._flags[places[places < self._count]] = True
        self._left -= len(blocks)
        if self._left <= 0:
            self._recount()

    def _recount(self) -> None:
        self._left = self._count - int(np.count_nonzero(self._flags))
        self.complete = not self._left and self._count < _MOST_BLOCKS

    def due(self) -> Array | None:
        """Count a take. Now and then, return a few blocks to check ahead, so that the lookups come to an end."""
        self._takes += 1
        if self._takes % _TAKES_BETWEEN != 1:
            return None
        start = self._ahead
        stop = min(start + _MOST_SEARCHED, self._count)
        places = start + np.flatnonzero(~self._flags[start:stop])[:_BLOCKS_AHEAD]
        self._ahead = int(places[-1]) + 1 if len(places) == _BLOCKS_AHEAD else stop
        return places + self._first if len(places) else None

    def settled(self, blocks: range) -> tuple[int, Array]:
        """Return the flags of those of these blocks that are full, and so never change, after the first's number."""
        first = max(self._first, blocks.start)
        stop = max(first, min(self._full_stop, self._first + self._count, blocks.stop))
        return first, self._flags[first - self._first : stop - self._first]

    def inherit(self, older: "Passed") -> None:
        """Take over the flags of the same array at an earlier commit."""
        if self.shift == older.shift:
            first, flags = older.settled(range(self._first, min(self._full_stop, self._first + self._count)))
            start = first - self._first
            self._flags[start : start + len(flags)] |= flags
            self._recount()


class RowCrcs:
    """The CRC of each row that was seen, for a reader that gets a new copy of the bytes each time."""

    def __init__(self) -> None:
        self._pages: dict[int, Array] = {}

    def note(self, start: int, rows: StoredRows) -> None:
        if isinstance(rows, np.ndarray):
            found = crcs.of_blocks(rows.reshape(len(rows), -1).view(np.uint8))
        else:
            found = crcs.of_chunks(rows)
        stop = start + len(found)
        for number in blocks_holding(start, stop, _PAGE_ROWS):
            page = self._pages.setdefault(number, np.full(_PAGE_ROWS, _UNSEEN, np.int64))
            first = number * _PAGE_ROWS
            page[max(0, start - first) : stop - first] = found[max(0, first - start) : first + _PAGE_ROWS - start]

    def differing(self, rows: Array, found: Array) -> list[int]:
        """Return those of these rows that were seen with another CRC."""
        differing = []
        for row, crc in zip(rows.tolist(), found.tolist()):
            page = self._pages.get(row // _PAGE_ROWS)
            if page is not None and page[row % _PAGE_ROWS] not in (_UNSEEN, crc):
                differing.append(row)
        return differing
