"""The `delete`, `trim`, `relabel` and `set-attrs` commands."""

import dataclasses
from typing import Any

import click

from episodestore.cli import common
from episodestore.cli.common import Selection, select
from episodestore.cli.editing import Command, edit_arguments, editing, report
from episodestore.edits import episodes as edits
from episodestore.errors import UsageError
from episodestore.storage import table
from episodestore.store.store import Store
from episodestore.wording import counted, listing


def _edits_episodes(command: Command) -> Command:
    """Add STORE, ids as arguments, the selection options, --dry-run and --json."""

    def parse(context: click.Context, parameter: click.Parameter, parts: tuple[str, ...]) -> Any:
        return common._ranges(context, parameter, ",".join(parts)) if parts else []

    listed = click.argument("listed", metavar="[IDS]...", nargs=-1, callback=parse)
    return edit_arguments(listed(common.selection(command)))


def _selected(store: Store, chosen: Selection, listed: list[tuple[int, int]]) -> Store:
    chosen = dataclasses.replace(chosen, ids=[*(chosen.ids or ()), *listed])
    if not chosen:
        raise UsageError("say which episodes, with ids, --task, --where, --length or --ended; `--ids 0-` is all")
    return select(store, chosen)


@click.command()
@_edits_episodes
def delete(path: str, listed: Any, chosen: Selection, dry_run: bool, as_json: bool) -> None:
    """Remove episodes. The others keep their ids, and `compact` frees the space.

    \b
    Examples:
      episodestore delete demos.zarr --ids 3,5
      episodestore delete demos.zarr --where success=false --dry-run
    """
    with editing(path, dry_run) as (store, change):
        view = _selected(store, chosen, listed)
        ids = view._ids.tolist()
        if change:
            edits.delete(change, ids)
    what = f"{counted(len(ids), 'episode')} of {len(store):,}, with {counted(view.num_steps, 'step')}"
    report(("delete", "Deleted"), what, dry_run, as_json, ids=ids, steps=view.num_steps)


@click.command()
@_edits_episodes
@click.option("--start", type=int, help="The first step to keep; negative numbers count from the end.")
@click.option("--stop", type=int, help="The step after the last to keep; -5 drops the last five.")
def trim(
    path: str, listed: Any, chosen: Selection, start: int | None, stop: int | None, dry_run: bool, as_json: bool
) -> None:
    """Cut steps from the start or the end of episodes.

    Trimming the end clears `terminated`, and the next step's observation becomes the final one.

    \b
    Examples:
      episodestore trim demos.zarr --ids 3 --start 10 --stop -5
      episodestore trim demos.zarr --length 500- --stop 500 --dry-run
    """
    if start is None and stop is None:
        raise UsageError("trim needs --start, --stop or both")
    with editing(path, dry_run) as (store, change):
        view = _selected(store, chosen, listed)
        cuts = {e.id: len(e) - len(edits.trim_range(e.id, len(e), start, stop)) for e in view}
        ids, steps = [id_ for id_, cut in cuts.items() if cut], sum(cuts.values())
        if change:
            edits.trim(change, ids, start, stop)
    what = f"{counted(steps, 'step')} from {counted(len(ids), 'episode')}"
    report(("trim", "Trimmed"), what, dry_run, as_json, ids=ids, steps=steps)


@click.command()
@_edits_episodes
@click.option("--set-task", metavar="TEXT", help="The new task.")
@click.option(
    "--set",
    "attrs",
    multiple=True,
    callback=common.parse_attrs,
    metavar="NAME=VALUE",
    help="null removes an attribute.",
)
@click.option("--set-ending", type=click.Choice(table.ENDINGS), help="The new ending.")
def relabel(path: str, listed: Any, chosen: Selection, dry_run: bool, as_json: bool, **new: Any) -> None:
    """Change episodes' task, attributes or ending. A value is read as JSON if it can be, and else as text.

    \b
    Examples:
      episodestore relabel demos.zarr --ids 3 --set-task "close jar" --set success=false
      episodestore relabel demos.zarr --task "close jra" --set-task "close jar"
    """
    labels = new["set_task"], new["attrs"] or None, new["set_ending"]
    if labels == (None, None, None):
        raise UsageError("relabel needs --set-task, --set or --set-ending; --task, --where and --ended only select")
    edits.check_labels(*labels)
    with editing(path, dry_run) as (store, change):
        ids = _selected(store, chosen, listed)._ids.tolist()
        if change:
            edits.relabel(change, ids, *labels)
    report(("relabel", "Relabelled"), counted(len(ids), "episode"), dry_run, as_json, ids=ids)


@click.command("set-attrs")
@edit_arguments
@click.argument("attrs", metavar="NAME=VALUE...", nargs=-1, required=True, callback=common.parse_attrs)
def set_attrs(path: str, attrs: dict[str, Any], dry_run: bool, as_json: bool) -> None:
    """Change the store's own attributes. A value is read as JSON if it can be, and null removes one.

    \b
    Example:
      episodestore set-attrs demos.zarr fps=30 robot=so101
    """
    with editing(path, dry_run) as (store, change):
        updated = edits.updated_attrs(store.attrs, attrs, "the store")
        if change:
            change.set_about(updated)
    report(("set", "Set"), f"the store's {listing(attrs)}", dry_run, as_json, attrs=updated)
