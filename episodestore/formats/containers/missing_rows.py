"""Rows that a file declares and nobody wrote. HDF5 and Zarr read them as a fill value, but they are not data."""

import math
from collections.abc import Sequence

from episodestore.errors import FormatError
from episodestore.formats.containers.ambiguity import Reading, choice, question, setting, whole_number
from episodestore.formats.source import Options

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


def rows_in_chunks(shape: Sequence[int], chunk: Sequence[int], chunks: int) -> int:
    """Return how many of an array's rows this many chunks have room for."""
    chunks_across = math.prod(math.ceil(edge / size) for edge, size in zip(shape[1:], chunk[1:]))
    if not chunks_across:
        return shape[0]
    return min(shape[0], chunks // chunks_across * chunk[0])
