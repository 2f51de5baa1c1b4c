"""Whether arrays have two leading axes, for episodes and for time, and which of them is time."""

import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import are_flags, covers
from episodestore.formats.containers.columns import (
    BLOCK_BYTES,
    TRANSITION,
    Column,
    Columns,
    count,
    flat_values,
    is_blank,
    one_value_a_row,
    under,
)

_FEWEST_LANES = 4
MOST_SEARCHED = 1 << 24  # Values of an array that is read whole to look for padding.
_SAMPLED = 64  # Indices of each axis that are looked at for continuity.


def _group(columns: Columns, group: str) -> list[Column]:
    return [column for name, column in columns.items() if under(name, group) and column.shape]


def grid_of(columns: Columns, group: str = "action") -> tuple[int, int] | None:
    """Return the first two axes of the actions, or of another group, if they have two."""
    actions = _group(columns, group)
    if not actions or any(len(column.shape) < 2 for column in actions):
        return None
    return int(actions[0].shape[0]), int(actions[0].shape[1])


def _spans(column: Column, grid: tuple[int, int]) -> bool:
    """Say whether a column starts with these axes, one of which may have one more index."""
    return tuple(column.shape[:2]) in (grid, (grid[0] + 1, grid[1]), (grid[0], grid[1] + 1))


def may_be_stacked(columns: Columns) -> bool:
    """Say whether observations and actions share two leading axes, and nothing shows each row to be one step."""
    grid = grid_of(columns)
    if grid is None or grid[1] < 2 or not grid[0]:
        return False
    actions = _group(columns, "action")
    observations = _group(columns, "obs")
    if not all(_spans(column, grid) for column in (*actions, *observations)):
        return False
    flags = [column for name, column in columns.items() if column.shape and _is_flag(name)]
    rewards = _group(columns, "reward")
    if any(_spans(column, grid) for column in flags):
        return True
    has_flat_flags = any(one_value_a_row(column) and count(column) == grid[0] for column in flags)
    has_flat_rewards = any(one_value_a_row(column) for column in rewards)
    if (has_flat_flags and has_flat_rewards) or _lists_rows(columns, grid[0]):
        return False
    if len(actions[0].shape) > 2:
        return True
    # One number a step looks like a flat table's vector of actions.
    most_axes = max((len(column.shape) for column in observations), default=0)
    if any(_spans(column, grid) for column in rewards):
        return most_axes > 2 or not has_flat_flags
    if has_flat_flags or has_flat_rewards:
        return False
    return most_axes == 3 or (most_axes > 3 and actions[0].dtype.kind in "iu")


def _is_flag(name: str) -> bool:
    return names.row_mark(name) in ("last_flags", "first_flags")


def _lists_rows(columns: Columns, rows: int) -> bool:
    """Say whether a list of starts, ends or lengths accounts for the first axis as rows."""
    for name, column in columns.items():
        kind = names.list_mark(name)
        if not kind or not one_value_a_row(column) or count(column) >= rows or column.dtype.kind not in "iu":
            continue
        if covers(kind, flat_values(column), rows):
            return True
    return False


def has_one_run_each(real: Array) -> bool:
    """Say whether the set values of each line of a mask lie together."""
    rises = np.diff(real.astype(np.int8), axis=1, prepend=0) == 1
    return bool((rises.sum(axis=1) <= 1).all())


def shown(columns: Columns, grid: tuple[int, int]) -> int | None:
    """Return the axis that the arrays show to be time, or None if they do not, or disagree."""
    if grid[0] == 1:
        return 1
    # From the surest sign to the least sure.
    for signs in (_final_rows, _next_observations, _lengths, _by_marks, _continuity, _common_end, _blank_ends):
        axes = set(signs(columns, grid))
        if len(axes) == 1:
            return axes.pop()
    return None


def _final_rows(columns: Columns, grid: tuple[int, int]) -> list[int]:
    return [axis for column in _group(columns, "obs") for axis in (0, 1) if column.shape[axis] == grid[axis] + 1]


def _next_observations(columns: Columns, grid: tuple[int, int]) -> Iterator[int]:
    for name, column in columns.items():
        following = columns.get(f"next_{name}")
        if under(name, "obs") and following is not None and following.shape == column.shape:
            now = _sample(column)
            then = _sample(following)
            for axis in (0, 1):
                same = np.isclose(np.moveaxis(now, axis, 0)[1:], np.moveaxis(then, axis, 0)[:-1], 1e-6, 0).all(axis=2)
                if same.size and same.mean() > 0.25:
                    yield axis


def _lengths(columns: Columns, grid: tuple[int, int]) -> list[int]:
    axes = []
    for name, column in columns.items():
        if names.list_mark(name) == "lengths" and one_value_a_row(column):
            axes += [axis for axis in (0, 1) if count(column) == grid[1 - axis]]
    return axes


