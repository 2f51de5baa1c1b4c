"""How each episode of a table ended, as the flags on its last row say."""

from collections.abc import Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.layout import Layout
from episodestore.formats.containers.columns import count, ending, under
from episodestore.formats.source import Ending

_LAST_STEP_TYPE = 2  # As dm_env numbers them.


class Endings:
    """A terminal flag wins over a timeout, which wins over a `done`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        numeric = [name for name, column in layout.columns.items() if column.dtype.kind in "biuf"]
        flags = [name for name in numeric if not under(name, "obs")]
        self._terminals = [name for name in flags if names.is_terminal(name)]
        self._timeouts = [name for name in flags if names.is_timeout(name)]
        self._dones = [name for name in flags if names.is_done(name)]
        self._lasts = [name for name in flags if name in ("episode_terminals", "is_last")]
        self._discounts = [name for name in flags if name == "discount"]
        self._continues = [mark.name for mark in layout.marks if mark.kind == "continues"]

    def of(self, index: int) -> Ending:
        is_terminal = self._any_set(self._terminals, index)
        is_last = self._any_set(self._lasts, index)
        if "action" in self._layout.late:  # The rows are dm_env's time steps.
            columns = self._layout.columns
            has_no_future = "discount" in columns and not self._any_set(self._discounts, index)
            is_last_type = "step_type" in columns and self._equals("step_type", index, _LAST_STEP_TYPE)
            return ending(is_terminal or has_no_future, is_last or is_last_type)
        is_timeout = self._any_set(self._timeouts, index) or self._layout.is_at_limit(index)
        is_done = self._any_set(self._dones, index) or any(self._equals(name, index, 0) for name in self._continues)
        return ending(is_terminal or (is_done and not is_timeout), is_timeout or is_last)

    def _any_set(self, flags: Iterable[str], index: int) -> bool:
        for name in flags:
            last = self._last_row(name, index)
            if last is not None and last.any():
                return True
        return False

    def _equals(self, name: str, index: int, value: int) -> bool:
        return bool(np.any(self._last_row(name, index) == value))

    def _last_row(self, name: str, index: int) -> Array | None:
        """Return a column's value on the episode's last row, or for the whole episode, if it has either."""
        layout = self._layout
        column = layout.columns[name]
        stop = layout.bounds[index + 1]
        if count(column) == layout.rows:
            row = stop - 1
        elif count(column) == layout.rows + layout.episodes:
            row = stop + index
        elif count(column) == layout.rows + 1:  # A flag on a first row tells how the episode before it ended.
            is_on_first_rows = any(mark.name == name and mark.kind == "first_flags" for mark in layout.marks)
            row = stop if is_on_first_rows else stop - 1
        elif layout.lanes is not None and count(column) == layout.episodes:
            row = index
        else:
            return None
        return column[row : row + 1]
