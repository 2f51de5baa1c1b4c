"""Files as people's own short scripts write them."""

import numpy as np
import pytest

from tests.formats.array_sets import answers, endings, imported, lengths, rows, write_hdf5
from tests.formats.containers.tables import ACTIONS, LASTS, SEEN, saved, table


@pytest.mark.parametrize("name", ["success", "gripper_closed", "in_contact", "phase"])
def test_a_flag_whose_name_says_what_it_records_raises_no_question(tmp_path, path, name):
    store, _ = imported(table(tmp_path, target=[2, 5], **{name: np.arange(12) > 7}), path)
    assert lengths(store) == [12]
    assert rows(store, name).sum() == 4


@pytest.mark.parametrize("container", ["npz", "hdf5"])
@pytest.mark.parametrize("names", ["obs act rew", "s a r", "Observations Actions Rewards"])
def test_short_and_capital_names_have_their_roles(tmp_path, path, container, names):
    arrays = dict(zip(names.split(), [SEEN[:13], ACTIONS, np.zeros(12)]))
    (episode,) = imported(saved(tmp_path, container, **arrays), path)[0]
    assert np.array_equal(episode["action"], ACTIONS)
    assert np.array_equal(episode.final["obs"], SEEN[12])
    assert episode["reward"].shape == (12,)


@pytest.mark.parametrize("name", ["states", "qpos"])
def test_an_hdf5_table_needs_no_array_named_as_the_observations(tmp_path, path, name):
    store, _ = imported(saved(tmp_path, "hdf5", actions=ACTIONS, dones=LASTS, **{name: SEEN[:12]}), path)
    assert lengths(store) == [4, 3, 5]
    assert np.array_equal(rows(store, name), SEEN[:12])


def test_a_single_action_that_starts_at_zero_is_not_dropped_as_a_filler(tmp_path, path):
    source = saved(tmp_path, observation=SEEN[:4], action=np.arange(4.0), reward=np.zeros(4), discount=np.ones(4))
    stores = answers(source, path, "no action and no reward")
    assert [rows(store, "action").tolist() for store in stores.values()] == [[0, 1, 2, 3], [1, 2, 3]]


REAL = np.arange(12) < 9


def demo(folder, prefix, **arrays):
    arrays = {"observations/qpos": SEEN[:12], "actions": ACTIONS} | arrays
    return write_hdf5(folder / "a.h5", {prefix + name: values for name, values in arrays.items()})


@pytest.mark.parametrize("prefix", ["", "data/demo_0/", "traj_0/"])
@pytest.mark.parametrize("mask", [{"valid": REAL}, {"is_pad": ~REAL}])
def test_rows_that_a_mask_calls_padding_are_no_steps(tmp_path, path, prefix, mask):
    store, _ = imported(demo(tmp_path, prefix, **mask), path)
    assert np.array_equal(rows(store, "action"), ACTIONS[:9])


@pytest.mark.parametrize("told", [{"mask": REAL}, {"length": 9}])
def test_a_demos_length_cuts_off_blank_rows_and_is_asked_about_for_others(tmp_path, path, told):
    stores = answers(demo(tmp_path, "data/demo_0/", **told), path, "it has 12 rows")
    assert [lengths(store) for store in stores.values()] == [[9], [12]]
    blank = {"observations/qpos": SEEN[:12] * REAL[:, None], "actions": ACTIONS * REAL[:, None]}
    assert lengths(imported(demo(tmp_path, "data/demo_0/", **told, **blank), tmp_path / "blank")[0]) == [9]


def test_a_mask_that_means_not_done_leaves_the_last_step(tmp_path, path):
    assert lengths(imported(demo(tmp_path, "data/demo_0/", mask=np.arange(12) < 11), path)[0]) == [12]


@pytest.mark.parametrize("saves_next", [False, True])
def test_the_rows_in_which_gymnasium_resets_are_no_steps(tmp_path, path, saves_next):
    envs = pytest.importorskip("gymnasium").make_vec("CartPole-v1", 2, vectorization_mode="sync")
    seen = [envs.reset(seed=0)[0]]
    results = []
    for _ in range(30):
        observations, *result, _ = envs.step(np.ones(2, int))
        seen.append(observations)
        results.append(result)
    rewards, terminated, _ = np.moveaxis(results, 1, 0)
    arrays = {"obs": seen[:-1], "next_obs": seen[1:]} if saves_next else {"obs": seen}
    source = saved(tmp_path, actions=np.ones((30, 2), int), rewards=rewards, terminated=terminated, **arrays)
    store = answers(source, path, "vector environments")["autoreset=next_step"]
    assert rows(store, "reward").tolist() == [1] * int(rewards.sum())
    assert endings(store).count("terminated") == terminated.sum()
    for episode in store:
        assert np.abs(episode["obs"][0]).max() < 0.05
        assert (abs(episode.final["obs"][2]) > envs.envs[0].unwrapped.theta_threshold_radians) == episode.terminated
