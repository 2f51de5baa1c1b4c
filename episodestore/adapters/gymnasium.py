"""Recording Gymnasium envs, single or vector, into a store or a replay buffer."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from episodestore.errors import EpisodeStoreError, SignatureError, UsageError
from episodestore.extras import require
from episodestore.fields.field import Field, describe
from episodestore.fields.signature import Signature, lookup, with_codec
from episodestore.replay.buffer import ReplayBuffer
from episodestore.writing.recording import Recording
from episodestore.writing.writer import Writer

if TYPE_CHECKING:
    import gymnasium as gym
else:
    gym = require("gymnasium", "gym")

__all__ = ["record", "signature"]

_serials = itertools.count()


def signature(env: Any, *, codecs: Mapping[str, str] | None = None) -> Signature:
    """Return the fields "obs", "action" and "reward" for one of the env's steps.

    A Dict or Tuple space gives "obs/<key>" or "obs/<position>". `codecs` is like {"obs/camera": "jpeg:80"}.
    """
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    return _signature(getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space"), codecs)


def record(env: Any, to: str | os.PathLike[str] | Writer | ReplayBuffer, *, task: str | None = None) -> Any:
    """Wrap an env or a vector env, so that every episode goes to a store's path, a writer or a buffer.

    Each action is stored with the observation before it, and each episode with its true final observation.
    One that `reset` or `close` cuts short has no ending. Set the wrapper's `task` to label later episodes.
    """
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise UsageError(f"record takes a Gymnasium env or vector env, got {type(env).__name__}; wrap the env inside")
    if not isinstance(to, str | os.PathLike | Writer | ReplayBuffer):
        raise UsageError(f"record writes to a path, a Writer or a ReplayBuffer, got {to!r:.60}")
    wrapper: Any = _Single(env) if isinstance(env, gym.Env) else _Vector(env)
    wrapper.task, wrapper._recorder = task, _Recorder(to, signature(env))
    return wrapper


def _signature(observations: Any, actions: Any, codecs: Mapping[str, str] | None) -> Signature:
    fields = {}
    for name, space, _ in (*_leaves("obs", observations, None), *_leaves("action", actions, None)):
        if isinstance(space, gym.spaces.Text):
            fields[name] = Field((), "str")
        elif isinstance(
            space, gym.spaces.Box | gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary
        ):
            fields[name] = Field(space.shape or (), space.dtype)
        else:
            raise SignatureError(f"{name!r} is a {type(space).__name__} space, which has no fixed shape; wrap the env")
    fields["reward"] = Field((), "float32")
    return fields | {name: with_codec(name, lookup(fields, name), codec) for name, codec in (codecs or {}).items()}


def _leaves(name: str, space: Any, value: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, space and part of `value` of each field. A vector env's batch has the same structure."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, inner in space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(f"{name}/{key}", inner, None if value is None else value[key])
    else:
        yield name, space, value


def _copies(name: str, space: Any, value: Any) -> dict[str, Any]:
    """Envs reuse their arrays, and some change the action in place."""
    return {name: copy.copy(part) for name, _, part in _leaves(name, space, value)}


def _row(batch: dict[str, Any], env: int) -> dict[str, Any]:
    return {name: values[env] for name, values in batch.items()}


class _Recorder:
    """Pairs each env's steps with the observation before them."""

    def __init__(self, to: str | os.PathLike[str] | Writer | ReplayBuffer, fields: Signature) -> None:
        self._owned = not isinstance(to, Writer | ReplayBuffer)
        self._to = to if isinstance(to, Writer | ReplayBuffer) else Writer(to)
        if not (stored := self._to.signature) or self._owned:  # A store keeps its codecs, which spaces do not give.
            alike = {name: f for name, f in stored.items() if name in fields and describe(f) == describe(fields[name])}
            Writer(self._to.path, fields | alike).close()
        self._observations: dict[int, dict[str, Any]] = {}
        self._recordings: dict[int, Recording] = {}
        #: A new one for each episode: wrappers may share a buffer, and one that failed to end must not grow.
        self._keys: dict[int, str] = {}

    def begin(self, env: int, observation: dict[str, Any]) -> None:
        try:
            self.end(env)
        finally:
            self._observations[env], self._keys[env] = observation, f"{env}, recording {next(_serials)}"

    def playing(self, env: int) -> bool:
        return env in self._observations

    def step(
        self, env: int, action: dict[str, Any], reward: Any, after: dict[str, Any], task: str | None, *ending: Any
    ) -> None:
        """`ending` is terminated and truncated. If either is true, the env is not playing afterwards, come what may."""
        step = self._observations[env] | action | {"reward": np.asarray(reward).item()}
        try:
            if isinstance(self._to, ReplayBuffer):
                self._to.add(step, env=self._keys[env], task=task)
            else:
                if env not in self._recordings:
                    self._recordings[env] = self._to.episode(task=task)
                self._recordings[env].add(step)
        except EpisodeStoreError:
            self.begin(env, after)  # The env has moved on, so going on with this episode would leave a gap in it.
            raise
        else:
            self._observations[env] = after
        finally:
            if any(ending):
                self.end(env, *ending)

    def end(self, env: int, terminated: Any = False, truncated: Any = False) -> None:
        if (final := self._observations.pop(env, None)) is not None:
            end: Callable[..., object]
            if isinstance(self._to, ReplayBuffer):
                end = functools.partial(self._to.end, env=self._keys[env])
            elif env in self._recordings:
                end = self._recordings.pop(env).end
            else:
                return
            try:
                end(final=final, terminated=terminated, truncated=truncated)
            except SignatureError:  # The steps before a refused observation are good.
                end(terminated=terminated, truncated=truncated)
                raise

    def close(self) -> None:
        for env in list(self._observations):
            self.end(env)
        if self._owned:
            self._to.close()


