"""Journals: crash logs of a buffer's ended episodes that wait for a shared commit, and their recovery after a kill.

The first frame describes the store. Each other is a bundle of episodes: a header as JSON, then their rows.
"""

import contextlib
import itertools
import json
import os
import secrets
import time
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import EpisodeStoreError, SignatureError
from episodestore.fields.compare import differences
from episodestore.fields.field import is_mapped
from episodestore.fields.signature import Signature, signature_from_json, signature_to_json
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.bundle import Bundle
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import FORMAT
from episodestore.storage.commit_file import read_commit
from episodestore.storage.draft import Part
from episodestore.storage.eviction import evict
from episodestore.storage.frames import Frame, LogFile, Piece, json_piece, pieces_of, read_frames, rows_of
from episodestore.storage.names import JOURNALS, payload_arrays
from episodestore.storage.runs import Run, run_numbers
from episodestore.storage.transaction import migrate

#: The columns of a bundle that a header holds: those of numbers, and those of text.
_NUMBERS = ("ids", "lengths", "finals", "endings", "origins")
_TEXTS = ("tasks", "attrs")

#: A bundle, and the mask of its episodes that are still to be stored.
Unstored = tuple[Bundle, Array]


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

    def append(self, bundle: Bundle, room: float) -> None:
        """Write a bundle whose parts are a list. `room` is the most steps of its run that the store is to keep."""
        header = {name: getattr(bundle, name).tolist() for name in _NUMBERS}
        header |= {name: getattr(bundle, name) for name in _TEXTS}
        header |= {"room": room, "parts": [(array, len(rows)) for array, rows in bundle.parts]}
        frame: list[Piece] = [json_piece(header)]
        for _, rows in bundle.parts:
            frame += pieces_of(rows)
        if self._file.written.frames:
            self._file.append(frame)
        else:
            self._file.append([json_piece(self._start)], frame)


def not_yet_stored(change: Change, bundles: list[Bundle]) -> list[Unstored]:
    """Bundles are committed in order, so all before the last that the store has any of were, even if since evicted."""
    if not bundles:
        return []
    origins = np.concatenate([bundle.origins for bundle in bundles])
    is_new = ~np.isin(origins, change.base.history[:, table.ORIGIN])
    masks = np.split(is_new, np.cumsum([len(bundle.ids) for bundle in bundles[:-1]], dtype=np.int64))
    first = max((at for at, mask in enumerate(masks) if not mask.all()), default=0)
    return [(bundle, mask) for bundle, mask in zip(bundles[first:], masks[first:]) if mask.any()]


def recover(folder: Folder) -> None:
    """Commit what buffers have journaled, and remove the journals of those that are gone."""
    for path in _journals(folder):
        _recover(folder, path)


def recover_abandoned(folder: Folder) -> None:
    """Do that only for those that are gone, as a reader does.

    What it cannot commit, as on a read-only disk or in a store of format 1, it leaves to `recover`, which says why.
    """
    for path in _journals(folder):
        with contextlib.suppress(OSError, EpisodeStoreError):
            with locks.locked(f"{path}.lock", wait=False) as owner_is_gone:
                pass
            if owner_is_gone and read_commit(folder).format == FORMAT:
                _recover(folder, path)


def _journals(folder: Folder) -> list[str]:
    root = folder.locate(JOURNALS)
    try:
        names = os.listdir(root)
    except OSError:
        return []
    return [os.path.join(root, name) for name in sorted(names) if not name.endswith(".lock")]


def _recover(folder: Folder, path: str) -> None:
    migrate(folder)  # Later, the lock that we hold on the journal would pass for that of a buffer of 1.0.0.
    with changing(folder, Catalog()) as change, locks.locked(f"{path}.lock", wait=False) as owner_is_gone:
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
    unstored = not_yet_stored(change, [_read_bundle(frame, signature) for frame in frames[1:]])
    if not unstored:
        return
    ids = np.concatenate([bundle.ids[wanted] for bundle, wanted in unstored])
    next_id = max(commit.next_id, int(ids.max()) + 1)
    nobody_else_added = start["next_id"] == commit.next_id
    for bundle, wanted in unstored:
        taken = (bundle.ids < max(commit.first_id, start["void"])) | (not nobody_else_added)
        bundle.ids[taken] = next_id + np.arange(taken.sum())
        next_id += int(taken.sum())
        change.add_bundle(bundle, wanted)
    change.arrays.next_id = next_id
    run_number = int(run_numbers(unstored[0][0].origins)[0])
    if run_number >= 0:  # The episodes of version 1.0.0 have no mark.
        added = sum(int(bundle.lengths[wanted].sum()) for bundle, wanted in unstored)
        room = json.loads(bytes(frames[-1][0]))["room"]
        evict(change, Run(run_number), room - added, min(commit.next_id, int(ids.min())))


def _read_bundle(frame: Frame, signature: Signature) -> Bundle:
    pieces = iter(frame)
    header = json.loads(bytes(next(pieces)))
    fields = payload_arrays(signature)
    parts: list[Part] = []
    for array, count in header["parts"]:
        field = fields[array]
        own_pieces = list(itertools.islice(pieces, 1 if is_mapped(field) else count))
        parts.append((array, rows_of(field, own_pieces, count)))
    if "id" in header:  # Version 1.0.0 wrote one episode, with no filler.
        parts += _filler(signature) if header["final"] else ()
        header = _as_columns(header)
    numbers = {name: np.array(header[name], np.int64) for name in _NUMBERS}
    return Bundle(signature=signature, parts=parts, tasks=header["tasks"], attrs=header["attrs"], **numbers)


def _filler(signature: Signature) -> Iterator[Part]:
    for array, field in payload_arrays(signature).items():
        if not field.observation and not field.per_episode:
            yield array, np.zeros((1, *field.shape), field.dtype) if is_mapped(field) else [None]


def _as_columns(header: dict[str, Json]) -> dict[str, Json]:
    return {name if name == "attrs" else f"{name}s": [value] for name, value in header.items()}


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # A journal that stays does no harm: its episodes are recognised.
        files.unlink(path)
        files.unlink(f"{path}.lock")
