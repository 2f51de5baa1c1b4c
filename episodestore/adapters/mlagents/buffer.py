"""`AgentBuffer`: the methods of ML-Agents' update buffer, over the experiences in a store."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import numpy as np

from episodestore.adapters.mlagents.experiences import Experiences, LiveField
from episodestore.adapters.mlagents.fields import MASKS, BufferException, Key, MiniBatch, field_over, name_of
from episodestore.adapters.mlagents.padded import PaddedStore
from episodestore.adapters.mlagents.trajectories import Trajectory, columns_of
from episodestore.adapters.tensors import on_host
from episodestore.aliases import Array, PathLike
from episodestore.arguments import whole_number
from episodestore.errors import NoSamplesError
from episodestore.fields.field import row_bytes
from episodestore.sampling.limits import check_batch, steps_in_sample

_MOST_TEAMMATES = 10_000
_LONGEST_PATH_BYTES = 4096
#: What a batch needs for each step of a field beside its values: an index.
_INDEX_BYTES = 8


class AgentBuffer(Mapping[Key, LiveField]):
    """A trainer's update buffer on a store. In ML-Agents' `rl_trainer.py`, import `AgentBuffer` from here.

    Trajectories go in by `add`, by `fields.resequence_and_append(buffer, training_length=...)` as the trainers call it,
    or step by step with each field's `append`. One that comes in parts is committed at the next call on the buffer, if
    not before. Each is an episode, and the first fixes the fields. Values are copied, and may be tensors on any device.

    Out come flat fields, in which each trajectory is padded to whole sequences. Padding and `next_obs` are made when
    they are read. `masks` is 0 in the padding, and `buffer["memory"][::sequence_length]` has each sequence's first
    memory. Padding keeps its field's dtype, and floats are float32, apart from `masks`.

    Keys are ML-Agents' enums and pairs, or their names on disk: `"obs:0"`, `"masks"`, `"group_obs:0"`,
    `"returns:extrinsic"`. A field's `set` changes values in memory only. Draws follow `np.random.seed`, and a batch
    that would not fit in memory is refused.

    Args:
        path: A store, new or not. A buffer goes on from what is there, so give a new run a new one. It deletes only
            what it has added itself. Without a path, the store is under `TMPDIR`, and goes when the buffer does or,
            after a kill, when the next is made.
        sequence_length: The trainer's, at most 1,000,000. Trajectories are padded for it, and another in a later call
            is refused. Without it, each keeps the padding that it came with.
        max_teammates: The most that an agent can have, at most 10,000. By default the store's, or the most in the
            first trajectory: give it if teams can grow.

    Raises:
        BufferException: The store was made for another number of teammates.
    """

    def __init__(
        self, path: PathLike | None = None, *, sequence_length: int | None = None, max_teammates: int | None = None
    ) -> None:
        if sequence_length is not None:
            sequence_length = steps_in_sample(sequence_length, "sequence_length")
        #: That of the last call that gave one. SAC gives none to `truncate`, which must not cut a sequence.
        self._length = sequence_length or 1
        if max_teammates is not None:
            max_teammates = whole_number(max_teammates, "max_teammates")
            if max_teammates > _MOST_TEAMMATES:
                raise BufferException(f"max_teammates may be at most {_MOST_TEAMMATES:,}, got {max_teammates:,}")
        self._store = PaddedStore(path, sequence_length, max_teammates)
        self._experiences = Experiences(self._store)

    @property
    def path(self) -> str:
        """The store's folder."""
        return self._store.path

    @property
    def num_experiences(self) -> int:
        """The length of every field, with its padding."""
        return len(self._experiences)

    def __repr__(self) -> str:
        return f"<AgentBuffer {self.path}: {self.num_experiences:,} experiences>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._experiences.names())

    def __len__(self) -> int:
        return len(self._experiences.names())

    def __contains__(self, key: Key) -> bool:
        return name_of(key) in self._experiences.names()

    def __getitem__(self, key: Key) -> LiveField:
        """Return a field, which is read when it is used. One that is not there is empty."""
        return LiveField(name_of(key), self._experiences)

    def add(self, trajectory: Trajectory) -> None:
        """Commit one trajectory as an episode.

        Args:
            trajectory: A `Trajectory` or an object with its attributes; or a mapping of fields, padded or not, such
                as `to_agentbuffer()`'s result with advantages added. A mapping gives the episode no ending.
        """
        self._experiences.commit_waiting()
        if isinstance(trajectory, Mapping):
            self._experiences.add({name_of(key): on_host(column) for key, column in trajectory.items() if len(column)})
            return
        columns = on_host(columns_of(trajectory))
        last = trajectory.steps[-1]
        self._experiences.add(columns, terminated=last.done and not last.interrupted, truncated=last.interrupted)

    def resequence_and_append(
        self,
        target_buffer: "AgentBuffer",
        key_list: Iterable[Key] | None = None,
        batch_size: int | None = None,
        training_length: int | None = None,
    ) -> None:
        """Add this buffer's trajectory to another of this class, as each field's `get_batch` gives it."""
        if not isinstance(target_buffer, AgentBuffer):
            raise BufferException("target_buffer must be episodestore's AgentBuffer; ML-Agents' has other keys")
        keys = [*(self if key_list is None else key_list), MASKS]
        target_buffer.add({key: self[key].get_batch(batch_size, training_length) for key in keys})

    def make_mini_batch(self, start: int, end: int) -> MiniBatch:
        """Return every field's steps from `start` up to `end`, in the buffer's present order."""
        return self._batch(np.arange(*slice(start, end).indices(self.num_experiences)))

    def sample_mini_batch(self, batch_size: int, sequence_length: int | None = None) -> MiniBatch:
        """Draw `batch_size // sequence_length` sequences, with replacement. With none, it raises NoSamplesError."""
        self._use_length(sequence_length)
        count = whole_number(batch_size, "batch_size", self._length) // self._length
        held = self.num_experiences // self._length
        if not held:
            raise NoSamplesError(f"{self.path} has no sequence of {self._length} step(s) yet; add a trajectory")
        step_bytes = sum(row_bytes(field) + _INDEX_BYTES for field in self._store.fields.values())
        check_batch(count * self._length, step_bytes, "batch_size")
        firsts = np.random.randint(held, size=(count, 1)) * self._length
        return self._batch((firsts + np.arange(self._length)).reshape(-1))

    def shuffle(self, sequence_length: int | None = None, key_list: Iterable[Key] | None = None) -> None:
        """Put the sequences in a random order, the same for all fields. Nothing moves on disk."""
        self._use_length(sequence_length)
        if key_list is not None and set(map(name_of, key_list)) != set(self):
            raise BufferException("all fields are shuffled together; leave out key_list")
        self._experiences.shuffle(self._length)

    def truncate(self, max_length: int, sequence_length: int | None = None) -> None:
        """Keep the newest sequences that fit in `max_length`, in their present order, after a `shuffle` too.

        Of the others, those that this buffer added leave the disk. Those that it found there stay.
        """
        self._use_length(sequence_length)
        self._experiences.keep_newest(whole_number(max_length, "max_length") // self._length * self._length)

    def reset_agent(self) -> None:
        """Empty the buffer. The trajectories that it added leave the disk too."""
        self._experiences.clear()

    def save_to_file(self, file_object: IO[bytes]) -> None:
        """Write a temporary store as a zip file. Of another, write only the path, since it is on disk already."""
        self._experiences.commit_waiting()
        if self._store.is_temporary:
            self._store.pack(file_object)
        else:
            file_object.write(os.fsencode(self.path))

    def load_from_file(self, file_object: IO[bytes]) -> None:
        """Make a temporary buffer hold the saved steps. Another has had them since it was opened, and checks the path.

        ML-Agents' own HDF5 files are refused.
        """
        if self._store.is_temporary:
            self._store.unpack(file_object)
            self._experiences.reload()
            return
        saved = file_object.read(_LONGEST_PATH_BYTES)
        if saved != os.fsencode(self.path):
            raise BufferException(f"the file must hold this buffer's path, {self.path}, but starts with {saved!r:.80}")

    def _use_length(self, sequence_length: int | None) -> None:
        if sequence_length is None:
            return
        if self._store.sequence_length not in (None, sequence_length):
            raise BufferException(f"the buffer was made with sequence_length={self._length}, got {sequence_length!r}")
        self._length = steps_in_sample(sequence_length, "sequence_length")

    def _batch(self, steps: Array) -> MiniBatch:
        fields = self._experiences.read(self._experiences.names(), steps)
        return MiniBatch({name: field_over(name, values) for name, values in fields.items()})


def experiences_of(buffer: AgentBuffer) -> Experiences:
    """Return what the public class wraps."""
    return buffer._experiences  # noqa: SLF001 (it unwraps this module's facade)
