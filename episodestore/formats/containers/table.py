"""A table that holds all its episodes end to end, given out an episode at a time."""

import functools
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.formats.containers import columnar
from episodestore.formats.containers.borders import layout, names, spare_rows
from episodestore.formats.containers.borders.bounds import LIST_KINDS
from episodestore.formats.containers.borders.endings import Endings
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import (
    TRANSITION,
    Column,
    Columns,
    Span,
    count,
    count_steps,
    digest,
    has_next,
    plain,
    standard,
    under,
)
from episodestore.formats.source import SourceEpisode, Unit

TABLE_SETTINGS = {**layout.SETTINGS, **columnar.SETTINGS}
#: The borders and endings say all that these do, so they are no fields if they cut the table.
_SPENT_FLAGS = (
    *("terminals", "terminal", "terminations", "terminated", "dones", "done", "episode_terminals"),
    *("timeouts", "timeout", "truncations", "truncated", "episode_starts", "is_first", "step_type"),
)
_NO_TIMEOUTS = (
    "no timeouts are marked, so every marked end is a termination; see --ending, and "
    "--set max_steps=N if episodes can time out"
)
_LIKE_ANTMAZE = (
    "most episodes have one step, as in AntMaze, where `terminals` stays set at the "
    "goal; transitions are right, and --split-on timeouts keeps whole trajectories"
)

#: What a column has a row for. Observations count the final ones too; "dataset" is anything else.
_Extent = Literal["step", "observation", "episode", "dataset"]


