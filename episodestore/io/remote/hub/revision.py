"""The files of one commit on the Hub, read by ranges."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from episodestore.errors import StorageError
from episodestore.extras import require
from episodestore.io.remote.bucket import Mark, Reply, Span
from episodestore.io.remote.hub.repository import Repository, library

_IN_FLIGHT = 32
_TIMEOUT_SECONDS = 30
_RETRIED_STATUSES = (429, 500, 502, 503, 504)
_PAST_THE_END = 416


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each process has its own."""
    return ThreadPoolExecutor(_IN_FLIGHT, thread_name_prefix="episodestore-hub")


class _Link(NamedTuple):
    """Where the Hub sent a request for a file, and the version of the content."""

    url: str
    version: str


class Revision:
    """Reads as a `Bucket` does. A commit never changes, so nothing that is published later disturbs its readers."""

    #: No reply has a mark.
    seal = Mark(uid=0, rows=0, crc=0)

    def __init__(self, repository: Repository, commit: str) -> None:
        self.url = repository.url
        self.commit = commit
        self._repository = repository
        #: The Hub limits how often a file is asked for, but not how often its link is followed.
        self._links: dict[str, _Link] = {}

    def __reduce__(self) -> tuple[type["Revision"], tuple[Repository, str]]:
        return Revision, (self._repository, self.commit)  # The links are signed.

    def get(self, name: str, most: int) -> Reply | None:
        return self._read(name, (0, most))

    def start_getting(self, wanted: Sequence[tuple[str, Span]]) -> Callable[[], list[Reply | None]]:
        owner = os.getpid()
        futures = [_pool(owner).submit(self._read, name, span) for name, span in wanted]

        def wait() -> list[Reply | None]:
            if os.getpid() != owner:
                return self.start_getting(wanted)()
            return [future.result() for future in futures]

        return wait

    def start_getting_bytes(self, wanted: Sequence[tuple[str, Span]]) -> Callable[[], list[memoryview] | None]:
        wait_for_replies = self.start_getting(wanted)

        def wait() -> list[memoryview] | None:
            parts = [reply.data for reply in wait_for_replies() if reply]
            is_whole = list(map(len, parts)) == [stop - start for _, (start, stop) in wanted]
            return parts if is_whole else None

        return wait

    def _read(self, name: str, span: Span) -> Reply | None:
        with self._repository.explained(f"read {name} of"):
            link = self._links.get(name)
            response = self._request(link.url, span) if link else None
            if link is None or response is None or response.is_error:  # A link expires.
                response = self._request(self._url_of(name), span)
                if response.headers.get("X-Error-Code") == "EntryNotFound":
                    return None
                if response.status_code != _PAST_THE_END:
                    require("huggingface_hub.utils", "hub").hf_raise_for_status(response)
                link = self._links[name] = self._link_in(response)
        return self._reply(name, span, response, link.version)

    def _url_of(self, name: str) -> str:
        repository = self._repository
        path = repository.path_of(name)
        return str(
            library().hf_hub_url(
                repository.id, path, repo_type="dataset", revision=self.commit, endpoint=repository.api.endpoint
            )
        )

    def _request(self, url: str, span: Span) -> Any:
        """Return the response. The token goes to the Hub alone, and not to the host that a link leads to."""
        utils = require("huggingface_hub.utils", "hub")
        api = self._repository.api
        is_hub = urlsplit(url)[:2] == urlsplit(api.endpoint)[:2]
        headers = utils.build_hf_headers(token=api.token if is_hub else False, library_name=api.library_name)
        headers |= {"Range": f"bytes={span[0]}-{span[1] - 1}", "Accept-Encoding": "identity"}
        return utils.http_backoff(
            "GET",
            url,
            headers=headers,
            follow_redirects=True,
            timeout=_TIMEOUT_SECONDS,
            retry_on_status_codes=_RETRIED_STATUSES,
        )

    def _link_in(self, response: Any) -> _Link:
        """A version by content lets the cache serve a file that a later commit has too."""
        headers = [*response.history, response][0].headers
        version = headers.get("X-Linked-Etag") or response.headers.get("ETag") or self.commit
        return _Link(url=str(response.url), version=version)

    def _reply(self, name: str, span: Span, response: Any, version: str) -> Reply:
        start, stop = span
        data = memoryview(response.content)
        if response.status_code == 200:  # The whole file.
            size = len(data)
            data = data[start:stop]
        else:
            size = int(response.headers.get("Content-Range", "/0").rpartition("/")[2])
        if response.status_code == _PAST_THE_END:
            data = data[:0]
        elif len(data) != max(0, min(stop, size) - start):
            raise StorageError(f"could not read {name} of {self.url} (the reply was cut short); try again")
        return Reply(data=data, version=version, size=size, mark=Mark())
