"""What one kind of sample is, apart from where its rows are kept."""

import abc
from collections.abc import Mapping

from episodestore.sampling.entries import Entries
from episodestore.sampling.plan import Anchors, Chance, Plan, RowSource


class SampleSpec(abc.ABC):
    #: The names of the fields and labels that batches hold.
    fields: list[str]
    #: Whether a sample is more than its anchor says, as one with goals is.
    takes_luck = False
    #: The arguments that make this spec again. Saved sampler states hash their `repr`, so it must not change.
    settings: Mapping[str, object]

    @abc.abstractmethod
    def plan(self, at: Anchors, source: RowSource, chance: Chance | None = None) -> Plan:
        """Return the plan of the samples at these anchors. One that `takes_luck` needs `chance` to be whole."""

    def computed_entries(self) -> Entries:
        """Return the entries of keys that hold a field's values, though no read of the plan gives them."""
        return {}

    def forget_rows(self) -> None:
        """Drop what is remembered by row. Call it when the rows of the source are numbered anew."""
        return
