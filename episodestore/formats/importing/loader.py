"""Running jobs in order: each episode is read, checked and stored, or passed over if it is stored already."""

import contextlib
from pathlib import Path

from episodestore.aliases import Attrs
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import NamedSoFar, attr_conflicts
from episodestore.fields.rates import check_rate, has_own_times
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.containers.columns import plain
from episodestore.formats.importing.by_step import as_stored
from episodestore.formats.importing.conform import conform
from episodestore.formats.importing.corrections import check_is_no_correction
from episodestore.formats.importing.destination import Destination
from episodestore.formats.importing.discovery import Dataset
from episodestore.formats.importing.drafts import draft_of, episode_bytes
from episodestore.formats.importing.dry_run import DryRun
from episodestore.formats.importing.fit import MisfitError, fitted
from episodestore.formats.importing.jobs import Job, UnreadableError, keyed_episodes, preview, reading
from episodestore.formats.importing.labels import dataset_attrs, own_attrs, settle_rate, without_reserved
from episodestore.formats.importing.rerun import Comparison, unmet_labels
from episodestore.formats.importing.segments import drop_unstorable
from episodestore.formats.options import Options, unmatched_option
from episodestore.formats.report import Failure, Report
from episodestore.formats.source import Source, SourceEpisode

_MOST_SURVEYED = 8
_ENOUGH_ALIKE = 3


