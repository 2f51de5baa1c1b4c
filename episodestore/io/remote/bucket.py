"""The objects under a URL: each request that a store needs, made through the client process."""

import itertools
import operator
import os
import pickle
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from episodestore.errors import EpisodeStoreError, StorageError, UsageError
from episodestore.io.remote import client
from episodestore.io.remote.client import Call
from episodestore.io.remote.connection import Pending, connection_for

#: The keywords of obstore's `from_url`.
Options = Mapping[str, Any]
#: Where a range of an object starts and stops.
Span = tuple[int, int]
#: "overwrite", "create", or the version that must be there, as {"e_tag": version}.
PutMode = str | dict[str, str]

# No password and no query: a URL is shown in messages, so it must not hold a secret.
_URL = re.compile(r"((s3a?|gs|az|azure)://[\w.-]+|abfss?://[\w-]+@[\w.-]+|https?://[\w.-]+(:\d+)?)(/[^?#@]*)?")
#: The names of the environment's variables that a client reads.
_SETTING = re.compile(r"(AWS|GOOGLE|AZURE|SSL)_.*|.*_PROXY", re.IGNORECASE)
_MARK_TEXT = re.compile(r"\d{1,20}( \d{1,20}){2}")

#: As many requests as obstore makes together in one call.
_SPANS_AT_ONCE = 10


