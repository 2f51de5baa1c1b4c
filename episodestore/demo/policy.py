"""A policy that learns from a store to predict chunks of actions, given the camera, the state and the task."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.demo.network import Adam, Network
from episodestore.demo.task import AXIS, BLOCK_COLOURS, TASKS, TIME_LIMIT, Table
from episodestore.sampling.sampler import Sampler
from episodestore.sampling.samples.windows import Windows
from episodestore.store.store import Store

#: The policy predicts this many actions, and carries out the first few before it looks again.
CHUNK = 8
_EXECUTED = 2

_FEATURES = 5
_HIDDEN = 64
_ACTION_SIZE = 2
_BATCH_SIZE = 64
_FIRST_RATE = 0.01


def features(state: Array, camera: Array, task: Array) -> Array:
    """Return for a batch the state, and where the camera sees the task's colour relative to the gripper."""
    block_red = BLOCK_COLOURS[task, 0]  # Nothing else in the picture has this value in its first channel.
    seen = (camera[..., 0] == block_red[:, None, None]).astype(np.float32)
    in_column = seen.sum(axis=1)
    in_row = seen.sum(axis=2)
    pixels = np.maximum(in_column.sum(axis=1, keepdims=True), 1)
    block = np.stack([in_column @ AXIS, in_row @ AXIS], axis=1) / pixels
    gripper = state[:, :2]
    return np.concatenate([state, 3 * (block - gripper)], axis=1, dtype=np.float32)


class Policy:
    def __init__(self) -> None:
        self._network = Network((_FEATURES, _HIDDEN, _HIDDEN, CHUNK * _ACTION_SIZE), np.random.default_rng(0))

    def train(self, store: Store, batches: int) -> Iterator[None]:
        """Fit chunks of the store's actions, yielding after each batch."""
        samples = Windows(store, {"obs/state": 0, "obs/camera": 0, "action": range(CHUNK)})
        sampler = Sampler(samples, _BATCH_SIZE, order="random", weights="task", num_batches=batches)
        # A batch numbers its tasks as the store does.
        task_numbers = np.array([TASKS.index(task) if task in TASKS else 0 for task in store.tasks])
        optimiser = Adam(self._network.parameters)
        for number, batch in enumerate(sampler, start=1):
            inputs = features(batch["obs/state"], batch["obs/camera"], task_numbers[batch["sample/task"]])
            activations = self._network.activations(inputs)
            predicted = activations[-1].reshape(batch["action"].shape)
            # Padding, past an episode's end, adds nothing to the loss.
            error = np.where(batch["mask/action"][..., None], predicted - batch["action"], 0)
            gradients = self._network.gradients(activations, error.reshape(len(error), -1))
            optimiser.step(gradients, rate=_FIRST_RATE * (1 - number / batches))
            yield

    def success_rate(self, trials: int = 100) -> float:
        """Return the share of new layouts in which the policy finishes its task."""
        tables = (Table(np.random.default_rng([1, trial]), task=trial % len(TASKS)) for trial in range(trials))
        return sum(map(self._finishes, tables)) / trials

    def _finishes(self, table: Table) -> bool:
        for _ in range(TIME_LIMIT // _EXECUTED):
            observation = table.observe()
            inputs = features(observation["obs/state"][None], observation["obs/camera"][None], np.array([table.task]))
            chunk = self._network.activations(inputs)[-1].reshape(CHUNK, _ACTION_SIZE)
            for action in chunk[:_EXECUTED]:
                if table.step(action):
                    return True
        return False
