"""The second pass over a bag: each leaf's latest known value at each tick, and how old that is."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field, memory_dtype, row_bytes
from episodestore.formats.ros import bags
from episodestore.formats.ros.leaves import Listed, Named, Unread, Value
from episodestore.formats.ros.pictures import Picture
from episodestore.formats.ros.topics import Topic
from episodestore.formats.source import Lazy, natural

#: A leaf with larger values has a pass of its own, and is never in memory as a whole.
_MOST_HELD_BYTES = 1 << 14

Row = Array | bytes | float | str | list[float]


class Column(NamedTuple):
    field: Field
    rows: Array | list[Row] | Lazy


class _Latest:
    """A topic's latest known values."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._lists = [leaf for leaf in topic.fields if topic.forms[leaf].is_list]
        self._values: dict[str, Row | Picture] = {}
        self._entries: dict[str, dict[str, float]] = {}

    def hear(self, entry: bags.Entry) -> None:
        try:
            leaves = self._topic.read(entry).leaves
        except FormatError:
            return  # The first pass has reported it.
        for leaf in self._lists:  # An empty list has no leaves to say so.
            self._values.pop(leaf, None)
        for leaf, value in leaves.items():
            self._keep(leaf, value)

    def _keep(self, leaf: str, value: Value) -> None:
        if isinstance(value, Named):
            self._entries.setdefault(leaf, {}).update(value.entries)
        elif not isinstance(value, Unread):
            self._values[leaf] = value.rows if isinstance(value, Listed) else value

    def row(self, leaf: str) -> Row:
        """Return a leaf's value, or zeros before there is one."""
        field = self._topic.fields[leaf]
        if field.names:
            entries = self._entries.get(leaf, {})
            return [entries.get(name, 0.0) for name in field.names]
        value = self._values.get(leaf)
        if isinstance(value, Picture):
            value = self._values[leaf] = value.load()
        if value is None or (isinstance(value, np.ndarray) and not value.size):
            return _blank(field)
        return value


def _blank(field: Field) -> Row:
    shape = (0, *field.shape[1:]) if field.ragged else field.shape
    filler = "" if field.dtype.kind == "U" else 0
    return np.full(shape, filler, memory_dtype(field)) if shape else filler


def leaf_columns(path: Path, topics: Sequence[Topic], ticks: Array) -> dict[str, dict[str, Column]]:
    """Return the columns by topic and leaf. Pictures and other large values are read when they are used."""
    columns: dict[str, dict[str, Column]] = {topic.name: {} for topic in topics}
    held: dict[tuple[str, str], Array | list[Row]] = {}
    for topic in topics:
        for leaf, field in topic.fields.items():
            if topic.forms[leaf].is_picture or row_bytes(field) > _MOST_HELD_BYTES:
                lazy = Lazy(len(ticks), functools.partial(_large_rows, path, topic, leaf, ticks))
                columns[topic.name][leaf] = Column(field, lazy)
            else:
                held[topic.name, leaf] = _room_for(field, len(ticks))
                columns[topic.name][leaf] = Column(field, held[topic.name, leaf])
    names = {name for name, _ in held}
    if names:
        for step, latest in enumerate(_at_ticks(path, [topic for topic in topics if topic.name in names], ticks)):
            for (name, leaf), rows in held.items():
                rows[step] = latest[name].row(leaf)
    return columns


def _room_for(field: Field, steps: int) -> Array | list[Row]:
    if field.ragged:
        return [_blank(field)] * steps
    return np.empty((steps, *field.shape), memory_dtype(field))


def _large_rows(path: Path, topic: Topic, leaf: str, ticks: Array) -> Iterator[Row]:
    for latest in _at_ticks(path, [topic], ticks):
        yield latest[topic.name].row(leaf)


def _at_ticks(path: Path, topics: Sequence[Topic], ticks: Array) -> Iterator[dict[str, _Latest]]:
    """Yield the topics' latest values once for each tick. It is one object, which changes."""
    latest = {topic.name: _Latest(topic) for topic in topics}
    uniform = {topic.name for topic in topics if topic.is_uniform}
    entries = bags.entries(path, list(latest))
    waiting = next(entries, None)
    for tick in ticks.tolist():
        newest = {}
        while waiting and waiting.time <= tick:
            if waiting.topic in uniform:
                newest[waiting.topic] = waiting
            else:
                latest[waiting.topic].hear(waiting)
            waiting = next(entries, None)
        for name, entry in newest.items():
            latest[name].hear(entry)
        yield latest


def latest_index(times: Array, ticks: Array) -> Array:
    """Return, for each tick, the index of the last of `times` at or before it, or -1."""
    return np.searchsorted(times, ticks, "right") - 1


def age_column(topic: Topic, ticks: Array) -> Column:
    """Return how old the topic's values are, or -1 while unknown: for each part, if they come separately."""
    if len(topic.timelines) == 1:
        ages = _ages(topic.timelines[0].times, ticks)
        return Column(Field((), "int64"), np.where(ticks >= topic.arrivals[-1], ages, -1))
    by_part = {}
    for timeline in topic.timelines:
        by_part.update(dict.fromkeys(timeline.parts, _ages(timeline.times, ticks)))
    names = sorted(by_part, key=natural)
    return Column(Field((len(names),), "int64", names=names), np.stack([by_part[name] for name in names], axis=1))


def _ages(times: Array, ticks: Array) -> Array:
    latest = latest_index(times, ticks)
    return np.where(latest >= 0, ticks - times[latest], -1)


def stamp_column(topic: Topic, ticks: Array) -> Column:
    """Return the time in the header of the topic's latest message, or 0 before the first."""
    latest = latest_index(topic.times, ticks)
    return Column(Field((), "int64"), np.where(latest >= 0, topic.stamps[latest], 0))
