"""The `view` command."""

import contextlib
import errno
import os
from typing import TYPE_CHECKING

import click

from episodestore.cli.options import at_option, store_argument
from episodestore.cli.output import plain
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.errors import UsageError
from episodestore.opening import open as open_store

if TYPE_CHECKING:
    from episodestore.viewer.reads import Reads
    from episodestore.viewer.server import Server

_PORT = 8484


@click.command()
@store_argument
@click.option("--port", type=click.IntRange(0, 65535), help=f"By default {_PORT}, or a free one if that is taken.")
@click.option("--host", default="127.0.0.1", help="The address to listen on; by default only this machine's.")
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
@click.option("--read-only", is_flag=True, help="Allow no edits.")
@at_option
@selection_options
def view(
    path: str, at: str | None, port: int | None, host: str, launch: bool, read_only: bool, criteria: Criteria
) -> None:
    """Play, review and edit episodes in a web browser.

    Each edit is one version, and can be undone. The store may be written meanwhile, and the page follows it, unless
    --at names a version. Reading and editing need the token in the printed address. It is new at each start, unless
    EPISODESTORE_TOKEN gives one.

    \b
    Examples:
      episodestore view demo.zarr --open
      episodestore view demos.zarr --where success=false --port 9000 --read-only
    """
    from episodestore.viewer.reads import Reads  # Listing the commands should not wait for the viewer's modules.

    store = open_store(path, version=at)
    select(store, criteria)  # A mistyped id or task is an error now; one that an edit removes later is not.
    reads = Reads(store, lambda latest: select(latest, criteria, strict=False), at, read_only=read_only, examine=True)
    with _listening(reads, host, port) as server, contextlib.closing(reads), contextlib.suppress(KeyboardInterrupt):
        if not server.private:
            click.echo(
                f"Warning: on {plain(host)} the token and the data travel unencrypted; ssh -L is safer.", err=True
            )
        click.echo(plain(f"Viewing {path} at {server.url} (Ctrl+C stops)"))
        if launch:
            click.launch(server.url_for_one_visit())
        server.serve_forever()


def _listening(reads: "Reads", host: str, port: int | None) -> "Server":
    from episodestore.viewer.server import Server

    token = os.environ.get("EPISODESTORE_TOKEN")
    try:
        return Server(reads, host, _PORT if port is None else port, token)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded.
        if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
            return Server(reads, host, token=token)
        raise UsageError(f"cannot listen on {host} ({error}); give another --host or --port") from None
