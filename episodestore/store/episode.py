"""One stored episode."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.display.notebook import episode_html
from episodestore.errors import UsageError
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field, has_mask
from episodestore.storage import table
from episodestore.storage.draft import final_names
from episodestore.storage.extent import first_row, rows_from_start
from episodestore.storage.names import KEYS, TASKS
from episodestore.storage.own_rows import NO_ROW
from episodestore.storage.portions import cut_portion
from episodestore.storage.segments import Segment
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.step_labels import (
    check_step_text,
    field_or_label,
    may_be_labelled,
    names_on,
    segments_of,
    step_texts,
)
from episodestore.storage.table import Portion, Record


def resolve_key(snapshot: Snapshot, key: str) -> tuple[str, Field, bool]:
    """Return the name and the field that a key reads, and whether the key is "mask/<field>"."""
    signature = snapshot.fields
    name = key.removeprefix("mask/") if isinstance(key, str) else key
    is_mask = name != key and name in signature and has_mask(signature[name])
    return name, field_or_label(snapshot, name if is_mask else key), is_mask


class Part(NamedTuple):
    """What a segment has beyond its record."""

    first_step: int
    label: str


class Episode:
    """An episode of a store, whose fields are read when they are asked for.

    `len` is its number of steps, T. `episode[field]` gives a field's values, and iterating gives the fields' names.
    `field in episode` says whether any step has it.
    Labels are read in the same way, but are no fields: `labels` has their names.

    In `Store.segments` it is one segment of the episode `id`, and its steps count from `first_step`.
    """

    def __init__(self, snapshot: Snapshot, record: Array, part: Part | None = None) -> None:
        self._snapshot = snapshot
        self._record = record
        self._part = part

    @functools.cached_property
    def _named(self) -> Record:
        return table.record_from(self._record, self._snapshot.portioned)

    @property
    def id(self) -> int:
        """The number that names this episode in its store for good."""
        return self._named.id

    @property
    def task(self) -> str:
        """The task, which is "" if none was given. A segment's is its label."""
        if self._part:
            return self._part.label
        return self._snapshot.text(TASKS, self._named.task) or ""

    @property
    def first_step(self) -> int:
        """The step of its episode at which a segment starts. It is 0 for a whole episode."""
        return self._part.first_step if self._part else 0

    @property
    def key(self) -> str | None:
        """The name of the episode's source, if it was given one."""
        return self._snapshot.text(KEYS, self._named.key)

    @property
    def attrs(self) -> Attrs:
        """A copy of the episode's attributes; `Writer.relabel` changes them."""
        return self._snapshot.attrs(self._named.attrs)

    @property
    def terminated(self) -> bool:
        """Whether it reached an end state, after which there is no more reward."""
        return self._named.ending == table.TERMINATED

    @property
    def truncated(self) -> bool:
        """Whether it was cut short, as by a time limit."""
        return self._named.ending == table.TRUNCATED

    @property
    def final(self) -> dict[str, Any] | None:
        """Each observation field's value after the last step, or None.

        A ragged value has no padding, and one that is missing is left out. So are streams: see `with_final`.
        """
        if not self._named.final:
            return None
        row = np.array([self._named.start + len(self)])
        final = {}
        for name in final_names(self._snapshot.signature):
            field = self._snapshot.signature[name]
            if self._part and may_be_labelled(self._snapshot, name):
                final[name] = self.with_final(name)[-1]
            elif not field.optional or self._snapshot.placed(name, row).rows[0] != NO_ROW:
                value = self._snapshot.gather(name, row)[0]
                final[name] = value[self._snapshot.row_mask(name, row)[0]] if field.ragged else value
        return final or None

    @property
    def times_ns(self) -> Array | None:
        """The time of each step in nanoseconds, as int64, or None if the episode was stored without times."""
        if not self._named.portions.get(CLOCK, table.NOTHING).length:
            return None
        return self._snapshot.read(CLOCK, self._named.start, self._named.start + len(self))

    def readings(self, field: str) -> tuple[Array, Array]:
        """Return a stream's `(times_ns, values)`: every reading as it was pushed, in order of time.

        They may be read-only views. A ragged stream gives zero-padded blocks, and "mask/<field>" their real rows.
        """
        name, found, is_mask = resolve_key(self._snapshot, field)
        if not found.stream:
            raise UsageError(f"{name!r} is no stream; episode[{name!r}] has its values, and times_ns their times")
        own = self._snapshot.own(name)
        portion = portion_of(self, name)
        times = own.times.read(portion.start, portion.stop)
        if not is_mask:
            return times, own.values.read(portion.start, portion.stop)
        return times, own.row_mask(np.arange(portion.start, portion.stop)) if found.ragged else np.ones(
            len(times), bool
        )

    @property
    def labels(self) -> list[str]:
        """The names under which some of its steps are labelled, such as "subtask"."""
        return names_on(self._snapshot, self._named, self.first_step)

    def segments(self, name: str) -> list[Segment]:
        """Return the (start, stop, label) of each run of steps that have the same text, other than "".

        Args:
            name: A name that `Writer.annotate` was given, or a field with a text for each step. Labels under a
                field's name override it on their steps.

        Raises:
            NotFoundError: The store has no such labels or field.
        """
        check_step_text(self._snapshot, name)
        return segments_of(self._snapshot, self._named, name, self.first_step)

    def with_final(self, field: str) -> Array:
        """Return a field's steps and then its final value, if it has one: the rows that `update_field` wants back."""
        name, found, is_mask = resolve_key(self._snapshot, field)
        count = 1 if found.per_episode else rows_from_start(found, self._named)
        values = self._read(name, is_mask, first_row(found, self._named), count)
        return values[0] if found.per_episode else values

    def __len__(self) -> int:
        return self._named.length

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str) or name not in self._snapshot.fields:
            return name in self.labels
        if name not in self._snapshot.portioned:
            return True
        rows = np.arange(self._named.start, self._named.start + len(self))
        return bool(self._snapshot.placed(name, rows).present.any())

    def __iter__(self) -> Iterator[str]:
        return iter(self._snapshot.fields)

    def keys(self) -> list[str]:
        """Return the fields' names."""
        return list(self)

    def __getitem__(self, key: str) -> Any:
        """Return a field's steps, shaped [T, ...], or a per-episode field's value.

        A raw field may give a read-only view: copy it before you change it. A ragged field gives
        zero-padded blocks, and "mask/<field>" says which of their rows are real. The name of labels gives a text for
        each step, which is "" where there is none.

        A stream gives the latest reading at or before each step. Where it has none, or an optional field has no
        value, there are zeros. "mask/<field>" is False there, and where a reading is stale.
        """
        name, field, is_mask = resolve_key(self._snapshot, key)
        if field.per_episode:
            return self._read(name, is_mask, first_row(field, self._named), count=1)[0]
        return self._read(name, is_mask, self._named.start, count=len(self))

    def _read(self, name: str, is_mask: bool, start: int, count: int) -> Array:
        if is_mask:
            return self._snapshot.row_mask(name, np.arange(start, start + count))
        if name in self._snapshot.commit.labels and may_be_labelled(self._snapshot, name):
            return step_texts(self._snapshot, self._named, name, count, self.first_step)
        return self._snapshot.read(name, start, start + count)

    def _repr_html_(self) -> str:
        return episode_html(self._snapshot, self._named, self.task, self.first_step if self._part else None)

    def __repr__(self) -> str:
        ending = ("no ending", "terminated", "truncated")[self._named.ending]
        start = f" from step {self.first_step:,}" if self._part else ""
        return f"<Episode {self.id}{start}: {len(self):,} steps, {ending}, task {self.task!r}>"


def record_of(episode: Episode) -> Record:
    """Return the episode's row of the table."""
    return episode._named  # noqa: SLF001 (it unwraps this module's facade)


def portion_of(episode: Episode, name: str) -> Portion:
    """Return the rows that an episode, or a segment, has of a field that may be missing."""
    record = record_of(episode)
    return cut_portion(snapshot_of(episode), name, record) if is_segment(episode) else record.portions[name]


def snapshot_of(episode: Episode) -> Snapshot:
    """Return the snapshot whose rows the episode's record points at."""
    return episode._snapshot  # noqa: SLF001 (it unwraps this module's facade)


def is_segment(episode: Episode) -> bool:
    return episode._part is not None  # noqa: SLF001 (it unwraps this module's facade)
