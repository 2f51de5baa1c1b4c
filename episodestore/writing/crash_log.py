"""Crash logs: an open episode, in files that outlive a crash but are not part of the store.

The steps are in `<owner>.<origin>.steps`. Beside it lie `<origin>.<n>.readings` for each stream, and `<origin>.end`
once the episode has ended and only waits for its commit.
"""

import array as typed
import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from episodestore.errors import CorruptStoreError
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files
from episodestore.storage.conform import step_names
from episodestore.storage.draft import Draft, Part, Rereadable
from episodestore.storage.frames import Frame, LogFile, json_piece, pieces_of, read_frames, rows_of
from episodestore.storage.names import field_name, payload_arrays, present_of
from episodestore.storage.readings import Timeline
from episodestore.storage.table import Portion
from episodestore.writing.reading_log import LoggedReadings, ReadingLog
from episodestore.writing.row_log import RowLog, pack

#: What a torn frame may leave at the end of a file, at least.
_TORN_BYTES = 4096
#: The attributes of a draft that its end file has as they are.
_ENDING = ("length", "final", "ending", "task", "key", "attrs")


class Labels(NamedTuple):
    """What is known of an episode when it opens. `attrs` is JSON."""

    task: str
    key: str | None
    attrs: str | None


class CrashLog(RowLog):
    """One episode's files. Its own has a header, the per-episode values that are known, then a frame for each step.

    Attributes:
        origin: The number by which a stored episode is known to have come from this log.
        seen: The optional fields that some step has.
        streams: The log of each stream.
    """

    leading_frames = 2

    def __init__(self, path: str, signature: Signature, labels: Labels) -> None:
        """The steps have times if the signature has the clock."""
        fields = {name: signature[name] for name in step_names(signature)}
        super().__init__(path, fields, payload_arrays(fields), is_timed=CLOCK in signature)
        self.signature = signature
        self.labels = labels
        self.origin = origin_of(path)
        self.seen: set[str] = set()
        streams = [name for name, field in signature.items() if field.stream]
        self.streams = {
            name: ReadingLog(beside(path, f"{number}.readings"), name, signature[name])
            for number, name in enumerate(streams)
        }
        self._times = typed.array("q")
        self._optional = {name: present_of(name) for name, field in fields.items() if field.optional}
        self._has_unread_readings = False

    @property
    def steps(self) -> int:
        return self.rows

    def begin(self, known: Signature, values: list[Part]) -> None:
        """Start the file. `known` is the signature without the per-episode fields that have no value yet."""
        header = self.labels._asdict() | {"signature": signature_to_json(known)}
        self.file = LogFile(self.path)
        self.file.append([json_piece(header)], pack(_value_arrays(known), values))

    def add(self, parts: list[Part], time: int | None, unencoded: Collection[str]) -> None:
        if time is not None:
            del self._times[self.rows :]  # That of a step which was not written.
            self._times.append(time)
        if self._optional:
            self.seen.update(field_name(array) for array, _ in parts if field_name(array) in self._optional)
        super().add(parts, time, unencoded)

    def values(self) -> list[Part]:
        """Read the per-episode values of a loaded log back."""
        with open(self.path, "rb") as file:
            frame = next(itertools.islice(read_frames(file), 1, None))
        arrays = _value_arrays(self.signature)
        return [(array, rows_of(field, [piece], 1)) for (array, field), piece in zip(arrays.items(), frame)]

    def completed(self, ending: Draft) -> Draft:
        """Return the whole episode, given a draft with all but its steps and its readings. Those are read on use."""
        draft = dataclasses.replace(ending, portions=dict(ending.portions), origin=self.origin)
        readings = {name: LoggedReadings(log) for name, log in self.streams.items()}
        self._has_unread_readings = any(
            logged.unread_bytes > _torn_bytes(os.path.getsize(self.streams[name].path), len(logged.times))
            for name, logged in readings.items()
            if logged.unread_bytes
        )
        timed_parts: list[Part] = []
        if self.is_timed:
            timeline = Timeline(draft, np.array(self._times[: self.rows], np.int64))
            timed_parts += timeline.step_parts()
            for name, logged in readings.items():
                timed_parts += timeline.stream_parts(name, logged.times)

        def parts() -> Iterator[Part]:
            lacking = self._optional.keys() - draft.portions.keys()
            yield from self.unpack(self._steps(), [array for array in self.arrays if field_name(array) not in lacking])
            yield from ending.parts
            yield from timed_parts
            for logged in readings.values():
                yield from logged.parts()

        draft.parts = Rereadable(parts)
        return draft

    def _steps(self) -> Iterator[Frame]:
        count = 0
        with open(self.path, "rb") as file:
            for frame in itertools.islice(read_frames(file), self.leading_frames, self.leading_frames + self.rows):
                count += 1
                yield frame
        if count < self.rows:
            raise CorruptStoreError(f"{self.path} is damaged at step {count}; repair recovers the steps before")

    def write_ending(self, ending: Draft) -> None:
        """Keep a draft of all but the steps and the readings, so that a kill before the commit loses nothing."""
        parts = list(ending.parts)
        header = {name: getattr(ending, name) for name in _ENDING}
        header["signature"] = signature_to_json(ending.signature)
        header["portions"] = ending.portions
        header["arrays"] = [array for array, _ in parts]
        path = beside(self.path, "end")
        files.unlink(path)
        LogFile(path).append([json_piece(header), *(piece for _, rows in parts for piece in pieces_of(rows))])

    def read_ending(self) -> Draft | None:
        """Return what `write_ending` was given, if it got that far and all the steps are still there."""
        try:
            with open(beside(self.path, "end"), "rb") as file:
                frame = next(read_frames(file), None)
        except FileNotFoundError:
            return None
        if frame is None:
            return None
        header = json.loads(bytes(frame[0]))
        signature = signature_from_json(header["signature"])
        fields = payload_arrays(signature)
        ending = Draft(
            signature=signature,
            parts=[(array, rows_of(fields[array], [piece], 1)) for array, piece in zip(header["arrays"], frame[1:])],
            portions={name: Portion(*portion) for name, portion in header["portions"].items()},
            if_stored="suffix",
            **{name: header[name] for name in _ENDING},
        )
        return ending if ending.length == self.rows else None

    def let_go(self) -> None:
        """Take the file from its owner, so that repair offers it back while the writer is still open."""
        with contextlib.suppress(OSError):
            files.replace(self.path, os.path.join(os.path.dirname(self.path), f"left.{self.origin:x}.steps"))

    @property
    def has_unread(self) -> bool:
        """Whether a loaded log goes on past its whole steps or readings for longer than a torn one would."""
        size = self.file.written.bytes
        return self._has_unread_readings or os.path.getsize(self.path) - size > _torn_bytes(size, self.rows)

    @classmethod
    def load(cls, path: str) -> "CrashLog | None":
        """Return what a file holds of a recording, or None if not even its header is whole."""
        with open(path, "rb") as file:
            frames = read_frames(file)
            first = next(frames, None)
            if first is None:
                return None
            header = json.loads(bytes(first[0]))
            signature = signature_from_json(header.pop("signature"))
            log = cls(path, signature, Labels(**header))
            for count, frame in enumerate(frames, start=2):  # The header was the first.
                log.file.written = log.file.written._replace(frames=count, bytes=file.tell())
                if count > cls.leading_frames:
                    log._note(frame)
        return log

    def _note(self, frame: Frame) -> None:
        if self.is_timed:
            self._times.append(self.time_in(frame))
        if self._optional:
            pieces = dict(zip(self.arrays, frame))
            self.seen.update(name for name, array in self._optional.items() if pieces[array])


def _value_arrays(signature: Signature) -> dict[str, Field]:
    return payload_arrays({name: field for name, field in signature.items() if field.per_episode})


def _torn_bytes(size: int, rows: int) -> int:
    return max(_TORN_BYTES, 2 * size // max(rows, 1))


def origin_of(path: str) -> int:
    return int(os.path.basename(path).split(".")[1], 16)


def beside(path: str, suffix: str) -> str:
    """Return the path of another of a log's files. It names no owner, so it stays when the log changes hands."""
    return os.path.join(os.path.dirname(path), f"{origin_of(path):x}.{suffix}")


def files_of(path: str) -> list[str]:
    """Return the paths of all of a log's files. Its own is last, so that a removal which is cut short is repeated."""
    folder, prefix = os.path.split(beside(path, ""))
    return [*(os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(prefix)), path]
