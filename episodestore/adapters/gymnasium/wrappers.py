"""`record` and the wrappers that it returns, which pass each call of an env through an `EnvRecorder`."""

import atexit
import contextlib
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import overload

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from episodestore.adapters.gymnasium.destination import Destination, Target
from episodestore.adapters.gymnasium.infos import info_fields
from episodestore.adapters.gymnasium.recorder import EnvRecorder, ResetResult, StepResult
from episodestore.adapters.gymnasium.simulators import Env, batch_size_of, rate_of_env
from episodestore.adapters.gymnasium.spaces import signature
from episodestore.adapters.tensors import Value
from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.errors import EpisodeStoreError, UsageError
from episodestore.fields.field import Field
from episodestore.replay.buffer import ReplayBuffer
from episodestore.writing.writer import Writer

#: The recorders that have not been closed, each with the process that made it.
_unclosed: weakref.WeakKeyDictionary[EnvRecorder, int] = weakref.WeakKeyDictionary()


class RecordedEnv(gym.Wrapper[Value, Value, Value, Value]):
    """A recorded `gym.Env`, which may step a batch. Set `task` to label the episodes that start afterwards."""

    def __init__(self, env: gym.Env[Value, Value], recorder: EnvRecorder, task: str | None) -> None:
        super().__init__(env)
        self.task = task
        self._recorder = recorder

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """It makes the env without this wrapper, whose open store a spec cannot hold."""
        return self.env.spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Value] | None = None, **others: Value
    ) -> ResetResult:
        """Reset the env. `others` are its own arguments, such as Isaac Lab's `env_ids`."""
        return self._recorder.reset({"seed": seed, "options": options, **others})

    def step(self, action: Value) -> StepResult:
        """Step the env, and record the step."""
        return self._recorder.step(action, self.task)

    def close(self) -> None:
        """Store the open episodes, and close the env."""
        try:
            _close(self._recorder)
        finally:
            super().close()


class RecordedVectorEnv(gym.vector.VectorWrapper):
    """A recorded vector env. Set `task` to label the episodes that start afterwards."""

    def __init__(self, env: VectorEnv[Value, Value, Value], recorder: EnvRecorder, task: str | None) -> None:
        super().__init__(env)
        self.task = task
        self._recorder = recorder

    def reset(self, *, seed: Value = None, options: dict[str, Value] | None = None) -> ResetResult:
        """Reset the envs, or those that the options name."""
        return self._recorder.reset({"seed": seed, "options": options})

    def step(self, actions: Value) -> StepResult:
        """Step the envs, and record a step for each."""
        return self._recorder.step(actions, self.task)

    def close(self, **arguments: object) -> None:
        """Store the open episodes, and close the envs."""
        try:
            _close(self._recorder)
        finally:
            super().close(**arguments)


@overload
def record(
    env: gym.Env[Value, Value],
    to: Target,
    *,
    task: str | None = None,
    mix_fps: bool = False,
    envs: Iterable[int] | None = None,
    info: Iterable[str] | Mapping[str, Field] = (),
) -> RecordedEnv: ...


@overload
def record(
    env: VectorEnv[Value, Value, Value],
    to: Target,
    *,
    task: str | None = None,
    mix_fps: bool = False,
    envs: Iterable[int] | None = None,
    info: Iterable[str] | Mapping[str, Field] = (),
) -> RecordedVectorEnv: ...


