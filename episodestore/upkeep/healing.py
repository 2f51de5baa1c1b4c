"""Checking episodes' rows, and finding second copies of damaged ones: history often has the same bytes elsewhere."""

import bisect
import contextlib
from collections.abc import Iterable, Iterator

from episodestore.arrays.rows import StoredRows, checksum
from episodestore.errors import CorruptStoreError
from episodestore.upkeep.shards import ShardScan, Span


class Healer:
    """Reads payload arrays by uid, unchecked."""

    def __init__(self, shards: ShardScan) -> None:
        self._shards = shards
        self._head = shards.head
        self._checksums: dict[Span, int] = {}
        #: Where the right bytes of damaged rows are, in the order of those rows, by their array's uid.
        self._patches: dict[int, list[tuple[Span, Span]]] = {}

    def checksum(self, rows: Span) -> int:
        """Return the CRC that rows have now, or raise CorruptStoreError. It is remembered until `forget`."""
        if rows not in self._checksums:
            crc = 0
            for block in self._stored(rows):
                crc = checksum(block, crc)
            self._checksums[rows] = crc
        return self._checksums[rows]

    def forget(self) -> None:
        self._checksums.clear()

    def heal(self, damaged: Span, expected: int, starts: Iterable[int]) -> bool:
        """Look for rows with the right checksum, from any of `starts` in any like array. Say whether there are."""
        layouts = self._head.commit.arrays
        own = layouts[self._shards.names[damaged.uid]]
        like = [other.uid for other in layouts.values() if (other.raw, other.row_bytes) == (own.raw, own.row_bytes)]
        for start in starts:
            for uid in like:
                source = Span(uid, start, start + damaged.stop - damaged.start)
                with contextlib.suppress(CorruptStoreError):
                    if self._shards.has_files(source) and self.checksum(source) == expected:
                        bisect.insort(self._patches.setdefault(damaged.uid, []), (damaged, source))
                        return True
        return False

    def healed(self, rows: Span) -> Iterator[StoredRows]:
        """Yield rows as they are stored, with those of the second copies in the place of damaged ones."""
        at = rows.start
        for damaged, source in self._patches.get(rows.uid, ()):
            start = max(at, damaged.start)
            stop = min(rows.stop, damaged.stop)
            if start < stop:
                shift = source.start - damaged.start
                yield from self._stored(Span(rows.uid, at, start))
                yield from self._stored(Span(source.uid, start + shift, stop + shift))
                at = stop
        yield from self._stored(Span(rows.uid, at, rows.stop))

    def _stored(self, rows: Span) -> Iterator[StoredRows]:
        return self._head.rows_unchecked(self._shards.names[rows.uid], rows.start, rows.stop)
