"""A recording's values on their way into its crash log: checked, timed, and each stream apart from the others."""

import threading
import time as system
from collections.abc import Mapping

from episodestore.errors import NotFoundError, SignatureError, UsageError
from episodestore.storage import times
from episodestore.storage.conform import check_names, conform, conform_or_none
from episodestore.storage.narrowing import Narrowing
from episodestore.wording import listing
from episodestore.writing.crash_log import CrashLog
from episodestore.writing.step_queue import Step, StepQueue, waiting_bytes


def has_ended(place: str) -> UsageError:
    return UsageError(f"{place} has ended; start another with writer.episode()")


class EpisodeClock:
    """Gives the times that a caller leaves out, and refuses those that cannot be of the same clock as the others."""

    def __init__(self) -> None:
        self._wall_start = system.time_ns()
        self._start = system.perf_counter_ns()  # It is monotonic, and on Windows finer than time.monotonic.
        #: The earliest and the latest time so far. Threads may race to widen it, which costs only a little slack.
        self._range: tuple[int, int] | None = None

    def _elapsed(self) -> int:
        return system.perf_counter_ns() - self._start

    def checked(self, given: int | None, place: str) -> int:
        """Return the given time, or else the present."""
        elapsed = self._elapsed()
        time = self._wall_start + elapsed if given is None else given
        earliest, latest = self._range or (time, time)
        if not earliest - times.MOST_APART <= time <= latest + elapsed + times.MOST_APART:
            raise times.other_clock(time, latest, place)
        return time

    def note(self, time: int) -> None:
        earliest, latest = self._range or (time, time)
        self._range = (min(earliest, time), max(latest, time))


class Take:
    """`add` is for one thread at a time. `push` is for any, and waits only on other calls for the same stream."""

    def __init__(self, log: CrashLog, place: str, clock: EpisodeClock, queue_bytes: int) -> None:
        self.log = log
        self._place = place
        self._clock = clock
        self._narrowing = Narrowing(log.fields)
        self._last_time: int | None = None
        self._takes_readings = True
        logs = [log, *log.streams.values()]
        most_waiting = queue_bytes // max(1, sum(waiting_bytes(one.fields) for one in logs))
        self.steps = StepQueue(log, place, most_waiting)
        self._streams = {name: StepQueue(one, place, most_waiting) for name, one in log.streams.items()}
        self._turns = {name: threading.RLock() for name in log.streams}
        self._queues = [self.steps, *self._streams.values()]

    @property
    def readings(self) -> int:
        return sum(map(len, self._streams.values()))

    def add(self, given: Mapping[str, object], given_time: int | None, place: str) -> None:
        fields = self.log.fields
        time = self._step_time(given_time, place)
        check_names(given, fields, self.log.signature, place)
        checked = {name: conform_or_none(name, fields[name], given[name], place) for name in fields if name in given}
        self._narrowing.check(given, checked, place)
        self.steps.add(Step({name: value for name, value in checked.items() if value is not None}, time), place)
        if time is not None:
            self._clock.note(time)
            self._last_time = time

    def _step_time(self, given: int | None, place: str) -> int | None:
        if not self.log.streams and (given is not None) != self.log.is_timed:
            has = "has no time, and the first step has one" if given is None else "has a time, and the first has none"
            raise SignatureError(f"{place} {has}; give a time with every step of an episode, or with none")
        if not self.log.is_timed:
            return None
        time = self._clock.checked(given, place)
        if self._last_time is not None and time < self._last_time:
            raise times.jumps_back(time, self._last_time, place)
        return time

    def push(self, name: str, value: object, given_time: int | None) -> None:
        queue = self._streams.get(name) if isinstance(name, str) else None
        if queue is None:
            raise no_such_stream(name, list(self._streams), self._place)
        place = f"{self._place}, a reading of {name!r}"
        with self._turns[name]:
            if not self._takes_readings:
                raise has_ended(self._place)
            time = self._clock.checked(given_time, place)
            queue.add(Step({name: conform(name, self.log.signature[name], value, place)}, time), place)
            self._clock.note(time)

    def check(self) -> None:
        """Raise what went wrong in the background, if anything has."""
        for queue in self._queues:
            queue.check()

    def settle(self, *, hurry: bool = False) -> None:
        """Take no more readings, and return once all is in the log. With `hurry`, encoding is left for later."""
        self._takes_readings = False
        for queue in self._queues:
            queue.hurries = hurry
        for name, queue in self._streams.items():
            with self._turns[name]:
                queue.drain()
        self.steps.drain()

    def resume(self) -> None:
        """Go on after `settle`."""
        self._takes_readings = True
        for queue in self._queues:
            queue.hurries = False

    def close(self) -> None:
        """Settle for good, and end the threads."""
        self.settle()
        for queue in self._queues:
            queue.close()
        for log in self.log.streams.values():
            log.file.close()


def no_such_stream(name: object, streams: list[str], place: str) -> NotFoundError:
    return NotFoundError(
        f"{place}: there is no stream {name!r:.80}; the streams are {listing(streams)}. "
        "Declare one in the writer's signature, as Field(shape, dtype, stream=True)"
    )
