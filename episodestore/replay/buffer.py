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
from episodestore.replay.arguments import env_key
from episodestore.replay.demos import Demos
from episodestore.replay.handle import BufferHandle, make_store, stored_fields
from episodestore.replay.reader import BufferReader
from episodestore.replay.remembered import Last, SavedGenerator, chosen_settings, save_settings
from episodestore.replay.reweighing import update_priorities
from episodestore.replay.running_stats import RunningStats
from episodestore.sampling.goals import Goals
from episodestore.sampling.limits import check_batch
from episodestore.sampling.live import Buffer, Request
from episodestore.sampling.plan import Batch
from episodestore.sampling.transforms import Transform, apply, check_transform
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.weights import Weights
from episodestore.stats.moments import Stats
from episodestore.storage import runs
from episodestore.storage.conform import Given
from episodestore.storage.draft import ending_of
from episodestore.storage.labels import attrs_to_json
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store

#: The types of `env` that `add` takes without a closer look.
_PLAIN_KEYS = {int, str, tuple, np.int64}


class ReplayBuffer(Buffer):
    """A store that is written and sampled at once. Its folder is an ordinary store, new or not.

    **What is drawn.** Every valid step is equally likely. A step of an open episode is valid once its `n_step`
    rewards, the observation after them and its whole action chunk are there. New steps are drawn as they were given,
    so a lossy codec changes them slightly later on. `Windows`, `Sequences` and `Transitions` take a buffer too.

    **Capacity.** It counts and deletes only episodes that a `ReplayBuffer` added: the one that ended first goes,
    whole. The folder's others are drawn too: those of a writer, an import, a merge, a buffer of version 1.0.0 or a
    Stable-Baselines3 model. A new buffer's folder stays within about a quarter, plus a megabyte, of what its episodes
    take. To free space behind other episodes it copies them, and can take three times their size meanwhile, so large
    demos are cheaper as `demos`.

    **Cuts.** Open episodes may fill half of the capacity. Beyond that, the longest is stored as a truncated episode,
    and goes on in parts whose attribute "continues" has the id of the part before. No transition is lost, but sums,
    frame stacks and windows stop at a cut, and returns before it are masked. To avoid cuts, give a capacity of at
    least twice the number of envs times the longest episode.

    **Memory.** Open and recently ended episodes take at most 32 MiB a field, apart from text and images given as
    bytes; more goes to an unnamed file in the folder. The index takes about 150 bytes an episode, and priorities
    about 20 bytes a step.

    **Crashes.** An ended episode survives a kill, and once committed a power cut. `end` commits at once until commits
    have taken 5 seconds in all, and then while they take under 2% of the time. Otherwise it writes to a journal, which
    after a kill the next reader commits, if it may write there. An open episode is stored at `close` and when the
    program ends, by an exception too, but a kill loses it. The capacity, the priorities and the place in the random
    numbers survive a kill too.

    **Sharing.** Threads may share a buffer; processes each open their own. It takes in others' commits when it draws
    or counts, as often as a twentieth of its time allows. Its episodes that were not yet committed may then get new
    ids. Only the priorities of the first process to set any are saved. A reader whose episodes were evicted either
    still reads them or raises `StaleSnapshotError`, and calls `refresh` to see newer ones.

    Args:
        path: The store's folder.
        signature: The fields, of any codec, but none optional or a stream. Leave it out to open a store that exists.
        capacity: The most steps of its own to hold, open episodes included. With None nothing is deleted. One below
            the steps that earlier buffers left is refused. `"last"` is that of the folder's last buffer, or None.
        adopt: Mark the folder's episodes that no buffer has marked as this one's, for good.
        prioritized: True, or a dict that changes any of `{"alpha": 0.6, "beta": 0.4, "epsilon": 1e-6}`. A step is
            drawn in proportion to `(|error| + epsilon) ** alpha`, and a new one gets the largest priority so far.
            `"last"` is as in the folder's last buffer, or False.
        seed: Fixes the draws of `sample`. They go on from those of the folder's last buffer, unless that had another
            seed. `"last"` is its seed, or 0.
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
        capacity: int | Last | None = "last",
        adopt: bool = False,
        prioritized: bool | Mapping[str, float] | Last | None = "last",
        seed: int | Last = "last",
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
        folder = Folder(path)
        settings = chosen_settings(folder, capacity, prioritized)
        self._capacity = settings.capacity
        if not isinstance(commit_within, int | float | np.integer | np.floating) or not 0 <= commit_within <= 3600:
            raise UsageError(f"commit_within is from 0 to 3600 seconds, got {commit_within!r:.60}")
        check_transform(transform)
        if not isinstance(adopt, bool):
            raise UsageError(f"adopt is True or False, got {adopt!r:.60}")
        demo_share = fraction(demo_share, "demo_share")
        given_seed = None if seed == "last" else seed_of(seed)
        self._transform = transform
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
        self._demos = None if demos is None else Demos(demos, demo_share, spec)
        if self._demos and stored and not mix_fps:
            self._demos.check_rate(rate_of(Snapshot.latest(folder).about()), folder.path)
        if not stored:  # Only now, so that bad arguments make no store.
            make_store(folder, spec.signature, self._capacity)
        self._handle = BufferHandle(
            folder,
            spec.signature,
            run=runs.SHARED,
            capacity=self._capacity,
            adopt=adopt,
            prioritized=settings.prioritized,
            commit_within=float(commit_within),
        )
        save_settings(folder, settings)
        self._generator = SavedGenerator(folder, given_seed)
        self._transitions = self._reader_for(Request(spec, spec.anchor_rule(), [], spec.settings))
        self._stats: dict[str, RunningStats] = {}

    @property
    def path(self) -> str:
        """The store's folder."""
        return self._handle.path

    @property
    def signature(self) -> Signature:
        """The fields, by name."""
        return dict(self._handle.live.signature)

    @property
    def capacity(self) -> int | None:
        """The most steps of its own that it holds."""
        return self._capacity

    @property
    def num_steps(self) -> int:
        """How many steps the buffer holds, those of open episodes included, and those that the capacity leaves out."""
        with self._handle.lock:
            return self._handle.up_to_date().num_steps

    @property
    def num_valid(self) -> int:
        """How many steps can be drawn."""
        return self._transitions.size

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
            self._handle.usable()
            self._handle.single.add(env, step, None, task, values)

    def add_batch(
        self,
        steps: Mapping[str, Given],
        *,
        terminated: Given = False,
        truncated: Given = False,
        final: Given = None,
        active: Given = None,
        task: str | Sequence[str] | None = None,
        attrs: Mapping[str, Given] | Sequence[Mapping[str, Json] | None] | None = None,
        values: Mapping[str, Given] | None = None,
    ) -> None:
        """Add a step for each of the envs 0, 1, 2 and so on, and store the episodes that end there in one commit.

        Each argument is arrays, tensors or lists with a row for each env. After a `SignatureError`, which names the
        field and the env, the buffer is as it was.

        Args:
            steps: The observations, the actions taken there and their rewards, by field.
            terminated: Where it is True, the episode ends with this step.
            truncated: The same.
            final: The observations after these steps, in any form that `end` takes, or a list of each env's. Only
                the rows of envs that end are read. With None, they end with no final observation.
            active: Where it is False, nothing of the env is read or stored, as at the step that only resets it.
            task: One, or one for each env. It is read with an episode's first step.
            attrs: A dict for each env, or one dict, in which a list or array as long as the envs gives each its own
                value. They are read with an episode's last step.
            values: The per-episode fields, each with one value or one for each env. They are read with the first step.
        """
        with self._handle.lock:
            live = self._handle.usable()
            batches = self._handle.batches
            batches.add(
                live.open.lanes.numbered(batches.count_envs(steps)),
                steps,
                terminated=terminated,
                truncated=truncated,
                final=final,
                active=active,
                task=task,
                attrs=attrs,
                values=values,
            )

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
            self._handle.usable()
            ending = ending_of(terminated, truncated, place)
            text = attrs_to_json(attrs, place)
            return self._handle.single.end(env, ending, final=final, task=task, attrs=text, values=values)

    def discard(self, *, env: Hashable = 0) -> None:
        """Drop this env's open episode."""
        with self._handle.lock:
            live = self._handle.usable()
            live.discard(live.open.lanes.of(env_key(env)))

    def flush(self) -> None:
        """Commit every ended episode now: other processes then see it, and it survives a power cut."""
        with self._handle.lock:
            self._handle.usable().commits.flush()

    def close(self) -> None:
        """Store the open episodes as they are, with no ending, commit, and refuse further calls."""
        self._handle.close()
        self._generator.close()

    def sample(self, batch_size: int, *, beta: float | None = None, weights: Weights = None) -> Batch:
        """Draw a batch with replacement.

        Args:
            batch_size: The number of samples.
            beta: It replaces a prioritized buffer's own for this batch, so that it can be annealed.
            weights: "task", "episode" or a dict by task, as in `Sampler`. Not for a prioritized buffer.

        Returns:
            The keys of `Transitions`, in arrays that the caller owns. A prioritized buffer adds "sample/weight", the
                importance weight, whose largest in the buffer is 1, and "sample/buffer", by which `update_priorities`
                knows its own. Demos have "sample/source" 1 and the weight 1.

        Raises:
            NoSamplesError: No step is valid yet.
        """
        count = whole_number(batch_size, "batch_size", 1)
        check_batch(count, self._transitions.bytes_per_sample, "batch_size")
        demos = self._demos
        demo_count = round(count * demos.share) if demos else 0
        with self._handle.lock:
            live = self._handle.current()
            if beta is not None and not live.priorities:
                raise UsageError("beta is for a prioritized buffer; open it with prioritized=True")
            if weights is not None and (live.priorities or not isinstance(weights, str | Mapping)):
                raise UsageError("weights are 'task', 'episode' or a dict by task, and not for a prioritized buffer")
            rng = self._generator.rng
            batch = self._transitions.sample(live, count - demo_count, rng, weights, beta=beta).batch
            if demos:
                batch = demos.mix(batch, demo_count, live.commits.task_position, rng)
            self._generator.save()
        return apply(self._transform, batch, self._transitions.entries)

    def update_priorities(self, batch: Mapping[str, Given], errors: ArrayLike) -> None:
        """Set each sample's priority from its error, by "sample/episode_id" and "sample/step".

        The batch may be of `sample`, of any samples of this buffer, or of a `Mixture` with some. `errors` has one
        number for each sample, and may be a tensor with a gradient. Other sources' samples, and steps that were evicted
        since, are passed over.
        """
        with self._handle.lock:
            update_priorities(self._handle, batch, errors, has_demos=self._demos is not None)

    def stats(self, field: str) -> Stats:
        """Return a field's statistics over the steps that the buffer holds now, those of open episodes included.

        They are kept from call to call, so a call reads little more than the new steps. Only quantiles read all: the
        same steps, less any that were evicted since. If that is over a tenth, they raise `StaleSnapshotError`.
        """
        with self._handle.lock:
            live = self._handle.current()
            if field not in self._stats:
                self._stats[field] = RunningStats(self._handle, field)
            return live.reading(lambda: self._stats[field].now(live))

    def _as_store(self) -> Store:
        with self._handle.lock:
            return Store(Selection(self._handle.current().open.pending.snapshot))

    def _reader_for(self, request: Request) -> BufferReader:
        with self._handle.lock:
            return BufferReader(self._handle, request)


def handle_of(buffer: ReplayBuffer) -> BufferHandle:
    """Return what is behind a buffer."""
    return buffer._handle  # noqa: SLF001 (it unwraps this module's facade)
