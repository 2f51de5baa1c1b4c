"""The store that an import writes to.

A commit locks out every other writer, such as a recorder. So an episode is read and encoded first, and its commit
only copies the finished rows.
"""

import dataclasses
from pathlib import Path

from episodestore.aliases import Attrs
from episodestore.edits.copying import copies
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.rates import rate_of
from episodestore.fields.signature import Signature
from episodestore.formats.importing.drafts import step_bytes
from episodestore.formats.importing.known import Known
from episodestore.formats.importing.past import Past
from episodestore.formats.importing.staging import staged
from episodestore.formats.report import Report
from episodestore.io.folder import Folder
from episodestore.opening import open as open_store
from episodestore.storage.draft import Draft
from episodestore.storage.versions import Edit
from episodestore.store.store import Store, selection_of
from episodestore.writing.committer import Committer, Group
from episodestore.writing.rates import WriterRate
from episodestore.writing.writer import Writer

#: An episode up to this size waits in memory, and shares a commit with others until they are this large together.
_HELD_BYTES = 16 << 20


class Destination:
    """A store that may not exist yet. It counts in `report` what it commits.

    Attributes:
        signature: Empty until the store has fields.
        rate: The store's, or else that of its first episode that has one.
        store: The episodes that were there at `connect` or `refresh`.
        past: What those were before they were edited.
    """

    store: Store
    past: Past
    _committer: Committer

    def __init__(self, path: Path, report: Report) -> None:
        self.path = path
        self.signature: Signature = {}
        self.attrs: Attrs = {}
        self.rate: float | None = None
        self.known = Known()
        self._report = report
        self._edit = Edit(summary="import")
        self._group = Group(self._commit, most_bytes=_HELD_BYTES)

    def exists(self) -> bool:
        """Say whether anything is at the path. `connect` refuses what is no store."""
        return self.path.is_file() or (self.path.is_dir() and any(self.path.iterdir()))

    def connect(self, signature: Signature | None, attrs: Attrs) -> None:
        """Open or create the store, and `declare` the attrs."""
        Writer(self.path, signature).close()
        self._committer = Committer(Folder(self.path), edit=self._edit)
        self.declare(attrs)

    def declare(self, attrs: Attrs) -> None:
        """Give the store those of the attrs that it lacks, and look at it anew."""
        added = {name: value for name, value in attrs.items() if name not in self.attrs}
        with self._committer.changing() as change:
            WriterRate(str(self.path), mix_fps=False).declare(change, added)
        self._report.version = self._edit.last_version
        self.refresh()
        self.signature = self.store.signature
        self.attrs = self.store.attrs
        own_rates = (rate_of(episode.attrs) for episode in self.store)
        self.rate = rate_of(self.attrs) or next(filter(None, own_rates), None)
        self.known.learn(self.store)

    def refresh(self) -> None:
        self.store = open_store(self.path)
        self.past = Past(self.store)

    def add(self, draft: Draft) -> None:
        """Read a draft's parts, and commit it now or with later ones. If reading fails, no other draft is lost."""
        if draft.length * step_bytes(self.signature) <= _HELD_BYTES:
            draft.parts = list(draft.parts)
            self._group.add(draft)
            return
        self.flush()
        with staged(draft.parts, self.path) as parts:
            self._commit([dataclasses.replace(draft, parts=parts)])

    def append(self, part: Store) -> None:
        """Commit a worker's episodes, as if they had been read here."""
        self.flush()
        drafts = [dataclasses.replace(draft, if_stored="skip") for draft in copies(selection_of(part), self.signature)]
        for draft in drafts:
            self.known.add(str(draft.key), origin=None)
        self._commit(drafts)

    def flush(self) -> None:
        """Commit the episodes that wait for others."""
        self._group.flush()

    def _commit(self, drafts: list[Draft]) -> list[int | None]:
        try:
            ids = self._committer.commit(drafts)
        except SignatureError as error:
            if self._committer.signature == self.signature:
                raise
            # It is no episode's fault, and so must not be skipped.
            raise UsageError(f"the store's fields changed during the import; run it again ({error})") from error
        self._report.version = self._edit.last_version
        for draft, id_ in zip(drafts, ids):
            if id_ is None:  # Another process has stored it meanwhile.
                self._report.existing += 1
                continue
            self.known.ids[str(draft.key)] = id_
            self._report.episodes += 1
            self._report.steps += draft.length
        return ids
