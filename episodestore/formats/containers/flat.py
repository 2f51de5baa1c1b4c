"""Tables that hold all episodes end to end, with flags to say where each one ends."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import (
    Buffered,
    Span,
    breaks,
    count,
    digest,
    ending,
    next_pairs,
    plain,
    standard,
    under,
)
from episodestore.formats.importing.source import Ending, Episode, Unit
from episodestore.wording import listing

SETTINGS = {"max_steps": "the time limit, for a file that does not mark timeouts"}
_TERMINALS = ("terminals", "terminal", "terminations", "terminated")
_DONES = ("dones", "done")
_TIMEOUTS = ("timeouts", "timeout", "truncations", "truncated")
_STARTS = ("episode_starts", "is_first")
_FLAGS = (*_TERMINALS, *_DONES, *_TIMEOUTS, *_STARTS)
_FIRST, _LAST = 0, 2  # Values of dm_env's `step_type`.
_COUNTERS = re.compile(r"(episode|traj)(_id|_idx|_index)?s?")


def by_role(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns under their standard names. States are the observations if their next ones are there."""
    named = standard(columns)
    for name in ("states", "state"):
        if {name, f"next_{name}"} <= named.keys() and not any(under(key, "obs", "next_obs") for key in named):
            named["obs"], named["next_obs"] = named.pop(name), named.pop(f"next_{name}")
    return named


