"""RoboBase's replay buffers, on a store."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from episodestore import opening
from episodestore.adapters._ring import Ring, fields_of
from episodestore.adapters._ring_priorities import RingPriorities
from episodestore.adapters._view import View
from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import SignatureError, UsageError
from episodestore.extras import require
from episodestore.fields.field import Field
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.plan import Batch

if TYPE_CHECKING:
    from torch.utils import data
else:
    data = require("torch.utils.data", "torch")

__all__ = ["PrioritizedReplayBuffer", "UniformReplayBuffer"]

#: The field that holds `truncated`, which RoboBase keeps even beside `terminal`.
_CUT = "truncation"


class UniformReplayBuffer(data.IterableDataset[dict[str, Any]]):
    """Axis 0 of each observation's shape is the frame stack, and that of `action_shape` the action sequence.

    `add` takes single steps. With `action_chunks` it takes blocks of up to `action_shape` instead, and batches
    give them back as they came. `save_dir` is a store, new or not; without it the store is temporary.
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
        observation_elements: Any = None,
        extra_replay_elements: Any = None,
        save_dir: str | os.PathLike[str] | None = None,
        purge_replay_on_shutdown: bool = True,
        preprocessing_fn: Sequence[Callable[[list[Any]], list[Any]]] | None = None,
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
        if len(stacks := {space.shape[:1] for space in spaces.values()}) != 1 or () in stacks:
            shapes = {name: space.shape for name, space in spaces.items()}
            raise UsageError(f"observation_elements must all start with the same frame-stack axis, got {shapes}")
        if not len(action_shape):
            raise UsageError("action_shape starts with the length of the action sequence, as in (1, 8); got ()")
        if sequential and (action_shape[0] != 1 or action_chunks):
            raise UsageError("a sequential buffer takes single actions: an action_shape such as (1, 8), and no chunks")
        if preprocessing_fn and preprocess_every_sample:
            raise UsageError("preprocessing_fn runs when a step is added; to change samples, use a collate_fn")
        self.batch_size, self.sequential = whole_number(batch_size, "batch_size", 1), sequential
        self.frame_stack = steps_in_sample(stacks.pop()[0], "the frame stack of observation_elements")
        self.action_seq = steps_in_sample(action_shape[0], "the action sequence of action_shape")
        self.extra_replay_elements = extras
        self.observation_elements = {name: Field(s.shape[1:], s.dtype, observation=True) for name, s in spaces.items()}
        self._window = steps_in_sample(transition_seq_len, "transition_seq_len")
        self._block = min(self.batch_size, max(1, whole_number(fetch_every, "fetch_every")))
        self._folder = None if save_dir is None else os.path.abspath(os.path.expanduser(save_dir))
        self._purge, self._preprocess = purge_replay_on_shutdown, list(preprocessing_fn or ())
        self._nstep, self._gamma = whole_number(nstep, "nstep", 1), gamma
        action = Field(action_shape if action_chunks else action_shape[1:], action_dtype, ragged=action_chunks)
        elements = [("action", action), ("reward", Field(reward_shape, reward_dtype))]
        elements += [("terminal", Field((), "int8")), (_CUT, Field((), "int8")), *self.observation_elements.items()]
        elements += [(name, Field(space.shape, space.dtype, observation=False)) for name, space in extras.items()]
        fields = fields_of(elements, ("indices", "is_first"))
        options = {"frame_stack": self.frame_stack, "action_horizon": None if action_chunks else self.action_seq}
        self._ring = Ring(fields, replay_capacity, 0, True, n_step=nstep, gamma=gamma, pad="zero", **options)
        store = opening.open(self._ring.writer(save_dir).path)
        longest = int(store.episodes["length"].max(initial=0))
        if longest > replay_capacity:
            raise UsageError(f"an episode in {store.path} has {longest:,} steps; give a replay_capacity that holds it")
        self._ring.adopt(store, "")

    @property
    def replay_capacity(self) -> int:
        return self._ring.capacity

    @property
    def add_count(self) -> int:
        return self._ring.count

    def __len__(self) -> int:
        return min(self.add_count, self.replay_capacity)

    def is_empty(self) -> bool:
        return not self.add_count

    def is_full(self) -> bool:
        return self.add_count >= self.replay_capacity

    def add(
        self, observation: Mapping[str, Any], action: Any, reward: Any, terminal: Any, truncated: Any, **kwargs: Any
    ) -> None:
        """Check and copy one step, with its extra elements by name. After an error the episode is as it was."""
        field, shape = self._ring.fields["action"], np.shape(action)
        if not field.ragged and len(shape) > len(field.shape) and shape[1:] == field.shape:
            raise SignatureError(
                f"'action' must be one step of shape {field.shape}, got a chunk of shape {shape}, as an env wrapped in "
                "ActionSequence gives. Load demos through an env without that wrapper (batches still hold sequences "
                f"of {self.action_seq}), or pass action_chunks=True to store each chunk as a block"
            )
        step = {"action": action, "reward": reward, "terminal": terminal, "truncated": truncated}
        step = self._preprocessed({**step, **kwargs, **observation})
        step[_CUT] = step.pop("truncated")
        self._ring.add(self._folder, "", step, _CUT)

    def add_final(self, final_observation: Mapping[str, Any]) -> None:
        """End the episode with the observation after its last step. It is then on disk, and can be drawn."""
        if not any(self._ring.flags("")):
            raise UsageError("the last step was neither terminal nor truncated; add one that is before add_final")
        if self._preprocess:
            fields = self._ring.fields.items()
            blank = {name: np.zeros(f.shape, f.dtype) for name, f in fields if not f.observation and name != _CUT}
            row = self._preprocessed({**blank, "terminal": -1, "truncated": -1, **final_observation})
            final_observation = {name: row[name] for name in final_observation}
        self._ring.end(self._folder, "", final_observation)

    def sample(self, batch_size: int | None = None, indices: ArrayLike | None = None) -> Batch:
        """Return RoboBase's keys, and "mask/action", which is False where the actions are padding."""
        count = self._checked_size(batch_size) if indices is None else 0

        def read(view: View) -> Batch:
            if indices is not None:
                episodes, steps = view.locate(indices, batch_size, self._window if self.sequential else 0)
            else:
                episodes, steps = self._draw(view, count)
            if self.sequential:
                return self._windows(view, episodes, steps) | {"indices": view.indices_beyond(episodes, steps)}
            return self._transitions(view, episodes, steps) | {"indices": view.indices(episodes, steps)}

        return self._ring.read(read)

    def sample_single(self, global_index: int | None = None) -> dict[str, Any]:
        batch = self.sample(1, None if global_index is None else [global_index])
        return {key: values[0] for key, values in batch.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield single samples without end. In a DataLoader's workers too, new episodes are drawn as they come."""
        while True:
            batch = self.sample(self._block)
            yield from (dict(zip(batch, row)) for row in zip(*batch.values()))

    def shutdown(self) -> None:
        """With `purge_replay_on_shutdown`, delete the episodes that this buffer added."""
        self._ring.shutdown(self._purge)

    def _checked_size(self, batch_size: int | None) -> int:
        count = self.batch_size if batch_size is None else batch_size
        if self.sequential:
            return self._ring.check_batch(count, frames=self._window, steps=self._window)
        steps = 1 if self._ring.fields["action"].ragged else self.action_seq
        return self._ring.check_batch(count, frames=2 * self.frame_stack, steps=steps)

    def _preprocessed(self, step: dict[str, Any]) -> dict[str, Any]:
        for function in self._preprocess:
            step = function([step])[0]
        return step

    def _draw(self, view: View, count: int) -> tuple[Array, Array]:
        """Choose an episode, then a step: one with `nstep` steps to go if there is one, or the end of a window."""
        lengths = view.episodes["length"]
        if not self.sequential:
            return view.draw(count, "episode", np.maximum(lengths - self._nstep + 1, 1))
        episodes, starts = view.draw(count, "episode", lengths + 1)
        return episodes, starts + self._window - 1

    def _transitions(self, view: View, episodes: Array, steps: Array) -> Batch:
        given, batch = view.transitions(episodes, steps), {}
        for name, field in self._ring.fields.items():
            if field.observation:
                batch[f"{name}_tp1"] = given[f"next/{name}"]
            if name != _CUT:
                batch[name] = given[name]
        count = given["sample/n_step"]
        batch["terminal"], batch["mask/action"] = given["terminated"].astype(np.int8), given["mask/action"]
        batch["truncated"] = view.samples(0)[0].store.take(_CUT, given["sample/episode_id"], steps + count - 1)
        return batch | {"discount": float(self._gamma) ** count}

    def _windows(self, view: View, episodes: Array, ends: Array) -> Batch:
        """Row r has observation r, and all else from the step before it. A window may go on in the next episode."""
        rows = np.maximum(ends[:, None] + np.arange(1 - self._window, 1), 0)
        episodes, lengths = np.repeat(episodes[:, None], self._window, axis=1), view.episodes["length"]
        while (beyond := rows > lengths[episodes]).any():
            rows[beyond] -= lengths[episodes[beyond]] + 1
            episodes = (episodes + beyond) % len(view)
        store, ids = view.samples(0)[0].store, view.episodes["id"][episodes]
        batch = {"is_first": (rows == 0).astype(np.int8)}
        for name, field in self._ring.fields.items():
            values = store.take(name, ids, rows if field.observation else np.maximum(rows - 1, 0))
            if not field.observation:
                values[rows == 0] = 0
            batch["truncated" if name == _CUT else name] = values
        batch |= {name: batch[name][:, -1] for name in self.extra_replay_elements}
        return batch | {"action": batch["action"][:, :, None]}


class PrioritizedReplayBuffer(UniformReplayBuffer):
    """Draws steps in proportion to their priorities, which batches have as "sampling_probabilities"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.sequential:
            # A window would end at the drawn step's observation, so none would hold an episode's last reward.
            raise UsageError("windows cannot be drawn by priority; with sequential=True, use UniformReplayBuffer")
        self._priorities = RingPriorities(self._ring)
        self._priorities.enter()

    def add(
        self,
        observation: Mapping[str, Any],
        action: Any,
        reward: Any,
        terminal: Any,
        truncated: Any,
        priority: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Without a `priority`, the step gets the largest that there has been."""
        priority = self._priorities.initial(priority)
        super().add(observation, action, reward, terminal, truncated, **kwargs)
        self._priorities.wait("", priority)

    def add_final(self, final_observation: Mapping[str, Any]) -> None:
        super().add_final(final_observation)
        self._priorities.enter("")

    def sample(self, batch_size: int | None = None, indices: ArrayLike | None = None) -> Batch:
        batch = super().sample(batch_size, indices)
        priorities = self._priorities.of(batch["indices"])
        return batch | {"sampling_probabilities": priorities, "priority": priorities.astype(np.float32)}

    def get_priority(self, indices: ArrayLike) -> Array:
        return self._priorities.get(indices)

    def set_priority(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        self._priorities.set(indices, priorities)

    def _draw(self, view: View, count: int) -> tuple[Array, Array]:
        return self._priorities.draw(view, count)
