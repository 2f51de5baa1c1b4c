"""Reading an array's pictures at another size."""

import dataclasses

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.arrays.encoded import EncodedReader
from episodestore.arrays.reader import Reader
from episodestore.arrays.rows import steps_of
from episodestore.codecs.resizing import Resizing
from episodestore.io import threads

#: How far a keyframe group is followed from a row, each way.
_MOST_NEIGHBOURS = 32


class ResizedReader:
    """A `ValueReader`. No more than a few pictures are ever in memory at their stored size."""

    def __init__(self, stored: Reader, resizing: Resizing) -> None:
        self.layout = dataclasses.replace(stored.layout, field=resizing.field)
        self._stored = stored
        self._resizing = resizing

    def empty(self, count: int) -> Array:
        return buffers.empty((count, *self.layout.field.shape), self.layout.field.dtype)

    def prefetch(self, rows: Array) -> None:
        self._stored.prefetch(rows)

    def read(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def take(self, rows: Array) -> Array:
        out = self.empty(len(rows))
        if isinstance(self._stored, EncodedReader):
            return self._stored.take_into(rows, out, self._resizing)
        distinct, first_places, inverse = np.unique(rows, return_index=True, return_inverse=True)
        for start, stop in steps_of(0, len(distinct), self._stored.layout.row_bytes):
            pairs = zip(self._stored.take(distinct[start:stop]), first_places[start:stop].tolist())
            threads.each(lambda pair: self._resizing.apply(pair[0], out[pair[1]]), list(pairs))
        for place, first in enumerate(first_places[inverse].tolist()):
            if place != first:
                out[place] = out[first]
        return out

    def with_groups(self, rows: Array, starts: Array, stops: Array) -> Array:
        """Return these rows and the others of their keyframe groups, each within its bounds, ascending."""
        if not isinstance(self._stored, EncodedReader) or not self.layout.codec.sequential:
            return np.unique(rows)
        found = [rows]
        earlier = rows
        later = rows + 1
        for _ in range(_MOST_NEIGHBOURS):
            # A row that builds on the one before is in one group with it. One request asks for all of them.
            inside = np.concatenate([earlier > starts, later < stops])
            joins = inside.copy()
            joins[inside] = self._stored.builds_on_last(np.concatenate([earlier, later])[inside])
            back, on = np.split(joins, [len(earlier)])
            if not joins.any():
                break
            found += [earlier[back] - 1, later[on]]
            earlier = earlier[back] - 1
            starts = starts[back]
            later = later[on] + 1
            stops = stops[on]
        return np.unique(np.concatenate(found))
