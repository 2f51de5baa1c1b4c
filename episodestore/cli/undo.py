"""The `undo` and `restore` commands."""

import click

from episodestore.cli.diff import in_short
from episodestore.cli.editing import EditJob, edit_arguments
from episodestore.cli.options import complete_tags
from episodestore.edits import restore as restoring
from episodestore.edits.compact import close_gaps
from episodestore.edits.undo import reversal
from episodestore.inspect.diff import Diff, compare
from episodestore.io.folder import Folder
from episodestore.storage.history import History
from episodestore.store.store import selection_of


@click.command()
@edit_arguments
@click.argument("version", metavar="[VERSION]", required=False, shell_complete=complete_tags)
def undo(job: EditJob, version: str | None) -> None:
    """Take back the newest edit, or the one that made VERSION.

    All that was recorded or edited since stays. Run again, it takes back the edit before that. An import or a merge is
    one edit, and recording is none. If later commits depend on the edit, it refuses, and names the `restore` that goes
    back as a whole. An undo is itself a version: undo that one to redo the edit.

    \b
    Examples:
      episodestore undo demos.zarr
      episodestore undo demos.zarr 41 --dry-run
    """
    with job.changing() as (_, change):
        number = None if version is None else History(change.base).entry(version).version
        entry = reversal.undo(change, number)
    what = f"version {entry.version} ({entry.summary})"
    job.report("take back", what, undone=entry.version, summary=entry.summary)


@click.command()
@edit_arguments
@click.argument("version", metavar="VERSION|TAG", shell_complete=complete_tags)
def restore(job: EditJob, version: str) -> None:
    """Make a new version with the content of an earlier one.

    Episodes that were recorded since leave the current version too, but no version is forgotten, and `undo` takes the
    restore back. The tag of a view restores its episodes alone. To take back one edit and keep the rest, use undo.

    \b
    Examples:
      episodestore restore demos.zarr 41 --dry-run
      episodestore restore demos.zarr paper
    """
    found = _restore(job, version)
    job.report("restore", f"version {found.after}: {in_short(found)}", restored=found.after)


def _restore(job: EditJob, version: str) -> Diff:
    try:
        with job.changing() as (store, change):
            past = History(change.base).selection(version)
            found = compare(selection_of(store), past)
            if found or list(past.signature) != list(store.signature):
                restoring.restore(change, version)
    except restoring.EvictedRowsError:
        if not job.dry_run:
            close_gaps(Folder(job.path))
            return _restore(job, version)
        job.changed = True
    return found
