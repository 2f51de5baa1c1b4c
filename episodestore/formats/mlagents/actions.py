"""An agent's actions: the fields that its spec declares, and their values in a record."""

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import protobuf
from episodestore.formats.containers.protobuf import Message
from episodestore.formats.mlagents.records import text

MASK = "action_mask"
_MOST_ENTRIES = 1 << 16


class ActionSpec:
    """`fields` has "action", or else "action/continuous" and "action/discrete". `branches` count each choice."""

    def __init__(self, brain: Message) -> None:
        continuous_size: int = brain.action_spec.continuous_size
        self.branches: list[int] = list(brain.action_spec.branches)
        if not continuous_size and not self.branches:
            if brain.old_is_continuous:
                continuous_size = sum(brain.old_sizes)
            else:
                self.branches = list(brain.old_sizes)
        has_sane_branches = min(self.branches, default=1) > 0 and sum(self.branches) < _MOST_ENTRIES
        if not 0 <= continuous_size < _MOST_ENTRIES or not has_sane_branches:
            raise FormatError("the action spec is damaged; get the file again")
        names = [text(name) for name in brain.action_spec.names or brain.old_names]
        self.fields = _fields(continuous_size, len(self.branches), names)
        self.mask_field = Field((sum(self.branches),), "bool") if self.branches else None

    def values(self, name: str, action: Message) -> Array:
        """Return one field's value in a record's action."""
        field = self.fields[name]
        is_discrete = field.dtype.kind == "i"
        if not action.continuous and not action.discrete:
            values = protobuf.floats(action.old_values)
        else:
            values = protobuf.integers(action.discrete) if is_discrete else protobuf.floats(action.continuous)
        if is_discrete and not all(abs(value) < 1 << 31 and value == int(value) for value in values.tolist()):
            raise FormatError(f"a discrete action is {values.tolist()}, not whole numbers; get the file again")
        return _checked(name, values.astype(field.dtype), field.shape)

    def allowed(self, info: Message) -> Array:
        """Return the action mask. Unity marks the forbidden actions; in a store, True is what can be used."""
        size = sum(self.branches)
        if not info.forbidden_actions:
            return np.ones(size, bool)
        return _checked(MASK, protobuf.integers(info.forbidden_actions) == 0, (size,))


def _fields(continuous_size: int, discrete_size: int, names: list[str]) -> dict[str, Field]:
    if continuous_size and discrete_size:
        return {
            "action/continuous": Field((continuous_size,), "float32"),
            "action/discrete": Field((discrete_size,), "int32"),
        }
    size = continuous_size or discrete_size
    if not size:
        return {}
    is_named = len(names) == size and all(names)
    return {"action": Field((size,), "float32" if continuous_size else "int32", names=names if is_named else None)}


def _checked(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape != shape:
        raise FormatError(f"a record's {name!r} does not have the shape {shape}")
    return values
