import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import episodestore as es
from episodestore.adapters.gymnasium import record, signature


class Counter(gym.Env):
    """Shows [name, episode, step] in one array that it reuses, and keeps its own log of each episode."""

    def __init__(self, name=0):
        self.observation_space, self.action_space = spaces.Box(0, 999, (3,)), spaces.Discrete(50)
        self.metadata, self.state, self.log = {}, np.array([name, -1, 0], np.float32), []

    def reset(self, *, seed=None, options=None):
        self.state[1:] = self.state[1] + 1, 0
        self.log.append({"obs": [self.state.tolist()], "action": [], "ending": (False, False)})
        return self.state, {}

    def step(self, action):
        self.state[2] += 1
        name, episode, step = self.state
        done, log = step > (name + episode) % 4, self.log[-1]
        log["obs"].append(self.state.tolist())
        log["action"].append(int(action))
        log["ending"] = (bool(done and episode % 2), bool(done and not episode % 2))
        return (self.state.copy() if done else self.state), action / 2, *log["ending"], {}


def assert_holds(path, envs):
    stored = [
        {
            "obs": [*episode["obs"].tolist(), episode.final["obs"].tolist()],
            "action": episode["action"].tolist(),
            "ending": (episode.terminated, episode.truncated),
        }
        for episode in es.open(path)
    ]
    assert sorted(stored, key=lambda log: log["obs"]) == [log for env in envs for log in env.log if log["action"]]
    assert all((episode["reward"] * 2 == episode["action"]).all() for episode in es.open(path))


@pytest.mark.parametrize("into_buffer", [False, True])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_env_is_recorded_as_its_envs_saw_it(path, mode, into_buffer):
    inner = gym.vector.SyncVectorEnv([lambda n=n: Counter(n) for n in range(3)], copy=False, autoreset_mode=mode)
    envs = record(inner, es.ReplayBuffer(path, signature(inner)) if into_buffer else path)
    envs.action_space.seed(0)
    envs.reset()
    for step in range(12):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
        if step == 4:
            envs.reset()
        if step == 8:
            envs.reset(options={"reset_mask": np.array([False, True, False])})
    envs.close()
    assert_holds(path, inner.envs)


@pytest.mark.parametrize("autoreset", [False, True])
def test_a_single_env_is_recorded_as_it_saw_it(path, autoreset):
    inner = Counter()
    env = record(gym.wrappers.Autoreset(inner) if autoreset else inner, path, task="count")
    env.reset()
    for action in range(13):
        if any(env.step(action)[2:4]) and not autoreset:
            env.reset()
        if action == 5:
            env.task = "go on"
    env.close()
    assert_holds(path, [inner])
    assert es.open(path).tasks == ["count", "go on"]


class Everything(gym.Env):
    def __init__(self):
        inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 2)), spaces.Text(5)])
        parts = {"image": spaces.Box(0, 255, (4, 4, 3), np.uint8), "rest": inner, "x": spaces.Box(0, 1, (), np.float64)}
        self.observation_space = spaces.Dict(parts, seed=0)
        self.action_space = spaces.Dict({"keys": spaces.MultiDiscrete([2, 9]), "say": spaces.Text(4)})
        self.metadata, self.shown, self.taken = {}, [], []

    def reset(self, *, seed=None, options=None):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], {}

    def step(self, action):
        self.taken.append(action)
        return self.reset()[0], 1, len(self.taken) == 3, False, {}


@pytest.mark.parametrize("vector", [False, True])
def test_every_kind_of_space_comes_back_exactly(path, vector):
    inner = Everything()
    env = gym.vector.SyncVectorEnv([lambda: inner], autoreset_mode=AutoresetMode.SAME_STEP) if vector else inner
    with es.Writer(path, signature(env, codecs={"obs/image": "png"})) as writer:
        env = record(env, writer)
        env.reset()
        for _ in range(3):
            env.step(env.action_space.sample())
    (episode,) = es.open(path)
    for step, shown in enumerate(inner.shown[:4]):
        wanted = {"image": shown["image"], "x": shown["x"]} | {f"rest/{i}": v for i, v in enumerate(shown["rest"])}
        for name, value in wanted.items():
            assert np.array_equal(es.open(path).take(f"obs/{name}", episode.id, step), value)
    assert episode["action/say"].tolist() == [action["say"] for action in inner.taken]
    assert episode["action/keys"].tolist() == [action["keys"].tolist() for action in inner.taken]
    assert episode["obs/rest/1"].dtype == np.int8 and episode["obs/x"].dtype == np.float64


