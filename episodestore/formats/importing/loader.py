"""Reading units of work into one store."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any

from episodestore.edits.copying import copies
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.rates import check_rate, has_own_times, rate_of
from episodestore.fields.signature import Signature
from episodestore.formats import SOURCES, interrupts, load
from episodestore.formats.containers.columns import plain
from episodestore.formats.importing import rerun
from episodestore.formats.importing.conform import conform, slip
from episodestore.formats.importing.discovery import Dataset
from episodestore.formats.importing.drafts import draft_of, step_bytes
from episodestore.formats.importing.fit import check_fit
from episodestore.formats.importing.jobs import Job, UnreadableError, length_of, preview, reading
from episodestore.formats.importing.known import Known
from episodestore.formats.importing.labels import dataset_attrs, own_attrs, settle_rate
from episodestore.formats.importing.source import Options, Source, SourceEpisode
from episodestore.formats.report import Failure, Report
from episodestore.io.folder import Folder
from episodestore.opening import open as open_store
from episodestore.storage.draft import Draft
from episodestore.store.store import Store, selection_of
from episodestore.writing.committer import Committer, Group
from episodestore.writing.writer import Writer

#: An episode up to this size is held in memory, and shares a commit with others.
_HELD_BYTES = 16 << 20
_SURVEYED = 8


class Loader:
    """Imports jobs in order. The store is made at the first episode, unless a `signature` is given.

    A failure goes in the report. Without `skip_bad` it also sets `stopped`, and nothing more is stored.
    `unmet` gathers what the options ask of episodes that are stored already, and so stay as they are.
    """

    _store: Store
    _committer: Committer

    def __init__(
        self,
        path: Path,
        options: Options,
        skip_bad: bool,
        signature: Signature | None = None,
        attrs: dict[str, Any] | None = None,
    ) -> None:
        self.path = path
        self.options = options
        self.skip_bad = skip_bad
        self.report = Report()
        self.checked = signature is not None  # Whether the names in the options are known to be right.
        self.signature: Signature = {}
        self.attrs: dict[str, Any] = {}
        self.rate: float | None = None  # The store's, or else that of its first episode that has one.
        self.known = Known()
        self.unmet: set[str] = set()
        self._fields_compared = self.checked
        self._firsts: list[Job] = []  # One job of each dataset.
        self._open: tuple[Dataset, Source] | None = None
        self._group = Group(self._commit_held)
        self._usual: Signature = {}
        if signature or path.is_file() or (path.is_dir() and any(path.iterdir())):
            self._connect(signature, attrs or {})

    @property
    def stopped(self) -> bool:
        return bool(self.report.failed) and not self.skip_bad

    @property
    def mixes_rates(self) -> bool:
        return self.options.mix_fps or has_own_times(self.signature)

    def jobs(self, dataset: Dataset) -> list[Job]:
        """Return the dataset's work."""
        jobs = []
        try:
            with reading():
                for unit in self._source(dataset).units():
                    interrupts.check()
                    jobs.append(Job(dataset, unit))
        except UnreadableError as error:
            self.report.failed.append(Failure(str(dataset.path), None, str(error)))
            return []
        self._firsts += jobs[:1]
        return jobs

    def survey(self, jobs: list[Job]) -> None:
        """Find the fields that the first jobs agree on, so that one damaged episode does not shape a new store."""
        if len(jobs) < 2 or self.signature:
            return
        seen, shapes = [], []
        for fields in preview(jobs[:_SURVEYED], self.options):
            seen.append(fields)
            shapes.append(_shapes(fields))
            if shapes == shapes[:1] * 3:
                break
        self._usual = max(seen, key=lambda fields: (shapes.count(_shapes(fields)), len(fields)), default={})

    def run(self, job: Job) -> None:
        """Store what the store lacks of the job."""
        interrupts.check()
        if self.stopped:
            return
        stored_key = self.known.find(job)
        try:
            if stored_key is None:
                for key, episode in self._episodes(job):
                    if key in self.known.ids:
                        self._pass_over(job, key, episode)
                    else:
                        self._add(job, key, episode)
            else:
                self._pass_over(job, stored_key, None)
        except (UnreadableError, SignatureError) as error:
            self.report.failed.append(Failure(str(job.dataset.path), job.unit.name, str(error)))

    def flush(self) -> None:
        """Commit the episodes that are held back, which share the cost of one commit."""
        self._group.flush()

    def append(self, part: Store) -> None:
        """Commit a worker's episodes, as if they had been read here."""
        self.flush()
        drafts = [dataclasses.replace(draft, if_stored="skip") for draft in copies(selection_of(part), self.signature)]
        for draft in drafts:
            self.known.add(str(draft.key), None)
        self._commit(drafts)

    def close(self) -> None:
        """Commit the episodes that were read whole, whatever has happened since, and release the source."""
        try:
            self.flush()
        finally:
            self._release()

    def _connect(self, signature: Signature | None, attrs: dict[str, Any]) -> None:
        added = {name: value for name, value in attrs.items() if name not in self.attrs}
        Writer(self.path, signature, attrs=added).close()
        self._committer = Committer(Folder(self.path))
        self._store = open_store(self.path)
        self.signature = self._store.signature
        self.attrs = self._store.attrs
        own_rates = (rate_of(episode.attrs) for episode in self._store)
        self.rate = rate_of(self.attrs) or next(filter(None, own_rates), None)
        self.known.learn(self._store)

    def _source(self, dataset: Dataset) -> Source:
        """Return the dataset's reader. Only one is open at a time, since there may be thousands."""
        if self._open is None or self._open[0] != dataset:
            self._release()
            self._open = dataset, load(SOURCES[dataset.format])(dataset.path, self.options)
        return self._open[1]

    def _release(self) -> None:
        if self._open is not None:
            source = self._open[1]
            self._open = None
            self.report.notes.update(source.notes)
            source.close()

    def _episodes(self, job: Job) -> Iterator[tuple[str, SourceEpisode]]:
        with reading():
            episodes = self._source(job.dataset).read(job.unit)
            alone = isinstance(episodes, Sized) and len(episodes) == 1
            for index, episode in enumerate(episodes):
                yield job.key if alone else f"{job.key}#{index}", episode

    def _conformed(self, episode: SourceEpisode, source: Source) -> tuple[SourceEpisode, Signature]:
        with reading():
            chosen, fields = conform(episode, source) if length_of(episode) else (episode, {})
        if not self.checked and (fields or self.options.asked):
            self._check_names()
        return chosen, fields

    def _check_names(self) -> None:
        """Raise for a name in the options that no dataset's first episode has, since it is a slip of the pen."""
        others = preview(self._firsts, self.options)
        while problem := slip(self.options):
            if next(others, None) is None:
                raise UsageError(problem)
        self.checked = True

    def _add(self, job: Job, key: str, raw: SourceEpisode) -> None:
        source = self._source(job.dataset)
        episode, fields = self._conformed(raw, source)
        if not fields:
            source.note("skipped", "an episode with no steps")
            return
        rate = settle_rate(episode, fields, source)
        attrs = dataset_attrs(source, rate)
        if self._usual and _shapes(fields) != _shapes(self._usual):
            check_fit(self._usual, fields, source)
        self._usual = {}
        if not self.signature:
            self._check_rate(rate, fields)
            self._connect(fields, plain(attrs))
        check_fit(self.signature, fields, source)
        self._check_rate(rate, fields)
        own = own_attrs(attrs, self.attrs, source) | episode.attrs
        draft = draft_of(episode, fields, self.signature, key=key, attrs=own)
        if draft.length * step_bytes(self.signature) > _HELD_BYTES:
            self.flush()
            self._commit([draft])
        else:
            draft.parts = list(draft.parts)
            self._group.add(draft)
        self.known.add(key, job.dataset.path, self.known.ids.get(key))
        self.rate = self.rate or rate

    def _check_rate(self, rate: float | None, fields: Signature) -> None:
        if not self.options.mix_fps and not has_own_times(fields):
            check_rate(self.rate, rate, store="the store", source="it")

    def _commit_held(self, drafts: list[Draft]) -> list[int | None]:
        try:
            return self._commit(drafts)
        except SignatureError as error:  # Each was checked, so it is no episode's fault, and cannot be skipped.
            raise UsageError(f"the store's fields changed during the import; run it again ({error})") from error

    def _commit(self, drafts: list[Draft]) -> list[int | None]:
        ids = self._committer.commit(drafts)
        for draft, id_ in zip(drafts, ids):
            if id_ is None:  # Another process has stored it meanwhile.
                self.report.existing += 1
                continue
            self.known.ids[str(draft.key)] = id_
            self.report.episodes += 1
            self.report.steps += draft.length
        return ids

    def _pass_over(self, job: Job, key: str, raw: SourceEpisode | None) -> None:
        """Count a stored episode, having read it again if it may have changed, or is the first."""
        in_doubt = self.known.is_in_doubt(key, job.dataset.path)
        if in_doubt:
            self.flush()
        id_ = self.known.ids[key]
        if id_ is not None and (in_doubt or not self.known.is_new(key)):
            if self.known.is_new(key):
                self._store = self._store.refresh()
            self.unmet.update(rerun.unmet_labels(self._store, id_, self.options))
            if in_doubt:
                self._compare(job, id_, raw, values=True)
            elif not self._fields_compared:
                with contextlib.suppress(UnreadableError):  # What is stored needs no source.
                    self._compare(job, id_, raw, values=False)
        self.report.existing += 1

    def _compare(self, job: Job, id_: int, raw: SourceEpisode | None, *, values: bool) -> None:
        source = self._source(job.dataset)
        notes = source.notes.copy()
        episodes = self._episodes(job)
        episode, fields = self._conformed(raw or next(episodes, ("", SourceEpisode({})))[1], source)
        source.notes = notes  # Nothing of it is converted or skipped by this run.
        if not self._fields_compared:
            self._fields_compared = True
            self.unmet.update(rerun.unmet_fields(self._store, id_, episode, fields, source))
        if values:
            rerun.check_unchanged(self._store, id_, episode, fields, source)


def _shapes(fields: Signature) -> dict[str, tuple[int, ...]]:
    return {name: field.shape for name, field in fields.items()}
