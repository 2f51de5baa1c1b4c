"""An episode that is recorded step by step."""

import contextlib
import copy
import dataclasses
import itertools
import json
import os
import threading
from collections.abc import Mapping
from types import TracebackType
from typing import Protocol, Self

from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import as_stored
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io import files
from episodestore.storage.conform import check_names, conform, infer
from episodestore.storage.draft import Draft, Rereadable, ending_of, final_parts, flatten_final, value_parts
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.narrowing import Narrowing
from episodestore.wording import counted, shell_word
from episodestore.writing.crash_log import CrashLog, Labels
from episodestore.writing.step_queue import StepQueue, logging_steps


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
        self._has_inferred = False
        #: These two come with the first step, which may be what decides the signature.
        self._queue: StepQueue | None = None
        self._narrowing = Narrowing({})

    def __len__(self) -> int:
        return 0 if self._queue is None else len(self._queue)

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

    def add(self, step: Mapping[str, object]) -> None:
        """Check and copy one step. It never waits on fsync, only on encoders that have fallen far behind.

        After a SignatureError the episode is as it was, and can go on.
        """
        with self._turn():
            self._check_open()
            place = f"{self._place}, step {len(self)}"
            given = flatten(step)
            if self._queue is None:
                signature = self._sink.stored_signature() or self._infer(given, place)
                self._narrowing = Narrowing(signature)
            else:
                signature = self._queue.log.signature
            wanted = [name for name, field in signature.items() if not field.per_episode]
            check_names(given, wanted, signature, place)
            checked = {name: conform(name, signature[name], given[name], place) for name in wanted}
            self._narrowing.check(given, checked, place)
            if self._queue is None:
                self._queue = self._begin(signature)
            self._queue.add(checked, place)

    def end(
        self,
        *,
        final: object = None,
        terminated: bool = False,
        truncated: bool = False,
        task: str | None = None,
        attrs: Mapping[str, object] | None = None,
        values: Mapping[str, object] | None = None,
    ) -> int | None:
        """Commit the episode, durably, and return its id. One with no steps stores nothing, and gives None.

        `task`, `attrs` and `values` add to those given at the start. After an error it can be called again.
        If another writer has stored its key meanwhile, the episode is kept with a suffix on its key; with the very
        same steps it is not stored twice, and gives None.
        """
        with self._turn():
            self._check_open()
            if self._queue is not None:
                self._queue.drain()
                self._queue.check()
            if self._queue is None or not self._queue.log.steps:
                self._remove()
                return None
            try:
                draft = self._draft(self._queue.log, final, flatten({} if values is None else values))
                draft.ending = ending_of(terminated, truncated, self._place)
                if task is not None:
                    draft.task = label(task, f"{self._place}: the task")
                draft.attrs = self._with_attrs(attrs)
                self.id = self._sink.commit(draft)
            except BaseException as error:
                error.add_note("The episode's steps are kept: end it again, or run `episodestore repair` later.")
                raise
            self._remove()
            return self.id

    def discard(self) -> None:
        """Drop the episode. Nothing of it is stored. Raises if `end` has committed it."""
        with self._turn():
            if self.id is not None:
                raise UsageError(f"{self._place} was committed when it ended; remove it with writer.delete({self.id})")
            self._remove()

    def _infer(self, step: Mapping[str, object], place: str) -> Signature:
        self._has_inferred = True
        shared = self._sink.inferred_signature()  # Episodes that are open together must come to the same one.
        if shared:
            return shared
        if not step:
            raise SignatureError(f"{place} is empty; a step needs at least one field")
        columns = {name: [value] for name, value in step.items()}
        return resolve(infer(columns, self._values, (), place))

    def _begin(self, signature: Signature) -> StepQueue:
        known = {name: field for name, field in signature.items() if name in self._values or not field.per_episode}
        known_values = [name for name, field in known.items() if field.per_episode]
        check_names(self._values, known_values, signature, f"{self._place}: values")
        parts = value_parts(known, self._values, self._place)
        with logging_steps(self._place):
            log = self._sink.open_log(self, signature, self._labels)
            log.begin(known, parts)
        return StepQueue(log, self._place, self._sink.queue_bytes)

    def _draft(self, log: CrashLog, final: object, values: Mapping[str, object]) -> Draft:
        signature = self._completed(log.signature, final, values)
        last_parts = value_parts(signature, {**self._values, **values}, self._place)
        flat_final = flatten_final(final, signature, self._place)
        if flat_final:
            last_parts += final_parts(signature, flat_final, self._place)
        return Draft(
            signature=signature,
            parts=Rereadable(lambda: itertools.chain(log.parts(), last_parts)),
            length=log.steps,
            final=bool(flat_final),
            task=self._labels.task,
            key=self._labels.key,
            origin=log.origin,
            if_stored="suffix",
        )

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
            raise UsageError(f"{self._place} has ended; start another with writer.episode()")
        if os.getpid() != self._pid:
            raise UsageError(f"{self._place} belongs to the process that opened it; open another in this one")
        if self._queue is not None:
            self._queue.check()

    def _remove(self) -> None:
        log = self._stop()
        if log:
            with contextlib.suppress(OSError):
                files.unlink(log.path)

    def _abandon(self) -> int:
        with self._turn():
            log = self._stop()
            if log is None:
                return 0
            log.let_go()
            return log.steps

    def _stop(self) -> CrashLog | None:
        """Return the log, once nothing writes to it, unless it was given up before or is a parent process's."""
        is_ours = self._is_open and os.getpid() == self._pid
        self._is_open = False
        self._sink.forget(self)
        if not is_ours or self._queue is None:
            return None
        self._queue.close()
        return self._queue.log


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
