"""The `merge` and `compact` commands, which copy rows to new files."""

import os

import click

from episodestore.cli.editing import edit_arguments, report
from episodestore.cli.options import parse_pairs
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.edits import compact as compacting
from episodestore.errors import NotFoundError
from episodestore.io.folder import Folder
from episodestore.opening import open as open_store
from episodestore.storage.snapshot import Snapshot
from episodestore.wording import counted, size_text
from episodestore.writing import merge as merging


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@edit_arguments
@selection_options
@click.option(
    "--codec", "codecs", multiple=True, callback=parse_pairs, metavar="FIELD=CODEC", help="Encode a field anew."
)
@click.option("--mix-fps", is_flag=True, help="Accept different rates; each episode keeps its own.")
def merge(
    sources: tuple[str, ...],
    path: str,
    criteria: Criteria,
    codecs: dict[str, str],
    mix_fps: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Append the episodes of other stores to STORE, which may be new.

    Their fields, names and rates must agree. Rows are copied as they are stored, unless --codec names another codec.
    An episode whose key and content are there already is skipped. A selection applies to each source.

    \b
    Examples:
      episodestore merge monday.zarr tuesday.zarr all.zarr
      episodestore merge all.zarr small.zarr --where success=true --codec obs/wrist=jpeg:85
    """
    stores = [open_store(source) for source in sources]
    for task in criteria.tasks:
        if not any(task in store.tasks for store in stores):
            raise NotFoundError(f"no source has the task {task!r}; `episodestore info` lists their tasks")
    views = [select(store, criteria, strict=len(stores) == 1) for store in stores]
    run = merging.rehearse_merge if dry_run else merging.merge
    ids = run(views, path, codecs=codecs, mix_fps=mix_fps)
    skipped = sum(map(len, views)) - len(ids)
    what = f"{counted(len(ids), 'episode')} into {path}"
    if skipped:
        what += f", skipping {skipped:,} already there"
    report("merge", what, dry_run, as_json, ids=ids, skipped=skipped)


@click.command()
@edit_arguments
def compact(path: str, dry_run: bool, as_json: bool) -> None:
    """Free the space of deleted and trimmed steps, for good.

    It copies the rest to new files, and needs room for them. Episodes keep their ids.

    \b
    Example:
      episodestore compact demos.zarr --dry-run
    """
    before = Snapshot.latest(Folder(path))
    rows = 0
    size_before = _bytes_on_disk(before)
    what = f"{counted(rows, 'unused row')} from {size_text(size_before)}"
    freed = None
    if not dry_run:
        compacting.compact(before.folder)
        size_after = _bytes_on_disk(Snapshot.latest(before.folder))
        freed = size_before - size_after
        what += f", leaving {size_text(size_after)}"
    report("remove", what, dry_run, as_json, rows=rows, freed_bytes=freed)


def _bytes_on_disk(snapshot: Snapshot) -> int:
    names = (layout.shard_name(shard) for layout in snapshot.commit.arrays.values() for shard in layout.shards)
    paths = map(snapshot.folder.locate, names)
    return sum(os.path.getsize(path) for path in paths if os.path.exists(path))