def _by_marks(columns: Columns, grid: tuple[int, int]) -> Iterator[int]:
    for name, column in columns.items():
        if not column.shape or tuple(column.shape[:2]) != grid or math.prod(column.shape[2:]) != 1:
            continue
        if column.dtype.kind in "biuf" and not under(name, *TRANSITION):
            values = np.asarray(column[:]).reshape(grid)
            axes = [axis for axis in (0, 1) if _runs_along_lines(name, values if axis else values.T)]
            yield from axes if len(axes) == 1 else ()


def _runs_along_lines(name: str, values: Array) -> bool:
    """Say whether a mark looks as it would if each line of `values` were an episode or an environment."""
    kind = names.row_mark(name)
    if kind == "steps":
        return bool((values[:, 1:] > values[:, :-1]).mean() > 0.5)
    if kind == "ids":
        return bool((values[:, 1:] == values[:, :-1]).mean() > 0.5)
    if not are_flags(values) or values.all() or not values.any():
        return False
    if kind in ("last_flags", "first_flags"):
        all_at_once = values.all(axis=0).any()
        return bool(all_at_once or (len(values) > 2 and (values.sum(axis=1) == 1).all()))
    if names.is_padding_mask(name):
        values = values == 0
    elif not names.is_real_mask(name):
        return False
    # Padding leaves each episode its first step, or if it comes first, its last.
    return has_one_run_each(values) and bool(values[:, 0].all() or values[:, -1].all()) and values.sum(axis=1).min() > 1


def observed(columns: Columns, grid: tuple[int, int]) -> list[Column]:
    """Return the observations that are numbers. Where there are none, states stand for them."""
    found = _group(columns, "obs") or [*_group(columns, "states"), *_group(columns, "state")]
    return [column for column in found if column.dtype.kind in "iuf" and _spans(column, grid)]


def _common_end(columns: Columns, grid: tuple[int, int]) -> Iterator[int]:
    """Yield the axis at whose start or end all observations are one state, though elsewhere they differ."""
    for column in observed(columns, grid):
        for axis in (0, 1):
            lined = np.moveaxis(_sample(column), axis, 0)
            is_common = (lined == lined[:, :1]).all(axis=(1, 2)) & lined.any(axis=(1, 2))
            is_at_end = is_common[0] or (is_common[-1] and len(lined) == column.shape[axis])
            if lined.shape[1] >= _FEWEST_LANES and is_at_end and is_common.mean() < 0.5:
                yield axis


def _blank_ends(columns: Columns, grid: tuple[int, int]) -> Iterator[int]:
    """Yield the axis along which blank readings come only after all the others, as padding does."""
    for column in observed(columns, grid):
        if column.dtype.kind != "f" or math.prod(column.shape) > MOST_SEARCHED:
            continue
        real = ~is_blank(np.asarray(column[:]), leading=2)
        for axis in (0, 1):
            lines = real if axis else real.T
            if not real.all() and lines[:, 0].all() and has_one_run_each(lines):
                yield axis


def _continuity(columns: Columns, grid: tuple[int, int]) -> Iterator[int]:
    """Yield the axis along which neighbouring observations are alike, and more so than distant ones."""
    for column in observed(columns, grid):
        values = np.nan_to_num(_sample(column).astype(np.float64))
        near = [_distance(values, axis, 1) for axis in (0, 1)]
        far = [_distance(values, axis, max(2, values.shape[axis] // 2)) for axis in (0, 1)]
        for axis, other in ((0, 1), (1, 0)):
            if not (near[axis] and far[axis]):
                continue
            ratio = near[axis] / far[axis]
            other_ratio = near[other] / far[other] if far[other] else 1
            is_much_closer = near[axis] < near[other] / 3
            # Episodes that are nearly alike are close too, but their order does not matter.
            is_ordered = ratio < (0.6 if other_ratio < 0.6 else 0.85)
            is_alone_ordered = ratio < 0.5 and other_ratio > 0.8 and values.shape[axis] >= 8
            if (is_much_closer and is_ordered) or is_alone_ordered:
                yield axis


def _distance(values: Array, axis: int, lag: int) -> float:
    """Return the mean difference between values `lag` apart along an axis, or 0 if there are none."""
    lined = np.moveaxis(values, axis, 0)
    return float(np.abs(lined[lag:] - lined[:-lag]).mean()) if len(lined) > lag else 0


def _sample(column: Column) -> Array:
    """Return a corner of the column as [axis 0, axis 1, values]."""
    cell_bytes = max(1, math.prod(column.shape[2:]) * column.dtype.itemsize)
    edge = min(_SAMPLED, max(4, math.isqrt(BLOCK_BYTES // cell_bytes)))
    corner = np.asarray(column[:edge, :edge])
    return corner.reshape(*corner.shape[:2], -1)
