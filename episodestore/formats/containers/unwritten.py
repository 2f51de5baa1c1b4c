"""Rows that a file declares and nobody wrote. HDF5 and Zarr read them as a fill value, but they are not data."""

import bisect
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from episodestore.errors import FormatError
from episodestore.formats.containers import mark_names
from episodestore.formats.containers.columns import BLOCK_BYTES, Span, count, is_blank, row_size, under
from episodestore.formats.containers.questions import Reading, choice, question, setting, whole_number
from episodestore.formats.importing.source import Options

#: No setting makes data of more unwritten rows than this.
MAX_FILLED_ROWS = 10_000_000
SETTINGS = {"missing_chunks": "'fill' reads the parts of an array that were never written as its fill value"}


def may_fill(options: Options) -> bool:
    return choice(options, "missing_chunks", ("fill",)) is not None


def check_written(options: Options, name: str, declared: int, written: int, usable: int = 0) -> None:
    """Raise unless an array's unwritten rows are asked for, or left out. `usable` first rows could be imported."""
    wanted = whole_number(options, "rows")
    if written >= declared or (wanted is not None and wanted <= written):
        return
    is_fillable = (declared if wanted is None else wanted) - written <= MAX_FILLED_ROWS
    if is_fillable and may_fill(options):
        return
    problem = f"{name!r} declares {declared:,} rows, but only {written:,} were written"
    readings = [first_rows(usable)] if usable else []
    if is_fillable:
        readings.append(setting("the others are meant to hold its fill value", "missing_chunks", "fill"))
    if not readings:
        raise FormatError(f"{problem}; get the file again (at most {MAX_FILLED_ROWS:,} rows can be filled in)")
    raise question(options, problem, readings)


def first_rows(rows: int) -> Reading:
    return setting(f"only the first {rows:,} rows are data", "rows", rows)


def cut_to(columns: Mapping[str, Any], declared: int, rows: int) -> dict[str, Any]:
    """Return the columns with only the first `rows` of `declared` steps."""
    cut = dict(columns)
    for name, column in columns.items():
        if rows < declared and count(column) in (declared, declared + 1):
            cut[name] = Span(column, 0, rows + count(column) - declared)
    return cut


def rows_before_blanks(columns: Mapping[str, Any], rows: int) -> int:
    """Return the number of rows, of the first `rows`, before the stretch at the end that is blank in every column."""
    steps = [column for column in columns.values() if count(column) >= rows]
    block = max(1, BLOCK_BYTES // 16 // max(map(row_size, steps), default=1))

    def is_blank_from(row: int, length: int = block) -> bool:
        return all(is_blank(np.asarray(column[row : min(rows, row + length)])).all() for column in steps)

    if not rows or not is_blank_from(rows - 1, 1):
        return rows
    return bisect.bisect_left(range(rows), True, key=is_blank_from)


def _has_readings(columns: Mapping[str, Any]) -> bool:
    """Say whether an observation is measured. Whole numbers, such as a grid's cell and a move, may well be 0."""
    return any(under(name, "obs") and column.dtype.kind == "f" for name, column in columns.items())


def filled_rows(columns: Mapping[str, Any], rows: int) -> int:
    """Return the number of rows before the blank ones at the end. Raises if a vast table holds nothing."""
    steps = {name: column for name, column in columns.items() if not mark_names.is_padding_mask(name)}
    filled = rows_before_blanks(steps, rows)
    if filled == 0 and rows > MAX_FILLED_ROWS:
        raise FormatError(f"it declares {rows:,} rows, but they hold nothing; get the file again")
    return filled


def check_filled(options: Options, columns: Mapping[str, Any], rows: int, answer: Literal["rows", "padding"]) -> None:
    """Raise if the columns end in blank rows, as a buffer does that was saved before it was full.

    `answer` is the setting that the error offers.
    """
    if not _has_readings(columns) and rows <= MAX_FILLED_ROWS:
        return
    filled = filled_rows(columns, rows)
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
