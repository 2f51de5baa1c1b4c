"""Tables that hold all episodes end to end."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.containers import autoreset, columnar, mark_names, marks, padding, pairing, unwritten
from episodestore.formats.containers.borders import Borders, limited
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import (
    Buffered,
    Span,
    count,
    digest,
    ending,
    has_next,
    plain,
    standard,
    under,
)
from episodestore.formats.containers.questions import whole_number
from episodestore.formats.containers.row_marks import Mark
from episodestore.formats.containers.stacks import unstack
from episodestore.formats.importing.source import Ending, SourceEpisode, Unit

SETTINGS = {
    "max_steps": "the time limit, for a file that does not mark timeouts",
    "marks": "how to read the array of --split-on, such as 'starts' or 'lengths'; 'none' cuts by no array",
    "episode_axis": "0 or 1 for arrays with an axis for episodes beside the one for time, or 'none'",
    "padding": "what tells padding from steps: an array of lengths or a mask, 'blank', 'flagged' or 'none'",
    "rows": "how many of the first rows are data",
    **autoreset.SETTINGS,
    **pairing.SETTINGS,
    **columnar.SETTINGS,
}
#: The borders and endings say all that these do, so they are no fields if they cut the table.
_SPENT_FLAGS = (
    *("terminals", "terminal", "terminations", "terminated", "dones", "done", "episode_terminals"),
    *("timeouts", "timeout", "truncations", "truncated", "episode_starts", "is_first", "step_type"),
)
_LAST_STEP_TYPE = 2


def by_role(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns under their standard names. States are the observations if their next ones are there."""
    named = standard(columns)
    for name in ("states", "state"):
        if name not in named or any(under(key, "obs", "next_obs") for key in named):
            continue
        if f"next_{name}" in named:
            named["obs"] = named.pop(name)
            named["next_obs"] = named.pop(f"next_{name}")
        elif _has_more_rows(named[name], named.get("action")):
            named["obs"] = named.pop(name)
    return named


def _has_more_rows(column: Any, actions: Any) -> bool:
    return hasattr(column, "shape") and hasattr(actions, "shape") and count(column) > count(actions) > 0


