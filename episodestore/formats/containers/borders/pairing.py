"""Whether a row holds the action taken from its observation, or the one that led to it, as dm_env's recorders do."""

from collections.abc import Sequence

import numpy as np

from episodestore.errors import FormatError
from episodestore.formats.containers.ambiguity import choice, question, setting
from episodestore.formats.containers.borders.by_row import Mark
from episodestore.formats.containers.columns import Columns, count
from episodestore.formats.source import Options

SETTINGS = {"pairing": "where an observation's action and reward are: 'same' row, 'next' row, or 'next_reward'"}
_LATE = {"same": (), "next": ("action", "reward", "discount"), "next_reward": ("reward",)}
SAME_ROW = setting("a row holds the action taken from its observation, and the reward for it", "pairing", "same")
NEXT_ROW = setting("a row holds the action and reward that led to its observation", "pairing", "next")
NEXT_REWARD = setting("a row holds the reward that led to its observation", "pairing", "next_reward")


def asked(options: Options) -> str | None:
    return choice(options, "pairing", tuple(_LATE))


def starts_with_fillers(columns: Columns, firsts: Sequence[int]) -> bool:
    """Say whether these rows have no action and no reward."""
    present = [columns[name] for name in ("action", "reward") if name in columns]
    return len(firsts) > 0 and not any(np.any(column[row : row + 1]) for row in firsts for column in present)


def which_pairing(options: Options, sign: str) -> FormatError:
    return question(options, f"{sign}, so an observation's action may be in the next row", [SAME_ROW, NEXT_ROW])


def late_columns(options: Options, columns: Columns, marks: Sequence[Mark]) -> tuple[str, ...]:
    """Return the groups of columns that lie one row after the observation that they go with."""
    answer = asked(options)
    if answer:
        return _LATE[answer]
    if "action" not in columns or any(name.startswith("next_") for name in columns):
        return ()
    if "obs" in columns and count(columns["obs"]) != count(columns["action"]):
        return ()
    if "step_type" in columns:
        if starts_with_fillers(columns, np.flatnonzero(columns["step_type"][:] == 0).tolist()):
            return _LATE["next"]
        raise which_pairing(options, "it has dm_env's `step_type`")
    for mark in marks:
        if mark.name == "is_first" and starts_with_fillers(columns, mark.bounds[:-1].tolist()):
            raise which_pairing(options, "each episode's first row has no action and no reward")
    return ()
