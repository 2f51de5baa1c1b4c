"""The `annotate` command."""

from pathlib import Path

import click

from episodestore.cli.editing import EditJob, edit_arguments
from episodestore.cli.options import parse_pairs
from episodestore.edits import segments
from episodestore.edits.segments import Annotation
from episodestore.errors import NotFoundError
from episodestore.formats.logs.label_columns import DEFAULT_NAME
from episodestore.formats.logs.labels import read_labels
from episodestore.store.store import selection_of
from episodestore.wording import counted, listing


@click.command()
@edit_arguments
@click.argument("id_", metavar="[ID]", type=int, required=False)
@click.option("--label", metavar="TEXT", help="What these steps are, such as grasp.")
@click.option("--remove", is_flag=True, help="Take the label off these steps.")
@click.option("--start", type=int, help="The first step, by default 0; negative numbers count from the end.")
@click.option("--stop", type=int, help="The step after the last; by default the episode's length.")
@click.option("--name", help=f"The name that the labels are read under; by default {DEFAULT_NAME}.")
@click.option("--csv", "file", type=click.Path(exists=True, dir_okay=False), help="Many labels, one in each row.")
@click.option(
    "--set", "settings", multiple=True, callback=parse_pairs, metavar="NAME=VALUE", help="How to read the CSV file."
)
def annotate(
    job: EditJob,
    id_: int | None,
    label: str | None,
    remove: bool,
    start: int | None,
    stop: int | None,
    name: str | None,
    file: str | None,
    settings: dict[str, str],
) -> None:
    """Label a range of an episode's steps, or many from a CSV file.

    Where two overlap, the later label wins. No step is copied, and a recorder is not disturbed.

    The file is one edit, and a bad row stops all of it. Its header names these columns, in any order:

    \b
      episode  An id or a key. Also id, episode_index, key and the like.
      start    The first step. For seconds, which need the store's fps: start_s or start_time.
      stop     The step after the last. Or give last, length, or end with --set end=.
      label    The text. A column such as subtask or phase also gives the name.
      name     Optional: each row's --name.

    --set takes end=inclusive or exclusive, unit=steps, seconds or ms, columns=OLD:NEW, encoding, separator and decimal.
    A time goes to the nearest step.

    \b
    Examples:
      episodestore annotate demos.zarr 3 --start 10 --stop 45 --label grasp
      episodestore annotate demos.zarr 3 --name phase --remove
      episodestore annotate demos.zarr --csv labels.csv --set end=inclusive
    """
    if file is not None:
        if remove or any(value is not None for value in (id_, label, start, stop)):
            raise click.UsageError(
                "the file has the episodes, steps and labels; with --csv, give only --name and --set"
            )
        _from_file(job, Path(file), name, settings)
        return
    if settings:
        raise click.UsageError("--set says how to read a file; give it with --csv")
    if id_ is None or bool(label) == remove:
        raise click.UsageError("give an episode's ID with either --label TEXT or --remove; or give --csv FILE")
    name = DEFAULT_NAME if name is None else name
    _one_range(job, Annotation(id=id_, name=name, start=start, stop=stop, label=label))


def _one_range(job: EditJob, annotation: Annotation) -> None:
    name = annotation.name
    with job.changing() as (store, change):
        known = change.base.commit.labels
        if not annotation.label and name not in known:
            raise NotFoundError(f"{job.path} has no labels named {name!r}; --name takes one of: {listing(known)}")
        segments.annotate(change, [annotation])
        steps = range(len(store.by_id(annotation.id)))[annotation.start : annotation.stop]
    place = f"steps {steps[0]} to {steps[-1]} of episode {annotation.id}"
    if annotation.label:
        verb = "label"
        what = f"{place} with the {name} {annotation.label!r}"
    else:
        verb = "remove"
        what = f"the {name} labels from {place}"
    job.report(verb, what, lists_ids=False, ids=[annotation.id], names=[name], ranges=1)


def _from_file(job: EditJob, file: Path, name: str | None, settings: dict[str, str]) -> None:
    with job.changing() as (store, change):
        labels = read_labels(file, selection_of(store), name, settings)
        segments.annotate(change, labels.annotations)
    ids = sorted({annotation.id for annotation in labels.annotations})
    names = list(dict.fromkeys(annotation.name for annotation in labels.annotations))
    ranges = len(labels.annotations)
    what = (
        f"{counted(ranges, 'range')}, read as {labels.unit}, under {listing(names)} in {counted(len(ids), 'episode')}"
    )
    job.report("label", what, ids=ids, names=names, ranges=ranges)
