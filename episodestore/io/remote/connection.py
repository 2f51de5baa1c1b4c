"""This process's end of the pipes to a client process. One is started on first use, and again if it is lost."""

import atexit
import contextlib
import io
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import cast

from episodestore.extras import require
from episodestore.io.remote import client
from episodestore.io.remote.client import Call, Outcome

if sys.platform == "linux":
    import fcntl

#: Gives an outcome for each call, or None if the client process is lost.
Pending = Future[list[Outcome] | None]

_PIPE_BYTES = 1 << 20


class Connection:
    """One client process. Its pipes are unbuffered, so a forked child can simply close them."""

    def __init__(self) -> None:
        require("obstore", "remote")
        self.process = subprocess.Popen(
            [sys.executable, "-P", client.__file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"TOKIO_WORKER_THREADS": "2", **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0,  # Ctrl-C is the caller's to handle; the client ends when its pipe does.
        )
        self._requests = cast(io.FileIO, self.process.stdin)
        self._replies = cast(io.FileIO, self.process.stdout)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # Each read of the pipe has to wait for the GIL, so fewer are faster.
                fcntl.fcntl(self._replies.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self.alive = True
        self._writing = threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, Pending] = {}
        threading.Thread(target=self._listen, name="episodestore-client", daemon=True).start()

    def submit(self, url: str, pickled_options: bytes, calls: Sequence[Call]) -> Pending:
        """Send one request, and return without waiting for its reply."""
        pending: Pending = Future()
        with self._writing:
            if not self.alive:
                pending.set_result(None)
                return pending
            number = next(self._numbers)
            self._waiting[number] = pending
            try:
                client.send(self._requests.write, (number, url, pickled_options, calls))
            except BaseException as error:
                self.process.kill()  # Half a message would garble all that follow.
                if not isinstance(error, OSError):
                    raise
        return pending

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def disown(self) -> None:
        """Let go of the process in a forked child. It is the parent's to use, and to wait for."""
        self._close()
        self.process.returncode = 0

    def _listen(self) -> None:
        try:
            for line in self._replies:
                if line.endswith(client.READY):
                    break
            while True:
                number, outcomes = client.receive(self._replies.readinto)
                self._waiting.pop(number).set_result(outcomes)
        except (EOFError, OSError, MemoryError):
            self.stop()
            with self._writing:
                self.alive = False
                self._close()
            for pending in self._waiting.values():
                pending.set_result(None)

    def _close(self) -> None:
        self._requests.close()
        self._replies.close()


#: A client reads its settings from the environment that it started with, so there is one for each hash of them.
_connections: dict[int, Connection] = {}
_starting = threading.Lock()


def connection_for(settings_hash: int) -> Connection:
    """Return a live connection for the environment's present settings, which have this hash."""
    with _starting:
        if settings_hash not in _connections or not _connections[settings_hash].alive:
            _connections[settings_hash] = Connection()
        return _connections[settings_hash]


@atexit.register
def stop_all() -> None:
    """End this process's clients. The next request starts a new one."""
    for connection in list(_connections.values()):
        connection.stop()


def _disown_all() -> None:
    _starting.release()
    while _connections:
        _, inherited = _connections.popitem()
        inherited.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_disown_all)
