"""The base of the readers whose episodes are named arrays: it makes an episode of one episode's columns."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.fields.field import Kind, can_be_picture, is_lossy
from episodestore.fields.rates import as_rate
from episodestore.fields.roles import named_like_observation
from episodestore.formats.containers import labels
from episodestore.formats.containers.ambiguity import Reading, choice, each_value, question
from episodestore.formats.containers.borders import padding
from episodestore.formats.containers.column_fields import ColumnField, field_of
from episodestore.formats.containers.columns import (
    Column,
    Columns,
    between,
    breaks,
    count,
    count_steps,
    has_next,
    plain,
    under,
)
from episodestore.formats.source import Ending, Source, SourceEpisode
from episodestore.storage.step_labels import runs_of_text

SETTINGS = {"next_obs": "for next observations that are not the following row's: 'cut', 'keep' or 'drop'"}
_NEXT_OBS = {
    "cut": "an episode ends wherever they differ",
    "keep": "they are measurements of their own, to keep as fields",
    "drop": "the following row's observation is the one to use",
}
_NO_FIELD = "holds neither numbers of one shape, text nor pictures"
MAX_ATTR_VALUES = 4096
#: An array with this many rows may be a sensor's at another rate, rather than metadata.
_FEWEST_READINGS = 16
TASK_ATTRS = ("task", "language_instruction", "instruction")
_RATE_ATTRS = ("fps", "frame_rate", "framerate", "control_freq", "control_frequency", "control_hz", "hz")

#: The final value of each observation, or None for one that has none.
_Finals = dict[str, Array | bytes | None]


class Columnar(Source):
    """A source whose episodes are named arrays."""

    settings: ClassVar[Mapping[str, str]] = SETTINGS

    def kind(self, name: str) -> Kind | None:
        """Return the kind that the format gives an array of this name, if it gives one."""
        return None

    def report_rate(self, attrs: Attrs) -> None:
        """Take the dataset's rate from these attributes, under any usual name."""
        for name in _RATE_ATTRS:
            value = attrs.get(name)
            rate = as_rate(value[0] if isinstance(value, list) and len(value) == 1 else value)
            if rate:
                self.attrs["fps"] = int(rate) if rate.is_integer() else rate
                return

    def without_padding(self, columns: Columns, attrs: Attrs) -> dict[str, Column]:
        """Return one episode's columns without the rows at its end that only pad it."""
        rows = count_steps(columns)
        real = padding.episode_rows(self.options, columns, attrs, rows)
        if real < rows:
            self.note("skipped", "rows of padding at the end of an episode")
        return between(columns, 0, real, rows)

    def parts(
        self, columns: Columns, attrs: Attrs, ending: Ending, *, may_cut: bool = False
    ) -> Iterable[SourceEpisode]:
        """Return the episode, or several if its next observations show ends.

        A store keeps each observation once. Where next ones are not the following row's, the user says what they
        mean, unless `may_cut`.
        """
        answer = choice(self.options, "next_obs", tuple(_NEXT_OBS))
        cuts = [] if answer in ("keep", "drop") else sorted({step + 1 for step in breaks(columns)})
        if not cuts:
            return [self.assemble(columns, attrs, ending)]
        if answer is None and not may_cut:
            problem = f"the next observation of step {cuts[0] - 1} is not the observation of step {cuts[0]}"
            raise question(self.options, problem, each_value("next_obs", _NEXT_OBS))
        self.note("guessed", "an episode ends where the next observation is not the following row's")
        length = count_steps(columns)
        return (
            self.assemble(between(columns, start, stop, length), attrs, ending if stop == length else "truncated")
            for start, stop in itertools.pairwise([0, *cuts, length])
        )

    def assemble(self, columns: Columns, attrs: Attrs, ending: Ending, length: int | None = None) -> SourceEpisode:
        """Return one episode from its columns, under their standard names.

        A column with one row more than there are actions ends with its final value, which otherwise comes
        from `next_obs`. A column of any other length is metadata, unless it is one that must have steps.
        """
        length = count_steps(columns) if length is None else length
        episode = SourceEpisode({}, ending=ending, attrs=dict(attrs))
        if length > 0:
            labelled = [name for name in columns if under(name, labels.GROUP)]
            episode.segments = {labels.label_name(name): runs_of_text(plain(columns[name][:])) for name in labelled}
            fields = {name: column for name, column in columns.items() if name not in labelled}
            finals = self._add_columns(episode, fields, length)
            self._add_finals(episode, finals)
        for name in TASK_ATTRS:
            if isinstance(episode.attrs.get(name), str):
                episode.task = episode.attrs.pop(name)
                break
        return episode

    def metadata(self, columns: Columns) -> Attrs:
        """Return these arrays as attrs. One that is too large raises, unless it is left out."""
        found = {}
        for name, column in columns.items():
            is_empty = column.shape is None  # HDF5 has datasets with not even one value.
            if not is_empty and math.prod(column.shape) <= MAX_ATTR_VALUES:
                value = plain(column[:] if column.shape else column[()])
                is_one_text = column.shape == (1,) and isinstance(value[0], str)
                found[name] = value[0] if is_one_text else value
                if count(column) >= _FEWEST_READINGS and not under(name, "metadata", "meta"):
                    self.note("converted", f"{name!r} to an attr, since it has no row for each step")
            elif is_empty or under(name, "metadata"):  # D4RL keeps a policy's weights there.
                self.note("skipped", f"{name!r}: it has no row for each step, and is too large for an attr")
            elif self.options.wants(name):
                problem = f"{name!r} has shape {column.shape}: no row for each step, and too much for an attr"
                raise question(self.options, problem, [_leave_out(name)])
        return found

    def pop_metadata(self, columns: dict[str, Column], group: str) -> Attrs:
        """Take a group out of the columns, and return it as attrs, whatever its lengths."""
        members = [name for name in columns if under(name, group)]
        return self.metadata({name: columns.pop(name) for name in members})

    def _add_columns(self, episode: SourceEpisode, columns: Columns, length: int) -> _Finals:
        finals: _Finals = {}
        keeps_next = self.options.settings.get("next_obs") == "keep"
        for name, column in columns.items():
            if name.startswith("next_") and has_next(name.removeprefix("next_"), columns) and not keeps_next:
                continue
            has_final = count(column) == length + 1 and not under(name, "action", "reward")
            if count(column) != length and not has_final:
                if under(name, "obs", "action", "reward"):
                    raise FormatError(f"{name!r} has shape {column.shape}, but there are {length} steps")
                episode.attrs.update(self.metadata({name: column}))
                continue
            if not self.options.wants(name):
                continue
            declared = self._declare(name, column, has_final)
            if declared is None and under(name, "obs", "action", "reward"):
                raise self._unstorable(name, columns)
            if declared is None:
                self.note("skipped", f"{name!r}: it {_NO_FIELD}")
                continue
            episode.steps[name] = declared.steps(column, length)
            if has_next(name, columns):
                finals[name] = _last_value(declared, columns[f"next_{name}"])
            elif declared.field.observation:
                finals[name] = _last_value(declared, column) if has_final else None
        return finals

    def _declare(self, name: str, column: Column, has_final: bool) -> ColumnField | None:
        """Add the column's field to `fields`, and return it. None leaves the column out."""
        declared = field_of(name, column, observation=has_final or named_like_observation(name))
        if declared is None:
            return None
        field = declared.field
        kind = self.kind(name)
        if kind is not None and can_be_picture(field) and not is_lossy(field):
            field = dataclasses.replace(field, kind=kind)
        self.fields[name] = field
        return declared

    def _unstorable(self, name: str, columns: Columns) -> FormatError:
        """Return a refusal whose command leaves out this column, and all others that would be refused next."""
        needed = [key for key in columns if under(key, "obs", "action", "reward") and self.options.wants(key)]
        others = [key for key in needed if key != name and field_of(key, columns[key], observation=False) is None]
        flags = tuple(flag for key in (name, *others) for flag in ("--exclude", key))
        meaning = "leave it out, and the others like it" if others else "leave it out"
        return question(self.options, f"{name!r} {_NO_FIELD}", [Reading(meaning=meaning, flags=flags)])

    def _add_finals(self, episode: SourceEpisode, finals: _Finals) -> None:
        """An episode has a final value for every observation or for none, so where one lacks it the rest are attrs."""
        known = {name: value for name, value in finals.items() if value is not None}
        lacking = next((name for name in finals if name not in known), None)
        if lacking is None:
            episode.final = known or None
            return
        for name, value in known.items():
            if isinstance(value, bytes) or np.size(value) > MAX_ATTR_VALUES:
                self.note("skipped", f"the final {name!r}, because {lacking!r} has none; --exclude that to keep it")
            else:
                episode.attrs[f"final/{name}"] = plain(value)
                self.note("converted", f"the final {name!r} to an attr, because {lacking!r} has none")


def _last_value(declared: ColumnField, column: Column) -> Array | bytes:
    return declared.read(column, count(column) - 1, count(column))[0]


def _leave_out(name: str) -> Reading:
    return Reading(meaning="leave it out", flags=("--exclude", name))
