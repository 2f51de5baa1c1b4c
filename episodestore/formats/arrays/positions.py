"""What the entries of a tuple are, such as (state, action, reward, next state, done), by their order and values."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.arrays.stacking import column_of
from episodestore.formats.arrays.tree import Leaves, described, rows_of, shape_of
from episodestore.formats.containers.ambiguity import question, setting
from episodestore.formats.containers.borders.bounds import are_flags, are_whole
from episodestore.formats.containers.columns import BLOCK_BYTES, row_size, rows_differ
from episodestore.formats.source import Options

_SAMPLED_PARTS = 64


def names_by_position(options: Options, parts: Sequence[Leaves]) -> dict[str, str]:
    """Return the name for each position that has one, or raise if the values leave that open."""
    entries = _Entries(parts[:_SAMPLED_PARTS])
    named = {"0": "obs"}
    free = [position for position in entries.values if position != "0"]
    following = entries.following(free)
    if following:
        named[following] = "next_obs"
        free.remove(following)
    if not free:
        return named
    action = free.pop(0)
    named[action] = "action"
    numbers = [position for position in free if entries.is_number(position)]
    rewards = [position for position in numbers if not are_flags(entries.values[position])]
    if not rewards:  # A reward may be 0 or 1 too. It then comes before the flags.
        rewards = [position for position in numbers if entries.values[position].dtype.kind != "b"][:1]
    flags = [position for position in numbers if position not in rewards]
    named |= entries.flag_names(flags, following)
    named |= {position: "infos" for position in free[-1:] if position in entries.groups}
    readings = [named | {position: "reward"} for position in rewards] or [named]
    is_float = entries.is_number(action) and entries.values[action].dtype.kind == "f"
    vectors = [position for position in free if position not in numbers and entries.may_be_action(position)]
    if is_float and vectors and not rewards:
        readings.append(named | {action: "reward", vectors[0]: "action"})
    elif is_float and (rewards or not are_whole(entries.values[action])):
        readings += _with_reward_first(entries, named, action, rewards, flags)
    elif not following and entries.width(action) > entries.width("0") and not free:
        readings.append({"0": "action", action: "obs"})
    if len(flags) > 2:
        readings = [reading | {position: "done"} for reading in readings for position in flags]
    if len(readings) > 1:
        raise _which(options, parts[0], list(entries.values), readings)
    return readings[0]


def _with_reward_first(
    entries: "_Entries", named: dict[str, str], first: str, rewards: list[str], flags: list[str]
) -> list[dict[str, str]]:
    """Return the readings in which the fraction after the observation is a reward, as in what `env.step` returns."""
    if not rewards:
        return [named | {first: "reward"}] if flags else []
    is_choice = entries.values[rewards[0]].dtype.kind in "iu"
    return [named | {first: "reward", rewards[0]: "action"}] if is_choice else []


def _which(options: Options, leaves: Leaves, positions: list[str], readings: list[dict[str, str]]) -> FormatError:
    offered = []
    for named in readings:
        meaning = f"({', '.join(named.get(position, 'other') for position in positions)})"
        offered.append(setting(meaning, "columns", ",".join(f"{old}:{new}" for old, new in sorted(named.items()))))
    return question(options, f"its tuples have no names, and hold {described(leaves)}", offered)


class _Entries:
    """A sample of each position's values. One that holds a dict is in `groups`, and has those of its first key."""

    def __init__(self, parts: Sequence[Leaves]) -> None:
        self.values: dict[str, Array] = {}
        self.groups = {name.partition("/")[0] for name in parts[0] if "/" in name}
        for name in parts[0]:
            position = name.partition("/")[0]
            if position.isdecimal() and position not in self.values and shape_of(parts[0][name]):
                self.values[position] = _sample(name, parts)

    def width(self, position: str) -> int:
        return math.prod(self.values[position].shape[1:])

    def is_number(self, position: str) -> bool:
        is_numeric = self.values[position].dtype.kind in "biuf"
        return is_numeric and self.width(position) == 1 and position not in self.groups

    def may_be_action(self, position: str) -> bool:
        return self.values[position].dtype.kind in "iuf" and position not in self.groups

    def following(self, positions: Sequence[str]) -> str | None:
        """Return the position that holds the next observation."""
        alike = [position for position in positions if self.values[position].shape[1:] == self.values["0"].shape[1:]]
        shares = {position: self._share_that_leads(position) for position in alike}
        best = max(shares, key=lambda position: shares[position], default=None)
        if best and shares[best] > 0.5 and len(positions) > 1:
            return best
        # A sampled or shuffled buffer shows no order, but only the next observation is as wide as the first.
        later = [position for position in alike if position != positions[0]]
        return later[0] if len(later) == 1 and self.width("0") > 1 and len(positions) > 2 else None

    def _leads(self, position: str) -> Array:
        """Say for each row but the last whether this position holds the next row's observation."""
        rows = min(len(self.values["0"]), len(self.values[position]))
        return ~rows_differ(self.values[position][: rows - 1], self.values["0"][1:rows]) if rows > 1 else np.zeros(0)

    def _share_that_leads(self, position: str) -> float:
        leads = self._leads(position)
        if not len(leads):
            return 0
        seen = self.values["0"]
        moves = rows_differ(seen[: len(leads)], seen[1 : len(leads) + 1])  # Where nothing moves, any copy leads.
        return float(leads[moves].mean()) if moves.any() else 0

    def flag_names(self, flags: Sequence[str], following: str | None) -> Mapping[str, str]:
        if len(flags) == 2:
            return dict(zip(flags, ("terminated", "truncated")))
        if len(flags) != 1:
            return {}
        is_set = self.values[flags[0]].reshape(-1) != 0
        goes_on = self._leads(following)[: len(is_set)] if following else np.ones(len(is_set), bool)
        is_mask = is_set.mean() > 0.5 and len(goes_on) > 0 and goes_on.mean() > 0.5
        return {flags[0]: "not_done" if is_mask else "done"}


def _sample(name: str, parts: Sequence[Leaves]) -> Array:
    """Return the first rows of an array in each part, end to end. A final observation and None are left out."""
    pieces = []
    for leaves in parts:
        if name not in leaves:
            continue
        steps = min(rows_of(leaf) for key, leaf in leaves.items() if key[0].isdecimal() and rows_of(leaf) >= 0)
        leaf = leaves[name]
        column = column_of([row for row in leaf if row is not None] if isinstance(leaf, list) else leaf)
        if column.shape and column.shape[0]:
            pieces.append(np.asarray(column[: min(steps, max(2, BLOCK_BYTES // row_size(column)))]))
        if sum(piece.nbytes for piece in pieces) > BLOCK_BYTES:
            break
    alike = [piece for piece in pieces if piece.shape[1:] == pieces[0].shape[1:]]
    return np.concatenate(alike) if alike else np.zeros(0, object)
