"""What stands in for RLBench or BiGym: a point that must reach the origin, in RoboBase's own wrappers."""

import copy

import gymnasium as gym
import numpy as np
from robobase.envs.env import Demo, DemoEnv, EnvFactory
from robobase.envs.wrappers import ActionSequence, AppendDemoInfo, FrameStack
from robobase.utils import add_demo_to_replay_buffer

_SPEED = 0.1


class Reach(gym.Env):
    observation_space = gym.spaces.Dict({"low_dim_state": gym.spaces.Box(-9, 9, (2,), np.float32)})
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.random.uniform(0.5, 1, 2) * np.random.choice([-1, 1], 2)
        return self._observation(), {}

    def step(self, action):
        self.position = self.position + _SPEED * action
        distance = float(np.linalg.norm(self.position))
        arrived = distance < 2 * _SPEED
        return self._observation(), -distance, arrived, False, {"task_success": float(arrived)}

    def _observation(self):
        return {"low_dim_state": self.position.astype(np.float32)}


def record_demo() -> Demo:
    env = Reach()
    observation, _ = env.reset()
    steps = [(observation, {"demo": 1})]
    arrived = False
    while not arrived:
        action = (-env.position / np.linalg.norm(env.position)).astype(np.float32)
        observation, reward, arrived, _, _ = env.step(action)
        steps.append((observation, reward, arrived, False, {"demo_action": action, "demo": 1}))
    return Demo(steps)


class ReachFactory(EnvFactory):
    def make_train_env(self, cfg):
        return gym.vector.SyncVectorEnv([lambda: self.make_eval_env(cfg)] * cfg.num_train_envs)

    def make_eval_env(self, cfg):
        env = gym.wrappers.TimeLimit(Reach(), cfg.env.episode_length)
        env = FrameStack(env, cfg.frame_stack)
        return AppendDemoInfo(ActionSequence(env, cfg.action_sequence))

    def collect_or_fetch_demos(self, cfg, num_demos):
        self.demos = [record_demo() for _ in range(num_demos)]

    def post_collect_or_fetch_demos(self, cfg):
        """The actions are from -1 to 1 already."""

    def load_demos_into_replay(self, cfg, buffer, is_demo_buffer=True):
        env = DemoEnv(copy.deepcopy(self.demos), Reach.action_space, Reach.observation_space)
        for _ in self.demos:
            add_demo_to_replay_buffer(env, buffer)
