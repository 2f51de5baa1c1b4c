"""The page's edits. Each is one commit, by the code behind the `Writer` method of its name.

An edit names the store and the version that the page showed. That is checked under the store's lock, so nothing can
come between the check and the commit. The lock is held for one edit at a time, and a recorder is not kept waiting.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.edits import episodes as episode_edits
from episodestore.edits import tags
from episodestore.edits.applying import Effect, apply_fixes, preview_fixes
from episodestore.edits.fixes import Fix
from episodestore.edits.restore import restore
from episodestore.edits.segments import Annotation, annotate
from episodestore.edits.split import split_episodes
from episodestore.edits.undo.reversal import undo
from episodestore.errors import NotFoundError, UsageError
from episodestore.inspect.attributes import typed_value
from episodestore.inspect.doctor.cutting import trim_losses
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.storage import held_back, table
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.history import History
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.viewer.arguments import Body
from episodestore.viewer.reads import Reads, identity_of
from episodestore.wording import episodes_named

#: An episode is as the page showed it if its records agree in these.
_SHOWN_COLUMNS = [table.ID, table.LENGTH, table.FINAL, table.ENDING, table.TASK, table.ATTRS, table.DIGEST]


class ChangedError(UsageError):
    """The edit was made against something that has changed since."""


class ReadOnlyError(UsageError):
    """This viewer makes no edits."""


class Edits:
    """Takes POSTs from many threads at once."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._catalog = Catalog()
        self._lock = threading.Lock()

    def answer(self, path: str, body: Body) -> Json:
        """Make an edit. Return its `summary`, and the `version` that undo takes, which is None if it made none."""
        if self._reads.read_only:
            raise ReadOnlyError(f"this viewer only reads: {self._reads.read_only}")
        if path == "/api/preview":
            return _preview(Snapshot.latest(self._reads.folder), body)
        edit = _EDITS.get(path.removeprefix("/api/"))
        if edit is None:
            raise NotFoundError(f"the viewer has no edit {path!r:.60}")
        with self._changing(body.required("store", str)) as change:
            edit(change, body)
        made = change.arrays.edit
        return {"summary": made.summary if made else "", "version": made.last_version if made else None}

    @contextlib.contextmanager
    def _changing(self, identity: str) -> Iterator[Change]:
        folder = self._reads.folder
        held_back.commit(folder)
        with self._lock, changing(folder, self._catalog) as change:
            if identity != identity_of(change.base):
                raise ChangedError("the page showed another store")
            yield change


def _unchanged_ids(change: Change, body: Body) -> list[int]:
    """Return the edit's ids, or raise if one of those episodes is no longer as it was in the version shown."""
    ids = body.ids()
    seen = _shown(change, body)
    was = seen.records[seen.positions_of(ids)]
    now = change.base.records
    is_same = np.zeros(len(ids), bool)
    if len(now):
        counterparts = now.take(now[:, table.ID].searchsorted(ids), axis=0, mode="clip")
        is_same = (counterparts[:, _SHOWN_COLUMNS] == was[:, _SHOWN_COLUMNS]).all(axis=1)
    if not is_same.all():
        raise ChangedError(f"{episodes_named(ids[~is_same].tolist())} changed in the meantime")
    return list(ids.tolist())


def _shown(change: Change, body: Body) -> Selection:
    history = History(change.base)
    version = body.required("version", int)
    if version not in history:
        raise ChangedError(f"the store has changed in the meantime, and does not have version {version}")
    return history.selection(version)


def _relabel(change: Change, body: Body) -> None:
    """Attrs come as they were typed, since JavaScript would round large integers. Null removes one."""
    typed = body.optional("attrs", dict)
    attrs = None
    if typed:
        texts = Body(typed)
        attrs = {name: _value(texts.optional(name, str)) for name in typed}
    task = body.optional("task", str)
    episode_edits.relabel(change, _unchanged_ids(change, body), task, attrs, body.optional("ending", str))


def _value(typed: str | None) -> Json:
    return None if typed is None else typed_value(typed)


def _delete(change: Change, body: Body) -> None:
    episode_edits.delete(change, _unchanged_ids(change, body))


def _trim(change: Change, body: Body) -> None:
    episode_edits.trim(change, _unchanged_ids(change, body), body.optional("start", int), body.optional("stop", int))


def _split(change: Change, body: Body) -> None:
    split_episodes(change, _unchanged_ids(change, body), body.required("at", int))


def _annotate(change: Change, body: Body) -> None:
    name = body.required("name", str)
    start = body.optional("start", int)
    stop = body.optional("stop", int)
    label = body.optional("label", str)
    ids = _unchanged_ids(change, body)
    annotate(change, [Annotation(id=id_, name=name, start=start, stop=stop, label=label) for id_ in ids])


def _fixes(body: Body) -> list[Fix]:
    return [Fix.from_json(content) for content in body.required("fixes", list)]


def _preview(snapshot: Snapshot, body: Body) -> dict[str, Json]:
    """Return what fixes would change, with the `length` that each trimmed episode has now, and its `losses`."""
    effect = preview_fixes(snapshot, _fixes(body))
    return dataclasses.asdict(effect) | {"kept": list(_trims(snapshot, effect))}


def _trims(snapshot: Snapshot, effect: Effect) -> Iterator[Json]:
    if not effect.kept:
        return
    everything = Selection(snapshot)
    trimmed = everything.subset(everything.positions_of(np.array(sorted(effect.kept), np.int64)))
    given = DoctorInput(trimmed)
    relabelled = set(effect.relabelled)
    for position in range(len(trimmed)):
        record = trimmed.record(position)
        start, stop = effect.kept[record.id]
        losses = trim_losses(given, record, range(start, stop), keeps_ending=record.id not in relabelled)
        yield {"id": record.id, "start": start, "stop": stop, "length": record.length, "losses": losses}


def _apply(change: Change, body: Body) -> None:
    apply_fixes(change, _fixes(body))


def _undo(change: Change, body: Body) -> None:
    undo(change, body.required("version", int))


def _restore(change: Change, body: Body) -> None:
    """It takes back all that came after the version, so the page must have listed all of that."""
    if body.required("newest", int) != change.base.commit.version:
        raise ChangedError("the store has got newer versions in the meantime")
    restore(change, body.required("version", int))


def _tag(change: Change, body: Body) -> None:
    """Name the listed episodes as the page showed them, whatever has been written since."""
    episodes = _shown(change, body)
    positions: Array = episodes.positions_of(body.ids())
    if len(positions) < len(episodes):
        episodes = episodes.subset(positions)
    tags.tag(change.arrays, body.required("name", str), episodes)


def _untag(change: Change, body: Body) -> None:
    tags.untag(change.arrays, body.required("name", str))


_EDITS: dict[str, Callable[[Change, Body], None]] = {
    "relabel": _relabel,
    "delete": _delete,
    "trim": _trim,
    "split": _split,
    "annotate": _annotate,
    "apply": _apply,
    "undo": _undo,
    "restore": _restore,
    "tag": _tag,
    "untag": _untag,
}
