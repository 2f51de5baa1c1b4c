"""Bringing back, or dropping, the steps of recordings that never ended."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Literal

from episodestore.io.folder import Folder
from episodestore.storage.creation import create_or_open
from episodestore.storage.names import RECOVERED
from episodestore.writing.crash_log import CrashLog
from episodestore.writing.log_owner import abandoned
from episodestore.writing.recovery import fits, recovered_draft, remove_log, store_once

#: A file of more than this, with no whole header, was damaged rather than torn.
_TORN_HEADER_BYTES = 4096


@dataclasses.dataclass(frozen=True)
class Recovered:
    """A recording that was never committed. `id` and `store` say where it went; None if it was not stored."""

    steps: int
    task: str
    id: int | None = None
    store: str | None = None


def unfinished(folder: Folder, origins: set[int], action: Literal["recover", "discard", "list"]) -> Iterator[Recovered]:
    """Deal with each abandoned crash log, and yield those that held steps. `origins` are those that are stored."""
    for path in abandoned(folder):
        with contextlib.suppress(FileNotFoundError):  # Another repair has taken it.
            log = CrashLog.load(path)
            if log and log.steps and log.origin not in origins:
                yield _recover(folder, log) if action == "recover" else Recovered(log.steps, log.labels.task)
            if action == "list":
                continue
            has_unread = log.has_unread if log else os.path.getsize(path) > _TORN_HEADER_BYTES
            remove_log(path, keep_damaged=has_unread and action == "recover")


def _recover(folder: Folder, log: CrashLog) -> Recovered:
    draft = recovered_draft(log, folder)
    if not fits(draft, folder):  # Nothing is made up for it: it gets a store of its own.
        folder = Folder(folder.locate(f"{RECOVERED}/{log.origin:x}"))
        create_or_open(folder)
    return Recovered(steps=log.steps, task=draft.task, id=store_once(draft, folder), store=folder.path)
