"""Joining the command topics into one action."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.ros.readings import Place
from episodestore.formats.ros.topics import Topic
from episodestore.formats.source import Stream
from episodestore.formats.streams import blank, held


def action_leaves(topic: Topic) -> list[str]:
    """Return the leaves that a topic would give to the action."""
    if topic.jogs_other_joints:
        return []
    numbers = []
    for leaf, field in topic.fields.items():
        if field.dtype.kind != "U" and not field.ragged and not topic.forms[leaf].is_picture:
            numbers.append(leaf)
    if not topic.type.endswith(("/JointState", "/JointTrajectory")):
        return numbers
    # One quantity is the command, whichever the first message happened to bring.
    by_preference = ("/position", "/velocity", "/accelerations", "/effort")
    return [leaf for leaf in by_preference if leaf in numbers][:1]


def first_commanded(topic: Topic) -> int:
    """Return when a topic first gives the action a number."""
    return int(min((_first_heard(topic, leaf).min() for leaf in action_leaves(topic)), default=topic.times[0]))


def action_column(commands: Sequence[Topic], streams: Mapping[Place, Stream], ticks: Array) -> tuple[Field, Array]:
    """Return the commands' latest numbers side by side, with names. An entry is masked until it is first heard."""
    blocks = []
    names = []
    first_heard = []
    for topic in commands:
        leaves = action_leaves(topic)
        if not leaves:
            raise FormatError(f"{topic.name} has no numbers of a fixed size and meaning, so it cannot be the action")
        for leaf in leaves:
            field = topic.fields[leaf]
            values = np.empty((len(ticks), *field.shape), np.float64)
            for step, value in enumerate(held(streams[topic.name, leaf], ticks, blank(field))):
                values[step] = value
            blocks.append(values.reshape(len(ticks), -1))
            names += _entry_names(topic, leaf, field, alone=len(commands) == 1)
            first_heard.append(_first_heard(topic, leaf))
    action = np.concatenate(blocks, axis=1)
    unheard = ticks[:, None] < np.concatenate(first_heard)
    if not unheard.any():
        return Field((len(names),), "float64", names=names), action
    return Field((len(names),), "float64", names=names, optional="entries"), np.ma.MaskedArray(action, unheard)


def _first_heard(topic: Topic, leaf: str) -> Array:
    """Return a time for each of a leaf's entries."""
    field = topic.fields[leaf]
    if field.names:
        return np.array([topic.forms[leaf].names[name] for name in field.names])
    return np.full(math.prod(field.shape), topic.times_of(leaf)[0])


def _entry_names(topic: Topic, leaf: str, field: Field, *, alone: bool) -> list[str]:
    stem = "" if alone else topic.name
    if leaf != "/position":
        stem += leaf
    entries = field.names or (range(np.prod(field.shape)) if field.shape else [""])
    return [f"{stem}/{entry}".strip("/") or topic.name for entry in entries]
