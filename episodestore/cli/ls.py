"""The `ls` command."""

import itertools
from collections.abc import Iterator

import click
import numpy as np

from episodestore.aliases import Array
from episodestore.cli import brief, render
from episodestore.cli.options import at_option, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.inspect.attributes import sort_key
from episodestore.inspect.summary import EpisodeRow, episode_row
from episodestore.opening import open as open_store
from episodestore.storage.table import ENDINGS
from episodestore.store.store import Store, episodes_or_segments

_COLUMNS = ("id", "length", "ending", "task")
_ON_A_TERMINAL = 50
#: Rows that are laid out together, so that `| head` need not wait for a million.
_PAGE = 5000
_MOST_ATTRS = 4
_WIDEST_ATTR = 24
#: The room that attributes leave on a terminal: for the id, length and ending, and at most for the task.
_FIRST_COLUMNS_WIDTH = 26
_TASK_WIDTH = 40


@click.command()
@store_argument
@click.option("--sort", default="id", metavar="BY", help="id, length, task, ending, or an attribute's name.")
@click.option("--reverse", "-r", is_flag=True, help="Put the largest first.")
@click.option(
    "--limit", "-n", type=click.IntRange(0), help=f"List this many; by default all, or {_ON_A_TERMINAL} on a terminal."
)
@click.option("--all", "everything", is_flag=True, help="List all, on a terminal too.")
@at_option
@selection_options
@json_option
def ls(
    path: str,
    at: str | None,
    sort: str,
    reverse: bool,
    limit: int | None,
    everything: bool,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """List episodes, filtered and sorted.

    Up to four short attributes get a column; --json has them all. Ties stay in order of id, and episodes that lack
    the sorted attribute come last.

    \b
    Examples:
      episodestore ls demos.zarr --sort length --reverse --limit 10
      episodestore ls demos.zarr --task "close jar" --where success=false
    """
    if everything and limit is not None:
        raise click.UsageError("--all has no limit; give --all or --limit")
    store = select(open_store(path, version=at), criteria)
    if limit is None and render.on_terminal() and not (everything or as_json):
        limit = _ON_A_TERMINAL
    order = _order_by_column if sort in _COLUMNS else _order_by_attr
    positions = order(store, sort, reverse)[:limit]
    rows = (episode_row(store[position]) for position in positions)
    if as_json:
        emit_json({"total": len(store), "episodes": list(rows)})
        return
    _print_rows(rows, len(positions), sort)
    if render.on_terminal():
        render.more(len(store) - len(positions), "--all lists them")


def _order_by_column(store: Store, name: str, reverse: bool) -> Array:
    ranks = episodes_or_segments(store).column(name)
    if name in ("task", "ending"):  # These are stored as positions in a list, and sorted by their text.
        texts = np.array(store.tasks if name == "task" else ENDINGS, object)
        rank_of_text = np.argsort(np.argsort(texts))
        ranks = rank_of_text[ranks]
    return np.argsort(-ranks if reverse else ranks, kind="stable")


def _order_by_attr(store: Store, name: str, reverse: bool) -> Array:
    keys = [sort_key(episode.attrs.get(name)) for episode in store]
    having = {position: key for position, key in enumerate(keys) if key}
    lacking = [position for position, key in enumerate(keys) if not key]
    if lacking and not having:
        problem = f"expected id, length, task, ending or an attribute, and no episode has one named {name!r}"
        raise click.BadParameter(problem, param_hint="--sort")
    in_order = sorted(having, key=lambda position: having[position], reverse=reverse)
    return np.array(in_order + lacking, np.int64)


def _print_rows(rows: Iterator[EpisodeRow], count: int, sort: str) -> None:
    """Print a page at a time. The first page decides the columns."""
    page = list(itertools.islice(rows, _PAGE))
    may_have_tasks = count > _PAGE or any(row.task for row in page)
    columns = ["length", "ending", "task"] if may_have_tasks else ["length", "ending"]
    attrs = _attr_columns(page, sort)

    def cells(row: EpisodeRow) -> list[Cell]:
        own = [str(getattr(row, column)) for column in columns]
        values = [brief.attribute(row.attrs.get(name, "-")) for name in attrs]
        return [Styled(str(row.id), "name"), *own, *values]

    render.table(["id", *columns, *attrs], map(cells, page), ">>=")
    while page := list(itertools.islice(rows, _PAGE)):
        render.table(None, map(cells, page), ">>=")


def _attr_columns(rows: list[EpisodeRow], sort: str) -> list[str]:
    """Choose the attributes that get a column: the sorted one, then short ones, first those that vary."""
    examples = _two_values_of_each_attr(rows)
    widest = {name: max(map(len, values)) for name, values in examples.items() if name not in _COLUMNS}
    names = [name for name in widest if name == sort or widest[name] <= _WIDEST_ATTR]
    names.sort(key=lambda name: (name != sort, -len(examples[name])))
    names = names[:_MOST_ATTRS]
    if not render.on_terminal():
        return names
    longest_task = max((len(row.task) for row in rows), default=0)
    room = render.width() - _FIRST_COLUMNS_WIDTH - min(_TASK_WIDTH, longest_task)
    ends = itertools.accumulate(render.GAP + max(len(name), widest[name]) for name in names)
    return [name for name, end in zip(names, ends) if end <= room or name == sort]


def _two_values_of_each_attr(rows: list[EpisodeRow]) -> dict[str, set[str]]:
    """Two are enough to tell whether it varies, and about how wide it is."""
    examples: dict[str, set[str]] = {}
    for row in rows:
        for name, value in row.attrs.items():
            values = examples.setdefault(name, set())
            if len(values) < 2:
                values.add(brief.attribute(value))
    return examples
