"""The `split` command."""

import click

from episodestore.cli.editing import EditJob, job_arguments
from episodestore.cli.options import refused_at_option
from episodestore.edits.split import parts_of, split_episode
from episodestore.wording import counted, listing


def _parse_steps(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> list[int]:
    try:
        return [int(step) for word in words for step in word.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected steps such as 120,300, got {' '.join(words)!r:.60}") from None


@click.command()
@job_arguments
@click.argument("id_", metavar="ID", type=int)
@click.option(
    "--at-steps",
    "steps",
    required=True,
    multiple=True,
    callback=_parse_steps,
    metavar="STEPS",
    help="The first step of each new part, such as 120,300. Negative numbers count from the end.",
)
@click.argument("more_steps", metavar="", nargs=-1, callback=_parse_steps)  # As in `--at-steps 120 300`.
@refused_at_option("it means a version; give the steps to split at with --at-steps")
def split(job: EditJob, id_: int, steps: list[int], more_steps: list[int]) -> None:
    """Cut one episode into several. No step is lost.

    The first part keeps the id, and all have the episode's task and attributes. Each part but the last has the next
    one's first observation as its final one, and no ending. The steps from the first cut on are copied.

    \b
    Example:
      episodestore split demos.zarr 3 --at-steps 120,300
    """
    cuts = steps + more_steps
    with job.changing() as (store, change):
        ids = split_episode(change, id_, cuts)
        lengths = [len(part) for part in parts_of(id_, len(store.by_id(id_)), cuts)]
    what = f"episode {id_} into {counted(len(ids), 'episode')} of {listing(lengths)} steps"
    job.report("split", what, ids=ids, lengths=lengths)