class _Single(gym.Wrapper[Any, Any, Any, Any]):
    task: str | None
    _recorder: _Recorder

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """It makes the env without this wrapper, whose open store a spec cannot hold."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorder.begin(0, _copies("obs", self.observation_space, observation))
        return observation, info

    def step(self, action: Any) -> Any:
        taken, recorder = _copies("action", self.action_space, action), self._recorder
        observation, reward, terminated, truncated, _ = result = self.env.step(action)
        after = _copies("obs", self.observation_space, observation)
        if recorder.playing(0):
            recorder.step(0, taken, reward, after, self.task, terminated, truncated)
        elif _resets_itself(self.env):
            recorder.begin(0, after)
        return result

    def close(self) -> None:
        try:
            self._recorder.close()
        finally:
            super().close()


def _resets_itself(env: Any) -> bool:
    return isinstance(env, gym.wrappers.Autoreset) or (isinstance(env, gym.Wrapper) and _resets_itself(env.env))


class _Vector(gym.vector.VectorWrapper):
    task: str | None
    _recorder: _Recorder

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs))  # The env takes it out of the options.
        observations, info = self.env.reset(seed=seed, options=options)
        firsts = _copies("obs", self.single_observation_space, observations)
        for env in np.flatnonzero(mask).tolist():
            self._recorder.begin(env, _row(firsts, env))
        return observations, info

    def step(self, actions: Any) -> Any:
        taken, recorder = _copies("action", self.single_action_space, actions), self._recorder
        observations, rewards, terminated, truncated, info = result = self.env.step(actions)
        batch = _copies("obs", self.single_observation_space, observations)
        mode = getattr(self.unwrapped, "autoreset_mode", self.metadata.get("autoreset_mode"))
        same_step = mode is not None and gym.vector.AutoresetMode(mode) == gym.vector.AutoresetMode.SAME_STEP
        refused = None
        for env in range(self.num_envs):
            after = shown = _row(batch, env)
            if not recorder.playing(env):  # This call has reset the env, and ignored its action.
                recorder.begin(env, shown)
                continue
            done = terminated[env] or truncated[env]
            if done and same_step:
                final = info[env]["final_obs"] if isinstance(info, list) else info["final_obs"][env]
                after = _copies("obs", self.single_observation_space, final)
            try:
                recorder.step(env, _row(taken, env), rewards[env], after, self.task, terminated[env], truncated[env])
            except EpisodeStoreError as error:  # The other envs' episodes must not miss this step.
                refused = error
            if done and same_step:
                recorder.begin(env, shown)
        if refused:
            raise refused
        return result

    def close(self, **arguments: Any) -> None:
        try:
            self._recorder.close()
        finally:
            super().close(**arguments)
