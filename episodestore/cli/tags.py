"""The `tag` and `untag` commands."""

import click

from episodestore.cli import brief, render
from episodestore.cli.editing import EditJob, edit_arguments, job_arguments, print_way_back
from episodestore.cli.options import complete_tags
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.edits import tags
from episodestore.errors import UsageError
from episodestore.inspect.shell import editable, last_argument
from episodestore.inspect.versions import TagRow, from_history, tag_row, tag_rows
from episodestore.io.remote.folder import folder_at
from episodestore.storage.history import History
from episodestore.storage.versions import Entry
from episodestore.store.store import Store, episodes_or_segments
from episodestore.wording import counted, runs_of


@click.command()
@job_arguments
@click.argument("name", required=False)
@click.option("--at", metavar="VERSION|TAG", shell_complete=complete_tags, help="Name this one, not the current one.")
@selection_options
def tag(job: EditJob, name: str | None, at: str | None, criteria: Criteria) -> None:
    """Name a version, which keeps it for good. With no NAME, list the tags.

    With a selection, the tag names that view: --at NAME then gives those episodes alone. A name is not a number, and
    is never moved: untag it first. Tagging copies nothing, and makes no version.

    \b
    Examples:
      episodestore tag demos.zarr paper
      episodestore tag demos.zarr paper-train --at 41 --where success=true
      episodestore tag demos.zarr
    """
    if name is None:
        if criteria or at is not None:
            raise click.UsageError("give the NAME of the new tag; to list the tags, give only STORE")
        _list_tags(job)
        return
    with job.changing() as (store, change):
        history = History(change.base)
        view = select(store if at is None else Store(history.selection(at)), criteria)
        if criteria and not len(view):
            raise UsageError("no episode matches the selection, so nothing was tagged")
        episodes = episodes_or_segments(view)
        entry = history.entry(tags.tag(change.arrays, name, episodes))
    if episodes.chosen is not None:
        entry = entry._replace(ids=runs_of(set(episodes.column("id").tolist())))
    row = tag_row(name, entry)
    if job.as_json:
        emit_json({"dry_run": job.dry_run, "tags": [row]})
    elif name in history.tags:
        render.line(f"{name!r} names {tagged(row)} already")
    else:
        render.line(f"{job.did('tag')} {tagged(row)} as {name!r}")
        if not job.dry_run:
            print_way_back(f"episodestore untag {editable(job.path)} {last_argument(name)}")


def tagged(row: TagRow) -> str:
    view = "" if row.episodes is None else f"{counted(row.episodes, 'episode')} of "
    return f"{view}version {row.version}"


def _list_tags(job: EditJob) -> None:
    rows = from_history(folder_at(job.path, None), tag_rows)
    if job.as_json:
        emit_json({"dry_run": job.dry_run, "tags": rows})
    elif rows:
        render.table(("tag", "version", "time", "episodes"), map(_cells, rows), "=>=>")
    else:
        render.line(f"{job.path} has no tags")


def _cells(row: TagRow) -> list[Cell]:
    episodes = "all" if row.episodes is None else f"{row.episodes:,}"
    return [Styled(row.name, "name"), str(row.version), brief.local_time(row.time), episodes]


@click.command()
@edit_arguments
@click.argument("name", shell_complete=complete_tags)
def untag(job: EditJob, name: str) -> None:
    """Remove a tag. Its version stays until a compaction or an eviction forgets it.

    \b
    Example:
      episodestore untag demos.zarr paper
    """
    with job.changing() as (_, change):
        tags.untag(change.arrays, name)
        entry = History(change.base).entry(name)
    row = tag_row(name, entry)
    if job.as_json:
        emit_json({"dry_run": job.dry_run, "tags": [row]})
        return
    render.line(f"{job.did('remove')} the tag {name!r} from {tagged(row)}")
    can_be_typed = entry.segments is None and entry.ids != []
    if can_be_typed and not job.dry_run:
        print_way_back(f"episodestore tag {editable(job.path)} {_tag_options(entry)} {last_argument(name)}")


def _tag_options(entry: Entry) -> str:
    if entry.ids is None:
        return f"--at {entry.version}"
    ids = ",".join(str(first) if stop == first + 1 else f"{first}-{stop - 1}" for first, stop in entry.ids)
    return f"--at {entry.version} --ids {ids}"
