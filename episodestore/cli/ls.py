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
from episodestore.inspect.columns import OWN_COLUMNS, Columns
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.scoring import scores_of
from episodestore.inspect.summary import EpisodeRow, episode_row
from episodestore.opening import open as open_store
from episodestore.store.store import episodes_or_segments

_ON_A_TERMINAL = 50
#: Rows that are laid out together, so that `| head` need not wait for a million.
_PAGE = 5000
_MOST_ATTRS = 4
_WIDEST_ATTR = 24
#: The room that attributes leave on a terminal: for the id, length and ending, and at most for the task.
_FIRST_COLUMNS_WIDTH = 26
_TASK_WIDTH = 40

_Scores = dict[str, float | None]


@click.command()
@store_argument
@click.option("--sort", default="id", metavar="BY", help="id, length, task, ending, an attribute or a score.")
@click.option("--scores", "all_scores", is_flag=True, help="Give every score a column. This decodes all frames.")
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
    all_scores: bool,
    reverse: bool,
    limit: int | None,
    everything: bool,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """List episodes, filtered and sorted.

    Up to four short attributes get a column; --json has them all. Ties stay in order of id, and episodes that lack
    the sorted value come last.

    A score that is sorted or filtered by gets a column too. The scores are idle_start, idle_end, idle_seconds, jerk,
    length_ratio, dropped_frames, frozen_frames and distance.

    \b
    Examples:
      episodestore ls demos.zarr --sort length --reverse --limit 10
      episodestore ls demos.zarr --task "close jar" --where success=false
      episodestore ls demos.zarr --sort jerk --reverse --where "steps>50"
    """
    if everything and limit is not None:
        raise click.UsageError("--all has no limit; give --all or --limit")
    store = select(open_store(path, version=at), criteria)
    if limit is None and render.on_terminal() and not (everything or as_json):
        limit = _ON_A_TERMINAL
    columns = Columns(episodes_or_segments(store))
    _check_sort(columns, sort)
    positions = np.argsort(columns.ranks(sort, reverse=reverse), kind="stable")[:limit]
    named = [columns.full_name(name) for name in (sort, *(condition.name for condition in criteria.where))]
    names = [name for name in SCORES if all_scores or f"scores.{name}" in named]
    scores = _listed_scores(columns, names, positions)
    rows = (episode_row(store[position]) for position in positions)
    if as_json:
        episodes = [vars(row) | ({"scores": own} if own else {}) for row, own in zip(rows, scores)]
        emit_json({"total": len(store), "episodes": episodes})
        return
    _print_rows(zip(rows, scores), len(positions), sort.removeprefix("attrs."), names)
    if render.on_terminal():
        render.more(len(store) - len(positions), "--all lists them")


def _check_sort(columns: Columns, name: str) -> None:
    source, _, attribute = columns.full_name(name).partition(".")
    if source == "attrs" and len(columns.episodes) and attribute not in columns.store_attr_names:
        problem = f"expected id, length, task, ending, a score or an attribute, and no episode has one named {name!r}"
        raise click.BadParameter(problem, param_hint="--sort")


def _listed_scores(columns: Columns, names: list[str], positions: Array) -> Iterator[_Scores]:
    """Yield the scores of the episodes at these positions. Only the sorted score is worked out for the others."""
    listed = np.sort(positions)
    values = {name: known[listed] for name, known in columns.computed.items()}
    missing = [name for name in names if name not in values]
    if missing:
        values |= scores_of(columns.episodes.subset(listed), missing)
    for at in listed.searchsorted(positions).tolist():
        yield {name: None if np.isnan(values[name][at]) else float(values[name][at]) for name in names}


def _print_rows(rows: Iterator[tuple[EpisodeRow, _Scores]], count: int, sort: str, scores: list[str]) -> None:
    """Print a page at a time. The first page decides the columns."""
    page = list(itertools.islice(rows, _PAGE))
    may_have_tasks = count > _PAGE or any(row.task for row, _ in page)
    columns = ["ending", "task"] if may_have_tasks else ["ending"]
    attrs = _attr_columns([row for row, _ in page], sort, taken=sum(render.GAP + len(name) for name in scores))
    align = ">>" + ">" * len(scores) + "="

    def cells(row: EpisodeRow, own_scores: _Scores) -> list[Cell]:
        own = [str(getattr(row, column)) for column in columns]
        values = [brief.attribute(row.attrs.get(name, "-")) for name in attrs]
        scored = itertools.starmap(_score_cell, own_scores.items())
        return [Styled(str(row.id), "name"), str(row.length), *scored, *own, *values]

    render.table(["id", "length", *scores, *columns, *attrs], itertools.starmap(cells, page), align)
    while page := list(itertools.islice(rows, _PAGE)):
        render.table(None, itertools.starmap(cells, page), align)


def _score_cell(name: str, value: float | None) -> Cell:
    if value is None:
        return "-"
    text = f"{value:.0f}" if value.is_integer() else f"{value:.2f}"
    return Styled(text, "warning") if SCORES[name].is_suspect(np.array(value)) else text


def _attr_columns(rows: list[EpisodeRow], sort: str, taken: int) -> list[str]:
    """Choose the attributes that get a column: the sorted one, then short ones, first those that vary."""
    examples = _two_values_of_each_attr(rows)
    widest = {name: max(map(len, values)) for name, values in examples.items() if name not in OWN_COLUMNS}
    names = [name for name in widest if name == sort or widest[name] <= _WIDEST_ATTR]
    names.sort(key=lambda name: (name != sort, -len(examples[name])))
    names = names[:_MOST_ATTRS]
    if not render.on_terminal():
        return names
    longest_task = max((len(row.task) for row in rows), default=0)
    room = render.width() - taken - _FIRST_COLUMNS_WIDTH - min(_TASK_WIDTH, longest_task)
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
