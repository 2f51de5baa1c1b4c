"""Where one model's steps are: its folder and its run there, begun anew, resumed, or loaded from a checkpoint."""

import contextlib
import gc
from pathlib import Path

from episodestore.adapters.sb3 import checkpoints
from episodestore.adapters.sb3.checkpoints import Checkpoint
from episodestore.errors import EpisodeStoreError, FormatError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.replay.checkpoints import copy_to_vacant, occupied_paths, same_episodes
from episodestore.replay.handle import BufferHandle, make_store, stored_fields
from episodestore.replay.reader import BufferReader
from episodestore.sampling.live import Request
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.storage import held_back, table
from episodestore.storage.runs import SHARED, Run, latest_run
from episodestore.storage.snapshot import Snapshot


class ModelRun:
    def __init__(self, path: str, spec: TransitionSpec, capacity: int, *, adopt: bool) -> None:
        self.path = path
        #: The folder that the model was given. A loaded checkpoint may go on beside it.
        self.home = path
        self.capacity = capacity
        self.adopt = adopt
        #: How many steps the run had when this went on from it.
        self.resumed_steps = 0
        self._spec = spec
        #: The run that it goes on from, or None if it begins its own.
        self._resumed: Run | None = None
        self._handle: BufferHandle | None = None
        #: Of the transitions, once it is `opened`.
        self.reader: BufferReader

    def opened(self) -> BufferHandle:
        """It is opened on use, so a model that is loaded only to predict writes nothing to the folder."""
        if self._handle is None:
            folder = Folder(self.path)
            stored = stored_fields(folder, self._spec.signature)
            if not stored:
                make_store(folder, self._spec.signature, self.capacity)
            spec = TransitionSpec(stored or self._spec.signature, **self._spec.settings)
            adopt = self.adopt and self._resumed is not None
            self._handle = BufferHandle(
                folder, spec.signature, run=self._resumed, claim=True, capacity=self.capacity, adopt=adopt
            )
            # As in the stock buffer, the newest steps are drawn too, with a shorter sum.
            self.reader = BufferReader(self._handle, Request(spec, spec.anchor_rule(wait=1), [], spec.settings))
        return self._handle

    def close(self) -> None:
        if self._handle is not None:
            self._handle.close()

    def give_way(self) -> None:
        if self._handle is not None:
            self._handle.give_way()

    def reset(self) -> None:
        """Delete a run that began here. From one that it went on from, turn to a new one."""
        if self._handle is not None and self._resumed is None:
            with self._handle.lock:
                self._handle.usable().clear()
        else:
            self.close()
            self._handle = None
            self._resumed = None

    def resume_latest(self) -> None:
        folder = Folder(self.path)
        with contextlib.suppress(FormatError):  # The first start of a job has nothing to go on from.
            held_back.commit(folder)
            self._go_on_from(self.path, latest_run(Snapshot.latest(folder)))

    def resume_whole_folder(self) -> None:
        """A folder that is gone raises: it must not come back as an empty buffer."""
        held_back.commit(Folder(self.path))
        self._go_on_from(self.path, SHARED)

    def save(self, pickle: Path | None) -> Checkpoint:
        """Save every step so far, which cuts the open episodes here."""
        handle = self.opened()
        with handle.lock:
            if not handle.is_closed:
                handle.usable().end_all()
        return checkpoints.save(Folder(self.path), handle.live.commits.run, self.home, pickle)

    def load(self, checkpoint: Checkpoint, pickle: Path | None, replaced: "ModelRun | None") -> None:
        """Go on from the checkpoint's steps, in a folder where it will write over neither these nor any later ones."""
        if replaced is None:
            home = Path(checkpoint.home)
            if pickle is not None and not home.parent.is_dir():  # It was saved on another machine.
                home = pickle.with_name(home.name)
        else:
            home = Path(replaced.home)
            replaced.give_way()
        gc.collect()  # A model that was deleted is in a cycle, and would still hold its run.
        self.home = Folder(home).path
        run = Run(checkpoint.run)
        with (
            files.explained("load the replay buffer", "the checkpoint is as it was"),
            checkpoints.opened(checkpoint, pickle, home.parent) as saved,
        ):
            if not any(self._take_over(str(path), saved, run) for path in occupied_paths(home, saved)):
                self._go_on_from(copy_to_vacant(saved, home).path, run)
                self.opened()  # That shows other loads that the copy is taken.

    def _go_on_from(self, path: str, run: Run) -> None:
        records = Snapshot.latest(Folder(path)).records
        self.resumed_steps = int(records[run.draws(records), table.LENGTH].sum())
        self.path = path
        self._resumed = run

    def _take_over(self, path: str, saved: Folder, run: Run) -> bool:
        """Go on from the run at `path`, if it is still as it was saved and no other buffer is at work on it."""
        with contextlib.suppress(EpisodeStoreError):  # A folder that is damaged is what a checkpoint is for.
            if same_episodes(saved, Folder(path), run):
                self._go_on_from(path, run)
                # Opening takes in what a buffer that was killed or dropped had added since.
                if self.opened().is_alone and same_episodes(saved, Folder(path), run):
                    return True
        self.close()
        self._handle = None
        return False
