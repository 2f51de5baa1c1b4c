"""Importing in parallel: each worker writes a store of its own, and those are joined in order."""

import collections
import contextlib
import dataclasses
import itertools
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from episodestore.aliases import Attrs
from episodestore.fields.rates import same_rate
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.importing.corrections import earlier_copy
from episodestore.formats.importing.destination import Destination
from episodestore.formats.importing.discovery import reader_of
from episodestore.formats.importing.fit import fitted_to_part
from episodestore.formats.importing.jobs import Job
from episodestore.formats.importing.loader import Loader
from episodestore.formats.report import Report
from episodestore.formats.source import Options
from episodestore.io.scratch import scratch
from episodestore.opening import open as open_store
from episodestore.store.episode import Episode

_MOST_JOBS = 256
_BATCHES_PER_WORKER = 8
#: A worker's next batch is sent while it still writes one.
_SENT_PER_WORKER = 2


class Part(NamedTuple):
    """All that a worker needs. It pickles, so any executor that sees the same files can run it."""

    folder: Path
    jobs: Sequence[Job]
    options: Options
    skip_bad: bool
    signature: Signature
    attrs: Attrs


class Written(NamedTuple):
    """A finished part: its store, its report, its rate, and the names of the fields that it came across."""

    path: Path
    report: Report
    rate: float | None
    asked: set[str]
    has_misfit: bool


class Pool(NamedTuple):
    """Workers, each of which runs `write_part` on what is submitted."""

    submit: Callable[[Part], Future[Written]]
    workers: int


class _Batch(NamedTuple):
    """Jobs that stand together. If they are stored already, they need no worker."""

    jobs: list[Job]
    is_stored: bool


def write_part(part: Part) -> Written:
    """Import the part's jobs into a new store in its folder."""
    # A try that was given up for dead may have left half a store, or still be writing one.
    path = part.folder / uuid.uuid4().hex
    with contextlib.closing(Loader(path, part.options, part.skip_bad, part.signature, part.attrs)) as loader:
        for job in part.jobs:
            loader.run(job)
    return Written(
        path=path,
        report=loader.report,
        rate=loader.destination.rate,
        asked=part.options.asked,
        has_misfit=loader.has_misfit,
    )


def _join_part(loader: Loader, jobs: Sequence[Job], part: Written) -> None:
    """Append a finished part to the loader's store, add its report, and delete it.

    A worker knows neither the store's episodes nor the other parts. Where that matters, its jobs are done again here.
    """
    new = open_store(part.path)
    destination = loader.destination
    has_other_rate = destination.rate and part.rate and not same_rate(destination.rate, part.rate)
    has_wrong_rate = has_other_rate and not loader.mixes_rates(destination.signature)
    signature = fitted_to_part(destination.signature, new.signature)
    if has_wrong_rate or signature is None or any(_is_stored(destination, episode) for episode in new):
        for job in jobs:
            loader.run(job)
    else:
        interrupts.check()
        destination.append(new, signature)
        destination.rate = destination.rate or part.rate
        loader.has_misfit |= part.has_misfit
        loader.options.asked.update(part.asked)
        loader.report.existing += part.report.existing
        loader.report.failed += part.report.failed
        loader.report.notes.update(part.report.notes)
    shutil.rmtree(part.path)


def _is_stored(destination: Destination, episode: Episode) -> bool:
    """Say whether the store has this episode, or an earlier copy of it."""
    key = str(episode.key)
    return key in destination.known.ids or earlier_copy(destination, key, len(episode), episode) is not None


def run_in_parts(
    loader: Loader, jobs: Sequence[Job], starting: contextlib.AbstractContextManager[Pool]
) -> Generator[int, None, None]:
    """Import the jobs into the loader's store, which has a signature. Yield how many are done."""
    if loader.stopped:
        return
    running: collections.deque[tuple[list[Job], Future[Written] | None]] = collections.deque()
    with scratch(loader.destination.path.absolute().parent, "import") as folder, starting as pool:
        waiting = collections.deque(_batches(loader, jobs, pool.workers))
        done = 0
        while (waiting or running) and not loader.stopped:
            while waiting and sum(future is not None for _, future in running) < _SENT_PER_WORKER * pool.workers:
                batch = waiting.popleft()
                submitted = None if batch.is_stored else pool.submit(_part(loader, folder, batch.jobs))
                running.append((batch.jobs, submitted))
            next_jobs, future = running.popleft()
            if future is None:
                for job in next_jobs:
                    loader.run(job)
            else:
                _join_part(loader, next_jobs, future.result())
            done += len(next_jobs)
            yield done


def _part(loader: Loader, folder: Path, jobs: list[Job]) -> Part:
    return Part(
        folder=folder,
        jobs=jobs,
        # A copy, since another thread pickles it while this one adds to `asked`.
        options=dataclasses.replace(loader.options, asked=set()),
        skip_bad=loader.skip_bad,
        signature=loader.destination.signature,
        attrs=loader.destination.attrs,
    )


def _batches(loader: Loader, jobs: Sequence[Job], workers: int) -> Iterator[_Batch]:
    known = loader.destination.known
    for is_stored, alike in itertools.groupby(jobs, lambda job: known.find(job) is not None):
        together = list(alike)
        runs = [together] if is_stored else _cut(together, workers)
        for run in runs:
            yield _Batch(jobs=run, is_stored=is_stored)


def _cut(jobs: list[Job], workers: int) -> list[list[Job]]:
    """Cut the jobs into runs, small enough to keep every worker busy and large enough to be worth a store."""
    size = min(_MOST_JOBS, len(jobs) // (_BATCHES_PER_WORKER * workers))
    runs = [jobs[:1]]
    for before, job in itertools.pairwise(jobs):
        may_cut = job.dataset != before.dataset or reader_of(job.dataset.format).divisible
        if may_cut and len(runs[-1]) >= size:
            runs.append([])
        runs[-1].append(job)
    return runs
