"""ML-Agents' trainers on its simple test envs: for one seed, every loss is the same with our buffer as with its own."""

import attr
import numpy as np
import pytest
from mlagents.trainers.settings import NetworkSettings
from mlagents.trainers.stats import StatsReporter
from mlagents.trainers.tests import dummy_config
from mlagents.trainers.tests.check_env_trains import check_environment_trains
from mlagents.trainers.tests.mock_brain import make_fake_trajectory
from mlagents.trainers.tests.simple_test_envs import MemoryEnvironment, MultiAgentEnvironment
from mlagents.trainers.tests.torch_entities import test_simple_rl
from mlagents.trainers.tests.torch_entities.test_simple_rl import simple_record  # noqa: F401 (a fixture)
from mlagents.trainers.torch_entities.components.bc import module as cloning
from mlagents.trainers.torch_entities.components.reward_providers import gail_reward_provider
from mlagents.trainers.trainer import rl_trainer
from mlagents_envs.base_env import ActionSpec

from episodestore.adapters.mlagents import AgentBuffer, demo_to_buffer

BRAIN = "1D"
LSTM = NetworkSettings.MemorySettings(memory_size=16, sequence_length=4)
#: The numbers of continuous and of discrete actions.
ACTIONS = [(1, 0), (0, 1)]


def losses(buffer_class, make_env, config):
    """Train, and return each loss that the trainer reports, in order."""
    reported = []
    buffers = []

    def add_stat(reporter, key, value, *_, **__):
        if key.startswith("Losses/"):
            reported.append((key, float(value)))

    def make_buffer():
        buffers.append(buffer_class())
        return buffers[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rl_trainer, "AgentBuffer", make_buffer)
        patch.setattr(StatsReporter, "add_stat", add_stat)
        check_environment_trains(make_env(), {BRAIN: config}, success_threshold=None, training_seed=1)
    assert len(buffers) == 1
    return reported


def assert_same_losses(make_env, config, memory, **hyperparameters):
    config = attr.evolve(
        config,
        hyperparameters=attr.evolve(config.hyperparameters, **hyperparameters),
        network_settings=attr.evolve(config.network_settings, memory=memory),
        max_steps=300,
    )
    expected = losses(rl_trainer.AgentBuffer, make_env, config)
    print(f"{len(expected)} losses, the last {expected[-1]}")
    assert len(set(expected)) >= 6 and np.isfinite([value for _, value in expected]).all()
    assert losses(AgentBuffer, make_env, config) == expected


@pytest.mark.parametrize("actions", ACTIONS)
def test_ppo_with_an_lstm(actions):
    assert_same_losses(lambda: MemoryEnvironment([BRAIN], action_sizes=actions), dummy_config.ppo_dummy_config(), LSTM)


@pytest.mark.parametrize(("actions", "memory"), zip(ACTIONS, [None, LSTM]))
def test_poca(actions, memory):
    def make_env():
        return MultiAgentEnvironment([BRAIN], action_sizes=actions, num_agents=2)

    assert_same_losses(make_env, dummy_config.poca_dummy_config(), memory)


def test_sac_past_the_size_of_its_buffer():
    def make_env():
        return MemoryEnvironment([BRAIN], action_sizes=(1, 0))

    config = dummy_config.sac_dummy_config()
    assert_same_losses(make_env, config, None, buffer_size=100, buffer_init_steps=20, steps_per_update=10)


def test_gail_and_cloning_learn_from_our_demo_loader(simple_record, monkeypatch):  # noqa: F811
    monkeypatch.setattr(rl_trainer, "AgentBuffer", AgentBuffer)
    monkeypatch.setattr(gail_reward_provider, "demo_to_buffer", demo_to_buffer)
    monkeypatch.setattr(cloning, "demo_to_buffer", demo_to_buffer)
    test_simple_rl.test_gail(simple_record, (0, 1), dummy_config.ppo_dummy_config())  # It asserts a reward above 0.9.


def test_a_trajectory_has_the_fields_that_ml_agents_makes_of_it():
    sensors = dummy_config.create_observation_specs_with_shapes([(6,), (3, 8, 8)])
    trajectory = make_fake_trajectory(15, sensors, ActionSpec.create_discrete((2, 3)), num_other_agents_in_group=4)
    buffer = AgentBuffer()
    buffer.add(trajectory)
    expected = trajectory.to_agentbuffer()
    assert len(buffer) == len(expected)
    for key, field in expected.items():
        np.testing.assert_array_equal(buffer[key], np.array(field, np.float32), str(key))
