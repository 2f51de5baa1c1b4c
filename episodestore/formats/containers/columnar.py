"""Episodes out of named arrays, which is what HDF5, Zarr and npz files hold."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field, Kind, can_be_picture, is_lossy
from episodestore.fields.rates import as_rate
from episodestore.fields.roles import named_like_observation
from episodestore.formats.containers import image_files, padding, unwritten
from episodestore.formats.containers.columns import (
    BLOCK_BYTES,
    Buffered,
    Span,
    breaks,
    count,
    has_next,
    next_pairs,
    plain,
    row_size,
    under,
)
from episodestore.formats.containers.questions import Reading, choice, question, setting
from episodestore.formats.importing.source import Ending, Lazy, Source, SourceEpisode

_MAX_ATTR_VALUES = 4096
_TASK_ATTRS = ("task", "language_instruction", "instruction")
_RATE_ATTRS = ("fps", "frame_rate", "framerate", "control_freq", "control_frequency", "control_hz", "hz")
SETTINGS = {"next_obs": "for next observations that are not the following row's: 'cut', 'keep' or 'drop'"}
_NEXT_OBS = {
    "cut": "an episode ends wherever they differ",
    "keep": "they are measurements of their own, to keep as fields",
    "drop": "the following row's observation is the one to use",
}


class Columnar(Source):
    """A source whose episodes are named arrays."""

    settings: ClassVar[Mapping[str, str]] = SETTINGS

    def kind(self, name: str) -> Kind | None:
        """Return the kind that the format gives an array of this name, if it gives one."""
        return None

    def report_rate(self, attrs: Mapping[str, Any]) -> None:
        """Take the dataset's rate from these attributes, under any usual name."""
        for name in _RATE_ATTRS:
            value = attrs.get(name)
            rate = as_rate(value[0] if isinstance(value, list) and len(value) == 1 else value)
            if rate:
                self.attrs["fps"] = int(rate) if rate.is_integer() else rate
                return

    def without_padding(self, columns: Mapping[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Return one episode's columns without the rows at its end that only pad it."""
        rows = self.length(columns)
        real = padding.episode_rows(self.options, columns, attrs, rows)
        if real < rows:
            self.note("skipped", "rows of padding at the end of an episode")
        return unwritten.cut_to(columns, rows, real)

    def parts(
        self, columns: Mapping[str, Any], attrs: Mapping[str, Any], ending: Ending, *, may_cut: bool = False
    ) -> Iterable[SourceEpisode]:
        """Return the episode, or several if its next observations show ends.

        A store keeps each observation once. Where next ones are not the following row's, the user says what they
        mean, unless `may_cut`.
        """
        answer = choice(self.options, "next_obs", tuple(_NEXT_OBS))
        pairs = [] if answer in ("keep", "drop") else next_pairs(columns)
        cuts = sorted({step + 1 for pair in pairs for step in breaks(*pair)})
        if not cuts:
            return [self.assemble(columns, attrs, ending)]
        if answer is None and not may_cut:
            readings = [setting(meaning, "next_obs", value) for value, meaning in _NEXT_OBS.items()]
            problem = f"the next observation of step {cuts[0] - 1} is not the observation of step {cuts[0]}"
            raise question(self.options, problem, readings)
        self.note("guessed", "an episode ends where the next observation is not the following row's")
        length = self.length(columns)
        return (
            self.assemble(_between(columns, start, stop, length), attrs, ending if stop == length else "truncated")
            for start, stop in itertools.pairwise([0, *cuts, length])
        )

    def assemble(
        self, columns: Mapping[str, Any], attrs: Mapping[str, Any], ending: Ending, length: int | None = None
    ) -> SourceEpisode:
        """Return one episode from its columns, under their standard names.

        A column with one row more than there are actions ends with its final value, which otherwise comes
        from `next_obs`. A column of any other length is metadata, unless it is one that must have steps.
        """
        length = self.length(columns) if length is None else length
        episode = SourceEpisode({}, ending=ending, attrs=dict(attrs))
        finals: dict[str, Any] = {}
        keeps_next = self.options.settings.get("next_obs") == "keep"
        for name, column in columns.items():
            rows = count(column)
            if length <= 0 or (name.startswith("next_") and has_next(name[5:], columns) and not keeps_next):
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
            self._keep_some_finals(episode, finals)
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
        """Return these arrays as attrs. One that is too large raises, unless it is left out."""
        found = {}
        for name, column in columns.items():
            if column.shape is not None and math.prod(column.shape) <= _MAX_ATTR_VALUES:
                value = plain(column[:] if column.shape else column[()])
                one_text = column.shape == (1,) and isinstance(value[0], str)
                found[name] = value[0] if one_text else value
            elif column.shape is None or under(name, "metadata"):  # D4RL keeps a policy's weights there.
                self.note("skipped", f"{name!r}: it has no row for each step, and is too large for an attr")
            elif self.options.wants(name):
                problem = f"{name!r} has shape {column.shape}: no row for each step, and too much for an attr"
                raise question(self.options, problem, [_leave_out(name)])
        return found

    def _keep_some_finals(self, episode: SourceEpisode, finals: Mapping[str, Any]) -> None:
        """Keep final values as attrs, since an episode has one for every observation or for none."""
        lacking = next(name for name, value in finals.items() if value is None)
        for name, value in finals.items():
            if isinstance(value, bytes) or np.size(value) > _MAX_ATTR_VALUES:
                self.note("skipped", f"the final {name!r}, because {lacking!r} has none; --exclude that to keep it")
            elif value is not None:
                episode.attrs[f"final/{name}"] = plain(value)
                self.note("converted", f"the final {name!r} to an attr, because {lacking!r} has none")

    def _declare(self, name: str, column: Any, has_final: bool) -> Any:
        """Declare the column's field and return a function that reads its rows, or None to leave it out."""
        observation = has_final or named_like_observation(name)
        shape, kind = tuple(column.shape[1:]), column.dtype.kind
        first = np.asarray(column[:1])[0] if kind in "OS" or (column.dtype == "u1" and len(shape) == 1) else 0
        if _is_picture(first):
            field = image_files.keep(_unpadded(first))[0]
            edges = field.shape[:2] if field.shape[2] == 1 else field.shape
            self.fields[name] = self._with_kind(
                name, Field(edges, field.dtype, codec=field.codec, observation=observation)
            )
            if field.codec == "zstd":
                return lambda *span: [image_files.decode(_unpadded(row)) for row in _numbers(*span)]
            return lambda *span: [_unpadded(row) for row in _numbers(*span)]
        if kind in "SUT" or isinstance(next(np.asarray(first, object).flat, 0), str | bytes):
            self.fields[name] = _field(shape, "str", observation)
            return lambda *span: np.array(plain(_numbers(*span)), object)
        if kind not in "biufc" and under(name, "obs", "action", "reward"):
            problem = f"{name!r} holds neither numbers of one shape, text nor pictures"
            raise question(self.options, problem, [_leave_out(name)])
        if kind not in "biufc":
            self.note("skipped", f"{name!r}: it holds neither numbers of one shape, text nor pictures")
            return None
        if name == "reward" and shape == (1,):
            self.fields[name] = _field((), column.dtype, observation)
            return lambda *span: _numbers(*span)[:, 0]
        self.fields[name] = self._with_kind(name, _field(shape, column.dtype, observation))
        return _numbers

    def _with_kind(self, name: str, field: Field) -> Field:
        kind = self.kind(name)
        if kind is None or is_lossy(field) or not can_be_picture(field):
            return field
        return dataclasses.replace(field, kind=kind)


def _leave_out(name: str) -> Reading:
    return Reading(meaning="leave it out", flags=("--exclude", name))


def _between(columns: Mapping[str, Any], start: int, stop: int, length: int) -> dict[str, Any]:
    """Return the columns of an episode of `length` steps, cut to some of them."""
    part = dict(columns)
    for name, column in columns.items():
        if count(column) in (length, length + 1):
            part[name] = Span(column, start, stop + count(column) - length)
    return part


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
    buffered = Buffered(column)
    starts = range(0, length, block)
    return Lazy.in_blocks(length, lambda: (read(buffered, start, min(length, start + block)) for start in starts))
