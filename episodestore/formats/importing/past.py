"""What stored episodes were when they came, so that a second run does not take an edit for a change of the source."""

import functools
from collections.abc import Collection

from episodestore.fields.clock import CLOCK
from episodestore.storage.draft import digest_of
from episodestore.storage.ledger import Ledger, Line
from episodestore.storage.names import payload_arrays
from episodestore.store.store import Store, selection_of


class Past:
    """Reads the ledger at the first question. It outlasts the history: a compaction keeps what is asked here."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def first_length(self, id_: int) -> int:
        """Return an episode's length before any trim or split."""
        line = self._line(id_)
        return max([line.record.length, *(earlier.length for earlier in line.earlier)])

    def may_be_edited(self, id_: int, names: Collection[str]) -> bool:
        """Say whether an episode's values may differ from those that it came with, under the fields `names`."""
        line = self._line(id_)
        if not line.earlier:
            return False
        signature = self._ledger.snapshot.signature
        arrays = payload_arrays({name: field for name, field in signature.items() if name in names or name == CLOCK})
        checksums = [line.checksums[self._ledger.uids[array]] for array in arrays]
        return digest_of(arrays, checksums) != line.earlier[0].digest

    @functools.cached_property
    def _ledger(self) -> Ledger:
        return Ledger(selection_of(self._store).snapshot)

    def _line(self, id_: int) -> Line:
        return self._ledger.line(int(self._ledger.ids.searchsorted(id_)))