def test_a_step_that_is_refused_leaves_no_gap_in_an_episode(path):
    env = record(Counter(3), path)
    env.reset()
    env.step(1)
    with pytest.raises(es.SignatureError, match="'action'"):
        env.step(2.5)
    env.step(3)
    env.close()
    found = [(e["obs"][0, 2], e["action"].tolist(), e.final["obs"][2]) for e in es.open(path)]
    assert found == [(0, [1], 1), (2, [3], 3)]


def test_a_space_with_no_fixed_shape_is_named(path):
    env = Counter()
    env.observation_space = spaces.Dict({"path": spaces.Sequence(spaces.Discrete(2))})
    with pytest.raises(es.SignatureError, match="'obs/path' is a Sequence space"):
        record(env, path)


class Faulty(gym.Env):
    """Shows [episode, step] for 4 steps, but in its first episode one number too many at step `bad`."""

    observation_space, action_space = gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(2)

    def __init__(self, bad):
        self.bad, self.episode, self.at = bad, -1, 0

    def reset(self, **_):
        self.episode, self.at = self.episode + 1, 0
        return np.array([self.episode, 0], np.float32), {}

    def step(self, action):
        self.at += 1
        extra = [0] * ((self.episode, self.at) == (0, self.bad))
        return np.array([self.episode, self.at, *extra], np.float32), 1.0, self.at == 4, False, {}


@pytest.mark.parametrize("into_buffer", [False, True])
@pytest.mark.parametrize(("bad", "parts"), [(2, [[0, 1], [3]]), (4, [[0, 1, 2, 3]])])
def test_an_observation_that_is_refused_neither_loses_nor_joins_episodes(path, into_buffer, bad, parts):
    env, refusals = Faulty(bad), 0
    env = record(env, es.ReplayBuffer(path, signature(env)) if into_buffer else path)
    for _ in range(2):
        env.reset()
        for _ in range(4):
            try:
                env.step(0)
            except es.SignatureError:
                refusals += 1
    env.close()
    wanted = [[[0, step] for step in part] for part in parts] + [[[1, step] for step in range(4)]]
    assert refusals == 1
    assert [episode["obs"].tolist() for episode in es.open(path)] == wanted


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped", "ignore:.*infinity")
def test_a_recorded_env_passes_gymnasiums_checks(path):
    env = record(gym.make("CartPole-v1"), path)
    check_env(env, skip_render_check=True)
    env.close()
    assert len(es.open(path)) and not es.verify(path)


def test_the_spaces_give_the_fields_and_a_store_keeps_its_codecs(path, tmp_path):
    fields = signature(gym.make("Pendulum-v1"))
    es.Writer(path, signature(gym.make("Pendulum-v1"), codecs={"obs": "zstd"})).close()
    for to in (path, es.Writer(tmp_path / "inferring")):
        env = record(gym.make("Pendulum-v1"), to)
        env.reset(seed=0)
        env.step([1])
        env.step([0.5])
        env.close()
        store = es.open(getattr(to, "path", to))
        assert store[0]["action"].tolist() == [[1], [0.5]] and store[0]["reward"].dtype == fields["reward"].dtype
    assert es.open(path).signature["obs"].codec == "zstd"
    with pytest.raises(es.SignatureError, match="'obs' is stored as"):
        record(gym.make("CartPole-v1"), path)
    with pytest.raises(ValueError, match="a path, a Writer or a ReplayBuffer"):
        record(gym.make("CartPole-v1"), None)
