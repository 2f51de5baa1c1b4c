"""A small NumPy network that predicts chunks of actions from the camera, the state and the task."""

import itertools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.demo.task import AXIS, BLOCK_COLOURS, TASKS, TIME_LIMIT, Table
from episodestore.sampling.sampler import Sampler
from episodestore.sampling.samples.windows import Windows
from episodestore.store.store import Store

CHUNK, EXECUTED = 8, 2


def features(state: Array, camera: Array, task: Array) -> Array:
    """Return the state, and where the camera sees the task's colour relative to the gripper."""
    seen = (camera[..., 0] == BLOCK_COLOURS[task, :1, None].astype(np.uint8)).astype(np.float32)
    across, down = seen.sum(axis=1), seen.sum(axis=2)
    block = np.stack([across @ AXIS, down @ AXIS], axis=1) / np.maximum(across.sum(axis=1, keepdims=True), 1)
    return np.concatenate([state, 3 * (block - state[:, :2])], axis=1, dtype=np.float32)


class Policy:
    def __init__(self) -> None:
        rng, sizes = np.random.default_rng(0), list(itertools.pairwise((5, 64, 64, 2 * CHUNK)))
        self.weights = [rng.normal(0, size[0] ** -0.5, size).astype(np.float32) for size in sizes]
        self.biases = [np.zeros(size[1], np.float32) for size in sizes]

    def _layers(self, inputs: Array) -> list[Array]:
        layers = [inputs]
        for weight, bias in zip(self.weights, self.biases):
            layers.append(np.tanh(layers[-1] @ weight + bias))
        return layers

    def train(self, store: Store, batches: int) -> Iterator[None]:
        """Fit action chunks with Adam, yielding after each batch. Padding adds nothing to the loss."""
        samples = Windows(store, {"obs/state": 0, "obs/camera": 0, "action": range(CHUNK)})
        tasks = np.array([TASKS.index(task) if task in TASKS else 0 for task in store.tasks])
        parameters = self.weights + self.biases
        means, squares = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
        for number, batch in enumerate(Sampler(samples, 64, order="random", weights="task", num_batches=batches), 1):
            layers = self._layers(features(batch["obs/state"], batch["obs/camera"], tasks[batch["sample/task"]]))
            error = (layers[-1].reshape(-1, CHUNK, 2) - batch["action"]) * batch["mask/action"][..., None]
            rate = 0.01 * (1 - number / batches) * (1 - 0.999**number) ** 0.5 / (1 - 0.9**number)
            for parameter, mean, square, slope in zip(parameters, means, squares, self._slopes(layers, error)):
                mean += 0.1 * (slope - mean)
                square += 0.001 * (slope * slope - square)
                parameter -= rate * mean / (np.sqrt(square) + 1e-8)
            yield

    def _slopes(self, layers: list[Array], error: Array) -> list[Array]:
        error, of_weights, of_biases = error.reshape(len(error), -1), [], []
        for weight, below, above in zip(self.weights[::-1], layers[-2::-1], layers[::-1]):
            error = error * (1 - above * above)
            of_weights.append(below.T @ error)
            of_biases.append(error.sum(axis=0))
            error = error @ weight.T
        return of_weights[::-1] + of_biases[::-1]

    def success_rate(self, trials: int = 100) -> float:
        """Return the share of new layouts in which the policy finishes its task."""
        return sum(self._try(Table(np.random.default_rng([1, n]), n % 2)) for n in range(trials)) / trials

    def _try(self, table: Table) -> bool:
        for _ in range(TIME_LIMIT // EXECUTED):
            state, camera = (value[None] for value in table.observe().values())
            chunk = self._layers(features(state, camera, np.array([table.task])))[-1].reshape(CHUNK, 2)
            if any(table.step(action) for action in chunk[:EXECUTED]):
                return True
        return False
