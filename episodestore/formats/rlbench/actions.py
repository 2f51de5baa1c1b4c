"""Actions and keyframes. Demos record neither, so they are derived as RLBench's users derive them."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.rlbench.demos import Attributes

#: The joint targets, and then the gripper's, that led to an observation. Only recent demos have it.
COMMAND = "joint_position_action"
POSE_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw")
RULES = {
    "joint": "the next joint target",
    "delta": "the next joint target minus the joint positions",
    "pose": "the next gripper pose",
}

_RESTING_SPEED = 0.1
_FRAMES_BETWEEN_RESTS = 4


def commands(observations: list[Attributes]) -> Array | None:
    """Return each step's command, if every step has one."""
    later = observations[1:]
    if later and all(COMMAND in observation for observation in later):
        return np.array([observation[COMMAND] for observation in later], np.float64)
    return None


def derive(rule: str, observations: list[Attributes], columns: Mapping[str, Array]) -> tuple[Field, Array]:
    """Return the action's field and steps, by one of `RULES`. `columns` has a row for each observation."""
    source = "gripper_pose" if rule == "pose" else "joint_positions"
    states = columns.get(f"obs/{source}")
    gripper = columns.get("obs/gripper_open")
    if states is None or gripper is None:
        raise FormatError(f"actions need {source} and gripper_open at every step; see --set action")
    if rule == "pose":
        targets = _with_positive_w(states[1:])
        names = list(POSE_NAMES)
    else:
        targets = _joint_targets(observations, states)
        names = [f"joint{number + 1}" for number in range(states.shape[1])]
    if rule == "delta":
        targets = targets - states[:-1]
        names = [f"{name}_delta" for name in names]  # So that they never join absolute targets in one store.
    field = Field((len(names) + 1,), "float32", names=[*names, "gripper_open"])
    return field, np.column_stack([targets, gripper[1:] == 1]).astype(np.float32)


def _with_positive_w(poses: Array) -> Array:
    """Of the two quaternions for each rotation, choose the one with w >= 0."""
    chosen = poses.copy()
    chosen[poses[:, 6] < 0, 3:] *= -1
    return chosen


def _joint_targets(observations: list[Attributes], positions: Array) -> Array:
    """Return each step's commanded joints, or where it has no command, the positions that it reached."""
    targets = positions[1:].astype(np.float64)
    for step, observation in enumerate(observations[1:]):
        if COMMAND in observation:
            targets[step] = observation[COMMAND][: positions.shape[1]]
    return targets


def keyframes(velocities: Array, gripper: Array) -> Array:
    """Return PerAct's keyframes: where the gripper changes or the arm comes to rest, and the last frame."""
    changed = gripper != np.roll(gripper, 1)  # PerAct looks back from frame 0 to the demo's end.
    steady = ~(changed | np.roll(changed, 1) | np.roll(changed, -1))
    resting = steady & (np.abs(velocities) <= _RESTING_SPEED).all(axis=1)
    marks: Array = changed.copy()
    earliest_rest = 0
    for frame in np.flatnonzero(resting[:-2]).tolist():
        if frame >= earliest_rest:
            marks[frame] = True
            earliest_rest = frame + _FRAMES_BETWEEN_RESTS + 1
    marks[-2:] = False  # A keyframe just before the last is dropped.
    marks[-1] = True
    marks[0] = False
    return marks
