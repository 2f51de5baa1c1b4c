"""Recording Gymnasium envs, single, vector or batched, into a store or a replay buffer."""

# ruff: noqa: E402
import atexit
import contextlib
import os
import weakref
from collections.abc import Mapping
from typing import Any

from episodestore.extras import require

require("gymnasium", "gym")

import gymnasium as gym

from episodestore.adapters._env_episodes import EnvEpisodes, Target
from episodestore.adapters._env_recorder import EnvRecorder
from episodestore.adapters._env_spaces import EnvSpace, fields_of_space
from episodestore.adapters._simulators import rate_of_env
from episodestore.errors import EpisodeStoreError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, lookup, with_codec
from episodestore.replay.buffer import ReplayBuffer
from episodestore.writing.writer import Writer

__all__ = ["record", "signature"]

#: The recorders that have not been closed, each with the process that made it.
_unclosed: weakref.WeakKeyDictionary[EnvRecorder, int] = weakref.WeakKeyDictionary()


def signature(env: Any, *, codecs: Mapping[str, str] | None = None) -> Signature:
    """Return the fields "obs", "action" and "reward" for one step of one env.

    A Dict or Tuple space gives "obs/<key>" or "obs/<position>". `codecs` is like {"obs/camera": "jpeg:80"}.
    """
    fields = EnvSpace(env, "observation", "obs").fields | EnvSpace(env, "action", "action").fields
    return _with_reward_and_codecs(fields, codecs)


def _signature(observations: Any, actions: Any, codecs: Mapping[str, str] | None) -> Signature:
    """Return the same for one env's two spaces, which are all that Stable-Baselines3 gives a buffer."""
    return _with_reward_and_codecs(fields_of_space("obs", observations) | fields_of_space("action", actions), codecs)


def _with_reward_and_codecs(fields: Signature, codecs: Mapping[str, str] | None) -> Signature:
    fields = fields | {"reward": Field((), "float32")}
    return fields | {name: with_codec(name, lookup(fields, name), codec) for name, codec in (codecs or {}).items()}


def record(
    env: Any, to: str | os.PathLike[str] | Writer | ReplayBuffer, *, task: str | None = None, mix_fps: bool = False
) -> Any:
    """Wrap an env or a batch of them, so that every episode goes to a store's path, a writer or a buffer.

    Each action is stored with the observation before it, and each episode with its final observation if the env
    gives the true one. One that `reset`, `close` or an exception cuts short has no ending. Set the wrapper's `task`
    to label later episodes. An env that runs at another rate than the store's is refused, unless `mix_fps`.
    """
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise UsageError(f"record takes a Gymnasium env or vector env, got {type(env).__name__}; wrap the env inside")
    if not isinstance(to, str | os.PathLike | Writer | ReplayBuffer):
        raise UsageError(f"record writes to a path, a Writer or a ReplayBuffer, got {to!r:.60}")
    recorder = _recorder(env, to, mix_fps)
    if isinstance(env, gym.Env):
        return _RecordedEnv(env, recorder, task)
    return _RecordedVectorEnv(env, recorder, task)


def _recorder(env: Any, to: Target, mix_fps: bool) -> EnvRecorder:
    episodes = EnvEpisodes(to, signature(env), rate_of_env(env), mix_fps)
    recorder = EnvRecorder(env, EnvSpace(env, "observation", "obs"), EnvSpace(env, "action", "action"), episodes)
    _unclosed[recorder] = os.getpid()
    return recorder


@atexit.register
def _close_the_unclosed() -> None:
    """Store the open episodes of a program that ends without `close`, as by an exception in its loop."""
    for recorder, process in list(_unclosed.items()):
        if process == os.getpid():
            with contextlib.suppress(EpisodeStoreError):  # Its writer was closed, and has left them to `repair`.
                recorder.episodes.close()


def _close(recorder: EnvRecorder) -> None:
    _unclosed.pop(recorder, None)
    recorder.episodes.close()


class _RecordedEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, recorder: EnvRecorder, task: str | None) -> None:
        super().__init__(env)
        self.task = task
        self._recorder = recorder

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """It makes the env without this wrapper, whose open store a spec cannot hold."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None, **others: Any) -> Any:
        """`others` are the env's own arguments, such as Isaac Lab's `env_ids`."""
        return self._recorder.reset({"seed": seed, "options": options, **others})

    def step(self, action: Any) -> Any:
        return self._recorder.step(action, self.task)

    def close(self) -> None:
        try:
            _close(self._recorder)
        finally:
            super().close()


class _RecordedVectorEnv(gym.vector.VectorWrapper):
    def __init__(self, env: Any, recorder: EnvRecorder, task: str | None) -> None:
        super().__init__(env)
        self.task = task
        self._recorder = recorder

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        return self._recorder.reset({"seed": seed, "options": options})

    def step(self, actions: Any) -> Any:
        return self._recorder.step(actions, self.task)

    def close(self, **arguments: Any) -> None:
        try:
            _close(self._recorder)
        finally:
            super().close(**arguments)
