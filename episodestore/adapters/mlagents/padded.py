"""A store seen as ML-Agents' flat run of steps, in which padding follows each trajectory."""

import zipfile
from pathlib import Path
from typing import IO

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
#: The attr that says how many steps of padding an episode came with, if any.
_PADDING = "mlagents_padding"


class PaddedStore:
    """Adds, reads and deletes steps. They are numbered from 0, oldest first, and padding has numbers too.

    Attributes:
        is_temporary: Whether it was made with no path. Then its folder goes when it does.
        sequence_length: What each trajectory is padded to a multiple of. With None, it keeps the padding that it had.
        fields: The store's fields; none until the first trajectory fixes them.
    """

    def __init__(self, path: PathLike | None, sequence_length: int | None, max_teammates: int | None) -> None:
        self.is_temporary = path is None
        self.sequence_length = sequence_length
        self._max_teammates = max_teammates
        if path is None:
            self._scratch = Scratch()
            path = self._scratch.path
        self._open(path)

    def _open(self, path: PathLike) -> None:
        writer = Writer(path, shard_steps=_SHARD_STEPS)
        room = next((field.shape[0] for field in writer.signature.values() if field.ragged), self._max_teammates)
        if self._max_teammates not in (None, room):
            raise BufferException(f"{writer.path} was made with max_teammates={room}; keep that, or use another path")
        store = opening.open(path)
        self._max_teammates = room
        self._writer = writer
        self.path = writer.path
        self.fields = writer.signature
        self._own = OwnEpisodes(writer.path)
        self._lengths = store.episodes["length"]
        if self.sequence_length is None:
            padding = np.array([episode.attrs.get(_PADDING, 0) for episode in store], np.int64)
        else:
            padding = -self._lengths % self.sequence_length
        self._padded_lengths = self._lengths + padding
        #: The open store, or None after a change. `_readers` are of that store, by the fields that they read.
        self._store: Store | None = store
        self._readers: dict[tuple[str, ...], Sequences] = {}

    def __len__(self) -> int:
        return int(self._padded_lengths.sum())

    def names(self) -> list[str]:
        """Return what `read` can give: the stored fields, the next observations and the masks."""
        if not self.fields:
            return []
        following = [f"next_{name}" for name, field in self.fields.items() if field.observation]
        return [*self.fields, *following, MASKS]

    def add(self, columns: Columns, *, terminated: bool, truncated: bool) -> Array:
        """Commit one trajectory, and return the numbers of its steps."""
        episode = episodes.episode_of(columns, self.sequence_length)
        room = episodes.largest_team(episode) if self._max_teammates is None else self._max_teammates
        episodes.check_teams(episode, room)
        if not self.fields:
            self._writer = Writer(self.path, episodes.signature_of(episode, room))
            self.fields = self._writer.signature
            self._max_teammates = room
        if not episode.final and any(field.observation for field in self.fields.values()):
            raise BufferException("the trajectory lacks next_obs, which the buffer's others have")
        id_ = self._writer.add_episode(
            episode.steps,
            final=episode.final or None,
            attrs={_PADDING: episode.padding} if episode.padding else None,
            terminated=terminated,
            truncated=truncated,
        )
        assert id_ is not None  # Only an episode with a key can be stored already.
        self._own.ids.add(id_)
        self._store = None
        first = len(self)
        self._lengths = np.append(self._lengths, episode.length)
        self._padded_lengths = np.append(self._padded_lengths, episode.length + episode.padding)
        return np.arange(first, len(self))

    def delete_own(self, stop: int) -> int:
        """Delete the steps before `stop` that were added here, and return how many: later ones move down by that."""
        ids = self._open_anew().episodes["id"]  # What is deleted must go by the store as it is now.
        self._store = None
        ends = self._padded_lengths.cumsum()
        is_own = np.isin(ids, list(self._own.ids))
        goes = is_own & (ends <= stop)
        # Padding is made from its episode's last step, which therefore stays as long as any of it does.
        cuts = np.clip(stop - (ends - self._padded_lengths), 0, self._lengths - 1) * (is_own & ~goes)
        self._own.delete(ids[goes].tolist())
        for position in np.flatnonzero(cuts):
            self._writer.trim(int(ids[position]), int(cuts[position]))
        before = len(self)
        self._lengths = (self._lengths - cuts)[~goes]
        self._padded_lengths = (self._padded_lengths - cuts)[~goes]
        return before - len(self)

    def read(self, names: list[str], steps: Array) -> dict[str, MaskedValues]:
        """Return these fields at these steps. Padding is zeros, apart from the action mask's."""
        ends = self._padded_lengths.cumsum()
        episode = ends.searchsorted(steps, "right")
        offsets = steps - (ends - self._padded_lengths)[episode]
        lengths = self._lengths[episode]
        real = offsets < lengths
        stored_names = {name: self._stored_name(name) for name in names if name != MASKS}
        found = {MASKS: MaskedValues(real.astype(np.float64))}
        if not stored_names:
            return found
        rows = self._lengths.cumsum()[episode] - lengths + np.minimum(offsets, lengths - 1)
        batch = self._reader(tuple(dict.fromkeys(stored_names.values())))[rows]
        for name, stored_name in stored_names.items():
            key = name if name == stored_name else f"next/{stored_name}"
            values = batch[key][:, 0]
            if name != ACTION_MASK:
                values[~real] = 0
            present = batch[f"mask/{key}"][:, 0] & real[:, None] if self.fields[stored_name].ragged else None
            found[name] = MaskedValues(values, present)
        return found

    def pack(self, file: IO[bytes]) -> None:
        """Write the store as a zip file."""
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in Path(self.path).rglob("*"):
                archive.write(path, path.relative_to(self.path))

    def unpack(self, file: IO[bytes]) -> None:
        """Become the temporary store that `pack` wrote."""
        scratch = Scratch()
        try:
            with zipfile.ZipFile(file) as archive:
                archive.extractall(scratch.path)
        except zipfile.BadZipFile as error:
            raise BufferException(f"the file is not one that a temporary AgentBuffer has saved: {error}") from None
        self._open(scratch.path)
        self._scratch = scratch
        self._own.ids.update(self._open_anew().episodes["id"].tolist())

    def _stored_name(self, name: str) -> str:
        """A next observation is read from the observation's field. A next action has a field of its own."""
        return name if name in self.fields else name.removeprefix("next_")

    def _reader(self, names: tuple[str, ...]) -> Sequences:
        if self._store is None:
            self._store = self._open_anew()
            self._readers = {}
        if names not in self._readers:
            self._readers[names] = Sequences(self._store, 1, fields=names)
        return self._readers[names]

    def _open_anew(self) -> Store:
        store = opening.open(self.path)
        if not np.array_equal(store.episodes["length"], self._lengths):
            raise BufferException(f"something else has changed {self.path}; give each buffer its own path")
        return store
