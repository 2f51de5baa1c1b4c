"""The second pass over a bag: each leaf's value after every message that gives it one."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.field import Field, memory_dtype, row_bytes
from episodestore.formats import interrupts
from episodestore.formats.containers.spool import Spool
from episodestore.formats.ros import bags
from episodestore.formats.ros.leaves import Listed, Named, Unread
from episodestore.formats.ros.pictures import Picture
from episodestore.formats.ros.topics import Topic
from episodestore.formats.source import Lazy, Steps, Stream, Value
from episodestore.formats.streams import blank

#: A leaf with larger values has a pass of its own. The others share one.
_MOST_SPOOLED_BYTES = 1 << 14

#: A topic's name, and one of its leaves.
Place = tuple[str, str]


class _Listener:
    """Turns a topic's messages into readings of some of its leaves."""

    def __init__(self, topic: Topic, leaves: Sequence[str]) -> None:
        self._topic = topic
        self._fields = {leaf: topic.fields[leaf] for leaf in leaves}
        self._lists = [leaf for leaf in leaves if topic.forms[leaf].is_list]
        #: A message may bring only some joints, and the others stay as they were.
        self._entries = {leaf: dict.fromkeys(field.names or (), 0.0) for leaf, field in self._fields.items()}

    def hear(self, entry: bags.Entry) -> dict[str, Value]:
        """Return the readings that a message gives, as `Topic.times_of` counts them."""
        try:
            leaves = self._topic.read(entry).leaves
        except FormatError:
            return {}  # The first pass has reported it.
        rows = {leaf: blank(self._fields[leaf]) for leaf in self._lists}  # An empty list has no leaves to say so.
        for leaf, value in leaves.items():
            if leaf in self._fields and not isinstance(value, Unread):
                rows[leaf] = self._row(leaf, value)
        return rows

    def _row(self, leaf: str, value: Value) -> Value:
        field = self._fields[leaf]
        if isinstance(value, Picture):
            return value.load()
        if isinstance(value, Named):
            self._entries[leaf].update(value.entries)
        if field.names:
            return list(self._entries[leaf].values())
        row = value.rows if isinstance(value, Listed) else value
        if isinstance(row, np.ndarray):
            return row.copy() if row.size else blank(field)  # A view would keep its whole message in memory.
        return row


def leaf_streams(path: Path, topics: Sequence[Topic], spool: Spool) -> dict[Place, Stream]:
    """Return each leaf's readings. Small ones are put in the spool now, and large ones read when they are used."""
    streams = {}
    listeners = {}
    for topic in topics:
        small = []
        for leaf, field in topic.fields.items():
            times = topic.times_of(leaf)
            if topic.forms[leaf].is_picture or row_bytes(field) > _MOST_SPOOLED_BYTES:
                values = Lazy(len(times), functools.partial(_large_rows, path, topic, leaf))
            else:
                values = Lazy.in_blocks(len(times), functools.partial(_small_rows, spool, (topic.name, leaf), field))
                small.append(leaf)
            streams[topic.name, leaf] = Stream(times, values)
        if small:
            listeners[topic.name] = _Listener(topic, small)
    sizes = {(topic.name, leaf): row_bytes(field) for topic in topics for leaf, field in topic.fields.items()}
    for entry in bags.entries(path, list(listeners)) if listeners else ():
        interrupts.check()
        for leaf, row in listeners[entry.topic].hear(entry).items():
            spool.add((entry.topic, leaf), row, sizes[entry.topic, leaf])
    return streams


def _small_rows(spool: Spool, place: Place, field: Field) -> Iterator[Steps]:
    for rows in spool.blocks(place):
        yield rows if field.ragged else np.array(rows, memory_dtype(field))


def _large_rows(path: Path, topic: Topic, leaf: str) -> Iterator[Value]:
    listener = _Listener(topic, [leaf])
    for entry in bags.entries(path, [topic.name]):
        yield from listener.hear(entry).values()
