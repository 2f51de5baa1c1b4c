"""The arguments and options that several commands take, and the parsers of their values."""

from collections.abc import Callable

import click

from episodestore.aliases import Attrs
from episodestore.errors import EpisodeStoreError
from episodestore.fields.clock import without_clock
from episodestore.inspect.attributes import typed_value
from episodestore.io.folder import Folder
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import read_commit

#: A command's function, before click has made a command of it.
Command = Callable[..., None]


def parse_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """A click callback for a repeated NAME=VALUE option."""
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"expected NAME=VALUE, got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


def parse_globbed(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """A click callback for a repeated [GLOB=]VALUE option. A bare value is for every field that can take it."""
    pairs = []
    for count, value in enumerate(values, start=1):
        everything = "*" * count  # Each gets a glob of its own, so that none is lost.
        pairs.append(value if "=" in value else f"{everything}={value}")
    return parse_pairs(context, parameter, tuple(pairs))


def parse_attrs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> Attrs:
    """A click callback for a repeated NAME=VALUE option whose values may be JSON."""
    return {name: typed_value(text) for name, text in parse_pairs(context, parameter, pairs).items()}


def complete_fields(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Give the shell the fields of the store that is named on the line."""
    return [name for name in without_clock(_commit_named(context).signature) if name.startswith(start)]


def complete_tags(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return [tag.name for tag in _commit_named(context).tags if tag.name and tag.name.startswith(start)]


def _commit_named(context: click.Context) -> Commit:
    try:
        return read_commit(Folder(context.params.get("path") or context.args[0]))
    except (EpisodeStoreError, OSError, IndexError):
        return Commit(signature={}, arrays={})


def refused_at_option(reason: str) -> Callable[[Command], Command]:
    """Return a hidden --at, which says why a command has no use for it."""

    def refuse(_: click.Context, __: click.Parameter, at: str | None) -> None:
        if at is not None:
            raise click.UsageError(f"--at cannot be used here: {reason}")

    return click.option("--at", hidden=True, expose_value=False, callback=refuse)


at_option = click.option(
    "--at", metavar="VERSION|TAG", shell_complete=complete_tags, help="Read this version, not the current one."
)
store_argument = click.argument("path", metavar="STORE", type=click.Path())
fields_argument = click.argument("named", metavar="[FIELD]...", nargs=-1, shell_complete=complete_fields)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing.")
