"""ML-Agents' keys and fields: a field is a flat list of steps, and a group's has a list of teammates for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import OutOfRangeError, UsageError
from episodestore.sampling.limits import check_batch, steps_in_sample

#: A field's values and, for a group's, which teammates are there.
Rows = tuple[Array, Array | None]
#: What an array takes in a list, beside its values.
_ENTRY_BYTES = 128


class BufferException(UsageError):
    """A request or a trajectory does not fit the buffer."""


def name_of(key: Any) -> str:
    """Return a key as ML-Agents writes it to disk, such as "obs:0". Its enums and pairs are taken too."""
    return ":".join(str(getattr(part, "value", part)) for part in (key if isinstance(key, tuple) else (key,)))


class AgentBufferField(Sequence[Any]):
    """Reads like ML-Agents' list, and `np.asarray` takes it without a loop."""

    def __init__(self, name: str, rows: Rows) -> None:
        self._name, self._rows = name, rows

    def __len__(self) -> int:
        return len(self._rows[0])

    def _read(self, steps: Array) -> Rows:
        values, real = self._rows
        return values[steps], None if real is None else real[steps]

    def __repr__(self) -> str:
        return f"<AgentBufferField {self._name!r}: {len(self):,} steps>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return AgentBufferField(self._name, self._read(np.arange(*index.indices(len(self)))))
        if not -len(self) <= index < len(self):
            raise OutOfRangeError(f"{self._name!r} has no step {index} among {len(self):,}")
        return self._entries(np.array([index % len(self)]))[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries(np.arange(len(self))))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values, real = self._read(np.arange(len(self)))
        if real is not None:
            raise BufferException(f"{self._name!r} has a varying number of teammates; call padded_to_batch")
        return np.asarray(values, dtype)

    def _entries(self, steps: Array) -> list[Any]:
        values, real = self._read(steps)
        return list(values) if real is None else [list(row[there]) for row, there in zip(values, real)]

    @property
    def contains_lists(self) -> bool:
        return bool(len(self)) and isinstance(self[0], list)

    def to_ndarray(self) -> Array:
        return np.asarray(self)

    def padded_to_batch(self, pad_value: float = 0, dtype: DTypeLike = np.float32) -> Any:
        """Return an array or, for a group, one for each teammate that any step has, `pad_value` where it is absent."""
        values, real = self._read(np.arange(len(self)))
        values = values.astype(dtype)
        if real is None:
            return values if len(values) else []
        values[~real] = pad_value
        return list(np.ascontiguousarray(values.swapaxes(0, 1)[real.any(axis=0)]))

    def get_batch(
        self, batch_size: int | None = None, training_length: int | None = 1, sequential: bool = True
    ) -> list[Any]:
        """Return the last `batch_size` runs of `training_length` steps, flat. Unless `sequential`, they overlap.

        If that needs every step and more, the end is padded.
        """
        size = len(self)
        length = steps_in_sample(1 if training_length is None else training_length, "training_length")
        most = -(-size // length) if sequential else max(0, size - length + 1)
        if (count := most if batch_size is None else whole_number(batch_size, "batch_size")) > most:
            raise BufferException(f"{size:,} steps make {most:,} runs of {length}, not {count:,}; ask for fewer")
        if count:
            check_batch(count, length * (self._read(np.arange(1))[0].nbytes + _ENTRY_BYTES), "batch_size")
        if not sequential:
            return self._entries((np.arange(most - count, most)[:, None] + np.arange(length)).reshape(-1))
        entries = self._entries(np.arange(max(0, size - count * length), size))
        for _ in range(count * length - size):
            last = entries[-1]
            # A mask of zeros would forbid every action.
            entries.append(
                [] if isinstance(last, list) else last if self._name == "action_mask" else np.zeros_like(last)
            )
        return entries


class MiniBatch(dict[str, Any]):
    """Fields in memory, under ML-Agents' keys or their names. A field that is not there reads as empty."""

    def __getitem__(self, key: Any) -> Any:
        return super().get(name := name_of(key), AgentBufferField(name, (np.empty(0), None)))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(name_of(key), default)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(name_of(key), value)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(name_of(key))

    @property
    def num_experiences(self) -> int:
        return len(next(iter(self.values()), ()))
