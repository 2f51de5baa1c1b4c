"""The process that talks to object stores, and the framing of the messages to and from it.

obstore's runtime does not survive a fork, so it never starts in the user's process: each process that needs it runs
this file as a script. It imports nothing of episodestore's, which keeps it small and quick to start.
"""

import functools
import itertools
import os
import pickle
import re
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

IN_FLIGHT = 128
#: Ends the line before the first reply. Python's start-up, such as a sitecustomize, may have printed before it.
READY = b"episodestore client ready\n"
_PART = 8 << 20
_MARK = "episodestore"
# A server's error quotes the request, credentials and all, so nothing but these parts of it is passed on.
_HARMLESS = re.compile(
    r"(?<=status code: )\d{3}[A-Za-z ]*|(?<=<Code>)\w+(?=</Code>)|after \d+ retries|(?<=HTTP error: )[a-z ]+"
    r"|TimedOut|ConnectionRefused|BadScheme|dns error|InvalidCertificate|Received redirect without LOCATION"
)


class Refusal(Exception):
    """A failure whose kind and text are fit to show."""


def send(write: Callable[[memoryview], int], message: Any) -> None:
    """Write one message. Large buffers go beside the pickle, so that they are not copied into it."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(message, 5, buffer_callback=buffers.append)), *(b.raw() for b in buffers)]
    for part in (memoryview(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))), *parts):
        while part:
            part = part[write(part) :]


def receive(read_into: Callable[[memoryview], int]) -> Any:
    """Read one message, or raise EOFError."""

    def exactly(size: int) -> memoryview:
        rest = whole = memoryview(bytearray(size))
        while rest:
            if not (count := read_into(rest)):
                raise EOFError
            rest = rest[count:]
        return whole.toreadonly()

    (count,) = struct.unpack("<Q", exactly(8))
    edges = [0, *itertools.accumulate(struct.unpack(f"<{count}Q", exactly(8 * count)))]
    data = exactly(edges[-1])
    body, *buffers = (data[start:stop] for start, stop in itertools.pairwise(edges))
    return pickle.loads(body, buffers=buffers)


def get(store: Any, name: str, span: tuple[int, int] | None = None) -> tuple[Any, str, int, str]:
    """Return a range, or without one only the object's version, size and mark. A range past the end is empty."""
    try:
        reply = store.get(name, options={"range": span} if span else {"head": True})
    except Exception as error:
        if span and "status code: 416" in str(error):
            return get(store, name)
        raise
    meta, data = reply.meta, reply.bytes() if span else b""
    if span and len(data) != min(span[1], meta["size"]) - span[0]:
        raise Refusal("failed", "the reply was cut short")
    version = meta["e_tag"] or str(meta["last_modified"])
    return pickle.PickleBuffer(data), version, meta["size"], reply.attributes.get(_MARK, "")


def put(store: Any, name: str, data: bytes, mode: Any, mark: str) -> None:
    store.put(name, data, mode=mode, attributes={_MARK: mark} if mark else None)


def upload(store: Any, name: str, head: bytes, path: str, guard: int, stop: int, size: int, mark: str) -> None:
    """Store `head`, the rest of the file up to `stop`, and zeros up to `size`.

    The file must agree with `head` from `guard` on, which shows that its path has not been given to another.
    """

    def parts() -> Iterator[bytes]:
        yield head
        for at in range(len(head), stop, _PART):
            yield (part := file.read(min(_PART, stop - at)))
            if len(part) < min(_PART, stop - at):
                raise Refusal("source", "is cut short")
        yield bytes(size - stop)

    if not os.path.exists(path):
        raise Refusal("source", "is missing")
    with open(path, "rb") as file:
        if file.read(len(head))[guard:] != head[guard:]:
            raise Refusal("source", "is not stamped as this array's")
        content = parts() if size > _PART else b"".join(parts())
        store.put(name, content, attributes={_MARK: mark}, chunk_size=_PART, max_concurrency=4)


def sizes(store: Any) -> dict[str, int]:
    return {found["path"]: found["size"] for page in store.list() for found in page}


def delete(store: Any, names: list[str]) -> None:
    store.delete(names)


_OPERATIONS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (get, put, upload, sizes, delete)}


@functools.lru_cache(256)
def _connect(url: str, pickled: bytes) -> Any:
    from obstore.store import from_url

    options: dict[str, Any] = {}
    try:
        options = pickle.loads(pickled)
        return from_url(url, **options)
    except Exception as error:
        text = str(error).partition("\n")[0]
        values = [*options.values(), *(v for o in options.values() if isinstance(o, dict) for v in o.values())]
        for value in sorted(map(str, [*values, *os.environ.values()]), key=len, reverse=True):
            text = text.replace(value, "...") if len(value) > 5 else text
        raise Refusal("options", re.sub(r'".*"', "...", text)) from None


def _attempt(store: Any, operation: str, *arguments: Any) -> tuple[str, Any]:
    """Return ("done", the result), or a kind of failure and what may be said of it."""
    try:
        return "done", _OPERATIONS[operation](store, *arguments)
    except Refusal as refusal:
        return refusal.args[0], refusal.args[1]
    except BaseException as error:  # A panic in Rust is no Exception, and must be answered too.
        kinds = {"FileNotFoundError": "missing", "AlreadyExistsError": "conflict", "PreconditionError": "conflict"}
        facts = ", ".join(dict.fromkeys(fact.strip() for fact in _HARMLESS.findall(str(error))))
        return kinds.get(type(error).__name__, "failed"), facts or type(error).__name__


def serve() -> None:
    """Answer each message, a list of calls, once all of them have ended. Stop when the caller is gone."""
    pool, writing = ThreadPoolExecutor(IN_FLIGHT), threading.Lock()
    replies = os.fdopen(os.dup(1), "wb", 1 << 20)
    os.dup2(2, 1)  # A credential provider that prints must not write into the replies.
    replies.write(READY)

    def answer(ticket: int, results: list[Any]) -> None:
        with writing:
            send(replies.write, (ticket, results))
            replies.flush()

    def start(ticket: int, store: Any, calls: list[Any]) -> None:
        results: list[Any] = [None] * len(calls)
        failures: list[Any] = []
        ended = itertools.count(1)

        def run(place: int) -> None:
            # One failure fails them all, and each further call would only retry for a while.
            results[place] = failures[0] if failures else _attempt(store, *calls[place])
            if results[place][0] == "failed":
                failures.append(results[place])
            if next(ended) == len(calls):
                answer(ticket, results)

        for place in range(len(calls)):
            pool.submit(run, place)

    try:
        while True:
            ticket, url, options, calls = receive(sys.stdin.buffer.readinto)  # type: ignore[union-attr]
            try:
                start(ticket, _connect(url, options), calls)
            except Refusal as refusal:
                answer(ticket, [refusal.args] * len(calls))
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve()
