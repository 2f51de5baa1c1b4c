"""The `delete`, `trim`, `relabel` and `set-attrs` commands."""

import dataclasses

import click

from episodestore.aliases import Attrs
from episodestore.cli.editing import EditJob, edit_arguments
from episodestore.cli.options import Command, parse_attrs
from episodestore.cli.selecting import Criteria, Range, parse_ranges, select, selection_options
from episodestore.cli.trim_idle import trim_idle
from episodestore.edits import episodes as edits
from episodestore.errors import UsageError
from episodestore.storage.table import ENDINGS
from episodestore.store.store import Store, selection_of
from episodestore.wording import counted, listing


def _parse_ids(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> list[Range]:
    return [ids for word in words for ids in parse_ranges(word)]


def _edits_episodes(command: Command) -> Command:
    """Add STORE, ids as arguments, the selection options, --dry-run and --json."""
    ids_argument = click.argument("listed", metavar="[IDS]...", nargs=-1, callback=_parse_ids)
    return edit_arguments(ids_argument(selection_options(command)))


def _selected(store: Store, criteria: Criteria, listed: list[Range]) -> Store:
    """Return the episodes to edit. Ids may be given as arguments, with --ids, or both."""
    criteria = dataclasses.replace(criteria, ids=criteria.ids + listed)
    if not criteria:
        raise UsageError("say which episodes, with ids, --task, --where, --length or --ended; `--ids 0-` is all")
    return select(store, criteria)


@click.command()
@_edits_episodes
def delete(job: EditJob, listed: list[Range], criteria: Criteria) -> None:
    """Remove episodes. The others keep their ids.

    Say which, by IDS or by the options; `--ids 0-` is all. Their steps stay on disk, so that `undo` can bring them
    back, until `compact` forgets the versions that have them.

    \b
    Examples:
      episodestore delete demos.zarr --ids 3,5
      episodestore delete demos.zarr --where success=false --dry-run
    """
    with job.changing() as (store, change):
        view = _selected(store, criteria, listed)
        ids = selection_of(view).column("id").tolist()
        edits.delete(change, ids)
    what = f"{counted(len(ids), 'episode')} of {len(store):,}, with {counted(view.num_steps, 'step')}"
    job.report("delete", what, ids=ids, steps=view.num_steps)


@click.command()
@_edits_episodes
@click.option("--start", type=int, help="The first step to keep; negative numbers count from the end.")
@click.option("--stop", type=int, help="The step after the last to keep; -5 drops the last five.")
@click.option("--idle", is_flag=True, help="Cut the start and the end in which nothing moves.")
@click.option(
    "--keep",
    type=click.IntRange(1),
    metavar="STEPS",
    help="With --idle: the idle steps to keep [5, or 0.25 s if more].",
)
def trim(
    job: EditJob,
    listed: list[Range],
    criteria: Criteria,
    start: int | None,
    stop: int | None,
    idle: bool,
    keep: int | None,
) -> None:
    """Cut steps from the start or the end of episodes.

    Say which, by IDS or by the options; `--ids 0-` is all. Each must keep at least one step, or none is trimmed.
    Trimming the end clears `terminated`, and the next step's observation becomes the final one.

    --idle works on all episodes unless you say which, and lists what it cuts from each. They keep their ending, their
    labels and their highest reward. It looks at the cameras too, and cuts nothing where it is in doubt.

    \b
    Examples:
      episodestore trim demos.zarr --ids 3 --start 10 --stop -5
      episodestore trim demos.zarr --length 500- --stop 500 --dry-run
      episodestore trim demos.zarr --idle --dry-run
    """
    if idle == (start is not None or stop is not None):
        raise UsageError("trim needs --start, --stop or both; or else --idle")
    if idle:
        trim_idle(job, dataclasses.replace(criteria, ids=criteria.ids + listed), keep)
        return
    if keep is not None:
        raise UsageError("--keep goes with --idle")
    with job.changing() as (store, change):
        ids = []
        steps = 0
        lost_endings = 0
        for episode in _selected(store, criteria, listed):
            kept = edits.trim_range(episode.id, len(episode), start, stop)
            if len(kept) < len(episode):
                ids.append(episode.id)
                steps += len(episode) - len(kept)
            if episode.terminated and kept.stop < len(episode):
                lost_endings += 1
        edits.trim(change, ids, start, stop)
    what = f"{counted(steps, 'step')} from {counted(len(ids), 'episode')}"
    if lost_endings:
        what += f", clearing `terminated` in {lost_endings:,}"
    job.report("trim", what, ids=ids, steps=steps)


@click.command()
@_edits_episodes
@click.option("--set-task", "task", metavar="TEXT", help="The new task.")
@click.option(
    "--set", "attrs", multiple=True, callback=parse_attrs, metavar="NAME=VALUE", help="An attribute; null removes it."
)
@click.option("--set-ending", "ending", type=click.Choice(ENDINGS), help="The new ending.")
def relabel(
    job: EditJob,
    listed: list[Range],
    criteria: Criteria,
    task: str | None,
    attrs: Attrs,
    ending: str | None,
) -> None:
    """Change episodes' task, attributes or ending.

    Say which, by IDS or by the options; `--ids 0-` is all. A value is read as JSON if it can be, and else as text.
    Attributes that are not named stay.

    \b
    Examples:
      episodestore relabel demos.zarr --ids 3 --set-task "close jar" --set success=false
      episodestore relabel demos.zarr --task "close jra" --set-task "close jar"
    """
    if task is None and ending is None and not attrs:
        raise UsageError("relabel needs --set-task, --set or --set-ending; --task, --where and --ended only select")
    edits.check_labels(task, attrs or None, ending)
    with job.changing() as (store, change):
        view = _selected(store, criteria, listed)
        ids = selection_of(view).column("id").tolist()
        edits.relabel(change, ids, task, attrs or None, ending)
    job.report("relabel", counted(len(ids), "episode"), ids=ids)


@click.command("set-attrs")
@edit_arguments
@click.argument("attrs", metavar="NAME=VALUE...", nargs=-1, required=True, callback=parse_attrs)
def set_attrs(job: EditJob, attrs: Attrs) -> None:
    """Change the store's own attributes.

    A value is read as JSON if it can be, and else as text. null removes an attribute. For episodes', use relabel.

    \b
    Example:
      episodestore set-attrs demos.zarr fps=30 robot=so101
    """
    with job.changing() as (_, change):
        updated = edits.set_store_attrs(change, attrs)
    job.report("set", f"the store's {listing(attrs)}", attrs=updated)
