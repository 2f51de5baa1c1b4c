"""The process that talks to object stores, and the framing of the messages to and from it.

obstore's runtime does not survive a fork, so it never starts in the user's process: each process that needs it runs
this file as a script. It imports nothing of episodestore's, which keeps it small and quick to start.

A request is (number, url, pickled options, calls), and its reply is (number, outcomes). They hold only builtin types,
since a class of this file has another name on each side.
"""

import functools
import itertools
import os
import pickle
import re
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

#: The name of an operation below, and its arguments after the store.
Call = tuple[Any, ...]
#: `DONE` and the operation's result, or a kind of failure and a text that is fit to show.
Outcome = tuple[str, Any]
Store = Any  # One of obstore's, which only this process may import.

DONE = "done"
MISSING = "missing"
CONFLICT = "conflict"
BAD_OPTIONS = "options"
BAD_SOURCE = "source"
FAILED = "failed"

#: Ends the line before the first reply. Python's start-up, such as a sitecustomize, may have printed before it.
READY = b"episodestore client ready\n"

_IN_FLIGHT = 128
_PART_BYTES = 8 << 20
_PIPE_BUFFER_BYTES = 1 << 20
_NUMBER = struct.Struct("<Q")
#: The key of our mark in an object's metadata.
_MARK = "episodestore"
_KIND_BY_ERROR_CLASS = {"FileNotFoundError": MISSING, "AlreadyExistsError": CONFLICT, "PreconditionError": CONFLICT}
# A server's error quotes the request, credentials and all, so nothing but these parts of it is passed on.
_HARMLESS = re.compile(
    r"(?<=status code: )\d{3}[A-Za-z ]*|(?<=<Code>)\w+(?=</Code>)|after \d+ retries|(?<=HTTP error: )[a-z ]+"
    r"|TimedOut|ConnectionRefused|BadScheme|dns error|InvalidCertificate|Received redirect without LOCATION"
)
#: A shorter setting is no secret, and hiding it would garble a message.
_SHORTEST_SECRET = 6


class Refusal(Exception):
    """A failure whose text is fit to show."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.outcome: Outcome = (kind, text)


def send(write: Callable[[memoryview], int], message: object) -> None:
    """Write one message: the number of parts, their sizes, the pickle, and its large buffers, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
    header = b"".join(map(_NUMBER.pack, [len(parts), *map(len, parts)]))
    for rest in (memoryview(header), *parts):
        while rest:
            rest = rest[write(rest) :]


def receive(read_into: Callable[[memoryview], int]) -> Any:
    """Read one message, or raise EOFError."""
    (count,) = _NUMBER.unpack(_read_exactly(read_into, _NUMBER.size))
    part_sizes = [size for (size,) in _NUMBER.iter_unpack(_read_exactly(read_into, count * _NUMBER.size))]
    edges = [0, *itertools.accumulate(part_sizes)]
    data = _read_exactly(read_into, edges[-1])
    body, *buffers = (data[start:stop] for start, stop in itertools.pairwise(edges))
    return pickle.loads(body, buffers=buffers)


def _read_exactly(read_into: Callable[[memoryview], int], size: int) -> memoryview:
    data = memoryview(bytearray(size))
    filled = 0
    while filled < size:
        count = read_into(data[filled:])
        if not count:
            raise EOFError
        filled += count
    return data.toreadonly()


def get(store: Store, name: str, span: tuple[int, int] | None = None) -> tuple[pickle.PickleBuffer, str, int, str]:
    """Return a span's bytes, and the object's version, size and mark. No span, or one past the end, gives no bytes."""
    try:
        reply = store.get(name, options={"range": span} if span else {"head": True})
    except Exception as error:
        if span and "status code: 416" in str(error):  # obstore has no class or attribute for a range past the end.
            return get(store, name)
        raise
    meta = reply.meta
    data = b""
    if span:
        start, stop = span
        data = reply.bytes()
        if len(data) != min(stop, meta["size"]) - start:
            raise Refusal(FAILED, "the reply was cut short")
    version = meta["e_tag"] or str(meta["last_modified"])
    return pickle.PickleBuffer(data), version, meta["size"], reply.attributes.get(_MARK, "")


def get_spans(store: Store, name: str, spans: list[tuple[int, int]]) -> list[pickle.PickleBuffer] | None:
    """Return the bytes of several spans, or None if the object lacks some. It costs less than a `get` for each."""
    starts, stops = zip(*spans)
    try:
        parts = store.get_ranges(name, starts=starts, ends=stops, coalesce=0)
    except Exception as error:
        if "status code: 416" in str(error):
            return None
        raise
    is_whole = [len(part) for part in parts] == [stop - start for start, stop in spans]
    return [pickle.PickleBuffer(part) for part in parts] if is_whole else None


def put(store: Store, name: str, data: bytes, mode: str | dict[str, str], mark: str) -> None:
    store.put(name, data, mode=mode, attributes={_MARK: mark} if mark else None)


