"""`record` on envs that reset and reuse tensors as Isaac Lab's and ManiSkill's do."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

import episodestore as es
from episodestore.adapters.gymnasium import record, signature


class Simulator(gym.Env):
    """Shows [env, episode, step] in one tensor that it changes in place. Env n terminates after n + 2 steps."""

    def __init__(self, num_envs=3):
        self.num_envs = num_envs
        self.metadata = {}
        self.single_observation_space = spaces.Dict({"policy": spaces.Box(0, 99, (3,))})
        self.single_action_space = spaces.Box(0, 999, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state = torch.tensor([[env, -1.0, 0] for env in range(num_envs)])
        self.log = {}

    def restart(self, envs):
        self.state[envs, 1] += 1
        self.state[envs, 2] = 0

    def advance(self, action):
        for (env, episode, _), value in zip(self.state.tolist(), action.reshape(-1).tolist()):
            self.log.setdefault((env, episode), []).append(value)
        self.state[:, 2] += 1
        return action.reshape(-1) / 2, self.state[:, 2] >= self.state[:, 0] + 2, torch.zeros(self.num_envs, dtype=bool)

    def reset(self, *, seed=None, options=None):
        self.restart(slice(None))
        return {"policy": self.state}, {}


class Isaac(Simulator):
    """Resets inside `step`. Its info is one dict, in which `final_obs` stays until the next is made."""

    step_dt = 0.02

    def __init__(self, final=None):
        super().__init__()
        self.observation_space = self.observation_space["policy"]  # As in DirectRLEnv, though it gives a dict.
        self.final = final
        self.extras = {}
        self.window_resets = False

    @property
    def episode_length_buf(self):
        return self.state[:, 2]

    def reset(self, *, seed=None, options=None, env_ids=slice(None)):
        self.restart(env_ids)
        return {"policy": self.state}, self.extras

    def step(self, action):
        reward, terminated, truncated = self.advance(action)
        self.reset_buf = terminated.clone()
        if self.final and terminated.any():
            self.extras["final_obs"] = {"policy": self.final(self.state)}
        terminated |= self.window_resets
        self.restart(terminated)
        return {"policy": self.state}, reward, terminated, truncated, self.extras


class ManiSkill(Simulator):
    """Never resets by itself, whatever its metadata says."""

    control_freq = 20

    def __init__(self, num_envs=3):
        super().__init__(num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    @property
    def elapsed_steps(self):
        return self.state[:, 2]

    def reset(self, *, seed=None, options=None):
        self.restart((options or {}).get("env_idx", slice(None)))
        return {"policy": self.state}, {}

    def step(self, action):
        return {"policy": self.state}, *self.advance(action), {}


class ManiSkillVectorEnv(gym.vector.VectorEnv):
    def __init__(self, env, auto_reset):
        self._env = env
        self.auto_reset = auto_reset
        for name in ("num_envs", "metadata", "single_observation_space", "single_action_space", "reset"):
            setattr(self, name, getattr(env, name))

    @property
    def unwrapped(self):
        return self._env

    def step(self, actions):
        observations, reward, terminated, truncated, info = self._env.step(actions)
        if self.auto_reset and terminated.any():
            info = {"final_observation": {"policy": observations["policy"].clone()}}
            observations, _ = self.reset(options={"env_idx": terminated.nonzero()[:, 0]})
        return observations, reward, terminated, truncated, info


def actions(step, count=3):
    """As a policy gives them: with a gradient."""
    return torch.arange(count * step, count * step + count, dtype=torch.float32, requires_grad=True)[:, None]


def assert_holds(path, simulator, ended_have_finals):
    """Every episode of the simulator's own log is stored once, whole."""
    stored = {}
    for episode in es.open(path):
        env, number, _ = episode["obs/policy"][0].tolist()
        assert episode["obs/policy"].tolist() == [[env, number, step] for step in range(len(episode))]
        assert episode.terminated == (len(episode) == env + 2)
        if ended_have_finals or not episode.terminated:
            assert episode.final["obs/policy"].tolist() == [env, number, len(episode)]
        else:
            assert episode.final is None
        assert (episode["reward"] * 2 == episode["action"][:, 0]).all()
        stored[env, number] = episode["action"][:, 0].tolist()
    assert stored == simulator.log and len(stored) == len(es.open(path))


@pytest.mark.parametrize("into_buffer", [False, True])
@pytest.mark.parametrize("final", [None, torch.clone, torch.detach], ids=["absent", "true", "overwritten"])
def test_isaac_lab_gives_an_episode_for_each_env_and_only_true_final_observations(path, final, into_buffer):
    simulator = Isaac(final)
    env = record(simulator, es.ReplayBuffer(path, signature(simulator)) if into_buffer else path)
    env.reset()
    for step in range(9):
        env.step(actions(step))
        if step == 4:
            env.reset(env_ids=torch.tensor([1]))
        if step == 6:
            env.reset(options={"env_idx": [0]})  # Isaac Lab resets all.
    env.close()
    assert_holds(path, simulator, final is torch.clone)


def test_a_final_observation_left_over_from_an_earlier_step_is_not_stored(path):
    simulator = Isaac(torch.clone)
    env = record(simulator, path)
    env.reset()
    for step in range(5):
        simulator.window_resets = step == 4
        env.step(actions(step))
    assert [episode.final is None for episode in es.open(path)] == [False] * 4 + [True] * 3


