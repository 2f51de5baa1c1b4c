import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import episodestore as es
from episodestore.adapters import sb3

BOX = spaces.Box(-9, 9, (3,))
DICT = spaces.Dict({"x": BOX, "image": spaces.Box(0, 255, (1, 4, 4), np.uint8), "n": spaces.Discrete(5)})


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        rng = self.np_random
        return self.observation_space.sample(), rng.normal(0, 9), rng.random() < 0.1, rng.random() < 0.1, {}


def rows(samples):
    """Return the keys, dtypes and shapes of a batch, and its distinct rows."""
    tensors = {}
    for name, value in samples._asdict().items():
        parts = value if isinstance(value, dict) else {} if value is None else {"": value}
        tensors |= {(name, key): part for key, part in sorted(parts.items())}
    table = np.concatenate([part.reshape(len(part), -1).double() for part in tensors.values()], axis=1)
    form = {key: (part.dtype, part.shape) for key, part in tensors.items()}
    return type(samples), form, np.unique(table, axis=0)


@pytest.mark.parametrize(
    ("observations", "actions", "envs", "options", "normalise"),
    [
        (BOX, spaces.Box(-1, 1, (2, 2), np.float64), 1, {}, False),
        (BOX, spaces.Discrete(4), 3, {"handle_timeout_termination": False}, False),
        (BOX, spaces.MultiBinary(2), 2, {"n_steps": 3, "gamma": 0.9}, True),
        (spaces.Discrete(99), spaces.MultiDiscrete([3, 4]), 2, {}, False),
        (DICT, spaces.Box(-1, 1, (2,)), 2, {}, True),
    ],
)
def test_samples_are_those_of_the_stock_buffer(path, observations, actions, envs, options, normalise):
    env = DummyVecEnv([lambda: Noise(observations, actions)] * envs)
    env.seed(0), observations.seed(0), actions.seed(0), np.random.seed(0)
    kind = buffers.NStepReplayBuffer if "n_steps" in options else buffers.ReplayBuffer
    stock = (buffers.DictReplayBuffer if observations is DICT else kind)(
        999, observations, actions, "cpu", envs, **options
    )
    ours = sb3.ReplayBuffer(999, observations, actions, "cpu", envs, path=path, **options)
    # This is the model's own way of filling a buffer.
    model = DQN.__new__(DQN)
    model._vec_normalize_env, model._last_obs = None, env.reset()
    normaliser = None
    if normalise:
        normaliser = VecNormalize(env, clip_reward=2, norm_obs_keys=["x"] if observations is DICT else None)
        normaliser.ret_rms.var = np.array(9.0)
        (normaliser.obs_rms["x"] if observations is DICT else normaliser.obs_rms).mean += 1
    for step in range(40):
        action, before = np.array([actions.sample() for _ in range(envs)]), model._last_obs
        outcome = env.step(action)
        for buffer in (ours, stock):
            model._last_obs = before
            model._store_transition(buffer, action, *outcome)
        if step in (0, 39):
            got, wanted = rows(ours.sample(2500, normaliser)), rows(stock.sample(2500, normaliser))
            assert got[:2] == wanted[:2] and (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, False)
            np.testing.assert_allclose(got[2], wanted[2], rtol=1e-5, atol=1e-5)


def test_dqn_learns_with_it_and_each_observation_is_kept_once(path):
    class Match(gym.Env):
        observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.shown = self.np_random.integers(3)
            return self.shown, {}

        def step(self, action):
            reward = float(action == (self.shown + 1) % 3)
            return self.reset()[0], reward, False, False, {}

    options = {"replay_buffer_class": sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path}, "seed": 0}
    options |= {"buffer_size": 300, "learning_rate": 0.02, "gamma": 0.1, "policy_kwargs": {"net_arch": [16]}}
    model = DQN("MlpPolicy", gym.wrappers.TimeLimit(Match(), 50), **options).learn(600)
    assert model.predict(np.arange(3), deterministic=True)[0].tolist() == [1, 2, 0]
    store = es.open(path)
    assert (store.num_steps, len(store), list(store.signature)) == (300, 6, ["obs", "action", "reward"])
    assert store.episodes["has_final"].all() and store.episodes["truncated"].all() and model.replay_buffer.full


def test_sac_trains_saves_and_goes_on_with_its_buffer(path, tmp_path):
    def env():
        return VecNormalize(make_vec_env("Pendulum-v1", 2, seed=0, env_kwargs={"max_episode_steps": 25}))

    options = {"replay_buffer_class": sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path, "n_steps": 2}}
    options |= {"learning_starts": 50, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
    model = SAC("MlpPolicy", env(), **options).learn(70)
    assert model._n_updates == 10 and all(weights.isfinite().all() for weights in model.policy.parameters())
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = SAC.load(tmp_path / "model", env())
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.replay_buffer.size() == 35 and (tmp_path / "buffer.pkl").stat().st_size < 5000
    np.testing.assert_array_equal(rows(loaded.replay_buffer.sample(2000))[2], rows(model.replay_buffer.sample(2000))[2])
    assert loaded.replay_buffer.pos == 35
    assert SAC.load(tmp_path / "model", buffer_size=1).predict(np.zeros(3))[0].shape == (1,)  # As RL Zoo loads it.
    assert loaded.learn(10, reset_num_timesteps=False).replay_buffer.size() == 40
    with pytest.raises(es.SignatureError, match=r"2 env\(s\).*load_replay_buffer"):
        loaded.replay_buffer.add(np.zeros((1, 3)), np.zeros((1, 3)), [[0]], [0], [False], [{}])
    loaded.replay_buffer.reset()
    assert loaded.replay_buffer.size() == len(es.open(path)) == 0

    shutil.rmtree(path)
    SAC.load(tmp_path / "model").predict(np.zeros(3))
    with open(tmp_path / "buffer.pkl", "rb") as file, pytest.raises(es.FormatError, match="there is no store"):
        loaded.load_replay_buffer(file)
    assert not path.exists()


@pytest.mark.parametrize(("kind", "env", "steps"), [(SAC, "Pendulum-v1", 65), (DQN, "CartPole-v1", 150)])
def test_a_seed_trains_the_same_model_as_with_the_stock_buffer(path, kind, env, steps):
    options = {"learning_starts": 50, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}, "seed": 1}
    ours = {"replay_buffer_class": sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path}}
    models = [kind("MlpPolicy", env, **options, **more).learn(steps) for more in ({}, ours)]
    assert models[1]._n_updates >= 15
    assert all(map(torch.equal, *(model.policy.parameters() for model in models)))


@pytest.mark.filterwarnings("ignore:The last trajectory in the replay buffer will be truncated")
@pytest.mark.parametrize("optimize", [False, True])
def test_a_reset_between_two_runs_does_not_join_their_episodes(path, optimize):
    options = {"replay_buffer_class": sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path}}
    model = DQN("MlpPolicy", "MountainCar-v0", optimize_memory_usage=optimize, seed=0, **options).learn(8)
    last = model._last_obs[0].copy()
    model.learn(4).replay_buffer.close()
    first, second = es.open(path)
    assert (len(first), len(second)) == (8, 4) and (first.final["obs"] == last).all() and not first.terminated


def test_a_missing_path_names_the_argument():
    with pytest.raises(ValueError, match="replay_buffer_kwargs"):
        DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=sb3.ReplayBuffer)
