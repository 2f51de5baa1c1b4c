"""One stored episode."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.signature import lookup
from episodestore.storage import table
from episodestore.storage.commit import KEYS, TASKS
from episodestore.storage.snapshot import Snapshot


def split_mask(snapshot: Snapshot, key: str) -> tuple[str, bool]:
    """Return the field that a key names, and whether the key is "mask/<ragged field>"."""
    name = key.removeprefix("mask/") if isinstance(key, str) else key
    masked = name != key and name in snapshot.signature and snapshot.signature[name].ragged
    lookup(snapshot.signature, name if masked else key)
    return name, masked


class Episode:
    """An episode of a snapshot. Its fields are read when they are asked for."""

    def __init__(self, snapshot: Snapshot, record: Array) -> None:
        self._snapshot, self._record = snapshot, record

    @property
    def id(self) -> int:
        """The number that names this episode in its store for good."""
        return int(self._record[table.ID])

    @property
    def task(self) -> str:
        """The task, which is "" if none was given."""
        return self._snapshot.text(TASKS, self._record[table.TASK]) or ""

    @property
    def key(self) -> str | None:
        return self._snapshot.text(KEYS, self._record[table.KEY])

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the episode's attributes; `Writer.relabel` changes them."""
        return self._snapshot.attrs(self._record[table.ATTRS])

    @property
    def terminated(self) -> bool:
        return bool(self._record[table.ENDING] == table.TERMINATED)

    @property
    def truncated(self) -> bool:
        return bool(self._record[table.ENDING] == table.TRUNCATED)

    @property
    def final(self) -> dict[str, Any] | None:
        """Each observation field's value after the last step, or None. A ragged value has no padding."""
        if not self._record[table.FINAL]:
            return None
        row, final = self._record[table.START, None] + len(self), {}
        for name, field in self._snapshot.signature.items():
            if field.observation:
                value = self._snapshot.gather(name, row)[0]
                final[name] = value[self._snapshot.row_mask(name, row)[0]] if field.ragged else value
        return final or None

    def __len__(self) -> int:
        return int(self._record[table.LENGTH])

    def __contains__(self, name: object) -> bool:
        return name in self._snapshot.signature

    def __iter__(self) -> Iterator[str]:
        return iter(self._snapshot.signature)

    def keys(self) -> list[str]:
        return list(self)

    def __getitem__(self, key: str) -> Any:
        """Return a field's steps, shaped [T, ...], or a per-episode field's value.

        A raw field may give a read-only view: copy it before you change it. A ragged field gives
        zero-padded blocks, and "mask/<field>" says which of their rows are real.
        """
        name, masked = split_mask(self._snapshot, key)
        single = self._snapshot.signature[name].per_episode
        start = int(self._record[table.SLOT if single else table.START])
        stop = start + (1 if single else len(self))
        if masked:
            values = self._snapshot.row_mask(name, np.arange(start, stop))
        else:
            values = self._snapshot.field(name).read(start, stop)
        return values[0] if single else values

    def _repr_html_(self) -> str:
        from episodestore.display.html import episode_html

        return episode_html(self)

    def __repr__(self) -> str:
        ending = ("no ending", "terminated", "truncated")[self._record[table.ENDING]]
        return f"<Episode {self.id}: {len(self):,} steps, {ending}, task {self.task!r}>"
