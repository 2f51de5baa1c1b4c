"""Where recorded steps go: a writer, which takes one env at a time, or a replay buffer, which takes many."""

from typing import NamedTuple

import numpy as np

from episodestore.adapters.gymnasium.spaces import Rows
from episodestore.aliases import Array, Attrs
from episodestore.replay.buffer import ReplayBuffer, handle_of
from episodestore.writing.recording import Recording
from episodestore.writing.writer import Writer


class Ends(NamedTuple):
    """How each env's episode would end now."""

    terminated: Array
    truncated: Array
    final: Rows
    has_final: Array
    attrs: list[Attrs] | Attrs


class WriterSink:
    """`envs` is always one env. In `steps`, a field that is `missing` for it has filler, or is left out."""

    takes_many = False

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._recordings: dict[int, Recording] = {}

    def add(self, envs: Array, steps: Rows, missing: dict[str, Array], task: str | None) -> None:
        env = envs.item()
        if env not in self._recordings:
            self._recordings[env] = self._writer.episode(task=task)
        step = {name: rows[env] for name, rows in steps.items() if name not in missing or not missing[name][env]}
        self._recordings[env].add(step)

    def end(self, envs: Array, ends: Ends) -> None:
        env = envs.item()
        if env in self._recordings:
            self._recordings[env].end(
                terminated=ends.terminated[env],
                truncated=ends.truncated[env],
                final={name: rows[env] for name, rows in ends.final.items()} if ends.has_final[env] else None,
                attrs=ends.attrs[env] if isinstance(ends.attrs, list) else ends.attrs,
            )
            del self._recordings[env]

    def abandon(self, envs: Array) -> None:
        """Let these envs begin anew, though their episodes could not be ended."""
        for env in envs.tolist():
            self._recordings.pop(env, None)


class BufferSink:
    """The same for a buffer. Its envs are apart from all others there, so that wrappers may share one."""

    takes_many = True

    def __init__(self, buffer: ReplayBuffer, count: int) -> None:
        self._handle = handle_of(buffer)
        with self._handle.lock:
            self._lanes = self._handle.usable().open.lanes.new(count)

    def add(self, envs: Array, steps: Rows, missing: dict[str, Array], task: str | None) -> None:
        with self._handle.lock:
            self._handle.usable()
            self._handle.batches.add(self._lanes, steps, active=self._mask(envs), task=task)

    def end(self, envs: Array, ends: Ends) -> None:
        with self._handle.lock:
            self._handle.usable()
            self._handle.batches.end(self._lanes, self._mask(envs), **ends._asdict())

    def abandon(self, envs: Array) -> None:
        with self._handle.lock:
            self._lanes[envs] = self._handle.live.open.lanes.new(len(envs))

    def _mask(self, envs: Array) -> Array:
        mask = np.zeros(len(self._lanes), bool)
        mask[envs] = True
        return mask
