"""An episode that is recorded step by step."""

import contextlib
import copy
import dataclasses
import functools
import json
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Protocol, Self

from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import has_streams, with_clock
from episodestore.fields.compare import as_stored
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io import files
from episodestore.storage.conform import check_names, infer
from episodestore.storage.draft import Draft, add_portions, ending_of, flatten_final, last_parts, value_parts
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.times import one_time
from episodestore.wording import counted, shell_word
from episodestore.writing.crash_log import CrashLog, Labels, files_of
from episodestore.writing.step_queue import logging_steps
from episodestore.writing.take import EpisodeClock, Take, has_ended, no_such_stream


class EpisodeSink(Protocol):
    """All that a recording knows of its writer."""

    @property
    def path(self) -> str:
        """The store's folder."""

    @property
    def queue_bytes(self) -> int:
        """The memory that one recording's steps may take while they wait for the encoders."""

    def stored_signature(self) -> Signature:
        """Return the store's fields, which are none before its first episode."""

    def inferred_signature(self) -> Signature:
        """Return the fields that another open recording has inferred, if any."""

    def open_log(self, recording: "Recording", signature: Signature, labels: Labels) -> CrashLog:
        """Return a new log, which is not begun."""

    def commit(self, draft: Draft) -> int | None:
        """Store the episode durably, and return its id."""

    def with_rate(self, attrs: str | None, place: str) -> str | None:
        """Return an episode's attrs with its rate, if that is not the store's, or raise if it may not differ."""

    def commit_later(self, commit: Callable[[], None], key: str | None) -> None:
        """Have another thread make this call, after those that were given before."""

    def wait_for_commits(self) -> None:
        """Return once all such calls so far are made."""

    def forget_signature(self, recording: "Recording") -> None:
        """Take note that the recording has no log after all."""

    def forget(self, recording: "Recording") -> None:
        """Take note that the recording is no longer open."""


