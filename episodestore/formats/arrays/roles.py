"""A part's arrays under their standard names: `obs`, `next_obs`, `action` and `reward`."""

import re
from collections.abc import Sequence

from episodestore.formats.arrays import spelling, stacking
from episodestore.formats.arrays.spelling import Given
from episodestore.formats.arrays.tree import Leaves, is_sequence, row_of, rows_of, shape_of
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.columns import TRANSITION, under
from episodestore.formats.source import natural

_NEXT = re.compile(r"next[_.]?(.+)|(.+)[_.]next", re.IGNORECASE)
_ENTRY = re.compile(r"(.*?[a-z])[_.]?\[?(\d+)\]?", re.IGNORECASE)
_OBS_PREFIX = re.compile(r"^(obs|observations?)[_.]", re.IGNORECASE)
_NO_SENSORS = re.compile(r"info|meta|init|goal|target|command|config|next|^@", re.IGNORECASE)
_LONGEST_VECTOR = 32  # With so few steps, (1, steps) may be one vector that happens to be as long.
_JOINED = ("obs", "next_obs", "state", "next_state", "action")


def as_given(leaves: Leaves, given: Sequence[Given]) -> Leaves:
    """Return the leaves under the user's names. Several with one name are joined into a vector."""
    sources: dict[str, Leaves] = {}
    used = set()
    for index, item in enumerate(given):
        for name, leaf in leaves.items():
            if not f"{name}/".startswith(f"{item.old}/"):
                continue
            used.add(name)
            if item.entries is not None:
                leaf = stacking.entries_of(name, stacking.column_of(leaf), item.entries)
            sources.setdefault(item.new + name.removeprefix(item.old), {})[str(index)] = leaf
    named = {name: _joined(name, parts) for name, parts in sources.items()}
    taken = {name.partition("/")[0] for name in named if "/" not in name}
    others = {name: leaf for name, leaf in leaves.items() if name not in used}
    return named | {f"other/{name}" if under(name, *taken) else name: leaf for name, leaf in others.items()}


def _joined(name: str, parts: Leaves) -> object:
    leaves = list(parts.values())
    return leaves[0] if len(leaves) == 1 else stacking.joined(name, [stacking.column_of(leaf) for leaf in leaves])


def with_roles(leaves: Leaves) -> Leaves:
    """Return the leaves with the names that their spelling gives."""
    leaves = _hoisted(_as_vectors(_without_next_group(leaves)))
    tops = list(dict.fromkeys(name.partition("/")[0] for name in leaves))
    roles = spelling.roles_of(tops)
    new: dict[str, str] = {}
    for role in ("obs", "next_obs", "action", "reward"):
        having = sorted((top for top in tops if roles.get(top) == role), key=len)  # `actions`, then `expert_actions`.
        if role == "action" and len(having) > 1 and all(map(spelling.action_part, having)):
            new |= {top: f"action/{spelling.action_part(top)}" for top in having}
        elif having:
            new[role if role in having else having[0]] = role
    for top in tops:
        if roles.get(top) == "flag":
            new[top] = "done" if spelling.bare(top) == "d" else spelling.bare(top).removeprefix("next_")
    if not shape_of(leaves.get(next((top for top in new if new[top] == "reward"), ""), [0])):
        new = {top: "return" if name == "reward" else name for top, name in new.items()}
    return _with_observations(_without_batch_axis(_renamed(leaves, new)), roles)


def _without_batch_axis(leaves: Leaves) -> Leaves:
    """Return an array of shape (1, steps, ...) among those of (steps, ...) as one of them."""
    steps = steps_of(leaves)
    batches = [name for name, leaf in leaves.items() if shape_of(leaf)[:2] in ((1, steps), (1, steps + 1))]
    return leaves | {name: row_of(leaves[name], 0) for name in batches if steps > _LONGEST_VECTOR}


def _renamed(leaves: Leaves, new: dict[str, str]) -> Leaves:
    """Return the leaves with new first levels, but for a name that is taken."""
    renamed = {}
    for name, leaf in leaves.items():
        top, slash, rest = name.partition("/")
        wanted = new.get(top, top) + slash + rest
        renamed[name if wanted in renamed or (wanted in leaves and wanted not in new) else wanted] = leaf
    return renamed


def _without_next_group(leaves: Leaves) -> Leaves:
    """Return TorchRL's `next/observation` as `next_observation`. Its rewards and flags there are the step's own."""
    found = dict(leaves)
    for name in leaves:
        if under(name, "next") and "/" in name:
            inner = name.removeprefix("next/")
            is_outcome = spelling.role_of(inner) in ("reward", "flag")
            found[inner if is_outcome else f"next_{inner}"] = found.pop(name)
    return found


def _as_vectors(leaves: Leaves) -> Leaves:
    """Return columns such as obs_0 and obs_1, which hold one number a row, as one."""
    families: dict[str, Leaves] = {}
    for name in sorted(leaves, key=natural):
        entry = _ENTRY.fullmatch(name)
        if entry and len(shape_of(leaves[name])) == 1 and entry[1] not in leaves:
            families.setdefault(entry[1], {})[name] = leaves[name]
    roles = spelling.roles_of([*families, *leaves])
    for stem, members in families.items():
        if roles.get(stem) in _JOINED and len(members) > 1:
            leaves = {name: leaf for name, leaf in leaves.items() if name not in members}
            leaves[stem] = _joined(stem, members)
    return leaves


