"""Stable-Baselines3's replay buffer, on disk."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from episodestore.adapters import _sb3_checkpoints as checkpoints
from episodestore.aliases import Array
from episodestore.errors import EpisodeStoreError, FormatError, SignatureError, UsageError
from episodestore.extras import require
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.replay.checkpoints import copy_to_vacant, occupied_paths, same_episodes
from episodestore.replay.run_buffer import RunBuffer
from episodestore.replay.tray import Tray
from episodestore.storage import held_back, table
from episodestore.storage.commit import read_commit
from episodestore.storage.runs import SHARED, Run, latest_run
from episodestore.storage.snapshot import Snapshot

if TYPE_CHECKING:
    import torch
    from stable_baselines3.common import buffers, off_policy_algorithm, save_util, type_aliases
else:
    buffers, torch = require("stable_baselines3.common.buffers", "sb3"), require("torch", "sb3")
    type_aliases = require("stable_baselines3.common.type_aliases", "sb3")
    off_policy_algorithm = require("stable_baselines3.common.off_policy_algorithm", "sb3")
    save_util = require("stable_baselines3.common.save_util", "sb3")

# Only now, so that a missing extra is named as 'sb3'.
from episodestore.adapters.gymnasium.spaces import signature_of_spaces

__all__ = ["ReplayBuffer"]


class ReplayBuffer(buffers.ReplayBuffer):
    """For `replay_buffer_class=`, with `replay_buffer_kwargs={"path": ...}`.

    It starts empty, and leaves alone what is at `path`. With `resume` it goes on from the last run there, and
    `adopt` makes the episodes that no buffer has marked part of that run. It stands for the Dict and n-step buffers
    too: `n_steps` goes in the same kwargs, and `gamma` is the model's. `codecs` is like {"obs": "lz4"}.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        path: str | os.PathLike[str] | None = None,
        resume: bool = False,
        adopt: bool = False,
        n_steps: int = 1,
        gamma: float | None = None,
        codecs: Mapping[str, str] | None = None,
    ) -> None:
        if path is None:
            raise UsageError('this buffer needs a folder: pass replay_buffer_kwargs={"path": "replay.zarr"}')
        if adopt and not resume:
            raise UsageError('"adopt" is for a buffer that goes on from its folder: pass "resume": True as well')
        if gamma is None:
            model = checkpoints.local_of(off_policy_algorithm.OffPolicyAlgorithm._setup_model, "self")
            gamma = 0.99 if model is None else model.gamma
        buffers.BaseBuffer.__init__(
            self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage, self.handle_timeout_termination = optimize_memory_usage, handle_timeout_termination
        if optimize_memory_usage:  # Then `learn` marks the break in an episode here, which `add` finds by itself.
            self.dones = {}  # type: ignore[assignment]
        self.n_steps, self.gamma, self._codecs = n_steps, gamma, codecs
        fields = signature_of_spaces(observation_space, action_space, codecs)
        self._path, self._fields, self._capacity = Folder(path).path, fields, max(buffer_size, n_envs)
        shapes: dict[Any, Any] = self.obs_shape if isinstance(self.obs_shape, dict) else {None: self.obs_shape}
        self._observations = [(key, "obs" if key is None else f"obs/{key}", shape) for key, shape in shapes.items()]
        self._shapes = {name: (n_envs, *field.shape) for name, field in fields.items()}
        self._expected: list[list[bytes] | None] = [None] * n_envs
        self._home = self._path
        self._adopt = adopt
        #: The run that it goes on from, or None if it begins its own.
        self._resumed: Run | None = None
        self._opened: RunBuffer | None = None
        if resume:
            with contextlib.suppress(FormatError):  # The first start of a job has nothing to go on from.
                held_back.commit(Folder(self._path))
                self._go_on_from(self._path, latest_run(Snapshot.latest(Folder(self._path))))

    @property
    def path(self) -> str:
        """The folder that it writes to."""
        return self._path

    @property
    def _buffer(self) -> RunBuffer:
        """It is opened on use, so a model that is loaded only to predict writes nothing to the folder."""
        if self._opened is None:
            self._opened = RunBuffer(
                self._path,
                self._fields,
                self._resumed,
                capacity=self._capacity,
                adopt=self._adopt and self._resumed is not None,
                n_step=self.n_steps,
                gamma=self.gamma,
            )
        return self._opened

    def _go_on_from(self, path: str, run: Run) -> None:
        records = Snapshot.latest(Folder(path)).records
        size = int(records[run.draws(records), table.LENGTH].sum()) // self.n_envs
        self._path = path
        self._resumed = run
        self.pos = size % self.buffer_size
        self.full = size >= self.buffer_size

    def __reduce__(self) -> tuple[Any, ...]:
        """Save every step so far, which cuts the open episodes here."""
        self._buffer.store_all()
        pickle = checkpoints.path_of(checkpoints.local_of(save_util.save_to_pkl, "file"))
        checkpoint = checkpoints.save(Folder(self._path), self._buffer.run, self._home, pickle)
        arguments = (self._capacity, self.observation_space, self.action_space, "cpu", self.n_envs)
        flags = (self.optimize_memory_usage, self.handle_timeout_termination)
        options: dict[str, Any] = {"n_steps": self.n_steps, "gamma": self.gamma, "codecs": self._codecs}
        return _restore, (functools.partial(type(self), *arguments, *flags, **options), checkpoint)

    def _take_over(self, path: str, saved: Folder, run: Run) -> bool:
        """Go on from the run at `path`, if it is still as it was saved and no other buffer is at work on it."""
        with contextlib.suppress(EpisodeStoreError):  # A folder that is damaged is what a checkpoint is for.
            if same_episodes(saved, Folder(path), run):
                self._go_on_from(path, run)
                # Opening takes in what a buffer that was killed or dropped had added since.
                if self._buffer.is_alone and same_episodes(saved, Folder(path), run):
                    return True
        self.close()
        self._opened = None
        return False

    def size(self) -> int:
        return self._buffer.num_steps // self.n_envs

    def reset(self) -> None:
        """Empty the buffer. It deletes a run that it began; one that it went on from stays in the folder."""
        if self._opened is not None and self._resumed is None:
            self._opened.clear()
        else:
            self.close()
            self._opened = None
            self._resumed = None
        super().reset()

    def close(self) -> None:
        """Store the open episodes now, rather than when the program exits."""
        if self._opened is not None:
            self._opened.close()

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        live, shapes = self._buffer, self._shapes
        before, after = {}, {}
        try:
            for key, name, _ in self._observations:
                before[name] = np.asarray(obs if key is None else obs[key]).reshape(shapes[name])
                after[name] = np.asarray(next_obs if key is None else next_obs[key]).reshape(shapes[name])
            actions, rewards = np.asarray(action).reshape(shapes["action"]), np.asarray(reward).reshape(self.n_envs)
        except ValueError as error:
            raise SignatureError(
                f"this buffer takes steps of {self.n_envs} env(s), shaped {shapes}: {error}; for another number of "
                'envs, leave out load_replay_buffer, and pass "resume": True in replay_buffer_kwargs'
            ) from None
        for env, ended in enumerate(np.asarray(done).reshape(self.n_envs).tolist()):
            step = {name: values[env] for name, values in before.items()}
            final = {name: values[env] for name, values in after.items()}
            # Each observation is kept once, which is right only if this one is what the last step led to.
            if [value.tobytes() for value in step.values()] != self._expected[env]:
                live.end(env=env)
            step["action"], step["reward"] = actions[env], rewards[env]
            live.add_with_final(step, final, env)
            self._expected[env] = [value.tobytes() for value in final.values()]
            if ended:
                timeout = bool(self.handle_timeout_termination and infos[env].get("TimeLimit.truncated"))
                live.end(env=env, terminated=not timeout, truncated=timeout)
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or not self.pos

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """With one env, and until the buffer is full, a seed gives the very batches that the stock buffer draws."""
        live = self._buffer
        batch = live.sample_globally(batch_size, None if env is None else _Normalised(live.tray, env))
        actions = batch["action"].reshape(batch_size, self.action_dim)
        values = [
            self._observed(batch, "", env),
            self._tensor(actions.astype(np.float32) if actions.dtype == np.float64 else actions),
            self._observed(batch, "next/", env),
            self._tensor(batch["terminated"].astype(np.float32)[:, None]),
            self._tensor(batch["reward"][:, None]),
        ]
        if self.n_steps > 1:
            values.append(self._tensor(self.gamma ** batch["sample/n_step"].astype(np.float32)[:, None]))
        if isinstance(values[0], dict):
            return type_aliases.DictReplayBufferSamples(*values)
        return type_aliases.ReplayBufferSamples(*values)

    def _get_samples(self, batch_inds: Any, env: Any = None) -> Any:
        raise UsageError("steps on disk have no ring positions; use sample, or es.open on the buffer's path")

    def _observed(self, batch: dict[str, Array], prefix: str, env: Any) -> Any:
        count = len(batch["reward"])
        if not isinstance(self.obs_shape, dict):
            array = batch[f"{prefix}obs"].reshape(count, *self.obs_shape)
            return self._tensor(array if env is None else env.normalize_obs(array))
        arrays = {key: batch[prefix + name].reshape(count, *shape) for key, name, shape in self._observations}
        arrays = arrays if env is None else env.normalize_obs(arrays)
        return {key: self._tensor(array) for key, array in arrays.items()}

    def _tensor(self, array: Array) -> Any:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)


