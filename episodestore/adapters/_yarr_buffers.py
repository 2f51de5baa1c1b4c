"""YARR's replay buffers, which `episodestore.adapters.yarr` exports."""

import dataclasses
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from episodestore import opening
from episodestore.adapters._ring import Ring, fields_of
from episodestore.adapters._ring_priorities import RingPriorities
from episodestore.adapters._view import View
from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.sampling.limits import steps_in_sample
from episodestore.wording import listing

_Folder = str | os.PathLike[str] | None
_WEIGHTS = {"transition_uniform": None, "task_uniform": "task"}


@dataclasses.dataclass
class ReplayElement:
    """The name, shape and type of one step's value; `object` and `str` are text. YARR's own class serves too."""

    name: str
    shape: Sequence[int]
    type: Any
    is_observation: bool = False


ObservationElement = ReplayElement


def _field(element: Any, observation: bool) -> tuple[str, Field]:
    dtype = str if np.dtype(element.type).hasobject else element.type
    return element.name, Field(element.shape, dtype, observation=observation)


def weights_of(mode: str) -> str | None:
    if mode not in _WEIGHTS:
        raise UsageError(f"the distribution mode must be one of {listing(_WEIGHTS)}, got {mode!r}")
    return _WEIGHTS[mode]


class UniformReplayBuffer:
    """With `disk_saving`, each task's folder is a store; without it, all tasks share a temporary one.

    As in YARR, a final observation takes an index, which is not valid. Beyond `replay_capacity` indices the oldest
    episodes are no longer drawn, but stay in their task's folder.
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
        observation_elements: Sequence[Any] | None = None,
        extra_replay_elements: Sequence[Any] | None = None,
        disk_saving: bool = False,
        purge_replay_on_shutdown: bool = True,
    ) -> None:
        self.batch_size = whole_number(batch_size, "batch_size", 1)
        self.timesteps = steps_in_sample(timesteps, "timesteps")
        self._disk_saving, self._purge = disk_saving, purge_replay_on_shutdown
        elements = [("action", Field(action_shape, action_dtype)), ("reward", Field(reward_shape, reward_dtype))]
        elements += [("terminal", Field((), "int8")), ("timeout", Field((), "bool"))]
        elements += [_field(element, True) for element in observation_elements or ()]
        elements += [_field(element, False) for element in extra_replay_elements or ()]
        n_step = whole_number(update_horizon, "update_horizon", 1)
        options = {"n_step": n_step, "gamma": gamma, "frame_stack": timesteps}
        self._ring = Ring(fields_of(elements, ("indices", "tasks")), replay_capacity, 1, not disk_saving, **options)
        self._listed, self._cursor = np.empty(0, np.int64), 0

    @property
    def replay_capacity(self) -> int:
        return self._ring.capacity

    @property
    def add_count(self) -> Array:
        return np.array(self._ring.count)

    def cursor(self) -> int:
        return self._ring.count % self.replay_capacity

    def is_empty(self) -> bool:
        return not self._ring.count

    def is_full(self) -> bool:
        return self._ring.count >= self.replay_capacity

    def using_disk(self) -> bool:
        return self._disk_saving

    def add(
        self,
        task: str,
        task_replay_storage_folder: _Folder,
        action: Any,
        reward: Any,
        terminal: Any,
        timeout: Any,
        **kwargs: Any,
    ) -> None:
        """Check and copy one step of the task's episode. After an error the episode is as it was."""
        if self._disk_saving and task_replay_storage_folder is None:
            raise UsageError(f"disk_saving needs a folder for the task {task!r}, got None")
        step = {"action": action, "reward": reward, "terminal": terminal, "timeout": timeout, **kwargs}
        self._ring.add(task_replay_storage_folder if self._disk_saving else None, task, step, "timeout")

    def add_final(self, task: str, task_replay_storage_folder: _Folder, **kwargs: Any) -> None:
        """End the task's episode with the observation after its last step. It is then on disk, and can be drawn."""
        self._ring.end(task_replay_storage_folder if self._disk_saving else None, task, kwargs)

    def recover_from_disk(self, task: str, task_replay_storage_folder: str | os.PathLike[str]) -> None:
        """Draw from the episodes in a task's folder too."""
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
        return bool(self._ring.view().find(index)[2][0])

    def sample_index_batch(self, batch_size: int, distribution_mode: str = "transition_uniform") -> list[int]:
        self._ring.check_batch(batch_size, frames=0, steps=1)
        return self._ring.read(
            lambda view: list(view.indices(*self._draw(view, batch_size, distribution_mode)).tolist())
        )

    def sample_transition_batch(
        self,
        batch_size: int | None = None,
        indices: ArrayLike | None = None,
        pack_in_dict: bool = True,
        distribution_mode: str = "transition_uniform",
    ) -> Any:
        """Return a dict with "tasks", or a tuple in the order of `get_transition_elements`."""

        def read(view: View) -> dict[str, Any]:
            if indices is not None:
                return self._batch(view, *view.locate(indices, batch_size))
            count = self.batch_size if batch_size is None else batch_size
            self._ring.check_batch(count, frames=2 * self.timesteps, steps=1)
            return self._batch(view, *self._draw(view, count, distribution_mode))

        batch = self._ring.read(read)
        return batch if pack_in_dict else tuple(batch[element.name] for element in self.get_transition_elements())

    def get_transition_elements(self, batch_size: int | None = None) -> list[ReplayElement]:
        count, elements = self.batch_size if batch_size is None else batch_size, []
        for name, field in self._ring.fields.items():
            kind = object if field.codec == "text" else field.dtype.type
            if field.observation:
                shape = (count, self.timesteps, *field.shape)
                elements += [ReplayElement(key, shape, kind, True) for key in (name, f"{name}_tp1")]
            else:
                elements.append(ReplayElement(name, (count, *field.shape), kind))
        return [*elements[:4], ReplayElement("indices", (count,), np.int32), *elements[4:]]

    def prepare_enumeration(self) -> int:
        """Start an enumeration of the steps that the buffer has now, and return how many they are."""
        self._listed, self._cursor = self._all_indices(), 0
        return len(self._listed)

    def init_enumeratation(self) -> None:
        """Go back to the first batch. The spelling is YARR's."""
        self._cursor = 0

    def enumerate_next_transition_batch(self, batch_size: int | None = None, pack_in_dict: bool = True) -> Any:
        """Return the next steps in order. The last batch may be short, and the first follows it."""
        if not len(self._listed):
            raise UsageError("call prepare_enumeration first")
        count = whole_number(self.batch_size if batch_size is None else batch_size, "batch_size", 1)
        indices = self._listed[self._cursor : self._cursor + count]
        self._cursor = (self._cursor + len(indices)) % len(self._listed)
        return self.sample_transition_batch(None, indices, pack_in_dict)

    def shutdown(self) -> None:
        """With `purge_replay_on_shutdown`, delete the episodes that this buffer added."""
        self._ring.shutdown(self._purge)

    def _all_indices(self) -> Array:
        (view := self._ring.view()).check_filled()
        return view.all_indices()

    def _draw(self, view: View, count: int, mode: str) -> tuple[Array, Array]:
        return view.draw(count, weights_of(mode))

    def _batch(self, view: View, episodes: Array, steps: Array) -> dict[str, Any]:
        given = view.transitions(episodes, steps)
        given["terminal"] = given["terminated"].astype(np.int8)
        given["reward"] = given["reward"].reshape(-1, *self._ring.fields["reward"].shape)
        batch: dict[str, Any] = {"indices": view.indices(episodes, steps).astype(np.int32)}
        for name, field in self._ring.fields.items():
            batch[name] = given[name]
            if field.observation:
                batch[f"{name}_tp1"] = given[f"next/{name}"]
        return batch | {"tasks": [view.tasks[task] for task in view.episodes["task"][episodes]]}

    # RVT's fill_replay reads the rest, to write each task's replay_info.npy.

    @property
    def _task_index(self) -> dict[str, int]:
        return {task: position for position, task in enumerate(self._ring.view().tasks)}

    @property
    def _task_replay_start_index(self) -> list[int]:
        view = self._ring.view()
        firsts = (view.episodes["first"][view.episodes["task"] == task] for task in range(len(view.tasks)))
        return [int(first.min(initial=view.end)) % view.capacity for first in firsts]

    @property
    def _task_add_count(self) -> list[SimpleNamespace]:
        view = self._ring.view()
        counts = np.bincount(view.episodes["task"], view.episodes["length"] + 1, len(view.tasks))
        return [SimpleNamespace(value=int(count)) for count in counts]

    @property
    def _store(self) -> dict[str, Array]:
        view = self._ring.view()
        terminal = np.full(min(view.end, self.replay_capacity), -1, np.int8)
        terminal[view.all_indices()] = 0
        terminal[view.indices(np.arange(len(view)), view.episodes["length"] - 1)] = view.episodes["terminated"]
        return {"terminal": terminal}


