"""Named columns. A column is anything with `shape`, `dtype` and slices of its first axis."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.formats.importing.source import Ending, fingerprint

BLOCK_BYTES = 4 << 20
_SMALL_ROW = 4096
_MAX_CHUNK_BYTES = 64 << 20
_ALIASES = {
    **dict.fromkeys(("obs", "observation", "observations"), "obs"),
    **dict.fromkeys(("next_observation", "next_observations", "obs_next", "observations_next"), "next_obs"),
    **dict.fromkeys(("next_obs", "obs2", "new_obs", "new_observations"), "next_obs"),
    **dict.fromkeys(("action", "actions", "acts", "act"), "action"),
    **dict.fromkeys(("reward", "rewards", "rews", "rew"), "reward"),
}
#: The letters of textbooks. One alone may be anything, so they count only where `s` and `a` are both there.
_LETTERS = {"s": "obs", "a": "action", "r": "reward", "s2": "next_obs", "s_next": "next_obs", "next_s": "next_obs"}


class Column(Protocol):
    """An array that is read by slices: NumPy's, h5py's, Zarr's, or a view of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Dtype: ...

    def __getitem__(self, index: Any, /) -> Array: ...


Columns = Mapping[str, Column]


def standard(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns with the usual spellings changed to obs, next_obs, action and reward."""
    tops = {top: top for top in (name.partition("/")[0] for name in columns)}
    aliases = _ALIASES | _LETTERS if {"s", "a"} <= tops.keys() else _ALIASES
    for top in tops:
        usual = aliases.get(top.lower())
        if usual and usual not in tops.values():
            tops[top] = usual
    parts = {name: name.partition("/") for name in columns}
    return {tops[top] + slash + rest: columns[name] for name, (top, slash, rest) in parts.items()}


def under(name: str, *groups: str) -> bool:
    return name.partition("/")[0] in groups


def row_size(column: Any) -> int:
    """Return a row's bytes; a row of unknown size counts as a compressed picture."""
    item = 1 << 16 if column.dtype.kind == "O" else column.dtype.itemsize
    return max(1, int(math.prod(column.shape[1:]) * item))


def count(column: Any) -> int:
    """Return the number of rows, or -1 for a single value."""
    return int(column.shape[0]) if column.shape else -1


def plain(value: Any) -> Any:
    """Return metadata as JSON's types."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="backslashreplace").decode()  # h5py gives bad bytes as lone surrogates.


def is_blank(rows: Array, leading: int = 1) -> Array:
    """Say for each index of the leading axes whether it holds only zeros, NaN or empty text."""
    is_numbers = rows.dtype.kind in "biufc"
    blank = (rows == 0) | (rows != rows) if is_numbers else np.vectorize(_is_empty, otypes=[bool])(rows)
    return np.asarray(blank.all(axis=tuple(range(leading, rows.ndim))))


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | bytes | np.ndarray) and len(value) == 0)


def ending(terminated: Any, truncated: Any) -> Ending:
    return "terminated" if np.any(terminated) else "truncated" if np.any(truncated) else None


class Span:
    """Some of a column's rows, unread."""

    def __init__(self, column: Any, start: int, stop: int) -> None:
        self.column, self.start = column, start
        self.shape, self.dtype = (stop - start, *column.shape[1:]), column.dtype

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Array:
        rows, *others = index if isinstance(index, tuple) else [index]
        start, stop, _ = rows.indices(self.shape[0])
        shifted = slice(self.start + start, self.start + stop)
        return np.asarray(self.column[(shifted, *others) if others else shifted])


class Buffered:
    """A column that reads ahead, and in whole chunks, so that none is decompressed over and over."""

    def __init__(self, column: Any) -> None:
        self.column, self.shape, self.dtype = column, column.shape, column.dtype
        self.start, self.rows = 0, np.empty(0)
        size = row_size(column)
        chunks = getattr(column, "chunks", None) or [1]
        # One chunk is unpacked whole at every read, so holding a few costs no more, however large they are.
        most = max(_MAX_CHUNK_BYTES, 4 * math.prod(chunks) * column.dtype.itemsize)
        self.chunk = chunks[0] if chunks[0] * size <= most else 1
        self.ahead = (1 << 20) // size if size <= _SMALL_ROW else 0

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        if start >= stop:
            return np.asarray(self.column[start:stop])
        if start < self.start or stop > self.start + len(self.rows):
            self.rows = np.empty(0)
            self.start, end = start - start % self.chunk, max(stop, start + self.ahead)
            try:
                self.rows = np.asarray(self.column[self.start : end + -end % self.chunk])
            except Exception:  # Damage further on belongs to another episode.
                self.start, self.rows = start, np.asarray(self.column[start:stop])
        return self.rows[start - self.start : stop - self.start]


def digest(columns: Mapping[str, Any]) -> str:
    """Return an episode's identity: its columns, and of a camera the first and last frame."""
    parts = []
    for name in sorted(name for name in columns if not under(name, "next_obs")):
        column = columns[name]
        with contextlib.suppress(Exception):  # Reading the episode will name the damage.
            rows, small = count(column), row_size(column) <= _SMALL_ROW
            for span in [slice(BLOCK_BYTES // row_size(column))] if small else [slice(1), slice(rows - 1, rows)]:
                values = np.asarray(column[span])
                parts.append(fingerprint(name, column.shape, *(values.flat if values.dtype == object else [values])))
    return fingerprint(*parts)


def breaks(now: Any, then: Any) -> Iterator[int]:
    """Yield each step t whose next observation `then[t]` is not `now[t + 1]`."""
    last, block = count(then) - 1, max(1, BLOCK_BYTES // row_size(now))
    for start in range(0, last, block):
        stop = min(last, start + block)
        a, b = np.asarray(now[start + 1 : stop + 1]), np.asarray(then[start:stop])
        if a.dtype.kind == "O":
            differs = np.array([not np.array_equal(x, y) for x, y in zip(a, b)])
        else:
            if a.dtype.kind == b.dtype.kind == "f" and a.dtype != b.dtype:  # One was rounded when it was saved.
                a, b = (rows.astype(min(a.dtype, b.dtype)) for rows in (a, b))
            differs = ((a != b) & ((a == a) | (b == b))).reshape(len(a), -1).any(axis=1)
        yield from (start + np.flatnonzero(differs)).tolist()


def next_pairs(columns: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """Return observation columns with their next ones: the cheap ones, if there are any."""
    pairs = [(c, columns[f"next_{name}"]) for name, c in columns.items() if has_next(name, columns)]
    return [pair for pair in pairs if row_size(pair[0]) <= _SMALL_ROW] or pairs[:1]


def has_next(name: str, columns: Mapping[str, Any]) -> bool:
    then = columns.get(f"next_{name}")
    return under(name, "obs") and then is not None and then.shape == columns[name].shape
