"""Importing in parallel: each worker writes a store of its own, and those are joined in order."""

import collections
import contextlib
import dataclasses
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.errors import FormatError
from episodestore.fields.rates import same_rate
from episodestore.fields.signature import Signature
from episodestore.formats import SOURCES, interrupts, load
from episodestore.formats.importing.jobs import Job
from episodestore.formats.importing.loader import Loader
from episodestore.formats.importing.source import Options
from episodestore.formats.report import Report
from episodestore.io import threads
from episodestore.io.scratch import scratch
from episodestore.opening import open as open_store

_MOST_JOBS = 256


class Part(NamedTuple):
    """All that a worker needs. It pickles, so any executor that sees the same files can run it."""

    folder: Path
    jobs: Sequence[Job]
    options: Options
    skip_bad: bool
    signature: Signature
    attrs: dict[str, Any]


class Written(NamedTuple):
    """A finished part: its store, its report, its rate, and the names of the fields that it came across."""

    path: Path
    report: Report
    rate: float | None
    asked: set[str]


class Pool(NamedTuple):
    submit: Callable[[Part], Future[Written]]
    workers: int


def batches(jobs: Sequence[Job], workers: int) -> list[list[Job]]:
    """Cut the jobs into runs, small enough to keep every worker busy and large enough to be worth a store."""
    size = min(_MOST_JOBS, len(jobs) // (8 * workers))
    runs: list[list[Job]] = []
    for job in jobs:
        bound = runs and runs[-1][-1].dataset == job.dataset and not load(SOURCES[job.dataset.format]).divisible
        if not runs or (len(runs[-1]) >= size and not bound):
            runs.append([])
        runs[-1].append(job)
    return runs


def write_part(part: Part) -> Written:
    """Import the part's jobs into a new store in its folder."""
    # A try that was given up for dead may have left half a store, or still be writing one.
    loader = Loader(part.folder / uuid.uuid4().hex, part.options, part.skip_bad, part.signature, part.attrs)
    try:
        for job in part.jobs:
            loader.run(job)
    finally:
        loader.close()
    return Written(loader.path, loader.report, loader.rate, part.options.asked)


def join_part(loader: Loader, jobs: Sequence[Job], part: Written) -> None:
    """Append a finished part to the loader's store, add its report, and delete it.

    A worker knows neither the store's episodes nor the other parts. Where that matters, its jobs are done again here.
    """
    new = open_store(part.path)
    other_rate = loader.rate and part.rate and not same_rate(loader.rate, part.rate) and not loader.mixes_rates
    if other_rate or any(episode.key in loader.known.ids for episode in new):
        for job in jobs:
            loader.run(job)
    else:
        interrupts.check()
        loader.append(new)
        loader.rate = loader.rate or part.rate
        loader.options.asked.update(part.asked)
        loader.report.existing += part.report.existing
        loader.report.failed += part.report.failed
        loader.report.notes.update(part.report.notes)
    shutil.rmtree(part.path)


def run_in_parts(
    loader: Loader, jobs: Sequence[Job], starting: contextlib.AbstractContextManager[Pool]
) -> Generator[int, None, None]:
    """Import the jobs into the loader's store, which has a signature. Yield how many are done."""
    if loader.stopped:
        return
    running: collections.deque[tuple[list[Job], Future[Written] | None]] = collections.deque()
    with scratch(loader.path.absolute().parent, "import") as folder, starting as pool:
        waiting = collections.deque(_batches_by_place(loader, jobs, pool.workers))
        done = 0
        while (waiting or running) and not loader.stopped:
            while waiting and sum(future is not None for _, future in running) < 2 * pool.workers:
                batch, is_stored = waiting.popleft()
                # A copy of the options, since another thread pickles them while this one adds to `asked`.
                options = dataclasses.replace(loader.options, asked=set())
                part = Part(folder, batch, options, loader.skip_bad, loader.signature, loader.attrs)
                running.append((batch, None if is_stored else pool.submit(part)))
            batch, future = running.popleft()
            if future is None:
                for job in batch:
                    loader.run(job)
            else:
                join_part(loader, batch, future.result())
            done += len(batch)
            yield done


def _batches_by_place(loader: Loader, jobs: Sequence[Job], workers: int) -> Iterator[tuple[list[Job], bool]]:
    """Yield the batches in order, each with whether it is stored already, and so needs no worker."""
    for is_stored, run in itertools.groupby(jobs, lambda job: loader.known.find(job) is not None):
        alike = list(run)
        for batch in [alike] if is_stored else batches(alike, workers):
            yield batch, is_stored


@contextlib.contextmanager
def on_processes(workers: int) -> Iterator[Pool]:
    # Spawned, since a fork would inherit the threads and open files of HDF5, Arrow and the video decoders.
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(workers, context, _start_worker, (workers, lifeline))

    def submit(part: Part) -> Future[Written]:
        with _sigint_blocked():  # A worker that starts now inherits this, so Ctrl-C gives it no traceback.
            return executor.submit(write_part, part)

    try:
        yield Pool(submit, workers)
    except BrokenProcessPool as error:
        raise FormatError(
            "a worker died; what was imported is stored. In a script, import under "
            '`if __name__ == "__main__":`; otherwise run again with one worker to find the cause'
        ) from error
    finally:
        held.close()  # Whatever they are still doing is not wanted.
        executor.shutdown()
        lifeline.close()


@contextlib.contextmanager
def _sigint_blocked() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _start_worker(workers: int, lifeline: Connection) -> None:
    """Share the cores, and end quietly once the parent closes the lifeline or dies."""

    def watch() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threads.limit((os.cpu_count() or 1) // workers)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
