"""Journals: crash logs of a buffer's ended episodes that wait for a shared commit, and their recovery after a kill.

The first frame describes the store. Each other is an episode: a header as JSON, then its rows.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import secrets
import time

import numpy as np

from episodestore.edits.evict import evict
from episodestore.errors import SignatureError
from episodestore.fields.compare import differences
from episodestore.fields.field import is_mapped
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.draft import Draft, Part
from episodestore.storage.names import JOURNALS, payload_arrays
from episodestore.storage.runs import Run, run_numbers
from episodestore.storage.transaction import migrate
from episodestore.writing.committer import Committer
from episodestore.writing.frames import Frame, LogFile, Piece, json_piece, pieces_of, read_frames, rows_of

#: The attributes of a draft that an episode's header holds.
_LABELS = ("length", "final", "ending", "task", "attrs", "origin")


@dataclasses.dataclass
class Ended:
    """An episode that has ended, and the id that it is to be stored under."""

    id: int
    draft: Draft


class Journal:
    """A new journal, which is locked until the stack closes, and then removed.

    `next_id` is the store's as last seen. Ids below `taken_below` may have gone to another writer.
    """

    def __init__(
        self, folder: Folder, until: contextlib.ExitStack, signature: Signature, *, next_id: int, taken_below: int
    ) -> None:
        files.make_folder(folder.locate(JOURNALS))
        path = folder.locate(f"{JOURNALS}/{time.time_ns()}-{secrets.token_hex(4)}")
        until.callback(_remove, path)
        until.enter_context(locks.locked(f"{path}.lock"))
        self._file = LogFile(path)
        self._start = {"signature": signature_to_json(signature), "next_id": next_id, "void": taken_below}

    def append(self, episode: Ended, room: float) -> None:
        """Write an episode whose parts are a list. `room` is the most steps of its run that the store is to keep."""
        draft = episode.draft
        header = {name: getattr(draft, name) for name in _LABELS}
        header |= {"id": episode.id, "room": room, "parts": [(array, len(rows)) for array, rows in draft.parts]}
        frame: list[Piece] = [json_piece(header)]
        for _, rows in draft.parts:
            frame += pieces_of(rows)
        if self._file.written.frames:
            self._file.append(frame)
        else:
            self._file.append([json_piece(self._start)], frame)


def not_yet_stored(change: Change, episodes: list[Ended]) -> list[Ended]:
    """Episodes are committed in order, so all up to the last one in the store were, even if since evicted."""
    stored = np.isin([episode.draft.origin for episode in episodes], change.base.history[:, table.ORIGIN])
    return episodes[np.flatnonzero(stored).max(initial=-1) + 1 :]


def recover(folder: Folder) -> None:
    """Commit what buffers have journaled, and remove the journals of those that are gone."""
    root = folder.locate(JOURNALS)
    names = sorted(os.listdir(root)) if os.path.isdir(root) else []
    committer = Committer(folder, prepare=False)
    for name in names:
        if name.endswith(".lock"):
            continue
        path = os.path.join(root, name)
        migrate(folder)  # Later, the lock that we hold on the journal would pass for that of a buffer of 1.0.0.
        with committer.changing() as change, locks.locked(f"{path}.lock", wait=False) as owner_is_gone:
            _store_journal(change, path)
        if owner_is_gone:
            _remove(path)


def _store_journal(change: Change, path: str) -> None:
    frames: list[Frame] = []
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        frames = list(read_frames(file))
    if not frames:
        return
    start = json.loads(bytes(frames[0][0]))
    commit = change.base.commit
    signature = signature_from_json(start["signature"])
    found = differences(change.base.signature, signature)
    if found:
        raise SignatureError(
            f"{path} holds episodes from before the store's fields were changed ({found[0]}); undo that change, "
            "or delete the file to give them up"
        )
    episodes = not_yet_stored(change, [_read_episode(frame, signature) for frame in frames[1:]])
    if not episodes:
        return
    ids = [episode.id for episode in episodes]
    change.arrays.next_id = max(commit.next_id, max(ids) + 1)
    nobody_else_added = start["next_id"] == commit.next_id
    for episode in episodes:
        id_is_free = nobody_else_added and episode.id >= max(commit.first_id, start["void"])
        change.add(episode.draft, episode.id if id_is_free else None)
    run_number = int(run_numbers(np.array(episodes[0].draft.origin)))
    if run_number >= 0:  # The episodes of version 1.0.0 have no mark.
        room = json.loads(bytes(frames[-1][0]))["room"] - sum(episode.draft.length for episode in episodes)
        evict(change, Run(run_number), room, min(commit.next_id, *ids))


def _read_episode(frame: Frame, signature: Signature) -> Ended:
    pieces = iter(frame)
    header = json.loads(bytes(next(pieces)))
    fields = payload_arrays(signature)
    parts: list[Part] = []
    for array, count in header["parts"]:
        field = fields[array]
        own_pieces = list(itertools.islice(pieces, 1 if is_mapped(field) else count))
        parts.append((array, rows_of(field, own_pieces, count)))
    labels = {name: header[name] for name in _LABELS}
    return Ended(id=header["id"], draft=Draft(signature=signature, parts=parts, **labels))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # A journal that stays does no harm: its episodes are recognised.
        files.unlink(path)
        files.unlink(f"{path}.lock")