class Table:
    """Columns of N rows. Observations may have one more row for each episode: its final observation.

    `ends` gives the row after each episode, where the format lists them. With `is_flat`, the format says that each
    row is a step that was written.
    """

    def __init__(
        self, source: Columnar, columns: Mapping[str, Any], ends: Array | None = None, *, is_flat: bool = False
    ) -> None:
        self.source = source
        self.options = source.options
        self.listed = ends
        self.limit = whole_number(self.options, "max_steps")
        named = by_role(columns)
        wanted_rows = whole_number(self.options, "rows")
        if wanted_rows is not None:
            named = unwritten.cut_to(named, source.length(named), wanted_rows)
        self.stack = None if is_flat or ends is not None else unstack(self.options, named)
        if self.stack:
            named = self.stack.columns
        self.rows = source.length(named)
        self.padding = self.stack.padding if self.stack else 0
        if wanted_rows is None and not (is_flat or self.stack) and ends is None:
            self.padding = self.rows - padding.table_rows(self.options, named, self.rows)
            named = unwritten.cut_to(named, self.rows, self.rows - self.padding)
            self.rows -= self.padding
        self.scalars = {name: column for name, column in named.items() if not column.shape}
        self.unbuffered = {name: column for name, column in named.items() if column.shape}
        self.all = {name: Buffered(column) for name, column in self.unbuffered.items()}
        self.marks, self.bounds = self._borders()
        self.split_on = [mark.name for mark in self.marks]
        self.late = pairing.late_columns(self.options, self.all, self.marks)
        self.resets = set() if is_flat or self.late else self._reset_rows()
        if self.limit:
            self.limit += 1 if self.late else 0  # The final observation has a row of its own.
            self.bounds = limited(self.bounds, self.limit, self.resets)

    def units(self, prefix: str = "") -> Iterator[Unit]:
        self._report()
        for index in range(len(self.bounds) - 1):
            if self._steps(index) or not self.resets:
                yield Unit(f"{prefix}episode_{index}", digest(self._columns(index)), index)

    def read(self, index: int) -> Iterable[SourceEpisode]:
        """Return the marked episode; in parts if its next observations show ends that have no mark."""
        if self.bounds[index + 1] > self.rows:
            raise FormatError(f"it ends at row {self.bounds[index + 1]}, but there are only {self.rows} rows")
        self.source.attrs.update(self.metadata)
        self.source.report_rate(self.source.attrs)
        attrs = {name: plain(column[index : index + 1][0]) for name, column in self._of("episode").items()}
        return self.source.parts(self._columns(index), attrs, self._ending(index), may_cut=not self.options.split_on)

    def is_at_limit(self, index: int) -> bool:
        return bool(self.limit and len(self._steps(index)) == self.limit)

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        return self.source.metadata(self.scalars | self._of("dataset"))

    def _borders(self) -> tuple[list[Mark], Array]:
        """Return the arrays that cut the table, and the first row of each episode, then the number of rows."""
        borders = Borders(self.options, self.unbuffered, self.rows)
        used = borders.asked_for()
        if self.listed is not None and not used:
            return [], self._listed_bounds(self.listed)
        is_told = bool(used) or self.options.settings.get("marks") == "none"
        if not is_told:
            used = self._marks_in_lanes(borders) if self.stack else borders.named()
        cuts = [mark.bounds for mark in used] + [self.stack.bounds if self.stack else [0]]
        bounds = marks.bounds_at(np.concatenate(cuts), self.rows)
        if not (is_told or self.stack or self.limit):
            small = {name: column for name, column in self.unbuffered.items() if column.shape == (1,)}
            numbers = self.source.attrs | self.source.metadata(self.scalars | small)
            borders.check_nothing_else_marks(used, bounds, numbers)
        return used, bounds

    def _reset_rows(self) -> set[int]:
        cuts = [mark.bounds for mark in self.marks if mark.kind == "last_flags"]
        lanes = self.stack.bounds if self.stack else np.array([0, self.rows])
        after_flags = np.setdiff1d(np.concatenate([lanes, *cuts]), lanes)
        return autoreset.reset_rows(self.options, self.unbuffered, after_flags, self.rows)

    def _steps(self, index: int) -> range:
        """Return the rows of an episode's steps."""
        start, stop = self.bounds[index : index + 2].tolist()
        return range(start + 1 if start in self.resets else start, stop)

    def _marks_in_lanes(self, borders: Borders) -> list[Mark]:
        """Return the marks of an environment that was reset within its lane. A flag that stays set is none."""
        found = borders.named_by_row()
        if self.options.settings.get("padding") != "none":
            return found
        return [mark for mark in found if mark.kind != "last_flags" or not marks.stay_set(self.all[mark.name][:])]

    def _listed_bounds(self, ends: Array) -> Array:
        bounds = np.concatenate([[0], ends]).astype(np.int64)
        if (np.diff(bounds) < 0).any():
            raise FormatError("the list of episode ends does not rise; the file is damaged")
        if "rows" in self.options.settings:
            bounds = bounds[bounds <= self.rows]
        return bounds if bounds[-1] >= self.rows else np.append(bounds, self.rows)

    def _flag(self, is_meant: Callable[[str], bool], index: int) -> bool:
        """Say whether a flag of such a name is set on the episode's last row, or for the whole episode."""
        for name in self._flag_names(is_meant):
            last = self._last_row(name, index)
            if last is not None and last.any():
                return True
        return False

    @functools.cached_property
    def _flag_names(self) -> Callable[[Callable[[str], bool]], list[str]]:
        flags = [name for name, column in self.all.items() if column.dtype.kind in "biuf" and not under(name, "obs")]
        return functools.cache(lambda is_meant: [name for name in flags if is_meant(name)])

    def _last_row(self, name: str, index: int) -> Array | None:
        column = self.all[name]
        if count(column) == self.rows:
            row = self.bounds[index + 1] - 1
        elif count(column) == self.rows + len(self.bounds) - 1:
            row = self.bounds[index + 1] + index
        elif count(column) == self.rows + 1:  # A flag on a first row tells how the episode before it ended.
            is_late = any(mark.name == name and mark.kind == "first_flags" for mark in self.marks)
            row = self.bounds[index + 1] - (0 if is_late else 1)
        elif self.stack and count(column) == len(self.bounds) - 1:
            row = index
        else:
            return None
        return column[row : row + 1]

    def _ending(self, index: int) -> Ending:
        terminal = self._flag(mark_names.is_terminal, index)
        if "action" in self.late:
            stops = "discount" in self.all and not self._flag(_is_discount, index)
            is_last = "step_type" in self.all and np.any(self._last_row("step_type", index) == _LAST_STEP_TYPE)
            return ending(stops or terminal, is_last or self._flag(_is_last, index))
        timeout = self._flag(mark_names.is_timeout, index) or self.is_at_limit(index)
        stops = [self._last_row(mark.name, index) == 0 for mark in self.marks if mark.kind == "continues"]
        done = self._flag(mark_names.is_done, index) or np.any(stops)
        return ending(terminal or (done and not timeout), timeout or self._flag(_is_last, index))

    def _of(self, kind: str) -> dict[str, Any]:
        return {name: self.all[name] for name, found in self._kinds.items() if found == kind}

    @functools.cached_property
    def _closed(self) -> Array:
        """The rows after which a longer column has a spare one: the end of each episode, lane or the whole table."""
        spares = {count(column) - self.rows for name, column in self.all.items() if under(name, "obs")}
        if len(self.bounds) - 1 in spares:
            return self.bounds[1:]
        if self.stack:
            return self.stack.bounds[1:]
        return self.bounds[-1:] if 1 in spares else self.bounds[1:]

    @functools.cached_property
    def _kinds(self) -> dict[str, str]:
        """Say for each column whether it has a row for each step, for each episode, or neither."""
        spent = {mark.name for mark in self.marks if mark.name in _SPENT_FLAGS or mark.kind in marks.LIST_KINDS}
        kinds = {}
        for name, column in self.all.items():
            if name in spent:
                continue
            if under(name, "metadata"):
                kinds[name] = "dataset"
            elif count(column) == self.rows:
                kinds[name] = "step"
            elif count(column) == self.rows + len(self._closed) and not under(name, "next_obs", "action", "reward"):
                kinds[name] = "observation"
            elif under(name, "obs", "next_obs", "action", "reward"):
                raise FormatError(f"{name!r} has {count(column)} rows, but there are {self.rows} steps")
            else:
                kinds[name] = "episode" if count(column) == len(self.bounds) - 1 else "dataset"
        return kinds

    def _columns(self, index: int) -> dict[str, Any]:
        steps = self._steps(index)
        start = steps.start
        stop = steps.stop
        columns = {}
        for name, column in self._of("observation").items():
            passed = int(np.searchsorted(self._closed, start, "right"))
            columns[name] = Span(
                column, start + passed, stop + passed + int(stop in self.resets or self._has_final(index, passed))
            )
        for name, column in self._of("step").items():
            if under(name, *self.late):
                columns[name] = Span(column, start + 1, stop)
            elif stop in self.resets and under(name, "obs") and not has_next(name, self.all):
                columns[name] = Span(column, start, stop + 1)
            else:
                columns[name] = Span(column, start, stop - 1 if self.late and under(name, "action") else stop)
        return columns

    def _has_final(self, index: int, passed: int) -> bool:
        """Say whether the row after the episode is its final observation, and not what a reset gave."""
        if passed == len(self._closed) or self._closed[passed] != self.bounds[index + 1]:
            return False
        return bool(self.resets) or len(self._closed) == len(self.bounds) - 1 or self._ending(index) is None

    def _report(self) -> None:
        note = self.source.note
        lengths = np.diff(self.bounds)
        flags = [mark.name for mark in self.marks if mark.kind == "last_flags"]
        if self.padding:
            note("skipped", f"{self.padding:,} rows of padding")
        if "action" in self.late:
            note("converted", "each row holds the action and reward that led to it, so they move up a row")
            if "step_type" in self.all and self.all["step_type"][:1].any():
                note("skipped", "the first row's action and reward, whose observation is in another file")
        if self.listed is not None and not self.marks:
            if len(lengths) > len(self.listed):
                note("warning", "rows after the last listed episode were kept as an unfinished one")
        elif self.options.split_on or self.limit:
            return
        elif not self.marks and not self.stack:
            note("guessed", "nothing marks episode ends, so the file is one episode; see --split-on")
        elif flags and "reward" in self.all and all(map(_says_no_timeout, flags)):
            note("guessed", "no timeouts are marked, so every marked end is a termination; see --ending, and "
                 "--set max_steps=N if episodes can time out")  # fmt: skip
        elif np.count_nonzero(lengths == 1) > len(lengths) / 2 and "timeouts" in flags:
            note("warning", "most episodes have one step, as in AntMaze, where `terminals` stays set at the "
                 "goal; transitions are right, and --split-on timeouts keeps whole trajectories")  # fmt: skip


def _is_discount(name: str) -> bool:
    return name == "discount"


def _is_last(name: str) -> bool:
    return name in ("episode_terminals", "is_last")


def _says_no_timeout(name: str) -> bool:
    return mark_names.is_terminal(name) or mark_names.is_done(name)
