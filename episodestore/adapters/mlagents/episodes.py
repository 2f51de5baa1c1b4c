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
    padding: int
    steps: dict[str, list[Value]]
    final: dict[str, Value]


def episode_of(columns: Columns, sequence_length: int | None) -> EpisodeValues:
    """Cut off the padding, and keep of the next observations only the last. Refuse all but one whole trajectory."""
    length, padding = _length_and_padding(columns, sequence_length)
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
    return EpisodeValues(length=length, padding=padding, steps=steps, final=final)


def largest_team(episode: EpisodeValues) -> int:
    """Return the most teammates that any step has."""
    groups = [name for name in episode.steps if name.partition(":")[0] in _OWN_OF_GROUP]
    return max(
        (len(team) for name in groups for team in [*episode.steps[name], episode.final.get(name, ())]), default=0
    )


def check_teams(episode: EpisodeValues, max_teammates: int) -> None:
    """Refuse an episode that has more teammates in some step than the store has room for."""
    largest = largest_team(episode)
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
        examples = episode.steps.get(own_name) or next(filter(len, episode.steps[name]), None)
        if examples is None:
            raise BufferException(f"{name!r} needs a teammate, or the agent's own {own_name!r} beside it")
        first = np.asarray(examples[0])
        keeps_dtype = own_kind in _MAY_BE_INTEGERS and first.dtype.kind != "f"
        dtype = first.dtype if keeps_dtype else np.dtype(np.float32)
        shape = (max_teammates, *first.shape) if is_group else first.shape
        fields[name] = Field(shape, dtype, ragged=is_group, observation=name in episode.final)
    return fields


def _length_and_padding(columns: Columns, sequence_length: int | None) -> tuple[int, int]:
    """Return the number of real steps, and of those that are to follow them."""
    size = _common_length(columns)
    masks = np.asarray(columns.get(MASKS, np.ones(size)))
    length = int(np.count_nonzero(masks))
    if not length or not masks[:length].all():
        raise BufferException(f"{MASKS!r} must be ones and then zeros; add one trajectory at a time")
    padding = size - length if sequence_length is None else -length % sequence_length
    if size not in (length, length + padding):
        raise BufferException(
            f"expected a trajectory that is padded for sequence_length={sequence_length} or not at all; got "
            f"{length} real steps among {size}. Give the buffer the trainer's sequence_length, or none"
        )
    return length, padding


def _common_length(columns: Columns) -> int:
    examples = {len(column): name for name, column in columns.items()}
    if len(examples) != 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in examples.items())
        raise BufferException(f"a trajectory's fields must have one length, but {found or 'it has none'}")
    return next(iter(examples))


def _same(one: Value, other: Value) -> bool:
    return one is other or np.array_equal(one, other, equal_nan=True)
