"""The open episode of each recorded env, as arrays with a value for each."""

import contextlib
from collections.abc import Callable

import numpy as np

from episodestore.adapters.gymnasium.destination import Destination
from episodestore.adapters.gymnasium.infos import InfoRows
from episodestore.adapters.gymnasium.sinks import Ends
from episodestore.adapters.gymnasium.spaces import Rows, merged
from episodestore.aliases import Array
from episodestore.errors import EpisodeStoreError, SignatureError


class EnvEpisodes:
    """Pairs the actions of `count` envs with the observations before them. Calls take a mask of the envs.

    Where one env's episode fails, the others go on, and the call raises afterwards.

    Attributes:
        observation: The newest, which is the next step's or the final one.
        is_known: Whether an env has an open episode, and that observation is known.
        is_after_end: Whether its episode followed an ending with no reset. Its flags may stay up, and end nothing.
    """

    def __init__(self, destination: Destination, count: int) -> None:
        self.observation: Rows = {}
        self.is_known = np.zeros(count, bool)
        self.is_after_end = np.zeros(count, bool)
        self._destination = destination
        self._sink = destination.sink(count)
        self._has_steps = np.zeros(count, bool)
        #: The flags of each episode's newest step.
        self._terminated = np.zeros(count, bool)
        self._truncated = np.zeros(count, bool)

    def begin(self, chosen: Array, observation: Rows, *, after_end: Array | bool = False) -> None:
        """Start the envs' next episodes, and store those that were open."""
        if not chosen.any():
            return
        try:
            self.end(chosen)
        finally:
            self.observation = merged(self.observation or observation, observation, chosen)
            self.is_known |= chosen
            self.is_after_end |= chosen & after_end

    def add(self, step: Rows, info: InfoRows, flags: tuple[Array, Array], after: Rows, task: str | None) -> None:
        """Add an action and its reward to each episode that has an observation. `after` is what they led to."""
        stepping = self.is_known.copy()
        if not stepping.any():
            return
        try:
            self._destination.check_info(info, stepping)
        except SignatureError:
            self.end(stepping)
            raise
        steps = self.observation | step | info.rows
        missing = {name: ~present for name, present in info.present.items()}
        self.is_known[:] = False  # After a Ctrl-C in the next lines, neither observation is sure to be the final one.
        self._has_steps |= stepping
        refused, error = self._each(stepping, lambda envs: self._sink.add(envs, steps, missing, task))
        added = stepping & ~refused
        self._terminated[added] = flags[0][added]
        self._truncated[added] = flags[1][added]
        try:
            if error:  # Those envs have moved on, so going on with their episodes would leave a gap in them.
                self.is_known |= refused
                self.end(refused)
                raise error
        finally:
            self.observation = after
            self.is_known = added

    def end(self, chosen: Array) -> None:
        """Store these envs' episodes, if they have steps, with the flags of the last."""
        ending = chosen & self._has_steps
        attrs = self._destination.attrs
        ends = Ends(self._terminated.copy(), self._truncated.copy(), self.observation, self.is_known.copy(), attrs)
        if self.is_after_end[ending].any():
            ends = ends._replace(attrs=[attrs | {"after_end": True} if flag else attrs for flag in self.is_after_end])
        for flags in (self.is_known, self.is_after_end, self._has_steps, self._terminated, self._truncated):
            flags[chosen] = False
        if not ending.any():
            return
        try:
            refused, error = self._each(ending, lambda envs: self._sink.end(envs, ends))
            if isinstance(error, SignatureError):  # The steps before a refused observation are good.
                without_final = ends._replace(has_final=np.zeros_like(ending))
                self._each(refused, lambda envs: self._sink.end(envs, without_final))
            if error:
                raise error
        except BaseException:
            self._sink.abandon(np.flatnonzero(ending))
            raise

    def end_all(self) -> None:
        self.end(np.ones(len(self.is_known), bool))

    def _each(self, chosen: Array, call: Callable[[Array], None]) -> tuple[Array, EpisodeStoreError | None]:
        """Make a call for these envs, at once if that works. Return the mask of those that failed, and an error."""
        envs = np.flatnonzero(chosen)
        failed = np.zeros_like(chosen)
        failure = None
        if self._sink.takes_many and len(envs) > 1:
            with contextlib.suppress(SignatureError):  # It has changed nothing.
                call(envs)
                return failed, None
        for env in envs[:, None]:
            try:
                call(env)
            except EpisodeStoreError as error:
                failed[env] = True
                failure = error
        return failed, failure
