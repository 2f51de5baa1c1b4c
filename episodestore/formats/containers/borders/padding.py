"""Rows at the end of one episode or table that only pad it, as a mask, a length or their blankness tells."""

import bisect
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.ambiguity import question, setting
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import are_flags
from episodestore.formats.containers.columns import (
    BLOCK_BYTES,
    Columns,
    count,
    flat_values,
    is_blank,
    one_value_a_row,
    row_size,
    under,
)
from episodestore.formats.containers.missing_rows import MAX_FILLED_ROWS, first_rows
from episodestore.formats.source import Options
from episodestore.wording import listing

SETTINGS = {"padding": "the rows to leave out: those past the length or mask of this name, 'blank' or 'none'"}
_EVERY_ROW = setting("every row is a step", "padding", "none")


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
        return _filled_rows(columns, rows)
    statements = [*_masks(columns, rows), *_lengths(columns, attrs)]
    real = _stated_rows(options, statements, columns, rows)
    if real == rows:
        _check_filled(options, columns, rows, "padding")
    return real


def table_rows(options: Options, columns: Columns, rows: int) -> int:
    """Return how many of a flat table's first rows are steps. Raises if that is in doubt."""
    if "padding" in options.settings:
        return episode_rows(options, columns, {}, rows)
    real = _stated_rows(options, list(_masks(columns, rows)), columns, rows)
    if real == rows:
        _check_filled(options, columns, rows, "rows")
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
        if statement.is_sure or _filled_rows(columns, rows) == statement.rows:
            return statement.rows
        readings = [setting("the rows after those are padding", "padding", statement.name), _EVERY_ROW]
        raise question(options, f"it has {rows} rows, but its {statement.name} is {statement.rows}", readings)
    return rows


def _masks(columns: Columns, rows: int) -> Iterator[_Statement]:
    """Yield what each mask says that keeps the first rows, and no later ones."""
    for name, column in columns.items():
        is_inverted = names.is_padding_mask(name)
        if not (is_inverted or names.is_real_mask(name)) or under(name, "obs", "next_obs", "action"):
            continue
        if count(column) != rows or not one_value_a_row(column):
            continue
        flags = flat_values(column)
        is_real = flags == 0 if is_inverted else flags == 1
        real = int(np.count_nonzero(is_real))
        if not (real and are_flags(flags) and is_real[:real].all()):
            continue
        is_sure = is_inverted or names.is_validity(name)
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
    return "/" not in name and (name == "num_samples" or names.list_mark(name) == "lengths")


def rows_before_blanks(columns: Columns, rows: int) -> int:
    """Return the number of rows, of the first `rows`, before the stretch at the end that is blank in every column."""
    steps = [column for column in columns.values() if count(column) >= rows]
    block = max(1, BLOCK_BYTES // 16 // max(map(row_size, steps), default=1))

    def is_blank_from(row: int, length: int = block) -> bool:
        return all(is_blank(np.asarray(column[row : min(rows, row + length)])).all() for column in steps)

    if not rows or not is_blank_from(rows - 1, 1):
        return rows
    return bisect.bisect_left(range(rows), True, key=is_blank_from)


def _has_readings(columns: Columns) -> bool:
    """Say whether an observation is measured. Whole numbers, such as a grid's cell and a move, may well be 0."""
    return any(under(name, "obs") and column.dtype.kind == "f" for name, column in columns.items())


def _filled_rows(columns: Columns, rows: int) -> int:
    """Return the number of rows before the blank ones at the end. Raises if a vast table holds nothing."""
    steps = {name: column for name, column in columns.items() if not names.is_padding_mask(name)}
    filled = rows_before_blanks(steps, rows)
    if filled == 0 and rows > MAX_FILLED_ROWS:
        raise FormatError(f"it declares {rows:,} rows, but they hold nothing; get the file again")
    return filled


def _check_filled(options: Options, columns: Columns, rows: int, answer: Literal["rows", "padding"]) -> None:
    """Raise if the columns end in blank rows, as a buffer does that was saved before it was full.

    `answer` is the setting that the error offers.
    """
    if not _has_readings(columns) and rows <= MAX_FILLED_ROWS:
        return
    filled = _filled_rows(columns, rows)
    if not filled or rows - filled <= 1:
        return
    if answer == "rows":
        readings = [first_rows(filled), setting("they are steps too", "rows", rows)]
    else:
        readings = [setting("they are padding", "padding", "blank"), setting("they are steps too", "padding", "none")]
    if rows - filled > MAX_FILLED_ROWS:
        readings.pop()
    problem = f"the last {rows - filled:,} of its {rows:,} rows hold only zeros or NaN, as if never written"
    raise question(options, problem, readings)
