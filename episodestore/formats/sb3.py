"""Replay buffers saved by Stable-Baselines3, read without it."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.signature import flatten
from episodestore.formats.containers import pickles
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import plain
from episodestore.formats.containers.table import TABLE_SETTINGS, Table
from episodestore.formats.source import SourceEpisode, Unit, head

_INERT = ("stable_baselines3.*", "sb3_contrib.*", "gym.*", "gymnasium.*", "torch.device", "numpy.random.*")
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_SCALED = (
    "actions are as the buffer holds them: its algorithms scale them to [-1, 1] "
    "from the attrs action_low and action_high"
)


class Sb3(Columnar):
    """The pickles of Stable-Baselines3's `save_replay_buffer`. None of their code is run, and each is read whole.

    **Steps.** Each environment's rows are cut by `dones`, oldest first. Each row is a step, and an episode's last next
    observation is its final one. With `optimize_memory_usage`, each reset overwrote that, so finished episodes have
    none. `timeouts` is truncated, any other `dones` terminated, and an episode still running neither.

    **Actions.** Off-policy algorithms store Box actions scaled to [-1, 1]. They are imported so, with the space's
    bounds in the attrs `action_low` and `action_high`.

    In a full buffer, each environment's oldest episode lacks its start. A buffer that is saved again after it has
    wrapped counts as a new dataset. A hindsight buffer's info dicts are skipped.
    """

    settings: ClassVar = {name: TABLE_SETTINGS[name] for name in ("max_steps", "next_obs")}
    splits = True
    divisible = False

    @classmethod
    def detect(cls, path: Path) -> bool:
        start = head(path, 256)
        return start[:1] == b"\x80" and b"ReplayBuffer" in start and b"stable_baselines3" in start

    def units(self) -> Iterator[Unit]:
        if self._buffer["full"]:
            self.note("warning", "the buffer was full, so each environment's oldest episode lacks its start")
        if "infos" in self._buffer and any(np.ravel(self._buffer["infos"])):
            self.note("skipped", "the info dicts of the hindsight buffer")
        if any((np.abs(bound) != 1).any() for bound in self._action_bounds().values()):
            self.note("warning", _SCALED)
        for env, table in enumerate(self._tables):
            yield from (unit._replace(where=(env, unit.where)) for unit in table.units(f"env_{env}/"))

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        env, index = unit.where
        table: Table = self._tables[env]
        self.attrs.update(plain(self._action_bounds()))
        episodes = table.read(index)
        if not self._buffer.get("optimize_memory_usage") or index < table.layout.episodes - 1:
            return episodes
        # Only the newest step's next observation has not been overwritten by a reset.
        (newest,) = episodes
        if self.options.wants("obs"):
            newest.final = {"obs": self._buffer["observations"][self._buffer["pos"], env]}
        return [newest]

    @functools.cached_property
    def _buffer(self) -> dict[str, pickles.Unpickled]:
        """The attributes of the saved object."""
        with self.path.open("rb") as file:
            state = getattr(pickles.load(file, inert=_INERT), "state", None)
        if not isinstance(state, dict) or not {"observations", "actions", "dones", "pos"} <= state.keys():
            raise FormatError("expected a buffer written by save_replay_buffer, with observations and actions")
        return state

    @functools.cached_property
    def _tables(self) -> list[Table]:
        """One table for each environment."""
        buffer = self._buffer
        size, envs = buffer["dones"].shape
        order = self._oldest_first(size)
        arrays = flatten({name: buffer[name] for name in _ARRAYS if buffer.get(name) is not None})
        if not buffer.get("handle_timeout_termination"):
            arrays.pop("timeouts", None)
        return [
            Table(self, {name: _Reordered(array[:, env], order) for name, array in arrays.items()}, is_flat=True)
            for env in range(envs)
        ]

    def _oldest_first(self, size: int) -> Array:
        """Return the rows of the ring that hold steps."""
        position: int = self._buffer["pos"]
        if not self._buffer["full"]:
            return np.arange(size)[:position]
        # With optimize_memory_usage, the newest next observation has overwritten the oldest observation.
        first = 1 if self._buffer.get("optimize_memory_usage") else 0
        return (np.arange(first, size) + position) % size

    def _action_bounds(self) -> dict[str, Array]:
        space = getattr(self._buffer.get("action_space"), "state", None) or {}
        return {f"action_{side}": space[side] for side in ("low", "high") if side in space}


class _Reordered:
    """A column that is an array's rows in another order."""

    def __init__(self, array: Array, order: Array) -> None:
        self._array = array
        self._order = order
        self.shape = (len(order), *array.shape[1:])
        self.dtype = array.dtype

    def __getitem__(self, rows: slice) -> Array:
        return self._array[self._order[rows]]
