"""ML-Agents' keys and fields: a field is a flat list of steps, and a group's has a list of teammates for each."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike

from episodestore.adapters.tensors import Value, copied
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


class _Entries(list[Value]):
    """The `FieldSource` of steps that a caller has given. Those of a group are lists."""

    def take(self, steps: Array, /) -> MaskedValues:
        entries = [self[step] for step in steps]
        if not self or not isinstance(self[0], list):
            return MaskedValues(np.array(entries))
        sizes = np.array([len(team) for team in entries], np.int64)
        present = np.arange(sizes.max(initial=0)) < sizes[:, None]
        mates = np.array([mate for team in entries for mate in team])
        values = np.zeros(present.shape + mates.shape[1:], mates.dtype)
        values[present] = mates
        return MaskedValues(values, present)


def check_padding(name: str, padding_value: float | None) -> None:
    """Refuse another padding than ML-Agents' own for this field, since the field's name decides it here."""
    usual = int(name == ACTION_MASK)
    if padding_value not in (None, usual):
        raise BufferException(f"the padding_value of {name!r} is always {usual}, got {padding_value!r}")


class AgentBufferField(Sequence[Value]):
    """The steps of one field. It reads like ML-Agents' list, and `np.asarray` takes it without a loop."""

    def __init__(self, entries: Iterable[Value] = ()) -> None:
        self._name = ""
        self._source: FieldSource = _Entries(map(copied, entries))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | AgentBufferField) else NotImplemented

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
            return field_over(self._name, self._source.take(steps))
        if not -size <= index < size:
            raise OutOfRangeError(f"{self._name!r} has no step {index} among {size:,}")
        return self._entries(np.array([index % size]))[0]

    def __iter__(self) -> Iterator[Value]:
        return iter(self._entries(np.arange(len(self))))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        whole = self._whole()
        if whole.present is None:
            return np.asarray(whole.values, dtype)
        ever_present = whole.present.any(axis=0)
        if not whole.present[:, ever_present].all():
            raise BufferException(f"{self._name!r} has a varying number of teammates; call padded_to_batch")
        return np.asarray(whole.values[:, ever_present], dtype)

    @property
    def contains_lists(self) -> bool:
        """Whether it is a group's field, with a list of teammates for each step."""
        return len(self) > 0 and isinstance(self[0], list)

    def append(self, element: Value, padding_value: float | None = None) -> None:
        """Add one step. Padding is zeros or, in the action mask, the last step: another `padding_value` is refused."""
        check_padding(self._name, padding_value)
        if not isinstance(self._source, _Entries):
            self._source = _Entries(self)
        self._source.append(copied(element))

    def to_ndarray(self) -> Array:
        """Return a copy of all steps. A group's field has none if the number of teammates varies."""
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


def field_over(name: str, source: FieldSource) -> AgentBufferField:
    """Return a field that reads from `source`. The public constructor is ML-Agents', which takes steps."""
    field = AgentBufferField()
    field._name, field._source = name, source  # noqa: SLF001 (it is this module's class)
    return field


class MiniBatch(dict[Key, AgentBufferField]):
    """Fields in memory, under ML-Agents' keys or their names. A field that is not there reads as empty."""

    def __getitem__(self, key: Key) -> AgentBufferField:
        name = name_of(key)
        return super().get(name, field_over(name, NO_VALUES))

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
