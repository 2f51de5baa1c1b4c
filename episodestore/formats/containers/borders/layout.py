"""The decisions about one table, in the order that this package's docstring gives."""

from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.formats.containers.ambiguity import whole_number
from episodestore.formats.containers.borders import autoreset, ordering, padding, pairing, spare_rows
from episodestore.formats.containers.borders.bounds import bounds_at, stay_set
from episodestore.formats.containers.borders.by_row import Mark
from episodestore.formats.containers.borders.choosing import Borders
from episodestore.formats.containers.borders.lanes import unstack
from episodestore.formats.containers.columns import Buffered, Columns, between, count_steps, with_rows
from episodestore.formats.source import Options

SETTINGS = {
    "max_steps": "the time limit, for a file that does not mark timeouts; a `dones` at exactly that step is a timeout",
    "marks": "how to read the array of --split-on, such as 'starts' or 'lengths'; 'none' cuts by no array",
    "episode_axis": "0 or 1 for arrays with an axis for episodes beside the one for time, or 'none'",
    "padding": "what tells padding from steps: an array of lengths or a mask, 'blank', 'flagged', 'constant', "
    "'repeated', 'leading' or 'none'",
    "rows": "how many of the first rows are data",
    **autoreset.SETTINGS,
    **ordering.SETTINGS,
    **pairing.SETTINGS,
    **spare_rows.SETTINGS,
}


