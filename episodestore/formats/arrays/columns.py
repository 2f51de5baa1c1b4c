"""From the parts of a tree to columns that a table takes, with the same fields and dtypes in every episode."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import FormatError, UsageError
from episodestore.formats.arrays import edges, positions, roles, spelling, stacking
from episodestore.formats.arrays.parts import Part
from episodestore.formats.arrays.spelling import Given
from episodestore.formats.arrays.tree import (
    Attr,
    Leaves,
    Opaque,
    Tree,
    by_position,
    described,
    first_of,
    is_mixed,
    is_sequence,
    leaves_of,
    row_of,
    rows_of,
    shape_of,
)
from episodestore.formats.containers.ambiguity import question, setting
from episodestore.formats.containers.borders import names
from episodestore.formats.containers.borders.bounds import are_flags, may_be_inverted, stay_set
from episodestore.formats.containers.borders.padding import rows_before_blanks
from episodestore.formats.containers.columns import (
    TRANSITION,
    Column,
    between,
    breaks,
    count,
    flat_values,
    next_pairs,
    one_value_a_row,
    standard,
    under,
)
from episodestore.formats.containers.missing_rows import first_rows
from episodestore.formats.source import Options, Source

_FILLED = re.compile(r"_?((cur|current|curr)_)?(size|ptr|pos|position|idx|top|cursor|mem_cntr|count)")
_NO_ACTION = "all its arrays are taken for observations, since none is named as an action; see --set columns"


@dataclasses.dataclass
class Piece:
    """A part as columns. `fixed` are those that have the same shape however long an episode is."""

    name: str
    columns: dict[str, Column]
    attrs: Attrs
    is_episode: bool
    fixed: dict[str, Column] = dataclasses.field(default_factory=dict)


def pieces_of(parts: Sequence[Part], source: Source, *, keeps_names: bool) -> list[Piece]:
    """Return the parts as columns. With `keeps_names`, only the spellings that every table knows have roles."""
    given = _given(parts, source)
    pieces = []
    for part in parts:
        leaves = roles.as_given(part.leaves, given)
        if not (keeps_names or given):
            _check_no_previous(source.options, leaves)
        if not keeps_names:
            leaves = roles.with_roles(leaves)
            if part.is_episode or len(parts) == 1:
                leaves = edges.with_first_observation(source.options, leaves)
            if part.is_episode:
                leaves = edges.with_nan_as_none(leaves)
            leaves = _with_gaps_closed(roles.without_filler(leaves), source)
            if not given and (part.is_episode or roles.steps_of(leaves) >= 0):
                leaves = _observed_if_nothing_acts(leaves, source)
        columns, attrs = split(leaves, source, is_strict=not keeps_names)
        about, told = split(part.about, source)
        piece = Piece("/".join(part.path), columns, told | attrs, part.is_episode, fixed=about)
        _name_inverted_dones(piece, source)
        if not keeps_names:
            piece.columns = _filled(source.options, piece.columns)
            _settle_flags(piece, source)
        pieces.append(piece)
    if len(pieces) > 1:
        _set_fixed_apart(pieces)
        _share_timeouts(pieces)
        _share_dtypes(pieces)
        edges.check_first_actions(source.options, [piece.columns for piece in pieces])
    return pieces


def _given(parts: Sequence[Part], source: Source) -> list[Given]:
    given = spelling.given_names(source.options)
    for item in given:
        if not any(f"{name}/".startswith(f"{item.old}/") for part in parts for name in part.leaves):
            raise UsageError(f"--set columns names {item.old!r}, but there are {described(parts[0].leaves)}")
    positional = [part.leaves for part in parts if part.is_positional]
    if given or not positional:
        return given
    named = positions.names_by_position(source.options, positional)
    order = ",".join(f"{old}:{new}" for old, new in sorted(named.items()))
    source.note("guessed", f"its tuples have no names, and are read as by --set columns={order}")
    return [Given(old=old, entries=None, new=new) for old, new in named.items()]


def _check_no_previous(options: Options, leaves: Leaves) -> None:
    """Beside `prev_obs`, `obs` may be what the action was taken from, or what it led to."""
    tops = list(dict.fromkeys(name.partition("/")[0] for name, leaf in leaves.items() if shape_of(leaf)))
    by_role = {role: top for top, role in spelling.roles_of(tops).items()}
    now = by_role.get("obs", by_role.get("state"))
    before = next(filter(spelling.is_previous, tops), None)
    if (
        now
        and before
        and not by_role.keys() & {"next_obs", "next_state"}
        and rows_of(leaves.get(before)) == rows_of(leaves.get(now))
    ):
        readings = [
            setting(f"from {before!r}, and led to {now!r}", "columns", f"{before}:obs,{now}:next_obs"),
            setting(f"from {now!r}", "columns", f"{now}:obs"),
        ]
        raise question(options, f"each action may have been taken from {before!r} or from {now!r}", readings)


def _observed_if_nothing_acts(leaves: Leaves, source: Source) -> Leaves:
    if "obs" in leaves or any(under(name, "action") for name in leaves):
        return leaves
    lengths = [rows_of(leaf) for leaf in leaves.values() if shape_of(leaf)]
    steps = max(lengths, key=lengths.count, default=0)
    source.note("guessed", _NO_ACTION)
    others = {name for name, leaf in leaves.items() if rows_of(leaf) == steps and not under(name, *TRANSITION)}
    seen = {name for name in others if not (names.row_mark(name) or names.is_success(name))}
    return {f"obs/{name}" if name in seen else name: leaf for name, leaf in leaves.items()}


def split(leaves: Leaves, source: Source, is_strict: bool = False) -> tuple[dict[str, Column], Attrs]:
    """Return the leaves as columns and attrs, and report those that are neither."""
    columns: dict[str, Column] = {}
    attrs: Attrs = {}
    has_own_ends = is_strict or any(map(names.is_done, leaves))  # imitation's tables list their ends instead.
    for name, leaf in leaves.items():
        first = first_of(leaf) if is_sequence(leaf) else leaf
        if isinstance(leaf, Attr):
            attrs[re.sub(r"(^|/)@", r"\1", name, count=1)] = leaf.value
        elif isinstance(first, Opaque):
            _leave_out(name, f"it holds {first.name!r}, and {first.reason}", source, TRANSITION)
        elif has_own_ends and names.row_mark(name) == "last_flags" and _are_flags_with_gaps(leaf):
            columns[name] = np.array([bool(row) for row in leaf])
        elif is_sequence(leaf) and any(row is None for row in leaf):
            _leave_out(name, "only some steps have it", source, TRANSITION if is_strict else ())
        elif is_strict and is_sequence(leaf) and _is_tuple_space(leaf):
            entries = by_position([list(entry) for entry in zip(*leaf)])
            columns |= split(leaves_of(entries, f"{name}/"), source, is_strict)[0]
        else:
            columns[name] = stacking.column_of(leaf)
            if is_strict and name == "reward" and is_sequence(leaf) and type(first) is int:
                columns[name] = np.array(leaf, np.float64)  # Another episode's rewards may have fractions.
    return columns, attrs


def _are_flags_with_gaps(rows: Tree) -> bool:
    """Gym puts `TimeLimit.truncated` in a step's info only when the time is up."""
    if not is_sequence(rows):
        return False
    stated = [row for row in rows if row is not None]
    return 0 < len(stated) < len(rows) and all(np.isscalar(row) and row in (0, 1) for row in stated)


