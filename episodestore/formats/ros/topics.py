"""One topic of a bag: what a first pass learns of it, and its latest known values during a second."""

import array
from typing import Any

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.field import Field, memory_dtype
from episodestore.formats.importing.source import natural
from episodestore.formats.ros.messages import PICTURES, Named, Unread, leaves, nanoseconds, picture


class Topic:
    """`times` are when messages were received. From `complete` on, every value of the topic is known."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind, self.is_picture = name, kind, kind in PICTURES
        self.times, self.stamps = array.array("q"), array.array("q")
        self.complete = 0
        self.frame = ""
        self.fields: dict[str, Field] = {}
        self.unread: dict[str, str] = {}
        self._latest: dict[str, Any] = {}

    def survey(self, time: int, message: Any) -> None:
        """Widen the fields to hold this message."""
        self.times.append(time)
        if hasattr(getattr(message, "header", None), "stamp"):
            self.stamps.append(nanoseconds(message.header.stamp))
            self.frame = message.header.frame_id
        if self.is_picture:
            if len(self.times) == 1:
                self.complete = time
                try:
                    self.fields[""] = picture(message)[0]
                except FormatError as error:
                    self.unread[""] = str(error)
            return
        for leaf, value in leaves(message):
            old = self.fields.get(leaf)
            if isinstance(value, Unread):
                self.unread[leaf] = value.why
            elif isinstance(value, Named):
                known = old.names or () if old else ()
                if not value.entries.keys() <= set(known):
                    names = sorted({*known, *value.entries}, key=natural) if value.joints else [*value.entries]
                    self.fields[leaf], self.complete = Field((len(names),), "float64", names=names), time
            elif old is None:
                kind = np.asarray(value).dtype
                self.fields[leaf], self.complete = (Field(np.shape(value), "str" if kind.kind == "O" else kind), time)
            elif old.shape and old.shape != value.shape and not (old.ragged and len(value) < old.shape[0]):
                if old.names:
                    raise FormatError(f"some messages on {self.name} name their joints and some do not")
                self.fields[leaf] = Field(max(old.shape, value.shape), old.dtype, ragged=True)

    def hear(self, message: Any) -> None:
        """Take a message's values as the latest known."""
        for leaf, value in leaves(message):
            if isinstance(value, Named):
                self._latest.setdefault(leaf, {}).update(value.entries)
            elif not isinstance(value, Unread):
                self._latest[leaf] = value

    def value(self, leaf: str) -> Any:
        """Return a leaf's latest known value, or zeros before there is one."""
        field, latest = self.fields[leaf], self._latest.get(leaf)
        if field.names:
            entries = latest if isinstance(latest, dict) else {}
            return [entries.get(name, 0.0) for name in field.names]
        if latest is not None:
            return latest
        filler = "" if field.dtype.kind == "U" else 0
        return np.full((0,) if field.ragged else field.shape, filler, memory_dtype(field))[()]
