"""Where the episodes of a flat table begin. An array that may say so is used, or asked about."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers import mark_names, marks
from episodestore.formats.containers.columns import count, next_pairs, under
from episodestore.formats.containers.questions import Reading, choice, question, setting
from episodestore.formats.importing.source import Options
from episodestore.wording import counted, listing

_ONE_EPISODE = setting("the table is one episode", "marks", "none")
_FIRST_STEP_TYPE = 0
_JUMPS = 16
#: The readings to try for a list, by what its name says.
_COVERING: dict[str | None, list[str]] = {
    "lengths": ["lengths"],
    "starts": ["starts", "ends"],
    "ends": ["ends", "last_rows"],
    "last_rows": ["last_rows", "ends"],
    None: ["starts", "ends", "last_rows", "lengths"],
}


class Mark(NamedTuple):
    """The bounds that one array gives, read as one kind."""

    name: str
    kind: str
    bounds: Array

    def reading(self) -> Reading:
        episodes = counted(len(self.bounds) - 1, "episode")
        return Reading(
            meaning=f"{episodes}, as {self.name!r} {marks.MEANINGS[self.kind]}",
            flags=("--split-on", self.name, "--set", f"marks={self.kind}"),
        )


@dataclasses.dataclass
class Borders:
    """Finds the marks among `columns`, which have their standard names, for a table of `rows` steps."""

    options: Options
    columns: Mapping[str, Any]
    rows: int

    def asked_for(self) -> list[Mark]:
        """Return the marks that --split-on names."""
        kind = choice(self.options, "marks", (*marks.LIST_KINDS, *marks.ROW_KINDS, "none"))
        if kind not in (None, "none") and not self.options.split_on:
            raise UsageError(f"marks={kind} says how to read an array; name it with --split-on")
        return [self._asked_for(name, None if kind == "none" else kind) for name in self.options.split_on]

    def named(self) -> list[Mark]:
        """Return the marks that go by their names. Raises if one fits no reading, or two contradict each other."""
        if "episode_terminals" in self.columns:  # d3rlpy: `terminals` can be set before the end too.
            return [self._asked_for("episode_terminals", "last_flags")]
        by_row = self.named_by_row()
        lists = self._named_lists()
        listed = lists or [mark for mark in by_row if mark.kind == "ids"]
        if listed:
            by_row = [mark for mark in by_row if not self._stays_set_within(mark, listed[0])]
        for mark in (*lists[1:], *by_row) if lists else ():
            if not np.isin(mark.bounds, lists[0].bounds).all():
                problem = f"{lists[0].name!r} and {mark.name!r} put the ends of episodes at different rows"
                raise question(self.options, problem, [lists[0].reading(), mark.reading()])
        return lists + by_row

    def named_by_row(self) -> list[Mark]:
        found = []
        for name, column in self._free_columns():
            kind = mark_names.row_mark(name)
            if (kind or name == "step_type") and self._is_by_row(column):
                found += self._named_by_row(name, kind)
        # A count of steps may also count those of a phase, so it decides only where nothing else does.
        surer = [mark for mark in found if mark.kind != "steps"]
        return surer if any(len(mark.bounds) > 2 and mark.kind in ("ids", "first_flags") for mark in surer) else found

    def check_nothing_else_marks(self, used: list[Mark], bounds: Array, attrs: Mapping[str, Any]) -> None:
        """Raise if an array of no known name, or a number, suggests more episodes than `bounds` has."""
        episodes = len(bounds) - 1
        if next_pairs(self.columns) or self._spare_observations() == episodes:
            return  # The observations themselves show where episodes end.
        if any(mark.kind in (*marks.LIST_KINDS, "ids", "first_flags") for mark in used):
            return
        is_closed = any(mark.kind == "last_flags" and self._values(mark.name)[-1] for mark in used)
        is_unmarked = episodes == 1 and not is_closed
        likely = [*self._likely_lists(), *(self._likely_by_row() if is_unmarked else ())]
        likely = [mark for mark in likely if len(mark.bounds) > len(bounds) and np.isin(bounds, mark.bounds).all()]
        if self._spare_observations() > 1:
            likely = [mark for mark in likely if len(mark.bounds) - 1 == self._spare_observations()]
        if likely:
            names = listing(dict.fromkeys(mark.name for mark in likely))
            readings = [*(mark.reading() for mark in likely), self._by_flags_alone()]
            raise question(self.options, f"{names} may mark episodes", readings)
        if episodes == 1:
            self._check_numbers(attrs)

    def _by_flags_alone(self) -> Reading:
        names = [mark.name for mark in self.named_by_row() if len(mark.bounds) > 2]
        if not names:
            return _ONE_EPISODE
        return Reading(meaning=f"episodes are marked by {listing(names)} alone", flags=("--split-on", ",".join(names)))

    def _check_numbers(self, attrs: Mapping[str, Any]) -> None:
        """Raise if the file tells of several episodes without saying where they are."""
        for name, length in self._stated_lengths(attrs):
            if 0 < length < self.rows:
                readings = [_ONE_EPISODE]
                if length == int(length):
                    readings.insert(0, setting(f"episodes of {length:.0f} steps", "max_steps", int(length)))
                problem = f"{name!r} tells of several episodes, but nothing marks their ends in {self.rows} rows"
                raise question(self.options, problem, readings)

    def _stated_lengths(self, attrs: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
        for name, value in attrs.items():
            if isinstance(value, list) and len(value) == 1:
                value = value[0]
            if isinstance(value, int | float) and value > 0:
                if mark_names.is_limit(name):
                    yield name, value
                elif mark_names.is_number_of_episodes(name):
                    yield name, self.rows / value
        for name, column in self._free_columns():
            if mark_names.has_one_for_each_episode(name) and 0 < count(column) < self.rows:
                yield name, self.rows / count(column)
            elif mark_names.list_mark(name) == "lengths" and self._is_by_row(column):
                yield name, float(self._values(name)[0])

    def _asked_for(self, name: str, kind: str | None) -> Mark:
        if name not in self.columns and f"obs/{name}" in self.columns:
            name = f"obs/{name}"
        if name not in self.columns:
            raise UsageError(f"there is no column {name!r} to split on; there are {listing(self.columns)}")
        column = self.columns[name]
        if kind in marks.LIST_KINDS or not self._is_by_row(column):
            if not self._is_list(name):
                raise FormatError(
                    f"{name!r} must have one value for each of {self.rows} rows, or list rows or lengths; "
                    f"got {column.dtype} of shape {column.shape}"
                )
            mark = self._list(name, kind) if kind else self._named_list(name)
            if mark is None:
                raise FormatError(f"{name!r} does not fit {self.rows} rows if it {marks.MEANINGS[str(kind)]}")
            return mark
        if kind:
            return self._by_row(name, kind)
        named = self._named_by_row(name, mark_names.row_mark(name))
        return named[0] if named else self._by_row(name, "last_flags" if marks.are_flags(self._values(name)) else "ids")

    def _named_by_row(self, name: str, kind: str | None) -> list[Mark]:
        values = self._values(name)
        if name == "step_type":
            return [
                Mark(name=name, kind="first_flags", bounds=marks.row_bounds("first_flags", values == _FIRST_STEP_TYPE))
            ]
        if kind == "ids":
            is_fractional = values.dtype.kind == "f" and not marks.are_whole(values)
            return [] if is_fractional else self._by_id(name)
        if kind is None or values.dtype.kind not in "biuf":
            return []
        if kind == "steps":
            mark = self._by_row(name, kind)
            restarts = values[mark.bounds[1:-1]] <= values[:2].max()
            return [mark] if restarts.all() and len(mark.bounds) - 1 <= len(values) // 2 else []
        if kind == "resets":
            return self._resets(name) if marks.are_flags(values) and values.any() else []
        if kind == "last_flags" and len(values) == self.rows + 1 and values[1:-1].any():
            raise self._first_or_last(name)
        is_flag = marks.are_flags(values) or mark_names.is_terminal(name) or mark_names.is_done(name)
        return [self._by_row(name, kind)] if is_flag else []

    def _resets(self, name: str) -> list[Mark]:
        values = self._values(name)
        if values[0] != values[-1]:
            return [self._by_row(name, "first_flags" if values[0] else "last_flags")]
        raise self._first_or_last(name)

    def _first_or_last(self, name: str) -> FormatError:
        readings = [self._by_row(name, kind).reading() for kind in ("first_flags", "last_flags")]
        return question(self.options, f"{name!r} may be set on first rows or on last rows", readings)

    def _by_id(self, name: str) -> list[Mark]:
        mark = self._by_row(name, "ids")
        runs = len(mark.bounds) - 1
        if runs <= self.rows * 3 // 4:
            return [mark]
        values = self._values(name)
        if len(np.unique(values)) >= runs:
            return [mark] if mark_names.is_plainly_episode(name) else []
        readings = [mark.reading()]
        if "steps" in marks.likely_row_kinds(values):
            readings.append(self._by_row(name, "steps").reading())
        problem = f"rows with the same {name!r} do not lie together; if episodes are interleaved, sort the rows by it"
        raise question(self.options, problem, readings)

    def _by_row(self, name: str, kind: str) -> Mark:
        values = self._values(name)
        if len(values) == self.rows + 1:
            values = values[:-1]
        return Mark(name=name, kind=kind, bounds=self._in_steps(marks.row_bounds(kind, values)))

    def _in_steps(self, bounds: Array) -> Array:
        """Return bounds that count observations, of which each episode has one more than steps, in steps."""
        if bounds[-1] == self.rows:
            return bounds
        if bounds[-1] != self.rows + len(bounds) - 1:
            raise FormatError(f"{bounds[-1]} observations in {len(bounds) - 1} episodes do not fit {self.rows} steps")
        return bounds - np.arange(len(bounds))

    def _stays_set_within(self, mark: Mark, listed: Mark) -> bool:
        """Say whether a flag is set over stretches of the listed episodes, so that it is no border."""
        if mark.kind != "last_flags" or np.isin(mark.bounds, listed.bounds).all():
            return False
        return marks.stay_set(self._values(mark.name))

    def _named_lists(self) -> list[Mark]:
        names = [name for name, column in self._free_columns() if not self._is_by_row(column)]
        names = [name for name in names if mark_names.list_mark(name) and self._is_list(name)]
        # Those that account for the whole table come first, and settle what the others mean.
        sure = [mark for mark in map(self._covering_list, names) if mark]
        doubtful = [name for name in names if all(mark.name != name for mark in sure)]
        return sure or [self._named_list(name) for name in doubtful[:1]]

    def _covering_list(self, name: str) -> Mark | None:
        values = self._values(name)
        said = mark_names.list_mark(name)
        kinds = _COVERING[said]
        for rows, kind in itertools.product((self.rows, self.rows + self._spare_observations()), kinds):
            if marks.covers(kind, values, rows):
                may_count_observations = kind == "starts" and 1 < len(values) == self._spare_observations()
                return self._starts_of_either(name) if may_count_observations else self._list(name, kind)
        return None

    def _starts_of_either(self, name: str) -> Mark:
        """Return starts that may count steps or observations, as the flags or jumps of the observations show."""
        either = self._lists(name, ["starts", "starts_of_obs"])
        either = [mark for mark in either if len(mark.bounds) - 1 == self._spare_observations()] or either
        flagged = [mark.bounds for mark in self.named_by_row() if len(mark.bounds) > 2]
        agreeing = [mark for mark in either if all(np.isin(bounds, mark.bounds).all() for bounds in flagged)]
        if len(agreeing) == 1:
            return agreeing[0]
        for mark, other in itertools.permutations(either):
            if self._jumps(mark).min() > 3 * self._jumps(other).max():
                return mark
        problem = f"{name!r} may count steps or observations"
        raise question(self.options, problem, [mark.reading() for mark in either])

    def _jumps(self, mark: Mark) -> Array:
        """Return how far the observation moves at the first borders, if each episode has a final one."""
        column = next(column for name, column in self.columns.items() if under(name, "obs"))
        firsts = (mark.bounds + np.arange(len(mark.bounds)))[1:-1][:_JUMPS]
        if column.dtype.kind not in "iuf" or not len(firsts):
            return np.zeros(1)
        pairs = [np.asarray(column[row - 1 : row + 1], np.float64) for row in firsts]
        return np.array([np.abs(pair[-1] - pair[0]).mean() for pair in pairs])

    def _named_list(self, name: str) -> Mark:
        covering = self._covering_list(name)
        if covering:
            return covering
        values = self._values(name)
        said = mark_names.list_mark(name)
        is_plain = said == "last_rows" or (said == "starts" and values[0] != 1) or name.endswith("episode_ends")
        plain = self._list(name, str(said)) if is_plain else None
        if plain:
            return plain
        kinds = {"lengths": ["lengths"], "starts": ["starts", "starts_from_1"]}.get(str(said), ["ends", "last_rows"])
        readings = [mark.reading() for mark in self._lists(name, kinds)]
        problem = f"{name!r}, which is {listing(values.tolist(), 6)}, does not account for the {self.rows} rows"
        raise question(self.options, problem, [*readings, self._by_flags_alone()])

    def _likely_lists(self) -> Iterator[Mark]:
        for name, column in self._free_columns():
            if self._is_by_row(column) or mark_names.is_unrelated(name) or not self._is_list(name):
                continue
            values = self._values(name)
            kinds = [
                kind for kind in ("starts", "ends", "last_rows", "lengths") if marks.covers(kind, values, self.rows)
            ]
            for mark in self._lists(name, kinds or (["starts", "last_rows"] if len(values) > 1 else [])):
                if np.median(np.diff(mark.bounds)) > 1:
                    yield mark

    def _likely_by_row(self) -> Iterator[Mark]:
        for name, column in self._free_columns():
            if self._is_by_row(column) and self.rows > 1:
                kinds = marks.likely_row_kinds(self._values(name))
                if mark_names.row_mark(name) == "steps" and column.dtype.kind in "iuf":
                    kinds = ["steps"]
                yield from (self._by_row(name, kind) for kind in kinds if count(column) == self.rows)

    def _lists(self, name: str, kinds: Iterable[str]) -> list[Mark]:
        return [mark for mark in (self._list(name, kind) for kind in kinds) if mark]

    def _list(self, name: str, kind: str | None) -> Mark | None:
        values = self._values(name)
        bounds = marks.list_bounds(str(kind), values, self.rows)
        if bounds is None and self._spare_observations():
            bounds = marks.list_bounds(str(kind), values, self.rows + self._spare_observations())
        return None if bounds is None else Mark(name=name, kind=str(kind), bounds=self._in_steps(bounds))

    def _is_list(self, name: str) -> bool:
        """Say whether the array holds one whole number for each episode, or a first row and an end."""
        column = self.columns[name]
        if not 0 < count(column) <= self.rows + 1 or column.shape[1:] not in ((), (1,), (2,)):
            return False
        return column.dtype.kind in "iuf" and marks.are_whole(self._values(name))

    def _is_by_row(self, column: Any) -> bool:
        counts = (self.rows, self.rows + self._spare_observations())
        return marks.one_value_a_row(column) and count(column) in counts

    def _spare_observations(self) -> int:
        """Return how many more observations there are than steps."""
        counts = (count(column) for name, column in self.columns.items() if under(name, "obs"))
        return max(0, max(counts, default=0) - self.rows)

    def _free_columns(self) -> list[tuple[str, Any]]:
        """Return the columns that may be marks. Diffusion Policy's layout files every array under `obs`."""
        free = []
        for name, column in self.columns.items():
            is_filed = under(name, "obs") and mark_names.row_mark(name) in ("ids", "first_flags")
            if is_filed or not under(name, "obs", "next_obs", "action", "reward"):
                free.append((name, column))
        return free

    def _values(self, name: str) -> Array:
        return np.asarray(self.columns[name][:]).reshape(-1)


def limited(bounds: Array, limit: int) -> Array:
    """Return the bounds, with an episode of more than `limit` rows cut into episodes of that length."""
    firsts = [np.arange(start, stop, limit) for start, stop in itertools.pairwise(bounds)]
    return np.concatenate([*firsts, bounds[-1:]])
