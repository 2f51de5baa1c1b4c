"""The file in which a buffer's priorities outlive its process. It is never synced: a power cut may lose the newest.

Its first frame has alpha and the largest priority. Each later one has three arrays, which name episodes by identity:
either whole episodes with their lengths, or single steps.
"""

import contextlib
import json
import os
import weakref

import numpy as np

from episodestore.aliases import Array
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.replay.index import EpisodeIndex
from episodestore.replay.ranges import ranges
from episodestore.storage.frames import Frame, OpenLogFile, json_piece, read_frames
from episodestore.storage.names import PRIORITIES

_EPISODES = b"episodes"
_STEPS = b"steps"
#: The file is written anew once it has grown by this many times its first size, and these bytes more.
_GROWTH = 2
_SPARE_BYTES = 1 << 20


class PriorityLog:
    """Any buffer reads it. Only one at a time writes: the first that sets a priority."""

    def __init__(self, folder: Folder) -> None:
        self._path = folder.locate(PRIORITIES)
        self._until_closed = contextlib.ExitStack()
        weakref.finalize(self, self._until_closed.close).atexit = False
        self._is_claimed = False
        self._file = OpenLogFile(self._path)
        self._most_bytes = 0
        #: The identities of the ended episodes that it has whole.
        self._whole = np.empty(0, np.int64)

    def claim(self) -> bool:
        """Say whether this buffer is the one that writes."""
        if not self._is_claimed and os.access(os.path.dirname(self._path), os.W_OK):
            with contextlib.ExitStack() as attempt, self._writing():
                self._is_claimed = attempt.enter_context(locks.locked(f"{self._path}.lock", wait=False))
                if self._is_claimed:
                    self._until_closed.push(attempt.pop_all())
                    self._until_closed.callback(self._file.close)
        return self._is_claimed

    def close(self) -> None:
        self._until_closed.close()

    def is_due(self) -> bool:
        """Say whether `begin` must come before anything is added."""
        return self._file.written.bytes >= self._most_bytes

    def begin(self, index: EpisodeIndex, values: Array, *, alpha: float, largest: float) -> None:
        """Replace the file by one with all of these priorities."""
        self._most_bytes = 0
        self._whole = np.empty(0, np.int64)
        draft = f"{self._path}.new"
        with self._writing():
            files.unlink(draft)
            self._file.start_over(draft)
            self._file.append([json_piece({"alpha": alpha, "largest": largest})])
            self.add_new_episodes(index, values)
            self._file.rename(self._path)
        self._most_bytes = (1 + _GROWTH) * self._file.written.bytes + _SPARE_BYTES

    def add_new_episodes(self, index: EpisodeIndex, values: Array) -> None:
        columns = index.columns
        held = index.held()
        new = held[~np.isin(columns["identity"][held], self._whole)]
        lengths = columns["length"][new]
        self._append(_EPISODES, columns["identity"][new], lengths, values[ranges(columns["leaf"][new], lengths)])
        self._whole = columns["identity"][held[~columns["open"][held]]]

    def add(self, identities: Array, steps: Array, values: Array) -> None:
        self._append(_STEPS, identities, steps, values)

    def read(self, index: EpisodeIndex, values: Array, alpha: float) -> float:
        """Put the saved priorities at the leaves of the index, as this alpha makes them. Return the largest so far."""
        frames: list[Frame] = []
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            frames = list(read_frames(file))
        start = json.loads(bytes(frames[0][0])) if frames else {}
        if len(frames) < 2 or not start["alpha"]:  # With an alpha of 0, they tell nothing of the errors.
            return 1.0
        identities, steps, saved = map(np.concatenate, zip(*map(_by_step, frames[1:])))
        entries = index.find(identities)
        is_held = steps < index.columns["length"][entries]
        power = alpha / start["alpha"]
        values[(index.columns["leaf"][entries] + steps)[is_held]] = np.where(saved > 0, saved**power, 0)[is_held]
        return float(saved.max(initial=start["largest"]) ** power)

    def _append(self, kind: bytes, *arrays: Array) -> None:
        with self._writing():
            self._file.append([kind, *(array.tobytes() for array in arrays)])

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return files.explained(f"write {self._path}", "no priority was changed")


def _by_step(frame: Frame) -> tuple[Array, Array, Array]:
    """Return a frame's identities, steps and priorities, with one of each for a step."""
    kind, *pieces = frame
    identities = np.frombuffer(pieces[0], np.int64)
    numbers = np.frombuffer(pieces[1], np.int64)
    values = np.frombuffer(pieces[2], np.float64)
    if kind == _STEPS:
        return identities, numbers, values
    return identities.repeat(numbers), ranges(np.zeros_like(numbers), numbers), values
