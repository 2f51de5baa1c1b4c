"""The episodes of one run: its values by field, paired into steps, with a final observation, an ending and attrs."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array, Attrs, Json
from episodestore.fields.field import Field
from episodestore.fields.roles import named_like_observation
from episodestore.formats.logs.names import END_FLAGS
from episodestore.formats.logs.pairing import Pairing
from episodestore.formats.logs.plan import Plan
from episodestore.formats.logs.rows import Note
from episodestore.formats.logs.runs import Run, Values, blanks, is_blank
from episodestore.formats.source import Ending, SourceEpisode

#: A field's values, one for each row. Those of a ragged field are a list.
Steps = Array | list[Array]
#: Some rows of a run, by column.
Part = dict[str, Values]

_ACTION = re.compile(r"act(ion)?s?(?!_mask)([_./].*)?")
_REWARD = re.compile(r"reward([_./].*)?")
# Gym's info, printed as a dict in one cell.
_TIMED_OUT = re.compile(r"TimeLimit\.truncated['\"]: (np\.)?true", re.IGNORECASE)
_PAIRED = {
    "next": "each episode's first row to its first observation: actions and rewards are taken from the next row",
    "next-reward": "each episode's last row to its final observation: rewards are taken from the next row",
    "final": "an episode's last row to its final observation",
}


class EpisodeMaker:
    """Turns runs into episodes."""

    def __init__(self, plan: Plan, pairing: Pairing, max_steps: int | None, note: Note) -> None:
        self._plan = plan
        self._pairing = pairing
        self._max_steps = max_steps
        self._note = note

    def episodes(self, run: Run) -> list[SourceEpisode]:
        borders = [0, *self._borders(run), len(run)]
        parts = (_sliced(run.values, start, stop) for start, stop in itertools.pairwise(borders))
        return [self._episode(part) for part in parts if not self._only_repeats_an_observation(part)]

    def _borders(self, run: Run) -> list[int]:
        """Return the rows at which the values show a new episode, though nothing marks one."""
        if self._pairing.cuts_at_bare_rows and self._plan.action_columns:
            rows = np.flatnonzero(self._bare(run.values))
            starts = rows if self._pairing.kind == "next" else rows + 1
            return [start for start in starts.tolist() if 0 < start < len(run)]
        if not self._plan.following or self._pairing.kind != "same":
            return []
        jumps = np.zeros(len(run) - 1, bool)
        for field, columns in self._plan.following.items():
            for now, later in zip(self._plan.groups[field], columns):
                jumps |= _differ(run.values[later][:-1], run.values[now][1:])
        if jumps.any():
            self._note("converted", "rows to several episodes, where the next observation is not that of the next row")
        if self._plan.action_columns:
            is_spare = self._holds_only_observation(run.values)
            jumps |= is_spare[1:] | is_spare[:-1]
        return [row + 1 for row in np.flatnonzero(jumps).tolist()]

    def _bare(self, part: Part) -> Array:
        return blanks(part[name] for name in self._plan.action_columns)

    def _holds_only_observation(self, part: Part) -> Array:
        """Say for each row whether it is a first or last one that has no action, reward or next observation."""
        rewards = self._plan.groups.get("reward", [])
        later = [name for columns in self._plan.following.values() for name in columns]
        empty = blanks(part[name] for name in (*self._plan.action_columns, *rewards, *later))
        empty[1:-1] = False
        return empty

    def _only_repeats_an_observation(self, part: Part) -> bool:
        """Say whether the part is a row for the reset or the end, in a log whose steps have both their observations."""
        if not self._plan.following or not self._plan.action_columns or _length(part) > 1:
            return False
        is_spare = bool(self._holds_only_observation(part)[0])
        if is_spare:
            self._note("skipped", "a row with only an observation, beside rows that have their next observations")
        return is_spare

    def _episode(self, part: Part) -> SourceEpisode:
        episode = SourceEpisode(
            {field: self._stacked(part, field, names) for field, names in self._plan.groups.items()}
        )
        if self._has_extra_row(part):
            self._pair(episode)
        elif self._plan.following:
            episode.final = self._last_next_observation(part)
        episode.ending = self._ending(part, steps=len(next(iter(episode.steps.values()))))
        episode.attrs |= self._attrs(part)
        episode.task = episode.attrs.pop("task", None)
        return episode

    def _stacked(self, part: Part, name: str, columns: list[str]) -> Steps:
        field = self._plan.fields[name]
        if field.ragged:
            return [np.asarray(row, field.dtype) for row in part[columns[0]]]
        # Whole actions are floats until the rows that lack one are gone.
        has_blanks = field.dtype.kind == "i" and self._plan.columns[columns[0]].missing
        dtype = np.dtype(np.float64) if has_blanks else field.dtype
        if dtype.kind == "U":
            dtype = np.dtype(object)
        stacked = np.stack([np.array(part[column], dtype) for column in columns], axis=1)
        return stacked.reshape(len(stacked), *field.shape)

    def _has_extra_row(self, part: Part) -> bool:
        if self._pairing.kind == "final" and not self._pairing.is_given:
            return bool(self._bare(part)[-1])
        return self._pairing.kind != "same"

    def _pair(self, episode: SourceEpisode) -> None:
        """Make T + 1 rows into T steps. What the spare row holds beside an observation is kept in attrs."""
        self._note("converted", _PAIRED[self._pairing.kind])
        final = {}
        for name, values in episode.steps.items():
            is_late = self._is_a_row_late(name, values)
            spare = values[0] if is_late else values[-1]
            episode.steps[name] = _as_declared(values[1:] if is_late else values[:-1], self._plan.fields[name])
            if named_like_observation(name):
                final[name] = spare
            elif not is_blank(spare):
                episode.attrs.setdefault("first_row" if is_late else "last_row", {})[name] = _as_json(spare)
        episode.final = final or None

    def _is_a_row_late(self, name: str, values: Steps) -> bool:
        """Say whether a field's value for a step stands on the row of the observation that the step led to."""
        if self._pairing.kind == "final" or named_like_observation(name):
            return False
        if _ACTION.fullmatch(name):
            return self._pairing.kind == "next"
        is_flag = self._plan.role(self._plan.groups[name][0]) in END_FLAGS
        return bool(_REWARD.fullmatch(name)) or is_flag or is_blank(values[0])

    def _last_next_observation(self, part: Part) -> dict[str, Json] | None:
        last = _sliced(part, _length(part) - 1, _length(part))
        following = self._plan.following
        if all(is_blank(last[name][0]) for columns in following.values() for name in columns):
            return None
        return {field: self._stacked(last, field, columns)[0] for field, columns in following.items()}

    def _ending(self, part: Part, steps: int) -> Ending:
        roles = self._plan.roles
        ends = {role for role in END_FLAGS if role in roles and self._ends_with(part, roles[role])}
        if any(self._ends_with(part, name, 0) for name in self._plan.going_on_flags):
            ends.add("done")
        if "terminated" in ends:
            return "terminated"
        if "done" in ends and "truncated" not in ends and "terminated" not in roles:
            timed_out = any(isinstance(values[-1], str) and _TIMED_OUT.search(values[-1]) for values in part.values())
            return "truncated" if timed_out or steps == self._max_steps else "terminated"
        if ends - {"last"} or (ends and "terminated" in roles):
            return "truncated"
        return None

    def _ends_with(self, part: Part, flag: str, value: int = 1) -> bool:
        """Say whether the flag has this value on the last row, or on the last step, above a final observation."""
        rows = 2 if self._pairing.kind in ("final", "next-reward") and self._has_extra_row(part) else 1
        return value in part[flag][-rows:]

    def _attrs(self, part: Part) -> Attrs:
        attrs: Attrs = {}
        for role in ("episode", "env", "task", "split"):
            column = part.get(self._plan.roles.get(role, ""), ())
            values = [value for value in column if not isinstance(value, np.ndarray) and value != ""]
            if values:
                attrs[role] = values[0]
            if len(set(values)) > 1:
                attrs[f"{role}_changes"] = list(_changes(list(column)))
                self._note("converted", f"{role} changes within an episode; see its attr {role}_changes")
        return attrs


