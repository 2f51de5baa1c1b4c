"""The `compact` command."""

from collections.abc import Sequence

import click

from episodestore.cli import render
from episodestore.cli.editing import EditJob, edit_arguments
from episodestore.cli.output import emit_json
from episodestore.cli.render import Styled
from episodestore.edits import compact as compacting
from episodestore.inspect.shell import editable, last_argument
from episodestore.io.folder import Folder, is_url
from episodestore.wording import counted, size_text

_MOST_TAGS = 10


@click.command()
@edit_arguments
@click.option(
    "--keep-days",
    type=click.FloatRange(0),
    default=compacting.KEEP_DAYS,
    metavar="DAYS",
    help=f"Keep each version that was current at any time in these last days; by default {compacting.KEEP_DAYS}.",
)
def compact(job: EditJob, keep_days: float) -> None:
    """Forget old versions, and free the space that only they need. This cannot be undone.

    Versions with a tag always stay, and episodes keep their ids. Arrays with something to free are copied to new
    files, for which it needs room.

    \b
    Examples:
      episodestore compact demos.zarr
      episodestore compact demos.zarr --keep-days 0 --dry-run
    """
    run = compacting.rehearse_compaction if job.dry_run else compacting.compact
    result = run(Folder(job.path), keep_days)
    if job.as_json:
        freed = None if job.dry_run else result.freed_bytes
        emit_json({"dry_run": job.dry_run} | vars(result) | {"freed_bytes": freed})
        return
    what = f"{counted(result.rows, 'unused row')} and {counted(result.versions_forgotten, 'version')}"
    about = "about " if job.dry_run else ""
    render.line(f"{job.did('remove')} {what}, freeing {about}{size_text(result.freed_bytes)}")
    if result.saved:
        render.line(f"A repair left old files in {result.saved}, which may hold deleted data; remove it to free them")
    kept = f"{'Would keep' if job.dry_run else 'Kept'} {counted(result.versions_kept, 'version')}"
    if not result.history_bytes:
        render.line(kept)
        return
    render.line(f"{kept}, with {about}{size_text(result.history_bytes)} that only history holds")
    print_how_to_free(job.path, result.tags)


def print_how_to_free(path: str, tags: Sequence[str]) -> None:
    """Print the commands that free all history. `tags` are those that hold earlier versions."""
    store = editable(path)
    where = " in the local store, before `publish --prune`" if is_url(path) else ""
    render.line(Styled(f"  To free it{where}, which ends undo and forgets the earlier versions:", "dim"))
    for name in tags[:_MOST_TAGS]:
        render.line(f"    episodestore untag {store} {last_argument(name)}")
    render.more(len(tags[_MOST_TAGS:]), "`episodestore tag` lists them")
    render.line(f"    episodestore compact {store} --keep-days 0")
