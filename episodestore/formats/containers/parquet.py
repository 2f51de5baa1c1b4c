"""A parquet file, read a stretch of rows at a time, and its columns to and from NumPy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.extras import require

ArrowArray = Any  # pyarrow.Array
ArrowBatch = Any  # pyarrow.RecordBatch
ArrowType = Any  # pyarrow.DataType

_BUFFER_BYTES = 1 << 16
_ROWS_AT_ONCE = 1024


class _Cursor:
    """Reads one column of one row group forwards. `start` is the row of the file at which its batch begins."""

    def __init__(self, group: int, start: int, batches: Iterator[ArrowBatch], name: str) -> None:
        self.group = group
        self.start = start
        self._batches = batches
        self._name = name
        self._batch: ArrowArray = ()

    def read(self, start: int, stop: int) -> ArrowArray:
        """Return the rows from `start` on, up to `stop` or the end of their batch."""
        while self.start + len(self._batch) <= start:
            following = next(self._batches).column(self._name)
            self.start += len(self._batch)
            self._batch = following
        return self._batch[start - self.start : stop - self.start]


class Parquet:
    """Keeps its place in each column, so reading stretches in order costs one pass and little memory.

    `types` has each column's type; for an extension type, the one that it is stored as.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        parquet = require("pyarrow.parquet", "arrow")
        try:
            self._file = parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except (ValueError, OSError) as error:
            cause = error if path.exists() else "it is missing"
            raise ValueError(f"{path} cannot be read ({cause}); download it again") from error
        self.types: dict[str, ArrowType] = {
            field.name: getattr(field.type, "storage_type", field.type) for field in self._file.schema_arrow
        }
        sizes = [self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        self._group_starts = np.cumsum([0, *sizes])
        self._cursors: dict[str, _Cursor] = {}

    def __len__(self) -> int:
        return int(self._group_starts[-1])

    def close(self) -> None:
        self._file.close()

    def column(self, name: str, rows: range) -> ArrowArray:
        """Return some rows of a column as one array."""
        return require("pyarrow", "arrow").concat_arrays(list(self.pieces(name, rows, _ROWS_AT_ONCE)))

    def pieces(self, name: str, rows: range, size: int) -> Iterator[ArrowArray]:
        """Yield some rows of a column as arrays of at most `size`."""
        row = rows.start
        while row < rows.stop:
            cursor = self._take_cursor(name, row, size)
            piece = cursor.read(row, rows.stop)
            self._cursors[name] = cursor  # One that met damage is not put back.
            row += len(piece)
            yield piece

    def _take_cursor(self, name: str, row: int, size: int) -> _Cursor:
        """Return the column's cursor if it can reach this row, and else a new one."""
        group = int(self._group_starts.searchsorted(row, side="right")) - 1
        cursor = self._cursors.pop(name, None)
        if cursor is not None and cursor.group == group and cursor.start <= row:
            return cursor
        batches = self._file.iter_batches(size, [group], [name], use_threads=False)
        return _Cursor(group=group, start=int(self._group_starts[group]), batches=batches, name=name)


def to_numbers(column: ArrowArray) -> Array | None:
    """Return a column of numbers, or of lists of them to any depth, as one array; None for any other type.

    A missing float is NaN. Raise ValueError for any other gap, and for lists of unequal lengths.
    """
    types = require("pyarrow.types", "arrow")
    shape = [len(column)]
    is_regular = True
    entries: ArrowArray = getattr(column, "storage", column)
    while hasattr(entries, "value_lengths"):  # Every kind of list has it.
        lengths = entries.value_lengths().fill_null(-1).to_numpy()
        longest = int(lengths.max(initial=0))
        is_regular = is_regular and bool((lengths == longest).all())
        shape.append(longest)
        entries = entries.flatten()
    is_float = types.is_floating(entries.type)
    if not (is_float or types.is_integer(entries.type) or types.is_boolean(entries.type)):
        return None
    if not is_regular or (entries.null_count and not is_float):
        raise ValueError("has missing values, or lists of different lengths")
    numbers: Array = entries.to_numpy(zero_copy_only=False).reshape(shape)
    return numbers


def from_numbers(values: Array) -> ArrowArray:
    """Return an array as a column: numbers, lists of a fixed size, or lists of lists."""
    arrow = require("pyarrow", "arrow")
    column = arrow.array(values.reshape(-1))
    if values.ndim == 2:
        return arrow.FixedSizeListArray.from_arrays(column, values.shape[1])
    for length in reversed(values.shape[1:]):
        offsets = np.arange(0, len(column) + 1, length, dtype=np.int32)
        column = arrow.ListArray.from_arrays(offsets, column)
    return column
