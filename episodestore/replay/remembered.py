"""What a folder remembers of its `ReplayBuffer` for the next one: the settings, and where its draws had got to."""

import contextlib
import dataclasses
import json
import os
import weakref
from collections.abc import Mapping
from typing import Literal

import numpy as np

from episodestore.arguments import whole_number
from episodestore.errors import CorruptStoreError, corrupt_store
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.replay.priorities import priority_settings
from episodestore.storage.names import BUFFER_SETTINGS, CONTROL, GENERATOR

#: As an argument: what the folder's last buffer had.
Last = Literal["last"]
#: The generator's file has the seed, the state, and the half of a number that is left over, each in this many bytes.
_NUMBER_BYTES = 16
_SPARE_FLAG = 1 << 32


@dataclasses.dataclass(frozen=True)
class Settings:
    capacity: int | None = None
    prioritized: dict[str, float] | None = None


def chosen_settings(
    folder: Folder, capacity: int | Last | None, prioritized: bool | Mapping[str, float] | Last | None
) -> Settings:
    """Return the settings that a caller gives, with the folder's in place of "last"."""
    last = _read_settings(folder) if "last" in (capacity, prioritized) else Settings()
    if capacity == "last":
        capacity = last.capacity
    if prioritized == "last":
        prioritized = last.prioritized
    return Settings(
        capacity=None if capacity is None else whole_number(capacity, "capacity", 1),
        prioritized=None if prioritized is None or prioritized is False else priority_settings(prioritized),
    )


def _read_settings(folder: Folder) -> Settings:
    try:
        return Settings(**json.loads(folder.read(BUFFER_SETTINGS, 1 << 16)))
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except (ValueError, TypeError):
        remedy = "give the buffer its capacity= and prioritized= again"
        raise corrupt_store(folder.path, f"{BUFFER_SETTINGS} is damaged", remedy) from None


def save_settings(folder: Folder, settings: Settings) -> None:
    with contextlib.suppress(CorruptStoreError):
        if settings == _read_settings(folder):
            return
    if _is_writable(folder):
        with files.explained(f"write to {folder.path}", "check the permissions and the free space"):
            files.put(folder.locate(BUFFER_SETTINGS), json.dumps(dataclasses.asdict(settings)).encode())


def _is_writable(folder: Folder) -> bool:
    return os.access(folder.locate(CONTROL), os.W_OK)


class SavedGenerator:
    """Its `rng` goes on from the folder's last, unless that had another seed than the one given."""

    def __init__(self, folder: Folder, seed: int | None) -> None:
        data = b""
        with contextlib.suppress(FileNotFoundError):
            data = folder.read(GENERATOR, 3 * _NUMBER_BYTES)
        saved = [int.from_bytes(data[at : at + _NUMBER_BYTES]) for at in range(0, len(data), _NUMBER_BYTES)]
        goes_on = len(data) == 3 * _NUMBER_BYTES and seed in (None, saved[0])
        seed = saved[0] if goes_on else seed or 0
        self._bits = np.random.PCG64(seed)
        if goes_on:
            state = self._bits.state
            state["state"]["state"] = saved[1]
            state["has_uint32"] = int(saved[2] >= _SPARE_FLAG)
            state["uinteger"] = saved[2] % _SPARE_FLAG
            self._bits.state = state
        self.rng = np.random.Generator(self._bits)
        self._seed = seed.to_bytes(_NUMBER_BYTES)
        self._path = folder.locate(GENERATOR) if _is_writable(folder) else None
        self._descriptor: int | None = None
        self._until_closed = contextlib.ExitStack()
        weakref.finalize(self, self._until_closed.close).atexit = False

    def save(self) -> None:
        """Write the state, with no sync. A disk that is full must not stop the draws, which then repeat some."""
        if self._path is None:
            return
        state = self._bits.state
        spare = state["has_uint32"] * _SPARE_FLAG + state["uinteger"]
        data = self._seed + state["state"]["state"].to_bytes(_NUMBER_BYTES) + spare.to_bytes(_NUMBER_BYTES)
        with contextlib.suppress(OSError):
            if self._descriptor is None:
                files.unlink(self._path)  # A copy of the folder may share the file.
                self._descriptor = files.open_to_write(self._path)
                self._until_closed.callback(files.close, self._descriptor)
            files.write_into(self._descriptor, 0, data)

    def close(self) -> None:
        self._until_closed.close()
