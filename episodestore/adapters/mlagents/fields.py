"""ML-Agents' keys and fields: a field is a flat list of steps, and a group's has a list of teammates for each."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Protocol, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike

from episodestore.adapters.tensors import Value
from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import OutOfRangeError, UsageError
from episodestore.sampling.limits import check_batch, steps_in_sample

#: One of ML-Agents' enums, a pair of one and a suffix, or the name of either.
Key = object
#: The field that is 1 in real steps and 0 in padding.
MASKS = "masks"
#: The field of allowed actions. Zeros would forbid every action, so its padding repeats the last real step.
ACTION_MASK = "action_mask"
#: What an array takes in a list, beside its values.
_ENTRY_BYTES = 128


class BufferException(UsageError):
    """A request or a trajectory does not fit the buffer."""


def name_of(key: Key) -> str:
    """Return a key as ML-Agents writes it to disk, such as "obs:0"."""
    parts = key if isinstance(key, tuple) else (key,)
    return ":".join(str(getattr(part, "value", part)) for part in parts)


@dataclasses.dataclass(frozen=True, slots=True)
class MaskedValues:
    """A field's values. A group's have an axis of teammates, and `present` says which of those are there."""

    values: Array
    present: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, index: Array | tuple[Array, Array]) -> "MaskedValues":
        present = None if self.present is None else self.present[index]
        return MaskedValues(self.values[index], present)


NO_VALUES = MaskedValues(np.empty(0))


class FieldSource(Protocol):
    """Where a field's steps come from: memory, or a buffer's store."""

    def __len__(self) -> int: ...

    def take(self, steps: Array, /) -> MaskedValues: ...


class AgentBufferField(Sequence[Value]):
    """Reads like ML-Agents' list, and `np.asarray` takes it without a loop."""

    def __init__(self, name: str, source: FieldSource) -> None:
        self._name = name
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        return f"<AgentBufferField {self._name!r}: {len(self):,} steps>"

    @overload
    def __getitem__(self, index: SupportsIndex) -> Value: ...

    @overload
    def __getitem__(self, index: slice) -> "AgentBufferField": ...

    def __getitem__(self, index: Value) -> Value:
        size = len(self)
        if isinstance(index, slice):
            steps = np.arange(*index.indices(size))
            return AgentBufferField(self._name, self._source.take(steps))
        if not -size <= index < size:
            raise OutOfRangeError(f"{self._name!r} has no step {index} among {size:,}")
        return self._entries(np.array([index % size]))[0]

    def __iter__(self) -> Iterator[Value]:
        return iter(self._entries(np.arange(len(self))))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        whole = self._whole()
        if whole.present is not None:
            raise BufferException(f"{self._name!r} has a varying number of teammates; call padded_to_batch")
        return np.asarray(whole.values, dtype)

    @property
    def contains_lists(self) -> bool:
        """Whether it is a group's field, with a list of teammates for each step."""
        return len(self) > 0 and isinstance(self[0], list)

    def to_ndarray(self) -> Array:
        """Return a copy of all steps. A group's field has no such array."""
        return np.asarray(self)

    def padded_to_batch(self, pad_value: float = 0, dtype: DTypeLike = np.float32) -> Array | list[Array]:
        """Return an array or, for a group, one for each teammate that any step has, `pad_value` where it is absent."""
        whole = self._whole()
        values = whole.values.astype(dtype)
        if whole.present is None:
            return values if len(values) else []
        values[~whole.present] = pad_value
        by_teammate = values.swapaxes(0, 1)
        ever_present = whole.present.any(axis=0)
        return list(np.ascontiguousarray(by_teammate[ever_present]))

    def get_batch(
        self, batch_size: int | None = None, training_length: int | None = 1, sequential: bool = True
    ) -> list[Value]:
        """Return the last `batch_size` runs of `training_length` steps, flat. Unless `sequential`, they overlap.

        If that needs every step and more, the end is padded.
        """
        size = len(self)
        length = steps_in_sample(1 if training_length is None else training_length, "training_length")
        most = -(-size // length) if sequential else max(0, size - length + 1)
        count = most if batch_size is None else whole_number(batch_size, "batch_size")
        if count > most:
            raise BufferException(f"{size:,} steps make {most:,} runs of {length}, not {count:,}; ask for fewer")
        if count:
            step_bytes = self._source.take(np.arange(1)).values.nbytes + _ENTRY_BYTES
            check_batch(count, length * step_bytes, "batch_size")
        if not sequential:
            firsts = np.arange(most - count, most)
            return self._entries((firsts[:, None] + np.arange(length)).reshape(-1))
        wanted = count * length
        entries = self._entries(np.arange(max(0, size - wanted), size))
        for _ in range(wanted - size):
            entries.append(self._padding_after(entries[-1]))
        return entries

    def _whole(self) -> MaskedValues:
        return self._source.take(np.arange(len(self)))

    def _entries(self, steps: Array) -> list[Value]:
        taken = self._source.take(steps)
        if taken.present is None:
            return list(taken.values)
        return [list(team[present]) for team, present in zip(taken.values, taken.present)]

    def _padding_after(self, last: Value) -> Value:
        if isinstance(last, list):
            return []
        return last if self._name == ACTION_MASK else np.zeros_like(last)


class MiniBatch(dict[Key, AgentBufferField]):
    """Fields in memory, under ML-Agents' keys or their names. A field that is not there reads as empty."""

    def __getitem__(self, key: Key) -> AgentBufferField:
        name = name_of(key)
        return super().get(name, AgentBufferField(name, NO_VALUES))

    def get(self, key: Key, default: Value = None) -> Value:
        return super().get(name_of(key), default)

    def __setitem__(self, key: Key, value: AgentBufferField) -> None:
        super().__setitem__(name_of(key), value)

    def __contains__(self, key: Key) -> bool:
        return super().__contains__(name_of(key))

    @property
    def num_experiences(self) -> int:
        """The length of every field."""
        return len(next(iter(self.values()), ()))
