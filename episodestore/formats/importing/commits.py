"""Committing an import's drafts, several at a time."""

import time
from collections.abc import Callable

import numpy as np

from episodestore.io.folder import Folder
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import changing
from episodestore.storage.draft import Draft

_MOST_BYTES = 16 << 20
_MOST_SECONDS = 2.0


class Committer:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._catalog = Catalog()

    def commit(self, drafts: list[Draft]) -> list[int | None]:
        """Append the drafts and return their ids, with None for one whose key is stored."""
        with changing(self._folder, self._catalog) as change:
            return [change.add(draft) if not change.digests(str(draft.key)) else None for draft in drafts]


class Group:
    """Drafts that wait to share one commit."""

    def __init__(self, commit: Callable[[list[Draft]], list[int | None]]) -> None:
        self._commit = commit
        self._drafts: list[Draft] = []
        self._bytes = 0
        self._began = time.monotonic()

    def add(self, draft: Draft) -> None:
        self._drafts.append(draft)
        self._bytes += 4096
        for _, rows in draft.parts:
            self._bytes += rows.nbytes if isinstance(rows, np.ndarray) else sum(len(chunk or b"") for chunk in rows)
        if self._bytes > _MOST_BYTES or time.monotonic() - self._began > _MOST_SECONDS:
            self.flush()

    def flush(self) -> None:
        drafts = self._drafts
        self._drafts = []
        self._bytes = 0
        if drafts:
            self._commit(drafts)
        self._began = time.monotonic()
