"""Threads: the process's pool for copying and coding, and short-lived ones for waiting on the network.

A forked child starts a pool of its own.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16
_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
#: How many threads share a job, the caller's included.
count = min(_cores, _MOST_THREADS)


def limit(threads: int) -> None:
    """Use at most this many threads, the caller's included: for processes that share the cores."""
    global count
    count = max(1, min(threads, count))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, count - 1), thread_name_prefix="episodestore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Job(Generic[T]):
    """Calls `work` on every item: on the pool from `start` on, and on the thread that calls `finish`."""

    def __init__(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        self._work = work
        self._size = len(items)
        self._queue = iter(items)  # Taking an item from a sequence's iterator is atomic.
        self._helpers: list[Future[None]] = []

    def start(self, spare: int = 0) -> None:
        """Give a thread to each item but `spare`, as far as there are threads."""
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and starts no more threads.
            while len(self._helpers) < min(count - 1, self._size - spare):
                self._helpers.append(_pool().submit(self._drain))

    def finish(self) -> None:
        """Do what is left, and raise what any call raised. Nothing is still running when it ends."""
        try:
            self.start(spare=1)
            self._drain()
        finally:
            for _ in self._queue:  # After an error, the helpers must find nothing more to do.
                pass
            # Never wait for a helper that has not started: all of the pool's threads may be waiting too.
            started = [helper for helper in self._helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()

    def _drain(self) -> None:
        for item in self._queue:
            self._work(item)


def each(work: Callable[[T], object], items: Sequence[T]) -> None:
    """Call `work` on every item, on the pool and this thread."""
    if len(items):
        Job(work, items).finish()


def together(work: Callable[[T], R], items: Sequence[T], most: int = 32) -> list[R]:
    """Return `work` of each item, with up to `most` at once: for work whose time goes into waiting for the network."""
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(most, thread_name_prefix="episodestore-remote") as pool:
        return list(pool.map(work, items))
