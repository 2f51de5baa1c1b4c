"""RoboBase's buffer with priorities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore.adapters.robobase.uniform import TASK, UniformReplayBuffer
from episodestore.adapters.tensors import Value
from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.replay.ring.priorities import RingPriorities
from episodestore.replay.ring.view import Places, RingView
from episodestore.sampling.plan import Batch


class _NotAnArray(UsageError, AssertionError):
    """RoboBase refuses it with an `assert`."""


class PrioritizedReplayBuffer(UniformReplayBuffer):
    """Draws steps in proportion to their priorities, which batches have as "sampling_probabilities" and "priority".

    Workers see `set_priority`. Priorities are not saved: reopened steps start at 1. It refuses `sequential`, and a
    `replay_capacity` above 100,000,000.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.sequential:
            # A window would end at the drawn step's observation, so none would hold an episode's last reward.
            raise UsageError("windows cannot be drawn by priority; with sequential=True, use UniformReplayBuffer")
        self._priorities = RingPriorities(self._ring)
        self._priorities.enter()

    def add(
        self,
        observation: Mapping[str, Value],
        action: Value,
        reward: Value,
        terminal: Value,
        truncated: Value,
        priority: float | None = None,
        **kwargs: Value,
    ) -> None:
        """Without a `priority`, the step gets the largest that there has been."""
        priority = self._priorities.initial(priority)
        super().add(observation, action, reward, terminal, truncated, **kwargs)
        self._priorities.wait(TASK, priority)

    def add_final(self, final_observation: Mapping[str, Value]) -> None:
        super().add_final(final_observation)
        self._priorities.enter(TASK)

    def sample(self, batch_size: int | None = None, indices: ArrayLike | None = None) -> Batch:
        batch = super().sample(batch_size, indices)
        priorities = self._priorities.of_drawn(batch["indices"])
        return batch | {"sampling_probabilities": priorities, "priority": priorities.astype(np.float32)}

    def get_priority(self, indices: ArrayLike) -> Array:
        """Return the priorities, those of the open episode's steps too, and 0 for an index that is no step."""
        if np.isscalar(indices):
            raise _NotAnArray(f"indices must be an array, got {indices!r}; put it in a list")
        return self._priorities.get(indices)

    def set_priority(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Indices may be any integers. Those that are no longer held are passed over."""
        self._priorities.set(indices, priorities)

    def _draw(self, view: RingView, count: int) -> Places:
        return self._priorities.draw(view, count)