def upload(store: Store, name: str, head: bytes, path: str, stamp: slice, stop: int, size: int, mark: str) -> None:
    parts = parts_of(head, path, stamp, stop, size)
    first = next(parts)  # A file that is missing or another's is refused before any request.
    content = itertools.chain([first], parts) if size > _PART_BYTES else b"".join([first, *parts])
    store.put(name, content, attributes={_MARK: mark}, chunk_size=_PART_BYTES, max_concurrency=4)


def parts_of(head: bytes, path: str, stamp: slice, stop: int, size: int) -> Iterator[bytes]:
    """Yield `head`, the rest of the file up to `stop`, and zeros up to `size`.

    The file must agree with `head` in `stamp`, which shows that its path has not been given to another.
    """
    if not os.path.exists(path):
        raise Refusal(BAD_SOURCE, "is missing")
    with open(path, "rb") as file:
        if file.read(len(head))[stamp] != head[stamp]:
            raise Refusal(BAD_SOURCE, "is not stamped as this array's")
        yield head
        for start in range(len(head), stop, _PART_BYTES):
            wanted = min(_PART_BYTES, stop - start)
            part = file.read(wanted)
            if len(part) < wanted:
                raise Refusal(BAD_SOURCE, "is cut short")
            yield part
    yield bytes(size - stop)


def sizes(store: Store) -> dict[str, int]:
    return {found["path"]: found["size"] for page in store.list() for found in page}


def delete(store: Store, names: list[str]) -> None:
    store.delete(names)


_OPERATIONS: dict[str, Callable[..., object]] = {
    "get": get,
    "get_spans": get_spans,
    "put": put,
    "upload": upload,
    "sizes": sizes,
    "delete": delete,
}


@functools.lru_cache(256)
def _connect(url: str, pickled_options: bytes) -> Store:
    from obstore.store import from_url

    options: dict[str, object] = {}
    try:
        options = pickle.loads(pickled_options)
        return from_url(url, **options)
    except Exception as error:
        raise Refusal(BAD_OPTIONS, _without_secrets(str(error), options)) from None


def _without_secrets(message: str, options: dict[str, object]) -> str:
    """Return a message's first line, without what it quotes, and without any value of an option or a variable."""
    values = [*options.values(), *os.environ.values()]
    for option in options.values():
        if isinstance(option, dict):
            values += option.values()
    line = message.partition("\n")[0]
    for value in sorted(map(str, values), key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            line = line.replace(value, "...")
    return re.sub(r'".*"', "...", line)


def _attempt(store: Store, call: Call) -> Outcome:
    operation, *arguments = call
    try:
        return DONE, _OPERATIONS[operation](store, *arguments)
    except Refusal as refusal:
        return refusal.outcome
    except BaseException as error:  # A panic in Rust is no Exception, and must be answered too.
        error_class = type(error).__name__
        facts = dict.fromkeys(fact.strip() for fact in _HARMLESS.findall(str(error)))
        return _KIND_BY_ERROR_CLASS.get(error_class, FAILED), ", ".join(facts) or error_class


class _Server:
    """Runs the calls of all requests on one pool, and answers each request once all of its calls have ended."""

    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._writing = threading.Lock()
        self._pool = ThreadPoolExecutor(_IN_FLIGHT)

    def start(self, number: int, url: str, pickled_options: bytes, calls: Sequence[Call]) -> None:
        try:
            store = _connect(url, pickled_options)
        except Refusal as refusal:
            self._answer(number, [refusal.outcome] * len(calls))
            return
        outcomes: list[Outcome | None] = [None] * len(calls)
        failures: list[Outcome] = []
        ended = itertools.count(1)  # Taking its next number is atomic.

        def run(place: int) -> None:
            # One failure fails them all, and each further call would only retry for a while.
            outcome = failures[0] if failures else _attempt(store, calls[place])
            outcomes[place] = outcome
            if outcome[0] == FAILED:
                failures.append(outcome)
            if next(ended) == len(calls):
                self._answer(number, outcomes)

        for place in range(len(calls)):
            self._pool.submit(run, place)

    def _answer(self, number: int, outcomes: Sequence[Outcome | None]) -> None:
        with self._writing:
            send(self._replies.write, (number, outcomes))
            self._replies.flush()


def serve() -> None:
    """Answer the requests on standard input, until the caller is gone."""
    replies = os.fdopen(os.dup(1), "wb", _PIPE_BUFFER_BYTES)
    os.dup2(2, 1)  # A credential provider that prints must not write into the replies.
    replies.write(READY)
    server = _Server(replies)
    try:
        while True:
            server.start(*receive(sys.stdin.buffer.readinto))  # type: ignore[union-attr]
    finally:
        os._exit(0)  # Without waiting for calls whose answers nobody wants.


if __name__ == "__main__":
    serve()
