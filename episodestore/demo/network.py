"""A dense network and its optimiser in plain NumPy, so that the demo needs no extra."""

import itertools
from collections.abc import Sequence

import numpy as np

from episodestore.aliases import Array

_MEAN_DECAY = 0.9
_SQUARE_DECAY = 0.999


class Network:
    """Layers of these sizes, from the input's to the output's, each followed by tanh."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator) -> None:
        shapes = list(itertools.pairwise(sizes))
        self._weights = [
            rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32) for inputs, outputs in shapes
        ]
        self._biases = [np.zeros(outputs, np.float32) for _, outputs in shapes]
        self.parameters = self._weights + self._biases

    def activations(self, inputs: Array) -> list[Array]:
        """Return a batch's values in every layer: the inputs first, and the outputs last."""
        layers = [inputs]
        for weight, bias in zip(self._weights, self._biases):
            layers.append(np.tanh(layers[-1] @ weight + bias))
        return layers

    def gradients(self, activations: list[Array], error: Array) -> list[Array]:
        """Return the gradient of half the squared error of the outputs, for each of `parameters`."""
        of_weights: list[Array] = []
        of_biases: list[Array] = []
        for layer in reversed(range(len(self._weights))):
            outputs = activations[layer + 1]
            error = error * (1 - outputs * outputs)
            of_weights.insert(0, activations[layer].T @ error)
            of_biases.insert(0, error.sum(axis=0))
            error = error @ self._weights[layer].T
        return of_weights + of_biases


class Adam:
    """Updates parameters in place."""

    def __init__(self, parameters: list[Array]) -> None:
        self._parameters = parameters
        self._means = [np.zeros_like(parameter) for parameter in parameters]
        self._squares = [np.zeros_like(parameter) for parameter in parameters]
        self._steps = 0

    def step(self, gradients: list[Array], rate: float) -> None:
        self._steps += 1
        # Both averages start from zero, and are too small at first.
        corrected_rate = rate * (1 - _SQUARE_DECAY**self._steps) ** 0.5 / (1 - _MEAN_DECAY**self._steps)
        for parameter, mean, square, gradient in zip(self._parameters, self._means, self._squares, gradients):
            mean += (1 - _MEAN_DECAY) * (gradient - mean)
            square += (1 - _SQUARE_DECAY) * (gradient * gradient - square)
            parameter -= corrected_rate * mean / (np.sqrt(square) + 1e-8)
