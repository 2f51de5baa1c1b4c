"""The arguments and options that several commands take, and the parsers of their values."""

import json
from collections.abc import Callable

import click

from episodestore.aliases import Attrs, Json
from episodestore.errors import EpisodeStoreError
from episodestore.io.folder import Folder
from episodestore.storage.commit import read_commit

#: A command's function, before click has made a command of it.
Command = Callable[..., None]

_PYTHON_BOOLS = {"True": "true", "False": "false"}


def json_or_text(text: str) -> Json:
    """Read a value as JSON if it can be, and else as text. True and False may be spelled as in Python."""
    try:
        return json.loads(_PYTHON_BOOLS.get(text, text))
    except (ValueError, RecursionError):
        return text


def parse_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """A click callback for a repeated NAME=VALUE option."""
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"expected NAME=VALUE, got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


def parse_attrs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> Attrs:
    """A click callback for a repeated NAME=VALUE option whose values may be JSON."""
    return {name: json_or_text(text) for name, text in parse_pairs(context, parameter, pairs).items()}


def complete_fields(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Give the shell the fields of the store that is named on the line."""
    try:
        path = context.params.get("path") or context.args[0]
        signature = read_commit(Folder(path)).signature
    except (EpisodeStoreError, OSError, IndexError):
        return []
    return [name for name in signature if name.startswith(start)]


store_argument = click.argument("path", metavar="STORE", type=click.Path())
fields_argument = click.argument("named", metavar="[FIELD]...", nargs=-1, shell_complete=complete_fields)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing.")
