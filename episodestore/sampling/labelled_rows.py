"""Labels as samples read them: by row, like a text field."""

import json
from collections.abc import Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.storage.selection import Selection
from episodestore.storage.step_labels import labels_by_episode, may_be_labelled, signature_with_labels


class LabelledRows:
    """A `RowSource` of a snapshot with the labels of some of its episodes, under some names, laid over it."""

    def __init__(self, episodes: Selection, names: Iterable[str]) -> None:
        self._snapshot = episodes.snapshot
        self.signature = signature_with_labels(self._snapshot)
        self.own = self._snapshot.own
        self.row_mask = self._snapshot.row_mask
        self.gather_runs = self._snapshot.gather_runs  # Only for mapped fields, which text is not.
        distinct = Selection(self._snapshot, np.unique(episodes.whole.snapshot_positions))
        self._labels = {name: _Ranges(distinct, name) for name in names if may_be_labelled(self._snapshot, name)}

    def gather(self, name: str, rows: Array) -> Array:
        is_stored = name in self._snapshot.signature
        values = self._snapshot.gather(name, rows) if is_stored else np.full(rows.shape, "", object)
        if name in self._labels:
            self._labels[name].put(rows, values)
        return values

    def content(self) -> bytes:
        """Return what says which labels these are, wherever their rows lie. It is empty if there are none."""
        return b"".join(self._labels[name].content() for name in sorted(self._labels))


class _Ranges:
    """The ranges of rows that have a label under one name. Episodes share no rows, so none overlap."""

    def __init__(self, episodes: Selection, name: str) -> None:
        self._name = name
        found = labels_by_episode(episodes, name)
        owners = np.repeat(np.arange(len(episodes)), [len(segments) for segments in found])
        segments = [segment for some in found for segment in some]
        self._ids = episodes.column("id")[owners]
        self._steps = np.array([(segment.start, segment.stop) for segment in segments], np.int64).reshape(-1, 2)
        self._texts = np.array([segment.label for segment in segments], object)
        rows = self._steps + episodes.column("start")[owners, None]
        self._order = rows[:, 0].argsort()
        #: Each start and its stop, ascending: a row with an odd number of these at or before it has a label.
        self._edges = rows[self._order].reshape(-1)

    def put(self, rows: Array, values: Array) -> None:
        passed = self._edges.searchsorted(rows, "right")
        is_labelled = passed % 2 == 1
        values[is_labelled] = self._texts[self._order[passed[is_labelled] // 2]]

    def content(self) -> bytes:
        if not len(self._texts):
            return b""
        return json.dumps([self._name, self._ids.tolist(), self._steps.tolist(), self._texts.tolist()]).encode()
