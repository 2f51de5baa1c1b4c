"""The way of a checked step to its crash log. Large frames are encoded on another thread, so that `add` is quick."""

import collections
import contextlib
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.codecs.base import Encoder
from episodestore.fields.field import is_mapped, is_media, is_sequential, is_text, row_bytes
from episodestore.io import files, threads
from episodestore.storage.draft import Part, encode
from episodestore.writing.crash_log import CrashLog

#: One conformed value for each field.
Step = dict[str, Array | bytes]

#: A step with less than this to encode is quicker done on the spot.
_BACKGROUND_BYTES = 64 << 10
_MOST_WAITING_STEPS = 64


def logging_steps(place: str) -> contextlib.AbstractContextManager[None]:
    """Explain the system's errors in writing a crash log."""
    return files.explained(f"spool a step of {place}", "`episodestore repair` recovers those before")


class StepQueue:
    """Encodes one episode's steps and appends them to its log, in order. Those that wait take up to `most_bytes`."""

    def __init__(self, log: CrashLog, place: str, most_bytes: int) -> None:
        self.log = log
        self._place = place
        self._encoders: dict[str, Encoder] = {}
        self._packet_checkers: dict[str, Encoder] = {}
        self._writing = threading.RLock()
        self._accepted = 0
        #: The steps that wait for the encoders, by number, and the jobs that were started for them.
        self._waiting: dict[int, Step] = {}
        self._jobs: collections.deque[Future[None]] = collections.deque()
        self._failure: Exception | None = None
        fields = [field for field in log.signature.values() if not field.per_episode]
        encoded_bytes = sum(row_bytes(field) for field in fields if not is_mapped(field) and not is_text(field))
        self._thread: ThreadPoolExecutor | None = None
        if encoded_bytes >= _BACKGROUND_BYTES:
            self._thread = ThreadPoolExecutor(1, thread_name_prefix="episodestore-recording")
            self._most_jobs = max(2, min(_MOST_WAITING_STEPS, most_bytes // sum(map(row_bytes, fields))))

    def __len__(self) -> int:
        return self._accepted if self._thread else self.log.steps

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
        copies = {name: value if isinstance(value, bytes) else value.copy() for name, value in step.items()}
        self._waiting[self._accepted] = copies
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
            while self.log.steps < stop and self._failure is None:
                number = self.log.steps
                try:
                    self._write(self._waiting[number], f"{self._place}, step {number}")
                except Exception as error:
                    self._failure = error
                del self._waiting[number]

    def _write(self, step: Step, place: str) -> None:
        # If the step is not written, the encoders have seen a frame too many: start again from a keyframe.
        encoders = self._encoders
        self._encoders = {}
        parts: list[Part] = []

        def encode_field(name: str) -> None:
            field = self.log.signature[name]
            if is_media(field) and name not in encoders:
                encoders[name] = codec_for(field).encoder()
            parts.extend(encode(name, field, [step[name]], place, encoders.get(name)))

        if self._thread:
            threads.each(encode_field, list(step))
        else:
            for name in step:
                encode_field(name)
        try:
            self.log.add(parts)
        except OSError:
            with logging_steps(self._place):  # Entering it for every step would cost a few percent.
                raise
        self._encoders = encoders

    def _check_packets(self, step: Step, place: str) -> None:
        """Refuse now a video packet that the encoder would: in the background that would end the recording."""
        earlier = self._packet_checkers
        self._packet_checkers = {}
        checkers = {}
        for name, value in step.items():
            field = self.log.signature[name]
            if is_sequential(field) and isinstance(value, bytes):
                checkers[name] = earlier.get(name) or codec_for(field).encoder()
                encode(name, field, [value], place, checkers[name])
        self._packet_checkers = checkers