@pytest.mark.parametrize("auto_reset", [None, False, True])
def test_maniskill_gives_an_episode_for_each_env_under_partial_resets(path, auto_reset):
    simulator = ManiSkill()
    inner = gym.Wrapper(simulator) if auto_reset is None else ManiSkillVectorEnv(simulator, auto_reset)
    env = record(inner, path)
    env.reset()
    for step in range(9):
        terminated = env.step(actions(step))[2]
        if not auto_reset:
            env.reset(options={"env_idx": terminated.nonzero()[:, 0]})
    env.close()
    assert_holds(path, simulator, True)
    assert es.open(path).attrs["fps"] == 20


def test_a_batch_that_declares_only_num_envs_and_batched_spaces_is_recorded(path):
    class Bare(Simulator):
        def step(self, action):
            reward, terminated, truncated = self.advance(action)
            self.restart(terminated)
            return {"policy": self.state}, reward, terminated, truncated, {}

    simulator = Bare()
    del simulator.single_observation_space, simulator.single_action_space
    env = record(simulator, path)
    env.reset()
    for step in range(7):
        env.step(actions(step))
        if step == 4:
            env.reset(options={"reset_mask": np.array([True, False, False])})  # It resets all.
    env.close()
    assert_holds(path, simulator, False)


def test_steps_after_an_ending_are_kept_apart_and_a_lone_env_takes_unbatched_actions(path):
    env = record(ManiSkill(1), path)
    env.reset()
    for step in range(5):
        env.step(torch.tensor([step], dtype=torch.bfloat16))
    env.close()
    found = [(episode["action"][:, 0].tolist(), episode.attrs) for episode in es.open(path)]
    assert found == [([0, 1], {}), ([2, 3, 4], {"after_end": True})]


def test_no_step_spans_a_reset_that_went_past_the_wrapper(path):
    env = record(ManiSkill(1), path)
    env.reset()
    env.step(actions(0, 1))
    env.unwrapped.reset()
    env.step(actions(1, 1))
    env.step(actions(2, 1))
    assert [episode["obs/policy"].tolist() for episode in es.open(path)] == [[[0, 0, 0]], [[0, 1, 1]]]


class Reusing(gym.Env):
    """Shows its step in one tensor, for 4 steps, and fails when the action is 9."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(10)

    def __init__(self, state):
        self.metadata = {}
        self.state = state

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        self.state += 1
        if action == 9:
            raise OSError("the camera is gone")
        return self.state, self.state, self.state[0] == 4, False, {}


def test_each_step_keeps_its_own_values_of_a_tensor_that_changes_in_place(path):
    env = record(Reusing(torch.zeros(1)), path)
    for _ in range(2):
        env.reset()
        for step in range(4):
            env.step(torch.tensor(step))
    for episode in es.open(path):
        assert episode["obs"][:, 0].tolist() == [0, 1, 2, 3] and episode.final["obs"] == 4
        assert episode["reward"].tolist() == [1, 2, 3, 4]


def test_a_vector_envs_final_observation_that_its_reset_overwrote_is_not_stored(path):
    class Unrewarded(Reusing):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 0, *rest

    inner = gym.vector.SyncVectorEnv([lambda: Unrewarded(np.zeros(1, "f"))], autoreset_mode=AutoresetMode.SAME_STEP)
    env = record(inner, path)
    env.reset()
    for _ in range(4):
        env.step([0])
    (episode,) = es.open(path)
    assert episode.final is None or episode.final["obs"] == 4


def test_an_exception_in_the_env_keeps_the_steps_so_far_and_leaves_no_gap(path):
    env = record(Reusing(np.zeros(1, "f")), path)
    env.reset()
    env.step(0)
    with pytest.raises(OSError, match="steps before this call are stored"):
        env.step(9)
    assert len(es.open(path)) == 1
    env.step(1)
    env.step(2)
    found = [(episode["obs"][:, 0].tolist(), episode.final["obs"][0]) for episode in es.open(path)]
    assert found == [([0], 1), ([3], 4)]


def test_an_exception_in_the_users_loop_keeps_the_steps_so_far(tmp_path):
    script = """
import gymnasium as gym, episodestore as es
from episodestore.adapters.gymnasium import record, signature
def main():
    env = gym.make("Pendulum-v1")
    env = record(record(env, "store"), es.ReplayBuffer("buffer", signature(env)))
    env.reset()
    for _ in range(50):
        env.step([0.5])
    raise OSError("the policy failed")
main()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.endswith("OSError: the policy failed\n")
    assert es.open(tmp_path / "store").num_steps == es.open(tmp_path / "buffer").num_steps == 50


def test_an_observation_that_its_space_lacks_is_not_dropped(path):
    simulator = ManiSkill()
    simulator.reset = lambda **_: ({"policy": simulator.state, "critic": simulator.state}, {})
    with pytest.raises(es.SignatureError, match="'critic'"):
        record(simulator, path).reset()


def test_an_env_at_another_rate_is_refused_unless_rates_may_mix(path):
    record(ManiSkill(), path).close()
    with pytest.raises(es.SignatureError, match=r"20 fps.*50 fps.*mix_fps=True"):
        record(Isaac(), path)
    env = record(Isaac(), path, mix_fps=True)
    env.reset()
    env.step(actions(0))
    env.close()
    assert es.open(path).attrs["fps"] == 20 and [episode.attrs["fps"] for episode in es.open(path)] == [50] * 3


def test_a_rate_is_stored_only_if_no_wrapper_may_have_changed_it(tmp_path):
    record(gym.make("Pendulum-v1"), tmp_path / "plain").close()
    record(gym.wrappers.MaxAndSkipObservation(gym.make("Pendulum-v1")), tmp_path / "skipping").close()
    assert es.open(tmp_path / "plain").attrs == {"fps": 20} and es.open(tmp_path / "skipping").attrs == {}
