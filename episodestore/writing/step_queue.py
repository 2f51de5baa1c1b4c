"""The way of a checked step or reading to its log. Large frames are encoded on another thread, to keep calls quick."""

import collections
import contextlib
import dataclasses
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_mapped, is_sequential, is_text, row_bytes
from episodestore.fields.signature import Signature
from episodestore.io import files, threads
from episodestore.storage.draft import Part, RowEncoder, encode
from episodestore.storage.names import array_of
from episodestore.writing.row_log import RowLog

#: A step with less than this to encode is quicker done on the spot.
_BACKGROUND_BYTES = 64 << 10
_MOST_WAITING_STEPS = 64


class Step(NamedTuple):
    """One conformed value for each field that it has. To a queue, a stream's reading is a step of one field."""

    values: dict[str, Array | bytes]
    time: int | None


def logging_steps(place: str) -> contextlib.AbstractContextManager[None]:
    """Explain the system's errors in writing a crash log."""
    return files.explained(f"spool a step of {place}", "`episodestore repair` recovers those before")


def _is_encoded(field: Field) -> bool:
    return not is_mapped(field) and not is_text(field)


def waiting_bytes(fields: Signature) -> int:
    """Return the memory that a step of these fields takes while it waits, or 0 if none ever does."""
    encoded_bytes = sum(row_bytes(field) for field in fields.values() if _is_encoded(field))
    return sum(map(row_bytes, fields.values())) if encoded_bytes >= _BACKGROUND_BYTES else 0


class StepQueue:
    """Encodes steps and appends them to a log, in order. At most `most_waiting` of them wait."""

    def __init__(self, log: RowLog, place: str, most_waiting: int) -> None:
        self._log = log
        self._place = place
        self._encoders: dict[str, RowEncoder] = {}
        self._packet_checkers: dict[str, RowEncoder] = {}
        self._writing = threading.RLock()
        self._accepted = 0
        #: The steps that wait for the encoders, by number, and the jobs that were started for them.
        self._waiting: dict[int, Step] = {}
        self._jobs: collections.deque[Future[None]] = collections.deque()
        self._failure: Exception | None = None
        #: While this is set, steps go to the log as they are, to be encoded when it is read.
        self.hurries = False

        self._thread: ThreadPoolExecutor | None = None
        if waiting_bytes(log.fields):
            self._thread = ThreadPoolExecutor(1, thread_name_prefix="episodestore-recording")
            self._most_jobs = max(2, min(_MOST_WAITING_STEPS, most_waiting))

    def __len__(self) -> int:
        return self._accepted if self._thread else self._log.rows

    def check(self) -> None:
        """Raise what went wrong in the background, if anything has."""
        if self._failure:
            raise self._failure

    def add(self, step: Step, place: str) -> None:
        """Write a step, or copy it and start on it. This waits only if the encoders have fallen far behind."""
        if self._thread is None:
            self._write(step, place)
            return
        while self._jobs and (self._jobs[0].done() or len(self._jobs) >= self._most_jobs):
            self._jobs[0].result()
            self._jobs.popleft()
        self.check()
        self._check_packets(step, place)
        copies = {name: value if isinstance(value, bytes) else value.copy() for name, value in step.values.items()}
        self._waiting[self._accepted] = step._replace(values=copies)
        self._accepted += 1
        try:
            self._jobs.append(self._thread.submit(self._write_waiting, self._accepted))
        except RuntimeError:  # Python starts no jobs once the main thread has ended, though others go on.
            self.drain()

    def drain(self) -> None:
        """Return once every step is in the log, or one has failed."""
        self._write_waiting(self._accepted)

    def close(self) -> None:
        """Drain, and end the thread."""
        if self._thread:
            self.drain()
            self._thread.shutdown()

    def _write_waiting(self, stop: int) -> None:
        """Write the waiting steps before this one, on any thread.

        The order is not left to the executor: Ctrl-C inside `submit` can lose it a job, or give it a second thread.
        """
        with self._writing:
            # Writing on after a lost step would leave a hole in the episode.
            while self._log.rows < stop and self._failure is None:
                number = self._log.rows
                try:
                    self._write(self._waiting[number], f"{self._place}, step {number}")
                except Exception as error:
                    self._failure = error
                del self._waiting[number]

    def _write(self, step: Step, place: str) -> None:
        # After a step that is not written, or that lacks a camera, its encoder must start again from a keyframe.
        earlier = self._encoders
        self._encoders = {}
        encoders = {}
        parts: list[Part] = []
        unencoded = []

        def encode_field(name: str) -> None:
            field = self._log.fields[name]
            value = step.values[name]
            if self.hurries and _is_encoded(field) and not isinstance(value, bytes):
                field = dataclasses.replace(field, codec="raw", quality=None)
                unencoded.append(array_of(name, field))
            elif is_sequential(field):
                encoders[name] = earlier.get(name) or RowEncoder(field)
            parts.extend(encode(name, field, [value], place, encoders.get(name)))

        if self._thread:
            threads.each(encode_field, list(step.values))
        else:
            for name in step.values:
                encode_field(name)
        try:
            self._log.add(parts, step.time, unencoded)
        except OSError:
            with logging_steps(self._place):  # Entering it for every step would cost a few percent.
                raise
        self._encoders = encoders

    def _check_packets(self, step: Step, place: str) -> None:
        """Refuse now a video packet that the encoder would: in the background that would end the recording."""
        earlier = self._packet_checkers
        self._packet_checkers = {}
        checkers = {}
        for name, value in step.values.items():
            field = self._log.fields[name]
            if is_sequential(field) and isinstance(value, bytes):
                checkers[name] = earlier.get(name) or RowEncoder(field)
                encode(name, field, [value], place, checkers[name])
        self._packet_checkers = checkers
