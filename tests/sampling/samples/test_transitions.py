"""Transitions: endings, rewards and actions."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import everything, store_of


@pytest.mark.parametrize(("ending", "discount"), [("truncated", 0.5), ("terminated", 0)])
def test_the_last_transition_leads_to_the_final_observation(path, ending, discount):
    first = {"steps": {"obs": [0, 1], "action": [0, 0], "reward": [1, 2]}, "final": {"obs": 2}, ending: True}
    store = store_of(path, first, {"steps": {"obs": [100], "action": [0], "reward": [0]}})
    last = es.Transitions(store, gamma=0.5)[1]
    assert (last["obs"], last["next/obs"], last["discount"], last[ending]) == (1, 2, discount, True)
    short = es.Transitions(store, n_step=3, gamma=0.5)[0]
    assert (short["reward"], short["discount"], short["next/obs"]) == (2, discount / 2, 2)
    assert (short["reward"].dtype, short["discount"].dtype, short["sample/n_step"]) == ("float32", "float32", 2)


def test_a_reward_that_transitions_leave_out_is_warned_of(path):
    store = store_of(path, {"steps": {"obs": [0, 1], "action": [0, 0], "reward": [0, 1]}, "truncated": True})
    with pytest.warns(UserWarning, match="reward that Transitions leaves out"):
        assert len(es.Transitions(store)) == 1


def test_an_infinite_reward_stays_in_its_own_sums(path):
    steps = {"obs": [0, 1, 2], "action": [0, 0, 0], "reward": [1, 1, -np.inf]}
    samples = es.Transitions(store_of(path, {"steps": steps, "terminated": True}), n_step=2, gamma=1)
    assert everything(samples)["reward"].tolist() == [2, -np.inf, -np.inf]


def test_a_dict_of_actions_and_no_reward_make_transitions(path):
    steps = {"obs": [0, 1], "action": {"arm": [1, 2], "hand": [3, 4]}, "actions_left": [0, 0]}
    sample = es.Transitions(store_of(path, {"steps": steps}), reward=None, action_horizon=2)[0]
    assert (sample["action/arm"].tolist(), sample["action/hand"].tolist()) == ([1, 2], [3, 4])
    assert not {"reward", "actions_left"} & sample.keys()


def test_an_observed_reward_is_in_the_batches_of_a_worker_too(path):
    episode = {"steps": {"obs/state": [0, 1], "obs/reward": [5.0, 6.0], "action": [0, 0]}, "terminated": True}
    samples = es.Transitions(store_of(path, episode), reward="obs/reward")
    here = everything(samples)
    there = everything(pickle.loads(pickle.dumps(samples)))
    assert list(here) == list(there)
    assert there["obs/reward"].tolist() == there["reward"].tolist() == [5, 6]
    with pytest.raises(es.EpisodeStoreError, match="fields= has none; add any of 'obs/state'"):
        es.Transitions(samples.store, reward="obs/reward", fields=["action"])


def test_transitions_find_the_reward_of_a_lerobot_store(path):
    steps = {"observation.state": np.eye(3), "action": np.eye(3), "next.reward": np.float32([[1], [2], [3]])}
    store = store_of(path, {"steps": steps, "terminated": True})
    assert everything(es.Transitions(store))["reward"].tolist() == [1, 2, 3]
    assert "next.reward" not in es.Transitions(store, fields=list(steps))[0]
