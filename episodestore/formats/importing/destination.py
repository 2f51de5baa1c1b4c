"""The store that an import writes to.

A commit locks out every other writer, such as a recorder. So an episode is read and encoded first, and its commit
only copies the finished rows.
"""

import dataclasses
from pathlib import Path

from episodestore.aliases import Attrs
from episodestore.edits.copying import copies
from episodestore.edits.widening import widen
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import CLOCK, with_clock, without_clock
from episodestore.fields.rates import rate_of
from episodestore.fields.signature import Signature
from episodestore.formats.importing.known import Known
from episodestore.formats.importing.past import Past
from episodestore.formats.importing.staging import staged
from episodestore.formats.report import Report
from episodestore.io.folder import Folder
from episodestore.opening import open as open_store
from episodestore.storage.draft import Draft
from episodestore.storage.versions import Edit
from episodestore.store.store import Store, selection_of
from episodestore.wording import listing
from episodestore.writing.committer import Committer, Group, settle_key
from episodestore.writing.rates import WriterRate
from episodestore.writing.writer import Writer

#: An episode up to this size waits in memory, and shares a commit with others until they are this large together.
_HELD_BYTES = 16 << 20


class Destination:
    """A store that may not exist yet. It counts in `report` what it commits.

    A draft may have wider fields than the store. They come in the commit that brings its rows, so an episode that
    cannot be read leaves the fields as they were.

    Attributes:
        signature: Empty until the store has fields.
        rate: The store's, or else that of its first episode that has one.
        store: The episodes that were there at `connect` or `refresh`.
        past: What those were before they were edited.
    """

    store: Store
    past: Past
    _committer: Committer

    def __init__(self, path: Path, report: Report, *, is_part: bool) -> None:
        self.path = path
        self._is_part = is_part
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
        self.look()

    def look(self) -> None:
        """Take in the store's fields, attrs and keys."""
        self.refresh()
        self.signature = self.store.signature
        self.attrs = self.store.attrs
        own_rates = (rate_of(episode.attrs) for episode in self.store)
        self.rate = rate_of(self.attrs) or next(filter(None, own_rates), None)
        self.known.learn(self.store)

    def refresh(self) -> None:
        self.store = open_store(self.path)
        self.past = Past(self.store)

    def add(self, draft: Draft, size: int) -> None:
        """Read a draft's parts, and commit it now or with later ones. If reading fails, no other draft is lost."""
        if size <= _HELD_BYTES and without_clock(draft.signature) == self.signature:
            draft.parts = list(draft.parts)
            self._group.add(draft)
            return
        self.flush()
        with staged(draft.parts, self.path) as parts:
            self._commit([dataclasses.replace(draft, parts=parts)])

    def append(self, part: Store, signature: Signature) -> None:
        """Commit a worker's episodes under these fields, as if they had been read here."""
        self.flush()
        episodes = selection_of(part)
        if CLOCK in episodes.snapshot.signature:
            signature = with_clock(signature)
        drafts = [dataclasses.replace(draft, if_stored="skip") for draft in copies(episodes, signature)]
        for draft in drafts:
            self.known.add(str(draft.key), origin=None)
        self._commit(drafts)

    def flush(self) -> None:
        """Commit the episodes that wait for others."""
        self._group.flush()

    def _commit(self, drafts: list[Draft]) -> list[int | None]:
        is_wider = drafts and without_clock(drafts[0].signature) != self.signature
        try:
            ids = self._commit_wider(drafts) if is_wider else self._committer.commit(drafts)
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

    def _commit_wider(self, drafts: list[Draft]) -> list[int | None]:
        """Give the store the drafts' fields, and add them. What another writer has changed meanwhile stays."""
        wanted = drafts[0].signature
        with self._committer.changing() as change:
            stored = change.base.signature
            unchanged = [name for name in wanted if stored.get(name) == self.signature.get(name)]
            widen(change, stored | {name: wanted[name] for name in unchanged})
            ids = [change.add(draft) if settle_key(change, draft) else None for draft in drafts]
        if not self._is_part:
            self._note_widening(without_clock(wanted))
        self.signature = self._committer.signature
        return ids

    def _note_widening(self, wanted: Signature) -> None:
        changed = [name for name, field in wanted.items() if field != self.signature.get(name)]
        added = [name for name in changed if name not in self.signature]
        by_entry = [name for name in changed if name not in added and wanted[name].optional == "entries"]
        loosened = [name for name in changed if name not in (*added, *by_entry)]
        for names, text in (
            (added, "to fields that may be missing, since the earlier episodes lack them"),
            (loosened, "to optional fields, since some episodes lack them"),
            (by_entry, "to optional entries, since some steps lack those; its mask says which"),
        ):
            if names:
                self._report.notes["converted", f"{listing(names)} {text}"] += 1
