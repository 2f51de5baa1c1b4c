"""Finding the parts of a tree that hold steps: each an episode, or a table of several."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from episodestore.formats.arrays import items, regrouping, spelling
from episodestore.formats.arrays.items import Signs
from episodestore.formats.arrays.regrouping import Regrouped
from episodestore.formats.arrays.tree import (
    LONGEST_RECORD,
    Attr,
    Leaves,
    Tree,
    by_position,
    first_of,
    is_mixed,
    is_sequence,
    kind_of,
    leaves_of,
    row_of,
    rows_of,
    shape_of,
)
from episodestore.formats.source import Options, natural

#: The name of an array that has none.
UNNAMED = "data"
_SAMPLED = 32
_EPISODE = re.compile(rf"(.*[_ -])?({spelling.EPISODE_WORD})[_ -]?\d.*", re.IGNORECASE)
_STEP = re.compile(r"(step|frame|t|timestep|transition)[_ -]?\d+", re.IGNORECASE)
_NUMBERED = re.compile(r"\D*\d[\d_.:T -]*")
_SPLITS = ("train", "val", "valid", "validation", "test", "eval")


@dataclasses.dataclass
class Part:
    """Some arrays that have a row for each step.

    Attributes:
        path: The keys that lead to it.
        leaves: Its arrays, and the single values beside them.
        is_episode: Whether the layout says that it is one episode.
        is_positional: Whether its arrays come from tuples, and are named 0, 1 and so on.
        about: What the groups around it tell of it.
    """

    path: tuple[str, ...]
    leaves: Leaves
    is_episode: bool = False
    is_positional: bool = False
    about: Leaves = dataclasses.field(default_factory=dict)


class Finder:
    """Searches a tree. With `takes_any`, arrays count whatever their names.

    Attributes:
        shared: What lies beside the parts, and so tells of the whole dataset.
    """

    def __init__(self, options: Options, *, takes_any: bool = False) -> None:
        self.shared: Leaves = {}
        self._options = options
        self._given = spelling.given_names(options)
        self._takes_any = takes_any

    def parts(self, node: Tree, path: tuple[str, ...] = (), is_episode: bool = False) -> list[Part]:
        if isinstance(node, dict):
            return self._in_group(node, path, is_episode)
        if is_sequence(node) and first_of(node) is not None:
            return self._in_list(node, path, is_episode)
        is_wanted = self._takes_any and len(shape_of(node)) > 1
        return [Part(path, {UNNAMED: node}, is_episode)] if is_wanted else []

    def _in_group(self, group: dict[str, Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        members = {key: group[key] for key in sorted(group, key=natural) if not isinstance(group[key], Attr)}
        if members and all(re.fullmatch(r"arr_\d+", key) for key in members):  # np.savez was given no names.
            arrays = list(members.values())
            return self.parts(arrays[0] if len(arrays) == 1 else arrays, path, is_episode)
        numbered = {key: node for key, node in members.items() if _is_item(key, node)}
        roles = self._roles(members)
        if numbered and "action" not in roles.values() and not self._acts_elsewhere(members, numbered):
            found = self._in_numbered(numbered, path, is_episode)
            if found:
                return self._beside(found, {key: node for key, node in group.items() if key not in numbered}, path)
        leaves = leaves_of(group)
        regrouped = regrouping.by_number(leaves) or regrouping.by_affix(leaves)
        if regrouped:
            return self._of_regrouped(regrouped, path)
        own = items.signs_of({key: node for key, node in members.items() if key in roles}, self._given)
        if own and _has_steps(own.action):
            return self._of_table(leaves, own, path, is_episode)
        return self._in_wrapper(group, path, is_episode)

    def _acts_elsewhere(self, members: dict[str, Tree], numbered: dict[str, Tree]) -> bool:
        others = (node for key, node in members.items() if key not in numbered)
        finder = Finder(self._options)
        return any(self._acts(part) for node in others for part in finder.parts(node))

    def _roles(self, keys: Mapping[str, Tree]) -> dict[str, str | None]:
        given = {item.old.partition("/")[0]: spelling.role_of(item.new.partition("/")[0]) for item in self._given}
        return {**spelling.roles_of(keys), **{key: role for key, role in given.items() if key in keys}}

    def _in_wrapper(self, group: dict[str, Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        """Return the parts of a group that has no actions of its own."""
        leaves = leaves_of(group)
        if self._takes_any and _are_columns(leaves) and not any(map(_holds_groups, group.values())):
            return [Part(path, leaves, is_episode)]
        roles = self._roles(group)
        inner = {}
        for key in sorted(group, key=natural):
            is_seen = roles.get(key) in spelling.SEEN and not _holds_groups(group[key])
            found = [] if is_seen else self.parts(group[key], (*path, key), _is_item(key, group[key]))
            if found:
                inner[key] = found
        acting = {key: found for key, found in inner.items() if self._acts(found[0])}
        inner = acting or inner
        parts = [part for found in inner.values() for part in found]
        own = items.signs_of({key: group[key] for key in roles if key not in acting}, self._given)
        is_observed = own is not None and bool(own.seen) and _has_steps(own.seen[0])
        is_one_scene = len(parts) == len(inner) and (not acting or all(map(spelling.is_limb, inner)))
        if own and is_observed and (is_one_scene or len(parts) == 1):
            return self._of_table(leaves, own, path, is_episode)
        if len(parts) > 1 and is_one_scene and len({_most_rows(part.leaves) for part in parts}) == 1:
            return [Part(path, leaves, is_episode)]
        for key, found in inner.items():
            for part in found if len(inner) > 1 or key.lower() in _SPLITS else ():
                part.about.setdefault("split" if key.lower() in _SPLITS else "group", key)
        if len(parts) == 1:
            parts[0].is_episode |= is_episode
        return self._beside(parts, {key: node for key, node in group.items() if key not in inner}, path)

    def _acts(self, part: Part) -> bool:
        signs = items.signs_of(part.leaves, self._given)
        return part.is_positional or (signs is not None and signs.action is not None)

    def _of_table(self, leaves: Leaves, signs: Signs, path: tuple[str, ...], is_episode: bool) -> list[Part]:
        regrouped = regrouping.by_row(leaves, signs)
        return self._of_regrouped(regrouped, path) if regrouped else [Part(path, leaves, is_episode)]

    def _of_regrouped(self, regrouped: Regrouped, path: tuple[str, ...]) -> list[Part]:
        parts = []
        for name, leaves in regrouped.groups.items():
            signs = None if regrouped.are_episodes else items.signs_of(leaves, self._given)
            found = (
                self._of_table(leaves, signs, (*path, name), False) if signs else [Part((*path, name), leaves, True)]
            )
            for part in found if signs and len(regrouped.groups) > 1 else ():
                part.about["split" if name.lower() in _SPLITS else "group"] = name
            parts += found
        return self._beside(parts, regrouped.others, path)

    def _in_numbered(self, members: dict[str, Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        if all(map(_EPISODE.fullmatch, members)):
            return self._each(members, path)
        if all(map(_STEP.fullmatch, members)) and all(isinstance(node, dict) for node in members.values()):
            steps = self._of_steps(list(members.values()), path, is_episode)
            return steps if self._takes_any or items.signs_of(steps[0].leaves, self._given) else []
        return self._in_items(members, path, is_episode)

    def _in_list(self, nodes: Sequence[Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        if not _holds_groups(nodes) and not shape_of(first_of(nodes)):
            return []
        if _are_columns_by_position(nodes):
            signs = items.signs_by_position(nodes)
            parts = self._of_table(leaves_of(by_position(nodes)), signs, path, is_episode)
            return [dataclasses.replace(part, is_positional=True) for part in parts]
        found = self._in_items(by_position(nodes), path, is_episode)
        is_matrix = self._takes_any and not found and kind_of(nodes) in "biuf"
        return [Part(path, {UNNAMED: nodes}, is_episode)] if is_matrix else found

    def _in_items(self, members: dict[str, Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        """Return the parts in the items of a list, which are its steps or else hold episodes."""
        nodes = [node for node in members.values() if node is not None]  # A ring buffer's free places are None.
        sample = nodes[:_SAMPLED]
        if all(isinstance(node, dict) for node in nodes):
            signs = [found for node in sample if (found := items.signs_of(node, self._given))]
            if signs and items.are_steps(self._options, signs):
                return self._of_steps_between_notes(nodes, path, is_episode)
            if self._takes_any and not signs and not any(_are_columns(leaves_of(node), 2) for node in sample):
                return self._of_steps(nodes, path, is_episode)
        elif _are_records(nodes):
            is_steps = items.are_steps(self._options, [items.signs_by_position(node) for node in sample])
            if is_steps:
                leaves = leaves_of(by_position([list(column) for column in zip(*nodes)]))
                return [Part(path, leaves, is_episode, is_positional=True)]
            records = {key: leaves_of(by_position(node)) for key, node in members.items() if node is not None}
            return [Part((*path, key), leaves, True, is_positional=True) for key, leaves in records.items()]
        return self._each(members, path)

    def _of_steps(self, steps: list[Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        leaves = leaves_of({"": [{key.removeprefix("@"): _value(node) for key, node in s.items()} for s in steps]})
        return [Part(path, {name[1:]: leaf for name, leaf in leaves.items()}, is_episode)]

    def _of_steps_between_notes(self, nodes: list[Tree], path: tuple[str, ...], is_episode: bool) -> list[Part]:
        """A list's first item may be a header, and its last a summary."""
        notes: dict[str, Tree] = {}
        for end in (0, -1):
            if items.signs_of(nodes[end], self._given) is None:
                notes |= nodes.pop(end)
        return self._beside(self._of_steps(nodes, path, is_episode), notes, path)

    def _each(self, members: dict[str, Tree], path: tuple[str, ...]) -> list[Part]:
        parts = []
        left = {}
        for key, node in members.items():
            found = self.parts(node, (*path, key), is_episode=True)
            parts += found
            if not found and node is not None:
                left[key] = node
        if parts:
            self.shared |= leaves_of(left, "".join(f"{key}/" for key in path))
        return parts

    def _beside(self, parts: list[Part], others: dict[str, Tree], path: tuple[str, ...]) -> list[Part]:
        """Return the parts, having shared out what lies beside them."""
        leaves = leaves_of(others)
        if len(parts) == 1:
            own = parts[0].leaves
            own |= {f"outer/{name}" if name in own else name: leaf for name, leaf in leaves.items()}
            return parts
        for name, leaf in leaves.items() if parts else ():
            if rows_of(leaf) == len(parts):
                for index, part in enumerate(parts):
                    part.about.setdefault(name, row_of(leaf, index))
            elif path and (len(path) > 1 or _NUMBERED.fullmatch(path[0])):
                for part in parts:
                    part.about.setdefault(name, leaf)
            else:
                self.shared["/".join([*path, name])] = leaf
        return parts


