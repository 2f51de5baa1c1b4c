"""YARR's replay buffers: its names and batch keys, on a ring."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from episodestore import opening
from episodestore.adapters.tensors import Value, on_host
from episodestore.adapters.yarr.elements import ReplayElement, batch_elements, named_field
from episodestore.aliases import Array, PathLike
from episodestore.arguments import whole_number
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.replay.arguments import flat_integers
from episodestore.replay.ring.buffer import Ring, ring_signature
from episodestore.replay.ring.priorities import RingPriorities
from episodestore.replay.ring.view import Places, RingView
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.wording import listing

_WEIGHTS = {"transition_uniform": None, "task_uniform": "task"}


def weights_of(mode: str) -> str | None:
    if mode not in _WEIGHTS:
        raise UsageError(f"the distribution mode must be one of {listing(_WEIGHTS)}, got {mode!r}")
    return _WEIGHTS[mode]


class UniformReplayBuffer:
    """YARR's buffer, with its arguments. As there, a final observation takes an index, which is not valid.

    Draws follow `np.random.seed`. Values are copied as they are added, and may be tensors on any device. Subclasses
    that use the original's private attributes do not carry over.

    | Subject | What differs |
    |---|---|
    | Folders | Each is a store. `.replay` files are not read: fill once more, with RVT's `--refresh_replay`. |
    | A fill that was killed | Refresh it too, since RVT takes any existing folder as complete. |
    | Open episodes | An episode is drawn once `add_final` has ended it. Tasks may be added in any order. |
    | `update_horizon` | A sum stops at its episode's end, after a timeout too. The newest steps are valid. |
    | `timesteps` | It works with and without `disk_saving`, up to 1,000,000. Batches always have "tasks". |
    | No `disk_saving` | Folder arguments are unused. The store is under `TMPDIR`, and goes with the buffer. |
    | `replay_capacity` | Beyond it the oldest whole episodes are not drawn. They stay in their task's folder. |
    | `max_sample_attempts` | It is never reached, since only valid steps are drawn. |

    It refuses a reward that is not one float32, objects other than text, `add` after an ending and before `add_final`,
    `add` to a filled folder before `recover_from_disk`, and a batch that would not fit in memory.
    """

    def __init__(
        self,
        batch_size: int = 32,
        timesteps: int = 1,
        replay_capacity: int = 1_000_000,
        update_horizon: int = 1,
        gamma: float = 0.99,
        max_sample_attempts: int = 10000,
        action_shape: Sequence[int] = (),
        action_dtype: DTypeLike = np.float32,
        reward_shape: Sequence[int] = (),
        reward_dtype: DTypeLike = np.float32,
        observation_elements: Sequence[ReplayElement] | None = None,
        extra_replay_elements: Sequence[ReplayElement] | None = None,
        disk_saving: bool = False,
        purge_replay_on_shutdown: bool = True,
    ) -> None:
        self.batch_size = whole_number(batch_size, "batch_size", 1)
        self.timesteps = steps_in_sample(timesteps, "timesteps")
        self._disk_saving = disk_saving
        self._purge = purge_replay_on_shutdown
        elements = [
            ("action", Field(action_shape, action_dtype)),
            ("reward", Field(reward_shape, reward_dtype)),
            ("terminal", Field((), "int8")),
            ("timeout", Field((), "bool")),
            *(named_field(element, observation=True) for element in observation_elements or ()),
            *(named_field(element, observation=False) for element in extra_replay_elements or ()),
        ]
        n_step = whole_number(update_horizon, "update_horizon", 1)
        fields = ring_signature(elements, computed=("indices", "tasks"))
        spec = TransitionSpec(fields, fields=list(fields), n_step=n_step, gamma=gamma, frame_stack=timesteps)
        self._ring = Ring(spec, replay_capacity, gap=1, prune=not disk_saving, truncated_field="timeout")
        self._enumerated: Array = np.empty(0, np.int64)
        self._next_enumerated = 0

    @property
    def replay_capacity(self) -> int:
        """The most steps that the buffer draws from."""
        return self._ring.capacity

    @property
    def add_count(self) -> Array:
        """The number of steps that were ever added, evicted ones included."""
        return np.array(self._ring.count)

    def cursor(self) -> int:
        """Return the index that the next step will take."""
        return self._ring.count % self.replay_capacity

    def is_empty(self) -> bool:
        """Say whether no step was added yet."""
        return not self._ring.count

    def is_full(self) -> bool:
        """Say whether the capacity is reached, so that each new step displaces the oldest."""
        return self._ring.count >= self.replay_capacity

    def using_disk(self) -> bool:
        """Return the `disk_saving` that the buffer was made with."""
        return self._disk_saving

    def add(
        self,
        task: str,
        task_replay_storage_folder: PathLike | None,
        action: Value,
        reward: Value,
        terminal: Value,
        timeout: Value,
        **kwargs: Value,
    ) -> None:
        """Check and copy one step of the task's episode. After an error the episode is as it was."""
        if self._disk_saving and task_replay_storage_folder is None:
            raise UsageError(f"disk_saving needs a folder for the task {task!r}, got None")
        step = {"action": action, "reward": reward, "terminal": terminal, "timeout": timeout, **kwargs}
        self._ring.add(task_replay_storage_folder if self._disk_saving else None, task, on_host(step))

    def add_final(self, task: str, task_replay_storage_folder: PathLike | None, **kwargs: Value) -> None:
        """End the task's episode with the observation after its last step. It is then on disk, and can be drawn."""
        self._ring.end(task_replay_storage_folder if self._disk_saving else None, task, on_host(kwargs))

    def recover_from_disk(self, task: str, task_replay_storage_folder: PathLike) -> None:
        """Draw from the episodes in a task's folder too. The buffer never deletes them."""
        if not self._disk_saving:
            raise UsageError("recover_from_disk needs a buffer with disk_saving=True")
        remedy = "delete the folder and fill it again"
        try:
            store = opening.open(task_replay_storage_folder)
        except FormatError as error:
            raise FormatError(f"{error}. If it is empty or has YARR's own .replay files, {remedy}") from None
        if not len(store):
            raise FormatError(f"{store.path} has no episodes; {remedy}")
        self._ring.adopt(store.filter(task=task) if task in store.tasks else store, task)

    def is_valid_transition(self, index: int) -> bool:
        """Say whether the step at this index can be drawn."""
        return bool(self._ring.view().holds(flat_integers(index, "indices"))[0])

    def sample_index_batch(self, batch_size: int, distribution_mode: str = "transition_uniform") -> list[int]:
        """Return the indices of random steps, for `sample_transition_batch`."""
        count = self._ring.checked_size(batch_size, frames=0, steps=1)
        indices = self._ring.read(lambda view: view.indices(self._draw(view, count, distribution_mode)))
        return list(indices.tolist())

    def sample_transition_batch(
        self,
        batch_size: int | None = None,
        indices: ArrayLike | None = None,
        pack_in_dict: bool = True,
        distribution_mode: str = "transition_uniform",
    ) -> Any:
        """Return a dict with "tasks", or a tuple in the order of `get_transition_elements`."""

        def read(view: RingView) -> dict[str, Value]:
            if indices is not None:
                return self._batch(view, view.locate(indices, batch_size))
            count = self._ring.checked_size(self._size(batch_size), frames=2 * self.timesteps, steps=1)
            return self._batch(view, self._draw(view, count, distribution_mode))

        batch = self._ring.read(read)
        return batch if pack_in_dict else tuple(batch[element.name] for element in self.get_transition_elements())

    def get_transition_elements(self, batch_size: int | None = None) -> list[ReplayElement]:
        """Return the name, shape and type of each array of a batch."""
        return batch_elements(self._ring.fields, self._size(batch_size), self.timesteps)

    def prepare_enumeration(self) -> int:
        """Start an enumeration of the steps that the buffer has now, and return how many they are."""
        self._enumerated = valid_indices(self)
        self._next_enumerated = 0
        return len(self._enumerated)

    def init_enumeratation(self) -> None:
        """Go back to the first batch. The spelling is YARR's."""
        self._next_enumerated = 0

    def enumerate_next_transition_batch(self, batch_size: int | None = None, pack_in_dict: bool = True) -> Any:
        """Return the next steps in order. The last batch may be short, and the first follows it."""
        if not len(self._enumerated):
            raise UsageError("call prepare_enumeration first")
        count = whole_number(self._size(batch_size), "batch_size", 1)
        first = self._next_enumerated
        indices = self._enumerated[first : first + count]
        self._next_enumerated = (first + len(indices)) % len(self._enumerated)
        return self.sample_transition_batch(None, indices, pack_in_dict)

    def shutdown(self) -> None:
        """With `purge_replay_on_shutdown`, delete the episodes that this buffer added, and not recovered ones."""
        self._ring.shutdown(purge=self._purge)

    def _size(self, batch_size: int | None) -> int:
        return self.batch_size if batch_size is None else batch_size

    def _draw(self, view: RingView, count: int, mode: str) -> Places:
        return view.draw(count, weights_of(mode))

    def _batch(self, view: RingView, places: Places) -> dict[str, Value]:
        fields = self._ring.fields
        transitions = view.transitions(self._ring.spec, places)
        transitions["terminal"] = transitions["terminated"].astype(np.int8)
        transitions["reward"] = transitions["reward"].reshape(-1, *fields["reward"].shape)
        batch: dict[str, Value] = {"indices": view.indices(places).astype(np.int32)}
        for name, field in fields.items():
            batch[name] = transitions[name]
            if field.observation:
                batch[f"{name}_tp1"] = transitions[f"next/{name}"]
        batch["tasks"] = [view.tasks[task] for task in view.episodes["task"][places.episodes]]
        return batch

    # RVT's fill_replay reads the rest, and `_disk_saving`, to write each task's replay_info.npy.

    @property
    def _task_index(self) -> dict[str, int]:
        return {task: position for position, task in enumerate(self._ring.view().tasks)}

    @property
    def _task_replay_start_index(self) -> list[int]:
        view = self._ring.view()
        firsts_by_task = (view.episodes["first"][view.episodes["task"] == task] for task in range(len(view.tasks)))
        return [int(firsts.min(initial=view.end)) % view.capacity for firsts in firsts_by_task]

    @property
    def _task_add_count(self) -> list[SimpleNamespace]:
        view = self._ring.view()
        counts = np.bincount(view.episodes["task"], view.episodes["length"] + view.gap, len(view.tasks))
        return [SimpleNamespace(value=int(count)) for count in counts]

    @property
    def _store(self) -> dict[str, Array]:
        view = self._ring.view()
        last_steps = Places(episodes=np.arange(len(view)), steps=view.episodes["length"] - 1)
        terminal = np.full(min(view.end, self.replay_capacity), -1, np.int8)
        terminal[view.all_indices()] = 0
        terminal[view.indices(last_steps)] = view.episodes["terminated"]
        return {"terminal": terminal}