class Loader:
    """Imports jobs into one store. It is made at the first episode, unless a worker is given its `signature`.

    Attributes:
        report: A failure goes here. Without `skip_bad` it also sets `stopped`, and nothing more is stored.
        has_misfit: Whether an episode failed because its fields are not the store's.
        has_checked_names: Whether the names in the options are known to match fields.
        unmet: What the options ask of episodes that are stored already, and so stay as they are.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        skip_bad: bool,
        signature: Signature | None = None,
        attrs: Attrs | None = None,
        *,
        dry_run: bool = False,
    ) -> None:
        self.options = options
        self.skip_bad = skip_bad
        self.report = Report()
        is_part = signature is not None
        self.destination = DryRun(path, self.report) if dry_run else Destination(path, self.report, is_part=is_part)
        self.has_misfit = False
        self.has_checked_names = signature is not None
        self.unmet: set[str] = set()
        self._has_compared = signature is not None
        self._gives_attrs = signature is None  # To a store with no episodes, as after an undo. A worker's has them.
        self._first_jobs: list[Job] = []  # Of each dataset.
        self._usual_fields: Signature = {}
        self._named = NamedSoFar()
        self._dataset: Dataset | None = None
        self._source: Source | None = None
        if signature or self.destination.exists():
            self.destination.connect(signature, attrs or {})
        if signature is None:
            options.stored.update(self.destination.signature)

    @property
    def stopped(self) -> bool:
        return bool(self.report.failed) and not self.skip_bad

    def mixes_rates(self, fields: Signature) -> bool:
        """Say whether episodes with these fields may join a store at another rate."""
        return self.options.mix_fps or has_own_times(fields)

    def jobs(self, dataset: Dataset) -> list[Job]:
        """Return the dataset's work."""
        jobs = []
        try:
            with reading():
                for unit in self._open(dataset).units():
                    interrupts.check()
                    jobs.append(Job(dataset=dataset, unit=unit))
        except UnreadableError as error:
            self.report.failed.append(Failure(source=str(dataset.path), episode=None, error=str(error)))
            return []
        self._first_jobs += jobs[:1]
        for job in jobs:
            self.destination.known.expect(job)
        return jobs

    def survey(self, jobs: list[Job]) -> None:
        """Find the fields that the first jobs agree on, so that one damaged episode does not shape a new store."""
        if len(jobs) < 2 or self.destination.signature:
            return
        seen = []
        shapes = []
        for fields in preview(jobs[:_MOST_SURVEYED], self.options):
            seen.append(fields)
            shapes.append(_shapes(fields))
            if shapes == [shapes[0]] * _ENOUGH_ALIKE:
                break
        self._usual_fields = max(seen, key=lambda fields: (shapes.count(_shapes(fields)), len(fields)), default={})

    def run(self, job: Job) -> None:
        """Store what the store lacks of the job."""
        interrupts.check()
        if self.stopped:
            return
        known = self.destination.known
        stored_key = known.find(job)
        try:
            if stored_key is not None:
                self._pass_over(job, stored_key, None)
                return
            with reading():
                source = self._open(job.dataset)
            for key, episode in keyed_episodes(job, source):
                if key in known.ids:
                    self._pass_over(job, key, episode)
                else:
                    self._add(job, key, episode)
        except (UnreadableError, SignatureError) as error:
            self.has_misfit |= isinstance(error, MisfitError)
            self.report.failed.append(Failure(source=str(job.dataset.path), episode=job.unit.name, error=str(error)))

    def close(self) -> None:
        """Commit the episodes that were read whole, whatever has happened since, and release the source."""
        try:
            self.destination.flush()
        finally:
            self._release()

    def _open(self, dataset: Dataset) -> Source:
        """Return the dataset's reader. Only one is open at a time, since there may be thousands."""
        if self._source is None or self._dataset != dataset:
            self._release()
            self._source = dataset.open(self.options)
            self._dataset = dataset
        return self._source

    def _release(self) -> None:
        source = self._source
        self._source = None
        if source is not None:
            self.report.notes.update(source.notes)
            source.close()

    def _conformed(self, raw: SourceEpisode, source: Source) -> tuple[SourceEpisode, Signature]:
        """Return the episode under the options, and its fields: none if it has no steps."""
        with reading():
            episode, fields = conform(raw, source) if raw.length else (raw, {})
        episode.attrs = without_reserved(episode.attrs, source)
        if not self.has_checked_names and (fields or self.options.asked):
            self._check_names()
        return episode, fields

    def _check_names(self) -> None:
        """Raise for a name in the options that no dataset's first episode has, since it is mistyped."""
        other_datasets = preview(self._first_jobs, self.options)  # Reading one adds its names to `options.asked`.
        while problem := unmatched_option(self.options):
            if next(other_datasets, None) is None:
                raise UsageError(problem)
        self.has_checked_names = True

    def _add(self, job: Job, key: str, raw: SourceEpisode) -> None:
        destination = self.destination
        source = self._open(job.dataset)
        episode, fields = self._conformed(raw, source)
        if not fields:
            source.note("skipped", "an episode with no steps")
            return
        rate = settle_rate(episode, fields, source)
        attrs = dataset_attrs(source, rate)
        if self._usual_fields and _shapes(fields) != _shapes(self._usual_fields):
            fitted(self._usual_fields, fields, source)
        self._usual_fields = {}
        if not destination.signature:
            self._check_rate(rate, fields)
            destination.connect(fields, plain(attrs))
            self._gives_attrs = False
        episode, fields = as_stored(episode, fields, destination.signature, source)
        signature = fitted(destination.signature, fields, source)
        self._check_rate(rate, fields)
        self._check_meaning(fields, attrs)
        check_is_no_correction(destination, key, episode, fields)
        if self._gives_attrs and not destination.known.ids:
            destination.declare(plain(attrs))
        self._gives_attrs = False
        drop_unstorable(episode, signature, source)
        episode_attrs = own_attrs(attrs, destination.attrs, source) | episode.attrs
        draft = draft_of(episode, fields, signature, key=key, attrs=episode_attrs)
        destination.add(draft, episode_bytes(episode, signature))
        destination.known.add(key, origin=job.dataset.path)
        destination.rate = destination.rate or rate

    def _check_rate(self, rate: float | None, fields: Signature) -> None:
        if not self.mixes_rates(fields):
            check_rate(self.destination.rate, rate, store="the store", source="it")

    def _check_meaning(self, fields: Signature, attrs: Attrs) -> None:
        """Raise if the dataset's names or attrs show that its values mean something else than the others'."""
        conflicts = self._named.conflicts(fields)
        conflicts += attr_conflicts(self.destination.attrs, attrs, mix_fps=self.mixes_rates(fields))
        if conflicts:
            raise MisfitError(
                f"it does not go with the store's episodes: {'; '.join(conflicts)}; give it its own store"
            )

    def _pass_over(self, job: Job, key: str, raw: SourceEpisode | None) -> None:
        """Count a stored episode, having read it again if it may have changed, or is the first."""
        destination = self.destination
        is_new = destination.known.is_new(key)
        is_in_doubt = destination.known.is_in_doubt(key, job.dataset.path)
        if is_in_doubt:
            destination.flush()
        id_ = destination.known.ids[key]
        if id_ is not None and (is_in_doubt or not is_new):
            if is_new:
                destination.refresh()
            self.unmet.update(unmet_labels(destination.store, id_, destination.past, self.options))
            if is_in_doubt:
                self._compare(job, id_, raw, is_in_doubt=True)
            elif not self._has_compared:
                with contextlib.suppress(UnreadableError):  # What is stored needs no source.
                    self._compare(job, id_, raw, is_in_doubt=False)
        self.report.existing += 1

    def _compare(self, job: Job, id_: int, raw: SourceEpisode | None, *, is_in_doubt: bool) -> None:
        source = self._open(job.dataset)
        notes = source.notes.copy()
        episodes = keyed_episodes(job, source)  # Held to the end, since a reader's generator may hold its file open.
        if raw is None:
            _, raw = next(episodes, ("", SourceEpisode(steps={})))
        episode, fields = self._conformed(raw, source)
        destination = self.destination
        episode, fields = as_stored(episode, fields, destination.store.signature, source)
        source.notes = notes  # Nothing of it is converted or skipped by this run.
        comparison = Comparison(
            store=destination.store, past=destination.past, id=id_, episode=episode, fields=fields, source=source
        )
        if not self._has_compared:
            self._has_compared = True
            self.unmet.update(comparison.unmet_fields())
            comparison.note_other_reading()
        if is_in_doubt:
            comparison.check_values()
            comparison.note_labels()


def _shapes(fields: Signature) -> dict[str, tuple[int, ...]]:
    return {name: field.shape for name, field in fields.items()}
