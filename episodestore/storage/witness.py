"""Checking rows by the ledger's checksum of each episode: for arrays of format 1, and for blocks that fail.

A block may hold rows of several episodes, and only the ledger can tell which of them is the damaged one.
"""

from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.checks import ReadStored
from episodestore.arrays.layout import Layout
from episodestore.arrays.reader import Reader
from episodestore.arrays.rows import checksum, steps_of
from episodestore.errors import CorruptStoreError, corrupt_store
from episodestore.io import threads
from episodestore.storage import table
from episodestore.storage.names import shown_name

#: Returns the starts and the stops of records in an array, given a row for each of their columns.
Extents = Callable[[Array], tuple[Array, Array]]

_UNKNOWN, _SOUND, _DAMAGED = range(3)
_BYTES_WORTH_THREADS = 256 << 10
_EPISODES_FETCHED_AT_ONCE = 8


def fails_checksum(path: str, array: str, id_: int) -> CorruptStoreError:
    problem = f"episode {id_}: {shown_name(array)!r} fails its checksum"
    return corrupt_store(path, problem, "run `episodestore verify`, then `repair`")


class Owners:
    """A snapshot's live episodes in the order of their rows, which is the same in every array of an axis."""

    def __init__(self, records: Array, places: Array, ledger: Reader, firsts: Array) -> None:
        """`firsts` has each episode's first row, and `places` says where the ledger has its record."""
        self.records = records
        self.ledger = ledger
        self._places = places
        self._order = firsts.argsort(kind="stable")
        self._firsts = firsts[self._order]

    def at(self, rows: Array) -> Array:
        """Return the position of the episode that each of these rows lies in."""
        return np.asarray(self._order[self._firsts.searchsorted(rows, "right") - 1])

    def near(self, starts: Array, stops: Array) -> tuple[Array, Array]:
        """Pair spans of rows with each episode that may overlap them. Return the spans' places, and the positions."""
        # The parts of a split episode overlap: by a final observation, and by the rows back to a keyframe.
        lows = np.maximum(self._firsts.searchsorted(starts, "right") - 2, 0)
        highs = np.minimum(self._firsts.searchsorted(stops) + 1, len(self._firsts))
        counts = highs - lows
        spans = np.repeat(np.arange(len(starts)), counts)
        ranks = np.arange(len(spans)) + (highs - counts.cumsum())[spans]
        return spans, self._order[ranks]

    def ledger_rows(self, positions: Array) -> Array:
        rows: Array = self.ledger.layout.start + self._places[positions]
        return rows


class LedgerWitness:
    """The `Witness` of one payload array. An episode is read once, and its verdict is kept.

    Rows that no live episode has are never doubted: a reader passes over them, but gives them to no one.
    """

    def __init__(self, array: str, layout: Layout, column: int, extents: Extents, load: Callable[[], Owners]) -> None:
        """`column` is the ledger's for this array. `load` is called only once there is something to check."""
        self._array = array
        self._layout = layout
        self._column = column
        self._extents = extents
        self._load = load
        self._loaded: tuple[Owners, Array] | None = None

    def _state(self) -> tuple[Owners, Array]:
        """Return the episodes, and the verdict on each."""
        if self._loaded is None:
            owners = self._load()
            self._loaded = (owners, np.zeros(len(owners.records), np.int8))
        return self._loaded

    def doubts(self, read: ReadStored, starts: Array, stops: Array) -> Array:
        spans, _, is_sound = self._judge(read, starts, stops)
        doubted = np.zeros(len(starts), bool)
        doubted[spans[~is_sound]] = True
        return doubted

    def require(self, read: ReadStored, rows: Array) -> None:
        spans, positions, is_sound = self._judge(read, rows, rows + 1)
        if is_sound.all():
            return
        damaged = positions[~np.isin(spans, spans[is_sound])]
        if len(damaged):
            raise self._blame(damaged[:1])

    def _blame(self, position: Array) -> CorruptStoreError:
        owners, _ = self._state()
        path = owners.ledger.folder.path
        id_ = int(owners.records[position[0], table.ID])
        row = owners.ledger_rows(position)
        if table.intact(owners.ledger.take(row), int(row[0])).all():
            return fails_checksum(path, self._array, id_)
        problem = f"episode {id_}: {shown_name(self._array)!r} cannot be checked, since its checksum is damaged"
        return corrupt_store(path, problem, "run `episodestore verify`, then `repair`")

    def _judge(self, read: ReadStored, starts: Array, stops: Array) -> tuple[Array, Array, Array]:
        """Pair spans with the episodes that overlap them. Return the spans' places, the positions, and the verdicts."""
        owners, verdicts = self._state()
        spans, positions = owners.near(starts, stops)
        firsts, ends = self._extents(owners.records[positions].T)
        overlaps = np.maximum(firsts, starts[spans]) < np.minimum(ends, stops[spans])
        spans = spans[overlaps]
        positions = positions[overlaps]
        unknown = np.unique(positions[verdicts[positions] == _UNKNOWN])
        if len(unknown):
            # A damaged entry of the ledger matches nothing, so its own check can wait until there is blame to lay.
            expected = owners.ledger.take(owners.ledger_rows(unknown))[:, self._column]
            verdicts[unknown] = np.where(self._checksums(read, owners, unknown) == expected, _SOUND, _DAMAGED)
        return spans, positions, verdicts[positions] == _SOUND

    def _checksums(self, read: ReadStored, owners: Owners, positions: Array) -> Array:
        firsts, ends = self._extents(owners.records[positions].T)
        bounds = list(zip(firsts.tolist(), ends.tolist()))
        found = np.empty(len(positions), np.int64)

        def fill(place: int) -> None:
            crc = 0
            for start, stop in steps_of(*bounds[place], self._layout.row_bytes):
                crc = checksum(read(start, stop), crc)
            found[place] = crc

        places = range(len(positions))
        if owners.ledger.folder.remote:
            threads.together(fill, places, _EPISODES_FETCHED_AT_ONCE)
        elif (ends - firsts).mean() * self._layout.row_bytes >= _BYTES_WORTH_THREADS:
            threads.each(fill, places)
        else:
            for place in places:
                fill(place)
        return found
