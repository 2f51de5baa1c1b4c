"""Importing in parallel: each worker writes a store of its own, and those are joined in order."""

import collections
import contextlib
import dataclasses
import multiprocessing
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.errors import FormatError
from episodestore.fields.signature import Signature
from episodestore.formats import SOURCES, load
from episodestore.formats.importing.loader import Job, Loader
from episodestore.formats.importing.source import Options
from episodestore.formats.report import Report
from episodestore.io import threads
from episodestore.io.scratch import scratch
from episodestore.opening import open as open_store
from episodestore.writing.merge import merge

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
    """A finished part: its store, its report, and the names of the fields that it came across."""

    path: Path
    report: Report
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
        loader.flush()
    finally:
        loader.close()
    return Written(loader.path, loader.report, part.options.asked)


def join_part(loader: Loader, part: Written) -> None:
    """Append a finished part to the loader's store, add its report, and delete it."""
    new = open_store(part.path).filter(lambda episode: episode.key not in loader.keys)
    merge(new, loader.path)
    loader.keys.update(episode.key for episode in new)
    loader.options.asked.update(part.asked)
    total, report = loader.report, part.report
    total.episodes, total.steps = total.episodes + len(new), total.steps + new.num_steps
    total.existing += report.existing + report.episodes - len(new)
    total.failed += report.failed
    total.notes.update(report.notes)
    shutil.rmtree(part.path)


def run_in_parts(
    loader: Loader, jobs: Sequence[Job], starting: contextlib.AbstractContextManager[Pool]
) -> Generator[int, None, None]:
    """Import the jobs into the loader's store, which has a signature. Yield how many are done."""
    if loader.writer is None or loader.stopped or not jobs:
        return
    running: collections.deque[tuple[int, Future[Written]]] = collections.deque()
    with scratch(loader.path.absolute().parent, "import") as folder, starting as pool:
        waiting, done = collections.deque(batches(jobs, pool.workers)), 0
        while (waiting or running) and not loader.stopped:
            while waiting and len(running) < 2 * pool.workers:
                # A copy of the options, since another thread pickles them while this one adds to `asked`.
                options, batch = dataclasses.replace(loader.options, asked=set()), waiting.popleft()
                part = Part(folder, batch, options, loader.skip_bad, loader.writer.signature, loader.attrs)
                running.append((len(batch), pool.submit(part)))
            count, future = running.popleft()
            join_part(loader, future.result())
            yield (done := done + count)


@contextlib.contextmanager
def on_processes(workers: int) -> Iterator[Pool]:
    # Spawned, since a fork would inherit the threads and open files of HDF5, Arrow and the video decoders.
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (workers,))
    try:
        yield Pool(lambda part: executor.submit(write_part, part), workers)
    except BrokenProcessPool as error:
        raise FormatError(
            "a worker died; what was imported is stored. In a script, import under "
            '`if __name__ == "__main__":`; otherwise run again with one worker to find the cause'
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def _start_worker(workers: int) -> None:
    """Share the cores, and end quietly with the parent, however that ends: a pool's workers would wait for ever."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threads.limit((os.cpu_count() or 1) // workers)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
