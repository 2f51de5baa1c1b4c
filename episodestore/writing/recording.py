"""An episode that is recorded step by step."""

import collections
import contextlib
import dataclasses
import itertools
import json
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from episodestore.codecs import codec_for
from episodestore.codecs.base import Encoder
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import as_stored
from episodestore.fields.field import MEDIA_CODECS, is_text, row_bytes
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io import files, threads
from episodestore.storage.conform import attrs_to_json, check_names, conform, infer, label
from episodestore.storage.draft import Draft, Part, encode, ending_of, flatten_final, single_parts
from episodestore.writing.crash_log import Spool

if TYPE_CHECKING:
    from episodestore.writing.writer import Writer

_BACKGROUND_BYTES = 64 << 10  # A step with less than this to encode is quicker done on the spot.
_QUEUE_BYTES = 128 << 20


class Recording:
    """An open episode, from `Writer.episode`. Its steps wait in a spool file, so memory stays bounded.

    Leaving its `with` block commits it, and an exception discards it. After Ctrl-C or a kill it is not
    in the store either, but `repair` can bring it back. Threads may share it: their calls take turns.
    """

    def __init__(self, writer: "Writer", place: str, header: dict[str, Any], values: dict[str, Any]) -> None:
        self._writer, self._place, self._header, self._values = writer, place, header, values
        self._spool: Spool | None = None
        self._encoders: dict[str, Encoder] = {}
        self._checkers: dict[str, Encoder] = {}
        self._pid = os.getpid()
        self._calling, self._writing = threading.RLock(), threading.RLock()
        #: The steps that wait for the encoders, by number, and the jobs that were started for them.
        self._waiting: dict[int, dict[str, Any]] = {}
        self._queue: collections.deque[Future[None]] = collections.deque()
        self._thread: ThreadPoolExecutor | None = None
        self._failure: Exception | None = None
        self._open, self._inferred, self._sent = True, False, 0
        #: Set when the disk or `end` fails: that error must not cost the steps that were recorded.
        self._keep = False
        #: The episode's id, once it is committed.
        self.id: int | None = None

    def __len__(self) -> int:
        return self._sent if self._thread else self._spool.steps if self._spool else 0

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Recording of {self._place}: {len(self)} steps{'' if self._open else ', ended'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        with self._turn():
            if self._open and kind is None:
                try:
                    self.end()
                finally:
                    self._abandon()
            elif self._open and kind is not None and issubclass(kind, Exception) and not self._keep:
                self.discard()
            else:
                self._abandon()

    def add(self, step: Mapping[str, Any]) -> None:
        """Check and copy one step. It never waits on fsync, only on encoders that have fallen far behind.

        After a SignatureError the episode is as it was, and can go on.
        """
        with self._turn():
            self._add(step)

    def _add(self, step: Mapping[str, Any]) -> None:
        self._check_open()
        place, step = f"{self._place}, step {len(self)}", flatten(step)
        spool = self._spool
        signature = spool.signature if spool else self._writer._current() or self._infer(step, place)
        wanted = [name for name, field in signature.items() if not field.per_episode]
        check_names(step, wanted, signature, place)
        checked = {name: conform(name, signature[name], step[name], place) for name in wanted}
        spool = spool or self._begin(signature)
        if self._thread is None:
            self._write(spool, checked, place)
            return
        while self._queue and (self._queue[0].done() or len(self._queue) >= self._queue_steps):
            self._queue[0].result()
            self._queue.popleft()
        self._check_open()
        self._check_packets(signature, checked, place)
        self._waiting[self._sent] = {name: v if isinstance(v, bytes) else v.copy() for name, v in checked.items()}
        self._sent += 1
        try:
            self._queue.append(self._thread.submit(self._catch_up, self._sent))
        except RuntimeError:  # Python starts no jobs once the main thread has ended, though others go on.
            self._catch_up(self._sent)

    def end(
        self,
        *,
        final: Any = None,
        terminated: bool = False,
        truncated: bool = False,
        task: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> int | None:
        """Commit the episode, durably, and return its id: None if it has no steps or its key got stored.

        `task`, `attrs` and `values` add to those given at the start. After an error it can be called again.
        """
        with self._turn():
            self._check_open()
            self._catch_up(self._sent)
            self._check_open()
            if not self._spool or not self._spool.steps:
                self.discard()
                return None
            try:
                draft = self._draft(self._spool, final, flatten({} if values is None else values))
                draft.ending = ending_of(terminated, truncated, self._place)
                draft.task = draft.task if task is None else label(task, f"{self._place}: the task")
                if added := attrs_to_json(attrs, self._place):
                    draft.attrs = attrs_to_json(json.loads(draft.attrs or "{}") | json.loads(added), self._place)
                (self.id,) = self._writer._append([draft])
            except BaseException as error:
                self._keep = True
                error.add_note("The episode's steps are kept: end it again, or run `episodestore repair` later.")
                raise
            self._remove()
            return self.id

    def discard(self) -> None:
        """Drop the episode. Nothing of it is stored. Raises if `end` has committed it."""
        with self._turn():
            if self.id is not None:
                remedy = f"remove it with writer.delete({self.id})"
                raise UsageError(f"{self._place} was committed when it ended; {remedy}")
            self._remove()

    def _remove(self) -> None:
        if spool := self._stop():
            with contextlib.suppress(OSError):
                files.unlink(spool.path)

    def _draft(self, spool: Spool, final: Any, values: dict[str, Any]) -> Draft:
        signature, place = spool.signature, self._place
        if not self._writer._current():  # Only now is it known which fields have a final value.
            named = flatten(final) if isinstance(final, Mapping) else {}
            marked = {n: dataclasses.replace(f, observation=True) for n, f in signature.items() if n in named}
            signature = resolve(self._with_values(signature | marked, values))
        elif self._inferred:  # Another episode has decided that since.
            signature = resolve(self._with_values(signature, values)) | as_stored(signature, self._writer._current())
        last = single_parts(signature, self._values | values, "values", place)
        if final := flatten_final(final, signature, place):
            last += single_parts(signature, final, "final", place)
        parts = itertools.chain(spool.parts(), last)
        return Draft(signature, parts, spool.steps, bool(final), origin=spool.origin, **self._header)

    def _infer(self, step: dict[str, Any], place: str) -> Signature:
        self._inferred = True
        for other in list(self._writer._recordings):
            if other._spool:  # Episodes that are open together must come to the same signature.
                return other._spool.signature
        if not step:
            raise SignatureError(f"{place} is empty; a step needs at least one field")
        return resolve(infer({name: [value] for name, value in step.items()}, self._values, (), place))

    def _with_values(self, signature: Signature, values: dict[str, Any]) -> Signature:
        return signature | infer({}, {name: v for name, v in values.items() if name not in signature}, (), self._place)

    def _begin(self, signature: Signature) -> Spool:
        known = {name: field for name, field in signature.items() if name in self._values or not field.per_episode}
        check_names(self._values, [n for n, f in known.items() if f.per_episode], signature, f"{self._place}: values")
        values = single_parts(known, self._values, "values", self._place)
        with self._explained():
            spool = Spool(self._writer._spool_path(), signature, self._header)
            spool.begin(known, values)
        steps = [field for field in signature.values() if not field.per_episode]
        if sum(row_bytes(f) for f in steps if f.codec != "raw" and not is_text(f)) >= _BACKGROUND_BYTES:
            self._thread = ThreadPoolExecutor(1, thread_name_prefix="episodestore-recording")
            share = _QUEUE_BYTES // len(self._writer._recordings)
            self._queue_steps = max(2, min(64, share // sum(map(row_bytes, steps))))
        self._spool = spool
        return spool

    def _write(self, spool: Spool, step: dict[str, Any], place: str) -> None:
        # If the step is not written, the encoders have seen a frame too many: start again from a keyframe.
        encoders, self._encoders = self._encoders, {}
        parts: list[Part] = []

        def encode_field(name: str) -> None:
            field = spool.signature[name]
            if field.codec in MEDIA_CODECS and name not in encoders:
                encoders[name] = codec_for(field).encoder()
            parts.extend(encode(name, field, [step[name]], place, encoders.get(name)))

        if self._thread:
            threads.each(encode_field, list(step))
        else:
            for name in step:
                encode_field(name)
        with self._explained():
            spool.add(parts)
        self._encoders = encoders

    def _check_packets(self, signature: Signature, step: dict[str, Any], place: str) -> None:
        """Refuse now a video packet that the encoder would: in the background that would end the recording."""
        checkers, self._checkers, kept = self._checkers, {}, {}
        for name, value in step.items():
            if signature[name].codec == "video" and isinstance(value, bytes):
                kept[name] = checkers.get(name) or codec_for(signature[name]).encoder()
                encode(name, signature[name], [value], place, kept[name])
        self._checkers = kept

    def _catch_up(self, steps: int) -> None:
        """Spool the waiting steps, up to this many in all, on any thread.

        The order is not left to the executor: Ctrl-C inside `submit` can lose it a job, or give it a second thread.
        """
        with self._writing:
            # Writing on after a lost step would leave a hole in the episode.
            while (spool := self._spool) and (step := spool.steps) < steps and self._failure is None:
                try:
                    self._write(spool, self._waiting[step], f"{self._place}, step {step}")
                except Exception as error:
                    self._failure, self._keep = error, True
                del self._waiting[step]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._keep = True
            with files.explained(f"spool a step of {self._place}", "`episodestore repair` recovers those before"):
                raise

    def _turn(self) -> contextlib.AbstractContextManager[Any]:
        """Exclude other threads' calls. A forked child may have inherited the lock held, and changes nothing."""
        return self._calling if os.getpid() == self._pid else contextlib.nullcontext()

    def _check_open(self) -> None:
        if not self._open:
            raise UsageError(f"{self._place} has ended; start another with writer.episode()")
        if os.getpid() != self._pid:
            raise UsageError(f"{self._place} belongs to the process that opened it; open another in this one")
        if self._failure:
            raise self._failure

    def _abandon(self) -> None:
        """Stop recording, and leave the spool to `repair`."""
        with self._turn():
            if spool := self._stop():
                spool.let_go()

    def _stop(self) -> Spool | None:
        """Return the spool, once nothing writes to it, unless it was given up before or is a parent process's."""
        ours, self._open = self._open and os.getpid() == self._pid, False
        self._writer._recordings.discard(self)
        if ours and self._thread:
            self._catch_up(self._sent)
            self._thread.shutdown()
        return self._spool if ours else None