class Layout:
    """Which rows of a table belong to which episode.

    Args:
        options: What the user asked for.
        columns: The table, under its standard names.
        dataset_attrs: Returns the dataset's attrs, with the small arrays that it is given among them.
        listed_ends: The row after each episode, where the format lists them.
        is_flat: The format says that each row is a step that was written.
        is_episode: The format says that the table is one episode, so only flags and episode numbers cut it.

    Attributes:
        columns: The arrays that have rows, with no axis for episodes and no padding.
        scalars: The single values.
        rows: The number of rows that are left. Observations may have more.
        padding: The number of rows that were left out.
        trimmed: The rewards and flags that had one row too many.
        is_sorted: Whether the rows were put in another order.
        lanes: The bounds of the lanes, if the arrays had an axis for them.
        marks: The arrays that cut the table.
        bounds: The first row of each episode, then the number of rows.
        late: The groups of columns that lie one row after the observation that they go with.
        resets: The rows that only reset the environment.
        limit: The rows of an episode that ran into the time limit, if one is given.
    """

    def __init__(
        self,
        options: Options,
        columns: Columns,
        dataset_attrs: Callable[[Columns], Attrs],
        *,
        listed_ends: Array | None,
        is_flat: bool,
        is_episode: bool = False,
    ) -> None:
        self.listed_ends = listed_ends
        self.limit = whole_number(options, "max_steps")
        self.lanes: Array | None = None
        self.padding = 0
        self._options = options
        self._is_episode = is_episode
        self._dataset_attrs = dataset_attrs

        columns = self._real_rows(columns, is_told=is_flat or listed_ends is not None)
        trimmed = spare_rows.trimmed(options, columns)
        self.trimmed = list(trimmed)
        columns = {**columns, **trimmed}
        may_sort = not is_flat and listed_ends is None and self.lanes is None
        order = ordering.row_order(options, columns) if may_sort else None
        self.is_sorted = order is not None
        if order is not None:
            columns = ordering.in_order(columns, order)
        self.rows = count_steps(columns)
        self.scalars = {name: column for name, column in columns.items() if not column.shape}
        self._unbuffered = with_rows(columns)  # What is read whole, once, need not be held.
        self.columns: Columns = {name: Buffered(column) for name, column in self._unbuffered.items()}

        self.marks, self.bounds = self._borders()
        self.late = pairing.late_columns(options, self.columns, self.marks)
        self.resets = set() if is_flat or self.late else self._reset_rows()
        if self.limit:
            self.limit += 1 if self.late else 0  # The final observation has a row of its own.
            self.bounds = self._cut_at(self.limit)

    @property
    def episodes(self) -> int:
        return len(self.bounds) - 1

    def steps(self, index: int) -> range:
        """Return the rows of an episode's steps."""
        start, stop = self.bounds[index : index + 2].tolist()
        return range(start + 1 if start in self.resets else start, stop)

    def is_at_limit(self, index: int) -> bool:
        return bool(self.limit and len(self.steps(index)) == self.limit)

    def _real_rows(self, columns: Columns, is_told: bool) -> Columns:
        """Return the columns with one step a row and no padding, and set `lanes` and `padding`."""
        wanted = whole_number(self._options, "rows")
        if wanted is not None:
            columns = between(columns, 0, wanted, count_steps(columns))
        if is_told:
            return columns
        unstacked = unstack(self._options, columns)
        if unstacked:
            self.lanes = unstacked.bounds
            self.padding = unstacked.padding
            return unstacked.columns
        if wanted is not None:
            return columns
        declared = count_steps(columns)
        real = (
            padding.episode_rows(self._options, columns, {}, declared)
            if self._is_episode
            else padding.table_rows(self._options, columns, declared)
        )
        self.padding = declared - real
        return between(columns, 0, real, declared)

    def _borders(self) -> tuple[list[Mark], Array]:
        borders = Borders(self._options, self._unbuffered, self.rows)
        used = borders.asked_for()
        if self.listed_ends is not None and not used:
            return [], self._listed_bounds(self.listed_ends)
        is_told = bool(used) or self._options.settings.get("marks") == "none"
        if not is_told and self._is_episode and borders.spare_observations() <= 1:
            used = [mark for mark in borders.named_by_row() if mark.kind != "steps"]
            is_told = True
        if not is_told:
            used = borders.named() if self.lanes is None else self._marks_in_lanes(borders)
        bounds = bounds_at(np.concatenate([self._lane_bounds(), *(mark.bounds for mark in used)]), self.rows)
        if self.lanes is None and not (is_told or self.limit):
            small = {name: column for name, column in self._unbuffered.items() if column.shape == (1,)}
            borders.check_nothing_else_marks(used, bounds, self._dataset_attrs(self.scalars | small))
        return used, bounds

    def _lane_bounds(self) -> Array:
        return np.array([0, self.rows]) if self.lanes is None else self.lanes

    def _listed_bounds(self, ends: Array) -> Array:
        bounds = np.concatenate([[0], ends]).astype(np.int64)
        if (np.diff(bounds) < 0).any():
            raise FormatError("the list of episode ends does not rise; the file is damaged")
        if "rows" in self._options.settings:
            bounds = bounds[bounds <= self.rows]
        return bounds if bounds[-1] >= self.rows else np.append(bounds, self.rows)

    def _marks_in_lanes(self, borders: Borders) -> list[Mark]:
        """Return the marks of an environment that was reset within its lane. A flag that stays set is none."""
        found = borders.named_by_row()
        if self._options.settings.get("padding") != "none":
            return found
        return [mark for mark in found if mark.kind != "last_flags" or not stay_set(self.columns[mark.name][:])]

    def _reset_rows(self) -> set[int]:
        flagged = [mark.bounds for mark in self.marks if mark.kind == "last_flags"]
        lanes = self._lane_bounds()
        after_flags = np.setdiff1d(np.concatenate([lanes, *flagged]), lanes)
        return autoreset.reset_rows(self._options, self._unbuffered, after_flags, self.rows)

    def _cut_at(self, limit: int) -> Array:
        """Return the bounds, with an episode of more than `limit` steps cut into episodes of that length."""
        episodes = map(self.steps, range(self.episodes))
        cuts = [np.arange(steps.start + limit, steps.stop, limit) for steps in episodes]
        return np.unique(np.concatenate([self.bounds, *cuts]))