class Mark(NamedTuple):
    """What `publish` notes in a shard's metadata. An object that was put there by other means has none of it."""

    uid: int | None = None
    rows: int = 0
    crc: int | None = None

    def text(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Mark":
        return cls(*map(int, text.split())) if _MARK_TEXT.fullmatch(text) else cls()


class Reply(NamedTuple):
    """Some bytes of an object, and what the object was when they were read."""

    data: memoryview
    version: str
    size: int
    mark: Mark


class Upload(NamedTuple):
    """An object made of `head`, then the rest of the file at `path` up to `stop`, then zeros up to `size`."""

    head: bytes
    path: str
    #: Here the file must agree with `head`, which shows that its path has not been given to another.
    stamp: slice
    stop: int
    size: int


class Conflict(StorageError):
    """A conditional write found another object than it expected."""


class BadSource(StorageError):
    """The local file of an upload is not what it should be."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        #: What is wrong with the file, such as "is missing".
        self.problem = problem


class Objects(Protocol):
    """What reading needs of a `Bucket`, which a commit on the Hub has too."""

    url: str

    @property
    def seal(self) -> Mark: ...

    def get(self, name: str, most: int) -> Reply | None: ...

    def start_getting(self, wanted: Sequence[tuple[str, Span]]) -> Callable[[], list[Reply | None]]: ...

    def start_getting_bytes(self, wanted: Sequence[tuple[str, Span]]) -> Callable[[], list[memoryview] | None]: ...


class Bucket:
    """Names are relative to the URL. The options are never shown. A request that fails raises StorageError."""

    def __init__(self, url: str, options: Options | None, timeout: str) -> None:
        if not _URL.fullmatch(url):
            raise UsageError(
                "a store's URL looks like s3://bucket/demos.zarr (or gs://, az://, hf://, https://), with no password "
                "and no query; give credentials in storage_options or the environment"
            )
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options must be a dict, got {type(options).__name__}")
        self.url = url.rstrip("/")
        settings = {name: value for name, value in os.environ.items() if _SETTING.fullmatch(name)}
        self._settings_hash = hash(frozenset(settings.items()))
        defaults: dict[str, object] = {"timeout": timeout}
        if _asks_for_http(url, {**settings, **(options or {})}):
            defaults["allow_http"] = True
        self._pickled_options = _pickle(options or {}, defaults)

    @property
    def seal(self) -> Mark:
        """The mark of a commit whose shards all have marks. It holds for this URL only, since a copy may drop them."""
        return Mark(uid=0, rows=0, crc=zlib.crc32(self.url.encode()))

    def get(self, name: str, most: int) -> Reply | None:
        """Return up to `most` bytes from an object's start, or None if it is missing."""
        wait = self.start_getting([(name, (0, most))])
        return wait()[0]

    def start_getting(self, wanted: Sequence[tuple[str, Span | None]]) -> Callable[[], list[Reply | None]]:
        """Ask for spans of objects, all at once, and return the function that waits for the replies.

        A missing object gives None, and a span of None gives a reply without bytes.
        """
        wait = self._start([("get", name, span) for name, span in wanted])
        return lambda: [_reply(*found) if found else None for found in wait()]

    def start_getting_bytes(self, wanted: Sequence[tuple[str, Span]]) -> Callable[[], list[memoryview] | None]:
        """Do as `start_getting` does for less work, since the replies do not say which version they are of.

        The result is None if an object is missing or too short.
        """
        calls: list[client.Call] = []
        for name, of_object in itertools.groupby(wanted, operator.itemgetter(0)):
            spans = [span for _, span in of_object]
            calls += [
                ("get_spans", name, spans[at : at + _SPANS_AT_ONCE]) for at in range(0, len(spans), _SPANS_AT_ONCE)
            ]
        wait_for_calls = self._start(calls)

        def wait() -> list[memoryview] | None:
            results = wait_for_calls()
            return None if None in results else [memoryview(part) for parts in results for part in parts]

        return wait

    def marks(self, names: Sequence[str]) -> dict[str, Mark]:
        """Return the marks of those of these objects that exist."""
        wait = self.start_getting([(name, None) for name in names])
        return {name: reply.mark for name, reply in zip(names, wait()) if reply}

    def sizes(self) -> dict[str, int]:
        """List every object, with its size."""
        (sizes,) = self._run([("sizes",)])
        return dict(sizes)

    def put(self, objects: Mapping[str, bytes], mode: PutMode = "overwrite", mark: Mark | None = None) -> None:
        """Store small objects, all at once. Raises Conflict if `mode` does not allow it."""
        text = mark.text() if mark else ""
        self._run([("put", name, data, mode, text) for name, data in objects.items()])

    def upload(self, name: str, source: Upload, mark: Mark) -> None:
        """Store a large object, which the client reads from the file itself. Raises BadSource if that has changed."""
        self._run([("upload", name, *source, mark.text())])

    def delete(self, names: list[str]) -> None:
        if names:
            self._run([("delete", names)])

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        wait = self._start(calls)
        return wait()

    def _start(self, calls: Sequence[Call]) -> Callable[[], list[Any]]:
        """Begin calls of the client's operations, and return the function that waits for their results.

        That also works in a forked child, and after the client was killed: it then makes the calls again.
        """
        if not calls:
            return list
        owner = os.getpid()
        pending = self._submit(calls)

        def wait() -> list[Any]:
            outcomes = pending.result() if os.getpid() == owner else None
            if outcomes is None:
                outcomes = self._submit(calls).result()
            if outcomes is None:
                raise StorageError(f"the process that talks to {self.url} has ended twice; is memory short?")
            return [self._result(call, kind, value) for call, (kind, value) in zip(calls, outcomes)]

        return wait

    def _submit(self, calls: Sequence[Call]) -> Pending:
        return connection_for(self._settings_hash).submit(self.url, self._pickled_options, calls)

    def _result(self, call: Call, kind: str, value: Any) -> Any:
        if kind == client.DONE:
            return value
        if kind == client.MISSING and call[0] in ("get", "get_spans", "delete"):
            return None
        raise self._error(call, kind, value)

    def _error(self, call: Call, kind: str, text: str) -> EpisodeStoreError:
        if kind == client.BAD_OPTIONS:
            return UsageError(f"the storage options of {self.url} are not valid: {text}")
        if kind == client.BAD_SOURCE:
            return BadSource(text)
        match call:
            case ("get" | "get_spans", name, *_):
                doing = f"read {self.url}/{name}"
            case ("put" | "upload", name, *_):
                doing = f"write {self.url}/{name}"
            case ("delete", *_):
                doing = f"delete from {self.url}"
            case _:
                doing = f"list {self.url}"
        error_class = Conflict if kind == client.CONFLICT else StorageError
        remedy = "check the bucket, the endpoint, the region and the credentials"
        return error_class(f"could not {doing} ({text}); {remedy}")


def _reply(data: memoryview, version: str, size: int, mark: str) -> Reply:
    return Reply(data=data, version=version, size=size, mark=Mark.parse(mark))


def _asks_for_http(url: str, settings: Options) -> bool:
    """Say whether the URL or an endpoint is plain HTTP, which obstore refuses unless it is told otherwise."""
    endpoints = [str(value) for name, value in settings.items() if "endpoint" in str(name).lower()]
    return any(endpoint.startswith("http://") for endpoint in (url, *endpoints))


def _pickle(options: Options, client_defaults: dict[str, object]) -> bytes:
    try:
        client_options = client_defaults | (options.get("client_options") or {})
        return pickle.dumps({**options, "client_options": client_options})
    except (pickle.PicklingError, TypeError, AttributeError):
        raise UsageError(
            "storage_options must pickle, and their client_options be a dict; "
            "define a credential_provider at the top level of a module"
        ) from None
