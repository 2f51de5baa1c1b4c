"""Keeping a store to one rate, or else each of its episodes to its own."""

import json

from episodestore.aliases import Attrs
from episodestore.fields.rates import check_rate, has_own_times, rate_of, same_rate
from episodestore.storage.change import Change
from episodestore.storage.labels import attrs_to_json


class WriterRate:
    """The rate of one writer's episodes, beside that of the store."""

    def __init__(self, path: str, mix_fps: bool) -> None:
        self._path = path
        self._may_mix = mix_fps
        self._of_store: float | None = None
        #: What this writer's episodes must say for themselves, since the store says otherwise.
        self._own: Attrs = {}

    def declare(self, change: Change, added: Attrs) -> None:
        """Add a new writer's attrs to the store's, but never put another rate on the episodes that are there."""
        old = change.base.about()
        new = old | added
        stored = rate_of(old)
        self._may_mix = self._may_mix or has_own_times(change.arrays.signature)
        if stored and new["fps"] != old["fps"] and len(change.base.records):
            self._of_store = stored
            if self._differs(rate_of(added), "this writer"):
                self._own = {"fps": added["fps"]}
            new["fps"] = old["fps"]
        self._of_store = rate_of(new)
        change.set_about(new)

    def restate(self, about: Attrs) -> None:
        """Take note of the store's attrs after an edit."""
        self._of_store = rate_of(about)

    def labelled(self, attrs: str | None, place: str) -> str | None:
        """Return an episode's attrs, as JSON, with its rate if that is not the store's. Raise if it may not differ."""
        if not self._own and '"fps"' not in (attrs or ""):
            return attrs
        labelled = self._own | json.loads(attrs or "{}")
        self._differs(rate_of(labelled), place)
        return attrs_to_json(labelled, place)

    def _differs(self, rate: float | None, source: str) -> bool:
        if not self._may_mix:
            check_rate(self._of_store, rate, store=self._path, source=source)
        return bool(self._of_store and rate and not same_rate(self._of_store, rate))