class _Normalised:
    """Gives rewards as VecNormalize has them: it clips each one, so that must come before they are summed."""

    def __init__(self, tray: Tray, env: Any) -> None:
        self.signature, self.row_mask, self._tray, self._env = tray.signature, tray.row_mask, tray, env

    def gather(self, name: str, rows: Array) -> Array:
        rewards: Array = self._env.normalize_reward(self._tray.gather(name, rows))
        return rewards


def _replaced_buffer() -> ReplayBuffer | None:
    """Return the buffer of the model whose `load_replay_buffer` is running, if it is one of these."""
    model = checkpoints.local_of(off_policy_algorithm.OffPolicyAlgorithm.load_replay_buffer, "self")
    replaced = getattr(model, "replay_buffer", None)
    return replaced if isinstance(replaced, ReplayBuffer) else None


# Pickles that users keep name the two functions below.


def _restore(make: Callable[..., ReplayBuffer], checkpoint: checkpoints.Checkpoint) -> ReplayBuffer:
    """Return a buffer with the checkpoint's steps, which will write over neither these nor any later ones."""
    pickle = checkpoints.path_of(checkpoints.local_of(save_util.load_from_pkl, "file"))
    replaced = _replaced_buffer()
    home = Path(checkpoint.home if replaced is None else replaced._home)
    if replaced is None and pickle is not None and not home.parent.is_dir():  # It was saved on another machine.
        home = pickle.with_name(home.name)
    if replaced is not None and replaced._opened is not None:
        replaced._opened.give_way()
    gc.collect()  # A model that was deleted is in a cycle, and would still hold its run.
    buffer = make(path=home)
    run = Run(checkpoint.run)
    with (
        files.explained("load the replay buffer", "the checkpoint is as it was"),
        checkpoints.opened(checkpoint, pickle, home.parent) as saved,
    ):
        if not any(buffer._take_over(str(path), saved, run) for path in occupied_paths(home, saved)):
            buffer._go_on_from(copy_to_vacant(saved, home).path, run)
            buffer.size()  # Opening it shows other loads that the copy is taken.
    return buffer


def _reopen(make: Callable[..., ReplayBuffer], path: str) -> ReplayBuffer:
    """Load a pickle of version 1.0.0, which holds only the path of its folder."""
    read_commit(Folder(path))  # A folder that is gone must not come back as an empty buffer.
    replaced = _replaced_buffer()
    buffer = make(path=path, resume=True, adopt=replaced is not None and replaced._adopt)
    buffer._go_on_from(path, SHARED)
    return buffer