def record(
    env: Env,
    to: Target,
    *,
    task: str | None = None,
    mix_fps: bool = False,
    envs: Iterable[int] | None = None,
    info: Iterable[str] | Mapping[str, Field] = (),
) -> RecordedEnv | RecordedVectorEnv:
    """Wrap an env, a vector env or a batched simulator, so that every episode is stored.

    The fields are those of `signature(env)`. Values are copied at each step, and may be tensors on any device. Each
    env has its own episodes. An action is stored with the observation before it, and no step spans a reset.

    | What happens | What is stored |
    |---|---|
    | The env terminates or truncates | the episode, with that ending |
    | `reset`, `close`, an exception in the env, or the program's exit | the steps so far, with no ending |
    | A kill | nothing; `episodestore repair` recovers the steps of a path or a writer |
    | Steps after an ending, with no reset | another episode, up to the reset, with the attribute `after_end` |
    | A step whose first observation was not seen, as after an exception | nothing; the next starts an episode |

    An episode has a final observation only if the env gives the true one. An env that resets inside `step` and
    reuses its array overwrites it: have that env return a copy.

    | Env | Partial resets | Final observation |
    |---|---|---|
    | Gymnasium's, in all three autoreset modes | `options={"reset_mask": ...}` | yes |
    | ManiSkill's, bare or in `ManiSkillVectorEnv` | `options={"env_idx": ...}` | yes |
    | Isaac Lab's `ManagerBasedRLEnv`, `DirectRLEnv` | `env_ids=`, where the env takes it | with `compute_final_obs` |
    | Another `gym.Env` with `num_envs` | any of these | from `info["final_obs"]` or `info["final_observation"]` |

    If such another env never resets itself, set its `metadata["autoreset_mode"]` to `AutoresetMode.DISABLED`. The
    tests use small envs that follow the conventions of Isaac Lab and ManiSkill, not the simulators themselves.

    A new store gets its `fps` from Isaac Lab's `step_dt`, ManiSkill's `control_freq` or the `dt` of Gymnasium's own
    single envs, unless a wrapper may repeat actions.

    Args:
        env: What to record.
        to: A store's path, a `Writer` or a `ReplayBuffer`. A writer or buffer stays open, and a store that exists
            keeps its codecs. A path or a writer commits at the end of every episode; for many envs, pass a buffer,
            which takes them all in one call and groups the commits.
        task: The episodes' task. Set the wrapper's `task` to label those that start afterwards.
        mix_fps: Accept a store with another rate, and give each episode its own. A writer that you pass needs it too.
        envs: The numbers of the only envs to record, such as `range(64)`: thousands can outrun a disk.
        info: Keys of the info that `step` returns, to store with each step as `info/<key>`; `"a/b"` reaches into a
            dict. A new store takes their shapes from the first step, and a buffer's signature must have them. For
            one that only some steps have, record to a path or a writer, and give a dict like
            `{"score": es.Field((), "float32", optional=True)}`.

    Returns:
        The wrapper, to use in place of the env.

    Raises:
        SignatureError: A space has no fixed shape, or the store has other fields or another rate. Later, from
            `reset` or `step`: a value does not fit its space. The steps before it are stored.
    """
    if not isinstance(env, gym.Env | VectorEnv):
        raise UsageError(f"record takes a Gymnasium env or vector env, got {type(env).__name__}; wrap the env inside")
    if not isinstance(to, str | os.PathLike | Writer | ReplayBuffer):
        raise UsageError(f"record writes to a path, a Writer or a ReplayBuffer, got {to!r:.60}")
    kept = None if envs is None else _kept_envs(envs, batch_size_of(env))
    destination = Destination(to, signature(env), info_fields(info), rate=rate_of_env(env), mix_fps=mix_fps)
    recorder = EnvRecorder(env, destination, kept)
    _unclosed[recorder] = os.getpid()
    if isinstance(env, gym.Env):
        return RecordedEnv(env, recorder, task)
    return RecordedVectorEnv(env, recorder, task)


def _kept_envs(envs: Iterable[int], count: int | None) -> Array:
    if count is None:
        raise UsageError("envs= is for an env that steps several at once; leave it out")
    kept = integers(envs, "envs")
    if kept.ndim != 1 or not len(kept) or kept.min() < 0 or kept.max() >= count:
        raise UsageError(f"envs lists some of the numbers from 0 to {count - 1:,}, such as range(8); got {envs!r:.60}")
    return np.unique(kept)


def _close(recorder: EnvRecorder) -> None:
    _unclosed.pop(recorder, None)
    recorder.close()


@atexit.register
def _close_the_unclosed() -> None:
    """Store the open episodes of a program that ends without `close`, as by an exception in its loop."""
    for recorder, process in list(_unclosed.items()):
        if process == os.getpid():
            with contextlib.suppress(EpisodeStoreError):  # Its writer was closed, and has left them to `repair`.
                recorder.close()
