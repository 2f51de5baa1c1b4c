"""The HTTP side of the viewer. A request names an asset or a question, never a file."""

import contextlib
import ipaddress
import json
import socket
import socketserver
import urllib.parse
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import NamedTuple

from episodestore.aliases import Json
from episodestore.errors import EpisodeStoreError, NotFoundError, OutOfRangeError, UsageError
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


class _Response(NamedTuple):
    media_type: str
    body: bytes
    status: HTTPStatus = HTTPStatus.OK


class Server(socketserver.ThreadingTCPServer):
    """Listens once it is made, on a free port for 0; `serve_forever` answers.

    Attributes:
        private: Whether only this machine can connect.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, reads: Reads, host: str = "127.0.0.1", port: int = 0) -> None:
        self._reads = reads
        self._host = host
        self._assets = _assets()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._address = ipaddress.ip_address(self.socket.getsockname()[0])
        self.private = self._address.is_loopback

    @property
    def url(self) -> str:
        host = "localhost" if self._address.is_unspecified else self._host
        if ":" in host:
            host = f"[{host}]"
        return f"http://{host}:{self.server_address[1]}/"

    def respond(self, target: str, host_header: str) -> _Response:
        """Answer a GET of a path with its query."""
        if not self._is_named_by(host_header):
            message = f"the Host header does not name this viewer; open {self.url}"
            return _json({"error": message}, HTTPStatus.FORBIDDEN)
        path, _, query = target.partition("?")
        if path in self._assets:
            return self._assets[path]
        try:
            answer = self._reads.answer(path, dict(urllib.parse.parse_qsl(query, keep_blank_values=True)))
        except (EpisodeStoreError, OSError) as error:
            return _json({"error": str(error)}, _status_of(error))
        if isinstance(answer, Picture):
            return _Response(media_type=answer.media_type, body=answer.data)
        return _json(answer, HTTPStatus.OK)

    def _is_named_by(self, host_header: str) -> bool:
        """Say whether a Host header names this server. Any port will do, since tunnels change it.

        Another site can point a name of its own at this address, and the browser would then let it read the store.
        """
        host = _host_in(host_header)
        if not host:
            return False
        with contextlib.suppress(ValueError):  # It is a name.
            return ipaddress.ip_address(host).is_loopback or not self.private
        names = ["localhost", self._host]
        if not self.private:
            names.append(socket.gethostname())
        return host in map(str.lower, names)


def _assets() -> dict[str, _Response]:
    """Return the page's files by their paths."""
    assets = {}
    for file in (resources.files(__package__) / "page").iterdir():
        media_type = _MEDIA_TYPES.get(file.name.rpartition(".")[2])
        if media_type:
            path = "/" if file.name == "index.html" else f"/{file.name}"
            assets[path] = _Response(media_type=f"{media_type}; charset=utf-8", body=file.read_bytes())
    return assets


def _host_in(header: str) -> str | None:
    """Return the host, in lower case, of a header that holds only a host and perhaps a port."""
    try:
        parts = urllib.parse.urlsplit(f"//{header}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == header and parts.username is None else None


def _status_of(error: Exception) -> HTTPStatus:
    if isinstance(error, NotFoundError | OutOfRangeError):
        return HTTPStatus.NOT_FOUND
    if isinstance(error, UsageError):
        return HTTPStatus.BAD_REQUEST
    return HTTPStatus.INTERNAL_SERVER_ERROR


def _json(answer: Json, status: HTTPStatus) -> _Response:
    body = json.dumps(answer, allow_nan=False, separators=(",", ":")).encode()
    return _Response(media_type="application/json", body=body, status=status)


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
        response = self.server.respond(self.path, self.headers.get("Host", ""))
        headers = _HEADERS | {"Content-Type": response.media_type, "Content-Length": str(len(response.body))}
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)
