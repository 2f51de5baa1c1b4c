"""A small number for each env of a buffer, its *lane*, so that many envs can be looked up at once."""

from collections.abc import Hashable

import numpy as np

from episodestore.aliases import Array

#: Beyond this many keys of envs that have no open episode, those are forgotten.
_MOST_IDLE_KEYS = 1 << 16


class Lanes:
    def __init__(self) -> None:
        #: By lane, the entry of its open episode in the episode index, or 0.
        self.entries = np.zeros(16, np.int64)
        self._count = 0
        self._by_key: dict[Hashable, int] = {}
        self._numbered = np.empty(0, np.int64)

    def of(self, env: Hashable) -> int:
        lane = self._by_key.get(env)
        if lane is None:
            lane = self._by_key[env] = int(self.new(1).item())
        return lane

    def numbered(self, count: int) -> Array:
        """Return the lanes of the envs 0, 1, 2 and so on."""
        if len(self._numbered) < count:
            self._numbered = np.array([self.of(env) for env in range(count)])
        return self._numbered[:count]

    def new(self, count: int) -> Array:
        """Return lanes that no key leads to."""
        self._count += count
        if self._count > len(self.entries):
            self.entries = np.pad(self.entries, (0, self._count))
        return np.arange(self._count - count, self._count)

    def open_entries(self) -> Array:
        """Return the entries of all open episodes, ascending."""
        return np.sort(self.entries[self.entries > 0])

    def forget_idle(self) -> None:
        """Keep memory bounded for a caller that names each episode's env anew."""
        if len(self._by_key) - np.count_nonzero(self.entries) > _MOST_IDLE_KEYS + len(self._numbered):
            self._by_key = {env: lane for env, lane in self._by_key.items() if self.entries[lane]}
            self._by_key |= dict(enumerate(self._numbered.tolist()))
