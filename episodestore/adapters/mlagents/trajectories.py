"""An ML-Agents `Trajectory` as named columns: the same that its `to_agentbuffer()` makes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from episodestore.adapters.mlagents.fields import ACTION_MASK, BufferException
from episodestore.adapters.tensors import Value
from episodestore.aliases import Array

Trajectory = Any  # mlagents.trainers.trajectory.Trajectory
Step = Any  # mlagents.trainers.trajectory.AgentExperience
#: One trajectory's fields by name, each with an entry for every step.
Columns = dict[str, Sequence[Value] | Array]

#: For each kind of action, the names of the teammates' actions and of their next. The typing mistake is ML-Agents'.
_GROUP_ACTIONS = {
    "continuous": ("group_continuous_action", "group_next_cont_action"),
    "discrete": ("group_discrete_aaction", "group_next_disc_action"),
}


def columns_of(trajectory: Trajectory) -> Columns:
    """Return the fields that ML-Agents makes of a Trajectory, by name."""
    steps = trajectory.steps
    if not steps:
        raise BufferException("the trajectory has no steps")
    columns: Columns = {}
    for sensor in range(len(trajectory.next_obs)):
        columns |= _observations(trajectory, sensor)
    for kind in _GROUP_ACTIONS:
        columns |= _actions(steps, kind)
    columns["environment_rewards"] = [step.reward for step in steps]
    columns["groupmate_reward"] = [[mate.reward for mate in step.group_status] for step in steps]
    columns["done"] = [step.done for step in steps]
    columns["group_dones"] = [[mate.done for mate in step.group_status] for step in steps]
    columns["group_reward"] = [step.group_reward for step in steps]
    columns["prev_action"] = [step.prev_action for step in steps]
    columns[ACTION_MASK] = [_allowed(step) for step in steps]
    memories = [step.memory for step in steps if step.memory is not None]
    if memories:
        columns["memory"] = memories
    return columns


def _observations(trajectory: Trajectory, sensor: int) -> Columns:
    own = [step.obs[sensor] for step in trajectory.steps]
    teams = [[mate.obs[sensor] for mate in step.group_status] for step in trajectory.steps]
    last_team = [mate[sensor] for mate in trajectory.next_group_obs]
    return {
        f"obs:{sensor}": own,
        f"next_obs:{sensor}": [*own[1:], trajectory.next_obs[sensor]],
        f"group_obs:{sensor}": teams,
        f"next_group_obs:{sensor}": [*teams[1:], last_team],
    }


def _actions(steps: Sequence[Step], kind: str) -> Columns:
    """After the last step, ML-Agents gives the agent an action of zeros, and repeats those of its teammates."""
    group_name, next_group_name = _GROUP_ACTIONS[kind]
    own = [getattr(step.action, kind) for step in steps]
    teams = [[getattr(mate.action, kind) for mate in step.group_status] for step in steps]
    return {
        f"{kind}_action": own,
        f"next_{kind}_action": [*own[1:], np.zeros_like(own[-1])],
        group_name: teams,
        next_group_name: [*teams[1:], teams[-1]],
        f"{kind}_log_probs": [getattr(step.action_probs, kind) for step in steps],
    }


def _allowed(step: Step) -> Array:
    """Return 1 for each allowed action. A step's own mask marks the forbidden ones."""
    if step.action_mask is None:
        return np.ones(np.shape(step.action.discrete), np.float32)
    forbidden: Array = np.concatenate(step.action_mask)
    return np.logical_not(forbidden).astype(np.int64)
