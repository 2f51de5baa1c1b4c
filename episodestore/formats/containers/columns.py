"""Named arrays that are read by slices: their standard names, views of their rows, and what their values show."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from episodestore.aliases import Array, Dtype, Json
from episodestore.errors import FormatError
from episodestore.formats.containers import labels
from episodestore.formats.source import Ending, fingerprint

T = TypeVar("T")

#: About how much is read at once.
BLOCK_BYTES = 4 << 20
#: The groups that make up a transition. No mark of borders lies among them.
TRANSITION = ("obs", "next_obs", "action", "reward")

_SMALL_ROW_BYTES = 4096
_PICTURE_BYTES = 1 << 16
_READ_AHEAD_BYTES = 1 << 20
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
    """An array that is read by slices: NumPy's, h5py's, Zarr's, or a view of one. A single value has no shape."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Dtype: ...

    def __getitem__(self, index: Any, /) -> Array: ...


Columns = Mapping[str, Column]


def standard(columns: Mapping[str, T]) -> dict[str, T]:
    """Return the columns with the usual spellings changed to obs, next_obs, action and reward."""
    tops = {top: top for top in (name.partition("/")[0] for name in columns)}
    aliases = _ALIASES | _LETTERS if {"s", "a"} <= tops.keys() else _ALIASES
    for top in tops:
        usual = aliases.get(top.lower())
        if usual and usual not in tops.values():
            tops[top] = usual
    renamed = {}
    for name, column in columns.items():
        top, slash, rest = name.partition("/")
        renamed[tops[top] + slash + rest] = column
    return renamed


def under(name: str, *groups: str) -> bool:
    """Say whether an a/b name is one of these groups, or lies in one."""
    return name.partition("/")[0] in groups


def with_rows(columns: Columns) -> dict[str, Column]:
    """Return the columns that are not single values."""
    return {name: column for name, column in columns.items() if column.shape}


def count(column: Column) -> int:
    """Return the number of rows, or -1 for a single value."""
    return int(column.shape[0]) if column.shape else -1


def count_steps(columns: Columns) -> int:
    """Return the number of actions, else of rewards, else of observations."""
    for group in ("action", "reward", "obs"):
        for name, column in columns.items():
            if under(name, group) and column.shape:
                return count(column)
    raise FormatError(f"expected actions or observations, found only {sorted(columns)[:12]}")


def row_size(column: Column) -> int:
    """Return a row's bytes; a row of unknown size counts as a compressed picture."""
    item = _PICTURE_BYTES if column.dtype.kind == "O" else column.dtype.itemsize
    return max(1, int(math.prod(column.shape[1:]) * item))


def one_value_a_row(column: Column) -> bool:
    return bool(column.shape) and math.prod(column.shape[1:]) == 1


def flat_values(column: Column) -> Array:
    return np.asarray(column[:]).reshape(-1)


def plain(value: object) -> Json:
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


def ending(terminated: Array | bool, truncated: Array | bool) -> Ending:
    """Return the ending that a last row's flags give. A termination wins."""
    if np.any(terminated):
        return "terminated"
    return "truncated" if np.any(truncated) else None


class Span:
    """Some of a column's rows, unread."""

    def __init__(self, column: Column, start: int, stop: int) -> None:
        self._column = column
        self._start = start
        self.shape = (stop - start, *column.shape[1:])
        self.dtype = column.dtype

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Array:
        rows, *others = index if isinstance(index, tuple) else [index]
        start, stop, _ = rows.indices(self.shape[0])
        shifted = slice(self._start + start, self._start + stop)
        return np.asarray(self._column[(shifted, *others) if others else shifted])


def between(columns: Columns, start: int, stop: int, length: int) -> dict[str, Column]:
    """Return the columns of `length` steps cut to some of them. One with a final row keeps the row after those."""
    part = dict(columns)
    if start == 0 and stop >= length:
        return part
    for name, column in columns.items():
        spare = count(column) - length
        if spare in (0, 1):
            part[name] = Span(column, start, stop + spare)
    return part