def _is_tuple_space(rows: Sequence[Tree]) -> bool:
    is_alike = all(is_sequence(row) and len(row) == len(rows[0]) for row in rows)
    return bool(rows) and is_alike and is_mixed(rows[0]) and len(set(map(shape_of, rows[0]))) > 1


def _leave_out(name: str, why: str, source: Source, needed: Sequence[str]) -> None:
    if name in needed and source.options.wants(name):
        raise FormatError(f"{name!r} cannot be stored: {why}; save it as plain arrays, or add --exclude {name}")
    source.note("skipped", f"{name!r}: {why}")


def _with_gaps_closed(leaves: Leaves, source: Source) -> Leaves:
    """A next observation is None after a terminal step in PyTorch's tutorial, and the many buffers that follow it."""
    following = leaves.get("next_obs")
    if not isinstance(following, list) or rows_of(leaves.get("obs")) != len(following):
        return leaves
    is_end = [value is None for value in following]
    has_flags = any(names.row_mark(name) == "last_flags" for name in leaves)
    if not any(is_end):
        return leaves
    source.note("converted", "a next observation of None to a termination, with the step's own observation as final")
    closed = [row_of(leaves["obs"], row) if is_end[row] else value for row, value in enumerate(following)]
    return leaves | {"next_obs": closed} | ({} if has_flags else {"terminated": is_end})


