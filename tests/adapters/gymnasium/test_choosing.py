"""Recording only some envs, and entries of their info."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import episodestore as es
from episodestore.adapters.gymnasium import record, signature
from tests.adapters.gymnasium.test_record import Counter, assert_holds


class Telling(Counter):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"step": -1, "deep": {"name": np.full(2, -1.0)}}

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        info = {"step": int(obs[2]), "deep": {"name": np.full(2, obs[0], float)}, "other": object()}
        return obs, reward, terminated, truncated, info | ({"score": 2.5} if terminated or truncated else {})


def vector(mode=AutoresetMode.NEXT_STEP):
    return gym.vector.SyncVectorEnv([lambda name=name: Telling(name) for name in range(4)], autoreset_mode=mode)


def run(envs, steps=9):
    envs.reset()
    for _ in range(steps):
        envs.step(np.arange(4))
    envs.close()


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("into_buffer", [False, True])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_chosen_envs_are_stored_with_the_info_of_each_step(path, mode, into_buffer, as_list):
    inner = vector(mode)
    fields = {"info/step": es.Field((), "int64"), "info/deep/name": es.Field((2,), "float64")}
    to = es.ReplayBuffer(path, signature(inner) | fields) if into_buffer else path
    wrapped = gym.wrappers.vector.DictInfoToList(inner) if as_list else inner
    run(record(wrapped, to, envs=[3, 1], info=["step", "deep/name"]))
    assert_holds(path, inner.envs[1::2])
    for episode in es.open(path):
        assert (episode["info/step"] == episode["obs"][:, 2] + 1).all()
        assert (episode["info/deep/name"] == episode["obs"][:, :1]).all()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_entry_that_only_some_steps_have_must_be_optional(path, tmp_path, mode):
    run(record(vector(mode), path, info={"score": es.Field((), "float32", optional=True)}))
    samples = es.Sequences(es.open(path), 1)[:]
    ends = samples["sample/terminated"] | samples["sample/truncated"]
    assert (samples["mask/info/score"] == ends).all() and set(samples["info/score"][ends]) == {2.5}
    with pytest.raises(es.SignatureError, match=r"no entry for 'info/score'.*optional=True"):
        run(record(vector(mode), tmp_path / "refused", info=["score"]))


def test_a_single_env_has_its_info_stored(path):
    env = record(Telling(2), path, info="step")
    env.reset()
    for _ in range(3):
        env.step(0)
    env.close()
    assert es.open(path)[0]["info/step"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("envs", [2, [], [4], [-1], [True, False, True, False]])
def test_envs_that_are_not_there_are_refused(path, envs):
    with pytest.raises(ValueError, match="envs"):
        record(vector(), path, envs=envs)
    assert not path.exists()


def test_envs_that_end_together_are_one_commit_of_a_buffer(path):
    envs = gym.make_vec("CartPole-v1", 300, max_episode_steps=3)
    envs = record(envs, es.ReplayBuffer(path, signature(envs)))
    envs.reset(seed=0)
    before = es.open(path).version
    for _ in range(3):
        envs.step(envs.action_space.sample())
    assert (es.open(path).version, len(es.open(path))) == (before + 1, 300)
