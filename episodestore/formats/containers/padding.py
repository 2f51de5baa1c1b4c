"""Rows at the end of one episode or table that only pad it, as a mask, a length or their blankness tells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import UsageError
from episodestore.formats.containers import mark_names, marks, unwritten
from episodestore.formats.containers.columns import Columns, count, under
from episodestore.formats.containers.questions import question, setting
from episodestore.formats.importing.source import Options
from episodestore.wording import listing

SETTINGS = {"padding": "the rows to leave out: those past the length or mask of this name, 'blank' or 'none'"}
EVERY_ROW = setting("every row is a step", "padding", "none")


class _Statement(NamedTuple):
    """What a mask or a length says of the number of real rows. A sure one can mean nothing else."""

    name: str
    rows: int
    is_sure: bool


def episode_rows(options: Options, columns: Columns, attrs: Attrs, rows: int) -> int:
    """Return how many of one episode's first rows are steps. Raises if that is in doubt."""
    answer = options.settings.get("padding")
    if answer == "none":
        return rows
    if answer == "blank":
        return unwritten.filled_rows(columns, rows)
    statements = [*_masks(columns, rows), *_lengths(columns, attrs)]
    real = _stated_rows(options, statements, columns, rows)
    if real == rows:
        unwritten.check_filled(options, columns, rows, "padding")
    return real


def table_rows(options: Options, columns: Columns, rows: int) -> int:
    """Return how many of a flat table's first rows are steps. Raises if that is in doubt."""
    if "padding" in options.settings:
        return episode_rows(options, columns, {}, rows)
    real = _stated_rows(options, list(_masks(columns, rows)), columns, rows)
    if real == rows:
        unwritten.check_filled(options, columns, rows, "rows")
    return real


def _stated_rows(options: Options, statements: list[_Statement], columns: Columns, rows: int) -> int:
    answer = options.settings.get("padding")
    if answer is not None:
        by_name = {statement.name: statement.rows for statement in statements}
        if answer not in by_name:
            raise UsageError(f"padding must be one of {listing([*by_name, 'blank', 'none'])}, got {answer!r}")
        return min(rows, by_name[answer])
    for statement in statements:
        if statement.rows >= rows:
            continue
        if statement.is_sure or unwritten.filled_rows(columns, rows) == statement.rows:
            return statement.rows
        readings = [setting("the rows after those are padding", "padding", statement.name), EVERY_ROW]
        raise question(options, f"it has {rows} rows, but its {statement.name} is {statement.rows}", readings)
    return rows


def _masks(columns: Columns, rows: int) -> Iterator[_Statement]:
    """Yield what each mask says that keeps the first rows, and no later ones."""
    for name, column in columns.items():
        is_inverted = mark_names.is_padding_mask(name)
        if not (is_inverted or mark_names.is_real_mask(name)) or under(name, "obs", "next_obs", "action"):
            continue
        if count(column) != rows or not marks.one_value_a_row(column):
            continue
        flags = np.asarray(column[:]).reshape(-1)
        is_real = flags == 0 if is_inverted else flags == 1
        real = int(np.count_nonzero(is_real))
        if not (real and marks.are_flags(flags) and is_real[:real].all()):
            continue
        is_sure = is_inverted or mark_names.is_validity(name)
        if is_sure or real != rows - 1:  # A `mask` that is 0 on the last row alone means "not done".
            yield _Statement(name=name, rows=real, is_sure=is_sure)


def _lengths(columns: Columns, attrs: Attrs) -> Iterator[_Statement]:
    """Yield what each whole number says that is named as the episode's length."""
    numbers = {name: value for name, value in attrs.items() if _is_length(name)}
    for name, column in columns.items():
        if column.shape in ((), (1,)) and _is_length(name):
            numbers[name] = np.asarray(column[...]).item()
    for name, number in numbers.items():
        if isinstance(number, int) and number >= 0:
            yield _Statement(name=name, rows=number, is_sure=False)


def _is_length(name: str) -> bool:
    return "/" not in name and (name == "num_samples" or mark_names.list_mark(name) == "lengths")
