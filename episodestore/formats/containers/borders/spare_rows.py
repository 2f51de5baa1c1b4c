"""Rewards and end flags that have a row for each observation, and so one more than there are actions."""

import numpy as np

from episodestore.formats.containers.ambiguity import choice, each_value, question
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.columns import Column, Columns, Span, count, count_steps, one_value_a_row, under
from episodestore.formats.source import Options

SETTINGS = {"spare_row": "for rewards or end flags with one more row than the actions: 'first' or 'last' is no step's"}
_MEANINGS = {
    "first": "its first row is from the reset, and each other row is what an action led to",
    "last": "each row goes with the action in that row, and its last row is a filler",
}


def first_row(options: Options, name: str) -> int:
    """Return the row of this array that goes with an episode's first action. Raises unless the user has said."""
    answer = choice(options, "spare_row", tuple(_MEANINGS))
    if answer is None:
        raise question(options, f"{name!r} has one more row than the actions", each_value("spare_row", _MEANINGS))
    return 1 if answer == "first" else 0


def trimmed(options: Options, columns: Columns) -> dict[str, Column]:
    """Return the rewards and end flags that have one row too many without it. Raises if it matters which."""
    rows = count_steps(columns)
    longer = {name: column for name, column in columns.items() if count(column) == rows + 1 and rows}
    found: dict[str, Column] = {}
    for name, column in longer.items():
        if under(name, "reward"):
            start = first_row(options, name)
            found[name] = Span(column, start, start + rows)
    are_marks = any(under(name, "obs") for name in longer)  # `by_row` reads flags that go with observations.
    for name, column in longer.items():
        is_flag = names.row_mark(name) == "last_flags" and one_value_a_row(column) and column.dtype.kind in "biuf"
        if not is_flag or under(name, "obs") or name in options.split_on:
            continue
        flags = np.array(column[:])
        if "spare_row" not in options.settings and (are_marks or not flags[1:-1].any()):
            continue
        start = first_row(options, name)
        if start == 0:  # A flag beside the final observation still tells how the episode ended.
            flags[-2] = np.maximum(flags[-2], flags[-1])
        found[name] = flags[start : start + rows]
    return found