class Table:
    """Columns of N rows. Observations may have one more row for each episode: its final observation.

    `ends` gives the row after each episode, where the format lists them. With `is_flat`, the format says that each
    row is a step that was written. With `is_episode`, it says that the table is one, unless flags show more.
    """

    def __init__(
        self,
        source: Columnar,
        columns: Columns,
        ends: Array | None = None,
        *,
        is_flat: bool = False,
        is_episode: bool = False,
    ) -> None:
        self._source = source
        self._is_episode = is_episode
        named = _by_role(columns)
        if ends is None:
            named = _lists_among(source.attrs, named) | named
        self.layout = layout.Layout(
            source.options,
            named,
            dataset_attrs=lambda small: source.attrs | source.metadata(small),
            listed_ends=ends,
            is_flat=is_flat,
            is_episode=is_episode,
        )
        self._endings = Endings(self.layout)

    def units(self, prefix: str = "") -> Iterator[Unit]:
        self._report_conversions()
        self._report_doubts()
        for index in range(self.layout.episodes):
            if self.layout.steps(index) or not self.layout.resets:
                yield Unit(f"{prefix}episode_{index}", digest(self._columns(index)), index)

    def read(self, index: int, *, has_own_attrs: bool = False) -> Iterable[SourceEpisode]:
        """Return the marked episode; in parts if its next observations show ends that have no mark.

        The table's metadata goes to the source's attrs, or with `has_own_attrs` to the episode's.
        """
        source = self._source
        stop = self.layout.bounds[index + 1]
        if stop > self.layout.rows:
            raise FormatError(f"it ends at row {stop}, but there are only {self.layout.rows} rows")
        attrs = {name: plain(column[index : index + 1][0]) for name, column in self._by_extent["episode"].items()}
        if has_own_attrs:
            attrs = self._metadata | attrs
        else:
            source.attrs.update(self._metadata)
        source.report_rate(source.attrs)
        may_cut = not (source.options.split_on or self._is_episode)
        return source.parts(self._columns(index), attrs, self._endings.of(index), may_cut=may_cut)

    @functools.cached_property
    def _metadata(self) -> Attrs:
        return self._source.metadata(self.layout.scalars | self._by_extent["dataset"])

    @functools.cached_property
    def _spare_after(self) -> Array:
        """The rows after which a longer column has a spare one: the end of each episode, lane or the whole table."""
        layout = self.layout
        spares = {count(column) - layout.rows for name, column in layout.columns.items() if under(name, "obs")}
        if layout.episodes in spares:
            return layout.bounds[1:]
        if layout.lanes is not None:
            return layout.lanes[1:]
        return layout.bounds[-1:] if 1 in spares else layout.bounds[1:]

    @functools.cached_property
    def _by_extent(self) -> dict[_Extent, dict[str, Column]]:
        spent = {mark.name for mark in self.layout.marks if mark.name in _SPENT_FLAGS or mark.kind in LIST_KINDS}
        found: dict[_Extent, dict[str, Column]] = {"step": {}, "observation": {}, "episode": {}, "dataset": {}}
        for name, column in self.layout.columns.items():
            if name not in spent:
                found[self._extent(name, count(column))][name] = column
        return found

    def _extent(self, name: str, rows: int) -> _Extent:
        steps = self.layout.rows
        if under(name, "metadata"):
            return "dataset"
        if rows == steps:
            return "step"
        if rows == steps + len(self._spare_after) and not under(name, "next_obs", "action", "reward"):
            return "observation"
        if rows == steps + len(self._spare_after) and under(name, "reward"):
            spare_rows.first_row(self._source.options, name)
            return "observation"
        if under(name, *TRANSITION):
            raise FormatError(f"{name!r} has {rows} rows, but there are {steps} steps")
        return "episode" if rows == self.layout.episodes else "dataset"

    def _columns(self, index: int) -> dict[str, Column]:
        steps = self.layout.steps(index)
        columns: dict[str, Column] = {}
        for name, column in self._by_extent["observation"].items():
            start, stop = self._observation_rows(index, steps)
            if under(name, "reward"):
                start += spare_rows.first_row(self._source.options, name)
                stop = start + len(steps)
            columns[name] = Span(column, start, stop)
        for name, column in self._by_extent["step"].items():
            columns[name] = Span(column, *self._step_rows(name, steps))
        return columns

    def _observation_rows(self, index: int, steps: range) -> tuple[int, int]:
        """Return where an episode starts and stops in a column that has spare rows."""
        spares_before = int(np.searchsorted(self._spare_after, steps.start, "right"))
        stop = steps.stop + spares_before
        if steps.stop in self.layout.resets or self._has_final(index, spares_before):
            stop += 1
        return steps.start + spares_before, stop

    def _has_final(self, index: int, spares_before: int) -> bool:
        """Say whether the row after the episode is its final observation, and not what a reset gave."""
        spare_after = self._spare_after
        if spares_before == len(spare_after) or spare_after[spares_before] != self.layout.bounds[index + 1]:
            return False
        return bool(self.layout.resets) or len(spare_after) == self.layout.episodes or self._endings.of(index) is None

    def _step_rows(self, name: str, steps: range) -> tuple[int, int]:
        """Return where an episode starts and stops in a column that has a value for each row."""
        layout = self.layout
        if under(name, *layout.late):
            return steps.start + 1, steps.stop
        if steps.stop in layout.resets and under(name, "obs") and not has_next(name, layout.columns):
            return steps.start, steps.stop + 1
        if layout.late and under(name, "action"):  # Only rewards are late, so the last action has none.
            return steps.start, steps.stop - 1
        return steps.start, steps.stop

    def _report_conversions(self) -> None:
        note = self._source.note
        layout = self.layout
        if layout.padding:
            note("skipped", f"{layout.padding:,} rows of padding")
        if layout.is_sorted:
            note("converted", "the rows were out of order, and are sorted by episode and step")
        for name in [*layout.trimmed, *(name for name in self._by_extent["observation"] if under(name, "reward"))]:
            note("skipped", f"the {self._source.options.settings['spare_row']} row of {name!r}, which is no step's")
        if "action" in layout.late:
            note("converted", "each row holds the action and reward that led to it, so they move up a row")
            if "step_type" in layout.columns and layout.columns["step_type"][:1].any():
                note("skipped", "the first row's action and reward, whose observation is in another file")

    def _report_doubts(self) -> None:
        note = self._source.note
        layout = self.layout
        flags = [mark.name for mark in layout.marks if mark.kind in ("last_flags", "continues")]
        if layout.listed_ends is not None and not layout.marks:
            if layout.episodes > len(layout.listed_ends):
                note("warning", "rows after the last listed episode were kept as an unfinished one")
        elif self._source.options.split_on or layout.limit:
            return
        elif not layout.marks and layout.lanes is None and not self._is_episode:
            note("guessed", "nothing marks episode ends, so the file is one episode; see --split-on")
        elif flags and "reward" in layout.columns and all(map(_says_no_timeout, flags)):
            note("guessed", _NO_TIMEOUTS)
        elif "timeouts" in flags and np.count_nonzero(np.diff(layout.bounds) == 1) > layout.episodes / 2:
            note("warning", _LIKE_ANTMAZE)


def _by_role(columns: Columns) -> dict[str, Column]:
    """Return the columns under their standard names. States are the observations if their next ones are there."""
    named = standard(columns)
    for name in ("states", "state"):
        if name not in named or any(under(key, "obs", "next_obs") for key in named):
            continue
        if f"next_{name}" in named:
            named["obs"] = named.pop(name)
            named["next_obs"] = named.pop(f"next_{name}")
        elif "action" in named and count(named[name]) > count(named["action"]) > 0:
            named["obs"] = named.pop(name)
    return named


def _lists_among(attrs: Attrs, columns: Columns) -> dict[str, Column]:
    """Return the attrs that list episodes' lengths or borders, as columns."""
    found: dict[str, Column] = {}
    for name, value in attrs.items():
        kind = names.list_mark(name)
        if not (kind and isinstance(value, list) and len(value) > 1 and all(type(item) is int for item in value)):
            continue
        if names.is_plainly_episode(name) or (kind == "lengths" and sum(value) == count_steps(columns)):
            found[name] = np.array(value)
    return found


def _says_no_timeout(name: str) -> bool:
    return names.is_terminal(name) or names.is_done(name) or names.row_mark(name) == "continues"
