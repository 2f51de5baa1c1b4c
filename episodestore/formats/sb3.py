"""Replay buffers saved by Stable-Baselines3, read without it."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.signature import flatten
from episodestore.formats.containers import flat, pickles
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import plain
from episodestore.formats.importing.source import SourceEpisode, Unit, head

_INERT = ("stable_baselines3.*", "sb3_contrib.*", "gym.*", "gymnasium.*", "torch.device", "numpy.random.*")
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class Sb3(Columnar):
    settings: ClassVar = {name: flat.SETTINGS[name] for name in ("max_steps", "next_obs")}
    splits = True
    divisible = False

    @classmethod
    def detect(cls, path: Path) -> bool:
        start = head(path, 256)
        return start[:1] == b"\x80" and b"ReplayBuffer" in start and b"stable_baselines3" in start

    @functools.cached_property
    def buffer(self) -> dict[str, Any]:
        with self.path.open("rb") as file:
            state = getattr(pickles.load(file, inert=_INERT), "state", None)
        if not isinstance(state, dict) or not {"observations", "actions", "dones", "pos"} <= state.keys():
            raise FormatError("expected a buffer written by save_replay_buffer, with observations and actions")
        return state

    @functools.cached_property
    def tables(self) -> list[flat.Table]:
        """One table for each environment, oldest row first."""
        buffer = self.buffer
        size, envs = buffer["dones"].shape
        # With optimize_memory_usage, the newest next observation has overwritten the oldest observation.
        shared = bool(buffer.get("optimize_memory_usage"))
        order = (np.arange(shared, size) + buffer["pos"]) % size if buffer["full"] else np.arange(size)
        order = order if buffer["full"] else order[: buffer["pos"]]
        arrays = flatten({name: buffer[name] for name in _ARRAYS if buffer.get(name) is not None})
        if not buffer.get("handle_timeout_termination"):
            arrays.pop("timeouts", None)
        return [
            flat.Table(self, {k: _Ring(v[:, env], order) for k, v in arrays.items()}, is_flat=True)
            for env in range(envs)
        ]

    def units(self) -> Iterator[Unit]:
        if self.buffer["full"]:
            self.note("warning", "the buffer was full, so each environment's oldest episode lacks its start")
        if "infos" in self.buffer and any(np.ravel(self.buffer["infos"])):
            self.note("skipped", "the info dicts of the hindsight buffer")
        if (bounds := self._bounds()) and not all((np.abs(bound) == 1).all() for bound in bounds.values()):
            self.note("warning", "actions are as the buffer holds them: its algorithms scale them to [-1, 1] "
                      "from the attrs action_low and action_high")  # fmt: skip
        for env, table in enumerate(self.tables):
            yield from (unit._replace(where=(env, unit.where)) for unit in table.units(f"env_{env}/"))

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        env, index = unit.where
        self.attrs.update(plain(self._bounds()))
        episodes: Iterable[SourceEpisode] = self.tables[env].read(index)
        if self.buffer.get("optimize_memory_usage") and index == len(self.tables[env].bounds) - 2:
            # Only the newest step's next observation has not been overwritten by a reset.
            (episode,) = episodes
            if self.options.wants("obs"):
                episode.final = {"obs": self.buffer["observations"][self.buffer["pos"], env]}
        return episodes

    def _bounds(self) -> dict[str, Array]:
        space = getattr(self.buffer.get("action_space"), "state", None) or {}
        return {f"action_{side}": space[side] for side in ("low", "high") if side in space}


class _Ring:
    """A column that is an array's rows in another order."""

    def __init__(self, array: Array, order: Array) -> None:
        self.array, self.order = array, order
        self.shape, self.dtype = (len(order), *array.shape[1:]), array.dtype

    def __getitem__(self, rows: slice) -> Array:
        return self.array[self.order[rows]]
