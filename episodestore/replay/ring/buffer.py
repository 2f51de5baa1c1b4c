"""Recording episodes into a ring, and the ledger file by which its copies in other processes follow."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from episodestore.aliases import PathLike
from episodestore.arguments import whole_number
from episodestore.edits.own_episodes import OwnEpisodes
from episodestore.errors import NotFoundError, SignatureError, StaleSnapshotError, UsageError
from episodestore.fields.compare import differences
from episodestore.fields.field import Field, row_bytes
from episodestore.fields.signature import Signature, resolve
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.io.scratch import Scratch
from episodestore.replay.handle import shard_steps_for
from episodestore.replay.ring.view import LedgerLine, RingView
from episodestore.sampling.limits import check_batch
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.storage.commit_file import read_commit
from episodestore.storage.conform import Given, check_names
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store, selection_of
from episodestore.wording import listing
from episodestore.writing.recording import Recording
from episodestore.writing.writer import Writer

T = TypeVar("T")


def ring_signature(elements: Iterable[tuple[str, Field]], computed: Iterable[str]) -> Signature:
    """Return a buffer's signature, whose names must differ from each other and from the `computed` batch keys."""
    fields = {}
    taken = set(computed)
    for name, field in elements:
        keys = {name, f"{name}_tp1"} if field.observation else {name}
        if keys & taken:
            raise SignatureError(f"the name {listing(keys & taken)} is taken in this buffer's batches; rename it")
        fields[name] = field
        taken |= keys
    if fields["reward"].dtype != np.float32:
        raise UsageError(f"returns are float32, so reward_dtype must be too; got {fields['reward'].dtype}")
    return resolve(fields)


@dataclasses.dataclass
class OpenEpisode:
    path: str
    recording: Recording
    #: The flags of its last step.
    terminated: bool = False
    truncated: bool = False

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated


