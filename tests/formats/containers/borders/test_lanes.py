"""Arrays with an axis for episodes."""

import numpy as np
import pytest

from tests.formats.array_sets import answers, endings, imported, lengths, rows
from tests.formats.containers.tables import CONTAINERS, saved

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(3, 21, 4))
WALKS = RNG.normal(size=(3, 1, 4)) + np.cumsum(NOISE[:, :20], axis=1) / 20
STACKED = {"observations": NOISE[:, :20], "actions": RNG.normal(size=(3, 20, 2))}
REAL = np.arange(20) < np.array([[20], [7], [12]])
SIGNS = {
    "flags": {"dones": np.tile(np.arange(20) == 19, (3, 1))},
    "first flags": {"is_first": np.tile(np.arange(20) == 0, (3, 1))},
    "lengths": {"lengths": np.array([20, 20, 20])},
    "next observations": {"next_observations": NOISE[:, 1:]},
    "final observations": {"observations": NOISE},
    "continuity": {"observations": WALKS},
}


def turned(arrays):
    return {name: values.swapaxes(0, 1) if values.ndim > 1 else values for name, values in arrays.items()}


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize(("container", "sign"), [*(("npz", s) for s in SIGNS), ("hdf5", "flags"), ("zarr", "flags")])
def test_the_axis_that_the_arrays_show_to_be_time_is_time(tmp_path, path, container, sign, time_first):
    arrays = STACKED | SIGNS[sign]
    store, _ = imported(saved(tmp_path, container, **(turned(arrays) if time_first else arrays)), path)
    assert lengths(store) == [20] * 3
    assert np.array_equal(rows(store, "action"), STACKED["actions"].reshape(60, 2))
    assert np.array_equal(rows(store, "obs"), arrays["observations"][:, :20].reshape(60, 4))
    if "observations" in sign:
        assert np.array_equal([episode.final["obs"] for episode in store], NOISE[:, 20])


def test_continuity_shows_short_episodes_too(tmp_path, path):
    walks = RNG.normal(size=(1, 20, 4)) + np.cumsum(NOISE[:, :20], axis=0) / 20
    assert lengths(imported(saved(tmp_path, **STACKED | {"observations": walks}), path)[0]) == [3] * 20


def test_episodes_that_are_nearly_alike_are_not_taken_for_steps(tmp_path, path):
    alike = np.linspace(0, 9, 20)[:, None] + NOISE[:, :20] / 1000
    assert lengths(imported(saved(tmp_path, **STACKED | {"observations": alike}), path)[0]) == [20] * 3


@pytest.mark.parametrize("container", CONTAINERS)
def test_axes_that_nothing_tells_apart_are_asked_about(tmp_path, path, container):
    stores = answers(saved(tmp_path, container, **STACKED), path, "nothing shows which is time")
    assert [lengths(store) for store in stores.values()] == [[20] * 3, [3] * 20, [3]]


@pytest.mark.parametrize(
    "arrays",
    [
        {"actions": NOISE[:, 1:, 0]},
        {"observations": NOISE[:, 1:, 0]},
        {"rewards": NOISE[:, 1:, 0], "terminated": [1, 0, 1]},
    ],
)
def test_arrays_with_one_value_a_step_or_an_episode_do_not_hide_the_two_axes(tmp_path, path, arrays):
    assert lengths(answers(saved(tmp_path, **STACKED | arrays), path, "which is time")["episode_axis=0"]) == [20] * 3


def test_chunks_of_actions_with_one_reward_and_flag_a_row_are_steps(tmp_path, path):
    assert lengths(imported(saved(tmp_path, **STACKED, rewards=np.ones(3), dones=[0, 1, 1]), path)[0]) == [2, 1]


@pytest.mark.parametrize("mark", [{"lengths": REAL.sum(axis=1)}, {"mask": REAL}, {"is_pad": ~REAL}])
@pytest.mark.parametrize("time_first", [False, True])
def test_padding_is_left_out(tmp_path, path, mark, time_first):
    arrays = STACKED | mark | {"observations": NOISE}
    store, _ = imported(saved(tmp_path, **(turned(arrays) if time_first else arrays)), path)
    assert lengths(store) == [20, 7, 12]
    assert np.array_equal(rows(store, "action"), STACKED["actions"][REAL])
    assert np.array_equal(store[1].final["obs"], NOISE[1, 7])


def test_zeros_are_padding_after_an_end_flag_and_else_asked_about(tmp_path, path):
    padded = {name: values * REAL[..., None] for name, values in STACKED.items()}
    dones = np.arange(20) == REAL.sum(axis=1)[:, None] - 1
    store, _ = imported(saved(tmp_path, **padded, dones=dones), tmp_path / "flagged")
    assert (lengths(store), endings(store)) == ([20, 7, 12], ["terminated"] * 3)
    stores = answers(saved(tmp_path, **padded), path, "may be padded", settings={"episode_axis": 0})
    assert [lengths(store) for store in stores.values()] == [[20, 7, 12], [20] * 3]


def test_environments_that_were_reset_give_several_episodes_each(tmp_path, path):
    dones = np.zeros((3, 20), bool)
    dones[0, 4] = dones[2, 9] = True
    store, _ = imported(saved(tmp_path, **turned(STACKED | {"dones": dones, "observations": NOISE})), path)
    assert lengths(store) == [5, 15, 20, 10, 10]
    assert np.array_equal(rows(store, "obs"), NOISE[:, :20].reshape(60, 4))


def test_stacked_frames_with_one_reward_a_step_are_asked_about(tmp_path, path):
    rng = np.random.default_rng(0)
    frames = np.cumsum(rng.normal(size=(20, 4, 3)) / 100, axis=0) + np.arange(4)[:, None]
    source = saved(tmp_path, obs=frames, actions=rng.random((20, 4, 2)), rewards=np.ones(20))
    stores = answers(source, path, "its rewards have only one of them")
    assert lengths(stores["episode_axis=none"]) == [20]