def _hoisted(leaves: Leaves) -> Leaves:
    """Return `left/action` as `action/left`, and so for observations, unless there are actions at the top."""
    if "action" in spelling.roles_of({name.partition("/")[0] for name in leaves}).values():
        return leaves
    moves: dict[str, dict[str, str]] = {}
    for name, leaf in leaves.items():
        levels = name.split("/")
        if spelling.role_of(levels[0]) in ("obs", "next_obs") or not shape_of(leaf):
            continue
        for depth, level in enumerate(levels[1:], 1):
            role = spelling.role_of(level)
            if role and role not in ("sensor", "flag"):
                moves.setdefault(role, {})[name] = "/".join([role, *levels[:depth], *levels[depth + 1 :]])
                break
    has_top = {spelling.role_of(name.partition("/")[0]) for name in leaves}
    new: dict[str, str] = {}
    for group, moved in moves.items():
        if group not in has_top:
            new |= moved if len(moved) > 1 else dict.fromkeys(moved, group)
    return {new.get(name, name): leaf for name, leaf in leaves.items()}


def _with_observations(leaves: Leaves, roles: dict[str, spelling.Role]) -> Leaves:
    """Return the leaves with states and sensors as the observations, if there are no others."""
    if any(under(name, "obs") for name in leaves):
        has_next = any(under(name, "next_obs") for name in leaves)
        has_state = "state" in roles.values()
        following = [top for top, role in roles.items() if role == "next_state" and not (has_next or has_state)]
        return _renamed(leaves, dict.fromkeys(following[:1], "next_obs"))
    steps = steps_of(leaves)
    tops: dict[str, bool] = {}
    for name, leaf in leaves.items():
        top = name.partition("/")[0]
        fits = rows_of(leaf) - steps in (0, 1) if steps >= 0 else rows_of(leaf) > 0
        tops[top] = tops.get(top, True) and (fits or (roles.get(top) == "state" and rows_of(leaf) > steps))
    seen = [top for top, fits in tops.items() if fits and roles.get(top) in ("state", "sensor")]
    nexts = {top: now for top in tops if (now := _now_of(top, seen, roles))}
    seen = [top for top in seen if top not in nexts]
    within = [name for name in leaves if _is_sensor_in_group(name, roles) and rows_of(leaves[name]) - steps in (0, 1)]
    leaves = {f"obs/{name}" if name in within else name: leaf for name, leaf in leaves.items()}
    if len(seen) == 1 and roles[seen[0]] == "state" and not within:
        return _renamed(leaves, {seen[0]: "obs"} | dict.fromkeys(nexts, "next_obs"))
    short = {top: _OBS_PREFIX.sub("", top).replace(".", "/") for top in seen}
    new = {top: f"obs/{short[top]}" for top in seen} | {top: f"next_obs/{short[now]}" for top, now in nexts.items()}
    return _renamed(leaves, new)


def _is_sensor_in_group(name: str, roles: dict[str, spelling.Role]) -> bool:
    top, *levels = name.split("/")
    is_plain = top not in roles and not _NO_SENSORS.search(top) and not under(name, *TRANSITION)
    return is_plain and any(spelling.role_of(level) == "sensor" for level in levels)


def _now_of(top: str, seen: Sequence[str], roles: dict[str, spelling.Role]) -> str | None:
    """Return the observation of which this is the next one."""
    if roles.get(top) in ("next_state", "next_obs") or top == "next_obs":
        return next((other for other in seen if roles[other] == "state"), None)
    following = _NEXT.fullmatch(top)
    now = following and (following[1] or following[2])
    return now if now in seen else None


def steps_of(leaves: Leaves) -> int:
    """Return the number of actions, else of rewards, else of observations; or -1."""
    lengths = (
        rows_of(leaf)
        for group in ("action", "reward", "obs")
        for name, leaf in leaves.items()
        if under(name, group) and shape_of(leaf)
    )
    return next(lengths, -1)


def without_filler(leaves: Leaves) -> Leaves:
    """Return the leaves without a first or last row that has no action, but for the observations in it."""
    actions = [leaf for name, leaf in leaves.items() if under(name, "action")]
    if not actions or not all(is_sequence(leaf) and len(leaf) > 1 for leaf in actions):
        return leaves
    is_first, is_last = (all(leaf[row] is None for leaf in actions) for row in (0, -1))
    if is_first == is_last:
        return leaves
    found = dict(leaves)
    for name, leaf in leaves.items():
        if not is_sequence(leaf) or len(leaf) != len(actions[0]) or under(name, "obs"):
            continue
        rows = list(leaf[1:] if is_first else leaf[:-1])
        if is_last and names.row_mark(name) == "last_flags" and leaf[-1]:
            rows[-1] = leaf[-1]
        if is_last and under(name, "reward") and leaf[0] is None:  # Each reward lies beside what it led to.
            rows = list(leaf[1:])
        found[name] = rows
    return found
