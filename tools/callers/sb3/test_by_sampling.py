"""The cases of the tests that read the ring, checked through `add` and `sample` against the stock buffers."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common import buffers
from tests.test_n_step_replay import fill_buffer

from tools.callers.sb3.plugin import STOCK, InNewFolder

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
ACTIONS = [spaces.Discrete(10), spaces.Box(-1, 1, dtype=np.float32), spaces.Box(-1, 1, dtype=np.float64)]


def kinds_of(value):
    if isinstance(value, dict):
        return {key: kinds_of(part) for key, part in value.items()}
    return None if value is None else (value.dtype, value.shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stock", ["ReplayBuffer", "DictReplayBuffer"])
@pytest.mark.parametrize("actions", ACTIONS)
def test_samples_have_the_stock_dtypes(dtype, stock, actions, monkeypatch):
    monkeypatch.setattr(buffers, "ReplayBuffer", STOCK["ReplayBuffer"])  # The stock Dict buffer looks it up by name.
    space = spaces.Box(0, 100, dtype=np.dtype(dtype))
    observation = space.sample()[None]
    if stock == "DictReplayBuffer":
        space = spaces.Dict({"obs": space})
        observation = {"obs": observation}
    kinds = []
    for kind in (InNewFolder, STOCK[stock]):
        buffer = kind(1, space, actions, "cpu")
        buffer.add(observation, observation, np.array([actions.sample()]), np.ones(1), np.zeros(1), [{}])
        kinds.append([kinds_of(value) for value in buffer.sample(4)])
    assert kinds[0] == kinds[1]


def assert_same_returns(n_steps, buffer_size=100, **ending):
    """Add ten steps, and compare every sample that can be drawn."""
    samples = []
    for kind in (InNewFolder, STOCK["NStepReplayBuffer"]):
        buffer = kind(buffer_size, spaces.Box(0, 10, (4,)), spaces.Box(0, 1, (2,)), "cpu", n_steps=n_steps, gamma=0.5)
        fill_buffer(buffer, 10, **ending)
        np.random.seed(0)
        samples.append(np.unique(np.hstack(buffer.sample(500)), axis=0))
    assert len(samples[1]) == 10
    np.testing.assert_array_equal(*samples)


@pytest.mark.parametrize("n_steps", [2, 3, 5])
@pytest.mark.parametrize("ending", [{}, {"done_at": 1}, {"done_at": 2}, {"done_at": 2, "truncated_at": 2}], ids=str)
def test_each_step_has_the_stock_n_step_return(n_steps, ending):
    assert_same_returns(n_steps, **ending)


def test_returns_in_an_episode_as_long_as_the_buffer():
    assert_same_returns(3, buffer_size=10)


def test_returns_at_a_timeout_that_is_not_done():
    assert_same_returns(3, truncated_at=2)
