"""A parquet file, read a stretch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.extras import require


class Parquet:
    """Keeps its place in each column, so reading stretches in order costs one pass and little memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = require("pyarrow.parquet", "arrow").ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        except (ValueError, OSError) as error:
            cause = error if path.exists() else "it is missing"
            raise ValueError(f"{path} cannot be read ({cause}); download it again") from error
        self.types = {field.name: _storage(field.type) for field in self._file.schema_arrow}
        sizes = [self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self._places: dict[str, tuple[Iterator[Any], int, Any]] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def close(self) -> None:
        self._file.close()

    def column(self, name: str, rows: range) -> Any:
        """Return some rows of a column as one Arrow array."""
        return require("pyarrow", "arrow").concat_arrays(list(self.pieces(name, rows, 1024)))

    def pieces(self, name: str, rows: range, size: int) -> Iterator[Any]:
        """Yield some rows of a column as Arrow arrays of at most `size`."""
        row = rows.start
        while row < rows.stop:
            group = int(np.searchsorted(self._starts, row, side="right")) - 1
            batches, start, piece = self._places.pop(name, (iter(()), len(self), ()))
            if start > row or start + len(piece) <= self._starts[group]:
                batches = self._file.iter_batches(size, [group], [name], use_threads=False)
                start, piece = int(self._starts[group]), ()
            while start + len(piece) <= row:
                start, piece = start + len(piece), next(batches).column(name)
            self._places[name] = batches, start, piece
            part = piece[row - start : rows.stop - start]
            row += len(part)
            yield part


def _storage(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def to_numbers(column: Any) -> Array | None:
    """Return a column of numbers, or of lists of them to any depth, as one array; None for any other type.

    A missing float is NaN. Raise ValueError for any other gap, and for lists of unequal lengths.
    """
    types, shape = require("pyarrow.types", "arrow"), [len(column)]
    column = getattr(column, "storage", column)
    regular = True
    while hasattr(column, "value_lengths"):
        lengths = column.value_lengths().fill_null(-1).to_numpy()
        regular = regular and (not len(lengths) or 0 <= lengths.min() == lengths.max())
        shape.append(int(lengths.max(initial=0)))
        column = column.flatten()
    if not any(test(column.type) for test in (types.is_floating, types.is_integer, types.is_boolean)):
        return None
    if not regular or (column.null_count and not types.is_floating(column.type)):
        raise ValueError("has missing values, or lists of different lengths")
    numbers: Array = column.to_numpy(zero_copy_only=False).reshape(shape)
    return numbers


def from_numbers(values: Array) -> Any:
    """Return an array as an Arrow column: numbers, lists of a fixed size, or lists of lists."""
    arrow = require("pyarrow", "arrow")
    column = arrow.array(values.reshape(-1))
    if values.ndim == 2:
        return arrow.FixedSizeListArray.from_arrays(column, values.shape[1])
    for edge in reversed(values.shape[1:]):
        column = arrow.ListArray.from_arrays(np.arange(0, len(column) + 1, edge, dtype=np.int32), column)
    return column