class Ring:
    """Has one open episode for each task. A folder of None is a temporary store.

    Each episode takes `gap` indices beyond its steps. A step has the field "terminal", and `truncated_field`.
    With `prune`, an episode that was added here is deleted from its store when it leaves the ring.
    """

    def __init__(self, spec: TransitionSpec, capacity: int, *, gap: int, prune: bool, truncated_field: str) -> None:
        self.spec = spec
        self.fields = spec.signature
        self.capacity = whole_number(capacity, "replay_capacity", 1 + gap)
        self.scratch = Scratch()
        self._prune = prune
        self._truncated_field = truncated_field
        self._owner_pid = os.getpid()
        self._closed = False
        self._ledger = os.path.join(self.scratch.path, "ledger")
        files.put(self._ledger, b"")
        self._view = RingView(self.capacity, gap)
        #: By task.
        self._open: dict[str, OpenEpisode] = {}
        #: These three are by folder. Its next episode gets the next id, unless someone else writes there.
        self._writers: dict[str, Writer] = {}
        self._next_ids: dict[str, int] = {}
        self._added: dict[str, OwnEpisodes] = {}

    def __getstate__(self) -> dict[str, object]:
        """A copy can only draw."""
        view = dataclasses.replace(self._view, opened={}, outdated={})
        return vars(self) | {"_view": view, "_writers": {}, "_open": {}, "_added": {}, "_owner_pid": 0}

    @property
    def count(self) -> int:
        """How many indices have been given out, with those that open episodes will take."""
        return self.view().end + sum(len(episode.recording) for episode in list(self._open.values()))

    def view(self) -> RingView:
        """Return the ring as the ledger has it now."""
        view = self._view
        with files.explained(f"read {self._ledger}", "a copy works only while the buffer that it is from exists"):
            if os.path.getsize(self._ledger) <= view.ledger_bytes:
                return view
            with open(self._ledger, "rb") as file:
                file.seek(view.ledger_bytes)
                unread = file.read()
        whole_lines = unread[: unread.rfind(b"\n") + 1]
        if whole_lines:
            lines = [LedgerLine(*json.loads(line)) for line in whole_lines.splitlines()]
            view = self._view = view.extended(lines, view.ledger_bytes + len(whole_lines))
        return view

    def read(self, work: Callable[[RingView], T]) -> T:
        """Call `work` on the current view, and again if an eviction or a compaction gets in its way."""
        failed_at = None
        while True:
            self._check_open()
            view = self.view()
            try:
                return work(view)
            except (StaleSnapshotError, NotFoundError):
                if self.view().ledger_bytes == failed_at:
                    raise
                failed_at = view.ledger_bytes
                view.opened.clear()

    def checked_size(self, batch_size: int, *, frames: int, steps: int) -> int:
        """Return the batch size, unless samples of this many observations and other rows would exhaust memory."""
        count = whole_number(batch_size, "batch_size", 1)
        sizes = [(frames if field.observation else steps) * (row_bytes(field) + 8) for field in self.fields.values()]
        check_batch(count, sum(sizes), "batch_size")
        return count

    def adopt(self, store: Store, task: str) -> None:
        """Put those of a store's episodes into the ring that it does not have."""
        self._check_owner()
        found = differences(store.signature, self.fields)
        if found:
            raise SignatureError(f"{store.path} was filled with other elements: {found[0]}; use another folder")
        ids = store.episodes["id"]
        without_final = ids[~store.episodes["has_final"]].tolist()
        if without_final:
            raise SignatureError(
                f"{store.path}: the episodes {listing(without_final)} have no final observation; trim or delete them"
            )
        view = self.view()
        if store.path in view.paths:
            known = view.episodes["id"][view.episodes["source"] == view.paths.index(store.path)]
            store = store.filter(~np.isin(ids, known))
        self._next_ids[store.path] = selection_of(store).snapshot.commit.next_id
        self._enter(
            LedgerLine(path=store.path, task=task, id=episode.id, length=len(episode), terminated=episode.terminated)
            for episode in store
        )

    def writer(self, folder: PathLike | None) -> Writer:
        """Return the writer of a folder, which becomes a store if it is missing or empty."""
        path = self._path_of(folder)
        if path not in self._writers:
            shard_steps = shard_steps_for(self.capacity if self._prune else None)
            self._writers[path] = Writer(path, self.fields, shard_steps=shard_steps)
        return self._writers[path]

    def add(self, folder: PathLike | None, task: str, step: Mapping[str, Given]) -> None:
        """Add a step to the task's open episode, or begin one."""
        self._check_owner()
        if task not in self._open:
            writer = self.writer(folder)
            self._check_alone(writer.path)
            self._open[task] = OpenEpisode(path=writer.path, recording=writer.episode(task=task))
        episode = self._open[task]
        self._check_folder(episode, folder, task)
        if episode.has_ended:
            raise UsageError("the last step ended its episode; call add_final with the observation after it first")
        if len(episode.recording) + self._view.gap >= self.capacity:
            raise UsageError(f"this episode is longer than replay_capacity={self.capacity:,}; raise that")
        episode.recording.add(step)
        episode.terminated = bool(step["terminal"])
        episode.truncated = bool(step[self._truncated_field])

    def open_episode(self, task: str) -> OpenEpisode:
        """Return the task's open episode, or raise unless it has one with a step."""
        self._check_owner()
        if task not in self._open or not len(self._open[task].recording):
            raise UsageError("add_final ends an episode, and none is open; call add first")
        return self._open[task]

    def end(self, folder: PathLike | None, task: str, final: Mapping[str, Given]) -> None:
        """Commit the task's open episode. After an error it is still open."""
        episode = self.open_episode(task)
        path = episode.path
        self._check_folder(episode, folder, task)
        observations = [name for name, field in self.fields.items() if field.observation]
        check_names(final, observations, self.fields, "add_final")
        self._check_alone(path)
        length = len(episode.recording)
        ids_before = self.view().episodes["id"]
        id_ = episode.recording.end(final=final, terminated=episode.terminated, truncated=episode.truncated)
        assert id_ is not None  # It has steps, and no key.
        del self._open[task]
        self._next_ids[path] = id_ + 1
        self._added.setdefault(path, OwnEpisodes(path)).ids.add(id_)
        # The ledger comes first, so a worker that misses an evicted episode finds out why.
        self._enter([LedgerLine(path=path, task=task, id=id_, length=length, terminated=episode.terminated)])
        if self._prune:
            pushed_out = len(ids_before) + 1 - len(self.view())
            self._added[path].delete(ids_before[:pushed_out].tolist())

    def shutdown(self, *, purge: bool) -> None:
        """With `purge`, delete the episodes that were added here. Without, the open ones are left to `repair`."""
        if self._closed:
            return
        self._check_owner()
        for episode in self._open.values():
            if purge or episode.path == self._path_of(None):
                episode.recording.discard()
        self._open.clear()
        for path, writer in self._writers.items():
            if purge and path in self._added:
                self._added[path].delete(self._added[path].ids)
                writer.compact(keep_days=0)
            writer.close()
        self._closed = True

    def _path_of(self, folder: PathLike | None) -> str:
        return Folder(os.path.join(self.scratch.path, "store") if folder is None else folder).path

    def _enter(self, lines: Iterable[LedgerLine]) -> None:
        data = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
        with files.explained(f"write to {self._ledger}", "the episodes are stored; open the buffer again"):
            files.write(self._ledger, [(self.view().ledger_bytes, data)])

    def _check_folder(self, episode: OpenEpisode, folder: PathLike | None, task: str) -> None:
        if episode.path != self._path_of(folder):
            raise UsageError(f"the open episode of {task!r} is in {episode.path}, not in {folder}; end it there first")

    def _check_alone(self, path: str) -> None:
        if path not in self._next_ids:
            snapshot = Snapshot.latest(Folder(path))
            if not len(snapshot.records):
                self._next_ids[path] = snapshot.commit.next_id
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
        if self._owner_pid != os.getpid():
            raise UsageError("a copy of a buffer, such as a worker's, can only draw; add to the buffer itself")
