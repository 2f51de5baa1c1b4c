"""The episodes that a drop-in has added to a store, which are the only ones that it may delete."""

from collections.abc import Iterable

import numpy as np

from episodestore.edits import episodes as edits
from episodestore.replay.eviction import evict
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.writing.writer import Writer


class OwnEpisodes:
    def __init__(self) -> None:
        self.ids: set[int] = set()
        #: Deleted steps whose rows are still on disk, behind those of episodes that stay.
        self._dead_steps = 0
        self._live_steps = 0

    def delete(self, writer: Writer, ids: Iterable[int]) -> None:
        """Delete those of these episodes that were added here. The store stays within about twice its live size."""
        chosen = self.ids.intersection(ids)
        if not chosen:
            return
        writer._edit(lambda change: self._delete(change, sorted(chosen)))
        self.ids -= chosen
        if self._dead_steps > self._live_steps:
            writer.compact()
            self._dead_steps = 0

    def _delete(self, change: Change, ids: list[int]) -> None:
        records = change.base.history[change.base.places]
        chosen = np.isin(records[:, table.ID], ids)
        going = records[chosen]
        staying = records[~chosen]
        self._live_steps = int(staying[:, table.LENGTH].sum())
        if not len(going):
            return
        if (staying[:, table.START] > going[:, table.START].max()).all():
            evict(change, self._live_steps, change.arrays.next_id)  # The oldest rows' files go with no copying.
        else:
            edits.delete(change, going[:, table.ID].tolist())
            self._dead_steps += int(going[:, table.LENGTH].sum())
