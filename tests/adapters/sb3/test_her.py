"""The drop-in for hindsight replay, beside Stable-Baselines3's own."""

import numpy as np
import pytest
import stable_baselines3 as stock
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from episodestore.adapters import sb3


def model_of(buffer, env, learning_starts=10**6, **options):
    return stock.DQN(
        "MultiInputPolicy",
        env,
        replay_buffer_class=buffer,
        replay_buffer_kwargs=options,
        buffer_size=10_000,
        learning_starts=learning_starts,
        learning_rate=2e-3,
        train_freq=2,
        target_update_interval=100,
        exploration_final_eps=0.05,
        gamma=0.9,
        seed=0,
        device="cpu",
    )


def share_of_each_sample(buffer):
    batch = buffer.sample(60_000)
    parts = [*sorted(batch.observations.items()), *sorted(batch.next_observations.items())]
    columns = [values for _, values in parts] + [batch.actions, batch.rewards, batch.dones]
    rows, counts = np.unique(np.hstack([column.numpy() for column in columns]), axis=0, return_counts=True)
    return dict(zip(map(tuple, rows), counts / counts.sum()))


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_samples_have_the_stock_buffers_distribution(path, strategy):
    found = []
    for buffer, options in ((stock.HerReplayBuffer, {}), (sb3.HerReplayBuffer, {"path": path})):
        env = BitFlippingEnv(5, max_steps=5, discrete_obs_space=strategy == "final")
        model = model_of(buffer, env, goal_selection_strategy=strategy, **options).learn(30)
        model.replay_buffer.truncate_last_trajectory()
        found.append(share_of_each_sample(model.replay_buffer))
    theirs, ours = found
    assert ours == pytest.approx(theirs, abs=0.008)


@pytest.mark.thorough
def test_it_solves_bit_flipping(path):
    env = BitFlippingEnv(6, max_steps=6)
    model = model_of(sb3.HerReplayBuffer, env, learning_starts=100, path=path).learn(1500)
    _, lengths = evaluate_policy(model, Monitor(env), 50, return_episode_rewards=True)
    assert np.mean(np.array(lengths) < 6) > 0.85


def test_it_goes_on_from_a_checkpoint(path, tmp_path):
    model = model_of(sb3.HerReplayBuffer, BitFlippingEnv(6), learning_starts=40, path=path, n_sampled_goal=3).learn(50)
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    model.load_replay_buffer(tmp_path / "buffer.pkl")
    assert (model.replay_buffer.size(), model.replay_buffer.n_sampled_goal) == (50, 3)
    assert model.learn(20, reset_num_timesteps=False).replay_buffer.size() == 70


def test_infos_are_refused(path):
    with pytest.raises(ValueError, match="infos are not stored"):
        model_of(sb3.HerReplayBuffer, BitFlippingEnv(4), path=path, copy_info_dict=True)
