"""What a buffer holds: some of a store's blocks, in an order of its own, read as one flat run of steps."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from episodestore.adapters.mlagents.blocks import BlockStore
from episodestore.adapters.mlagents.fields import NO_VALUES, AgentBufferField, BufferException, MaskedValues
from episodestore.adapters.mlagents.trajectories import Columns
from episodestore.adapters.tensors import Value, copied, on_host
from episodestore.aliases import Array
from episodestore.wording import listing


class Experiences:
    """The steps of a buffer, padding included. Its length is their number.

    A trainer hands a trajectory over one field at a time, and nothing marks the last. So the fields wait here until
    all that the store has have come, or until anything is asked of the buffer.
    """

    def __init__(self, store: BlockStore) -> None:
        self.store = store
        #: The numbers of the store's blocks that are held, in their present order.
        self._blocks = np.arange(store.count)
        #: The fields whose values were replaced in memory, with a row for each entry of `_blocks`.
        self._replaced: dict[str, Array] = {}
        self._waiting: Columns = {}

    def __len__(self) -> int:
        return self.count_blocks() * self.store.length

    def count_blocks(self) -> int:
        self.commit_waiting()
        return len(self._blocks)

    def names(self) -> list[str]:
        self.commit_waiting()
        return self.store.names()

    def add(self, columns: Columns, *, terminated: bool = False, truncated: bool = False) -> None:
        """Commit a whole trajectory, and put its blocks last."""
        added = self.store.add(columns, terminated=terminated, truncated=truncated)
        self._blocks = np.concatenate([self._blocks, added])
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

    def commit_waiting(self) -> None:
        """Commit the trajectory that has come field by field, if any. One that is refused is dropped."""
        if self._waiting:
            columns = self._waiting
            self._waiting = {}
            self.add(columns)

    def replace(self, name: str, values: Array) -> None:
        """Give a field other values in memory, one for each step."""
        steps = len(self) if name in self.names() else 0
        field = self.store.fields.get(name) if steps else None
        if field is None or field.ragged or values.shape != (steps, *field.shape):
            plain = listing(other for other, field in self.store.fields.items() if not field.ragged)
            raise BufferException(f"set takes {steps:,} steps for one of {plain}; got {values.shape} for {name!r}")
        self._replaced[name] = values.reshape(len(self._blocks), self.store.length, *field.shape)

    def shuffle(self) -> None:
        self._keep(np.random.permutation(self.count_blocks()))

    def keep_newest(self, count: int) -> None:
        """Let all but the newest `count` blocks go. The others keep their order."""
        excess = self.count_blocks() - count
        if excess <= 0:
            return
        oldest = np.sort(self._blocks)[:excess]
        deleted = self.store.delete_own(oldest)
        self._keep(self._blocks > oldest[-1])
        self._blocks = self._blocks - deleted

    def clear(self) -> None:
        self.keep_newest(0)
        self._replaced = {}

    def read(self, names: list[str], steps: Array) -> dict[str, MaskedValues]:
        """Return these fields at these steps. Each block is read once."""
        if not self.count_blocks():
            return dict.fromkeys(names, NO_VALUES)
        places, offsets = np.divmod(steps, self.store.length)
        blocks, positions = np.unique(self._blocks[places], return_inverse=True)
        stored = self.store.read(names, blocks)
        fields = {}
        for name in names:
            if name in self._replaced:
                fields[name] = MaskedValues(self._replaced[name][places, offsets])
            else:
                fields[name] = stored[name].take((positions, offsets))
        return fields

    def _keep(self, places: Array) -> None:
        self._blocks = self._blocks[places]
        self._replaced = {name: values[places] for name, values in self._replaced.items()}


class LiveField(AgentBufferField):
    """A field of a buffer, as it is whenever it is read."""

    def __init__(self, name: str, experiences: Experiences) -> None:
        self._live = _LiveSource(name, experiences)
        super().__init__(name, self._live)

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
