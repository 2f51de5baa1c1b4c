"""Reading back an MCAP file that an export wrote."""

import array
import contextlib
import dataclasses
import functools
import inspect
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.extras import require
from episodestore.fields.field import Field, is_sequential
from episodestore.formats import interrupts
from episodestore.formats.containers.spool import Spool
from episodestore.formats.exporting.presence import presence_field
from episodestore.formats.mcap import layout
from episodestore.formats.mcap.values import form_of
from episodestore.formats.ros.bags import MCAP_MAGIC
from episodestore.formats.source import Lazy, Source, SourceEpisode, Stream, Unit, Value, fingerprint, head

McapReader = Any  # mcap.reader.McapReader

#: The header, which names the profile and the library, ends within these.
_HEADER_BYTES = 48


class ExportedMcap(Source):
    """MCAP files that `export --format mcap` wrote, whose metadata says what each topic was.

    The episodes come back with their fields, streams, times, final observations, tasks, endings, attrs and labels. Any
    shift in time is taken back. A `video` field comes as its frames, in `zstd`. To read such a file as a plain bag,
    give `--format ros`.
    """

    @classmethod
    def detect(cls, path: Path) -> bool:
        start = head(path, _HEADER_BYTES)
        return start.startswith(MCAP_MAGIC) and layout.LIBRARY.encode() in start

    def units(self) -> list[Unit]:
        episodes = {name: about for name, about in self._metadata.items() if name.startswith(layout.EPISODE)}
        return [Unit(name, fingerprint(*map(about.get, ("digest", "steps")))) for name, about in episodes.items()]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        about = self._metadata[unit.name]
        store = self._metadata[layout.LIBRARY]
        topics = layout.Topics(**store["topics"])
        self.attrs = store["attrs"]
        self.fields = {name: _as_sent(Field(**options)) for name, options in store["fields"].items()}
        self._spools.close()  # The episode before this one is used up.
        messages = _Messages(self._reader, about, self._spools.enter_context(contextlib.closing(Spool())))
        length = about["steps"]
        ending = about["ending"] if about["ending"] in ("terminated", "truncated") else None
        episode = SourceEpisode(
            {}, task=about["task"], ending=ending, attrs=dict(about["attrs"]), segments=about["labels"]
        )
        times = messages.times(layout.STEP)
        if about["has_times"]:
            episode.times_ns = times[:length]
            episode.final_time_ns = int(times[-1]) if about["has_final"] else None
        final = {}
        for name, field in self.fields.items():
            topic = topics.fields[name]
            if not about["messages"][topic]:
                continue
            values = functools.partial(messages.values, topic, field, topics.masks.get(name))
            if field.stream:
                readings = Lazy(about["messages"][topic], values)
                episode.streams[name] = Stream(messages.times(topic), readings, about["max_age_ns"][name])
            elif field.per_episode:
                episode.values[name] = next(values())
            else:
                numbers = messages.numbers[topic]
                episode.steps[name] = Lazy(length, functools.partial(_by_step, numbers, values, length))
                if numbers[-1] == length:
                    final[name] = messages.last(topic, field, topics.masks.get(name))
        episode.final = final if about["has_final"] else None
        return [episode]

    @functools.cached_property
    def _spools(self) -> contextlib.ExitStack:
        return self.opened.enter_context(contextlib.ExitStack())

    @functools.cached_property
    def _reader(self) -> McapReader:
        file = self.opened.enter_context(self.path.open("rb"))
        return require("mcap.reader", "ros").make_reader(file, validate_crcs=True)

    @functools.cached_property
    def _metadata(self) -> dict[str, Attrs]:
        reader = self._reader
        try:
            found = {
                record.name: {key: json.loads(text) for key, text in record.metadata.items()}
                for record in reader.iter_metadata()
            }
            version = found[layout.LIBRARY]["version"]
        except Exception as error:  # The library lets through the errors of `struct` and of its decompressors.
            raise FormatError(f"the file is damaged or cut short ({error!r}); get it again") from error
        if version > layout.VERSION:
            raise FormatError("a newer episodestore wrote it; upgrade, or read it as a plain bag with --format ros")
        return found


def _as_sent(field: Field) -> Field:
    return dataclasses.replace(field, codec="zstd", quality=None) if is_sequential(field) else field


def _by_step(numbers: "array.array[int]", values: Callable[[], Iterator[Value]], length: int) -> Iterator[Value]:
    """Yield each step's value, or None where it has no message."""
    has_value = np.isin(np.arange(length), numbers)
    found = values()
    for is_sent in has_value:
        yield next(found) if is_sent else None


class _Messages:
    """One episode's messages, sorted by topic in one pass. `numbers` has those of each topic's steps or readings."""

    def __init__(self, reader: McapReader, about: Attrs, spool: Spool) -> None:
        self.numbers: dict[str, array.array[int]] = defaultdict(lambda: array.array("q"))
        self._times: dict[str, array.array[int]] = defaultdict(lambda: array.array("q"))
        self._last: dict[str, bytes] = {}
        self._spool = spool
        span = _span(reader, about["first_ns"], about["last_ns"] + 1)
        for _, channel, record in reader.iter_messages(**span, log_time_order=False):
            interrupts.check()
            self.numbers[channel.topic].append(record.sequence)
            self._times[channel.topic].append(record.log_time - about["shift_ns"])
            self._last[channel.topic] = record.data
            spool.add(channel.topic, record.data, len(record.data))
        for topic, count in about["messages"].items():
            if len(self.numbers[topic]) != count:
                raise FormatError(f"{topic} has {len(self.numbers[topic]):,} of {count:,} messages; get the file again")

    def times(self, topic: str) -> Array:
        return np.frombuffer(self._times[topic], np.int64)

    def values(self, topic: str, field: Field, mask_topic: str | None) -> Iterator[Value]:
        decode = _decoder(field)
        masks = self._data(mask_topic) if mask_topic else itertools.repeat(None)
        return map(decode, self._data(topic), masks)

    def last(self, topic: str, field: Field, mask_topic: str | None) -> Value:
        return _decoder(field)(self._last[topic], self._last[mask_topic] if mask_topic else None)

    def _data(self, topic: str) -> Iterator[bytes]:
        return itertools.chain.from_iterable(self._spool.blocks(topic))


def _span(reader: McapReader, start: int, stop: int) -> dict[str, int]:
    """Return the arguments of `iter_messages` for these times. Newer versions of the library warn of the old names."""
    if "starting_at" in inspect.signature(reader.iter_messages).parameters:
        return {"starting_at": start, "ending_before": stop}
    return {"start_time": start, "end_time": stop}


def _decoder(field: Field) -> Callable[[bytes, bytes | None], Value]:
    """Return what makes a value of its message, and of that with the flags of its entries if it has one."""
    form = form_of(field)
    flags_form = form_of(presence_field(field))

    def decode(data: bytes, flags: bytes | None) -> Value:
        value = form.decode(data)
        if flags is None:
            return value
        return np.ma.MaskedArray(value, ~flags_form.decode(flags))

    return decode