def valid_indices(buffer: UniformReplayBuffer) -> Array:
    """Return the index of every step that the buffer has, oldest first, or raise if it has none."""
    view = buffer._ring.view()  # noqa: SLF001 (a method would add to YARR's public names)
    view.check_filled()
    return view.all_indices()


class PrioritizedReplayBuffer(UniformReplayBuffer):
    """Draws steps in proportion to their priorities, which batches have as "sampling_probabilities".

    Unlike YARR's, it takes tasks and folders as the uniform one does, and workers see `set_priority`. Priorities are
    not saved. It refuses "task_uniform", and a `replay_capacity` above 100,000,000.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._priorities = RingPriorities(self._ring)

    def add(self, task: str, *args: Value, priority: float | None = None, **kwargs: Value) -> None:
        """Without a `priority`, the step gets the largest that there has been."""
        priority = self._priorities.initial(priority)
        super().add(task, *args, **kwargs)
        self._priorities.wait(task, priority)

    def add_final(self, task: str, task_replay_storage_folder: PathLike | None, **kwargs: Value) -> None:
        super().add_final(task, task_replay_storage_folder, **kwargs)
        self._priorities.enter(task)

    def recover_from_disk(self, task: str, task_replay_storage_folder: PathLike) -> None:
        super().recover_from_disk(task, task_replay_storage_folder)
        self._priorities.enter()

    def get_priority(self, indices: ArrayLike) -> Array:
        """Return the priorities, and 0 for an index that is no step."""
        return self._priorities.get(indices)

    def set_priority(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Indices that are no longer held are passed over."""
        self._priorities.set(indices, priorities)

    def get_transition_elements(self, batch_size: int | None = None) -> list[ReplayElement]:
        probabilities = ReplayElement("sampling_probabilities", (self._size(batch_size),), np.float32)
        return [*super().get_transition_elements(batch_size), probabilities]

    def _draw(self, view: RingView, count: int, mode: str) -> Places:
        if weights_of(mode):
            raise UsageError(f"a prioritized buffer draws by its priorities, so it cannot be {mode!r}")
        return self._priorities.draw(view, count)

    def _batch(self, view: RingView, places: Places) -> dict[str, Value]:
        batch = super()._batch(view, places)
        batch["sampling_probabilities"] = self._priorities.of_drawn(batch["indices"]).astype(np.float32)
        return batch
