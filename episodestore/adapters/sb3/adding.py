"""Stable-Baselines3's transitions as episodes, in which each observation is kept once.

That is right only where a step starts from what the last one led to. Elsewhere, as after a `reset`, an episode ends.
"""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.replay.handle import BufferHandle
from episodestore.storage import table

#: By field, with a row for each env.
Rows = dict[str, Array]


class Adding:
    def __init__(self, envs: int) -> None:
        self._envs = envs
        #: The bytes of each observation field that the last step led to.
        self._expected: list[bytes] = []

    def add(self, handle: BufferHandle, before: Rows, after: Rows, others: Rows, ends: Mapping[int, object]) -> None:
        """`ends` says for each env that is done whether it timed out. The caller holds the lock."""
        live = handle.usable()
        shown = [rows.tobytes() for rows in before.values()]
        if self._envs == 1:  # For one env, the calls for one take a fraction of the time.
            if shown != self._expected:
                handle.single.end(0, table.UNFINISHED)
            step = {name: rows[0] for name, rows in (before | others).items()}
            handle.single.add(0, step, {name: rows[0] for name, rows in after.items()})
            if ends:
                handle.single.end(0, table.TRUNCATED if ends[0] else table.TERMINATED)
        else:
            lanes = live.open.lanes.numbered(self._envs)
            if shown != self._expected:
                handle.batches.end(lanes, self._differing(shown))
            terminated = np.zeros(self._envs, bool)
            truncated = np.zeros(self._envs, bool)
            for env, timed_out in ends.items():
                (truncated if timed_out else terminated)[env] = True
            handle.batches.add(lanes, before | others, after=after, terminated=terminated, truncated=truncated)
        self._expected = [rows.tobytes() for rows in after.values()]

    def _differing(self, shown: list[bytes]) -> Array:
        """Return which envs show another observation than was expected."""
        if list(map(len, shown)) != list(map(len, self._expected)):
            return np.ones(self._envs, bool)
        differs = np.zeros(self._envs, bool)
        for now, expected in zip(shown, self._expected):
            is_other = np.frombuffer(now, np.uint8) != np.frombuffer(expected, np.uint8)
            differs |= is_other.reshape(self._envs, -1).any(axis=1)
        return differs
