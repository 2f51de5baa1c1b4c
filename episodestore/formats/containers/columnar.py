"""Episodes out of named arrays, which is what HDF5, Zarr and npz files hold."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.fields.roles import named_like_observation
from episodestore.formats.containers import image_files
from episodestore.formats.containers.columns import BLOCK_BYTES, Buffered, count, has_next, plain, row_size, under
from episodestore.formats.importing.source import Ending, Episode, Lazy, Source

_MAX_ATTR_VALUES = 4096
_TASK_ATTRS = ("task", "language_instruction", "instruction")


class Columnar(Source):
    """A source whose episodes are named arrays."""

    def assemble(
        self, columns: Mapping[str, Any], attrs: Mapping[str, Any], ending: Ending, length: int | None = None
    ) -> Episode:
        """Return one episode from its columns, under their standard names.

        A column with one row more than there are actions ends with its final value, which otherwise comes
        from `next_obs`. A column of any other length is metadata, unless it is one that must have steps.
        """
        length = self.length(columns) if length is None else length
        episode = Episode({}, ending=ending, attrs=dict(attrs))
        finals: dict[str, Any] = {}
        for name, column in columns.items():
            rows = count(column)
            if length <= 0 or (name.startswith("next_") and has_next(name[5:], columns)):
                continue
            if rows != length and (rows != length + 1 or under(name, "action", "reward")):
                if under(name, "obs", "action", "reward"):
                    raise FormatError(f"{name!r} has shape {column.shape}, but there are {length} steps")
                episode.attrs.update(self.metadata({name: column}))
            elif self.options.wants(name) and (read := self._declare(name, column, rows > length)):
                episode.steps[name] = _steps(read, column, length)
                if self.fields[name].observation:
                    last = columns[f"next_{name}"] if has_next(name, columns) else column
                    known = last is not column or rows > length
                    finals[name] = read(last, count(last) - 1, count(last))[0] if known else None
        if finals and all(value is not None for value in finals.values()):
            episode.final = finals
        elif any(value is not None for value in finals.values()):
            lacking = next(name for name, value in finals.items() if value is None)
            self.note("skipped", f"final observations, because {lacking!r} has none; --exclude it to keep them")
        named = (name for name in _TASK_ATTRS if isinstance(episode.attrs.get(name), str))
        episode.task = episode.attrs.pop(next(named, ""), None)
        return episode

    @staticmethod
    def length(columns: Mapping[str, Any]) -> int:
        """Return the number of steps: that of the actions, else of the rewards, else of the observations."""
        for group in ("action", "reward", "obs"):
            for name, column in columns.items():
                if under(name, group) and column.shape:
                    return count(column)
        raise FormatError(f"expected actions or observations, found only {sorted(columns)[:12]}")

    def metadata(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return the small ones of these arrays as attrs, and report the others."""
        found = {}
        for name, column in columns.items():
            if column.shape is not None and math.prod(column.shape) <= _MAX_ATTR_VALUES:
                value = plain(column[:] if column.shape else column[()])
                one_text = column.shape == (1,) and isinstance(value[0], str)
                found[name] = value[0] if one_text else value
            else:
                self.note("skipped", f"{name!r}: it has no row for each step, and is too large for an attr")
        return found

    def _declare(self, name: str, column: Any, has_final: bool) -> Any:
        """Declare the column's field and return a function that reads its rows, or None to leave it out."""
        observation = has_final or named_like_observation(name)
        shape, kind = tuple(column.shape[1:]), column.dtype.kind
        first = np.asarray(column[:1])[0] if kind in "OS" or (column.dtype == "u1" and len(shape) == 1) else 0
        if _is_picture(first):
            field = image_files.keep(_unpadded(first))[0]
            edges = field.shape[:2] if field.shape[2] == 1 else field.shape
            self.fields[name] = Field(edges, field.dtype, codec=field.codec, observation=observation)
            if field.codec == "zstd":
                return lambda *span: [image_files.decode(_unpadded(row)) for row in _numbers(*span)]
            return lambda *span: [_unpadded(row) for row in _numbers(*span)]
        if kind in "SUT" or isinstance(next(np.asarray(first, object).flat, 0), str | bytes):
            self.fields[name] = _field(shape, "str", observation)
            return lambda *span: np.array(plain(_numbers(*span)), object)
        if kind not in "biufc":
            self.note("skipped", f"{name!r}: it holds neither numbers of one shape, text nor pictures")
            return None
        if name == "reward" and shape == (1,):
            self.fields[name] = _field((), column.dtype, observation)
            return lambda *span: _numbers(*span)[:, 0]
        self.fields[name] = _field(shape, column.dtype, observation)
        return _numbers


@functools.lru_cache(1024)
def _field(shape: tuple[int, ...], dtype: Any, observation: bool) -> Field:
    return Field(shape, dtype, observation=observation)


def _is_picture(row: Any) -> bool:
    is_bytes = isinstance(row, bytes) or (isinstance(row, np.ndarray) and row.dtype == "u1" and row.ndim == 1)
    return is_bytes and len(row) > 64 and bytes(row[:8]).startswith((b"\xff\xd8\xff", image_files.PNG))


def _unpadded(row: Any) -> bytes:
    return bytes(row).rstrip(b"\0")  # Neither a JPEG nor a PNG ends in a zero.


def _numbers(column: Any, start: int, stop: int) -> Array:
    return np.asarray(column[start:stop])


def _steps(read: Any, column: Any, length: int) -> Any:
    block = max(1, BLOCK_BYTES // row_size(column))
    if length <= block:
        return read(column, 0, length)
    starts, column = range(0, length, block), Buffered(column)
    return Lazy(length, lambda: (row for i in starts for row in read(column, i, min(length, i + block))))
