"""Reading units of work into one store."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.errors import MissingExtraError, SignatureError, UsageError
from episodestore.fields.field import row_bytes
from episodestore.fields.signature import Signature
from episodestore.formats import SOURCES, load
from episodestore.formats.containers.columns import plain
from episodestore.formats.importing.conform import check_fit, conform, slip
from episodestore.formats.importing.discovery import Dataset, cause
from episodestore.formats.importing.source import Episode, Lazy, Options, Source, Unit
from episodestore.formats.report import Failure, Report
from episodestore.io.scratch import scratch, sweep
from episodestore.opening import open as open_store
from episodestore.storage.commit import SPOOLS
from episodestore.writing.writer import Writer

_GROUP_BYTES = 16 << 20
_GROUP_SECONDS = 2.0
_MAX_REPEATED_ATTR = 1 << 16
_SURVEYED = 8


class Job(NamedTuple):
    dataset: Dataset
    unit: Unit

    @property
    def key(self) -> str:
        return f"{self.unit.name}@{self.unit.digest}"


class _Unreadable(Exception):
    """The source failed, as opposed to the store."""


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (MissingExtraError, UsageError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise _Unreadable(cause(error)) from error


class _Writer(Writer):
    """Spools where `repair` does not look: the source has all of an episode, so a part would be stored twice."""

    spools: Path

    def _spool_path(self) -> str:
        return str(self.spools / "import.0.steps")


class Loader:
    """Imports jobs in order. The store is made at the first episode, unless a `signature` is given.

    A failure goes in the report. Without `skip_bad` it also sets `stopped`, and nothing more is stored.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        skip_bad: bool,
        signature: Signature | None = None,
        attrs: dict[str, Any] | None = None,
    ) -> None:
        self.path, self.options, self.skip_bad = path, options, skip_bad
        self.report, self.checked = Report(), signature is not None
        self.writer: _Writer | None = None
        self.attrs: dict[str, Any] = {}
        self.keys: set[str | None] = set()  # Those that are stored, or soon will be.
        self._parts: dict[str, list[set[str]]] = {}  # The optional parts of the stored keys, by what precedes them.
        self._firsts: list[Job] = []  # One job of each dataset.
        if signature or path.is_file() or (path.is_dir() and any(path.iterdir())):
            self._connect(signature, attrs)
        self._open: tuple[Dataset, Source] | None = None
        self._group: list[tuple[Job, dict[str, Any]]] = []
        self._usual: Signature = {}
        self._bytes, self._flushed = 0, time.monotonic()

    @property
    def stopped(self) -> bool:
        return bool(self.report.failed) and not self.skip_bad

    def jobs(self, dataset: Dataset) -> list[Job]:
        """Return the dataset's work."""
        try:
            with _reading():
                jobs = [Job(dataset, unit) for unit in self._source(dataset).units()]
        except _Unreadable as error:
            self.report.failed.append(Failure(str(dataset.path), None, str(error)))
            return []
        self._firsts += jobs[:1]
        return jobs

    def survey(self, jobs: list[Job]) -> None:
        """Find the fields that the first jobs agree on, so that one damaged episode does not shape a new store."""
        if len(jobs) < 2 or (self.writer and self.writer.signature):
            return
        seen, shapes = [], []
        for fields in _preview(jobs[:_SURVEYED], self.options):
            seen.append(fields)
            shapes.append(_shapes(fields))
            if shapes == shapes[:1] * 3:
                break
        self._usual = max(seen, key=lambda fields: (shapes.count(_shapes(fields)), len(fields)), default={})

    def is_done(self, job: Job) -> bool:
        """Say whether the store has all of the job, and if so count its episodes as existing."""
        stem, parts = _split(job.key)
        akin = stem in self.keys or any(parts <= theirs or theirs <= parts for theirs in self._parts.get(stem, ()))
        if done := akin or job.key in self.keys:
            self.report.existing += 1
        return done

    def run(self, job: Job) -> None:
        if self.stopped or self.is_done(job):
            return
        try:
            for key, episode, fields in self._episodes(job):
                self._add(job, key, episode, fields)
                if self.stopped:
                    return
        except (_Unreadable, SignatureError) as error:
            self.flush()
            self._fail(job, error)

    def flush(self) -> None:
        """Commit the episodes that are held back, which share the cost of one commit."""
        group, self._group, self._bytes = self._group, [], 0
        if self.writer is None or not group:
            return
        try:
            self.writer.extend(episode for _, episode in group)
        except SignatureError:  # One of them holds a bad value: find out which.
            failed = None
            for job, episode in group:
                try:
                    if not self.stopped and job is not failed:
                        self.writer.add_episode(**episode)
                except SignatureError as error:
                    self._fail(failed := job, error)
            self.keys -= {episode["key"] for _, episode in group if episode["key"] not in self.writer}
        lengths = [_length(episode["steps"]) for _, episode in group if episode["key"] in self.keys]
        self.report.episodes += len(lengths)
        self.report.steps += sum(lengths)
        self._flushed = time.monotonic()

    def close(self) -> None:
        self._release()
        if self.writer is not None:
            self.writer.close()

    def _connect(self, signature: Signature | None, attrs: dict[str, Any] | None) -> _Writer:
        if self.writer is not None:
            self.writer.close()
        self.writer = _Writer(self.path, signature, attrs=attrs)
        sweep(self.path / SPOOLS)
        store = open_store(self.path)
        self.attrs, self.keys = store.attrs, {episode.key for episode in store}
        for stem, parts in (_split(key) for key in self.keys if key and "+" in key):
            self._parts.setdefault(stem, []).append(parts)
        return self.writer

    def _fail(self, job: Job, error: Exception) -> None:
        self.report.failed.append(Failure(str(job.dataset.path), job.unit.name, str(error)))

    def _source(self, dataset: Dataset) -> Source:
        """Return the dataset's reader. Only one is open at a time, since there may be thousands."""
        if self._open is None or self._open[0] != dataset:
            self._release()
            self._open = dataset, load(SOURCES[dataset.format])(dataset.path, self.options)
        return self._open[1]

    def _release(self) -> None:
        if self._open is not None:
            source, self._open = self._open[1], None
            self.report.notes.update(source.notes)
            source.close()

    def _episodes(self, job: Job) -> Iterator[tuple[str, Episode, Signature]]:
        with _reading():
            source = self._source(job.dataset)
            episodes = source.read(job.unit)
            alone = isinstance(episodes, Sized) and len(episodes) == 1
            for index, episode in enumerate(episodes):
                key = job.key if alone else f"{job.key}#{index}"
                if key in self.keys:
                    self.report.existing += 1
                    continue
                chosen, fields = conform(episode, source) if _length(episode.steps) else (episode, {})
                if not self.checked and (fields or self.options.asked):
                    self._check_names()
                if not fields:
                    source.note("skipped", "an episode with no steps")
                    continue
                yield key, chosen, fields

    def _check_names(self) -> None:
        """Raise for a name in the options that no dataset's first episode has, since it is a slip of the pen."""
        others = _preview(self._firsts, self.options)
        while problem := slip(self.options):
            if next(others, None) is None:
                raise UsageError(problem)
        self.checked = True

    def _add(self, job: Job, key: str, episode: Episode, fields: Signature) -> None:
        source, fps = self._source(job.dataset), self.options.fps
        attrs = source.attrs | ({"fps": fps} if fps else {})
        if self._usual and _shapes(fields) != _shapes(self._usual):
            check_fit(self._usual, fields, source)
        self._usual = {}
        writer = self.writer if self.writer and self.writer.signature else self._connect(fields, plain(attrs))
        check_fit(writer.signature, fields, source)
        named = {"task": episode.task, "key": key, "values": episode.values or None}
        ends: dict[str, Any] = {
            "terminated": episode.ending == "terminated",
            "truncated": episode.ending == "truncated",
            "attrs": _own(attrs, self.attrs, source) | episode.attrs,
        }
        size = _length(episode.steps) * sum(map(row_bytes, fields.values()))
        if size > _GROUP_BYTES:
            self.flush()
            if not self.stopped:
                self._stream(writer, episode, named, ends)
            return
        with _reading():
            steps = {name: [*rows] if isinstance(rows, Lazy) else rows for name, rows in episode.steps.items()}
            ends["final"] = _final(episode)
        self._group.append((job, {"steps": steps} | named | ends))
        self.keys.add(key)
        self._bytes += size + 4096
        if self._bytes > _GROUP_BYTES or time.monotonic() - self._flushed > _GROUP_SECONDS:
            self.flush()

    def _stream(self, writer: _Writer, episode: Episode, named: dict[str, Any], ends: dict[str, Any]) -> None:
        (self.path / SPOOLS).mkdir(exist_ok=True)
        with scratch(self.path / SPOOLS, "import") as writer.spools, writer.episode(**named) as stream:
            for row in _rows(episode.steps.values()):
                stream.add(dict(zip(episode.steps, row)))
            with _reading():
                final = _final(episode)
            stream.end(final=final, **ends)
        self.keys.add(named["key"])
        self.report.episodes += 1
        self.report.steps += _length(episode.steps)