class PrioritizedReplayBuffer(UniformReplayBuffer):
    """Draws steps in proportion to their priorities, which batches have as "sampling_probabilities"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._priorities = RingPriorities(self._ring)

    def add(self, task: str, *args: Any, priority: float | None = None, **kwargs: Any) -> None:
        """Without a `priority`, the step gets the largest that there has been."""
        priority = self._priorities.initial(priority)
        super().add(task, *args, **kwargs)
        self._priorities.wait(task, priority)

    def add_final(self, task: str, task_replay_storage_folder: _Folder, **kwargs: Any) -> None:
        super().add_final(task, task_replay_storage_folder, **kwargs)
        self._priorities.enter(task)

    def recover_from_disk(self, task: str, task_replay_storage_folder: str | os.PathLike[str]) -> None:
        super().recover_from_disk(task, task_replay_storage_folder)
        self._priorities.enter()

    def get_priority(self, indices: ArrayLike) -> Array:
        return self._priorities.get(indices)

    def set_priority(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        self._priorities.set(indices, priorities)

    def get_transition_elements(self, batch_size: int | None = None) -> list[ReplayElement]:
        elements = super().get_transition_elements(batch_size)
        return [*elements, ReplayElement("sampling_probabilities", elements[0].shape[:1], np.float32)]

    def _draw(self, view: View, count: int, mode: str) -> tuple[Array, Array]:
        if weights_of(mode):
            raise UsageError(f"a prioritized buffer draws by its priorities, so it cannot be {mode!r}")
        return self._priorities.draw(view, count)

    def _batch(self, view: View, episodes: Array, steps: Array) -> dict[str, Any]:
        batch = super()._batch(view, episodes, steps)
        return batch | {"sampling_probabilities": self._priorities.of(batch["indices"]).astype(np.float32)}
