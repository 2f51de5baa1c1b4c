"""Choosing the marks that cut a table. An array that may be one is used or asked about, never passed over."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.ambiguity import choice, question, setting
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import (
    LIST_KINDS,
    MEANINGS,
    ROW_KINDS,
    are_flags,
    may_be_inverted,
    stay_set,
)
from episodestore.formats.containers.borders.by_list import ListMarks
from episodestore.formats.containers.borders.by_row import ONE_EPISODE, Mark
from episodestore.formats.containers.columns import count, next_pairs
from episodestore.wording import listing


class Borders(ListMarks):
    """Weighs the marks of rows and of lists against each other."""

    def asked_for(self) -> list[Mark]:
        """Return the marks that --split-on names."""
        kind = choice(self.options, "marks", (*LIST_KINDS, *ROW_KINDS, "none"))
        if kind not in (None, "none") and not self.options.split_on:
            raise UsageError(f"marks={kind} says how to read an array; name it with --split-on")
        return [self._asked_for(name, None if kind == "none" else kind) for name in self.options.split_on]

    def named(self) -> list[Mark]:
        """Return the marks that go by their names. Raises if one fits no reading, or two contradict each other."""
        if "episode_terminals" in self.columns:  # d3rlpy: `terminals` can be set before the end too.
            return [self._asked_for("episode_terminals", "last_flags")]
        by_row = self.named_by_row()
        lists = self.named_lists()
        listed = lists or [mark for mark in by_row if mark.kind == "ids"]
        if listed:
            by_row = [mark for mark in by_row if not self._stays_set_within(mark, listed[0])]
        if lists:
            self._check_agree(lists[0], lists[1:] + by_row)
        if not listed and not next_pairs(self.columns):
            for mark in by_row:
                self._check_not_inverted(mark)
        return lists + by_row

    def _check_not_inverted(self, mark: Mark) -> None:
        """Some buffers keep 1 - done under the name `dones`. Only next observations could tell."""
        if mark.kind == "last_flags" and may_be_inverted(mark.episodes, self.rows) and mark.episodes < self.rows:
            readings = [self.by_row(mark.name, "continues").reading(), mark.reading()]
            raise question(self.options, f"{mark.name!r} is set on most rows, so it may hold 1 - done", readings)

    def _check_agree(self, listed: Mark, others: list[Mark]) -> None:
        for mark in others:
            if not np.isin(mark.bounds, listed.bounds).all():
                problem = f"{listed.name!r} and {mark.name!r} put the ends of episodes at different rows"
                raise question(self.options, problem, [listed.reading(), mark.reading()])

    def check_nothing_else_marks(self, used: list[Mark], bounds: Array, attrs: Attrs) -> None:
        """Raise if an array of no known name, or a number, suggests more episodes than `bounds` has."""
        episodes = len(bounds) - 1
        if next_pairs(self.columns) or self.spare_observations() == episodes:
            return  # The observations themselves show where episodes end.
        if any(mark.kind in (*LIST_KINDS, "ids", "first_flags") for mark in used):
            return
        is_closed = any(mark.kind == "last_flags" and self.values(mark.name)[-1] for mark in used)
        is_unmarked = episodes == 1 and not is_closed
        likely = [*self.likely_lists(), *(self.likely_by_row() if is_unmarked else ())]
        likely = [mark for mark in likely if len(mark.bounds) > len(bounds) and np.isin(bounds, mark.bounds).all()]
        if self.spare_observations() > 1:
            likely = [mark for mark in likely if mark.episodes == self.spare_observations()]
        if likely:
            suspects = listing(dict.fromkeys(mark.name for mark in likely))
            readings = [*(mark.reading() for mark in likely), self.by_flags_alone()]
            raise question(self.options, f"{suspects} may mark episodes", readings)
        if episodes == 1:
            self._check_numbers(attrs)

    def _check_numbers(self, attrs: Attrs) -> None:
        """Raise if the file tells of several episodes without saying where they are."""
        for name, length in self._stated_lengths(attrs):
            if 0 < length < self.rows:
                readings = [ONE_EPISODE]
                if length == int(length):
                    readings.insert(0, setting(f"episodes of {length:.0f} steps", "max_steps", int(length)))
                problem = f"{name!r} tells of several episodes, but nothing marks their ends in {self.rows} rows"
                raise question(self.options, problem, readings)

    def _stated_lengths(self, attrs: Attrs) -> Iterator[tuple[str, float]]:
        """Yield each attr or array that tells how long an episode is, with that length."""
        for name, value in attrs.items():
            if isinstance(value, list) and len(value) == 1:
                value = value[0]
            if isinstance(value, int | float) and value > 0:
                if names.is_limit(name):
                    yield name, value
                elif names.is_number_of_episodes(name):
                    yield name, self.rows / value
        for name, column in self.free_columns():
            if names.has_one_for_each_episode(name) and 0 < count(column) < self.rows:
                yield name, self.rows / count(column)
            elif names.list_mark(name) == "lengths" and self.is_by_row(column):
                yield name, float(self.values(name)[0])

    def _asked_for(self, name: str, kind: str | None) -> Mark:
        if name not in self.columns and f"obs/{name}" in self.columns:
            name = f"obs/{name}"
        if name not in self.columns:
            raise UsageError(f"there is no column {name!r} to split on; there are {listing(self.columns)}")
        column = self.columns[name]
        if kind in LIST_KINDS or not self.is_by_row(column):
            if not self.is_list(name):
                raise FormatError(
                    f"{name!r} must have one value for each of {self.rows} rows, or list rows or lengths; "
                    f"got {column.dtype} of shape {column.shape}"
                )
            mark = self.list_as(name, kind) if kind else self.named_list(name)
            if mark is None:
                raise FormatError(f"{name!r} does not fit {self.rows} rows if it {MEANINGS[str(kind)]}")
            return mark
        if kind:
            return self.by_row(name, kind)
        named = self.named_row_marks(name, names.row_mark(name))
        if named:
            return named[0]
        if self.likely_kinds(name) == ["continues"]:
            return self.by_row(name, "continues")
        return self.by_row(name, "last_flags" if are_flags(self.values(name)) else "ids")

    def _stays_set_within(self, mark: Mark, listed: Mark) -> bool:
        """Say whether a flag is set over stretches of the listed episodes, so that it is no border."""
        if mark.kind != "last_flags" or np.isin(mark.bounds, listed.bounds).all():
            return False
        return stay_set(self.values(mark.name))