def _length(part: Part) -> int:
    return len(next(iter(part.values())))


def _sliced(part: Part, start: int, stop: int) -> Part:
    if stop - start == _length(part):
        return part
    return {name: values[start:stop] for name, values in part.items()}


def _differ(later: Values, now: Values) -> Array:
    """Say for each row whether a next value is given, and is not the value on the next row, but for rounding."""
    if not later:
        return np.zeros(0, bool)
    if isinstance(later, list) or isinstance(now, list):
        return np.array([not is_blank(first) and not _is_same(first, second) for first, second in zip(later, now)])
    return ~np.isnan(later) & ~np.isclose(later, now, rtol=1e-5, atol=1e-7)


def _is_same(first: Array | str, second: Array | str) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return str(first) == str(second)
    if np.array_equal(first, second):
        return True
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True)


def _as_declared(values: Steps, field: Field) -> Steps:
    if isinstance(values, np.ndarray) and field.dtype.kind == "i":
        return values.astype(field.dtype)
    return values


def _as_json(value: Array | np.generic | str) -> Json:
    return value if isinstance(value, str) else value.tolist()


def _changes(values: list[Json]) -> Iterator[list[Json]]:
    for index, value in enumerate(values):
        if index == 0 or value != values[index - 1]:
            yield [index, value]
