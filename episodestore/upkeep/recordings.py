"""Bringing back, or dropping, the steps of recordings that never ended."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator
from typing import Literal

from episodestore.fields.compare import as_stored, differences
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import changing
from episodestore.storage.commit_file import read_commit
from episodestore.storage.creation import create_or_open
from episodestore.storage.draft import Draft
from episodestore.storage.names import RECOVERED
from episodestore.writing.crash_log import CrashLog, abandoned, lock_of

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
            if has_unread and action == "recover":
                files.replace(path, f"{path}.damaged")
            else:
                files.unlink(path)
            files.unlink(lock_of(path))


def _recover(folder: Folder, log: CrashLog) -> Recovered:
    stored = read_commit(folder).signature
    attrs = json.loads(log.labels.attrs or "{}") | {"recovered": True}
    if log.labels.key is not None:
        attrs["recovered_key"] = log.labels.key  # Under its key, a part would keep the whole from being added later.
    draft = Draft(
        signature=log.signature | as_stored(log.signature, stored),
        parts=itertools.chain(log.parts(), log.values()),
        length=log.steps,
        task=log.labels.task,
        attrs=json.dumps(attrs, ensure_ascii=False),
        origin=log.origin,
    )
    if stored and differences(stored, draft.signature):
        # The fields have changed since, or per-episode values were still to come. Neither is made up.
        folder = Folder(folder.locate(f"{RECOVERED}/{log.origin:x}"))
        create_or_open(folder)
    with changing(folder, Catalog()) as change:
        earlier = change.id_from(log.origin)
        id_ = change.add(draft) if earlier is None else earlier
    return Recovered(steps=log.steps, task=draft.task, id=id_, store=folder.path)
