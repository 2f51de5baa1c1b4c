import copy
import functools
import io
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common import buffers
from stable_baselines3.common.callbacks import CheckpointCallback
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


@pytest.mark.thorough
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
    assert loaded.replay_buffer.size() == 0 and es.open(path).num_steps == 70

    shutil.rmtree(path)
    SAC.load(tmp_path / "model").predict(np.zeros(3))
    assert not path.exists()


class Count(gym.Env):
    """Every observation is another number, from `first` on. An episode has 30 steps."""

    observation_space, action_space = spaces.Box(0, 1e6, (1,)), spaces.Discrete(2)

    def __init__(self, first):
        self.count = first

    def reset(self, *, seed=None, options=None):
        self.left = 30
        return np.float32([self.count]), {}

    def step(self, action):
        self.count += 1
        self.left -= 1
        return np.float32([self.count]), 0.0, False, not self.left, {}


@pytest.mark.parametrize("observations", [BOX, DICT])
def test_the_arrays_of_one_env_are_the_stock_buffers_and_refuse_a_write(path, observations):
    actions = spaces.Box(-1, 1, (2,), np.float64)
    stock = (buffers.DictReplayBuffer if observations is DICT else buffers.ReplayBuffer)(
        40, observations, actions, "cpu"
    )
    ours = sb3.ReplayBuffer(999, observations, actions, "cpu", path=path)
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    obs = env.reset()
    for _ in range(40):
        action = actions.sample()[None]
        after, reward, done, infos = env.step(action)
        for buffer in (stock, ours):
            buffer.add(obs, after, action, reward, done, infos)
        obs = after
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        np.testing.assert_equal(getattr(ours, name), getattr(stock, name))
    with pytest.raises(ValueError, match="read-only"):
        ours.rewards[0] = 1
    with pytest.raises(AttributeError, match="several envs"):
        sb3.ReplayBuffer(999, observations, actions, "cpu", 2, path=path).rewards  # noqa: B018


def counter(path, first=0, **more):
    """Return a model that only collects steps, in a buffer of 200."""
    options = {"replay_buffer_class": sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path, **more}}
    options |= {"buffer_size": 200, "learning_starts": 10**6, "train_freq": 1, "policy_kwargs": {"net_arch": [2]}}
    return DQN("MlpPolicy", Count(first), gamma=0.5, **options)


def held(buffer):
    return buffer.sample(5000).observations.unique().int().tolist()


def stored(path):
    return sorted(int(value) for episode in es.open(path) for value in episode["obs"][:, 0])


def span(start, stop):
    return list(range(start, stop))


def test_a_new_model_starts_empty_and_leaves_an_earlier_run_alone(path):
    counter(path).learn(150).replay_buffer.close()
    model = counter(path, 1000)
    assert (model.replay_buffer.size(), model.replay_buffer.pos) == (0, 0)
    assert held(model.learn(600).replay_buffer) == span(1420, 1600)
    assert stored(path) == span(0, 150) + span(1420, 1600)
    model.replay_buffer.reset()
    assert model.replay_buffer.size() == 0 and stored(path) == span(0, 150) and not es.verify(path)


def test_resuming_goes_on_from_the_last_run_and_a_reset_leaves_that_run(path):
    counter(path, resume=True).learn(60).replay_buffer.close()
    counter(path, 1000).learn(90).replay_buffer.close()
    model = counter(path, 2000, resume=True)
    assert model.replay_buffer.pos == 90 and held(model.replay_buffer) == span(1000, 1090)
    assert held(model.learn(150).replay_buffer) == span(1060, 1090) + span(2000, 2150)
    model.replay_buffer.reset()
    assert model.replay_buffer.size() == 0 and stored(path) == span(0, 60) + span(1060, 1090) + span(2000, 2150)


def test_two_models_on_one_path_draw_only_their_own_steps(path):
    counter(path, 5000).learn(5)  # It is dropped with nothing but an open episode.
    models = [counter(path), counter(path, 1000)]
    for steps in (10, 230):
        for model in models:
            model.learn(steps, reset_num_timesteps=False)
    assert [held(model.replay_buffer) for model in models] == [span(60, 240), span(1060, 1240)]


def unmarked_run(path):
    """Write 90 steps as version 1.0.0 left them."""
    steps = {"obs": np.arange(90, dtype="float32")[:, None], "action": np.zeros(90, int), "reward": np.zeros(90, "f4")}
    es.Writer(path).add_episode(steps, final={"obs": np.float32([90])}, truncated=True)


