"""The `ls` command."""

import itertools
import json
from typing import Any

import click
import numpy as np

from episodestore.aliases import Array
from episodestore.cli import render
from episodestore.cli.common import Selection, emit_json, json_option, select, selection, store_argument
from episodestore.cli.render import Cell, Styled
from episodestore.inspect.summary import episode_row
from episodestore.opening import open as open_store
from episodestore.storage import table
from episodestore.store.store import Store

_ON_A_TERMINAL = 50
_MOST_ATTRS = 4
_PAGE = 5000  # Rows that are laid out together, so that `| head` need not wait for a million.


@click.command()
@store_argument
@click.option("--sort", default="id", metavar="BY", help="id, length, task, ending, or an attribute's name.")
@click.option("--reverse", "-r", is_flag=True, help="Put the largest first.")
@click.option(
    "--limit", "-n", type=click.IntRange(0), help=f"List this many; by default all, or {_ON_A_TERMINAL} on a terminal."
)
@click.option("--all", "everything", is_flag=True, help="List all, on a terminal too.")
@selection
@json_option
def ls(
    path: str, sort: str, reverse: bool, limit: int | None, everything: bool, chosen: Selection, as_json: bool
) -> None:
    """List episodes, filtered and sorted.

    \b
    Examples:
      episodestore ls demos.zarr --sort length --reverse --limit 10
      episodestore ls demos.zarr --task "close jar" --where success=false
    """
    if everything and limit is not None:
        raise click.UsageError("--all has no limit; give --all or --limit")
    store = select(open_store(path), chosen)
    if limit is None and render.on_terminal() and not (everything or as_json):
        limit = _ON_A_TERMINAL
    positions = _order(store, sort, reverse)[:limit]
    rows = (vars(episode_row(store[position])) for position in positions)
    if as_json:
        return emit_json({"total": len(store), "episodes": list(rows)})
    page = list(itertools.islice(rows, _PAGE))
    fixed = ["id", "length", "ending", *["task"] * (len(positions) > _PAGE or any(row["task"] for row in page))]
    names = _attr_names(page, sort)
    render.table([*fixed, *names], (_cells(row, fixed, names) for row in page), ">>=")
    while page := list(itertools.islice(rows, _PAGE)):
        render.table(None, (_cells(row, fixed, names) for row in page), ">>=")
    if render.on_terminal():
        render.more(len(store) - len(positions), "--all lists them")


def _cells(row: dict[str, Any], fixed: list[str], names: list[str]) -> list[Cell]:
    attrs = (render.brief(row["attrs"].get(name, "-")) for name in names)
    return [Styled(str(row["id"]), "name"), *(str(row[column]) for column in fixed[1:]), *attrs]


def _order(store: Store, by: str, reverse: bool) -> Array:
    """Return positions. Ties stay in order of id, and episodes without the attribute come last."""
    if by in ("id", "length"):
        ranks = store.episodes[by]
    elif by in ("task", "ending"):
        names = store.tasks if by == "task" else table.ENDINGS
        ranks = np.argsort(np.argsort(np.array(names, object)))[store._records[:, table.COLUMNS.index(by)]]
    else:
        keys = [_sort_key(episode.attrs.get(by)) for episode in store]
        if keys and not any(keys):
            problem = f"expected id, length, task, ending or an attribute, and no episode has one named {by!r}"
            raise click.BadParameter(problem, param_hint="--sort")
        known = sorted((at for at, key in enumerate(keys) if key), key=keys.__getitem__, reverse=reverse)
        return np.array(known + [at for at, key in enumerate(keys) if not key], np.int64)
    return np.argsort(-ranks if reverse else ranks, kind="stable")


def _sort_key(value: Any) -> tuple[Any, ...]:
    """Numbers come before text. A missing value, or NaN, gives the empty key."""
    if value is None or value != value:
        return ()
    return (0, value) if isinstance(value, int | float) else (1, value if isinstance(value, str) else json.dumps(value))


def _attr_names(rows: list[dict[str, Any]], sort: str) -> list[str]:
    """Choose the attributes that get a column: the sorted one, then short ones, first those that vary."""
    seen: dict[str, set[str]] = {}
    for row in rows:
        for name, value in row["attrs"].items():
            if len(values := seen.setdefault(name, set())) < 2:
                values.add(render.brief(value))
    others = [name for name in seen if name not in ("id", "length", "ending", "task")]
    short = [name for name in others if name == sort or max(map(len, seen[name])) <= 24]
    names = sorted(short, key=lambda name: (name != sort, -len(seen[name])))[:_MOST_ATTRS]
    room = render.width() - 26 - min(40, max((len(row["task"]) for row in rows), default=0))
    ends = itertools.accumulate(2 + max(map(len, (name, *seen[name]))) for name in names)
    return [name for name, end in zip(names, ends) if end <= room or name == sort or not render.on_terminal()]
