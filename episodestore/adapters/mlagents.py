"""ML-Agents' update buffer, on a store: a trajectory is an episode, and its blocks are `Sequences`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from episodestore import opening
from episodestore.adapters import _trajectories
from episodestore.adapters._agent_demos import Demo, sizes
from episodestore.adapters._agent_fields import AgentBufferField, BufferException, MiniBatch, Rows, name_of
from episodestore.adapters._own_episodes import OwnEpisodes
from episodestore.adapters._scratch import Scratch
from episodestore.adapters.tensors import copied, on_host
from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import NoSamplesError
from episodestore.fields.field import row_bytes
from episodestore.formats.importing.driver import import_dataset
from episodestore.sampling.limits import check_batch, steps_in_sample
from episodestore.sampling.samples.sequences import Sequences
from episodestore.store import store as stores
from episodestore.wording import listing
from episodestore.writing.writer import Writer

__all__ = ["AgentBuffer", "BufferException", "demo_to_buffer"]

_SHARD_STEPS = 1 << 14
_MOST_TEAMMATES = 10_000


class AgentBuffer(Mapping[Any, Any]):
    """Trajectories in; out come flat fields in which each is padded to a multiple of `sequence_length`.

    `path` is a store, new or not; without it the store is temporary. Keys are ML-Agents', or their names on disk.
    "masks" is 0 in the padding, and `buffer["memory"][::sequence_length]` has each block's first memory.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, sequence_length: int = 1, max_teammates: int | None = None
    ) -> None:
        self._length = steps_in_sample(sequence_length, "sequence_length")
        if max_teammates is not None and whole_number(max_teammates, "max_teammates") > _MOST_TEAMMATES:
            raise BufferException(f"max_teammates may be at most {_MOST_TEAMMATES:,}, got {max_teammates:,}")
        if path is None:
            self._scratch = Scratch()
            path = self._scratch.path
        self._writer = Writer(path, shard_steps=_SHARD_STEPS)
        self._fields = self._writer.signature
        stored = next((field.shape[0] for field in self._fields.values() if field.ragged), None)
        self._teammates = (stored or 0) if max_teammates is None else whole_number(max_teammates, "max_teammates")
        if stored not in (None, self._teammates):
            raise BufferException(f"{self.path} was made with max_teammates={stored}; keep that, or use another path")
        store = opening.open(path)
        self._own = OwnEpisodes()
        self._stored_count = int(self._counts(store).sum())
        #: Those of the store's blocks that the buffer holds, in its present order, as indices of its Sequences.
        self._blocks = np.arange(self._stored_count)
        self._store: stores.Store | None = store
        self._samples: dict[tuple[str, ...], Sequences] = {}
        #: Fields whose values were replaced, by block, and those of a trajectory that arrives one at a time.
        self._replaced: dict[str, Array] = {}
        self._arriving: _trajectories.Columns = {}

    @property
    def path(self) -> str:
        return self._writer.path

    @property
    def num_experiences(self) -> int:
        """The length of every field, with its padding."""
        return len(self._settled()) * self._length

    def __repr__(self) -> str:
        return f"<AgentBuffer {self.path}: {self.num_experiences:,} experiences in blocks of {self._length}>"

    def __iter__(self) -> Iterator[str]:
        self._settled()
        return iter(self._names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, key: object) -> bool:
        return name_of(key) in iter(self)

    def __getitem__(self, key: Any) -> "_Column":
        """Return a field, which is read when it is used. One that is not there is empty."""
        return _Column(self, name_of(key))

    def add(self, trajectory: Any) -> None:
        """Commit a Trajectory, or the mapping from its `to_agentbuffer()` with any fields added, as an episode."""
        self._settled()
        if isinstance(trajectory, Mapping):
            self._add({name_of(key): on_host(column) for key, column in trajectory.items() if len(column)})
        else:
            columns, last = _trajectories.columns_of(trajectory), trajectory.steps[-1]
            self._add(on_host(columns), terminated=last.done and not last.interrupted, truncated=last.interrupted)

    def make_mini_batch(self, start: int, end: int) -> MiniBatch:
        return self._batch(np.arange(*slice(start, end).indices(self.num_experiences)))

    def sample_mini_batch(self, batch_size: int, sequence_length: int | None = None) -> MiniBatch:
        """Draw `batch_size // sequence_length` blocks, with replacement."""
        count = whole_number(batch_size, "batch_size", self._agreed(sequence_length)) // self._length
        if not len(self._settled()):
            raise NoSamplesError(f"{self.path} has no trajectory yet; add one")
        step_bytes = sum(row_bytes(field) + 8 for field in self._fields.values())
        check_batch(count * self._length, 2 * step_bytes, "batch_size")  # Blocks are read, and then put in order.
        firsts = np.random.randint(len(self._blocks), size=(count, 1)) * self._length
        return self._batch((firsts + np.arange(self._length)).reshape(-1))

    def shuffle(self, sequence_length: int | None = None, key_list: Iterable[Any] | None = None) -> None:
        """Put the blocks in a random order. Nothing moves on disk."""
        self._agreed(sequence_length)
        if key_list is not None and set(map(name_of, key_list)) != set(self):
            raise BufferException("all fields are shuffled together; leave out key_list")
        self._keep(np.random.permutation(len(self._settled())))

    def truncate(self, max_length: int, sequence_length: int | None = None) -> None:
        """Keep the newest blocks that fit in `max_length`, in their present order.

        Of the others, those that this buffer added leave the disk. Those that it found there stay.
        """
        count = whole_number(max_length, "max_length") // self._agreed(sequence_length)
        excess = len(self._settled()) - count
        if excess <= 0:
            return
        oldest = np.sort(self._blocks)[:excess]
        deleted = self._delete_own(oldest)
        self._keep(self._blocks > oldest[-1])
        self._blocks = self._blocks - deleted
        self._stored_count -= deleted

    def reset_agent(self) -> None:
        """Empty the buffer. The trajectories that it added leave the disk too."""
        self.truncate(0)
        self._replaced = {}

    def save_to_file(self, file_object: IO[bytes]) -> None:
        """Write the store's path, since the trajectories are on disk already."""
        if hasattr(self, "_scratch"):
            raise BufferException("this buffer's store is temporary; to keep it, make it with AgentBuffer(path)")
        self._settled()
        file_object.write(os.fsencode(self.path))

    def load_from_file(self, file_object: IO[bytes]) -> None:
        """Check that the file is of this buffer, which has had its trajectories since it was opened."""
        if (saved := file_object.read(4096)) != os.fsencode(self.path):
            raise BufferException(f"the file must hold this buffer's path, {self.path}, but starts with {saved!r:.80}")

    def _agreed(self, sequence_length: int | None) -> int:
        if sequence_length not in (None, self._length):
            raise BufferException(f"the buffer was made with sequence_length={self._length}, got {sequence_length!r}")
        return self._length

    def _names(self) -> list[str]:
        following = [f"next_{name}" for name, field in self._fields.items() if field.observation]
        return [*self._fields, *following, "masks"] if self._fields else []

    def _counts(self, store: stores.Store) -> Array:
        return -(-store.episodes["length"] // self._length)

    def _opened(self) -> stores.Store:
        if self._store is None:
            if self._counts(store := opening.open(self.path)).sum() != self._stored_count:
                raise BufferException(f"something else has changed {self.path}; give each buffer its own path")
            self._store, self._samples = store, {}
        return self._store

    def _keep(self, places: Array) -> None:
        self._blocks = self._blocks[places]
        self._replaced = {name: values[places] for name, values in self._replaced.items()}

    def _delete_own(self, oldest: Array) -> int:
        """Delete those of the buffer's oldest blocks that it added, and return how many they were."""
        self._store = None  # What is deleted must go by the store as it is now.
        store = self._opened()
        self._store = None
        ids = store.episodes["id"]
        counts = self._counts(store)
        losses = np.bincount(counts.cumsum().searchsorted(oldest, "right"), minlength=len(store))
        losses[~np.isin(ids, list(self._own.ids))] = 0
        self._own.delete(self._writer, ids[losses == counts].tolist())
        for position in np.flatnonzero((losses > 0) & (losses < counts)):
            self._writer.trim(int(ids[position]), int(losses[position]) * self._length)
        return int(losses.sum())

    def _add(self, columns: _trajectories.Columns, **ending: Any) -> None:
        episode = _trajectories.episode_of(columns, self._length)
        _trajectories.check_teams(episode, self._teammates)
        if not self._fields:
            self._writer = Writer(self.path, _trajectories.signature_of(episode, self._teammates))
            self._fields = self._writer.signature
        if episode["final"] is None and any(field.observation for field in self._fields.values()):
            raise BufferException("the trajectory lacks next_obs, which the buffer's others have")
        id_ = self._writer.add_episode(**episode, **ending)
        assert id_ is not None
        self._own.ids.add(id_)
        count = -(-len(next(iter(episode["steps"].values()))) // self._length)
        added = np.arange(count) + self._stored_count
        self._stored_count += count
        self._store = None
        self._blocks = np.concatenate([self._blocks, added])
        for name, values in self._replaced.items():
            self._replaced[name] = np.concatenate([values, self._stored_blocks([name], added)[name][0]])

    def _extend(self, name: str, entries: Iterable[Any]) -> None:
        if name in self._arriving:
            self._settled()
        column = [copied(entry) for entry in entries]  # It waits here for the trajectory's other fields.
        if column:
            self._arriving[name] = column
        if self._arriving.keys() == set(self._names()):
            self._settled()

    def _settled(self) -> Array:
        """Store the trajectory that has arrived field by field, and return the blocks."""
        if self._arriving:
            columns, self._arriving = self._arriving, {}
            self._add(columns)
        return self._blocks

    def _stored_blocks(self, names: list[str], blocks: Array) -> dict[str, Rows]:
        """Return these fields of the store's blocks, shaped [blocks, sequence_length, ...]."""
        fields = {
            name: name if name in self._fields else name.removeprefix("next_") for name in names if name != "masks"
        }
        # The mask comes with any field, so for it alone the smallest is read.
        wanted = tuple(fields.values()) or (min(self._fields, key=lambda name: sum(self._fields[name].shape)),)
        store = self._opened()
        if wanted not in self._samples:
            self._samples[wanted] = Sequences(store, self._length, fields=wanted)
        batch = self._samples[wanted][blocks]
        real = batch["sample/mask"]
        if "action_mask" in batch:  # Zeros would forbid every action, so the last real step is repeated.
            batch["action_mask"] = batch["action_mask"][np.arange(len(real))[:, None], real.cumsum(axis=1) - 1]
        found: dict[str, Rows] = {"masks": (real.astype(np.float64), None)}
        for name, field in fields.items():
            key = field if field == name else f"next/{field}"
            found[name] = batch[key], batch[f"mask/{key}"] if self._fields[field].ragged else None
        return found

    def _read(self, names: list[str], steps: Array) -> dict[str, Rows]:
        if not len(self._settled()):
            return dict.fromkeys(names, (np.empty(0), None))
        places, offsets = np.divmod(steps, self._length)
        blocks, positions = np.unique(self._blocks[places], return_inverse=True)
        found, fields = self._stored_blocks(names, blocks), {}
        for name in names:
            values, real = (self._replaced[name], None) if name in self._replaced else found[name]
            at = places if name in self._replaced else positions, offsets
            fields[name] = values[at], None if real is None else real[at]
        return fields

    def _batch(self, steps: Array) -> MiniBatch:
        return MiniBatch({name: AgentBufferField(name, rows) for name, rows in self._read(list(self), steps).items()})


class _Column(AgentBufferField):
    """A field of a buffer, as it is whenever it is read."""

    def __init__(self, buffer: AgentBuffer, name: str) -> None:
        self._buffer, self._name = buffer, name

    def __len__(self) -> int:
        return self._buffer.num_experiences if self._name in self._buffer else 0

    def _read(self, steps: Array) -> Rows:
        return self._buffer._read([self._name], steps)[self._name] if len(self) else (np.empty(0), None)

    def extend(self, entries: Iterable[Any]) -> None:
        """Take this field of one trajectory, as ML-Agents' `resequence_and_append` gives each in turn."""
        self._buffer._extend(self._name, entries)

    def set(self, data: ArrayLike) -> None:
        """Replace the values in memory, as a trainer does to normalise advantages. The store keeps its own."""
        buffer, values = self._buffer, np.array(on_host(data))
        field = buffer._fields.get(self._name) if len(self) else None
        if field is None or field.ragged or values.shape != (len(self), *field.shape):
            plain = listing(name for name, field in buffer._fields.items() if not field.ragged)
            raise BufferException(
                f"set takes {len(self):,} steps for one of {plain}; got {values.shape} for {self._name!r}"
            )
        buffer._replaced[self._name] = values.reshape(len(buffer._blocks), buffer._length, *field.shape)


def demo_to_buffer(
    file_path: str | os.PathLike[str], sequence_length: int, expected_behavior_spec: Any = None
) -> tuple[Any, AgentBuffer]:
    """Return the behavior spec of a .demo file, or of a folder of them, and a temporary buffer of its steps.

    No step spans two episodes. The spec has `observation_specs[i].shape`, and in `action_spec`,
    `continuous_size` and `discrete_branches`. Pictures are channels last, unless the expected spec has them first.
    """
    scratch, buffer = Scratch(), AgentBuffer(sequence_length=sequence_length)
    import_dataset([file_path], scratch.path, format="mlagents", settings={"action": "same"})  # Unity's own pairing.
    demo = Demo(opening.open(scratch.path), expected_behavior_spec)
    if expected_behavior_spec is not None and sizes(expected_behavior_spec) != sizes(demo.spec):
        raise BufferException(f"{file_path} has {sizes(demo.spec)}, but the policy {sizes(expected_behavior_spec)}")
    for episode in demo.store:
        buffer._add(demo.columns(episode), terminated=episode.terminated, truncated=episode.truncated)
    return demo.spec, buffer
