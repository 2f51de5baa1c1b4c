"""The processes on this machine that write an import's parts."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection

from episodestore.errors import FormatError
from episodestore.formats.importing.parts import Part, Pool, Written, write_part
from episodestore.io import threads


@contextlib.contextmanager
def on_processes(workers: int) -> Iterator[Pool]:
    """Yield a pool whose workers end with the block, or with this process."""
    # Spawned, since a fork would inherit the threads and open files of HDF5, Arrow and the video decoders.
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(workers, context, _start_worker, (workers, lifeline))

    def submit(part: Part) -> Future[Written]:
        with _sigint_blocked():  # A worker that starts now inherits this, so Ctrl-C gives it no traceback.
            return executor.submit(write_part, part)

    try:
        yield Pool(submit=submit, workers=workers)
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
