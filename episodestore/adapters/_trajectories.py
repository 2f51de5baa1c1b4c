"""From ML-Agents' trajectories to a store's episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from episodestore.adapters._agent_fields import BufferException
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature

Columns = dict[str, Sequence[Any]]
#: Each field of the teammates, and the agent's own that is like it. The typing mistake is ML-Agents'.
_GROUP = {
    "group_obs": "obs",
    "group_continuous_action": "continuous_action",
    "group_discrete_aaction": "discrete_action",
    "group_next_cont_action": "continuous_action",
    "group_next_disc_action": "discrete_action",
    "groupmate_reward": "environment_rewards",
    "group_dones": "done",
}
_WHOLE = ("obs", "done", "action_mask", "prev_action", "discrete_action", "next_discrete_action")


def columns_of(trajectory: Any) -> Columns:
    """Return the fields that ML-Agents makes of a Trajectory, by name."""
    if not (steps := trajectory.steps):
        raise BufferException("the trajectory has no steps")
    teams = [step.group_status for step in steps]
    columns: Columns = {}
    for at, last in enumerate(trajectory.next_obs):
        own, theirs = [step.obs[at] for step in steps], [[mate.obs[at] for mate in team] for team in teams]
        columns |= {f"obs:{at}": own, f"next_obs:{at}": [*own[1:], last], f"group_obs:{at}": theirs}
        columns[f"next_group_obs:{at}"] = [*theirs[1:], [mate[at] for mate in trajectory.next_group_obs]]
    for kind, group in (("continuous", "group_continuous_action"), ("discrete", "group_discrete_aaction")):
        own = [getattr(step.action, kind) for step in steps]
        theirs = [[getattr(mate.action, kind) for mate in team] for team in teams]
        columns |= {f"{kind}_action": own, f"next_{kind}_action": [*own[1:], np.zeros_like(own[-1])], group: theirs}
        columns[f"group_next_{kind[:4]}_action"] = [*theirs[1:], theirs[-1]]
        columns[f"{kind}_log_probs"] = [getattr(step.action_probs, kind) for step in steps]
    for name, own_name, group_name in (
        ("reward", "environment_rewards", "groupmate_reward"),
        ("done", "done", "group_dones"),
    ):
        columns[own_name] = [getattr(step, name) for step in steps]
        columns[group_name] = [[getattr(mate, name) for mate in team] for team in teams]
    columns["group_reward"], columns["prev_action"] = [s.group_reward for s in steps], [s.prev_action for s in steps]
    columns["action_mask"] = [_allowed(step) for step in steps]
    if memories := [step.memory for step in steps if step.memory is not None]:
        columns["memory"] = memories
    return columns


def _allowed(step: Any) -> Any:
    if step.action_mask is None:
        return np.ones(np.shape(step.action.discrete), np.float32)
    return np.logical_not(np.concatenate(step.action_mask)).astype(np.int64)


def episode_of(columns: Columns, sequence_length: int) -> dict[str, Any]:
    """Return the steps and the final observations. Padding is cut off, and each observation is kept once."""
    if len(lengths := {len(column) for column in columns.values()}) != 1:
        found = ", ".join(f"{name!r} has {n}" for n, name in {len(c): name for name, c in columns.items()}.items())
        raise BufferException(f"a trajectory's fields must have one length, but {found or 'it has none'}")
    size = lengths.pop()
    masks = np.asarray(columns.get("masks", np.ones(size)))
    length = int(np.count_nonzero(masks))
    if not length or not masks[:length].all() or size not in (length, length + -length % sequence_length):
        raise BufferException(
            f"expected one trajectory, padded at its end for sequence_length={sequence_length} or not at all; got "
            f"{length} real steps among {size}. Add one at a time, and give the buffer the trainer's sequence_length"
        )
    steps, final = {name: list(column)[:length] for name, column in columns.items() if name != "masks"}, {}
    for name in [name for name in steps if name.startswith(("next_obs:", "next_group_obs:"))]:
        following, own = steps.pop(name), name.removeprefix("next_")
        if own not in steps or not all(map(_same, following, steps[own][1:])):
            raise BufferException(f"{name!r} must be {own!r} one step later; add one trajectory at a time")
        final[own] = following[-1]
    return {"steps": steps, "final": final or None}


def _same(one: Any, other: Any) -> bool:
    return one is other or np.array_equal(one, other, equal_nan=True)


def check_teams(episode: Mapping[str, Any], most: int) -> None:
    for name, column in episode["steps"].items():
        last = (episode["final"] or {}).get(name, ())
        if name.partition(":")[0] in _GROUP and (found := max(map(len, [*column, last]))) > most:
            raise BufferException(
                f"a step has {found} teammate(s), and the buffer has room for {most}; make one with max_teammates "
                "set to the most that an agent can have"
            )


def signature_of(episode: Mapping[str, Any], max_teammates: int) -> Signature:
    """Return an episode's fields. Those of teammates follow the agent's own, since it may have had none yet."""
    fields, steps = {}, episode["steps"]
    for name in steps:
        kind, colon, suffix = name.partition(":")
        own = _GROUP.get(kind, kind)
        if own + colon + suffix not in steps:
            raise BufferException(f"{name!r} needs the agent's own {own + colon + suffix!r} beside it")
        first = np.asarray(steps[own + colon + suffix][0])
        # A first reward of 0 must not make the field an integer one.
        dtype = first.dtype if own in _WHOLE and first.dtype.kind != "f" else np.dtype(np.float32)
        shape = (max_teammates, *first.shape) if kind in _GROUP else first.shape
        fields[name] = Field(shape, dtype, ragged=kind in _GROUP, observation=name in (episode["final"] or ()))
    return fields
