"""What an episode sends on each topic, read a block at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, may_be_missing, row_bytes
from episodestore.formats.exporting.presence import placed
from episodestore.formats.exporting.stored_files import stored_file, stored_rows
from episodestore.formats.exporting.target import blocks
from episodestore.formats.mcap import layout
from episodestore.formats.mcap.values import is_file
from episodestore.formats.source import Value
from episodestore.storage.extent import rows_from_start
from episodestore.storage.own_rows import NO_ROW
from episodestore.store.episode import Episode, portion_of, record_of, snapshot_of
from episodestore.store.store import Store

#: What a value takes as Python objects, beside its own bytes.
_OVERHEAD = 100


class Sent(NamedTuple):
    """One message. Its number is that of its step, or of its reading."""

    time: int
    number: int
    value: Value


class EpisodeTopics:
    """`times` are those of the episode's steps, and of its final observation."""

    def __init__(self, store: Store, episode: Episode, times: Array) -> None:
        self._store = store
        self._episode = episode
        self._times = times
        self._signature = store.signature

    def messages(self, topics: layout.Topics) -> dict[str, Iterator[Sent]]:
        """Return each topic's messages, in order of time."""
        sent = {layout.STEP: self._step_numbers(), layout.TASK: self._task()}
        for name, topic in topics.fields.items():
            sent[topic] = self._readings(name) if self._signature[name].stream else self._steps(name)
        sent |= {topic: self._masks(name) for name, topic in topics.masks.items()}
        sent |= {topic: self._labels(name) for name, topic in topics.labels.items()}
        return sent

    def _step_numbers(self) -> Iterator[Sent]:
        for step, time in enumerate(self._times):
            yield Sent(int(time), step, step)

    def _task(self) -> Iterator[Sent]:
        yield Sent(int(self._times[0]), 0, self._episode.task)

    def _labels(self, name: str) -> Iterator[Sent]:
        """Yield the text at the first step, and wherever it changes."""
        texts = {0: ""}
        for start, stop, text in self._episode.segments(name):
            texts |= {start: text, stop: ""}
        texts.pop(len(self._episode), None)
        for step, text in texts.items():
            yield Sent(int(self._times[step]), step, text)

    def _blocks(self, count: int, field: Field) -> Iterator[range]:
        """Every topic holds a block at once, so they share the room."""
        return blocks(count, (row_bytes(field) + _OVERHEAD) * len(self._signature))

    def _steps_with_values(self, name: str) -> Iterator[Array]:
        field = self._signature[name]
        count = 1 if field.per_episode else rows_from_start(field, record_of(self._episode))
        for block in self._blocks(count, field):
            steps = np.array(block)
            yield steps[placed(self._episode, name, steps).rows != NO_ROW] if may_be_missing(field) else steps

    def _steps(self, name: str) -> Iterator[Sent]:
        for steps in self._steps_with_values(name):
            yield from map(Sent, self._times[steps].tolist(), steps.tolist(), self._step_values(name, steps))

    def _step_values(self, name: str, steps: Array) -> list[Value]:
        field = self._signature[name]
        episode = self._episode
        if is_file(field):
            return [stored_file(episode, name, row) for row in stored_rows(episode, name, steps).tolist()]
        values = self._store.take(name, episode.id, steps)
        if field.ragged:
            return [block[real] for block, real in zip(values, self._store.take(f"mask/{name}", episode.id, steps))]
        if field.optional == "entries" and field.dtype.kind == "f":
            values[~placed(episode, name, steps).present] = np.nan
        return list(values)

    def _masks(self, name: str) -> Iterator[Sent]:
        for steps in self._steps_with_values(name):
            yield from map(
                Sent, self._times[steps].tolist(), steps.tolist(), placed(self._episode, name, steps).present
            )

    def _readings(self, name: str) -> Iterator[Sent]:
        portion = portion_of(self._episode, name)
        own = snapshot_of(self._episode).own(name)
        for block in self._blocks(portion.length, own.field):
            rows = portion.start + np.array(block)
            if is_file(own.field):
                values: list[Value] = [stored_file(self._episode, name, row) for row in rows.tolist()]
            elif own.field.ragged:
                values = [padded[real] for padded, real in zip(own.take(rows), own.row_mask(rows))]
            else:
                values = list(own.take(rows))
            yield from map(Sent, own.times.take(rows).tolist(), block, values)
