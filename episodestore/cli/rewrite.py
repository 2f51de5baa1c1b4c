"""The `merge` and `compact` commands."""

import os
from typing import Any

import click

from episodestore.cli import common, render
from episodestore.cli.common import Selection, select
from episodestore.cli.editing import edit_arguments, report
from episodestore.edits import compact as rewrite
from episodestore.errors import NotFoundError
from episodestore.io.folder import Folder
from episodestore.opening import open
from episodestore.storage.snapshot import Snapshot
from episodestore.wording import counted
from episodestore.writing import merge as merging


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@edit_arguments
@common.selection
@click.option("--codec", "codecs", multiple=True, callback=common.parse_pairs, metavar="FIELD=CODEC", help="Re-encode.")
@click.option("--mix-fps", is_flag=True, help="Accept different rates; each episode keeps its own.")
def merge(
    sources: tuple[str, ...], path: str, chosen: Selection, codecs: Any, mix_fps: bool, dry_run: bool, as_json: bool
) -> None:
    """Append the episodes of other stores to STORE, which may be new.

    Rows are copied as they are stored. An episode whose key and content are there already is skipped.

    \b
    Examples:
      episodestore merge monday.zarr tuesday.zarr all.zarr
      episodestore merge all.zarr small.zarr --where success=true --codec obs/wrist=jpeg:85
    """
    stores = [open(source) for source in sources]
    if unknown := [task for task in chosen.tasks if not any(task in store.tasks for store in stores)]:
        raise NotFoundError(f"no source has the task {unknown[0]!r}; `episodestore info` lists their tasks")
    views = [select(store, chosen, strict=len(stores) == 1) for store in stores]
    ids = (merging.rehearse_merge if dry_run else merging.merge)(views, path, codecs=codecs, mix_fps=mix_fps)
    skipped = sum(map(len, views)) - len(ids)
    what = f"{counted(len(ids), 'episode')} into {path}" + f", skipping {skipped:,} already there" * bool(skipped)
    report(("merge", "Merged"), what, dry_run, as_json, ids=ids, skipped=skipped)


@click.command()
@edit_arguments
def compact(path: str, dry_run: bool, as_json: bool) -> None:
    """Free the space of deleted and trimmed steps, for good. It needs room for a copy of the rest.

    \b
    Example:
      episodestore compact demos.zarr --dry-run
    """
    before = Snapshot.latest(Folder(path))
    rows, size = rewrite.dead_rows(before), _size(before)
    if not dry_run:
        rewrite.compact(before.folder)
    freed = None if dry_run else size - _size(Snapshot.latest(before.folder))
    what = f"{counted(rows, 'unused row')} from {render.size(size)}"
    what += "" if freed is None else f", leaving {render.size(size - freed)}"
    report(("remove", "Removed"), what, dry_run, as_json, rows=rows, freed_bytes=freed)


def _size(snapshot: Snapshot) -> int:
    names = (layout.shard_name(shard) for layout in snapshot.commit.arrays.values() for shard in layout.shards)
    return sum(os.path.getsize(path) for path in map(snapshot.folder.locate, names) if os.path.exists(path))
