"""Ray: finding a cluster or starting a private one, and running an import's parts on it."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from episodestore.errors import EpisodeStoreError, FormatError, UsageError
from episodestore.extras import require
from episodestore.formats.importing.parts import Part, Pool, Written, write_part
from episodestore.io import threads

_RETRIES = 3
_POLL_SECONDS = 0.2
_CANCEL_SECONDS = 10
#: Ray adds about 70 characters to its folder to name a socket, whose path may have 103.
_LONGEST_TEMP = 20
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name this holds on Linux too: Ray then binds to loopback, and does not find
    # its own address by opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_worker_niceness": "0",  # By default any other busy process starves the workers.
}


@contextlib.contextmanager
def connect(*, cpus: int | None = None) -> Iterator[None]:
    """Have Ray running inside the block, and leave it as it was found.

    The cluster is the one that this process is connected to, else RAY_ADDRESS, else that of `ray start` on this
    machine. With none, a private one of `cpus` is started, which listens on loopback and contacts no other host.
    """
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or _internals("utils").read_ray_address()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray installs a handler of its own.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        options = {"address": address} if address else stack.enter_context(_private(cpus))
        stack.callback(ray.shutdown, wait_for_processes=True)
        try:
            ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # Ray raises the bare class for a start that timed out.
            if not address:
                raise UsageError(f"a local Ray did not start ({error}); try again on a less busy machine") from error
            raise UsageError(
                f"cannot connect to Ray at {address!r} ({error}); set RAY_ADDRESS to a running cluster's HOST:PORT"
            ) from error
        yield


def _internals(module: str) -> ModuleType:
    """Ray has no public way to find a cluster from `ray start`, or to keep a private one off the network."""
    return require(f"ray._private.{module}", "ray")


@contextlib.contextmanager
def _private(cpus: int | None) -> Iterator[dict[str, object]]:
    """Yield the arguments of `ray.init` for a private cluster, with the settings that have no argument in force."""
    from unittest import mock

    with (
        mock.patch.dict(os.environ, _PRIVATE),
        mock.patch.object(_internals("ray_constants"), "ENABLE_RAY_CLUSTER", False),  # It was read on import.
        # Even with no dashboard and no usage reports, this process asks the Azure, GCP and AWS metadata services.
        mock.patch.object(_internals("node").Node, "start_api_server", lambda *_, **__: None),
        tempfile.TemporaryDirectory(prefix="ray-", dir=_short_temp(), ignore_cleanup_errors=True) as folder,
    ):
        yield {
            "address": "local",
            "num_cpus": cpus,
            "include_dashboard": False,
            "resources": {"TPU": 0},  # Describing a TPU asks GCP's metadata service.
            "_node_ip_address": "127.0.0.1",
            "_temp_dir": folder,
        }


def _short_temp() -> str:
    usual = tempfile.gettempdir()
    return usual if len(usual) <= _LONGEST_TEMP or sys.platform == "win32" else "/tmp"


@contextlib.contextmanager
def on_ray(workers: int | None) -> Iterator[Pool]:
    """Yield a pool that runs `workers` parts at a time as Ray tasks: by default, one for each CPU of the cluster."""
    ray = require("ray", "ray")
    with connect(cpus=workers):
        workers = workers or max(1, int(ray.cluster_resources().get("CPU", 1)))
        task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_write_there)
        cwd = Path.cwd()
        closing = threading.Event()

        def run(part: Part) -> Written:
            result = task.remote(part, cwd)
            _wait(ray, result, closing)
            return _fetch(ray, result, part)

        # Each thread waits for one task, which is what holds a larger cluster to `workers`.
        executor = ThreadPoolExecutor(workers)
        try:
            yield Pool(submit=lambda part: executor.submit(run, part), workers=workers)
        finally:
            closing.set()
            executor.shutdown(cancel_futures=True)


def _wait(ray: ModuleType, result: object, closing: threading.Event) -> None:
    """Return once the task has ended, or cancel it if the pool closes first."""
    while True:
        ready, _ = ray.wait([result], timeout=_POLL_SECONDS)
        if ready:
            return
        if closing.is_set():
            ray.cancel(result, force=True)
            ray.wait([result], timeout=_CANCEL_SECONDS)  # Its folder is about to be removed.
            raise CancelledError


def _fetch(ray: ModuleType, result: object, part: Part) -> Written:
    """Return what the task wrote. An error of ours is raised as it would be without Ray."""
    try:
        written: Written = ray.get(result)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, EpisodeStoreError):
            raise cause from None
        first = part.jobs[0]
        raise FormatError(
            f"Ray could not import {first.dataset.path} from {first.unit.name} on "
            f"({type(cause).__name__}: {str(cause).strip()[-300:]}); what was imported is stored. Check that "
            "every host has this version of episodestore and enough memory, or run again without --ray"
        ) from error
    return written


def _write_there(part: Part, cwd: Path) -> Written:
    """Run on any host. A file that only this host lacks must not pass for a damaged one, which may be skipped."""
    sources = dict.fromkeys(job.dataset.path for job in part.jobs)
    needs_cwd = not all(path.is_absolute() for path in sources)
    needed = [part.folder, *(cwd / source for source in sources)]
    if needs_cwd:
        needed.append(cwd)
    for path in needed:
        if not path.exists():
            raise UsageError(
                f"a Ray worker does not see {path}; every host must have the sources, and the folder that "
                "holds the store, at the same paths"
            )
    threads.limit(1)
    with contextlib.chdir(cwd if needs_cwd else "."):
        return write_part(part)
