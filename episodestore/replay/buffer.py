"""The replay buffer: its arguments, its checks and its draws."""

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import integers, seed_of, whole_number
from episodestore.edits import evict
from episodestore.errors import FormatError, SignatureError, UsageError
from episodestore.fields.field import memory_dtype
from episodestore.fields.rates import rate_of
from episodestore.fields.signature import Signature, resolve
from episodestore.io.folder import Folder
from episodestore.replay import draws, unclosed
from episodestore.replay.demos import Demos
from episodestore.replay.journal import Journal
from episodestore.replay.pool import Pool
from episodestore.replay.priorities import Priorities, fraction, numbers, plain
from episodestore.replay.steps import Checker
from episodestore.replay.tray import decoded
from episodestore.sampling.limits import check_batch
from episodestore.sampling.plan import Batch
from episodestore.sampling.transforms import Transform, apply
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.weights import Weights
from episodestore.storage import held_back, runs, table
from episodestore.storage.change import changing
from episodestore.storage.commit import COMMIT, payload_arrays, read_commit
from episodestore.storage.draft import ending_of, flatten_final
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from episodestore.writing.writer import Writer

#: The types of `env` that `add` takes without a closer look.
_KEYS = {int, str, tuple, np.int64}


class ReplayBuffer:
    """A store that is written and sampled at once. Its folder is an ordinary store, new or not.

    Beyond `capacity` steps, the oldest episodes that this class added are deleted. The folder's others, such as
    demos, are drawn too, but neither counted nor deleted, unless `adopt` marks them as the buffer's for good.
    `prioritized` is True, or a dict of "alpha", "beta" and "epsilon". `demos`, a store or its path, gives
    `demo_share` of each batch; `mix_fps` lets it have another rate. Other arguments are those of `Transitions`.
    An ended episode survives a kill. It is committed at once while that is cheap, and otherwise within
    `commit_within` seconds. Threads may share a buffer; processes each open their own.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        signature: Mapping[str, Any] | None = None,
        *,
        capacity: int | None = None,
        adopt: bool = False,
        prioritized: bool | Mapping[str, float] | None = None,
        seed: int = 0,
        demos: Store | str | os.PathLike[str] | None = None,
        demo_share: float = 0.5,
        mix_fps: bool = False,
        commit_within: float = 0.5,
        n_step: int | None = None,
        gamma: float = 0.99,
        frame_stack: int | None = None,
        action_horizon: int | None = None,
        pad: str = "edge",
        fields: Iterable[str] | None = None,
        action: str | None = "action",
        reward: str | None = "reward",
        transform: Transform | None = None,
    ) -> None:
        self._capacity = None if capacity is None else whole_number(capacity, "capacity", 1)
        if not isinstance(commit_within, int | float | np.integer | np.floating) or not 0 <= commit_within <= 3600:
            raise UsageError(f"commit_within is from 0 to 3600 seconds, got {commit_within!r:.60}")
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be a function from batch to batch, got {transform!r:.60}")
        if not isinstance(adopt, bool):
            raise UsageError(f"adopt is True or False, got {adopt!r:.60}")
        demo_share = fraction(demo_share, "demo_share")
        priorities = None if prioritized is None or prioritized is False else Priorities(prioritized)
        self._rng, self._transform = np.random.default_rng(seed_of(seed)), transform
        self._folder = folder = Folder(path)
        stored = _stored_fields(folder, signature)
        declared = stored or resolve(signature or {})
        rule = TransitionSpec(
            declared,
            n_step=n_step,
            gamma=gamma,
            frame_stack=frame_stack,
            action_horizon=action_horizon,
            pad=pad,
            fields=fields,
            action=action,
            reward=reward,
        )
        self._sample_bytes = draws.sample_bytes(rule)
        self._demos = None if demos is None else Demos(demos, demo_share, rule)
        if self._demos and stored and not mix_fps:
            self._demos.check_rate(rate_of(Snapshot.latest(folder).about()), folder.path)
        if not stored:  # Only now, so that bad arguments make no store.
            Writer(path, declared, shard_steps=self._capacity and max(16, self._capacity // 8)).close()
        self._held = contextlib.ExitStack()
        journal = self._open_journal(declared, float(commit_within), adopt)
        self._pool = Pool(Snapshot.latest(folder), journal, rule, self._capacity or math.inf, priorities)
        self._step = Checker(declared, [name for name, field in declared.items() if not field.per_episode], "the step")
        self._final = Checker(declared, [name for name, field in declared.items() if field.observation], "final")
        self._values = Checker(declared, [name for name, field in declared.items() if field.per_episode], "values")
        self._lock, self._pid = threading.RLock(), os.getpid()
        self._exit_hook = unclosed.ExitHook(folder, self._pool, self._lock, self._held)
        weakref.finalize(self, self._exit_hook.buffer_was_dropped).atexit = False

    def _take_run(self) -> runs.Run:
        unclosed.store_dropped(self._folder, runs.SHARED)
        return runs.SHARED

    def _open_journal(self, signature: Signature, commit_within: float, adopt: bool) -> Journal:
        """Take in what the run's earlier buffers left, unless the capacity would delete some of it at once."""
        folder = self._folder
        held_back.commit(folder)
        run = self._take_run()
        records = Snapshot.latest(folder).records
        counted = run.owns(records) | runs.unmarked(records) if adopt else run.owns(records)
        steps = int(records[counted, table.LENGTH].sum())
        if self._capacity and steps > self._capacity:
            raise UsageError(
                f"{folder.path} has {steps:,} steps, so capacity={self._capacity:,} would delete some at once; give a "
                "larger capacity, delete episodes first, or open a new buffer with this store as its demos="
            )
        journal = Journal(folder, signature, commit_within, run)
        if adopt:
            with changing(folder, None) as change:
                evict.adopt(change, run)
        if self._capacity and evict.others_hold_too_much(Snapshot.latest(folder), run):
            journal.make_room()
        return journal

    @property
    def path(self) -> str:
        return self._folder.path

    @property
    def signature(self) -> Signature:
        return dict(self._pool.rule.signature)

    @property
    def capacity(self) -> int | None:
        return self._capacity

    @property
    def num_steps(self) -> int:
        """How many steps the buffer holds, those of open episodes included, and those that the capacity leaves out."""
        return self._pool.steps + self._pool.other_steps

    @property
    def num_valid(self) -> int:
        """How many of them can be drawn."""
        with self._lock:
            return self._pool.settle()

    @property
    def tasks(self) -> list[str]:
        """The tasks that `sample/task` points into."""
        return self._pool.tasks

    def __repr__(self) -> str:
        limit = "no capacity" if self._capacity is None else f"capacity {self._capacity:,}"
        return f"<ReplayBuffer {self.path}: {self.num_steps:,} steps, {self.num_valid:,} valid, {limit}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise UsageError("a ReplayBuffer cannot be pickled; its folder is its state, so open that again")

    def add(
        self,
        step: Mapping[str, Any],
        *,
        env: Hashable = 0,
        task: str | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> None:
        """Check and copy one step of this env's episode. After a SignatureError the episode is as it was.

        `task` and `values`, the per-episode fields, are read with an episode's first step.
        """
        self._add(step, env, task, values)

    def end(
        self,
        *,
        final: Any = None,
        terminated: bool = False,
        truncated: bool = False,
        env: Hashable = 0,
        task: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> int | None:
        """Store this env's episode and return its id, or None if it has no steps. After an error it is open.

        `task` and `values` replace those given at its start.
        """
        env = _env_key(env)
        with self._lock:
            pool, place = self._usable(), f"env {env!r}"
            ending, text = ending_of(terminated, truncated, place), attrs_to_json(attrs, place)
            if (episode := pool.open.get(env)) is None or not episode.length:
                return None
            try:
                name = episode.task if task is None else label(task, "the task")
                own = episode.values if values is None else self._episode_values(values)
                if final := flatten_final(final, pool.rule.signature, "the end"):
                    pool.foresee(episode, self._final(final))
            except SignatureError as error:
                raise SignatureError(f"{place}: {error}") from None
            episode.task, episode.values = name, own
            return pool.finish(episode, ending, text)

    def discard(self, *, env: Hashable = 0) -> None:
        """Drop this env's open episode."""
        with self._lock:
            if episode := self._usable().open.get(_env_key(env)):
                self._pool.discard(episode)

    def flush(self) -> None:
        """Commit every ended episode now: other processes then see it, and it survives a power cut."""
        with self._lock:
            self._usable().journal.flush()

    def close(self) -> None:
        """Store the open episodes as they are, with no ending, commit, and refuse further calls."""
        with self._lock:
            if self._pid == os.getpid():
                self._pool.finish_all()
                self._exit_hook.cancel()
                self._pid = 0

    def sample(self, batch_size: int, *, beta: float | None = None, weights: Weights = None) -> Batch:
        """Draw a batch with replacement: the keys of `Transitions`, in arrays that the caller owns.

        A prioritized buffer adds "sample/weight", by `beta` if that is given. With demos, "sample/source" is 1
        for theirs. `weights` is "task", "episode" or a dict by task, as in `Sampler`. Raises NoSamplesError while
        no step is valid.
        """
        count = self._batch_size(batch_size)
        with self._lock:
            pool, demos = self._usable(), self._demos
            if beta is not None and not pool.priorities:
                raise UsageError("beta is for a prioritized buffer; open it with prioritized=True")
            if weights is not None and (pool.priorities or not isinstance(weights, str | Mapping)):
                raise UsageError("weights are 'task', 'episode' or a dict by task, and not for a prioritized buffer")
            theirs = round(count * demos.share) if demos else 0
            batch = draws.labelled(pool, lambda: draws.draw(pool, count - theirs, self._rng, weights), beta)
            if demos:
                batch = demos.mix(batch, theirs, pool.task, self._rng)
        return apply(self._transform, batch, pool.rule.entries)

    def update_priorities(self, batch: Mapping[str, Any], errors: ArrayLike) -> None:
        """Set the priority of each sample to |error|, by "sample/episode_id" and "sample/step".

        Steps that have been evicted since, and demos, are passed over.
        """
        with self._lock:
            pool = self._usable()
            if not pool.priorities:
                raise UsageError("this buffer has no priorities; open it with prioritized=True")
            if not isinstance(batch, Mapping) or "sample/episode_id" not in batch or "sample/step" not in batch:
                raise UsageError("update_priorities needs the batch, with its sample/episode_id and sample/step")
            ids, steps = (integers(plain(batch[k]), k).reshape(-1) for k in ("sample/episode_id", "sample/step"))
            values = numbers(errors, "errors")
            if not len(values) == len(ids) == len(steps):
                raise UsageError(f"give one error for each of the {len(ids):,} samples, got {len(values):,}")
            if "sample/source" in batch:
                ids = np.where(np.asarray(plain(batch["sample/source"])).reshape(-1) == 0, ids, -1)
            pool.settle()
            pool.priorities.update(pool.roster.at(pool.roster.find(ids), steps), values)

    def _batch_size(self, batch_size: int) -> int:
        count = whole_number(batch_size, "batch_size", 1)
        check_batch(count, self._sample_bytes, "batch_size")
        return count

    def _usable(self) -> Pool:
        if self._pid != os.getpid():
            state = "belongs to the process that opened it" if self._pid else "is closed"
            raise UsageError(f"the buffer of {self.path} {state}; open another, or read it with es.open")
        if self._pool.torn:
            raise UsageError(f"the buffer of {self.path} was interrupted; open another, which has all ended episodes")
        return self._pool

    def _add(self, step: Any, env: Hashable, task: Any = None, values: Any = None, final: Any = None) -> None:
        """With `final`, the observation that follows, the step can be drawn one call sooner."""
        if type(env) not in _KEYS:
            env = _env_key(env)
        with self._lock:
            pool = self._usable()
            episode = pool.open.get(env)
            try:
                checked, narrowing = self._step.following(step, episode.narrowing if episode else None)
                after = final and self._final(final)
                if episode is None:
                    episode = pool.begin(env, label("" if task is None else task, "task"), self._episode_values(values))
            except SignatureError as error:
                raise SignatureError(f"env {env!r}, step {episode.length if episode else 0}: {error}") from None
            episode.narrowing = narrowing
            pool.add(episode, checked, after)

    def _episode_values(self, values: Mapping[str, Any] | None) -> dict[str, Array]:
        rows, checked = {}, self._values({} if values is None else values)
        for array, value in checked.items():
            field = payload_arrays(self._pool.rule.signature)[array]
            rows[array] = np.empty((1, *field.shape), memory_dtype(field))
            rows[array][0] = decoded(field, value) if isinstance(value, bytes) else value
        return rows


def _stored_fields(folder: Folder, signature: Mapping[str, Any] | None) -> Signature:
    """Return a store's fields, with which `signature` must agree, or none if it is to give them."""
    if signature and not os.path.exists(folder.locate(COMMIT)):
        return {}
    if not os.path.exists(folder.path):
        raise FormatError(f"there is no store at {folder.path}; check the path, or give a signature to make one")
    if not (stored := read_commit(folder).signature) and not signature:
        raise SignatureError(f"{folder.path} has no signature yet; give the buffer one")
    if stored and signature:
        Writer(folder.path, signature).close()
    return stored


def _env_key(env: Any) -> Hashable:
    """A tensor hashes by identity, so as a key it would name another env at every call."""
    try:
        key: Hashable = env.item() if hasattr(env, "__array__") else env
        hash(key)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"env names one env, as a number or a string does; got {env!r:.60}") from None
    return key
