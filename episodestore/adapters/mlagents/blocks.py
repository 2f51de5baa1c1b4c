"""A store seen as blocks: each episode is cut into runs of `sequence_length` steps, the last of them padded."""

import numpy as np

from episodestore import opening
from episodestore.adapters.mlagents import episodes
from episodestore.adapters.mlagents.fields import ACTION_MASK, MASKS, BufferException, MaskedValues
from episodestore.adapters.mlagents.trajectories import Columns
from episodestore.aliases import Array, PathLike
from episodestore.edits.own_episodes import OwnEpisodes
from episodestore.io.scratch import Scratch
from episodestore.sampling.samples.sequences import Sequences
from episodestore.store.store import Store
from episodestore.writing.writer import Writer

_SHARD_STEPS = 1 << 14


class BlockStore:
    """Adds, reads and deletes blocks. They are numbered from 0, oldest first, as the store's `Sequences` are.

    Attributes:
        is_temporary: Whether it was made with no path. Then its folder goes when it does.
        length: The steps in a block.
        fields: The store's fields; none until the first trajectory fixes them.
        count: The number of blocks in the store.
    """

    def __init__(self, path: PathLike | None, length: int, max_teammates: int | None) -> None:
        self.is_temporary = path is None
        if path is None:
            self._scratch = Scratch()
            path = self._scratch.path
        self._writer = Writer(path, shard_steps=_SHARD_STEPS)
        self.path = self._writer.path
        self.length = length
        self.fields = self._writer.signature
        self._max_teammates = self._room_for_teammates(max_teammates)
        self._own = OwnEpisodes(self._writer.path)
        store = opening.open(path)
        self.count = int(self._blocks_per_episode(store).sum())
        #: The open store, or None after a change. `_readers` are of that store, by the fields that they read.
        self._store: Store | None = store
        self._readers: dict[tuple[str, ...], Sequences] = {}

    def names(self) -> list[str]:
        """Return what `read` can give: the stored fields, the next observations and the masks."""
        if not self.fields:
            return []
        following = [f"next_{name}" for name, field in self.fields.items() if field.observation]
        return [*self.fields, *following, MASKS]

    def add(self, columns: Columns, *, terminated: bool, truncated: bool) -> Array:
        """Commit one trajectory, and return the numbers of its blocks."""
        episode = episodes.episode_of(columns, self.length)
        episodes.check_teams(episode, self._max_teammates)
        if not self.fields:
            self._writer = Writer(self.path, episodes.signature_of(episode, self._max_teammates))
            self.fields = self._writer.signature
        if not episode.final and any(field.observation for field in self.fields.values()):
            raise BufferException("the trajectory lacks next_obs, which the buffer's others have")
        final = episode.final or None
        id_ = self._writer.add_episode(episode.steps, final=final, terminated=terminated, truncated=truncated)
        assert id_ is not None  # Only an episode with a key can be stored already.
        self._own.ids.add(id_)
        self._store = None
        first = self.count
        self.count += -(-episode.length // self.length)
        return np.arange(first, self.count)

    def delete_own(self, oldest: Array) -> int:
        """Delete those of these blocks that were added here, and return how many: later blocks move down by that.

        Of each episode, `oldest` must name the first blocks or none.
        """
        store = self._open_anew()  # What is deleted must go by the store as it is now.
        self._store = None
        ids = store.episodes["id"]
        counts = self._blocks_per_episode(store)
        episode_of_block = counts.cumsum().searchsorted(oldest, "right")
        losses = np.bincount(episode_of_block, minlength=len(store))
        losses[~np.isin(ids, list(self._own.ids))] = 0
        self._own.delete(ids[losses == counts].tolist())
        for position in np.flatnonzero((losses > 0) & (losses < counts)):
            self._writer.trim(int(ids[position]), int(losses[position]) * self.length)
        deleted = int(losses.sum())
        self.count -= deleted
        return deleted

    def read(self, names: list[str], blocks: Array) -> dict[str, MaskedValues]:
        """Return these fields of these blocks, and the masks, each shaped [blocks, sequence_length, ...]."""
        stored_names = {name: self._stored_name(name) for name in names if name != MASKS}
        # The mask comes with any field, so for it alone the smallest is read.
        wanted = tuple(stored_names.values()) or (self._smallest_field(),)
        batch = self._reader(wanted)[blocks]
        real = batch["sample/mask"]
        if ACTION_MASK in batch:
            last_real = real.cumsum(axis=1) - 1
            batch[ACTION_MASK] = batch[ACTION_MASK][np.arange(len(real))[:, None], last_real]
        found = {MASKS: MaskedValues(real.astype(np.float64))}
        for name, stored_name in stored_names.items():
            key = name if name == stored_name else f"next/{stored_name}"
            present = batch[f"mask/{key}"] if self.fields[stored_name].ragged else None
            found[name] = MaskedValues(batch[key], present)
        return found

    def _room_for_teammates(self, asked: int | None) -> int:
        stored = next((field.shape[0] for field in self.fields.values() if field.ragged), None)
        if stored is None:
            return asked or 0
        if asked not in (None, stored):
            raise BufferException(f"{self.path} was made with max_teammates={stored}; keep that, or use another path")
        return stored

    def _stored_name(self, name: str) -> str:
        """A next observation is read from the observation's field. A next action has a field of its own."""
        return name if name in self.fields else name.removeprefix("next_")

    def _smallest_field(self) -> str:
        return min(self.fields, key=lambda name: sum(self.fields[name].shape))

    def _blocks_per_episode(self, store: Store) -> Array:
        return -(-store.episodes["length"] // self.length)

    def _reader(self, names: tuple[str, ...]) -> Sequences:
        if self._store is None:
            self._store = self._open_anew()
            self._readers = {}
        if names not in self._readers:
            self._readers[names] = Sequences(self._store, self.length, fields=names)
        return self._readers[names]

    def _open_anew(self) -> Store:
        store = opening.open(self.path)
        if self._blocks_per_episode(store).sum() != self.count:
            raise BufferException(f"something else has changed {self.path}; give each buffer its own path")
        return store
