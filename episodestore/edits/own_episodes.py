"""The episodes that one object has added to a store, which are the only ones that it may delete."""

from collections.abc import Iterable

import numpy as np

from episodestore.edits.compact import compact
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.change import changing
from episodestore.storage.eviction import keep_only, live_records


class OwnEpisodes:
    """Whoever adds an episode puts its id into `ids`. Unlike a run's marks, these end with the object."""

    def __init__(self, path: str) -> None:
        self.ids: set[int] = set()
        self._folder = Folder(path)
        #: Deleted steps whose rows are still on disk, behind those of episodes that stay.
        self._dead_steps = 0

    def delete(self, ids: Iterable[int]) -> None:
        """Delete those of these episodes that were added here. The store stays within about twice its live size."""
        chosen = self.ids.intersection(ids)
        if not chosen:
            return
        with changing(self._folder, None) as change:
            records = live_records(change)
            kept = ~np.isin(records[:, table.ID], list(chosen))
            keep_only(change, kept, change.arrays.next_id)
        self.ids -= chosen
        first_kept_row = records[kept, table.START].min(initial=np.iinfo(np.int64).max)
        behind_a_kept_one = records[:, table.START] > first_kept_row
        self._dead_steps += int(records[behind_a_kept_one & ~kept, table.LENGTH].sum())
        if self._dead_steps > records[kept, table.LENGTH].sum():
            compact(self._folder, keep_days=0)
            self._dead_steps = 0
