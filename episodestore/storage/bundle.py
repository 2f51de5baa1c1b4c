"""Many checked and encoded episodes on their way into a store, as columns: a draft costs more than a short one."""

import bisect
import dataclasses
import functools
from collections.abc import Iterable

from episodestore.aliases import Array
from episodestore.arrays.rows import StoredRows, checksum
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature
from episodestore.storage.draft import Part


@dataclasses.dataclass(kw_only=True)
class Bundle:
    """Episodes with no key, of fields that are never missing. Each column has a value for each episode."""

    signature: Signature
    #: The episodes' rows end to end, as a store has them: with filler beside a final observation.
    parts: Iterable[Part]
    ids: Array
    lengths: Array
    finals: Array
    endings: Array
    origins: Array
    tasks: list[str]
    #: As JSON.
    attrs: list[str | None]

    @functools.cached_property
    def starts(self) -> Array:
        """Where each episode's steps begin among the bundle's rows."""
        sizes = self.lengths + self.finals
        starts: Array = sizes.cumsum() - sizes
        return starts

    def row_count(self, field: Field) -> int:
        """Return how many rows the bundle has in an array of this field."""
        return len(self.ids) if field.per_episode else int(self.starts[-1] + self.lengths[-1] + self.finals[-1])

    def extents(self, field: Field) -> tuple[list[int], list[int]]:
        """Return where each episode's part of those rows starts, and where it stops."""
        if field.per_episode:
            return list(range(len(self.ids))), list(range(1, len(self.ids) + 1))
        stops = self.starts + self.lengths + (self.finals if field.observation else 0)
        return self.starts.tolist(), stops.tolist()


class Checksums:
    """The checksum of each of some ascending extents, from rows that come a block at a time."""

    def __init__(self, starts: list[int], stops: list[int]) -> None:
        self.values = [0] * len(starts)
        #: How many rows have come.
        self.rows = 0
        self._starts = starts
        self._stops = stops

    def add(self, block: StoredRows) -> None:
        first = self.rows
        self.rows += len(block)
        for at in range(bisect.bisect_right(self._stops, first), bisect.bisect_left(self._starts, self.rows)):
            own = block[max(0, self._starts[at] - first) : self._stops[at] - first]
            self.values[at] = checksum(own, self.values[at])
