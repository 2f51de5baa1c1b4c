"""Rows that were shuffled, or that several environments wrote in turn, put in the order of their episodes."""

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.ambiguity import choice, question, setting
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import are_whole, likely_row_kinds
from episodestore.formats.containers.borders.by_row import RowMarks
from episodestore.formats.containers.columns import Columns, count, count_steps, flat_values, one_value_a_row, under
from episodestore.formats.source import Options

SETTINGS = {"order": "'episode' sorts the rows by their episode's number and their step, and 'file' leaves them"}
_BY_EPISODE = setting("rows with the same number are one episode, to be sorted", "order", "episode")
_AS_IN_FILE = setting("the rows are in order, and an episode starts wherever the number changes", "order", "file")


def row_order(options: Options, columns: Columns) -> Array | None:
    """Return the rows in the order of their episodes and steps, or None to leave them. Raises if in doubt."""
    answer = choice(options, "order", ("episode", "file"))
    if answer == "file" or (answer is None and (options.split_on or "marks" in options.settings)):
        return None
    rows = count_steps(columns)
    if any(count(column) > rows for name, column in columns.items() if under(name, "obs")):
        return None  # Only their places tell whose the final observations are.
    ids = {name: values for name, values in _named(columns, rows, "ids").items() if _are_ids(values)}
    if not ids:
        return None
    numbers = [np.unique(values, return_inverse=True)[1] for values in ids.values()]
    episodes = np.unique(np.stack(numbers, axis=1), axis=0, return_inverse=True)[1].reshape(-1)
    counters = [values for values in _named(columns, rows, "steps").values() if values.dtype.kind in "iuf"]
    if answer:
        orders = (np.lexsort((steps, episodes)) for steps in counters)
        rising = (order for order, steps in zip(orders, counters) if (_strides(episodes, steps, order) > 0).all())
        return next(rising, np.argsort(episodes, kind="stable"))

    return _shown_order(options, columns, ids, episodes, counters)


def _shown_order(
    options: Options, columns: Columns, ids: dict[str, Array], episodes: Array, counters: list[Array]
) -> Array | None:
    """Return the order that the table itself shows. `episodes` numbers the combinations of `ids` from 0."""
    rows = len(episodes)
    starts = np.flatnonzero(np.diff(episodes)) + 1
    is_scattered = len(starts) > episodes.max()
    in_file = [_strides(episodes, steps, np.arange(rows)) for steps in counters]
    if not is_scattered and any((strides > 0).all() for strides in in_file):
        return None
    for steps, strides in zip(counters, in_file):
        order = np.lexsort((steps, episodes))
        if not (_strides(episodes, steps, order) == 1).all():
            continue
        if is_scattered or (strides > 0).any():
            return order
        raise question(options, "each episode's steps count down", [_BY_EPISODE, _AS_IN_FILE])
    if not is_scattered or _are_borders(columns, rows, starts, counters):
        return None
    name = next(iter(ids))
    readings = [_BY_EPISODE, _AS_IN_FILE]
    if "steps" in likely_row_kinds(ids[name]):
        readings.append(RowMarks(options, columns, rows).by_row(name, "steps").reading())
    raise question(options, f"rows with the same {name!r} do not lie together", readings)


def in_order(columns: Columns, order: Array) -> Columns:
    """Return the columns with their rows in this order. They are read whole."""
    by_row = [name for name, column in columns.items() if count(column) == len(order)]
    return {**columns, **{name: np.asarray(columns[name][:])[order] for name in by_row}}


def _named(columns: Columns, rows: int, kind: names.RowMark) -> dict[str, Array]:
    """Return the arrays with one value for each row that are named as this kind of mark."""
    return {
        name: flat_values(column)
        for name, column in columns.items()
        if names.row_mark(name) == kind and count(column) == rows and one_value_a_row(column)
    }


def _are_ids(values: Array) -> bool:
    """A `seq` or a `path` with a new value on most rows is a message's or a picture's."""
    is_text = values.dtype.kind in "OSUT" and all(isinstance(value, str | bytes) for value in values)
    return (is_text or are_whole(values)) and 0 < len(np.unique(values)) <= len(values) * 3 // 4


def _strides(episodes: Array, steps: Array, order: Array) -> Array:
    """Return how far a counter moves from row to row within episodes, with the rows in this order."""
    return np.asarray(np.diff(steps[order].astype(np.float64))[np.diff(episodes[order]) == 0])


def _are_borders(columns: Columns, rows: int, starts: Array, counters: list[Array]) -> bool:
    """Say whether something else shows an episode to start on each of these rows, as in two runs end to end."""
    is_shown = np.zeros(len(starts), bool)
    for steps in counters:
        is_shown |= (steps[starts] < steps[starts - 1]) | (steps[starts] == steps.min())
    for flags in _named(columns, rows, "last_flags").values():
        is_shown |= flags[starts - 1] == 1
    for flags in _named(columns, rows, "first_flags").values():
        is_shown |= flags[starts] == 1
    return bool(is_shown.all())
