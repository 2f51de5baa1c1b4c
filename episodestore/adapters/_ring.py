"""What the RoboBase and YARR buffers share: recording episodes, a capacity, and copies in DataLoader workers.

The process that adds episodes lists them in a ledger file, which the copies follow. That is why this is not an
`es.ReplayBuffer`, which has one folder and draws only in its own process.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from episodestore.adapters._view import View
from episodestore.adapters.tensors import on_host
from episodestore.arguments import whole_number
from episodestore.edits.own_episodes import OwnEpisodes
from episodestore.errors import NotFoundError, SignatureError, StaleSnapshotError, UsageError
from episodestore.fields.compare import differences
from episodestore.fields.field import Field, row_bytes
from episodestore.fields.signature import Signature, resolve
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.io.scratch import Scratch
from episodestore.sampling.limits import check_batch
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.storage.commit import read_commit
from episodestore.storage.conform import check_names
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from episodestore.wording import listing
from episodestore.writing.recording import Recording
from episodestore.writing.writer import Writer

T = TypeVar("T")


def fields_of(elements: Iterable[tuple[str, Field]], computed: Iterable[str]) -> Signature:
    """Return a buffer's signature, whose names must differ from each other and from the `computed` batch keys."""
    fields, taken = {}, set(computed)
    for name, field in elements:
        names = {name, f"{name}_tp1"} if field.observation else {name}
        if names & taken:
            raise SignatureError(f"the name {listing(names & taken)} is taken in this buffer's batches; rename it")
        fields[name], taken = field, taken | names
    if fields["reward"].dtype != np.float32:
        raise UsageError(f"returns are float32, so reward_dtype must be too; got {fields['reward'].dtype}")
    return resolve(fields)


