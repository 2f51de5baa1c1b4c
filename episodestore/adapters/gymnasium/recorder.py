"""Following an env's resets and steps, so that no stored step spans a reset and no final observation is false."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from episodestore.adapters.gymnasium import simulators
from episodestore.adapters.gymnasium.destination import Destination
from episodestore.adapters.gymnasium.episodes import EnvEpisodes
from episodestore.adapters.gymnasium.infos import InfoRows
from episodestore.adapters.gymnasium.simulators import Env
from episodestore.adapters.gymnasium.spaces import EnvSpace, Rows, equal_rows, merged, rows_of_one
from episodestore.adapters.tensors import Value, copied, on_host, share_memory
from episodestore.aliases import Array
from episodestore.errors import EpisodeStoreError, SignatureError

#: The observation and the info.
ResetResult = tuple[Value, Value]
#: The observation, the reward, whether it terminated, whether it was truncated, and the info.
StepResult = tuple[Value, Value, Value, Value, Value]

#: A value with fewer entries than this may equal the next episode's first by chance.
_FEW_FLOATS = 2
_FEW_INTEGERS = 64


class _Outcome(NamedTuple):
    """What one call of `step` did to each env that is recorded."""

    #: The action and the reward.
    step: Rows
    info: InfoRows
    terminated: Array
    truncated: Array
    #: The observation that the call returned.
    shown: Rows
    #: Whether the call also reset the env. Then `shown` starts the next episode, and `final`, if known, ends this one.
    was_reset: Array
    final: Rows
    has_final: Array


class EnvRecorder:
    """Calls an env, and passes on what happens to its `kept` envs, or all. A single env is taken as a batch of one."""

    def __init__(self, env: Env, destination: Destination, kept: Array | None) -> None:
        self._env = env
        self._destination = destination
        self._kept = kept
        self._observations = EnvSpace(env, "observation")
        self._actions = EnvSpace(env, "action")
        self._set_batched(isinstance(env, VectorEnv) or kept is not None)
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
            was_reset = self._per_env(asked) | self._restarted()
        self._episodes.begin(was_reset | self._may_have_been_reset(shown), shown)
        return result

    def step(self, action: Value, task: str | None) -> StepResult:
        """Step the env, and add the step to each env's episode. Those that begin here get this task."""
        taken = copied(self._actions.parts(action))
        refused = None
        with self._ending_on_error():
            self._episodes.end(self._restarted())  # As by `env.unwrapped.reset()`.
            result = self._env.step(action)
            outcome = self._outcome(taken, result)
            try:
                self._follow(outcome, task)
            except EpisodeStoreError as error:  # The other envs' episodes go on.
                refused = error
        if refused:
            raise refused
        return result

    def close(self) -> None:
        """Store every open episode, and close the writer unless it is the caller's."""
        try:
            self._episodes.end_all()
        finally:
            self._destination.close()

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """Store the steps so far. They cannot go on, since nobody knows how far a failed call moved the envs."""
        try:
            yield
        except BaseException as error:
            try:
                self._episodes.end_all()
            except EpisodeStoreError as failure:
                error.add_note(f"An open episode could not be stored: {failure}")
            else:
                error.add_note("The steps before this call are stored; their episodes end there.")
            raise

    def _detect_batch(self, observation: Value) -> None:
        """Learn whether a `gym.Env` steps a batch, which only its observations tell for sure."""
        if not self._batched and self._observations.is_batch(observation):
            self._episodes.end_all()
            self._set_batched(True)

    def _set_batched(self, batched: bool) -> None:
        self._batched = batched
        self._count = (simulators.batch_size_of(self._env) or 1) if batched else 1
        self._mode = simulators.autoreset_mode_of(self._env, batched)
        self._step_counts: Array | None = None
        self._episodes = EnvEpisodes(self._destination, self._count if self._kept is None else len(self._kept))

    def _rows(self, space: EnvSpace, value: Value) -> Rows:
        return self._rows_of_parts(space, space.parts(value))

    def _rows_of_parts(self, space: EnvSpace, parts: dict[str, Value]) -> Rows:
        return space.rows(parts, self._count, self._kept) if self._batched else rows_of_one(parts)

    def _per_env(self, values: Value) -> Array:
        """Return a copy of the value of each env that is recorded, from one for each env or one for all."""
        rows = np.broadcast_to(np.ravel(on_host(values)), self._count)
        return rows.copy() if self._kept is None else rows[self._kept]

    def _restarted(self) -> Array:
        """Return whose step count has gone back to 0 since the last look. None has, if the simulator keeps no count."""
        before = self._step_counts
        self._step_counts = simulators.step_counts(self._env, self._count)
        if before is None or self._step_counts is None:
            return np.zeros_like(self._episodes.is_known)
        return self._per_env((before > 0) & (self._step_counts == 0))

    def _may_have_been_reset(self, shown: Rows) -> Array:
        """Judge the envs that a partial reset did not name: some vector envs reset all, whatever the options say."""
        episodes = self._episodes
        if self._step_counts is not None or simulators.is_stock_vector(self._env):
            return np.zeros_like(episodes.is_known)
        is_same = episodes.is_known.copy()
        for name, rows in episodes.observation.items():
            is_same &= equal_rows(rows, shown[name])
        return ~is_same

    def _outcome(self, taken: dict[str, Value], result: StepResult) -> _Outcome:
        observations, rewards, terminated, truncated, info = result
        self._detect_batch(observations)
        shown = self._rows(self._observations, observations)
        terminated = self._per_env(terminated).astype(bool)
        truncated = self._per_env(truncated).astype(bool)
        done = terminated | truncated
        given = simulators.final_observations(self._env, info) if self._batched and done.any() else None
        was_reset = self._restarted()
        if self._mode == AutoresetMode.NEXT_STEP:
            was_reset &= done
        if self._mode == AutoresetMode.SAME_STEP or given is not None:
            was_reset |= done
        entries = InfoRows(self._destination.info_names, info, self._count if self._batched else None, self._kept)
        entries.prefer_final(was_reset & done)
        step = self._rows_of_parts(self._actions, taken) | {"reward": self._per_env(rewards)}
        final, has_final = self._finals(given, observations, shown, done)
        return _Outcome(step, entries, terminated, truncated, shown, was_reset, final, has_final)

    def _finals(self, given: Value, observations: Value, shown: Rows, done: Array) -> tuple[Rows, Array]:
        """Return the final observations that the simulator gave, and the mask of the envs that are done and got one."""
        if isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype == object):
            return self._finals_of_each(given, shown, done)
        if given is not None:
            newest = self._observations.parts(observations)
            # If they share memory, the reset has written over them.
            if not any(share_memory(part, newest[name]) for name, part in self._observations.parts(given).items()):
                return self._rows(self._observations, given), done
        return shown, np.zeros_like(done)

    def _finals_of_each(self, given: Value, shown: Rows, done: Array) -> tuple[Rows, Array]:
        envs = self._per_env(np.arange(self._count))
        finals = {name: rows.copy() for name, rows in shown.items()}
        has_final = np.zeros_like(done)
        for at in np.flatnonzero(done).tolist():
            if given[envs[at]] is None:
                continue
            for name, row in rows_of_one(self._observations.parts(given[envs[at]])).items():
                if row.shape[1:] != shown[name].shape[1:]:
                    raise SignatureError(f"env {envs[at]}: the final {name!r} has the shape {row.shape[1:]}")
                finals[name][at] = row[0]
            has_final[at] = True
        return finals, has_final

    def _follow(self, outcome: _Outcome, task: str | None) -> None:
        """Add the step, and end or begin the episodes for which it calls for that.

        An env with no observation before it has made no step: this call was its reset, or followed an unseen one.
        """
        episodes = self._episodes
        was_reset = outcome.was_reset
        done = outcome.terminated | outcome.truncated
        was_after_end = episodes.is_after_end.copy()
        is_final = self._true_finals(outcome, was_reset & outcome.has_final & episodes.is_known)
        after = merged(outcome.shown, outcome.final, is_final)
        try:
            episodes.add(outcome.step, outcome.info, (outcome.terminated, outcome.truncated), after, task)
        finally:
            episodes.is_known &= is_final | ~was_reset
            awaits_reset = done & ~was_reset & (self._mode == AutoresetMode.NEXT_STEP)
            goes_on = ~was_reset & ~awaits_reset & ((done & ~was_after_end) | ~episodes.is_known)
            try:
                episodes.end(was_reset | awaits_reset | goes_on)
            finally:
                episodes.begin(was_reset | goes_on, outcome.shown, after_end=goes_on & (done | was_after_end))

    def _true_finals(self, outcome: _Outcome, given: Array) -> Array:
        """Return which of the given final observations no reset has overwritten with the next first one."""
        if not given.any():
            return given
        final = {name: rows[given] for name, rows in outcome.final.items()}
        self._kept_by_reset |= {name for name in final if not equal_rows(final[name], outcome.shown[name][given]).all()}
        is_true = given.copy()
        for name, rows in final.items():
            # While other fields differ, a flag or a small count may well have taken its first value by chance.
            few = _FEW_FLOATS if rows.dtype.kind == "f" else _FEW_INTEGERS
            by_chance = bool(self._kept_by_reset) and rows[0].size < few if rows.ndim > 1 else True
            if name not in self._kept_by_reset and not by_chance:
                is_true[given] &= equal_rows(rows, self._episodes.observation[name][given])
        return is_true
