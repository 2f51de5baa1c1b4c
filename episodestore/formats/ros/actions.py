"""Joining the command topics into one action."""

from collections.abc import Mapping, Sequence

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.ros.holding import Column
from episodestore.formats.ros.topics import Topic


def action_leaves(topic: Topic) -> list[str]:
    """Return the leaves that a topic would give to the action."""
    numbers = []
    for leaf, field in topic.fields.items():
        if field.dtype.kind != "U" and not field.ragged and not topic.forms[leaf].is_picture:
            numbers.append(leaf)
    if not topic.type.endswith(("/JointState", "/JointTrajectory")):
        return numbers
    # One quantity is the command, whichever the first message happened to bring.
    by_preference = ("/position", "/velocity", "/accelerations", "/effort")
    return [leaf for leaf in by_preference if leaf in numbers][:1]


def action_column(commands: Sequence[Topic], columns: Mapping[str, Mapping[str, Column]]) -> Column:
    """Return the commands' numbers side by side, with names. `columns` is by topic and leaf."""
    blocks = []
    names = []
    for topic in commands:
        leaves = action_leaves(topic)
        if not leaves:
            raise FormatError(f"{topic.name} has no numbers of a fixed size, so it cannot be the action")
        for leaf in leaves:
            field, rows = columns[topic.name][leaf]
            values = rows if isinstance(rows, np.ndarray) else np.array(list(rows))
            blocks.append(values.reshape(len(values), -1))
            names += _entry_names(topic, leaf, field, alone=len(commands) == 1)
    return Column(Field((len(names),), "float64", names=names), np.concatenate(blocks, axis=1, dtype=np.float64))


def _entry_names(topic: Topic, leaf: str, field: Field, *, alone: bool) -> list[str]:
    stem = "" if alone else topic.name
    if leaf != "/position":
        stem += leaf
    entries = field.names or (range(np.prod(field.shape)) if field.shape else [""])
    return [f"{stem}/{entry}".strip("/") or topic.name for entry in entries]
