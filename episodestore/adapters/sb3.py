"""Stable-Baselines3's replay buffer, on disk."""

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from episodestore import opening
from episodestore.aliases import Array
from episodestore.errors import FormatError, SignatureError, UsageError
from episodestore.extras import require
from episodestore.io.folder import Folder
from episodestore.replay import buffer
from episodestore.replay.tray import Tray
from episodestore.storage.commit import read_commit

if TYPE_CHECKING:
    import torch
    from stable_baselines3.common import buffers, type_aliases
else:
    buffers, torch = require("stable_baselines3.common.buffers", "sb3"), require("torch", "sb3")
    type_aliases = require("stable_baselines3.common.type_aliases", "sb3")

from episodestore.adapters.gymnasium import _signature  # Only now, so that a missing extra is named as 'sb3'.

__all__ = ["ReplayBuffer"]


class ReplayBuffer(buffers.ReplayBuffer):
    """For `replay_buffer_class=`, with `replay_buffer_kwargs={"path": ...}`. It goes on from what is at `path`.

    It stands for the Dict and n-step buffers too: `n_steps` and `gamma` go in the same kwargs.
    `codecs` is like {"obs": "lz4"}. A pickle holds the path, not the steps.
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
        n_steps: int = 1,
        gamma: float = 0.99,
        codecs: Mapping[str, str] | None = None,
    ) -> None:
        if path is None:
            raise UsageError('this buffer needs a folder: pass replay_buffer_kwargs={"path": "replay.zarr"}')
        buffers.BaseBuffer.__init__(
            self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage, self.handle_timeout_termination = optimize_memory_usage, handle_timeout_termination
        if optimize_memory_usage:  # Then `learn` marks the break in an episode here, which `add` finds by itself.
            self.dones = {}  # type: ignore[assignment]
        self.n_steps, self.gamma, self._codecs = n_steps, gamma, codecs
        fields = _signature(observation_space, action_space, codecs)
        self._path, self._fields, self._capacity = Folder(path).path, fields, max(buffer_size, n_envs)
        shapes: dict[Any, Any] = self.obs_shape if isinstance(self.obs_shape, dict) else {None: self.obs_shape}
        self._observations = [(key, "obs" if key is None else f"obs/{key}", shape) for key, shape in shapes.items()]
        self._shapes = {name: (n_envs, *field.shape) for name, field in fields.items()}
        self._expected: list[list[bytes] | None] = [None] * n_envs
        with contextlib.suppress(FormatError):
            size = opening.open(self._path).num_steps // n_envs
            self.pos, self.full = size % self.buffer_size, size >= self.buffer_size

    @functools.cached_property
    def _buffer(self) -> buffer.ReplayBuffer:
        """It is opened on use, so a model that is loaded only to predict asks nothing of the folder."""
        options: dict[str, Any] = {"n_step": self.n_steps, "gamma": self.gamma}
        opened = buffer.ReplayBuffer(self._path, self._fields, capacity=self._capacity, **options)
        opened._pool.lag = 1  # As in the stock buffer, the newest steps are drawn too, with a shorter sum.
        return opened

    def __reduce__(self) -> tuple[Any, ...]:
        """Commit every step so far, by cutting the open episodes here."""
        with self._buffer._lock:
            self._buffer._finish_all()
        arguments = (self._capacity, self.observation_space, self.action_space, "cpu", self.n_envs)
        flags = (self.optimize_memory_usage, self.handle_timeout_termination)
        options: dict[str, Any] = {"n_steps": self.n_steps, "gamma": self.gamma, "codecs": self._codecs}
        return _reopen, (functools.partial(type(self), *arguments, *flags, **options), self._path)

    def size(self) -> int:
        return self._buffer.num_steps // self.n_envs

    def reset(self) -> None:
        """Delete every episode in the folder."""
        with self._buffer._lock:
            self._buffer._usable().clear()
        super().reset()

    def close(self) -> None:
        """Store the open episodes too. Without it, the folder has those that ended."""
        self._buffer.close()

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
                "envs, leave out load_replay_buffer, since the model's own buffer goes on from the folder"
            ) from None
        for env, ended in enumerate(np.asarray(done).reshape(self.n_envs).tolist()):
            step = {name: values[env] for name, values in before.items()}
            final = {name: values[env] for name, values in after.items()}
            # Each observation is kept once, which is right only if this one is what the last step led to.
            if [value.tobytes() for value in step.values()] != self._expected[env]:
                live.end(env=env)
            step["action"], step["reward"] = actions[env], rewards[env]
            live._add(step, env, final=final)
            self._expected[env] = [value.tobytes() for value in final.values()]
            if ended:
                timeout = bool(self.handle_timeout_termination and infos[env].get("TimeLimit.truncated"))
                live.end(env=env, terminated=not timeout, truncated=timeout)
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or not self.pos

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """With one env, and until the buffer is full, a seed gives the very batches that the stock buffer draws."""
        batch = self._buffer._bare(batch_size, None if env is None else _Normalised(self._buffer._pool.tray, env))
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


def _reopen(make: Any, path: str) -> Any:
    read_commit(Folder(path))  # A folder that is gone must not come back as an empty buffer.
    return make(path=path)
