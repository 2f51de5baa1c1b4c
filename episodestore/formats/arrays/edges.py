"""Signs at an episode's first or last row that its observations do not lie beside the actions taken from them."""

import re
from collections.abc import Sequence

import numpy as np

from episodestore.errors import UsageError
from episodestore.formats.arrays import roles, stacking
from episodestore.formats.arrays.tree import Leaves, kind_of, rows_of, shape_of
from episodestore.formats.containers.ambiguity import question, setting
from episodestore.formats.containers.borders import names, pairing
from episodestore.formats.containers.columns import Columns, count, is_blank, under
from episodestore.formats.source import Options

SETTINGS = {"first_obs": "the array that holds the observation before the first action, or 'none'"}
_FIRST_OBS = re.compile(r"(init|initial|first|reset|start)_?(obs|observation|state)|(obs|state|s|x)_?0", re.IGNORECASE)


def with_nan_as_none(leaves: Leaves) -> Leaves:
    """Return an episode whose first or last action alone is NaN as if a script had put None there."""
    if kind_of(leaves.get("action")) != "f" or not rows_of(leaves["action"]) == rows_of(leaves.get("obs")) > 1:
        return leaves
    actions = np.asarray(stacking.column_of(leaves["action"])[:])
    if actions.dtype.kind != "f":  # Some are None already, or they differ in shape.
        return leaves
    is_missing = np.isnan(actions).reshape(len(actions), -1).all(axis=1)
    if np.flatnonzero(is_missing).tolist() not in ([0], [len(actions) - 1]):
        return leaves
    found = dict(leaves)
    for name, leaf in leaves.items():
        is_outcome = name in ("action", "reward") or names.row_mark(name) == "last_flags"
        if is_outcome and rows_of(leaf) == len(actions):
            found[name] = list(stacking.column_of(leaf)[:])
            for end in (0, -1):
                if np.all(found[name][end] != found[name][end]):
                    found[name][end] = None
    return found


def with_first_observation(options: Options, leaves: Leaves) -> Leaves:
    """Return an episode with the observation from its reset before the others. Raises if it may belong there."""
    answer = options.settings.get("first_obs")
    shape = shape_of(leaves.get("obs"))
    if answer == "none" or not shape or shape[0] != roles.steps_of(leaves) or not shape[0] or "next_obs" in leaves:
        return leaves
    alike = [name for name, leaf in leaves.items() if shape_of(leaf) == shape[1:] and kind_of(leaf) in "iuf"]
    if answer is not None and answer not in alike:
        raise UsageError(f"first_obs must be 'none' or an array of shape {shape[1:]}, got {answer!r}")
    name = answer or next(filter(_FIRST_OBS.fullmatch, alike), None)
    if name is None:
        return leaves
    first = np.asarray(stacking.column_of(leaves[name])[...])
    seen = stacking.column_of(leaves["obs"])
    if answer:
        others = {key: leaf for key, leaf in leaves.items() if key != name}
        return others | {"obs": np.concatenate([first[None], seen[:]])}
    if seen.dtype.kind not in "iuf" or np.allclose(first, seen[:1][0], equal_nan=True):
        return leaves
    readings = [
        setting("it comes first, and each observation is what the action in its row led to", "first_obs", name),
        setting("each action was taken from the observation in its row", "first_obs", "none"),
    ]
    raise question(options, f"{name!r} is not the first of the observations", readings)


def check_first_actions(options: Options, episodes: Sequence[Columns]) -> None:
    """Raise if every episode's first action, and not its second, is zeros, as a recorder fills in at a reset."""
    if len(episodes) > 1 and not pairing.asked(options) and all(map(_starts_with_filler, episodes)):
        raise pairing.which_pairing(options, "each episode's first row has no action and no reward")


def _starts_with_filler(columns: Columns) -> bool:
    actions = columns.get("action")
    if actions is None or actions.dtype.kind != "f" or len(actions.shape) != 2 or "step_type" in columns:
        return False
    seen = {count(column) for name, column in columns.items() if under(name, "obs")}
    if seen != {count(actions)} or any(under(name, "next_obs") for name in columns):
        return False
    return is_blank(np.asarray(actions[:2])).tolist() == [True, False] and pairing.starts_with_fillers(columns, [0])
