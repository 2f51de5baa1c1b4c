"""What every container becomes: dicts and lists, whose leaves are columns, single values and attributes."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Attrs, Json
from episodestore.errors import FormatError
from episodestore.formats.containers import pandas_frames
from episodestore.formats.containers.pickles import Inert

#: A dict with names for keys, a list or tuple, a `Column`, a number, text, None, an `Attr` or an `Opaque`.
Tree = Any
#: A tree without dicts, by a/b names. Lists are not yet stacked.
Leaves = dict[str, Tree]

#: The most entries of a tuple such as (state, action, reward, next state, done).
LONGEST_RECORD = 9
_MAX_DEPTH = 32
_SINGLE = frozenset((bool, int, float, str, bytes, type(None)))
_NODE_BYTES = 64
_TIME_STEP = ("step_type", "reward", "discount", "observation")


@dataclasses.dataclass(frozen=True)
class Attr:
    """An attribute of an HDF5 or Zarr node. Its key starts with @, since an array may have the same name."""

    value: Json


@dataclasses.dataclass(frozen=True)
class Opaque:
    """An object whose content only its own code could tell, or that cannot be read for another `reason`."""

    name: str
    reason: str = "loading that could run code"


def nested(columns: Mapping[str, Tree], attrs: Attrs) -> dict[str, Tree]:
    """Return columns and attributes with a/b names as a tree."""
    root: dict[str, Tree] = {}
    for path, value in (*columns.items(), *((name, Attr(value)) for name, value in attrs.items())):
        *parents, last = path.split("/")
        group = root
        while parents and isinstance(group.setdefault(parents[0], {}), dict):
            group = group[parents.pop(0)]
        key = "/".join([*parents, last])
        group[f"@{key}" if isinstance(value, Attr) else key] = value
    return root


class Plain:
    """Turns what a pickle or JSON file of `size` bytes holds into a tree."""

    def __init__(self, size: int) -> None:
        self._budget = (64 << 20) + 200 * size  # A pickle can name one list many times over, at every level.
        self._open: set[int] = set()

    def of(self, value: object) -> Tree:
        self._spend(_NODE_BYTES)
        if type(value) in _SINGLE or isinstance(value, np.generic):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._spend(value.nbytes)
            return value
        if id(value) in self._open or len(self._open) > _MAX_DEPTH:
            return Opaque(type(value).__name__, "that holds itself, or nests too deeply")
        self._open.add(id(value))
        tree = self._of_holder(value)
        self._open.remove(id(value))
        return tree

    def _of_holder(self, value: object) -> Tree:
        if isinstance(value, dict):
            return {str(key): self.of(item) for key, item in value.items()}
        if isinstance(value, np.ndarray):
            return self.of(value.tolist())
        if isinstance(value, list | tuple | collections.deque):
            self._spend(8 * len(value))
            items = list(value) if _SINGLE.issuperset(map(type, value)) else [self.of(item) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, Inert):
            return self._of_object(value)
        return bytes(value) if isinstance(value, bytearray) else Opaque(type(value).__name__)

    def _of_object(self, value: Inert) -> Tree:
        state = value.state
        if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):  # It has __slots__.
            state = {**(state[0] or {}), **state[1]}
        if value.name.startswith("pandas."):
            columns = pandas_frames.columns_of(value) if value.name.endswith(".DataFrame") else None
            return Opaque(value.name) if columns is None else self.of(columns)
        if value.entries or value.items:
            return self.of(value.entries or value.items)
        if isinstance(state, dict):
            return self.of(state)
        if not value.was_called and value.args:  # A named tuple. Its class has the names, and that is not in the file.
            is_dm_env = value.name.startswith("dm_env.") and len(value.args) == len(_TIME_STEP)
            return self.of(dict(zip(_TIME_STEP, value.args)) if is_dm_env else value.args)
        is_enum = len(value.args) == 1 and type(value.args[0]) is int
        return value.args[0] if is_enum else Opaque(value.name)

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise FormatError("it repeats its own parts so often that it builds far more data than it holds")


def is_sequence(value: Tree) -> bool:
    return isinstance(value, list | tuple)


def first_of(values: Sequence[Tree]) -> Tree:
    """Return the first entry that holds something."""
    filled = (value for value in values if value is not None and not (is_sequence(value) and not value))
    return next(filled, None)


def shape_of(value: Tree) -> tuple[int, ...]:
    """Return a leaf's shape. That of a list goes by its first entry."""
    if is_sequence(value):
        return (len(value), *shape_of(first_of(value)))
    return tuple(getattr(value, "shape", None) or ())


