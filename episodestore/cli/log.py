"""The `log` command."""

import itertools

import click

from episodestore.cli import brief, render
from episodestore.cli.options import complete_tags, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.inspect.versions import LogRow, from_history, log_rows
from episodestore.io.remote.folder import folder_at
from episodestore.storage.history import History

_MOST = 20


@click.command()
@store_argument
@click.option("--limit", "-n", type=click.IntRange(1), help=f"List this many; by default {_MOST}.")
@click.option("--all", "everything", is_flag=True, help="List all.")
@click.option("--edits", "only_edits", is_flag=True, help="Leave out what is no edit, such as recording.")
@click.option("--at", metavar="VERSION|TAG", shell_complete=complete_tags, help="Start at this version.")
@json_option
def log(path: str, limit: int | None, everything: bool, only_edits: bool, at: str | None, as_json: bool) -> None:
    """List the versions, newest first.

    Every commit that changes what the store holds makes one. `undo` takes back those that are marked as edits.
    Times are local, and in JSON they are UTC.

    \b
    Examples:
      episodestore log demos.zarr
      episodestore log demos.zarr --edits --all
    """
    if everything and limit is not None:
        raise click.UsageError("--all has no limit; give --all or --limit")
    most = None if everything else limit or _MOST

    def read(history: History) -> tuple[int, list[LogRow]]:
        newest = history.head.commit.version if at is None else history.entry(at).version
        rows = (row for row in log_rows(history) if row.version <= newest and (row.is_edit or not only_edits))
        one_more = None if most is None else most + 1
        return history.head.commit.version, list(itertools.islice(rows, one_more))

    current, found = from_history(folder_at(path, None), read)
    rows = found[:most]
    has_more = len(found) > len(rows)
    if as_json:
        emit_json({"current": current, "versions": rows, "more": has_more})
        return
    if not rows:
        render.line(f"{path} has no edits")
        return
    render.table(("version", "time", "", "what", "tags"), map(_cells, rows), ">==<<")
    if has_more:
        render.line(Styled(f"  and more; --all lists them, and --at {found[-1].version} the next", "dim"))


def _cells(row: LogRow) -> list[Cell]:
    mark = "undone" if row.undone else "edit"
    return [
        Styled(str(row.version), "name"),
        brief.local_time(row.time),
        Styled(mark if row.is_edit else "", "dim"),
        row.summary,
        Styled(", ".join(row.tags), "good"),
    ]
