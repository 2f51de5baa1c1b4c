"""The `episodestore` command. Each subcommand's module loads only when it is run."""

import importlib
import os
import sys
import warnings

import click

from episodestore.cli.output import plain
from episodestore.errors import EpisodeStoreError, MigrationWarning

#: Each command, in the order of the help, and the module of this package that defines it.
_MODULES = {
    "demo": "demo",
    "import": "transfer",
    "export": "transfer",
    "info": "info",
    "ls": "ls",
    "show": "show",
    "stats": "stats",
    "samples": "samples",
    "cache": "cache",
    "lerobot-train": "lerobot",
    "doctor": "doctor",
    "view": "view",
    "verify": "health",
    "repair": "health",
    "log": "log",
    "diff": "diff",
    "tag": "tags",
    "untag": "tags",
    "undo": "undo",
    "restore": "undo",
    "delete": "edit",
    "trim": "edit",
    "split": "split",
    "relabel": "edit",
    "annotate": "annotate",
    "set-attrs": "edit",
    "field": "field",
    "merge": "merge",
    "compact": "compact",
    "publish": "publish",
}


class _Commands(click.Group):
    """Loads a command when it is asked for, and turns its errors and warnings into one line each."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"episodestore.cli.{_MODULES[cmd_name]}")
        commands = {value.name: value for value in vars(module).values() if isinstance(value, click.Command)}
        return commands[cmd_name]

    def invoke(self, ctx: click.Context) -> object:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                warnings.simplefilter("always", MigrationWarning)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on this one, as `| head` expects.
        except (EpisodeStoreError, OSError, MemoryError) as error:
            if os.environ.get("EPISODESTORE_TRACEBACK"):
                raise
            raise click.ClickException(plain(str(error) or type(error).__name__)) from None


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    heading = "" if isinstance(message, MigrationWarning) else "Warning: "
    click.echo(heading + plain(str(message)), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="episodestore", prog_name="episodestore")
def cli() -> None:
    """Inspect, curate, convert and share stores of robot and RL episodes.

    Commands that choose episodes share --ids, --task, --where, --length and --ended. An episode must meet all that
    are given. A task or a single id that the store lacks is an error.

    Commands that read a store take --at, a version's number or a tag. Every edit prints the `undo` that takes it back.

    \b
    Examples:
      episodestore demo
      episodestore import pusht_replay.zarr pusht.zarr
      episodestore info pusht.zarr
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A task's text must not crash a terminal that cannot show it.
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="episodestore")