@pytest.mark.parametrize(("adopt", "left"), [(False, span(0, 90)), (True, [])])
def test_unmarked_episodes_are_drawn_on_resuming_and_evicted_only_if_adopted(path, adopt, left):
    unmarked_run(path)
    assert counter(path).replay_buffer.size() == 0
    model = counter(path, 1000, resume=True, adopt=adopt)
    assert held(model.replay_buffer) == span(0, 90)
    assert held(model.learn(150).replay_buffer) == stored(path) == left + span(1000, 1150)
    with pytest.raises(ValueError, match='"resume": True'):
        counter(path, adopt=True)


def test_a_pickle_of_the_first_release_loads(path):
    class Released:
        def __reduce__(self):
            make = functools.partial(sb3.ReplayBuffer, 200, Count.observation_space, Count.action_space, gamma=0.99)
            return sb3._reopen, (make, str(path))

    unmarked_run(path)
    assert held(pickle.loads(pickle.dumps(Released()))) == span(0, 90)


def test_a_checkpoint_gives_the_steps_that_were_saved_and_changes_nothing(path, tmp_path):
    counter(path, 5000).learn(30).replay_buffer.close()
    model = counter(path).learn(200)
    model.save_replay_buffer(tmp_path / "at200")
    checkpoint = tmp_path / "at200.pkl.zarr"
    model.learn(390)
    later = stored(path)
    files = {file: file.read_bytes() for file in checkpoint.rglob("*") if file.is_file()}
    assert min(later) > 200 and stored(checkpoint) == span(0, 200) and not es.verify(checkpoint)

    model.load_replay_buffer(tmp_path / "at200")
    assert held(model.replay_buffer) == span(0, 200) and model.replay_buffer.full
    assert held(model.learn(30).replay_buffer) == stored(model.replay_buffer.path) == span(30, 200) + span(590, 620)
    assert stored(path) == later

    shutil.rmtree(path)
    model = counter(path)
    model.load_replay_buffer(tmp_path / "at200")
    assert held(model.replay_buffer) == stored(path) == span(0, 200)
    assert files == {file: file.read_bytes() for file in checkpoint.rglob("*") if file.is_file()}
    links = [file.stat().st_nlink for file in (checkpoint / "steps").rglob("c.*")]
    assert links and min(links) > 1


def test_loading_the_last_checkpoint_goes_on_in_the_same_folder_unless_another_model_does(path, tmp_path):
    counter(path).learn(40).save_replay_buffer(tmp_path / "last")
    models = [counter(path, 1000), counter(path, 2000)]
    for model in models:
        model.load_replay_buffer(tmp_path / "last")
    assert [held(model.learn(30).replay_buffer)[40:] for model in models] == [span(1000, 1030), span(2000, 2030)]
    assert stored(path) == span(0, 40) + span(1000, 1030)
    assert stored(tmp_path / "store-2.zarr") == span(0, 40) + span(2000, 2030)


def test_the_callbacks_checkpoints_can_be_moved_and_load_into_the_models_own_path(path, tmp_path):
    counter(path).learn(50, CheckpointCallback(25, tmp_path / "logs", save_replay_buffer=True))
    moved = (tmp_path / "logs").rename(tmp_path / "moved")
    model = counter(tmp_path / "other.zarr")
    model.load_replay_buffer(moved / "rl_model_replay_buffer_25_steps.pkl")
    # The callback is called before its step is added.
    assert held(model.replay_buffer) == stored(tmp_path / "other.zarr") == span(0, 24)


def test_saving_again_replaces_a_checkpoint_and_nothing_else(path, tmp_path):
    model = counter(path).learn(10)
    model.save_replay_buffer(tmp_path / "buffer")
    shutil.copy(tmp_path / "buffer.pkl", tmp_path / "best.pkl")
    model.learn(10).save_replay_buffer(tmp_path / "buffer")
    assert stored(tmp_path / "buffer.pkl.zarr") == span(0, 20)
    with open(tmp_path / "best.pkl", "rb") as file, pytest.raises(es.FormatError, match="a later save has replaced"):
        model.load_replay_buffer(file)
    unmarked_run(tmp_path / "demos.pkl.zarr")
    with open(tmp_path / "demos.pkl", "wb") as file, pytest.raises(ValueError, match="holds something else"):
        model.save_replay_buffer(file)
    assert stored(tmp_path / "demos.pkl.zarr") == span(0, 90)


def test_a_pickle_with_no_file_and_a_copy_hold_the_steps_themselves(path):
    model = counter(path).learn(40)
    model.save_replay_buffer(stream := io.BytesIO())
    twin = copy.deepcopy(model.replay_buffer)
    model.learn(300).replay_buffer.close()
    shutil.rmtree(path)
    assert held(twin) == held(pickle.loads(stream.getvalue())) == span(0, 40)


def test_n_step_sums_use_the_models_gamma(path):
    batch = counter(path, n_steps=2).learn(10).replay_buffer.sample(200)
    assert batch.discounts.unique().tolist() == [0.25, 0.5]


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
