"""Labelled segments of a snapshot's episodes, which stand where whole episodes do. `Store.segments` gives these."""

import functools
import zlib
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.storage import table
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.step_labels import check_step_text, labels_by_episode, segments_of

#: The columns of a selection's spans. The episode is a position among the snapshot's, and the label one in `tasks`.
#: The last counts the episode's segments that have this label, whether they are in the selection or not.
_EPISODE, _START, _STOP, _LABEL, _ALIKE = range(5)
_COLUMNS = 5


class SegmentSelection(Selection):
    """Segments in order of episode and then of step. An episode's id comes once for each of its segments.

    Each has the record that its episode would have if it were cut to those steps, but `task` is a position in this
    selection's `tasks`, and the digest, the attrs and the portions are still the whole episode's.
    """

    def __init__(self, snapshot: Snapshot, name: str, labels: list[str], spans: Array) -> None:
        super().__init__(snapshot, spans[:, _EPISODE])
        self.name = name
        self._labels = labels
        self._spans = spans

    @classmethod
    def of(cls, episodes: Selection, name: str) -> "SegmentSelection":
        """Return the segments of these episodes. Labels are numbered over the whole store, so that all views agree."""
        snapshot = episodes.snapshot
        wanted = episodes.snapshot_positions
        check_step_text(snapshot, name)
        if name in snapshot.signature:
            found = [segments_of(snapshot, table.record_from(row, ()), name) for row in snapshot.records]
        else:
            found = labels_by_episode(Selection(snapshot), name)
        numbers: dict[str, int] = {}
        listed = []
        for position, segments in enumerate(found):
            alike = Counter(segment.label for segment in segments)
            for start, stop, label in segments:
                listed.append((position, start, stop, numbers.setdefault(label, len(numbers)), alike[label]))
        spans = np.array(listed, np.int64).reshape(-1, _COLUMNS)
        return cls(snapshot, name, list(numbers), spans[np.isin(spans[:, _EPISODE], wanted)])

    def __reduce__(self) -> tuple[Callable[..., Selection], tuple[object, ...]]:
        differences = np.diff(self._spans.T, prepend=0)
        return _restore, (self.snapshot, self.name, self._labels, zlib.compress(differences.tobytes()))

    @property
    def place(self) -> str:
        return f"this view of the {self.name!r} segments of {self.snapshot.folder.path}"

    @property
    def tasks(self) -> list[str]:
        return self._labels

    @functools.cached_property
    def whole(self) -> Selection:
        return Selection(self.snapshot, self.chosen)

    @property
    def first_steps(self) -> Array:
        return self._spans[:, _START]

    @functools.cached_property
    def records(self) -> Array:
        records = self.whole.records.copy()
        ends_early = self._spans[:, _STOP] < records[:, table.LENGTH]
        records[:, table.START] += self.first_steps
        records[:, table.LEAD] += self.first_steps
        records[:, table.LENGTH] = self._spans[:, _STOP] - self.first_steps
        records[:, table.TASK] = self._spans[:, _LABEL]
        records[ends_early, table.FINAL] = any(field.observation for field in self.signature.values())
        records[ends_early, table.ENDING] = table.UNFINISHED
        return records

    def positions_of(self, ids: Array) -> Array:
        raise UsageError(f"in {self.place} an id can have several segments; filter(ids=) gives them")

    def check_whole(self) -> None:
        raise UsageError(
            f"this needs whole episodes, and got {self.place}; use the store at version "
            f"{self.snapshot.commit.version}, or make each segment an episode with es.merge(view, new_path) "
            "or `episodestore merge STORE NEW --at TAG`"
        )

    def subset(self, positions: Array) -> "SegmentSelection":
        return SegmentSelection(self.snapshot, self.name, self._labels, self._spans[positions])

    def on(self, snapshot: Snapshot) -> "SegmentSelection":
        return SegmentSelection(snapshot, self.name, self._labels, self._spans)

    def starts(self) -> list[tuple[int, int]]:
        """Return the id and the first step of each segment, which name it within a version."""
        return list(zip(self.column("id").tolist(), self.first_steps.tolist()))

    def starting_at(self, starts: Iterable[Iterable[int]]) -> "SegmentSelection":
        """Return the segments that have one of these `starts`."""
        wanted = set(map(tuple, starts))
        return self.subset(np.flatnonzero([start in wanted for start in self.starts()]))

    def still_in(self, latest: Selection) -> "SegmentSelection":
        """Return those of these segments that a later version has.

        A segment is known by its episode and its label, so that a trim does not lose it. Only where others that are
        not in this selection share both is it known by its first step too.
        """
        ours = _identities(self)
        counts = Counter(one[:2] for one in ours)
        complete = {one[:2] for one, alike in zip(ours, self._spans[:, _ALIKE].tolist()) if counts[one[:2]] == alike}
        exact = set(ours)
        now = SegmentSelection.of(latest, self.name)
        return now.subset(np.flatnonzero([one in exact or one[:2] in complete for one in _identities(now)]))


def _identities(segments: SegmentSelection) -> list[tuple[int, str, int]]:
    labels = [segments.tasks[number] for number in segments.column("task").tolist()]
    return [(id_, label, start) for (id_, start), label in zip(segments.starts(), labels)]


def _restore(snapshot: Snapshot, name: str, labels: list[str], packed: bytes) -> SegmentSelection:
    differences = np.frombuffer(zlib.decompress(packed), np.int64).reshape(_COLUMNS, -1)
    return SegmentSelection(snapshot, name, labels, differences.cumsum(axis=1).T)