def _filled(options: Options, columns: dict[str, Column]) -> dict[str, Column]:
    """Return a replay buffer's columns without the rows that it had not reached, as its own counter tells."""
    rows = roles.steps_of(columns)
    counters = {
        name: int(column[()])
        for name, column in columns.items()
        if _FILLED.fullmatch(name) and column.shape == () and column.dtype.kind in "iu"
    }
    is_full = any(number >= rows for number in counters.values()) or (
        "full" in columns and np.any(columns["full"][...])
    )
    within = {name: number for name, number in counters.items() if 0 < number < rows}
    if not within or "rows" in options.settings or (is_full and next_pairs(columns)):
        return columns
    name, number = max(within.items(), key=lambda item: item[1])
    if rows_before_blanks({key: column for key, column in columns.items() if under(key, "obs")}, rows) == number:
        return between(columns, 0, number, rows)
    readings = [first_rows(number), setting("every row is a step, in order", "rows", rows)]
    raise question(options, f"it has {rows:,} rows, but its {name!r} is {number:,}", readings)


def _settle_flags(piece: Piece, source: Source) -> None:
    """Keep an end flag that stays set, as after a success, from cutting an episode into single steps."""
    for name, column in piece.columns.items():
        if names.row_mark(name) != "last_flags" or not one_value_a_row(column) or name in source.options.split_on:
            continue
        flags = flat_values(column)
        if not are_flags(flags) or not stay_set(flags):
            continue
        rows = np.flatnonzero(flags)
        is_one_run = rows[0] > 0 and flags[rows[0] :].all() and len(rows) > 2
        if piece.is_episode or (is_one_run and next(breaks(piece.columns), None) is None):
            piece.columns[name] = np.where(np.arange(len(flags)) == len(flags) - 1, flags, 0).astype(flags.dtype)
            piece.attrs[f"{name}_steps"] = rows.tolist()
            source.note("converted", f"{name!r} stays set, so it is no border; the attr '{name}_steps' has its steps")


def _name_inverted_dones(piece: Piece, source: Source) -> None:
    """Some buffers keep 1 - done under the name `dones`. Their next observations show that the episode goes on."""
    columns = standard(piece.columns)
    dones = [name for name, column in columns.items() if names.is_done(name) and one_value_a_row(column)]
    if len(dones) != 1 or source.options.split_on or not next_pairs(columns) or "not_done" in columns:
        return
    flags = flat_values(columns[dones[0]])
    if not are_flags(flags) or not may_be_inverted(int(np.count_nonzero(flags)), len(flags)):
        return
    ends = {*breaks(columns), len(flags) - 1}
    if len(ends) < len(flags) / 4 and ends.issuperset(np.flatnonzero(flags == 0).tolist()):
        piece.columns["not_done"] = piece.columns.pop(dones[0])
        source.note("guessed", f"{dones[0]!r} is set while an episode goes on, so it is read as `not_done`")


def _set_fixed_apart(pieces: Sequence[Piece]) -> None:
    """An array such as a first state must not pass for a field in an episode that happens to be as long."""
    steps = [roles.steps_of(piece.columns) for piece in pieces]
    for name in list(pieces[0].columns):
        if under(name, *TRANSITION) or not all(name in piece.columns for piece in pieces):
            continue
        shapes = {piece.columns[name].shape for piece in pieces}
        rows = count(pieces[0].columns[name])
        if len(shapes) == 1 and rows > 0 and any(rows - length not in (0, 1) for length in steps):
            for piece in pieces:
                if piece.is_episode:
                    piece.fixed[name] = piece.columns.pop(name)


def _share_timeouts(pieces: Sequence[Piece]) -> None:
    """An episode that did not run out of time may have no flag for that in its steps' infos."""
    timeouts = {
        name
        for piece in pieces
        for name, column in piece.columns.items()
        if "/" in name and names.is_timeout(name) and column.shape == (roles.steps_of(piece.columns),)
    }
    for piece in pieces:
        for name in sorted(timeouts - piece.columns.keys()):
            piece.columns[name] = np.zeros(max(0, roles.steps_of(piece.columns)), bool)


def _share_dtypes(pieces: Sequence[Piece]) -> None:
    """A list of Python's numbers may hold whole ones alone in one episode, and fractions in the next."""
    for name in pieces[0].columns:
        arrays = [piece.columns[name] for piece in pieces if name in piece.columns]
        dtypes = {array.dtype for array in arrays if array.shape and all(array.shape)}
        if len(dtypes) < 2 or not all(dtype.kind in "biuf" for dtype in dtypes):
            continue
        common = np.result_type(*dtypes)
        for piece in pieces:
            column = piece.columns.get(name)
            if isinstance(column, np.ndarray) and np.array_equal(column.astype(common).astype(column.dtype), column):
                piece.columns[name] = column.astype(common)