class Ring:
    """Each episode takes `gap` indices beyond its steps. The `options` are those of `Transitions`.

    With `prune`, an episode that was added here is deleted from its store when it leaves the ring. A path of None
    is a temporary store.
    """

    def __init__(self, fields: Signature, capacity: int, gap: int, prune: bool, **options: Any) -> None:
        options["fields"] = list(fields)
        TransitionSpec(fields, **options)
        self.fields, self.capacity = fields, whole_number(capacity, "replay_capacity", 1 + gap)
        self.scratch, self._gap, self._prune, self._owner = Scratch(), gap, prune, os.getpid()
        self._ledger, self._view = os.path.join(self.scratch.path, "ledger"), View(self.capacity, options)
        files.put(self._ledger, b"")
        self._writers: dict[str, Writer] = {}
        #: By task: the open episode's folder, its recording, and the flags of its last step.
        self._open: dict[str, tuple[str, Recording, tuple[bool, bool]]] = {}
        #: By folder: the id that its next episode gets unless someone else writes there, and the ids added here.
        self._next_ids: dict[str, int] = {}
        self._added: dict[str, OwnEpisodes] = {}
        self._closed = False

    def __getstate__(self) -> dict[str, Any]:
        view = dataclasses.replace(self._view, opened={})
        return vars(self) | {"_view": view, "_writers": {}, "_open": {}, "_added": {}, "_owner": 0}

    @property
    def count(self) -> int:
        """How many indices have been given out, with those that open episodes will take."""
        return self.view().end + sum(len(recording) for _, recording, _ in list(self._open.values()))

    def view(self) -> View:
        view = self._view
        with files.explained(f"read {self._ledger}", "a copy works only while the buffer that it is from exists"):
            if os.path.getsize(self._ledger) > view.size:
                with open(self._ledger, "rb") as file:
                    file.seek(view.size)
                    lines = file.read()
                if whole := lines[: lines.rfind(b"\n") + 1]:
                    view = self._view = view.extended(whole, self._gap)
        return view

    def read(self, work: Callable[[View], T]) -> T:
        """Call `work` on the current view, and again if an eviction or a compaction gets in its way."""
        failed_at = None
        while True:
            self._check_open()
            view = self.view()
            try:
                return work(view)
            except (StaleSnapshotError, NotFoundError):
                if self.view().size == failed_at:
                    raise
                failed_at = view.size
                view.opened.clear()

    def check_batch(self, count: int, frames: int, steps: int) -> int:
        """Return the batch size, unless samples of this many observations and other rows would exhaust memory."""
        rows = ((frames if field.observation else steps) * (row_bytes(field) + 8) for field in self.fields.values())
        count = whole_number(count, "batch_size", 1)
        check_batch(count, sum(rows), "batch_size")
        return count

    def adopt(self, store: Store, task: str) -> None:
        """Put those of a store's episodes into the ring that it does not have."""
        self._check_owner()
        if found := differences(store.signature, self.fields):
            raise SignatureError(f"{store.path} was filled with other elements: {found[0]}; use another folder")
        if not store.episodes["has_final"].all():
            wrong = listing(store._ids[~store.episodes["has_final"]].tolist())
            raise SignatureError(f"{store.path}: the episodes {wrong} have no final observation; trim or delete them")
        view = self.view()
        if store.path in view.paths:
            known = view.episodes["id"][view.episodes["source"] == view.paths.index(store.path)]
            store = store.filter(~np.isin(store._ids, known))
        self._next_ids[store.path] = store._snapshot.commit.next_id
        self._enter([store.path, task, episode.id, len(episode), episode.terminated] for episode in store)

    def writer(self, folder: Any) -> Writer:
        """Return the writer of a folder, which becomes a store if it is missing or empty."""
        if (path := self._path(folder)) not in self._writers:
            shard_steps = max(16, self.capacity // 8) if self._prune else None
            self._writers[path] = Writer(path, self.fields, shard_steps=shard_steps)
        return self._writers[path]

    def add(self, folder: Any, task: str, step: Mapping[str, Any], cut: str) -> None:
        """Add a step to the task's open episode. `cut` names the field that flags a truncation."""
        self._check_owner()
        if task not in self._open:
            writer = self.writer(folder)
            self._check_alone(writer.path)
            self._open[task] = writer.path, writer.episode(task=task), (False, False)
        path, recording, flags = self._opened(folder, task)
        if any(flags):
            raise UsageError("the last step ended its episode; call add_final with the observation after it first")
        if len(recording) + self._gap >= self.capacity:
            raise UsageError(f"this episode is longer than replay_capacity={self.capacity:,}; raise that")
        recording.add(on_host(step))
        self._open[task] = path, recording, (bool(step["terminal"]), bool(step[cut]))

    def flags(self, task: str) -> tuple[bool, bool]:
        """Say whether the last step of the task's open episode was terminal, and whether it was cut."""
        self._check_owner()
        if task not in self._open or not len(self._open[task][1]):
            raise UsageError("add_final ends an episode, and none is open; call add first")
        return self._open[task][2]

    def end(self, folder: Any, task: str, final: Mapping[str, Any]) -> None:
        """Commit the task's open episode. After an error it is still open."""
        terminated, truncated = self.flags(task)
        path, recording, _ = self._opened(folder, task)
        check_names(final, [name for name, f in self.fields.items() if f.observation], self.fields, "add_final")
        self._check_alone(path)
        length = len(recording)
        before = self.view().episodes["id"]
        id_ = recording.end(final=on_host(final), terminated=terminated, truncated=truncated)
        assert id_ is not None
        del self._open[task]
        self._next_ids[path] = id_ + 1
        self._added.setdefault(path, OwnEpisodes(path)).ids.add(id_)
        # The ledger comes first, so a worker that misses an evicted episode finds out why.
        self._enter([[path, task, id_, length, terminated]])
        if self._prune:
            left = len(before) + 1 - len(self.view())
            self._added[path].delete(before[:left].tolist())

    def shutdown(self, purge: bool) -> None:
        """With `purge`, delete the episodes that were added here. Without, the open ones are left to `repair`."""
        if self._closed:
            return
        self._check_owner()
        for path, recording, _ in self._open.values():
            if purge or path == self._path(None):
                recording.discard()
        self._open.clear()
        for path, writer in self._writers.items():
            if purge and path in self._added:
                self._added[path].delete(self._added[path].ids)
                writer.compact()
            writer.close()
        self._closed = True

    def _path(self, folder: Any) -> str:
        return Folder(os.path.join(self.scratch.path, "store") if folder is None else folder).path

    def _opened(self, folder: Any, task: str) -> tuple[str, Recording, tuple[bool, bool]]:
        if (path := self._open[task][0]) != self._path(folder):
            raise UsageError(f"the open episode of {task!r} is in {path}, not in {folder}; end it there first")
        return self._open[task]

    def _enter(self, entries: Iterable[list[Any]]) -> None:
        lines = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
        with files.explained(f"write to {self._ledger}", "the episodes are stored; open the buffer again"):
            files.write(self._ledger, [(self.view().size, lines)])

    def _check_alone(self, path: str) -> None:
        if path not in self._next_ids and not len(store := Store(Snapshot.latest(Folder(path)))):
            self._next_ids[path] = store._snapshot.commit.next_id
        if read_commit(Folder(path)).next_id != self._next_ids.get(path):
            raise UsageError(
                f"{path} has episodes that this buffer has not read: give each buffer its own folder "
                "(or, with YARR, call recover_from_disk first)"
            )

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("this buffer was shut down; make another")

    def _check_owner(self) -> None:
        self._check_open()
        if self._owner != os.getpid():
            raise UsageError("a copy of a buffer, such as a worker's, can only draw; add to the buffer itself")
