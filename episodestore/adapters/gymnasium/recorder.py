"""Following an env's resets and steps, so that no stored step spans a reset and no final observation is false."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from episodestore.adapters.gymnasium import simulators
from episodestore.adapters.gymnasium.episodes import EnvEpisodes
from episodestore.adapters.gymnasium.simulators import Env
from episodestore.adapters.gymnasium.spaces import EnvSpace, Row
from episodestore.adapters.tensors import Value, on_host, share_memory
from episodestore.aliases import Array
from episodestore.errors import EpisodeStoreError

#: The observation and the info.
ResetResult = tuple[Value, Value]
#: The observation, the reward, whether it terminated, whether it was truncated, and the info.
StepResult = tuple[Value, Value, Value, Value, Value]

#: A value with fewer entries than this may equal the next episode's first by chance.
_FEW_FLOATS = 2
_FEW_INTEGERS = 64


@dataclasses.dataclass
class _Outcome:
    """What one call of `step` did to one env."""

    #: The action and the reward.
    step: Row
    terminated: bool
    truncated: bool
    #: The observation that the call returned.
    shown: Row
    #: Whether the call also reset the env. Then `shown` starts the next episode, and `final`, if known, ends this one.
    was_reset: bool
    final: Row | None


class EnvRecorder:
    """Calls an env, and passes what happens on to `episodes`. A single env is taken as a batch of one."""

    def __init__(self, env: Env, episodes: EnvEpisodes) -> None:
        self.episodes = episodes
        self._env = env
        self._observations = EnvSpace(env, "observation")
        self._actions = EnvSpace(env, "action")
        self._set_batched(isinstance(env, VectorEnv))
        #: The fields whose final value a reset has been seen to leave alone.
        self._kept_by_reset: set[str] = set()

    def reset(self, arguments: dict[str, Value]) -> ResetResult:
        """Reset the env with these arguments, and begin an episode for each env that this has reset."""
        # Gymnasium's vector envs take the mask out of the options.
        request = arguments | {"options": dict(arguments.get("options") or {})}
        with self._ending_on_error():
            result = self._env.reset(**arguments)
            self._detect_batch(result[0])
            shown = self._rows(self._observations, result[0])
            asked = simulators.asked_to_reset(self._env, self._count, request if self._batched else {})
            was_reset = asked | self._restarted()
        with contextlib.ExitStack() as stack:  # If one episode is refused, the others must end all the same.
            for env in reversed(range(self._count)):
                if was_reset[env] or self._may_have_been_reset(env, shown[env]):
                    stack.callback(self.episodes.begin, env, shown[env])
        return result

    def step(self, action: Value, task: str | None) -> StepResult:
        """Step the env, and add the step to each env's episode. Those that begin here get this task."""
        taken = self._actions.row(action)
        refused = None
        with self._ending_on_error():
            for env in np.flatnonzero(self._restarted()).tolist():  # As by `env.unwrapped.reset()`.
                self.episodes.end(env)
            result = self._env.step(action)
            for env, outcome in enumerate(self._outcomes(taken, result)):
                try:
                    self._follow(env, outcome, task)
                except EpisodeStoreError as error:  # The other envs' episodes must not miss this step.
                    refused = error
        if refused:
            raise refused
        return result

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """Store the steps so far. They cannot go on, since nobody knows how far a failed call moved the envs."""
        try:
            yield
        except BaseException as error:
            try:
                self.episodes.end_all()
            except EpisodeStoreError as failure:
                error.add_note(f"An open episode could not be stored: {failure}")
            else:
                error.add_note("The steps before this call are stored; their episodes end there.")
            raise

    def _detect_batch(self, observation: Value) -> None:
        """Learn whether a `gym.Env` steps a batch, which only its observations tell for sure."""
        if not self._batched and self._observations.is_batch(observation):
            self._set_batched(True)

    def _set_batched(self, batched: bool) -> None:
        self._batched = batched
        self._count = (simulators.batch_size_of(self._env) or 1) if batched else 1
        self._mode = simulators.autoreset_mode_of(self._env, batched)
        self._step_counts: Array | None = None

    def _rows(self, space: EnvSpace, value: Value) -> list[Row]:
        """Return a copy of each env's part of a value."""
        copy = space.row(value)
        return space.rows(copy, self._count) if self._batched else [copy]

    def _restarted(self) -> Array:
        """Return whose step count has gone back to 0 since the last look. None has, if the simulator keeps no count."""
        before = self._step_counts
        self._step_counts = simulators.step_counts(self._env, self._count)
        if before is None or self._step_counts is None:
            return np.zeros(self._count, bool)
        restarted: Array = (before > 0) & (self._step_counts == 0)
        return restarted

    def _may_have_been_reset(self, env: int, shown: Row) -> bool:
        """Judge an env that a partial reset did not name: some vector envs reset all, whatever the options say."""
        if self._step_counts is not None or simulators.is_stock_vector(self._env):
            return False
        return not _same(shown, self.episodes.observation(env))

    def _outcomes(self, taken: Row, result: StepResult) -> list[_Outcome]:
        observations, rewards, terminated, truncated, info = result
        self._detect_batch(observations)
        shown = self._rows(self._observations, observations)
        actions = self._actions.rows(taken, self._count) if self._batched else [taken]
        rewards = self._per_env(rewards)
        terminated = self._per_env(terminated).astype(bool)
        truncated = self._per_env(truncated).astype(bool)
        done = terminated | truncated
        given = simulators.final_observations(self._env, info) if self._batched and done.any() else None
        was_reset = self._restarted()
        if self._mode == AutoresetMode.NEXT_STEP:
            was_reset &= done
        if self._mode == AutoresetMode.SAME_STEP or given is not None:
            was_reset |= done
        finals = self._finals(given, observations, done)
        return [
            _Outcome(
                step=actions[env] | {"reward": rewards[env]},
                terminated=bool(terminated[env]),
                truncated=bool(truncated[env]),
                shown=shown[env],
                was_reset=bool(was_reset[env]),
                final=finals.get(env),
            )
            for env in range(self._count)
        ]

    def _per_env(self, values: Value) -> Array:
        return np.broadcast_to(np.ravel(on_host(values)), self._count)

    def _finals(self, given: Value, observations: Value, done: Array) -> dict[int, Row]:
        """Return the final observations that the simulator gave for the envs that are done."""
        envs = np.flatnonzero(done).tolist()
        if given is None:
            return {}
        is_one_for_each = isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object)
        if is_one_for_each:
            return {env: self._observations.row(given[env]) for env in envs if given[env] is not None}
        newest = self._observations.parts(observations)
        if any(share_memory(part, newest[name]) for name, part in self._observations.parts(given).items()):
            return {}  # The reset has written over them.
        rows = self._rows(self._observations, given)
        return {env: rows[env] for env in envs}

    def _follow(self, env: int, outcome: _Outcome, task: str | None) -> None:
        """Add one env's step, and end or begin its episode if the step calls for that."""
        before = self.episodes.observation(env)
        done = outcome.terminated or outcome.truncated
        after_end = self.episodes.is_after_end(env)
        try:
            # With no observation before it there is no step: this call was the env's reset, or followed an unseen one.
            if before is not None:
                after = self._true_final(before, outcome) if outcome.was_reset else outcome.shown
                self.episodes.add(
                    env, outcome.step, after, task=task, terminated=outcome.terminated, truncated=outcome.truncated
                )
        finally:
            if outcome.was_reset:
                self.episodes.begin(env, outcome.shown)
            elif done and self._mode == AutoresetMode.NEXT_STEP:
                self.episodes.end(env)
            elif (done and not after_end) or self.episodes.observation(env) is None:
                self.episodes.begin(env, outcome.shown, after_end=done or after_end)

    def _true_final(self, before: Row, outcome: _Outcome) -> Row | None:
        """Return the final observation, unless the reset has written the next first one over a reused array."""
        final = outcome.final
        if final is None:
            return None
        self._kept_by_reset |= {name for name in final if not np.array_equal(final[name], outcome.shown[name])}
        for name, part in final.items():
            if name in self._kept_by_reset or not isinstance(part, np.ndarray) or np.array_equal(part, before[name]):
                continue
            # While other fields differ, a flag or a small count may well have taken its first value by chance.
            few = _FEW_FLOATS if part.dtype.kind == "f" else _FEW_INTEGERS
            by_chance = bool(self._kept_by_reset) and part.size < few
            if not by_chance:
                return None
        return final


def _same(one: Row, other: Row | None) -> bool:
    return other is not None and all(np.array_equal(one[name], other[name]) for name in one)
