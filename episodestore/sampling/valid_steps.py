"""Finding the steps at which samples are anchored, and keeping account of why the others are left out."""

import dataclasses
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import describe
from episodestore.fields.signature import lookup
from episodestore.sampling.index import Index
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.wording import listing


@dataclasses.dataclass(frozen=True)
class LeftOut:
    """Steps that are no anchors, for one reason, and the ids of the episodes that it leaves with none.

    The fields are keys in the output of `episodestore samples --json`.
    """

    reason: str
    steps: int
    episodes: list[int]

    why_none: ClassVar[str] = ": too short"

    def lines(self) -> list[str]:
        """Return its part of an explanation."""
        lines = [f"{self.steps:,} left out: {self.reason}"]
        if self.episodes:
            noun = "episode" if len(self.episodes) == 1 else "episodes"
            lines.append(f"  no sample at all from {noun} {listing(self.episodes)}{self.why_none}")
        return lines


class Unmarked(LeftOut):
    """Steps that a bool field leaves out, which says nothing of an episode's length."""

    why_none = ""


class ValidSteps:
    """A range of steps in each episode. It starts as all steps, is narrowed, and then becomes an `Index`.

    For a segment it starts as the segment's steps. Steps always count from the start of the whole episode.
    """

    def __init__(self, selection: Selection) -> None:
        self.left_out: list[LeftOut] = []
        self._selection = selection
        self._first = selection.first_steps
        self._stop = self._first + selection.column("length")

    def narrow(self, reason: str, *, first: int | Array = 0, stop: Array | None = None) -> None:
        """Leave out the steps before `first`, and those from each episode's `stop` on."""
        before = self._counts()
        self._first = np.maximum(self._first, first)
        if stop is not None:
            self._stop = np.minimum(self._stop, stop)
        self._note(LeftOut, reason, before, self._counts())

    def index(self) -> Index:
        """Return the index of all steps that are left."""
        return Index(np.arange(len(self._selection)), self._first, self._counts())

    def index_of_blocks(self, stride: int) -> Index:
        """Return the index of every `stride`-th step that is left."""
        before = self._counts()
        counts = (before + (stride - 1)) // stride
        self._note(LeftOut, f"a block starts only every {stride} steps", before, counts)
        return Index(np.arange(len(self._selection)), self._first, counts, stride)

    def index_of_marked(self, name: str) -> Index:
        """Return the index of the steps that are left, and at which this bool field is True."""
        field = lookup(self._selection.signature, name)
        if field.dtype != bool or field.shape not in ((), (1,)) or field.per_episode or field.ragged:
            raise UsageError(f"anchors must name a field with one bool a step, but {name!r} is {describe(field)}")
        snapshot = self._selection.snapshot
        starts = self._selection.whole.column("start")
        before = self._counts()
        runs = [np.empty((3, 0), np.int64)]  # A column for each run: its episode, its first step and its count.
        for episode in np.flatnonzero(before).tolist():
            start = int(starts[episode])
            first = int(self._first[episode])
            marks = snapshot.read(name, start + first, start + int(self._stop[episode])).reshape(-1)
            changes = np.flatnonzero(np.diff(marks, prepend=False, append=False))
            begins = changes[0::2]
            ends = changes[1::2]
            runs.append(np.stack([np.full(len(begins), episode), first + begins, ends - begins]))
        episodes, firsts, counts = np.concatenate(runs, axis=1)
        after = np.bincount(episodes, counts, len(before)).astype(np.int64)
        self._note(Unmarked, f"the anchors field {name!r} is False", before, after)
        return Index(episodes, firsts, counts)

    def _counts(self) -> Array:
        return np.asarray(np.maximum(self._stop - self._first, 0))

    def _note(self, kind: type[LeftOut], reason: str, before: Array, after: Array) -> None:
        steps = int((before - after).sum())
        if steps:
            ids = self._selection.column("id")
            emptied = ids[(before > 0) & (after == 0)]
            if isinstance(self._selection, SegmentSelection):  # Another segment of the episode may have samples.
                emptied = np.setdiff1d(emptied, ids[after > 0])
            self.left_out.append(kind(reason=reason, steps=steps, episodes=emptied.tolist()))
