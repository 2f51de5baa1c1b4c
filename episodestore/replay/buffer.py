"""The replay buffer as users call it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Json, PathLike
from episodestore.arguments import fraction, seed_of, whole_number
from episodestore.errors import UsageError
from episodestore.fields.rates import rate_of
from episodestore.fields.signature import Signature, resolve
from episodestore.io.folder import Folder
from episodestore.replay import draws
from episodestore.replay.arguments import env_key, flat_floats, flat_integers
from episodestore.replay.demos import Demos
from episodestore.replay.handle import BufferHandle, make_store, stored_fields
from episodestore.replay.priorities import Priorities
from episodestore.sampling.goals import Goals
from episodestore.sampling.limits import check_batch
from episodestore.sampling.plan import Batch
from episodestore.sampling.transforms import Transform, apply
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.weights import Weights
from episodestore.storage import runs
from episodestore.storage.conform import Given
from episodestore.storage.draft import ending_of
from episodestore.storage.labels import attrs_to_json
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store

#: The types of `env` that `add` takes without a closer look.
_PLAIN_KEYS = {int, str, tuple, np.int64}


class ReplayBuffer:
    """A store that is written and sampled at once. Its folder is an ordinary store, new or not.

    **What is drawn.** Every valid step is equally likely. A step of an open episode is valid once its `n_step`
    rewards, the observation after them and its whole action chunk are there. New steps are drawn as they were given,
    so a lossy codec changes them slightly later on.

    **Capacity.** It counts and deletes only episodes that a `ReplayBuffer` added: the one that ended first goes,
    whole. The folder's others are drawn too: those of a writer, an import, a merge, a buffer of version 1.0.0 or a
    Stable-Baselines3 model. A new buffer's folder stays within about a quarter, plus a megabyte, of what its episodes
    take. To free space behind other episodes it copies them, and can take three times their size meanwhile, so large
    demos are cheaper as `demos`.

    **Cuts.** Open episodes may fill half of the capacity. Beyond that, the longest is stored as a truncated episode,
    and goes on in parts whose attribute "continues" has the id of the part before. No transition is lost, but sums,
    frame stacks and action chunks stop at a cut. To avoid cuts, give a capacity of at least twice the number of envs
    times the longest episode.

    **Memory.** Open and recently ended episodes take at most 32 MiB a field, apart from text and images given as
    bytes; more goes to an unnamed file in the folder. The index takes about 100 bytes an episode, and priorities
    about 10 bytes a step.

    **Crashes.** An ended episode survives a kill, and once committed a power cut. `end` commits at once until commits
    have taken 5 seconds in all, and then while they take under 2% of the time. Otherwise it writes to a journal, which
    after a kill the next `ReplayBuffer` or `repair` commits. An open episode is stored at `close` and when the program
    ends, by an exception too, but a kill loses it.

    **Sharing.** Threads may share a buffer; processes each open their own. It takes in others' episodes and edits at
    its next commit, and its episodes that were not yet committed may then get new ids. A reader whose episodes were
    evicted either still reads them or raises `StaleSnapshotError`, and calls `refresh` to see newer ones.

    Args:
        path: The store's folder.
        signature: The fields, of any kind or codec. Leave it out to open a store that exists.
        capacity: The most steps of its own to hold, open episodes included. With None nothing is deleted. One below
            the steps that earlier buffers left is refused.
        adopt: Mark the folder's episodes that no buffer has marked as this one's, for good.
        prioritized: True, or a dict that changes any of `{"alpha": 0.6, "beta": 0.4, "epsilon": 1e-6}`. A step is
            drawn in proportion to `(|error| + epsilon) ** alpha`, and a new one gets the largest priority so far.
            Priorities are not stored: after reopening, all are equal.
        seed: Fixes the draws.
        demos: A store, view or path, which is only read. Its fields must have the buffer's shapes, dtypes and order
            of `names`.
        demo_share: Exactly `round(batch_size * demo_share)` samples of a batch, at random places, are the demos'.
        mix_fps: Accept demos at another rate than the folder's "fps".
        commit_within: The most seconds that an ended episode waits for its commit, after which other processes see
            it. With 0, `end` always commits.
        n_step: This and the arguments after it are those of `Transitions`.
    """

    def __init__(
        self,
        path: PathLike,
        signature: Mapping[str, Any] | None = None,
        *,
        capacity: int | None = None,
        adopt: bool = False,
        prioritized: bool | Mapping[str, float] | None = None,
        seed: int = 0,
        demos: Store | PathLike | None = None,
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
        goals: Goals | Sequence[Goals] | None = None,
        returns: bool = False,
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
        self._rng = np.random.default_rng(seed_of(seed))
        self._transform = transform
        folder = Folder(path)
        stored = stored_fields(folder, signature)
        spec = TransitionSpec(
            stored or resolve(signature or {}),
            n_step=n_step,
            gamma=gamma,
            frame_stack=frame_stack,
            action_horizon=action_horizon,
            pad=pad,
            fields=fields,
            action=action,
            reward=reward,
            goals=goals,
            returns=returns,
        )
        self._sample_bytes = draws.sample_bytes(spec)
        self._demos = None if demos is None else Demos(demos, demo_share, spec)
        if self._demos and stored and not mix_fps:
            self._demos.check_rate(rate_of(Snapshot.latest(folder).about()), folder.path)
        if not stored:  # Only now, so that bad arguments make no store.
            make_store(folder, spec.signature, self._capacity)
        self._handle = BufferHandle(
            folder,
            spec,
            run=runs.SHARED,
            capacity=self._capacity,
            adopt=adopt,
            priorities=priorities,
            commit_within=float(commit_within),
        )

    @property
    def path(self) -> str:
        """The store's folder."""
        return self._handle.path

    @property
    def signature(self) -> Signature:
        """The fields, by name."""
        return dict(self._handle.live.spec.signature)

    @property
    def capacity(self) -> int | None:
        """The most steps of its own that it holds."""
        return self._capacity

    @property
    def num_steps(self) -> int:
        """How many steps the buffer holds, those of open episodes included, and those that the capacity leaves out."""
        return self._handle.live.num_steps

    @property
    def num_valid(self) -> int:
        """How many steps can be drawn."""
        with self._handle.lock:
            return self._handle.live.update_index()

    @property
    def tasks(self) -> list[str]:
        """The tasks that "sample/task" points into."""
        return list(self._handle.live.commits.tasks)

    def __repr__(self) -> str:
        limit = "no capacity" if self._capacity is None else f"capacity {self._capacity:,}"
        return f"<ReplayBuffer {self.path}: {self.num_steps:,} steps, {self.num_valid:,} valid, {limit}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a ReplayBuffer cannot be pickled; its folder is its state, so open that again")

    def add(
        self,
        step: Mapping[str, Given],
        *,
        env: Hashable = 0,
        task: str | None = None,
        values: Mapping[str, Given] | None = None,
    ) -> None:
        """Check and copy one step of this env's episode. After a `SignatureError` the episode is as it was.

        Args:
            step: The observation, the action taken there and its reward, by field.
            env: Any hashable, or an array or tensor of one number.
            task: It is read with an episode's first step.
            values: The per-episode fields, which are read with the first step too.
        """
        if type(env) not in _PLAIN_KEYS:
            env = env_key(env)
        with self._handle.lock:
            self._handle.usable().add(env, step, None, task, values)

    def end(
        self,
        *,
        final: Given = None,
        terminated: bool = False,
        truncated: bool = False,
        env: Hashable = 0,
        task: str | None = None,
        attrs: Mapping[str, Json] | None = None,
        values: Mapping[str, Given] | None = None,
    ) -> int | None:
        """Store this env's episode and return its id, or None if it has no steps. After an error it is still open.

        `final` is the observation after the last step. `task` and `values` replace those given at the start.
        """
        env = env_key(env)
        place = f"env {env!r}"
        with self._handle.lock:
            live = self._handle.usable()
            ending = ending_of(terminated, truncated, place)
            return live.end(env, ending, final=final, task=task, attrs=attrs_to_json(attrs, place), values=values)

    def discard(self, *, env: Hashable = 0) -> None:
        """Drop this env's open episode."""
        with self._handle.lock:
            self._handle.usable().discard(env_key(env))

    def flush(self) -> None:
        """Commit every ended episode now: other processes then see it, and it survives a power cut."""
        with self._handle.lock:
            self._handle.usable().commits.flush()

    def close(self) -> None:
        """Store the open episodes as they are, with no ending, commit, and refuse further calls."""
        self._handle.close()

    def sample(self, batch_size: int, *, beta: float | None = None, weights: Weights = None) -> Batch:
        """Draw a batch with replacement.

        Args:
            batch_size: The number of samples.
            beta: It replaces a prioritized buffer's own for this batch, so that it can be annealed.
            weights: "task", "episode" or a dict by task, as in `Sampler`. Not for a prioritized buffer.

        Returns:
            The keys of `Transitions`, in arrays that the caller owns. A prioritized buffer adds "sample/weight", the
                importance weight, whose largest in the buffer is 1. Demos have "sample/source" 1 and the weight 1.

        Raises:
            NoSamplesError: No step is valid yet.
        """
        count = whole_number(batch_size, "batch_size", 1)
        check_batch(count, self._sample_bytes, "batch_size")
        demos = self._demos
        demo_count = round(count * demos.share) if demos else 0
        with self._handle.lock:
            live = self._handle.usable()
            if beta is not None and not live.priorities:
                raise UsageError("beta is for a prioritized buffer; open it with prioritized=True")
            if weights is not None and (live.priorities or not isinstance(weights, str | Mapping)):
                raise UsageError("weights are 'task', 'episode' or a dict by task, and not for a prioritized buffer")
            own_count = count - demo_count
            luck = self._rng.bit_generator.random_raw(own_count) if live.spec.relabelling else None
            batch = draws.read_labelled(live, lambda: draws.draw(live, own_count, self._rng, weights), beta, luck)
            if demos:
                batch = demos.mix(batch, demo_count, live.commits.task_position, self._rng)
        return apply(self._transform, batch, live.spec.entries)

    def update_priorities(self, batch: Mapping[str, Given], errors: ArrayLike) -> None:
        """Set each sample's priority from its error, by "sample/episode_id" and "sample/step".

        `errors` may be a tensor, with or without a gradient. Steps evicted since, and demos, are passed over.
        """
        with self._handle.lock:
            live = self._handle.usable()
            if not live.priorities:
                raise UsageError("this buffer has no priorities; open it with prioritized=True")
            if not isinstance(batch, Mapping) or "sample/episode_id" not in batch or "sample/step" not in batch:
                raise UsageError("update_priorities needs the batch, with its sample/episode_id and sample/step")
            ids = flat_integers(batch["sample/episode_id"], "sample/episode_id")
            steps = flat_integers(batch["sample/step"], "sample/step")
            values = flat_floats(errors, "errors")
            if not len(values) == len(ids) == len(steps):
                raise UsageError(f"give one error for each of the {len(ids):,} samples, got {len(values):,}")
            if "sample/source" in batch:
                ids = np.where(flat_floats(batch["sample/source"], "sample/source") == 0, ids, -1)
            live.update_index()
            anchors = live.index.anchors_of(ids, steps)
            present = steps.view(np.uint64) < anchors["count"].view(np.uint64)  # A negative step is huge, unsigned.
            live.priorities.update(anchors["leaf"] + steps, values, present)
