"""The `merge` command."""

import click

from episodestore.cli.editing import EditJob, job_arguments
from episodestore.cli.options import parse_pairs
from episodestore.cli.resizing import resize_options, sizes_in
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.codecs.resizing import Fit, Size
from episodestore.errors import NotFoundError
from episodestore.opening import open as open_store
from episodestore.store.store import Store
from episodestore.wording import counted
from episodestore.writing.merge import MergeJob, merge_stores, rehearse_merge


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@job_arguments
@click.option(
    "--at",
    "versions",
    multiple=True,
    metavar="VERSION|TAG",
    help="Read the sources at this tag or version; or give it once for each source, in their order.",
)
@selection_options
@click.option(
    "--codec", "codecs", multiple=True, callback=parse_pairs, metavar="FIELD=CODEC", help="Encode a field anew."
)
@resize_options("Store pictures at this size.")
@click.option("--mix-fps", is_flag=True, help="Accept different rates; each episode keeps its own.")
@click.option("--mix-fields", is_flag=True, help="Accept sources that lack some fields; those become optional.")
def merge(
    sources: tuple[str, ...],
    job: EditJob,
    versions: tuple[str, ...],
    criteria: Criteria,
    codecs: dict[str, str],
    resize: dict[str, Size],
    fit: Fit,
    mix_fps: bool,
    mix_fields: bool,
) -> None:
    """Append the episodes of other stores to STORE, which may be new.

    Their fields, names and rates must agree. Rows are copied as they are stored, unless --codec or --resize asks
    for another form. An episode whose key and content are there already is skipped. A selection applies to each source.

    \b
    Examples:
      episodestore merge monday.zarr tuesday.zarr all.zarr
      episodestore merge all.zarr small.zarr --where success=true --codec obs/wrist=jpeg:85
      episodestore merge all.zarr train.zarr --resize 224x224 --codec obs/front=jpeg
      episodestore merge all.zarr paper.zarr --at paper
    """
    stores = _opened(sources, versions)
    for task in criteria.tasks:
        if not any(task in store.tasks for store in stores):
            raise NotFoundError(f"no source has the task {task!r}; `episodestore info` lists their tasks")
    views = [select(store, criteria, strict=len(stores) == 1) for store in stores]
    if fit != "stretch" and not resize:
        raise click.UsageError("--fit goes with --resize")
    if resize:
        views = [view.resize(sizes_in(view, resize), fit=fit) for view in views]
    merging = MergeJob(stores=views, codecs=codecs, mix_fps=mix_fps, mix_fields=mix_fields)
    if job.dry_run:
        ids = rehearse_merge(merging, job.path)
    else:
        ids, job.version = merge_stores(merging, job.path)
    job.changed = bool(ids)
    skipped = sum(map(len, views)) - len(ids)
    what = f"{counted(len(ids), 'episode')} into {job.path}"
    if skipped:
        what += f", skipping {skipped:,} already there"
    job.report("merge", what, ids=ids, skipped=skipped)


def _opened(sources: tuple[str, ...], versions: tuple[str, ...]) -> list[Store]:
    if not versions:
        return [open_store(source) for source in sources]
    if len(versions) == 1 and not versions[0].isdecimal():
        versions *= len(sources)
    if len(versions) != len(sources):
        raise click.UsageError(
            f"got {len(versions)} --at for {counted(len(sources), 'source')}, and each store numbers its own versions; "
            "give one for each source, or one tag that all have"
        )
    return [open_store(source, version=version) for source, version in zip(sources, versions)]
