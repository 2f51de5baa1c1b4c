"""The row in which a Gymnasium vector environment resets, after the one that ends an episode.

It is no step: its action is ignored and its reward is 0. Its observation is the ended episode's final one.
"""

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.ambiguity import choice, each_value, question
from episodestore.formats.containers.columns import Columns, count, one_value_a_row
from episodestore.formats.source import Options

_MEANINGS = {
    "next_step": "that row only resets the environment, and holds the final observation",
    "none": "it is the next episode's first step",
}
SETTINGS = {"autoreset": "'next_step' if the row after an end flag only resets the environment; or 'none'"}


def reset_rows(options: Options, columns: Columns, after_flags: Array, rows: int) -> set[int]:
    """Return those of the rows after end flags that are resets: all or none. Raises if the rewards hint at them."""
    answer = choice(options, "autoreset", tuple(_MEANINGS))
    if answer is None and _alone_lack_rewards(columns, after_flags, rows):
        problem = "only the rows after end flags have no reward, as in Gymnasium's vector environments"
        raise question(options, problem, each_value("autoreset", _MEANINGS))
    return set(after_flags.tolist()) if answer == "next_step" else set()


def _alone_lack_rewards(columns: Columns, after_flags: Array, rows: int) -> bool:
    rewards = columns.get("reward")
    if rewards is None or not len(after_flags) or count(rewards) != rows or not one_value_a_row(rewards):
        return False
    return np.array_equal(np.flatnonzero(np.asarray(rewards[:]) == 0), after_flags)
