"""The demo's recording, and the network that learns from it."""

import numpy as np

import episodestore as es
from episodestore.demo import task
from episodestore.demo.network import Network


def test_a_rerun_records_only_the_missing_episodes(path):
    list(task.record(str(path), 2))
    list(task.record(str(path), 6))
    store = es.open(path)
    assert [episode.key for episode in store] == [f"demo {number}" for number in range(6)]
    assert [episode.attrs["success"] for episode in store] == [True] * 5 + [False]


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network = Network((3, 4, 2), rng)
    inputs = rng.normal(size=(5, 3))
    targets = rng.normal(size=(5, 2))

    def loss():
        return ((network.activations(inputs)[-1] - targets) ** 2).sum() / 2

    activations = network.activations(inputs)
    gradients = network.gradients(activations, activations[-1] - targets)
    for parameter, gradient in zip(network.parameters, gradients, strict=True):
        for index in np.ndindex(parameter.shape):
            before = loss()
            parameter[index] += 1e-4
            slope = (loss() - before) / 1e-4
            parameter[index] -= 1e-4
            assert abs(slope - gradient[index]) < 1e-2