def _preview(jobs: list[Job], options: Options) -> Iterator[Signature]:
    """Yield the fields of the first episode of each job that can be read."""
    for dataset, group in itertools.groupby(jobs, lambda job: job.dataset):
        with contextlib.closing(load(SOURCES[dataset.format])(dataset.path, options)) as source:
            for job in group:
                with contextlib.suppress(_Unreadable), _reading():
                    episodes = (episode for episode in source.read(job.unit) if _length(episode.steps))
                    yield from (conform(episode, source)[1] for episode in itertools.islice(episodes, 1))


def _split(key: str) -> tuple[str, set[str]]:
    """Return a key without its optional parts, and those."""
    name, _, digest = key.rpartition("@")
    core, *parts = digest.split("+")
    return f"{name}@{core}", set(parts)


def _shapes(fields: Signature) -> dict[str, tuple[int, ...]]:
    return {name: field.shape for name, field in fields.items()}


def _length(steps: dict[str, Any]) -> int:
    return max(map(len, steps.values()), default=0)


def _final(episode: Episode) -> dict[str, Any] | None:
    return episode.final() if callable(episode.final) else episode.final


def _rows(columns: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    with _reading():
        yield from zip(*columns, strict=True)


def _own(attrs: dict[str, Any], stored: Any, source: Source) -> dict[str, Any]:
    """Return the dataset's attrs that the store, made from another dataset, does not have."""
    own = {}
    for name, value in attrs.items():
        if name in stored and _equal(value, stored[name]):
            continue
        if len(json.dumps(plain(value))) > _MAX_REPEATED_ATTR:
            source.note("skipped", f"the dataset's {name!r}, which differs from the store's and is large")
        else:
            source.note("converted", f"the dataset's {name!r} to an episode attr: it differs from the store's")
            own[name] = value
    return own


def _equal(value: Any, stored: Any) -> bool:
    with contextlib.suppress(ValueError):  # An array has no truth value.
        if value == stored:
            return True
    return json.dumps(plain(value), sort_keys=True) == json.dumps(stored, sort_keys=True)
