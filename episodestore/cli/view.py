"""The `view` command."""

import contextlib
import errno
from typing import TYPE_CHECKING

import click

from episodestore.cli.options import at_option, store_argument
from episodestore.cli.output import plain
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.errors import UsageError
from episodestore.opening import open as open_store

if TYPE_CHECKING:
    from episodestore.viewer.server import Server

_PORT = 8484


@click.command()
@store_argument
@click.option("--port", type=click.IntRange(0, 65535), help=f"By default {_PORT}, or a free one if that is taken.")
@click.option("--host", default="127.0.0.1", help="The address to listen on; by default only this machine's.")
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
@at_option
@selection_options
def view(path: str, at: str | None, port: int | None, host: str, launch: bool, criteria: Criteria) -> None:
    """Browse and play episodes in a web browser. The store is only read.

    It may be written meanwhile, and the page follows it, unless --at names a version. There is no password, so with
    --host anyone who can reach the port can read it.

    \b
    Examples:
      episodestore view demo.zarr --open
      episodestore view demos.zarr --where success=false --port 9000
    """
    with _listening(path, at, criteria, host, port) as server, contextlib.suppress(KeyboardInterrupt):
        if not server.private:
            click.echo(f"Warning: whoever can reach {plain(host)} can read this store; there is no password.", err=True)
        click.echo(plain(f"Viewing {path} at {server.url} (Ctrl+C stops)"))
        if launch:
            click.launch(server.url)
        server.serve_forever()


def _listening(path: str, at: str | None, criteria: Criteria, host: str, port: int | None) -> "Server":
    # These load an HTTP server, which listing the commands should not wait for.
    from episodestore.viewer.reads import Reads
    from episodestore.viewer.server import Server

    store = open_store(path, version=at)
    select(store, criteria)  # A mistyped id or task is an error now; one that an edit removes later is not.
    reads = Reads(store, lambda latest: select(latest, criteria, strict=False), at)
    try:
        return Server(reads, host, _PORT if port is None else port)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded.
        if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
            return Server(reads, host)
        raise UsageError(f"cannot listen on {host} ({error}); give another --host or --port") from None
