"""YARR's descriptions of values, to and from fields."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from episodestore.fields.field import Field, is_text
from episodestore.fields.signature import Signature

#: In a batch, "indices" comes after the action, the reward, "terminal" and "timeout".
_BEFORE_INDICES = 4


@dataclasses.dataclass
class ReplayElement:
    """The name, shape and type of one step's value; `object` and `str` are text. YARR's own class serves too."""

    name: str
    shape: Sequence[int]
    type: DTypeLike
    is_observation: bool = False


ObservationElement = ReplayElement


def named_field(element: ReplayElement, *, observation: bool) -> tuple[str, Field]:
    dtype = str if np.dtype(element.type).hasobject else element.type
    return element.name, Field(element.shape, dtype, observation=observation)


def batch_elements(fields: Signature, batch_size: int, timesteps: int) -> list[ReplayElement]:
    """Describe the arrays of a batch, in YARR's order."""
    elements = []
    for name, field in fields.items():
        kind = object if is_text(field) else field.dtype.type
        if field.observation:
            shape = (batch_size, timesteps, *field.shape)
            elements += [ReplayElement(key, shape, kind, is_observation=True) for key in (name, f"{name}_tp1")]
        else:
            elements.append(ReplayElement(name, (batch_size, *field.shape), kind))
    elements.insert(_BEFORE_INDICES, ReplayElement("indices", (batch_size,), np.int32))
    return elements
