"""Episodes that lie across a group's arrays: `actions[3]`, `actions_3`, `actions/episode_3` or `train_actions`."""

import re
from typing import NamedTuple

from episodestore.formats.arrays import spelling
from episodestore.formats.arrays.items import Signs
from episodestore.formats.arrays.tree import Attr, Leaves, Tree, is_sequence, row_of, rows_of, shape_of
from episodestore.formats.source import natural

_NUMBER = re.compile(rf"(?:^|[/_.-])(?:(?P<word>{spelling.EPISODE_WORD})[_-]?)?(?P<number>\d+)(?=$|[/_.-])", re.I)


class Regrouped(NamedTuple):
    """The leaves of each episode or table by its name, and those that belong to none."""

    groups: dict[str, Leaves]
    others: Leaves
    are_episodes: bool = True


def by_row(leaves: Leaves, signs: Signs) -> Regrouped | None:
    """Return the episodes of lists that have an item for each, if their lengths differ."""
    lead = signs.seen[0] if signs.action is None else signs.action
    if not is_sequence(lead):
        return None
    lengths = [rows_of(item) for item in lead]
    if len(set(lengths)) < 2 or min(lengths) < 0:
        return None
    for seen in signs.seen[:1]:
        if not is_sequence(seen) or len(seen) != len(lead):
            return None
        if any(rows_of(item) - length not in (0, 1) for item, length in zip(seen, lengths)):
            return None
    listed = {name: leaf for name, leaf in leaves.items() if rows_of(leaf) == len(lead)}
    groups = {str(index): {name: row_of(leaf, index) for name, leaf in listed.items()} for index in range(len(lead))}
    return Regrouped(groups, {name: leaf for name, leaf in leaves.items() if name not in listed})


def by_number(leaves: Leaves) -> Regrouped | None:
    """Return the episodes that numbers in the names tell apart. They may as well number joints or agents."""
    groups: dict[str, Leaves] = {}
    others: Leaves = {}
    is_worded = False
    for name, leaf in leaves.items():
        bare_name = name.removeprefix("@")
        numbers = list(_NUMBER.finditer(bare_name))
        found = next((number for number in numbers if number["word"]), numbers[0] if numbers else None)
        rest = (bare_name[: found.start()] + bare_name[found.end() :]).lstrip("/_.-") if found else ""
        is_own_group = found and found.start() == 0 and bare_name[found.end() :].startswith("/")
        is_limb = found and spelling.is_limb(bare_name[: found.end()].rpartition("/")[2])
        if not found or not rest or is_own_group or is_limb:
            others[name] = leaf
            continue
        is_worded |= bool(found["word"]) and spelling.role_of(rest.partition("/")[0]) == "action"
        groups.setdefault(str(int(found["number"])), {})[f"@{rest}" if isinstance(leaf, Attr) else rest] = leaf
    actions = [_first(group, "action") for group in groups.values()]
    lengths = {rows_of(action) for action in actions if action is not None}
    if not lengths or min(lengths) < 0 or _first(others, "action") is not None:
        return None
    if not is_worded and len(lengths) == 1:
        seen = [_first(group, *spelling.SEEN) for group in groups.values()]
        has_shared_steps = any(rows_of(leaf) in lengths for leaf in others.values())
        is_tuple = any(re.match(r"[^/]+/\d+$", name) for name in leaves)
        if has_shared_steps or is_tuple or not all(len(shape_of(leaf)) > 1 for leaf in seen):
            return None
    return Regrouped({name: groups[name] for name in sorted(groups, key=natural)}, others)


def by_affix(leaves: Leaves) -> Regrouped | None:
    """Return the tables whose names share a start or an end, as `train_states` and `train_actions` do."""
    tops = list(dict.fromkeys(name.partition("/")[0] for name in leaves if not name.startswith("@")))
    if any(spelling.role_of(top) == "action" for top in tops):
        return None
    groups: dict[str, Leaves] = {}
    others = dict(leaves)
    affixes = filter(None, (re.fullmatch(r"(.+_|)(?:actions?|acts?|acs)(_.+|)", top, re.I) for top in tops))
    for affix in sorted(affixes, key=lambda affix: -len(affix[0])):
        start, end = affix.groups()
        pattern = re.compile(rf"{re.escape(start)}([^/]+){re.escape(end)}(/.*|)")
        members = {name: match[1] + match[2] for name in others if (match := pattern.fullmatch(name))}
        group = {new: leaves[name] for name, new in members.items()}
        label = (start + end).strip("_")
        if shape_of(_first(group, "obs", "state")) and not (spelling.is_limb(label) or spelling.is_description(label)):
            groups[label] = group
            others = {name: leaf for name, leaf in others.items() if name not in members}
    is_numbered = all(label.isdecimal() for label in groups)
    if not groups or is_numbered or any(spelling.action_part(name) for name in others):
        return None
    return Regrouped({name: groups[name] for name in sorted(groups, key=natural)}, others, are_episodes=False)


def _first(leaves: Leaves, *roles: str) -> Tree:
    return next((leaf for name, leaf in leaves.items() if spelling.role_of(name.partition("/")[0]) in roles), None)
