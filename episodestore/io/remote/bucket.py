"""A place in an object store, reached through this process's client process."""

import atexit
import contextlib
import io
import itertools
import os
import pickle
import re
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, cast

from episodestore.errors import StorageError, UsageError
from episodestore.extras import require
from episodestore.io.remote import client

# No password and no query: a URL is shown in messages, so it must not hold a secret.
_URL = re.compile(r"((s3a?|gs|az|azure)://[\w.-]+|abfss?://[\w-]+@[\w.-]+|https?://[\w.-]+(:\d+)?)(/[^?#@]*)?")
_SETTING = re.compile(r"(AWS|GOOGLE|AZURE|SSL)_.*|.*_PROXY", re.IGNORECASE)


class Mark(NamedTuple):
    """What `publish` notes in a shard's metadata. An object that was put there by other means has none of it."""

    uid: int | None = None
    rows: int = 0
    crc: int | None = None

    def text(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Mark":
        return cls(*map(int, text.split())) if re.fullmatch(r"\d{1,20}( \d{1,20}){2}", text) else cls()


class Reply(NamedTuple):
    """Some bytes of an object, and what the object was when they were read."""

    data: memoryview
    version: str
    size: int
    mark: Mark


class Conflict(StorageError):
    """A conditional write found another object than it expected."""


class BadSource(StorageError):
    """The local file of an upload is not what it should be."""


class _Client:
    """The caller's end of a client process. Its pipes are unbuffered, so a forked child can simply close them."""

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
        self._requests, self._replies = cast(io.FileIO, self.process.stdin), cast(io.FileIO, self.process.stdout)
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # Each read of the pipe has to wait for the GIL.
                fcntl.fcntl(self._replies.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)
        self.alive, self._writing, self._tickets = True, threading.Lock(), itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        threading.Thread(target=self._listen, name="episodestore-client", daemon=True).start()

    def submit(self, *message: Any) -> Future[Any]:
        """Return the future of a list of results, or of None if the process is lost."""
        future: Future[Any] = Future()
        with self._writing:
            if not self.alive:
                future.set_result(None)
                return future
            self._waiting[ticket := next(self._tickets)] = future
            try:
                client.send(self._requests.write, (ticket, *message))
            except BaseException as error:
                self.process.kill()  # Half a message would garble all that follow.
                if not isinstance(error, OSError):
                    raise
        return future

    def _listen(self) -> None:
        try:
            while (line := self._replies.readline()) and not line.endswith(client.READY):
                pass
            while True:
                ticket, results = client.receive(self._replies.readinto)
                self._waiting.pop(ticket).set_result(results)
        except (EOFError, OSError, MemoryError):
            self.stop()
            with self._writing:
                self.alive = False
                self.close()
            for future in self._waiting.values():
                future.set_result(None)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self._requests.close()
        self._replies.close()


#: A client reads its settings from the environment that it started with, so there is one for each.
_clients: dict[int, _Client] = {}
_starting = threading.Lock()


def _client(environment: int) -> _Client:
    with _starting:
        if environment not in _clients or not _clients[environment].alive:
            _clients[environment] = _Client()
        return _clients[environment]


def _forget_clients() -> None:
    _starting.release()
    while _clients:
        inherited = _clients.popitem()[1]
        inherited.close()
        inherited.process.returncode = 0  # It is the parent's to wait for.


@atexit.register
def _stop_clients() -> None:
    for found in list(_clients.values()):
        found.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_forget_clients)


class Bucket:
    """The objects under a URL. `options` are the keywords of obstore's `from_url`, and are never shown."""

    def __init__(self, url: str, options: Mapping[str, Any] | None, timeout: str) -> None:
        if not _URL.fullmatch(url):
            raise UsageError(
                "a store's URL looks like s3://bucket/demos.zarr (or gs://, az://, https://), with no password and "
                "no query; give credentials in storage_options or the environment"
            )
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options must be a dict, got {type(options).__name__}")
        self.url, options = url.rstrip("/"), dict(options or {})
        settings = sorted((name, value) for name, value in os.environ.items() if _SETTING.fullmatch(name))
        self._environment = hash(tuple(settings))
        endpoints = [url, *(value for name, value in (*options.items(), *settings) if "endpoint" in str(name).lower())]
        defaults: dict[str, Any] = {"timeout": timeout}
        if any(str(endpoint).startswith("http://") for endpoint in endpoints):
            defaults["allow_http"] = True
        try:
            self._options = pickle.dumps(options | {"client_options": defaults | (options.get("client_options") or {})})
        except (pickle.PicklingError, TypeError, AttributeError):
            raise UsageError(
                "storage_options must pickle, and their client_options be a dict; "
                "define a credential_provider at the top level of a module"
            ) from None

    @property
    def seal(self) -> Mark:
        """The mark of a commit whose shards all have marks. It holds for this URL only, since a copy may drop them."""
        return Mark(0, 0, zlib.crc32(self.url.encode()))

    def start(self, calls: Sequence[tuple[Any, ...]]) -> Callable[[], list[Any]]:
        """Begin calls of the client's operations, all at once, and return the function that waits for the results.

        A missing object gives None. The function also works in a forked child, and after the client was killed.
        """

        def submit() -> Future[Any]:
            return _client(self._environment).submit(self.url, self._options, calls)

        def wait() -> list[Any]:
            results = (os.getpid() == owner and future.result()) or submit().result()
            if results is None:
                raise StorageError(f"the process that talks to {self.url} has ended twice; is memory short?")
            return [self._result(call, *result) for call, result in zip(calls, results)]

        if not calls:
            return list
        owner, future = os.getpid(), submit()
        return wait

    def call(self, *call: Any) -> Any:
        return self.start([call])()[0]

    def _result(self, call: tuple[Any, ...], kind: str, value: Any) -> Any:
        if kind == "done":
            return Reply(value[0], value[1], value[2], Mark.parse(value[3])) if call[0] == "get" else value
        if kind == "missing" and call[0] in ("get", "delete"):
            return None
        if kind == "options":
            raise UsageError(f"the storage options of {self.url} are not valid: {value}")
        if kind == "source":
            raise BadSource(value)
        doing = {"get": "read", "sizes": "list", "delete": "delete from"}.get(call[0], "write")
        place = f"{self.url}/{call[1]}" if doing in ("read", "write") else self.url
        raise (Conflict if kind == "conflict" else StorageError)(
            f"could not {doing} {place} ({value}); check the bucket, the endpoint, the region and the credentials"
        )
