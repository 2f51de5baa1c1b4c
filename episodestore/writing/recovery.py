"""Storing what a crash log holds, once its writer is gone."""

import contextlib
import json
import os

from episodestore.errors import EpisodeStoreError
from episodestore.fields.clock import without_clock
from episodestore.fields.compare import as_stored, differences
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import changing
from episodestore.storage.commit_file import read_commit
from episodestore.storage.draft import Draft, add_portions
from episodestore.writing.committer import make_room, settle_key
from episodestore.writing.crash_log import CrashLog, beside, files_of
from episodestore.writing.log_owner import abandoned, lock_of


def recovered_draft(log: CrashLog, folder: Folder) -> Draft:
    """Return a loaded log's episode: as it ended, or else as far as it got."""
    ending = log.read_ending() or _cut_short(log)
    ending.signature = ending.signature | as_stored(ending.signature, read_commit(folder).signature)
    return log.completed(ending)


def _cut_short(log: CrashLog) -> Draft:
    attrs = json.loads(log.labels.attrs or "{}") | {"recovered": True}
    if log.labels.key is not None:
        attrs["recovered_key"] = log.labels.key  # Under its key, a part would keep the whole from being added later.
    draft = Draft(
        signature=log.signature,
        parts=log.values(),
        length=log.steps,
        task=log.labels.task,
        attrs=json.dumps(attrs, ensure_ascii=False),
    )
    add_portions(draft, log.seen | {name for name, field in log.signature.items() if field.per_episode}, {})
    return draft


def fits(draft: Draft, folder: Folder) -> bool:
    """Say whether the store can take the draft. Its fields may have changed, or values may have been still to come."""
    stored = without_clock(read_commit(folder).signature)
    return not stored or not differences(stored, without_clock(draft.signature))


def store_once(draft: Draft, folder: Folder) -> int | None:
    """Commit a recovered draft, unless that was done before, and return its id."""
    with changing(folder, Catalog()) as change:
        earlier = change.id_from(draft.origin)
        if earlier is not None:
            return earlier
        make_room(change, [draft])
        change.agree(draft.signature)
        return change.add(draft) if settle_key(change, draft) else None


def remove_log(path: str, *, keep_damaged: bool) -> None:
    for file in files_of(path):
        if keep_damaged:
            files.replace(file, f"{file.removesuffix('.damaged')}.damaged")
        else:
            files.unlink(file)
    files.unlink(lock_of(path))


def commit_ended(folder: Folder) -> None:
    """Store the episodes that had ended when their writer was killed. Any that gives trouble is left to `repair`."""
    for path in abandoned(folder):
        if not os.path.exists(beside(path, "end")):
            continue
        with contextlib.suppress(EpisodeStoreError, OSError):
            log = CrashLog.load(path)
            if log is None or log.read_ending() is None:
                continue
            draft = recovered_draft(log, folder)
            if fits(draft, folder) and not log.has_unread:
                store_once(draft, folder)
                remove_log(path, keep_damaged=False)
