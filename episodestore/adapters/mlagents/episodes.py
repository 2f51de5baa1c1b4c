"""A trajectory's columns as a store's episode: without padding, and with each observation once."""

from typing import NamedTuple

import numpy as np

from episodestore.adapters.mlagents.fields import ACTION_MASK, MASKS, BufferException
from episodestore.adapters.mlagents.trajectories import Columns
from episodestore.adapters.tensors import Value
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature

#: Each field of the teammates, and the agent's own that is like it. The typing mistake is ML-Agents'.
_OWN_OF_GROUP = {
    "group_obs": "obs",
    "group_continuous_action": "continuous_action",
    "group_discrete_aaction": "discrete_action",
    "group_next_cont_action": "continuous_action",
    "group_next_disc_action": "discrete_action",
    "groupmate_reward": "environment_rewards",
    "group_dones": "done",
}
#: The fields that keep an integer or bool dtype. All others are float32: a first reward of 0 says nothing of the rest.
_MAY_BE_INTEGERS = ("obs", "done", ACTION_MASK, "prev_action", "discrete_action", "next_discrete_action")
_NEXT_OBSERVATIONS = ("next_obs:", "next_group_obs:")


class EpisodeValues(NamedTuple):
    """What is stored of a trajectory. `final` is empty if it came with no next observations."""

    length: int
    steps: dict[str, list[Value]]
    final: dict[str, Value]


def episode_of(columns: Columns, sequence_length: int) -> EpisodeValues:
    """Cut off the padding, and keep of the next observations only the last. Refuse all but one whole trajectory."""
    length = _real_length(columns, sequence_length)
    steps = {name: list(column)[:length] for name, column in columns.items() if name != MASKS}
    final = {}
    for name in columns:
        if not name.startswith(_NEXT_OBSERVATIONS):
            continue
        following = steps.pop(name)
        own = name.removeprefix("next_")
        if own not in steps or not all(map(_same, following, steps[own][1:])):
            raise BufferException(f"{name!r} must be {own!r} one step later; add one trajectory at a time")
        final[own] = following[-1]
    return EpisodeValues(length=length, steps=steps, final=final)


def check_teams(episode: EpisodeValues, max_teammates: int) -> None:
    """Refuse an episode that has more teammates in some step than the store has room for."""
    for name, teams in episode.steps.items():
        if name.partition(":")[0] not in _OWN_OF_GROUP:
            continue
        last_team = episode.final.get(name, ())
        largest = max(map(len, [*teams, last_team]))
        if largest > max_teammates:
            raise BufferException(
                f"a step has {largest} teammate(s), and the buffer has room for {max_teammates}; make one with "
                "max_teammates set to the most that an agent can have"
            )


def signature_of(episode: EpisodeValues, max_teammates: int) -> Signature:
    """Return an episode's fields. Those of teammates follow the agent's own, since it may have had none yet."""
    fields = {}
    for name in episode.steps:
        kind, colon, suffix = name.partition(":")
        is_group = kind in _OWN_OF_GROUP
        own_kind = _OWN_OF_GROUP.get(kind, kind)
        own_name = own_kind + colon + suffix
        if own_name not in episode.steps:
            raise BufferException(f"{name!r} needs the agent's own {own_name!r} beside it")
        first = np.asarray(episode.steps[own_name][0])
        keeps_dtype = own_kind in _MAY_BE_INTEGERS and first.dtype.kind != "f"
        dtype = first.dtype if keeps_dtype else np.dtype(np.float32)
        shape = (max_teammates, *first.shape) if is_group else first.shape
        fields[name] = Field(shape, dtype, ragged=is_group, observation=name in episode.final)
    return fields


def _real_length(columns: Columns, sequence_length: int) -> int:
    """Return the number of steps before the padding."""
    size = _common_length(columns)
    masks = np.asarray(columns.get(MASKS, np.ones(size)))
    length = int(np.count_nonzero(masks))
    padded_length = length + -length % sequence_length
    if not length or not masks[:length].all() or size not in (length, padded_length):
        raise BufferException(
            f"expected one trajectory, padded at its end for sequence_length={sequence_length} or not at all; got "
            f"{length} real steps among {size}. Add one at a time, and give the buffer the trainer's sequence_length"
        )
    return length


def _common_length(columns: Columns) -> int:
    examples = {len(column): name for name, column in columns.items()}
    if len(examples) != 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in examples.items())
        raise BufferException(f"a trajectory's fields must have one length, but {found or 'it has none'}")
    return next(iter(examples))


def _same(one: Value, other: Value) -> bool:
    return one is other or np.array_equal(one, other, equal_nan=True)