def rows_of(value: Tree) -> int:
    """Return a leaf's length, or -1 for a single value."""
    return len(value) if is_sequence(value) else next(iter(shape_of(value)), -1)


def row_of(leaf: Tree, index: int) -> Tree:
    return leaf[index] if is_sequence(leaf) else leaf[index : index + 1][0]


def kind_of(value: Tree) -> str:
    """Return the kind of a leaf's dtype, as NumPy's letter. That of a list goes by its first entry."""
    if is_sequence(value):
        return kind_of(first_of(value))
    if hasattr(value, "dtype"):
        return str(value.dtype.kind)
    return {bool: "b", int: "i", float: "f", str: "U"}.get(type(value), "O")


def is_mixed(entries: Tree) -> bool:
    """Say whether this is a short list of unlike things, as a state and an action are."""
    if not is_sequence(entries) or not 2 <= len(entries) <= LONGEST_RECORD:
        return False
    return len(set(map(_sort_of, entries))) > 1


def _sort_of(entry: Tree) -> object:
    shape = shape_of(entry)
    any_length = (None, *shape[1:]) if len(shape) > 1 else shape  # Episodes differ in length, and are alike.
    return isinstance(entry, dict), any_length, kind_of(entry) == "b"


def by_position(entries: Sequence[Tree]) -> dict[str, Tree]:
    return {str(index): entry for index, entry in enumerate(entries)}


def leaves_of(tree: Mapping[str, Tree], prefix: str = "") -> Leaves:
    """Return a dict's leaves. A list of dicts gives a list for each key, with None where one lacks it."""
    found: Leaves = {}
    for key, value in tree.items():
        if is_sequence(value):
            value = _turned(value)
        if isinstance(value, dict):
            found |= leaves_of(value, f"{prefix}{key}/")
        elif isinstance(value, Attr):
            found[f"@{prefix}{key.removeprefix('@')}"] = value
        else:
            found[prefix + key] = value
    return found


def _turned(rows: Sequence[Tree]) -> Tree:
    """Return a list of dicts, or of lists of dicts, as a dict of lists."""
    if not _is_reset_result(first_of(rows[::-1])):
        rows = [row[0] if _is_reset_result(row) else row for row in rows]
    inner = first_of(rows)
    while is_sequence(inner):
        inner = first_of(inner)
    if not isinstance(inner, dict):
        return rows
    dicts = [_turned(row) if is_sequence(row) else row for row in rows]
    if not all(isinstance(row, dict) or row is None or (is_sequence(row) and not row) for row in dicts):
        return rows
    keys = dict.fromkeys(key for row in dicts for key in row or ())
    return {key: [row.get(key) if row else None for row in dicts] for key in keys}


def _is_reset_result(row: Tree) -> bool:
    """Say whether this is Gymnasium's (observation, info), which scripts often keep whole for a first step."""
    return type(row) is tuple and len(row) == 2 and isinstance(row[1], dict)


def described(leaves: Mapping[str, Tree], most: int = 30) -> str:
    """Return the arrays with their shapes, for a refusal."""
    lines = []
    for name, value in leaves.items():
        if isinstance(value, Opaque):
            lines.append(f"{name}: {value.name}")
        elif not isinstance(value, Attr):
            lines.append(f"{name} {shape_of(value)}")
    more = f", and {len(lines) - most:,} more" if len(lines) > most else ""
    return (", ".join(lines[:most]) or "no arrays") + more
