"""Whether the items of a list, a numbered group or a folder of files are steps or episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from episodestore.formats.arrays import spelling, stacking
from episodestore.formats.arrays.spelling import Given
from episodestore.formats.arrays.tree import Leaves, Tree, kind_of, leaves_of, rows_of, shape_of
from episodestore.formats.containers.ambiguity import choice, each_value, question
from episodestore.formats.containers.borders import time_axis
from episodestore.formats.source import Options

SETTINGS = {"items": "whether the items of a list or a numbered group are 'episodes' or 'steps'"}
_MEANINGS = {"episodes": "each item is an episode", "steps": "each item is one step, of several environments or agents"}
_SAMPLED = 32
#: A first axis up to this long may be one of channels, stacked frames or agents.
_FEW = 4


class Signs(NamedTuple):
    """The leaves of one item that show what it is. `outcomes` are rewards and flags."""

    action: Tree
    seen: list[Tree]
    following: list[Tree]
    outcomes: list[Tree]


def signs_of(item: dict[str, Tree], given: Sequence[Given] = ()) -> Signs | None:
    """Return the signs in the first group of an item that has actions, or else observations."""
    leaves = {name: leaf for name, leaf in leaves_of(item).items() if leaf is not None}
    found = list(_signs_by_group(leaves, given))
    with_action = [signs for signs in found if signs.action is not None]
    if not with_action:
        return next((signs for signs in found if signs.seen), None)
    if not with_action[0].seen:
        return with_action[0]._replace(seen=found[0].seen)
    return with_action[0]


def _signs_by_group(leaves: Leaves, given: Sequence[Given]) -> list[Signs]:
    groups: dict[str, Leaves] = {}
    for name, leaf in leaves.items():
        top, _, rest = name.partition("/")
        if not top.startswith("@"):
            groups.setdefault(top, {})[rest] = leaf
    roles = spelling.roles_of(groups)
    roles |= {item.old: role for item in given if (role := spelling.role_of(item.new.partition("/")[0]))}

    def having(*wanted: str) -> list[Tree]:
        chosen = (name for name in leaves if roles.get(name, roles.get(name.partition("/")[0])) in wanted)
        return [leaves[name] for name in chosen if not spelling.is_description(name.partition("/")[2])]

    actions = having("action")
    own = Signs(
        action=actions[0] if actions else None,
        seen=having("obs") or having("state") or having("sensor"),
        following=having("next_obs", "next_state"),
        outcomes=having("reward", "flag"),
    )
    if actions:
        return [own]
    inner = [group for top, group in groups.items() if "" not in group and top not in roles]
    return [own, *(signs for group in inner for signs in _signs_by_group(group, given))]


def signs_by_position(entries: Sequence[Tree]) -> Signs:
    """Return the signs in a tuple, which is taken to start with what is seen and what is done."""
    seen, action, *others = (next(iter(leaves_of({"": entry}).values()), None) for entry in entries)
    may_be_rewards = [entry for entry in others if len(shape_of(entry)) < max(1, len(shape_of(seen)))]
    following = [entry for entry in others if shape_of(entry) == shape_of(seen)]
    return Signs(action=action, seen=[seen], following=following, outcomes=may_be_rewards)


def are_steps(options: Options, items: Sequence[Signs]) -> bool:
    """Say whether each item is a step. Raises where they may be the steps of several environments."""
    asked = choice(options, "items", tuple(_MEANINGS))
    items = [signs for signs in items if signs.action is not None] or items
    if look_like_steps(items):
        return asked != "episodes" or rows_of(_lead(items[0])) < 0
    if len({rows_of(_lead(signs)) for signs in items}) > 1:
        return False
    if asked:
        return asked == "steps"
    columns = _side_by_side(items[:_SAMPLED])
    if len(items) < 3 or not columns or time_axis.shown(columns, (len(columns["obs"]), rows_of(_lead(items[0])))) != 0:
        return False
    problem = f"observations of shape {shape_of(items[0].seen[0])} change less from item to item than within one"
    raise question(options, problem, each_value("items", _MEANINGS))


def look_like_steps(items: Sequence[Signs]) -> bool:
    """Say whether the shapes of these items rule out that their first axis is time."""
    first = items[0]
    lead = _lead(first)
    rows = rows_of(lead)
    lengths = {rows_of(_lead(signs)) for signs in items}
    if max(lengths) <= 1 or min(lengths) < 0:
        return True
    if len(lengths) > 1 or any(rows_of(outcome) - rows in (0, 1) for outcome in first.outcomes):
        return False
    if not all(rows_of(seen) - rows in (0, 1) for seen in first.seen if shape_of(seen)):
        return True
    axes = len(shape_of(lead))
    if first.action is None:
        is_picture = axes == 3 and min(shape_of(lead)[::2]) <= _FEW
        return axes == 1 or is_picture or bool(first.outcomes)
    if axes > 1 or any(len(shape_of(seen)) > 1 for seen in first.seen):
        return rows <= _FEW and (bool(first.outcomes) or (axes == 1 and kind_of(lead) == "f"))
    return bool(first.outcomes) or not all(kind_of(leaf) in "iu" for leaf in (lead, *first.seen))


def _lead(signs: Signs) -> Tree:
    return signs.seen[0] if signs.action is None else signs.action


def _side_by_side(items: Sequence[Signs]) -> dict[str, np.ndarray]:
    """Return the items' first vector of observations as [item, row, ...], with the next ones if there are any."""
    if not all(signs.seen and len(shape_of(signs.seen[0])) == 2 for signs in items):
        return {}
    lists = {"obs": [signs.seen[0] for signs in items]}
    if all(signs.following for signs in items):
        lists["next_obs"] = [signs.following[0] for signs in items]
    columns = {name: np.asarray(stacking.column_of(rows)[:]) for name, rows in lists.items()}
    return columns if all(column.dtype.kind in "iuf" for column in columns.values()) else {}