class Buffered:
    """A column that reads ahead, and in whole chunks, so that none is decompressed over and over."""

    def __init__(self, column: Column) -> None:
        self.shape = column.shape
        self.dtype = column.dtype
        self._column = column
        self._start = 0
        self._held: Array = np.empty(0)
        size = row_size(column)
        chunks = getattr(column, "chunks", None) or [1]
        # One chunk is unpacked whole at every read, so holding a few costs no more, however large they are.
        most = max(_MAX_CHUNK_BYTES, 4 * math.prod(chunks) * column.dtype.itemsize)
        self._chunk_rows = chunks[0] if chunks[0] * size <= most else 1
        self._rows_ahead = _READ_AHEAD_BYTES // size if size <= _SMALL_ROW_BYTES else 0

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        if start >= stop:
            return np.asarray(self._column[start:stop])
        if start < self._start or stop > self._start + len(self._held):
            self._hold(start, stop)
        return self._held[start - self._start : stop - self._start]

    def _hold(self, start: int, stop: int) -> None:
        self._held = np.empty(0)  # The old rows go before the new ones come.
        self._start = start - start % self._chunk_rows
        end = max(stop, start + self._rows_ahead)
        end += -end % self._chunk_rows
        try:
            self._held = np.asarray(self._column[self._start : end])
        except Exception:  # Damage further on belongs to another episode.
            self._start = start
            self._held = np.asarray(self._column[start:stop])


def digest(columns: Columns) -> str:
    """Return an episode's identity: its columns, and of a camera the first and last frame."""
    parts = []
    for name in sorted(name for name in columns if not under(name, "next_obs", labels.GROUP)):
        column = columns[name]
        with contextlib.suppress(Exception):  # Reading the episode will name the damage.
            size = row_size(column)
            first_and_last = [slice(1), slice(count(column) - 1, count(column))]
            for rows in [slice(BLOCK_BYTES // size)] if size <= _SMALL_ROW_BYTES else first_and_last:
                values = np.asarray(column[rows])
                pieces = values.flat if values.dtype == object else [values]
                parts.append(fingerprint(name, column.shape, *pieces))
    return fingerprint(*parts)


def has_next(name: str, columns: Columns) -> bool:
    """Say whether this is an observation with a column of next ones."""
    following = columns.get(f"next_{name}")
    return under(name, "obs") and name in columns and following is not None and following.shape == columns[name].shape


def next_pairs(columns: Columns) -> list[tuple[Column, Column]]:
    """Return observation columns with their next ones: the cheap ones, if there are any."""
    pairs = [(columns[name], columns[f"next_{name}"]) for name in columns if has_next(name, columns)]
    return [pair for pair in pairs if row_size(pair[0]) <= _SMALL_ROW_BYTES] or pairs[:1]


def breaks(columns: Columns) -> Iterator[int]:
    """Yield each step whose next observation is not the following row's, once for each column that shows it."""
    for observations, following in next_pairs(columns):
        last = count(following) - 1
        block = max(1, BLOCK_BYTES // row_size(observations))
        for start in range(0, last, block):
            stop = min(last, start + block)
            differs = rows_differ(np.asarray(observations[start + 1 : stop + 1]), np.asarray(following[start:stop]))
            yield from (start + np.flatnonzero(differs)).tolist()


def rows_differ(ours: Array, theirs: Array) -> Array:
    """Say for each row whether it has another value. NaN equals itself."""
    if ours.dtype.kind == "O":
        return np.array([not np.array_equal(one, other) for one, other in zip(ours, theirs)])
    if ours.dtype.kind == theirs.dtype.kind == "f" and ours.dtype != theirs.dtype:  # One was rounded when it was saved.
        coarser = min(ours.dtype, theirs.dtype)
        ours = ours.astype(coarser)
        theirs = theirs.astype(coarser)
    both_nan = (ours != ours) & (theirs != theirs)
    return np.asarray(((ours != theirs) & ~both_nan).reshape(len(ours), -1).any(axis=1))