class Table:
    """Columns of N rows. Observations may have one more row for each episode: its final observation.

    `ends` gives the row after each episode, where the format lists them instead of setting flags.
    """

    def __init__(self, source: Columnar, columns: Mapping[str, Any], ends: Array | None = None) -> None:
        self.source, self.listed = source, ends
        named = by_role(columns)
        self.rows = source.length(named)
        self.all = {name: Buffered(column) for name, column in named.items() if column.shape}
        self.scalars = {name: column for name, column in named.items() if not column.shape}
        if not (limit := source.options.settings.get("max_steps", "0")).isdecimal():
            raise UsageError(f"max_steps must be a whole number, got {limit!r}")
        self.limit = int(limit)
        self.on_arrival = ends is None and not (source.options.split_on or self.limit) and self._has_time_steps()
        self.split_on = list(source.options.split_on) or ([] if ends is not None else self._usual_flags())

    def units(self, prefix: str = "") -> Iterator[Unit]:
        self._report()
        for index in range(len(self.bounds) - 1):
            yield Unit(f"{prefix}episode_{index}", digest(self._columns(index)), index)

    def read(self, index: int) -> Iterable[Episode]:
        """Return the flagged episode; in parts if its next observations show ends that have no flag."""
        if self.bounds[index + 1] > self.rows:
            raise FormatError(f"it ends at row {self.bounds[index + 1]}, but there are only {self.rows} rows")
        columns = self._columns(index)
        cuts = sorted({step + 1 for pair in next_pairs(columns) for step in breaks(*pair)})
        self.source.attrs.update(self.metadata)
        attrs = {name: plain(column[index : index + 1][0]) for name, column in self._of("episode").items()}
        if cuts and self.source.options.split_on:
            self.source.note("skipped", "next observations that differ from the following row's observation")
        if not cuts or self.source.options.split_on:
            return [self.source.assemble(columns, attrs, self._ending(index))]
        self.source.note("guessed", "an episode ends where the next observation is not the following row's")
        edges = [0, *cuts, int(self.bounds[index + 1] - self.bounds[index])]
        return (
            self.source.assemble(
                {name: Span(column, start, stop) for name, column in columns.items()},
                attrs,
                self._ending(index) if stop == edges[-1] else "truncated",
            )
            for start, stop in itertools.pairwise(edges)
        )

    def is_at_limit(self, index: int) -> bool:
        return bool(self.limit and self.bounds[index + 1] - self.bounds[index] == self.limit)

    @functools.cached_property
    def bounds(self) -> Array:
        """The first row of each episode, then the number of rows."""
        if self.listed is not None and not self.split_on:
            bounds = np.concatenate([[0], self.listed]).astype(np.int64)
            if (np.diff(bounds) < 0).any():
                raise FormatError("the list of episode ends does not rise; the file is damaged")
            return bounds if bounds[-1] >= self.rows else np.append(bounds, self.rows)
        cuts = [self._cuts(name) for name in self.split_on]
        bounds = np.unique(np.concatenate([[0, self.rows], *cuts]))
        if self.limit:
            limits = (np.arange(start, stop, self.limit) for start, stop in itertools.pairwise(bounds))
            bounds = np.concatenate([*limits, [self.rows]])
        return bounds

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        return self.source.metadata(self.scalars | self._of("dataset"))

    def _has_time_steps(self) -> bool:
        """Say whether a row holds the action and reward that led to it, as in V-D4RL: a first row has a filler."""
        if not {"step_type", "action"} <= self.all.keys() or any(name.startswith("next_") for name in self.all):
            return False
        firsts = np.flatnonzero(self.all["step_type"][:] == _FIRST).tolist()
        return bool(firsts) and not any(self.all["action"][row : row + 1].any() for row in firsts)

    def _usual_flags(self) -> list[str]:
        if self.on_arrival:
            return ["step_type"]
        if "episode_terminals" in self.all:  # d3rlpy: `terminals` can be set before the end too.
            return ["episode_terminals"]
        marks = (name for name in self.all if name in _FLAGS or _COUNTERS.fullmatch(name))
        return [name for name in marks if count(self.all[name]) == self.rows]

    def _cuts(self, name: str) -> Array:
        column = self.all.get(name, self.all.get(f"obs/{name}"))
        if column is None:
            raise UsageError(f"there is no column {name!r} to split on; there are {listing(self.all)}")
        if column.shape not in ((self.rows,), (self.rows, 1)):
            raise FormatError(f"{name!r} must have one value for each of {self.rows} rows, got {column.shape}")
        values = np.asarray(column.column[:]).reshape(-1)
        if name == "step_type":
            return np.flatnonzero(values == _FIRST)
        if _COUNTERS.fullmatch(name) or not np.isin(values, (0, 1)).all():
            return np.flatnonzero(values[1:] != values[:-1]) + 1
        return np.flatnonzero(values) + (name not in _STARTS)

    def _flag(self, names: Iterable[str], row: int) -> bool:
        columns = (self.all[name] for name in names if name in self.all)
        return any(count(column) == self.rows and column[row : row + 1].any() for column in columns)

    def _ending(self, index: int) -> Ending:
        last = self.bounds[index + 1] - 1
        if self.on_arrival:
            stops = "discount" in self.all and not self._flag(["discount"], last)
            return ending(stops or self._flag(_TERMINALS, last), self.all["step_type"][last : last + 1] == _LAST)
        timeout = self._flag(_TIMEOUTS, last) or self.is_at_limit(index)
        terminal = self._flag(_TERMINALS, last) or (self._flag(_DONES, last) and not timeout)
        return ending(terminal, timeout or self._flag(["episode_terminals"], last))

    def _of(self, kind: str) -> dict[str, Any]:
        return {name: self.all[name] for name, found in self._kinds.items() if found == kind}

    @functools.cached_property
    def _kinds(self) -> dict[str, str]:
        """Say for each column whether it has a row for each step, for each episode, or neither."""
        episodes, kinds = len(self.bounds) - 1, {}
        for name, column in self.all.items():
            if name in self.split_on and name in (*_FLAGS, "episode_terminals", "step_type"):
                continue  # The endings say all that it does.
            if under(name, "metadata"):
                kinds[name] = "dataset"
            elif under(name, "obs") and count(column) == self.rows + episodes:
                kinds[name] = "observation"
            elif count(column) == self.rows:
                kinds[name] = "step"
            elif under(name, "obs", "next_obs", "action", "reward"):
                raise FormatError(f"{name!r} has {count(column)} rows, but there are {self.rows} steps")
            else:
                kinds[name] = "episode" if count(column) == episodes else "dataset"
        return kinds

    def _columns(self, index: int) -> dict[str, Any]:
        start, stop = self.bounds[index : index + 2].tolist()
        longer = {name: Span(c, start + index, stop + index + 1) for name, c in self._of("observation").items()}
        late = ("action", "reward", "discount") if self.on_arrival else ()
        return longer | {name: Span(c, start + under(name, *late), stop) for name, c in self._of("step").items()}

    def _report(self) -> None:
        note, lengths = self.source.note, np.diff(self.bounds)
        flags = {name for name in self.split_on if not _COUNTERS.fullmatch(name)}
        if self.on_arrival:
            note("guessed", "each row holds the action and reward that led to its observation, as in V-D4RL")
            if self.all["step_type"][:1].any():
                note("skipped", "the first row's action and reward, whose observation is in another file")
        elif "step_type" in self.all:
            note("warning", "`step_type` is not interpreted: if each row holds the action and reward that led to "
                 "its observation, as in V-D4RL, they are a step late")  # fmt: skip
        if self.listed is not None and not self.split_on:
            if len(lengths) > len(self.listed):
                note("warning", "rows after the last listed episode were kept as an unfinished one")
        elif self.source.options.split_on or self.limit:
            return
        elif not self.split_on:
            note("guessed", "nothing marks episode ends, so the file is one episode; see --split-on")
        elif "is_first" in self.split_on:
            note("guessed", "each row is a step, with the action taken from its observation and that reward")
        elif flags and flags <= {*_TERMINALS, *_DONES} and "reward" in self.all:
            note("guessed", "no timeouts are marked, so every marked end is a termination; see --ending, and "
                 "--set max_steps=N if episodes can time out")  # fmt: skip
        elif np.count_nonzero(lengths == 1) > len(lengths) / 2 and "timeouts" in self.split_on:
            note("warning", "most episodes have one step, as in AntMaze, where `terminals` stays set at the "
                 "goal; transitions are right, and --split-on timeouts keeps whole trajectories")  # fmt: skip
