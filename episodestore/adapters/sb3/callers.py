"""What Stable-Baselines3 does not tell a buffer, read from the calls that it is inside: its model and its pickle."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from episodestore.extras import require

if TYPE_CHECKING:
    from stable_baselines3.common import off_policy_algorithm, save_util
else:
    off_policy_algorithm = require("stable_baselines3.common.off_policy_algorithm", "sb3")
    save_util = require("stable_baselines3.common.save_util", "sb3")


def model_gamma() -> float | None:
    """Return the discount of the model that is making its buffer, if one is."""
    model = _local_of(vars(off_policy_algorithm.OffPolicyAlgorithm)["_setup_model"], "self")
    return None if model is None else model.gamma


def replaced_buffer() -> object:
    """Return the buffer of the model whose `load_replay_buffer` is running, of any class, or None."""
    model = _local_of(off_policy_algorithm.OffPolicyAlgorithm.load_replay_buffer, "self")
    return getattr(model, "replay_buffer", None)


def pickle_being_saved() -> Path | None:
    return _path_of(_local_of(save_util.save_to_pkl, "file"))


def pickle_being_loaded() -> Path | None:
    return _path_of(_local_of(save_util.load_from_pkl, "file"))


def _local_of(function: Callable[..., object], name: str) -> Any:
    """Return a variable of the call of `function` that this call is inside, or None if there is none."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not function.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals.get(name)


def _path_of(file: object) -> Path | None:
    """Return where an open file is, if it is a plain one that has a name."""
    name = getattr(file, "name", None)
    return Path(name).absolute() if isinstance(name, str) and os.path.isfile(name) else None