class Recording:
    """An open episode, from `Writer.episode`. Its steps wait in a file, so memory stays bounded.

    Leaving its `with` block commits it. After an exception, Ctrl-C or a kill it is not in the store, but its steps
    are kept: `repair` brings them back, or drops them. Threads may share it: their calls take turns.

    Attributes:
        id: The episode's id, once it is committed.
    """

    def __init__(self, sink: EpisodeSink, place: str, labels: Labels, values: Mapping[str, object]) -> None:
        self.id: int | None = None
        self._sink = sink
        self._place = place
        self._labels = labels
        self._values = {name: _copied(value, f"{place}: values: {name!r}") for name, value in values.items()}
        self._pid = os.getpid()
        self._calling = threading.RLock()
        self._is_open = True
        self._is_left_to_commit = False
        self._has_inferred = False
        self._clock = EpisodeClock()
        #: It comes with the first step, which may be what decides the signature, or with the first reading.
        self._take: Take | None = None
        self._beginning = threading.RLock()

    def __len__(self) -> int:
        return 0 if self._take is None else len(self._take.steps)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Recording of {self._place}: {len(self)} steps{'' if self._is_open else ', ended'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._turn():
            try:
                if self._is_open and error is None:
                    self.end()
            finally:
                steps = self._abandon()
            if error is not None and steps:
                error.add_note(f"{self._place} was not stored. {kept_steps(self._sink.path, steps)}")

    def add(self, step: Mapping[str, object], *, time: float | None = None, time_ns: int | None = None) -> None:
        """Check and copy one step. It never waits on fsync, only on encoders that have fallen far behind.

        After a SignatureError the episode is as it was, and can go on.

        Args:
            step: Each field's value. An optional one may be left out, or be None.
            time: The step's time in seconds, on the clock of the episode's other steps and readings. It never goes
                back, and a jump of over an hour is taken for another clock. Left out in a store with streams, it is
                the wall clock at the episode's start plus the monotonic clock since.
            time_ns: The same in whole nanoseconds.
        """
        with self._turn():
            self._check_open()
            place = f"{self._place}, step {len(self)}"
            given = flatten(step)
            given_time = one_time(time, time_ns, place)
            take = self._take
            if take is None:
                take = self._begun(self._first_signature(given, place), is_timed=given_time is not None)
            try:
                take.check()
                take.add(given, given_time, place)
            except SignatureError:
                self._drop_if_empty(take)
                raise

    def push(self, field: str, value: object, *, time: float | None = None, time_ns: int | None = None) -> None:
        """Check and copy one reading of a stream, from any thread. It is as safe from a crash as a step.

        Readings may come late, and are put in order of time. A video frame that does is encoded a second time. This
        never waits on a step or on another stream. After a SignatureError the episode is as it was, and can go on.

        Args:
            field: The stream's name.
            value: The reading.
            time: When it was measured, as for `add`.
            time_ns: The same in whole nanoseconds.

        Raises:
            ValueError: The episode has ended. A sensor's thread that outlives its take must expect this.
        """
        self._check_open()
        given_time = one_time(time, time_ns, self._place)
        take = self._take
        if take is None:
            signature = self._sink.stored_signature()
            if not has_streams(signature):
                raise no_such_stream(field, [], self._place)
            take = self._begun(signature, is_timed=True)
        take.push(field, value, given_time)

    def end(
        self,
        *,
        final: object = None,
        terminated: bool = False,
        truncated: bool = False,
        task: str | None = None,
        attrs: Mapping[str, object] | None = None,
        values: Mapping[str, object] | None = None,
        wait: bool = True,
    ) -> int | None:
        """Commit the episode, durably, and return its id. One with no steps stores nothing, and gives None.

        `task`, `attrs` and `values` add to those given at the start. After an error it can be called again.

        If another writer has stored its key meanwhile, the episode is kept with a suffix on its key; with the very
        same steps it is not stored twice, and gives None.

        With `wait=False` it returns None at once, however long the take, and a thread commits the episode and sets
        `id`. If the process is killed first, the next `Writer` or `repair` commits it, whole. The writer's `close`,
        its edits, and `open` in this process wait for the commit. If that fails, the writer's next `episode` or
        `close` raises the error, and the steps are kept.
        """
        with self._turn():
            self._check_open()
            take = self._take
            if take is None or not len(take.steps):
                self._end_without_steps()
                return None
            try:
                take.settle(hurry=not wait)
                take.check()
                ending = self._ending(take.log, final, flatten({} if values is None else values))
                ending.ending = ending_of(terminated, truncated, self._place)
                if task is not None:
                    ending.task = label(task, f"{self._place}: the task")
                ending.attrs = self._sink.with_rate(self._with_attrs(attrs), self._place)
                if wait:
                    self._sink.wait_for_commits()
                    self.id = self._sink.commit(take.log.completed(ending))
                else:
                    with logging_steps(self._place):
                        take.log.write_ending(ending)
            except BaseException as error:
                take.resume()
                error.add_note("The episode's steps are kept: end it again, or run `episodestore repair` later.")
                raise
            if wait:
                self._remove()
                return self.id
            self._is_left_to_commit = True
            take.close()
            self._sink.commit_later(functools.partial(self._commit, take.log, ending), self._labels.key)
            self._stop()
            return None

    def _commit(self, log: CrashLog, ending: Draft) -> None:
        try:
            self.id = self._sink.commit(log.completed(ending))
        except Exception as error:
            log.let_go()
            error.add_note(f"{self._place} has ended, but was not stored. {kept_steps(self._sink.path, log.steps)}")
            raise
        _remove_files(log)

    def _end_without_steps(self) -> None:
        readings = self._take.readings if self._take else 0
        self._remove()
        if readings:
            lost = counted(readings, "reading")
            warnings.warn(f"{self._place} has no steps, so it is not stored, nor its {lost}; call add", stacklevel=3)

    def discard(self) -> None:
        """Drop the episode. Nothing of it is stored. Raises if `end` has committed it."""
        with self._turn():
            if self._is_left_to_commit:
                self._sink.wait_for_commits()
            if self.id is not None:
                raise UsageError(f"{self._place} was committed when it ended; remove it with writer.delete({self.id})")
            self._remove()

    def _first_signature(self, step: Mapping[str, object], place: str) -> Signature:
        stored = self._sink.stored_signature()
        if stored:
            return stored
        self._has_inferred = True
        shared = self._sink.inferred_signature()  # Episodes that are open together must come to the same one.
        if shared:
            return shared
        if not step:
            raise SignatureError(f"{place} is empty; a step needs at least one field")
        columns = {name: [value] for name, value in step.items()}
        return resolve(infer(columns, self._values, (), place))

    def _begun(self, signature: Signature, *, is_timed: bool) -> Take:
        """Return the take, which this call begins unless another thread's has."""
        with self._beginning:
            self._check_open()
            if self._take is None:
                if is_timed or has_streams(signature):
                    signature = with_clock(signature)
                self._take = Take(self._new_log(signature), self._place, self._clock, self._sink.queue_bytes)
            return self._take

    def _new_log(self, signature: Signature) -> CrashLog:
        given = {name for name, value in self._values.items() if value is not None}
        known = {name: field for name, field in signature.items() if name in given or not field.per_episode}
        per_episode = [name for name, field in signature.items() if field.per_episode and name in self._values]
        check_names(self._values, per_episode, signature, f"{self._place}: values")
        parts = value_parts(known, {name: self._values[name] for name in given}, self._place)
        with logging_steps(self._place):
            log = self._sink.open_log(self, signature, self._labels)
            log.begin(known, parts)
        return log

    def _drop_if_empty(self, take: Take) -> None:
        """Let a first step that was refused decide nothing: neither the signature, nor whether steps have times."""
        if not len(take.steps) and not take.log.streams:
            self._take = None
            self._sink.forget_signature(self)
            take.close()
            _remove_files(take.log)

    def _ending(self, log: CrashLog, final: object, late_values: Mapping[str, object]) -> Draft:
        """Return the draft of all but the steps and the readings."""
        signature = self._completed(log.signature, final, late_values)
        values = {**self._values, **late_values}
        flat_final = flatten_final(final, signature, self._place)
        ending = Draft(
            signature=signature,
            parts=[],
            length=log.steps,
            final=bool(flat_final),
            task=self._labels.task,
            key=self._labels.key,
            if_stored="suffix",
        )
        add_portions(ending, log.seen, values | flat_final)
        ending.parts = last_parts(ending, values, flat_final, self._place)
        return ending

    def _completed(self, signature: Signature, final: object, values: Mapping[str, object]) -> Signature:
        """Add to an inferred signature what only the end shows: the last values, and which fields have a final one."""
        stored = self._sink.stored_signature()
        if stored and not self._has_inferred:
            return signature
        new_values = {name: value for name, value in values.items() if name not in signature}
        completed = signature | infer({}, new_values, (), self._place)
        if stored:  # Another episode has decided since.
            return resolve(completed) | as_stored(signature, stored)
        for name in signature.keys() & flatten(final) if isinstance(final, Mapping) else ():
            completed[name] = dataclasses.replace(signature[name], observation=True)
        return resolve(completed)

    def _with_attrs(self, attrs: Mapping[str, object] | None) -> str | None:
        added = attrs_to_json(attrs, self._place)
        if added is None:
            return self._labels.attrs
        return attrs_to_json(json.loads(self._labels.attrs or "{}") | json.loads(added), self._place)

    def _turn(self) -> contextlib.AbstractContextManager[object]:
        """Exclude other threads' calls. A forked child may have inherited the lock held, and changes nothing."""
        return self._calling if os.getpid() == self._pid else contextlib.nullcontext()

    def _check_open(self) -> None:
        if not self._is_open:
            raise has_ended(self._place)
        if os.getpid() != self._pid:
            raise UsageError(f"{self._place} belongs to the process that opened it; open another in this one")

    def _remove(self) -> None:
        log = self._stop()
        if log:
            _remove_files(log)

    def _abandon(self) -> int:
        with self._turn():
            log = self._stop()
            if log is None:
                return 0
            if not log.steps:
                _remove_files(log)
            log.let_go()
            return log.steps

    def _stop(self) -> CrashLog | None:
        """Return the log, once nothing writes to it, unless it was given up before or is a parent process's."""
        is_ours = self._is_open and os.getpid() == self._pid
        self._is_open = False
        with self._beginning if is_ours else contextlib.nullcontext():
            self._sink.forget(self)
        if not is_ours or self._take is None:
            return None
        self._take.close()
        return None if self._is_left_to_commit else self._take.log


def _remove_files(log: CrashLog) -> None:
    with contextlib.suppress(OSError):
        for path in files_of(log.path):
            files.unlink(path)


def abandon(recording: Recording) -> int:
    """Stop a recording and leave its log to `repair`. Return the number of steps that wait there."""
    return recording._abandon()  # noqa: SLF001 (it unwraps this module's facade)


def kept_steps(path: str, steps: int) -> str:
    """Return what a user is told of steps that were left in crash logs."""
    command = f"episodestore repair {shell_word(path)}"
    return f"The {counted(steps, 'step')} so far are kept: `{command}` recovers them, `{command} --discard` drops them"


def _copied(value: object, what: str) -> object:
    try:
        return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)
    except (RuntimeError, TypeError, copy.Error) as error:
        raise SignatureError(f"{what} cannot be copied ({error}); give a NumPy array, or detach a tensor") from None
