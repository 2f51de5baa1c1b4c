"""What a buffer holds: some of a store's steps, in an order of its own."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from episodestore.adapters.mlagents.fields import (
    NO_VALUES,
    AgentBufferField,
    BufferException,
    MaskedValues,
    check_padding,
)
from episodestore.adapters.mlagents.padded import PaddedStore
from episodestore.adapters.mlagents.trajectories import Columns
from episodestore.adapters.tensors import Value, copied, on_host
from episodestore.aliases import Array
from episodestore.wording import listing


class Experiences:
    """The steps of a buffer, padding included. Its length is their number.

    A trainer hands a trajectory over one field at a time, and nothing marks the last. So the fields wait here until
    all that the store has have come, or until anything is asked of the buffer.
    """

    def __init__(self, store: PaddedStore) -> None:
        self.store = store
        self.reload()

    def reload(self) -> None:
        """Hold all that the store has, as it is there."""
        #: The numbers of the store's steps that are held, in their present order.
        self._steps = np.arange(len(self.store))
        #: The fields whose values were replaced in memory, with a row for each entry of `_steps`.
        self._replaced: dict[str, Array] = {}
        self._waiting: dict[str, list[Value]] = {}

    def __len__(self) -> int:
        self.commit_waiting()
        return len(self._steps)

    def names(self) -> list[str]:
        self.commit_waiting()
        return self.store.names()

    def add(self, columns: Columns, *, terminated: bool = False, truncated: bool = False) -> None:
        """Commit a whole trajectory, and put its steps last."""
        added = self.store.add(columns, terminated=terminated, truncated=truncated)
        self._steps = np.concatenate([self._steps, added])
        for name, values in self._replaced.items():
            stored = self.store.read([name], added)[name]
            self._replaced[name] = np.concatenate([values, stored.values])

    def add_field(self, name: str, entries: Iterable[Value]) -> None:
        """Take one field of a trajectory. A field that comes a second time starts the next trajectory."""
        if name in self._waiting:
            self.commit_waiting()
        column = [copied(entry) for entry in entries]
        if column:
            self._waiting[name] = column
        if self._waiting.keys() == set(self.store.names()):
            self.commit_waiting()

    def add_entry(self, name: str, entry: Value) -> None:
        """Take one more step of a field of the trajectory that waits."""
        self._waiting.setdefault(name, []).append(copied(entry))

    def commit_waiting(self) -> None:
        """Commit the trajectory that has come field by field, if any. One that is refused is dropped."""
        if self._waiting:
            columns: Columns = dict(self._waiting)
            self._waiting = {}
            self.add(columns)

    def replace(self, name: str, values: Array) -> None:
        """Give a field other values in memory, one for each step."""
        steps = len(self) if name in self.names() else 0
        field = self.store.fields.get(name) if steps else None
        if field is None or field.ragged or values.shape != (steps, *field.shape):
            plain = listing(other for other, field in self.store.fields.items() if not field.ragged)
            raise BufferException(f"set takes {steps:,} steps for one of {plain}; got {values.shape} for {name!r}")
        self._replaced[name] = values

    def shuffle(self, sequence_length: int) -> None:
        """Put the sequences in a random order. Steps after the last whole one stay at the end."""
        order = np.arange(len(self))
        count = len(order) // sequence_length
        sequences = order[: count * sequence_length].reshape(count, sequence_length)
        sequences[:] = sequences[np.random.permutation(count)]
        self._keep(order)

    def keep_newest(self, count: int) -> None:
        """Let all but the newest `count` steps go. The others keep their order."""
        excess = len(self) - count
        if excess <= 0:
            return
        stop = int(np.sort(self._steps)[excess - 1]) + 1
        deleted = self.store.delete_own(stop)
        self._keep(self._steps >= stop)
        self._steps = self._steps - deleted

    def clear(self) -> None:
        self.keep_newest(0)
        self._replaced = {}

    def read(self, names: list[str], places: Array) -> dict[str, MaskedValues]:
        """Return these fields at these places in the present order."""
        if not len(self):
            return dict.fromkeys(names, NO_VALUES)
        stored = self.store.read([name for name in names if name not in self._replaced], self._steps[places])
        replaced = {name: MaskedValues(values[places]) for name, values in self._replaced.items() if name in names}
        fields = stored | replaced
        return {name: fields[name] for name in names}

    def _keep(self, places: Array) -> None:
        self._steps = self._steps[places]
        self._replaced = {name: values[places] for name, values in self._replaced.items()}


class LiveField(AgentBufferField):
    """A field of a buffer, as it is whenever it is read."""

    def __init__(self, name: str, experiences: Experiences) -> None:
        self._name = name
        self._source = self._live = _LiveSource(name, experiences)

    def append(self, element: Value, padding_value: float | None = None) -> None:
        """Take one step of this field. The steps are one trajectory, until anything is asked of the buffer."""
        check_padding(self._name, padding_value)
        self._live.experiences.add_entry(self._name, element)

    def extend(self, entries: Iterable[Value]) -> None:
        """Take this field of one trajectory, as ML-Agents' `resequence_and_append` gives each in turn."""
        self._live.experiences.add_field(self._live.name, entries)

    def set(self, data: ArrayLike) -> None:
        """Replace the values in memory, as a trainer does to normalise advantages. The store keeps its own."""
        self._live.experiences.replace(self._live.name, np.array(on_host(data)))


class _LiveSource:
    """The `FieldSource` of a `LiveField`. A field that the buffer lacks is empty."""

    def __init__(self, name: str, experiences: Experiences) -> None:
        self.name = name
        self.experiences = experiences

    def __len__(self) -> int:
        return len(self.experiences) if self.name in self.experiences.names() else 0

    def take(self, steps: Array) -> MaskedValues:
        if not len(self):
            return NO_VALUES
        return self.experiences.read([self.name], steps)[self.name]
