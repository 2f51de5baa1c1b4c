"""The public `Goals`: which goal each transition gets in hindsight."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import fraction
from episodestore.errors import UsageError

#: Shares such as 0.7, 0.2 and 0.1 do not sum to exactly 1.
_ROUNDING = 1e-9


@dataclasses.dataclass(frozen=True)
class Goals:
    """Gives transitions another goal, as hindsight replay and goal-conditioned offline RL do. It is their `goals=`.

    Each sample is drawn into one of the three shares, or else keeps its own goal and reward. Under a `Sampler` or a
    `ReplayBuffer` the draws follow its seed, and differ from epoch to epoch. Indexing draws from `np.random`.

    Args:
        field: The observation that goals are taken from.
        into: The key that gets the goal, as does `next/<into>`. A field's must have the shape of `field`. A new key
            needs shares that sum to 1, and with `frame_stack` has the goal's own stack.
        future: The share whose goal is a later observation of their episode, the final one included.
        random: The share whose goal is the observation at any valid step of the store or the buffer.
        current: The share whose goal is their own observation.
        geometric: With 0.99, the later step is 1 ahead with a chance of 0.01, and so on, or else the episode's last.
            By default all later steps are equally likely.
        reward: Each reward becomes `reward(next achieved, goal)`, before `n_step` sums it. The function gets two arrays
            with a row for each step, and returns a number for each. By default rewards stay as they are.
        terminal: Reaching the goal ends the transition: the discount is 0, and later rewards are left out. It is
            reached where the goal is the sample's own step, or equals an observation within the transition.
    """

    field: str
    _: dataclasses.KW_ONLY
    into: str
    future: float = 0.8
    random: float = 0
    current: float = 0
    geometric: float | None = None
    #: A function's `repr` differs from run to run, and saved sampler states hash this class's.
    reward: Callable[[Array, Array], ArrayLike] | None = dataclasses.field(default=None, repr=False)
    terminal: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.field, str) or not isinstance(self.into, str) or self.field == self.into:
            raise UsageError(f"Goals takes two different names, got {self.field!r:.60} and into={self.into!r:.60}")
        total = sum(fraction(getattr(self, name), name) for name in ("future", "random", "current"))
        if total > 1 + _ROUNDING:
            shares = f"future={self.future}, random={self.random} and current={self.current}"
            raise UsageError(f"the shares {shares} sum to more than 1; lower future=")
        if self.geometric is not None and not 0 < fraction(self.geometric, "geometric") < 1:
            raise UsageError(f"geometric is a discount between 0 and 1, such as 0.99, got {self.geometric!r}")
        if self.reward is not None and not callable(self.reward):
            raise UsageError(f"reward is a function of the achieved and the desired goals, got {self.reward!r:.60}")

    @property
    def is_for_all(self) -> bool:
        """Whether no sample keeps its own goal."""
        return self.future + self.random + self.current >= 1 - _ROUNDING

    def later_steps(self, steps: Array, lasts: Array, chances: Array) -> Array:
        """Return the step of each sample's goal in the share `future`. Override it for another rule.

        `lasts` is the step of each episode's last observation, and `chances` is uniform in [0, 1).
        """
        skipped = np.log1p(-chances) / math.log(self.geometric) if self.geometric else chances * (lasts - steps)
        later: Array = np.minimum(steps + 1 + skipped, lasts)
        return later.astype(np.int64)
