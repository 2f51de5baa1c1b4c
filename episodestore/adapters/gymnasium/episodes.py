"""The open episode of each recorded env, in a writer or a replay buffer."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable

from episodestore import opening
from episodestore.adapters.gymnasium.spaces import Row
from episodestore.aliases import Attrs, PathLike
from episodestore.errors import EpisodeStoreError, SignatureError
from episodestore.fields import rates
from episodestore.fields.field import describe
from episodestore.fields.signature import Signature
from episodestore.replay.buffer import ReplayBuffer
from episodestore.writing.recording import Recording
from episodestore.writing.writer import Writer

#: Where `record` puts episodes.
Target = PathLike | Writer | ReplayBuffer
_serials = itertools.count()


@dataclasses.dataclass
class _OpenEpisode:
    """An episode that an env is in. The flags are those of its newest step."""

    #: Its name in a buffer. Each has a new one: wrappers may share a buffer, and one that failed to end must not grow.
    key: str
    #: The newest observation, which is the next step's or the final one. None if it is not known.
    observation: Row | None
    #: Whether the env went on without a reset after an ending. Its flags may then stay up, so they end nothing.
    after_end: bool
    recording: Recording | None = None
    terminated: bool = False
    truncated: bool = False


class EnvEpisodes:
    """Pairs each env's actions with the observations before them. `rate` is the envs' steps a second, if known."""

    def __init__(self, to: Target, fields: Signature, *, rate: float | None, mix_fps: bool) -> None:
        self._owns_writer = not isinstance(to, Writer | ReplayBuffer)
        self._to = to if isinstance(to, Writer | ReplayBuffer) else Writer(to, mix_fps=mix_fps)
        self._open: dict[int, _OpenEpisode] = {}
        self._attrs: Attrs = {}
        if self._owns_writer or not self._to.signature:
            self._declare_fields(fields)
        if rate is not None:
            self._declare_rate(rate, mix_fps)

    def begin(self, env: int, observation: Row, *, after_end: bool = False) -> None:
        """Start the env's next episode, and store the one that was open."""
        try:
            self.end(env)
        finally:
            key = f"{env}, recording {next(_serials)}"
            self._open[env] = _OpenEpisode(key=key, observation=observation, after_end=after_end)

    def observation(self, env: int) -> Row | None:
        """Return the observation that the env's next action follows, or None if it has no open episode."""
        return self._open[env].observation if env in self._open else None

    def is_after_end(self, env: int) -> bool:
        """Say whether the env's open episode followed an ending with no reset."""
        return env in self._open and self._open[env].after_end

    def add(
        self, env: int, step: Row, after: Row | None, *, task: str | None, terminated: bool, truncated: bool
    ) -> None:
        """Add an action and its reward. `after` is the observation that they led to, if that is known."""
        episode = self._open[env]
        before = episode.observation
        assert before is not None
        episode.observation = None  # After a Ctrl-C in the next lines, neither observation is sure to be the final one.
        try:
            self._write(episode, before | step, task)
        except EpisodeStoreError:
            episode.observation = before
            self.end(env)  # The env has moved on, so going on with this episode would leave a gap in it.
            raise
        episode.observation = after
        episode.terminated = terminated
        episode.truncated = truncated

    def end(self, env: int) -> None:
        """Store the env's episode, if it has steps, with the flags of the last."""
        episode = self._open.pop(env, None)
        if episode is None:
            return
        end: Callable[..., object]
        if isinstance(self._to, ReplayBuffer):
            end = functools.partial(self._to.end, env=episode.key)
        elif episode.recording is not None:
            end = episode.recording.end
        else:
            return
        attrs = self._attrs | {"after_end": True} if episode.after_end else self._attrs
        end = functools.partial(end, terminated=episode.terminated, truncated=episode.truncated, attrs=attrs)
        try:
            end(final=episode.observation)
        except SignatureError:  # The steps before a refused observation are good.
            end()
            raise

    def end_all(self) -> None:
        """Store every open episode, even if one of them fails."""
        with contextlib.ExitStack() as stack:
            for env in sorted(self._open, reverse=True):
                stack.callback(self.end, env)

    def close(self) -> None:
        """Store every open episode, and close the writer unless it is the caller's."""
        try:
            self.end_all()
        finally:
            if self._owns_writer:
                self._to.close()

    def _write(self, episode: _OpenEpisode, step: Row, task: str | None) -> None:
        if isinstance(self._to, ReplayBuffer):
            self._to.add(step, env=episode.key, task=task)
            return
        if episode.recording is None:
            episode.recording = self._to.episode(task=task)
        episode.recording.add(step)

    def _declare_fields(self, fields: Signature) -> None:
        """Give a new store these fields, or check that the store has them. It keeps its codecs, which spaces lack."""
        declared = dict(fields)
        for name, stored in self._to.signature.items():
            if name in fields and describe(stored) == describe(fields[name]):
                declared[name] = stored
        Writer(self._to.path, declared).close()

    def _declare_rate(self, rate: float, mix_fps: bool) -> None:
        """Give an empty store this rate, or else the episodes, where it is not the store's."""
        store = opening.open(self._to.path)
        stored = rates.rate_of(store.attrs)
        if not mix_fps:
            rates.check_rate(stored, rate, store=store.path, source="the env")
        if stored is None and not len(store):
            Writer(store.path, attrs={"fps": rate}).close()
        elif stored is None or not rates.same_rate(stored, rate):
            self._attrs = {"fps": rate}  # As the store's, it would speak for the earlier episodes too.