def _value(node: Tree) -> Tree:
    return node.value if isinstance(node, Attr) else node


def _is_item(key: str, node: Tree) -> bool:
    if _EPISODE.fullmatch(key):
        return isinstance(node, dict) or not (spelling.action_part(key) or spelling.role_of(key))
    is_holder = isinstance(node, dict) or is_sequence(node)
    is_array = spelling.role_of(key) or spelling.action_part(key)
    return is_holder and bool(_NUMBERED.fullmatch(key)) and not spelling.is_limb(key) and not is_array


def _has_steps(leaf: Tree) -> bool:
    """Say whether a leaf has rows. A few words are the names of the actions, rather than the actions."""
    if kind_of(leaf) == "U" and is_sequence(leaf):
        return len(set(map(str, leaf))) < len(leaf)
    return rows_of(leaf) >= 0 and not (is_sequence(leaf) and not leaf)


def _holds_groups(node: Tree) -> bool:
    """Say whether there are dicts or tuples of unlike things in a list, or groups of groups in a group."""
    if isinstance(node, dict):
        return any(_is_item(key, inner) for key, inner in node.items())
    if not is_sequence(node):
        return False
    first = first_of(node)
    return isinstance(first, dict) or is_mixed(first) or _holds_groups(first)


def _most_rows(leaves: Leaves) -> int:
    return max(map(rows_of, leaves.values()), default=-1)


