"""Files of one episode, as DrQ-v2, Dreamer and RoboBase write them.

Every array has T + 1 rows, one for each observation, so the first or the last action is a filler.
"""

import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.formats.containers.borders import pairing
from episodestore.formats.containers.borders.choosing import Borders
from episodestore.formats.containers.columns import Column, Columns, Span, count, ending, standard, with_rows
from episodestore.formats.npz.chunks import chunk_at
from episodestore.formats.source import Ending, Options

#: The arrays that have a value for each action, and a filler.
WITH_ACTION = ("action", "reward", "discount", "logprob", "demo")
_FLAGS = ("is_first", "is_last", "is_terminal", "terminal", "truncated")
#: Dreamer keeps observations under their bare names, beside these, which are not.
_NOT_SEEN = re.compile(r"(obs|dyn|enc|dec)(/.*)?|log[_/].*|physics|stepid|id|reset|consec")


def is_episode(options: Options, path: Path, arrays: Columns, unpickled: Callable[[], Columns]) -> bool:
    """Say whether a file with these arrays is one episode, or a chunk of episodes. Raises if that is in doubt.

    `unpickled` returns them with their objects as columns, which is slow and seldom needed.
    """
    if not {"action", "reward"} <= arrays.keys() or any(name.startswith("next_") for name in arrays):
        return False
    if pairing.asked(options) not in (None, "next"):
        return False
    columns = standard(arrays)
    rows = count(columns["reward"])
    if rows < 1 or ("obs" in columns and count(columns["obs"]) != rows):
        return False
    if chunk_at(path):
        return "is_first" in columns
    starts_again = "step_type" in columns and not np.all(columns["step_type"][1:])
    if starts_again or math.prod(columns["reward"].shape[1:]) != 1:
        return False
    if "terminal" in columns and "truncated" in columns and columns["terminal"].dtype == np.int8:
        return _is_robobase_episode(columns)
    if not (_is_uncut(columns) and pairing.starts_with_fillers(columns, [0])):
        return False
    if _marks_several(options, unpickled(), rows):
        return False
    if pairing.asked(options) or _is_plainly_filler(path, columns["action"], rows):
        return True
    raise pairing.which_pairing(options, "its first row has no action and no reward")


def _is_robobase_episode(columns: Columns) -> bool:
    ends_early = np.any(columns["terminal"][:-2]) or np.any(columns["truncated"][:-2])
    return not ends_early and (pairing.starts_with_fillers(columns, [0]) or ends_with_filler(columns))


def ends_with_filler(columns: Columns) -> bool:
    """Say whether the filler is the last row, which RoboBase marks with a `terminal` of -1."""
    return "terminal" in columns and bool(columns["terminal"][-1] == -1)


def _is_uncut(columns: Columns) -> bool:
    if "is_first" in columns:
        return not np.any(columns["is_first"][1:])
    return "discount" in columns and bool(np.all(columns["discount"][1:-1]))


def _marks_several(options: Options, columns: Columns, rows: int) -> bool:
    marks = Borders(options, with_rows(standard(columns)), rows).named()
    return any(mark.episodes > 1 for mark in marks if mark.name not in _FLAGS)


def _is_plainly_filler(path: Path, actions: Column, rows: int) -> bool:
    """Say whether a first action of 0 was never taken. It may be a discrete action, or an arm at rest."""
    if path.stem.endswith((f"-{rows}", f"_{rows - 1}")):  # As Dreamer and DrQ-v2 name their files.
        return True
    is_vector = actions.dtype.kind == "f" and math.prod(actions.shape[1:]) > 1
    return bool(is_vector and np.any(actions[1:2]))


class Paired(NamedTuple):
    """An episode's columns without their fillers."""

    columns: dict[str, Column]
    length: int
    ending: Ending


def paired(arrays: Columns, late: Collection[str]) -> Paired:
    """Return the episode in T + 1 rows. The `late` arrays lie beside the observation that they led to."""
    columns = standard(arrays)
    length = count(columns["reward"]) - 1
    last_step = -2 if "terminal" in columns and not late else -1
    flags = {name: columns.pop(name)[last_step:][:1] for name in _FLAGS if name in columns}
    has_no_future = "discount" in columns and not columns["discount"][-1:].any()
    terminated = flags.get("is_terminal", flags.get("terminal", has_no_future))
    named = {}
    for name, column in columns.items():
        if count(column) != length + 1:
            named[name] = column
        elif name in WITH_ACTION:
            first = 1 if name in late else 0
            named[name] = Span(column, first, first + length)
        elif "obs" in columns or _NOT_SEEN.fullmatch(name):
            named[name] = column
        else:
            named[f"obs/{name}"] = column
    return Paired(columns=named, length=length, ending=ending(terminated, flags.get("is_last", True)))
