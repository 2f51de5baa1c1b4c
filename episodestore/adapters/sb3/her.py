"""Hindsight replay for Stable-Baselines3: its `HerReplayBuffer`'s arguments, as `Goals`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from episodestore.adapters.sb3.buffer import ReplayBuffer
from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.sampling.goals import Goals
from episodestore.sampling.plan import Batch
from episodestore.wording import listing

if TYPE_CHECKING:
    from stable_baselines3 import her
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize
else:
    her = require("stable_baselines3.her", "sb3")


class _FinalGoals(Goals):
    def later_steps(self, steps: Array, lasts: Array, chances: Array) -> Array:
        return lasts


class _EpisodeGoals(Goals):
    def later_steps(self, steps: Array, lasts: Array, chances: Array) -> Array:
        return super().later_steps(np.zeros_like(steps), lasts, chances)


_STRATEGIES = {"future": Goals, "final": _FinalGoals, "episode": _EpisodeGoals}


class HerReplayBuffer(ReplayBuffer, her.HerReplayBuffer):
    """For `replay_buffer_class=`, with the arguments of `ReplayBuffer` too. What differs from the stock one:

    - Steps of an open episode are drawn too, with goals from the part that is there, so it can sample at once.
    - Each sample is relabelled with the chance `n_sampled_goal / (n_sampled_goal + 1)`, at any place in the batch.
    - Infos are not stored, so `compute_reward` gets empty ones, and `copy_info_dict=True` is refused.

    Args:
        env: The model gives it. Its `compute_reward` must take batches.
        n_sampled_goal: The relabelled samples for each one that keeps its goal.
        goal_selection_strategy: "future", "final" or "episode", or the `GoalSelectionStrategy` of that name.
    """

    def __init__(
        self,
        *arguments: Any,
        env: "VecEnv | None" = None,
        n_sampled_goal: int = 4,
        goal_selection_strategy: "her.GoalSelectionStrategy | str" = "future",
        copy_info_dict: bool = False,
        **options: Any,
    ) -> None:
        if options.get("n_steps", 1) != 1:
            raise UsageError("HerReplayBuffer has no n_steps, as the stock one has none; es.ReplayBuffer takes both")
        if copy_info_dict:
            raise UsageError("infos are not stored; put what compute_reward needs into the achieved and desired goals")
        strategy = str(getattr(goal_selection_strategy, "name", goal_selection_strategy)).lower()
        if strategy not in _STRATEGIES:
            raise UsageError(f"goal_selection_strategy is one of {listing(_STRATEGIES)}, got {strategy!r:.60}")
        self.env = env
        self.copy_info_dict = False
        self.goal_selection_strategy = her.GoalSelectionStrategy[strategy.upper()]
        self.n_sampled_goal = whole_number(n_sampled_goal, "n_sampled_goal")
        self.her_ratio = n_sampled_goal / (n_sampled_goal + 1)
        self._goals = _STRATEGIES[strategy](
            "obs/achieved_goal", into="obs/desired_goal", future=self.her_ratio, reward=self._reward
        )
        super().__init__(*arguments, **options)

    def truncate_last_trajectory(self) -> None:
        """Do nothing: saving has cut the open episodes already."""

    def _options(self) -> dict[str, Any]:
        own = {"n_sampled_goal": self.n_sampled_goal, "goal_selection_strategy": self.goal_selection_strategy}
        return super()._options() | own

    def _reward(self, achieved: Array, desired: Array) -> Array:
        if self.env is None:
            raise UsageError("the buffer needs its env to compute rewards; call set_env")
        assert isinstance(self.obs_shape, dict)
        shape = (len(achieved), *self.obs_shape["achieved_goal"])
        infos: list[dict[str, Any]] = [{} for _ in achieved]
        [rewards] = self.env.env_method(
            "compute_reward", achieved.reshape(shape), desired.reshape(shape), infos, indices=[0]
        )
        return np.asarray(rewards)

    def _draw(self, batch_size: int, env: "VecNormalize | None") -> Batch:
        """The rewards are normalised once the new ones are among them."""
        batch = super()._draw(batch_size, None)
        if env is not None:
            batch["reward"] = env.normalize_reward(batch["reward"]).astype(np.float32)
        return batch