def _are_columns(leaves: Leaves, axes: int = 1) -> bool:
    """Say whether some leaves have as many rows as each other, or one has this many axes."""
    lengths = [rows_of(leaf) for leaf in leaves.values() if rows_of(leaf) > 1]
    is_long = len(lengths) > 1 and len(set(lengths)) == 1 and lengths[0] > _SAMPLED
    return is_long or any(len(shape_of(leaf)) >= axes for leaf in leaves.values())


def _are_columns_by_position(nodes: Sequence[Tree]) -> bool:
    """Say whether this is a tuple such as (states, actions, rewards)."""
    if not 2 <= len(nodes) <= LONGEST_RECORD or any(map(is_mixed, nodes[:1])):
        return False
    lengths = [rows_of(node) for node in nodes]
    if min(lengths) < 2 or max(lengths) - min(lengths) > 1 or _holds_groups(nodes[1]):
        return False
    return isinstance(nodes, tuple) or len({shape_of(node)[1:] for node in nodes}) > 1


def _are_records(nodes: Sequence[Tree]) -> bool:
    """Say whether each item is a tuple such as (state, action)."""
    if not all(map(is_sequence, nodes)) or len({len(node) for node in nodes}) > 1:
        return False
    first = nodes[0]
    if not 2 <= len(first) <= LONGEST_RECORD or all(isinstance(entry, dict) or is_mixed(entry) for entry in first):
        return False
    if _holds_groups(first[0]) and rows_of(first[1]) < 0:  # An episode's steps, and its return.
        return False
    has_vectors = bool(shape_of(first[0]))
    is_tuple = isinstance(first, tuple) and (has_vectors or kind_of(first[1]) == "i")
    return is_mixed(first) or is_tuple or (len(first) == 2 and has_vectors)
