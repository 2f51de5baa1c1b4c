"""The HTTP side of the viewer. A request names an asset, a question or an edit, never a file."""

import contextlib
import ipaddress
import json
import re
import socket
import socketserver
import urllib.parse
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import NamedTuple

from episodestore.aliases import Json
from episodestore.edits.fixes import StaleFixError
from episodestore.errors import EpisodeStoreError, NotFoundError, OutOfRangeError, SignatureError, UsageError
from episodestore.viewer.access import Access
from episodestore.viewer.arguments import Body
from episodestore.viewer.edits import ChangedError, Edits, ReadOnlyError
from episodestore.viewer.frames import Picture
from episodestore.viewer.reads import Reads

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
#: The first kind that an error is of gives its status.
_STATUSES = (
    (ChangedError | StaleFixError, HTTPStatus.CONFLICT),
    (ReadOnlyError, HTTPStatus.FORBIDDEN),
    (NotFoundError | OutOfRangeError, HTTPStatus.NOT_FOUND),
    (UsageError | SignatureError, HTTPStatus.BAD_REQUEST),
    (Exception, HTTPStatus.INTERNAL_SERVER_ERROR),
)
_MOST_BODY_BYTES = 16 << 20
_NO_TOKEN = "this needs the viewer's token; open the address that `episodestore view` printed"


class _Response(NamedTuple):
    media_type: str
    body: bytes
    status: HTTPStatus = HTTPStatus.OK


class Server(socketserver.ThreadingTCPServer):
    """Listens once it is made, on a free port for 0; `serve_forever` answers. Without a `token`, it draws one.

    Attributes:
        private: Whether only this machine can connect.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, reads: Reads, host: str = "127.0.0.1", port: int = 0, token: str | None = None) -> None:
        self.reads = reads
        self.edits = Edits(reads)
        self.assets = _assets()
        self._host = host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._address = ipaddress.ip_address(self.socket.getsockname()[0])
        self.private = self._address.is_loopback
        self.access = Access(host, private=self.private, token=token)

    @property
    def url(self) -> str:
        """The page's address, with the token."""
        return self._url_with(self.access.token)

    def url_for_one_visit(self) -> str:
        return self._url_with(self.access.ticket())

    def _url_with(self, token: str) -> str:
        host = "localhost" if self._address.is_unspecified else self._host
        if ":" in host:
            host = f"[{host}]"
        return f"http://{host}:{self.server_address[1]}/?token={urllib.parse.quote(token, safe='')}"


def _assets() -> dict[str, _Response]:
    """Return the page's files by their paths. They hold nothing of the store, and need no token."""
    assets = {}
    for file in (resources.files(__package__) / "page").iterdir():
        media_type = _MEDIA_TYPES.get(file.name.rpartition(".")[2])
        if media_type:
            path = "/" if file.name == "index.html" else f"/{file.name}"
            assets[path] = _Response(media_type=f"{media_type}; charset=utf-8", body=file.read_bytes())
    return assets


def _outcome(work: Callable[[], Json | Picture]) -> _Response:
    try:
        answer = work()
    except (EpisodeStoreError, OSError) as error:
        return _refusal(str(error), next(status for kind, status in _STATUSES if isinstance(error, kind)))
    if isinstance(answer, Picture):
        return _Response(media_type=answer.media_type, body=answer.data)
    return _json(answer)


def _refusal(message: str, status: HTTPStatus) -> _Response:
    return _json({"error": message})._replace(status=status)


def _json(answer: Json) -> _Response:
    body = json.dumps(answer, allow_nan=False, separators=(",", ":")).encode()
    return _Response(media_type="application/json", body=body)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Otherwise each body waits 40 ms behind its headers.
    timeout = 120

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Browsers drop the requests that they no longer need.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Stay silent: the page asks many times a second."""

    def do_GET(self) -> None:
        self._send(self._wrong_host() or self._get())

    def do_POST(self) -> None:
        size = self.headers.get("Content-Length", "0")
        if not re.fullmatch("[0-9]{1,18}", size) or int(size) > _MOST_BODY_BYTES:
            self.close_connection = True  # The body stays unread.
            self._send(_refusal(f"an edit has at most {_MOST_BODY_BYTES >> 20} MiB", HTTPStatus.BAD_REQUEST))
            return
        body = self.rfile.read(int(size))
        self._send(self._wrong_host() or self._post(body))

    def _wrong_host(self) -> _Response | None:
        if self.server.access.is_named_by(self.headers.get("Host", "")):
            return None
        return _refusal("the Host header does not name this viewer; open the printed address", HTTPStatus.FORBIDDEN)

    def _get(self) -> _Response:
        path, _, query = self.path.partition("?")
        if path in self.server.assets:
            return self.server.assets[path]
        parameters = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
        if not self.server.access.admits(parameters.pop("token", self._token)):  # A picture cannot send a header.
            return _refusal(_NO_TOKEN, HTTPStatus.UNAUTHORIZED)
        return _outcome(lambda: self.server.reads.answer(path, parameters))

    def _post(self, body: bytes) -> _Response:
        """Another site has no token, and a browser would not send its header without asking, which is refused."""
        access = self.server.access
        if self.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            return _refusal("only the viewer's own page can edit", HTTPStatus.FORBIDDEN)
        is_login = self.path == "/api/login"
        if not access.admits(self._token) and not (is_login and access.redeems(self._token)):
            return _refusal(_NO_TOKEN, HTTPStatus.UNAUTHORIZED)
        if is_login:
            return _json({"token": access.token})
        return _outcome(lambda: self.server.edits.answer(self.path, Body.parse(body)))

    @property
    def _token(self) -> str:
        return urllib.parse.unquote(self.headers.get("Authorization", "").removeprefix("Bearer "))

    def _send(self, response: _Response) -> None:
        headers = _HEADERS | {"Content-Type": response.media_type, "Content-Length": str(len(response.body))}
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)
