"""A buffer for a framework whose models each begin with no experience, whatever the folder holds."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.signature import Signature
from episodestore.replay import draws, unclosed
from episodestore.replay.buffer import ReplayBuffer
from episodestore.replay.tray import Tray
from episodestore.sampling.plan import Anchors, Batch, RowSource
from episodestore.storage import runs
from episodestore.storage.runs import Run


class RunBuffer(ReplayBuffer):
    """Goes on from `run`, or begins a new one. The newest steps are drawn too, with a shorter sum."""

    def __init__(self, path: str, signature: Signature, run: Run | None, **options: Any) -> None:
        self._wanted = run
        #: Whether no other buffer was at work on the run when this one opened.
        self.is_alone = True
        super().__init__(path, signature, **options)
        self._pool.lag = 1

    def _take_run(self) -> Run:
        unclosed.store_dropped(self._folder, self._wanted)
        if self._wanted is None:
            return runs.hold_new_run(self._folder, self._held)
        self.is_alone = runs.hold(self._folder, self._wanted, self._held)
        return self._wanted

    @property
    def run(self) -> Run:
        return self._pool.journal.run

    @property
    def tray(self) -> Tray:
        return self._pool.tray

    def add_with_final(self, step: Mapping[str, Array], final: Mapping[str, Array], env: Hashable) -> None:
        """Add a step with the observation that follows it, so that it can be drawn at once."""
        self._add(step, env, final=final)

    def sample_globally(self, batch_size: int, rewards: RowSource | None) -> Batch:
        """Draw from NumPy's global generator, with no keys that say where from, reading rewards through `rewards`."""
        with self._lock:
            pool = self._usable()
            count = self._batch_size(batch_size)

            def choose() -> Anchors:
                indices = np.random.randint(0, draws.enough(pool, count), count)
                return pool.roster.at_indices(indices)

            return draws.read(pool, choose, rewards)[0]

    def store_all(self) -> None:
        """Commit every step so far, by ending the open episodes here."""
        with self._lock:
            if self._pid:
                self._usable().finish_all()

    def clear(self) -> None:
        """Delete the run's episodes."""
        with self._lock:
            self._usable().clear()

    def give_way(self) -> None:
        """Let another buffer go on from the run as if alone, unless this one has steps that are still open."""
        if not self._pool.open:
            self._held.close()
