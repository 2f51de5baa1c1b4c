"""A destination that takes episodes as a store would, and writes nothing."""

import collections
from pathlib import Path

from episodestore.aliases import Attrs
from episodestore.fields.clock import without_clock
from episodestore.fields.rates import rate_of
from episodestore.fields.signature import Signature, resolve
from episodestore.formats.importing.destination import Destination
from episodestore.formats.report import Preview, Report
from episodestore.storage.draft import Draft
from episodestore.storage.table import ENDINGS


class DryRun(Destination):
    """Reads and encodes every episode, so that it meets what a real run would, and describes them in the report."""

    def __init__(self, path: Path, report: Report) -> None:
        super().__init__(path, report, is_part=False)
        self._preview = report.preview = Preview()

    def connect(self, signature: Signature | None, attrs: Attrs) -> None:
        if self.exists() and signature is None:
            self.look()
        else:
            self.signature = resolve(signature or {})
        self.declare(attrs)

    def declare(self, attrs: Attrs) -> None:
        self.attrs = attrs | self.attrs
        self.rate = self.rate or rate_of(self.attrs)

    def add(self, draft: Draft, size: int) -> None:
        collections.deque(draft.parts, maxlen=0)
        self.signature = without_clock(draft.signature)
        self._report.episodes += 1
        self._report.steps += draft.length
        preview = self._preview
        preview.fields = dict(self.signature)
        preview.lengths.append(draft.length)
        preview.endings[ENDINGS[draft.ending]] += 1
        preview.finals += draft.final
        if draft.task:
            preview.tasks[draft.task] += 1
