"""A writer's open recordings, and the claim on their crash logs."""

import os
import weakref
from collections.abc import Callable, Mapping

from episodestore.errors import UsageError
from episodestore.fields.signature import Signature
from episodestore.storage.draft import Draft
from episodestore.storage.transaction import migrate
from episodestore.writing.committer import Committer
from episodestore.writing.crash_log import CrashLog, Labels, Owner
from episodestore.writing.recording import Recording, abandon

#: The memory that steps waiting for their encoders may take, in all of a writer's recordings.
_QUEUE_BYTES = 128 << 20


class OpenEpisodes:
    """The `EpisodeSink` of a writer's recordings. `commit` is the writer's way to store one that has ended."""

    def __init__(self, committer: Committer, commit: Callable[[Draft], int | None]) -> None:
        self.path = committer.folder.path
        self.commit = commit
        self._committer = committer
        self._keys: dict[Recording, str | None] = {}
        self._signatures: dict[Recording, Signature] = {}
        self._owner: Owner | None = None

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def has_steps(self) -> bool:
        return any(len(recording) for recording in list(self._keys))

    def open(self, place: str, labels: Labels, values: Mapping[str, object]) -> Recording:
        key = labels.key
        if key is not None and (self._committer.holds(key) or key in list(self._keys.values())):
            raise UsageError(f"{place} is already stored or open; test `key in writer` first, or delete it")
        migrate(self._committer.folder)  # A refusal is better now than after the take.
        recording = Recording(self, place, labels, values)
        self._committer.read_signature()
        self._keys[recording] = key
        return recording

    def close(self) -> int:
        """Leave every open recording to `repair`, and return the number of steps that wait for it."""
        steps = sum(abandon(recording) for recording in list(self._keys))
        if self._owner:
            self._release()
        return steps

    @property
    def queue_bytes(self) -> int:
        return _QUEUE_BYTES // max(1, len(self))

    def stored_signature(self) -> Signature:
        return self._committer.signature

    def inferred_signature(self) -> Signature:
        return next(iter(list(self._signatures.values())), {})

    def open_log(self, recording: Recording, signature: Signature, labels: Labels) -> CrashLog:
        if self._owner is None or self._owner.pid != os.getpid():
            owner = Owner(self._committer.folder)
            self._release = weakref.finalize(self, owner.release)
            self._owner = owner
        self._signatures[recording] = signature
        return CrashLog(self._owner.new_path(), signature, labels)

    def forget(self, recording: Recording) -> None:
        self._keys.pop(recording, None)
        self._signatures.pop(recording, None)
