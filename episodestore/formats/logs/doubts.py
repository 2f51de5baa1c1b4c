"""Signs that a log's runs are not what they seem: an unused episode column, an inverted flag, or a row of totals."""

import array
import collections
import itertools
import math

import numpy as np

from episodestore.errors import FormatError
from episodestore.formats.containers.borders.bounds import may_be_inverted
from episodestore.formats.logs.names import GOING_ON_FLAG, MAY_MARK_EPISODES, MAY_MARK_IF_ALONE, OTHER_FLAG
from episodestore.formats.logs.order import Order
from episodestore.formats.logs.plan import Plan
from episodestore.formats.logs.runs import Run, Values


class Doubts:
    """Looks at each run in turn, and raises with the argument for each reading."""

    def __init__(self, plan: Plan, order: Order) -> None:
        self._plan = plan
        self._suspects = _may_mark_episodes(plan, is_alone=not plan.has_marks and not order.starts)
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._rows = 0
        self._dones = 0
        #: The episode numbers so far. Each explains one row with `done`.
        self._labels: set[str] = set()
        self._last: Run | None = None

    def see(self, run: Run) -> None:
        for name in self._suspects:
            self._check_unused(name, run)
        self._rows += len(run)
        if self._plan.has_lone_done:
            self._dones += run.values[self._plan.roles["done"]].count(1)
            self._labels.add(repr([run.values[name][0] for name in self._plan.labels]))
        with np.errstate(invalid="ignore", over="ignore"):
            for name, values in run.values.items():
                if isinstance(values, array.array) and self._plan.role(name) in (None, "reward"):
                    self._sums[name] += float(np.nansum(values, dtype=np.float64))
        if self._last is None or run.last_line > self._last.last_line:
            self._last = run

    def _check_unused(self, name: str, run: Run) -> None:
        values = run.values[name]
        if self._plan.role(name) == "index" or name == "steps":
            marks = any(later < earlier for earlier, later in itertools.pairwise(values))
            remedy = f"--set 'columns={name}:step'"
        else:
            marks = _may_flag(name, values) if self._is_flag(name) else 1 < len(set(values)) < len(values)
            remedy = f"--split-on {name}"
        if marks:
            raise FormatError(
                f"column {name!r} may mark episodes within the rows from line {run.first_line} on; "
                f"give {remedy} if it does, or --set 'columns={name}:{name}' if it does not"
            )

    def _is_flag(self, name: str) -> bool:
        return bool(OTHER_FLAG.fullmatch(name) or GOING_ON_FLAG.fullmatch(name))

    def check_not_inverted(self) -> None:
        """Raise if a lone `done` is set on most rows, and no episode numbers bear that out."""
        plan = self._plan
        is_doubtful = may_be_inverted(self._dones - len(self._labels), self._rows) and self._dones < self._rows
        if is_doubtful and not plan.is_cut_as_asked:
            name = plan.roles["done"]
            raise FormatError(
                f"column {name!r} is set on most rows, so it may hold 1 - done; give --split-on {name} "
                f"--set 'columns={name}:not_done' if it does, or only --split-on {name} if it does not"
            )

    def check_totals(self) -> None:
        """Raise if the last row holds the sums of the rows above it, though no word says so."""
        if self._last is None or self._rows < 4:
            return
        last = {name: float(self._last.values[name][-1]) for name in self._sums}
        filled = {name: value for name, value in last.items() if value and math.isfinite(value)}
        are_sums = all(math.isclose(2 * value, self._sums[name], rel_tol=1e-6) for name, value in filled.items())
        if are_sums and len(set(filled.values())) > 1:
            raise FormatError(
                f"line {self._last.last_line} holds the sums of the lines above it; "
                "remove it, or write Total in its first cell"
            )


def _may_mark_episodes(plan: Plan, *, is_alone: bool) -> list[str]:
    if plan.has_episode_labels or plan.is_cut_as_asked:
        return []
    suspects = []
    for name, column in plan.columns.items():
        is_named_so = MAY_MARK_EPISODES.fullmatch(name) or (is_alone and MAY_MARK_IF_ALONE.fullmatch(name))
        is_discrete = column.dtype == "str" or not (column.shape or column.has_fractions)
        is_used = name in plan.labels or name in plan.end_flags or name in plan.start_flags
        if is_named_so and is_discrete and not is_used and not plan.is_settled(name):
            suspects.append(name)
    return suspects


def _may_flag(name: str, values: Values) -> bool:
    """Say whether a flag is set between a run's first and last rows."""
    inner = [value for value in values[1:-1] if value == value]
    if not set(inner) <= {0, 1} or len(set(values)) == 1:
        return False
    return (0 if GOING_ON_FLAG.fullmatch(name) else 1) in inner
