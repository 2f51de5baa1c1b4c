"""RoboBase's buffer: its arguments, adding steps, and drawing them uniformly."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from episodestore import opening
from episodestore.adapters.robobase.batches import TRUNCATION, transitions_at, windows_to
from episodestore.adapters.tensors import Value, on_host
from episodestore.aliases import Array, PathLike
from episodestore.arguments import whole_number
from episodestore.errors import SignatureError, UsageError
from episodestore.extras import require
from episodestore.fields.field import Field
from episodestore.replay.ring.buffer import Ring, ring_signature
from episodestore.replay.ring.view import Places, RingView
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.plan import Batch
from episodestore.sampling.transition_spec import TransitionSpec

if TYPE_CHECKING:
    from torch.utils import data
else:
    data = require("torch.utils.data", "torch")

#: The ring has one task.
TASK = ""

#: Gymnasium's spaces by name, or anything else that has a shape and a dtype.
Spaces = Mapping[str, Any]
Step = dict[str, Value]


def _frame_stack_of(spaces: Spaces) -> int:
    first_axes = {space.shape[:1] for space in spaces.values()}
    if len(first_axes) != 1 or () in first_axes:
        shapes = {name: space.shape for name, space in spaces.items()}
        raise UsageError(f"observation_elements must all start with the same frame-stack axis, got {shapes}")
    return steps_in_sample(first_axes.pop()[0], "the frame stack of observation_elements")


class UniformReplayBuffer(data.IterableDataset[Step]):
    """RoboBase's buffer, with its arguments. As there, a draw picks an ended episode and then a step.

    Axis 0 of each observation's shape is the frame stack, and that of `action_shape` the action sequence. `add` takes
    single steps. With `action_chunks` it takes blocks of up to `action_shape`, and batches give them as they came.

    Draws follow `np.random.seed`. Values are copied as they are added, and may be tensors on any device. Subclasses
    that use the original's private attributes do not carry over. What else differs:

    - `save_dir` is a store, and the buffer goes on from its episodes, so a second buffer needs another folder. Without
      it, the store is under `TMPDIR`, and goes with the buffer.
    - Beyond `replay_capacity` the oldest episodes are not drawn, and are deleted if this buffer added them.
    - "mask/action" is False for the zeros after an episode's end. Sequential batches have no such key.
    - A step with fewer than `nstep` to go gets a shorter sum and its "discount", where RoboBase raises or reads an
      unset row.
    - Each worker maps the whole store and sees new episodes, so `num_workers` need not be given to the buffer.
    - Indices wrap at `replay_capacity`. One that is no longer held raises in `sample`.
    - A `sequential` window that passes its episode's end goes on in the next episode, not in a random one. It has an
      index that no step has, so `sample(indices=)` gives it again. RoboBase's `add_demo_to_replay_buffer` skips
      `add_final` in this mode: make it call that.

    It refuses `preprocess_every_sample`, a reward that is not one float32, a value that its dtype cannot hold, `add`
    after an ending and before `add_final`, an episode or a sample longer than the capacity, a stack or sequence of more
    than 1,000,000 steps, and a batch that would not fit in memory.
    """

    def __init__(
        self,
        batch_size: int = 32,
        replay_capacity: int = 1_000_000,
        nstep: int = 1,
        gamma: float = 0.99,
        action_shape: Sequence[int] = (),
        action_dtype: DTypeLike = np.float32,
        reward_shape: Sequence[int] = (),
        reward_dtype: DTypeLike = np.float32,
        observation_elements: Spaces | None = None,
        extra_replay_elements: Spaces | None = None,
        save_dir: PathLike | None = None,
        purge_replay_on_shutdown: bool = True,
        preprocessing_fn: Sequence[Callable[[list[Step]], list[Step]]] | None = None,
        preprocess_every_sample: bool = False,
        num_workers: int = 0,
        fetch_every: int = 100,
        sequential: bool = False,
        transition_seq_len: int = 1,
        *,
        action_chunks: bool = False,
    ) -> None:
        spaces = dict(observation_elements or {})
        extras = {} if extra_replay_elements is None else extra_replay_elements
        self.frame_stack = _frame_stack_of(spaces)
        if not len(action_shape):
            raise UsageError("action_shape starts with the length of the action sequence, as in (1, 8); got ()")
        if sequential and (action_shape[0] != 1 or action_chunks):
            raise UsageError("a sequential buffer takes single actions: an action_shape such as (1, 8), and no chunks")
        if preprocessing_fn and preprocess_every_sample:
            raise UsageError("preprocessing_fn runs when a step is added; to change samples, use a collate_fn")
        self.batch_size = whole_number(batch_size, "batch_size", 1)
        self.sequential = sequential
        self.action_seq = steps_in_sample(action_shape[0], "the action sequence of action_shape")
        self.extra_replay_elements = extras
        self.observation_elements = {
            name: Field(space.shape[1:], space.dtype, observation=True) for name, space in spaces.items()
        }
        self._window = steps_in_sample(transition_seq_len, "transition_seq_len")
        self._drawn_at_once = min(self.batch_size, max(1, whole_number(fetch_every, "fetch_every")))
        self._folder = None if save_dir is None else os.path.abspath(os.path.expanduser(save_dir))
        self._purge = purge_replay_on_shutdown
        self._preprocessing = list(preprocessing_fn or ())
        elements = [
            ("action", Field(action_shape if action_chunks else action_shape[1:], action_dtype, ragged=action_chunks)),
            ("reward", Field(reward_shape, reward_dtype)),
            ("terminal", Field((), "int8")),
            (TRUNCATION, Field((), "int8")),
            *self.observation_elements.items(),
            *((name, Field(space.shape, space.dtype, observation=False)) for name, space in extras.items()),
        ]
        fields = ring_signature(elements, computed=("indices", "is_first"))
        spec = TransitionSpec(
            fields,
            fields=list(fields),
            n_step=whole_number(nstep, "nstep", 1),
            gamma=gamma,
            frame_stack=self.frame_stack,
            action_horizon=None if action_chunks else self.action_seq,
            pad="zero",
        )
        self._ring = Ring(spec, replay_capacity, gap=0, prune=True, truncated_field=TRUNCATION)
        steps_needed = self._window if sequential else self.frame_stack - 1 + spec.n_step
        if self._ring.capacity < steps_needed:
            raise UsageError(
                f"There is not enough capacity for one sample, which spans {steps_needed:,} steps; "
                f"raise replay_capacity from {replay_capacity:,}"
            )
        store = opening.open(self._ring.writer(save_dir).path)
        longest = int(store.episodes["length"].max(initial=0))
        if longest > replay_capacity:
            raise UsageError(f"an episode in {store.path} has {longest:,} steps; give a replay_capacity that holds it")
        self._ring.adopt(store, TASK)

    @property
    def replay_capacity(self) -> int:
        """The most steps that the buffer draws from."""
        return self._ring.capacity

    @property
    def add_count(self) -> int:
        """The number of steps that were ever added, evicted ones included."""
        return self._ring.count

    def __len__(self) -> int:
        return min(self.add_count, self.replay_capacity)

    def is_empty(self) -> bool:
        """Say whether no step was added yet."""
        return not self.add_count

    def is_full(self) -> bool:
        """Say whether the capacity is reached, so that each new step displaces the oldest."""
        return self.add_count >= self.replay_capacity

    def add(
        self,
        observation: Mapping[str, Value],
        action: Value,
        reward: Value,
        terminal: Value,
        truncated: Value,
        **kwargs: Value,
    ) -> None:
        """Check and copy one step, with its extra elements by name. After an error the episode is as it was."""
        field = self._ring.fields["action"]
        shape = np.shape(action)
        if not field.ragged and len(shape) > len(field.shape) and shape[1:] == field.shape:
            raise SignatureError(
                f"'action' must be one step of shape {field.shape}, got a chunk of shape {shape}, as an env wrapped in "
                "ActionSequence gives. Load demos through an env without that wrapper (batches still hold sequences "
                f"of {self.action_seq}), or pass action_chunks=True to store each chunk as a block"
            )
        step = {"action": action, "reward": reward, "terminal": terminal, "truncated": truncated}
        step = self._preprocessed({**step, **kwargs, **observation})
        step[TRUNCATION] = step.pop("truncated")
        self._ring.add(self._folder, TASK, on_host(step))

    def add_final(self, final_observation: Mapping[str, Value]) -> None:
        """End the episode with the observation after its last step. It is then on disk, and can be drawn."""
        if not self._ring.open_episode(TASK).has_ended:
            raise UsageError("the last step was neither terminal nor truncated; add one that is before add_final")
        if self._preprocessing:  # The functions take whole steps, so RoboBase fills in the other elements.
            blanks = {
                name: np.zeros(field.shape, field.dtype)
                for name, field in self._ring.fields.items()
                if not field.observation and name != TRUNCATION
            }
            step = self._preprocessed({**blanks, "terminal": -1, "truncated": -1, **final_observation})
            final_observation = {name: step[name] for name in final_observation}
        self._ring.end(self._folder, TASK, on_host(final_observation))

    def convert_episode_layout(self, episode: dict[str, Array]) -> dict[str, Array]:
        """Move all but the observations one row later, after a row of zeros, as windows have them. It is in place."""
        if not self.sequential:
            raise NotImplementedError("only a buffer with sequential=True has this layout")
        for name in episode.keys() - self.observation_elements.keys():
            shifted = np.roll(episode[name], 1, axis=0)
            shifted[:1] = 0
            episode[name] = shifted
        return episode

    def sample(self, batch_size: int | None = None, indices: ArrayLike | None = None) -> Batch:
        """Return RoboBase's keys, and "mask/action", which is False where the actions are padding."""
        count = self._checked_size(batch_size) if indices is None else 0

        def read(view: RingView) -> Batch:
            if indices is None:
                places = self._draw(view, count)
            else:
                places = view.locate(indices, batch_size, beyond=self._window if self.sequential else 0)
            if self.sequential:
                return windows_to(self._ring.spec, view, places, self._window, self.extra_replay_elements)
            return transitions_at(self._ring.spec, view, places)

        return self._ring.read(read)

    def sample_single(self, global_index: int | None = None) -> Step:
        """Return one sample with no batch axis: that at `global_index`, or a random one."""
        batch = self.sample(1, None if global_index is None else [global_index])
        return {key: values[0] for key, values in batch.items()}

    def __iter__(self) -> Iterator[Step]:
        """Yield single samples without end. In a DataLoader's workers too, new episodes are drawn as they come."""
        while True:
            batch = self.sample(self._drawn_at_once)
            for sample in zip(*batch.values()):
                yield dict(zip(batch, sample))

    def shutdown(self) -> None:
        """With `purge_replay_on_shutdown`, delete the episodes that this buffer added, and no others.

        Without it they stay, and an open one waits for `repair`.
        """
        self._ring.shutdown(purge=self._purge)

    def _checked_size(self, batch_size: int | None) -> int:
        count = self.batch_size if batch_size is None else batch_size
        if self.sequential:
            return self._ring.checked_size(count, frames=self._window, steps=self._window)
        return self._ring.checked_size(count, frames=2 * self.frame_stack, steps=self._ring.spec.horizon or 1)

    def _preprocessed(self, step: Step) -> Step:
        for function in self._preprocessing:
            step = function([step])[0]
        return step

    def _draw(self, view: RingView, count: int) -> Places:
        """Choose an episode, then a step: one with `nstep` steps to go if there is one, or the end of a window."""
        lengths = view.episodes["length"]
        if not self.sequential:
            return view.draw(count, "episode", np.maximum(lengths - self._ring.spec.n_step + 1, 1))
        starts = view.draw(count, "episode", lengths + 1)
        return Places(starts.episodes, starts.steps + self._window - 1)
