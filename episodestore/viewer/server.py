"""The HTTP side of the viewer. A request names an asset or a question, never a file."""

import contextlib
import ipaddress
import json
import socket
import socketserver
import urllib.parse
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any

from episodestore.errors import EpisodeStoreError, NotFoundError, OutOfRangeError, UsageError
from episodestore.viewer.api import Api
from episodestore.viewer.frames import Picture

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(socketserver.ThreadingTCPServer):
    """Listens once it is made, on a free port for 0; `serve_forever` answers."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, api: Api, host: str = "127.0.0.1", port: int = 0) -> None:
        self.api, self._host = api, host
        self.assets = {
            f"/{file.name}": (f"{kind}; charset=utf-8", file.read_bytes())
            for file in (resources.files(__package__) / "page").iterdir()
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }
        self.assets["/"] = self.assets.pop("/index.html")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._address = ipaddress.ip_address(self.socket.getsockname()[0])
        self.private = self._address.is_loopback

    @property
    def url(self) -> str:
        host = "localhost" if self._address.is_unspecified else self._host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"

    def answers_to(self, header: str) -> bool:
        """Say whether a Host header names this server. Any port will do, since tunnels change it.

        Another site can point a name of its own at this address, and the browser would then let it read the store.
        """
        found = _host_in(header)
        try:
            return ipaddress.ip_address(found).is_loopback or not self.private
        except ValueError:
            names = ["localhost", self._host, *([] if self.private else [socket.gethostname()])]
            return bool(found) and found in map(str.lower, names)


def _host_in(header: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(f"//{header}")
        if parts.netloc == header and parts.username is None:
            return parts.hostname or ""
    return ""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Otherwise each body waits 40 ms behind its headers.
    timeout = 120

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Browsers drop the requests that they no longer need.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not self.server.answers_to(self.headers.get("Host", "")):
            return self._json(403, {"error": f"the Host header does not name this viewer; open {self.server.url}"})
        if path in self.server.assets:
            return self._send(200, *self.server.assets[path])
        try:
            answer = self.server.api.answer(path, dict(urllib.parse.parse_qsl(query, keep_blank_values=True)))
        except (EpisodeStoreError, OSError) as error:
            missing = isinstance(error, NotFoundError | OutOfRangeError)
            return self._json(404 if missing else 400 if isinstance(error, UsageError) else 500, {"error": str(error)})
        return self._send(200, *answer) if isinstance(answer, Picture) else self._json(200, answer)

    def _json(self, status: int, answer: Any) -> None:
        self._send(status, "application/json", json.dumps(answer, allow_nan=False, separators=(",", ":")).encode())

    def _send(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
