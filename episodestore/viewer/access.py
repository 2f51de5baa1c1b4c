"""Who may use the viewer: whoever has its token, and asks for it by a name that is its own.

The page keeps the token and sends it in a header. A cookie would go to every other port of the same host too.
"""

import contextlib
import ipaddress
import secrets
import socket
import urllib.parse

_TOKEN_BYTES = 24


class Access:
    """The checks of one server, which listens on `host`. It is `private` if only this machine can connect."""

    def __init__(self, host: str, *, private: bool, token: str | None = None) -> None:
        self.token = token or secrets.token_hex(_TOKEN_BYTES)
        self._host = host
        self._private = private
        self._tickets: set[str] = set()

    def admits(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), self.token.encode(errors="replace"))

    def ticket(self) -> str:
        """Return what can be traded for the token once. A browser's command line is open to the machine's users."""
        ticket = secrets.token_hex(_TOKEN_BYTES)
        self._tickets.add(ticket)
        return ticket

    def redeems(self, ticket: str) -> bool:
        try:
            self._tickets.remove(ticket)
        except KeyError:
            return False
        return True

    def is_named_by(self, host_header: str) -> bool:
        """Say whether a Host header names this server. Any port will do, since tunnels change it.

        Another site can point a name of its own at this address, and would then be the page's origin.
        """
        host = _host_in(host_header)
        if not host:
            return False
        with contextlib.suppress(ValueError):  # It is a name.
            return ipaddress.ip_address(host).is_loopback or not self._private
        names = ["localhost", self._host]
        if not self._private:
            names.append(socket.gethostname())
        return host in map(str.lower, names)


def _host_in(header: str) -> str | None:
    """Return the host, in lower case, of a header that holds only a host and perhaps a port."""
    try:
        parts = urllib.parse.urlsplit(f"//{header}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == header and parts.username is None else None
