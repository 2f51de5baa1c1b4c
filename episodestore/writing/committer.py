"""Drafts that wait to share one commit."""

import time
from collections.abc import Callable

import numpy as np

from episodestore.storage.draft import Draft

_MOST_BYTES, _MOST_EPISODES, _MOST_SECONDS = 32 << 20, 4096, 2.0
#: A draft this large is committed at once, which costs less than copying it.
_COPY_BYTES = 8 << 20


class Group:
    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._bytes, self._began = 0, time.monotonic()

    def add(self, draft: Draft) -> bool:
        """Take a draft, and say whether the group must be committed before the caller's code runs again."""
        size = sum(
            rows.nbytes if isinstance(rows, np.ndarray) else sum(len(chunk or b"") + 50 for chunk in rows)
            for _, rows in draft.parts
        )
        if size < _COPY_BYTES:  # The caller may fill the same arrays again before the commit.
            draft.parts = [(array, rows.copy()) for array, rows in draft.parts]
        self.drafts.append(draft)
        self._bytes += size
        full = size >= _COPY_BYTES or self._bytes >= _MOST_BYTES or len(self.drafts) >= _MOST_EPISODES
        return full or time.monotonic() - self._began >= _MOST_SECONDS

    def commit(self, append: Callable[[list[Draft]], list[int | None]]) -> list[int | None]:
        """Hand the drafts to `append` once only, even if it fails, and return their ids."""
        ready, self.drafts, self._bytes = self.drafts, [], 0
        ids = append(ready) if ready else []
        self._began = time.monotonic()
        return ids
