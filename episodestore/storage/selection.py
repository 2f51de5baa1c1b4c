"""Some of a snapshot's episodes. `Store` is the public face of this; the layers above work with it directly."""

import functools
import json
import zlib
from collections.abc import Callable, Mapping

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import NotFoundError
from episodestore.storage import table
from episodestore.storage.extent import in_slots
from episodestore.storage.labels import attrs_to_json
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record

#: The columns that sampling needs. They are taken from the table together.
_USUAL_COLUMNS = ("id", "start", "length", "final", "ending", "task", "slot")


class Selection:
    """Episodes in order of id. A *position* counts within the selection; a *row* within an array on disk.

    `chosen` holds the ascending positions of the episodes among the snapshot's, or is None for all of them.
    """

    def __init__(self, snapshot: Snapshot, chosen: Array | None = None) -> None:
        self.snapshot = snapshot
        self.signature = snapshot.fields
        self.chosen = chosen

    def __reduce__(self) -> tuple[Callable[..., "Selection"], tuple[object, ...]]:
        if self.chosen is None:
            return Selection, (self.snapshot,)
        mask = np.zeros(len(self.snapshot.records), bool)
        mask[self.chosen] = True
        return _restore, (self.snapshot, zlib.compress(np.packbits(mask).tobytes()))

    def __len__(self) -> int:
        return len(self.records)

    @property
    def place(self) -> str:
        """What a message calls these episodes."""
        path = self.snapshot.folder.path
        return path if self.chosen is None else f"this view of {path}"

    @property
    def tasks(self) -> list[str]:
        """What the column `task` is a position in. Do not change it."""
        return self.snapshot.tasks

    @property
    def whole(self) -> "Selection":
        """For each position, the episode that it is all of or, among segments, a part of."""
        return self

    @property
    def first_steps(self) -> Array:
        """For each position, the step of its `whole` episode at which it starts."""
        return np.zeros(len(self), np.int64)

    @functools.cached_property
    def records(self) -> Array:
        """The episodes' rows of the table."""
        return self.snapshot.records if self.chosen is None else self.snapshot.records[self.chosen]

    def record(self, position: int) -> Record:
        return table.record_from(self.records[position], self.snapshot.portioned)

    @functools.cached_property
    def _usual_columns(self) -> dict[str, Array]:
        columns = table.columns(self.records, _USUAL_COLUMNS)
        for column in columns.values():
            column.flags.writeable = False
        return columns

    def column(self, name: str) -> Array:
        """Return a column of the table, named as in `Record`. Do not change it."""
        if name in _USUAL_COLUMNS:
            return self._usual_columns[name]
        return self.records[:, table.COLUMNS.index(name)]

    @property
    def snapshot_positions(self) -> Array:
        """Where the episodes are among all of the snapshot's."""
        self.check_whole()
        return np.arange(len(self)) if self.chosen is None else self.chosen

    def check_whole(self) -> None:
        """Raise if these are segments, for a caller that can take only whole episodes."""

    def positions_of(self, ids: Array) -> Array:
        """Return where these ids are, or raise for the first that is not here."""
        known = self.column("id")
        positions = np.asarray(known.searchsorted(ids))
        found = known.take(positions, mode="clip") == ids if len(self) else np.zeros(ids.shape, bool)
        if not found.all():
            raise NotFoundError(
                f"{self.place} has no episode with id {ids[~found][0]}; `episodestore ls` lists the ids"
            )
        return positions

    def rows(self, field: str, positions: Array, steps: Array) -> Array:
        """Return the rows that hold a field at these steps of these episodes. The steps are not checked."""
        if in_slots(self.signature[field]):
            return np.asarray(self.column("slot")[positions])
        return np.asarray(self.column("start")[positions] + steps)

    def subset(self, positions: Array) -> "Selection":
        """Return the episodes at these ascending positions."""
        return Selection(self.snapshot, positions if self.chosen is None else self.chosen[positions])

    def on(self, snapshot: Snapshot) -> "Selection":
        """Return the same episodes, read through another snapshot of the same commit."""
        return Selection(snapshot, self.chosen)

    def with_attrs(self, attrs: Mapping[str, Json]) -> "Selection":
        """Return the episodes that have all of these attrs, with equal values."""
        if not attrs:
            return self
        expected = json.loads(attrs_to_json(attrs, "filter") or "{}").items()
        rows, row_of_episode = np.unique(self.column("attrs"), return_inverse=True)
        matches = np.array([expected <= self.snapshot.attrs(row).items() for row in rows.tolist()], bool)
        return self.subset(np.flatnonzero(matches[row_of_episode]))

    def attr_names(self) -> set[str]:
        """Return the names of the attrs that any of the episodes has."""
        return {name for row in np.unique(self.column("attrs")).tolist() for name in self.snapshot.attrs(row)}


def _restore(snapshot: Snapshot, mask: bytes) -> Selection:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(mask), np.uint8))
    return Selection(snapshot, np.flatnonzero(bits))
