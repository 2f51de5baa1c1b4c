"""A writer's open recordings, and the claim on their crash logs."""

import os
import threading
import weakref
from collections.abc import Mapping

from episodestore.errors import StaleSnapshotError, UsageError
from episodestore.fields.clock import without_clock
from episodestore.fields.signature import Signature
from episodestore.io.retry import retried
from episodestore.storage.catalog import Catalog
from episodestore.storage.commit_file import read_commit
from episodestore.storage.draft import Draft
from episodestore.storage.snapshot import ATTEMPTS, Snapshot
from episodestore.storage.transaction import migrate
from episodestore.writing.background import BackgroundCommits
from episodestore.writing.committer import Committer
from episodestore.writing.crash_log import CrashLog, Labels
from episodestore.writing.log_owner import Owner
from episodestore.writing.rates import WriterRate
from episodestore.writing.recording import Recording, abandon

#: The memory that steps waiting for their encoders may take, in all of a writer's recordings.
_QUEUE_BYTES = 96 << 20


class OpenEpisodes:
    """The `EpisodeSink` of a writer's recordings."""

    def __init__(self, committer: Committer, rate: WriterRate) -> None:
        self.path = committer.folder.path
        self.with_rate = rate.labelled
        self.background = BackgroundCommits(committer.folder)
        self.commit_later = self.background.start
        self.wait_for_commits = self.background.wait
        self._committer = committer
        self._keys: dict[Recording, str | None] = {}
        self._signatures: dict[Recording, Signature] = {}
        self._owner: Owner | None = None
        #: The stored keys, for a look that does not wait for the store's lock.
        self._catalog = Catalog()
        self._looking = threading.Lock()

    def __len__(self) -> int:
        return len(self._keys) + len(self.background)

    @property
    def has_steps(self) -> bool:
        """Whether an open episode has steps or readings."""
        return bool(self._signatures)

    def holds(self, key: str) -> bool:
        """Say whether an episode with this key is stored, or has ended and will be."""
        waiting = self.background.keys
        if not waiting:
            return self._committer.holds(key)
        if key in waiting:
            return True
        folder = self._committer.folder

        def look() -> bool:
            return bool(self._catalog.digests(Snapshot(folder, read_commit(folder)), key))

        with self._looking:
            return retried(look, on=StaleSnapshotError, attempts=ATTEMPTS)

    def open(self, place: str, labels: Labels, values: Mapping[str, object]) -> Recording:
        self.background.check()
        key = labels.key
        if key is not None and (self.holds(key) or key in list(self._keys.values())):
            raise UsageError(f"{place} is already stored or open; test `key in writer` first, or delete it")
        migrate(self._committer.folder)  # A refusal is better now than after the take.
        recording = Recording(self, place, labels, values)
        self._committer.read_signature()
        self._keys[recording] = key
        return recording

    def close(self) -> int:
        """Leave every open recording to `repair`, and return the number of steps that wait for it."""
        self.background.wait()
        steps = sum(abandon(recording) for recording in list(self._keys))
        if self._owner:
            self._release()
        return steps

    @property
    def queue_bytes(self) -> int:
        return _QUEUE_BYTES // max(1, len(self._keys))

    def stored_signature(self) -> Signature:
        return self._committer.signature

    def inferred_signature(self) -> Signature:
        return next(iter(list(self._signatures.values())), {})

    def open_log(self, recording: Recording, signature: Signature, labels: Labels) -> CrashLog:
        if self._owner is None or self._owner.pid != os.getpid():
            owner = Owner(self._committer.folder)
            self._release = weakref.finalize(self, owner.release)
            self._owner = owner
        self._signatures[recording] = without_clock(signature)
        return CrashLog(self._owner.new_path(), signature, labels)

    def commit(self, draft: Draft) -> int | None:
        return self._committer.commit([draft])[0]

    def forget_signature(self, recording: Recording) -> None:
        self._signatures.pop(recording, None)

    def forget(self, recording: Recording) -> None:
        self._keys.pop(recording, None)
        self.forget_signature(recording)
