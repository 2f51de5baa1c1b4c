"""Where episodes begin in a flat table."""

import numpy as np
import pytest

import episodestore as es
from tests.formats.array_sets import answers, endings, imported, lengths, rows, write_hdf5
from tests.formats.containers.tables import ACTIONS, CONTAINERS, FIRSTS, IDS, LASTS, SEEN, STEPS, saved, table


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", ["observations", "states"])
def test_one_more_observation_than_actions_is_the_final_one(tmp_path, path, container, name):
    (episode,) = imported(saved(tmp_path, container, **{name: SEEN[:11]}, actions=ACTIONS[:10]), path)[0]
    assert np.array_equal(episode["action"], ACTIONS[:10]) and np.array_equal(episode.final["obs"], SEEN[10])


MARKS = {
    "episode_starts": [0, 4, 7],
    "episode_lengths": [4, 3, 5],
    "episode_ends": [4, 7, 12],
    "ends": [3, 6, 11],
    "traj_lens": [4.0, 3.0, 5.0],
    "offsets": [0, 4, 7, 12],
    "episode_offsets": [4, 7],
    "episodeBoundaries": [[0, 4], [4, 7], [7, 12]],
    "terminal_indices": [3, 6, 11],
    "meta/start_idx": [0, 4, 7],
    "trajectory_id": IDS + 7,
    "ep": np.array(["b", "a", "c"])[IDS],
    "first": FIRSTS,
    "reset": FIRSTS,
    "is_last": LASTS,
    "episode_end": LASTS,
    "not_done": 1.0 - LASTS[:, None],
    "timestep": STEPS,
    "time": STEPS / 10,
}
SPELLINGS = [("npz", name) for name in MARKS] + [(kind, name) for kind in CONTAINERS[1:] for name in [*MARKS][:2]]


@pytest.mark.parametrize(("container", "name"), SPELLINGS)
def test_an_array_named_as_a_mark_cuts_the_table(tmp_path, path, container, name):
    store, _ = imported(table(tmp_path, container, **{name: MARKS[name]}), path)
    assert lengths(store) == [4, 3, 5]
    assert np.array_equal(rows(store, "action"), ACTIONS)


@pytest.mark.parametrize(
    "mark",
    [
        {"lengths": [4, 3, 5]},
        {"dones": LASTS},
        {"offsets": [0, 5, 9, 15]},
        {"episode": np.repeat([0, 1, 2], [5, 4, 6])},
    ],
)
def test_each_episode_of_a_table_may_have_a_final_observation(tmp_path, path, mark):
    store, _ = imported(table(tmp_path, observations=SEEN, camera=-SEEN, **mark), path)
    assert lengths(store) == [4, 3, 5]
    assert np.array_equal(rows(store, "obs", finals=True), SEEN)
    assert np.array_equal(rows(store, "camera", finals=True), -SEEN)


@pytest.mark.parametrize("starts", [[0, 4, 7], [0, 5, 9]])
def test_starts_may_count_steps_or_observations(tmp_path, path, starts):
    apart = SEEN + np.repeat([0, 100, 200], [5, 4, 6])[:, None]
    store, _ = imported(table(tmp_path, observations=apart, episode_starts=starts), tmp_path / "shown")
    assert lengths(store) == [4, 3, 5]
    stores = answers(table(tmp_path, observations=SEEN, episode_starts=starts), path, "steps or observations")
    assert [4, 3, 5] in [lengths(store) for store in stores.values()]


def test_flags_beside_one_more_observation_are_asked_about(tmp_path, path):
    source = table(tmp_path, observations=SEEN[:13], dones=np.arange(13) == 4)
    store = answers(source, path, "first rows or on last rows")["marks=first_flags"]
    assert (lengths(store), endings(store)) == ([4, 8], ["terminated", None])


def test_a_list_with_more_ends_than_the_flags_is_asked_about(tmp_path, path):
    stores = answers(table(tmp_path, terminals=np.arange(12) == 3, cuts=[0, 4, 7]), path, "may mark episodes")
    assert [lengths(store) for store in stores.values()] == [[4, 3, 5], [4, 8]]


def test_a_rollouts_one_spare_observation_closes_its_last_episode(tmp_path, path):
    store, _ = imported(table(tmp_path, observations=SEEN[:13], dones=np.arange(12) == 3), path)
    assert (lengths(store), store[0].final) == ([4, 8], None)
    assert np.array_equal(store[1].final["obs"], SEEN[12])


@pytest.mark.parametrize("values", [[0, 4, 7], [4, 3, 5], [4, 7, 12], [4, 7], IDS, FIRSTS, LASTS, STEPS])
def test_an_array_of_no_known_name_that_may_mark_episodes_is_asked_about(tmp_path, path, values):
    stores = answers(table(tmp_path, **{"my cuts": values}), path, "'my cuts' may mark episodes")
    assert lengths(stores.pop("marks=none")) == [12]
    assert [4, 3, 5] in [lengths(store) for store in stores.values()]


def test_arrays_that_cannot_mark_episodes_raise_no_question(tmp_path, path):
    others = {"image_size": [4, 8], "joint_ids": [0, 1, 2], "grasp": IDS == 1, "t": np.arange(12), "fps": 30}
    others |= {"seq": np.arange(12), "path": [f"{row}.png" for row in range(12)]}
    store, _ = imported(table(tmp_path, **others), path)
    assert (lengths(store), store.attrs["fps"]) == ([12], 30)


def test_lengths_that_do_not_add_up_are_asked_about(tmp_path, path):
    stores = answers(table(tmp_path, episode_lengths=[4, 3]), path, "does not account for the 12 rows")
    assert [lengths(store) for store in stores.values()] == [[4, 3, 5], [12]]


def test_marks_that_contradict_each_other_are_asked_about(tmp_path, path):
    stores = answers(table(tmp_path, lengths=[4, 3, 5], dones=np.arange(12) % 6 == 5), path, "at different rows")
    assert [lengths(store) for store in stores.values()] == [[4, 3, 5], [6, 6]]


def test_a_flag_that_stays_set_within_listed_episodes_is_a_field(tmp_path, path):
    store, _ = imported(table(tmp_path, episode_id=IDS, dones=STEPS > 1), path)
    assert (lengths(store), endings(store)) == ([4, 3, 5], ["terminated"] * 3)
    assert np.array_equal(rows(store, "dones"), STEPS > 1)


@pytest.mark.parametrize("told", [{"num_episodes": 3}, {"horizon": 4}, {"episode_returns": [0.5, 1.5, 2.5]}])
def test_a_number_that_tells_of_several_episodes_is_asked_about(tmp_path, path, told):
    assert lengths(answers(table(tmp_path, **told), path, "several episodes")["max_steps=4"]) == [4, 4, 4]


def test_interleaved_environments_are_refused(tmp_path, path):
    with pytest.raises(es.FormatError, match="do not lie together"):
        imported(table(tmp_path, env_id=np.arange(12) % 3), path)


def test_a_table_with_alohas_names_is_still_cut(tmp_path, path):
    arrays = {"action": ACTIONS, "observations/qpos": SEEN[:12], "episode_lengths": [4, 3, 5]}
    assert lengths(imported(write_hdf5(tmp_path / "a.h5", arrays), path)[0]) == [4, 3, 5]


def test_an_array_that_fits_nowhere_is_not_dropped_unasked(tmp_path, path):
    stores = answers(table(tmp_path, camera=np.ones((6, 32, 32), np.uint8)), path, "'camera' has shape")
    assert list(stores["camera"].signature) == ["obs", "action"]


@pytest.mark.parametrize("mark", [{"discount": np.ones(4)}, {"is_first": [1, 0, 0, 0]}])
def test_a_first_action_of_zero_is_not_taken_for_a_filler(tmp_path, mark):
    arrays = {"observation": SEEN[:4], "action": [0, 1, 0, 1], **mark}
    store, _ = imported(saved(tmp_path, reward=[5, 0, 0, 1], **arrays), tmp_path / "rewarded")
    assert rows(store, "reward").tolist() == [5, 0, 0, 1]
    stores = answers(saved(tmp_path, reward=[0, 0, 0, 1], **arrays), tmp_path / "store", "no action and no reward")
    assert [rows(store, "action").tolist() for store in stores.values()] == [[0, 1, 0, 1], [1, 0, 1]]


def test_the_rewards_of_an_early_d3rlpy_file_are_asked_about(tmp_path, path):
    source = table(tmp_path, "hdf5", rewards=STEPS, episode_terminals=LASTS, terminals=LASTS, discrete_action=False)
    store = answers(source, path, "one row later")["pairing=next_reward"]
    assert store[0]["reward"].tolist() == [1, 2, 3] and np.array_equal(store[0]["action"], ACTIONS[:3])


def test_rows_past_a_demos_count_are_asked_about(tmp_path, path):
    source = write_hdf5(tmp_path / "a.h5", {"data/demo_0/actions": ACTIONS}, {"data/demo_0": {"num_samples": 5}})
    assert [lengths(store) for store in answers(source, path, "num_samples is 5").values()] == [[5], [12]]


@pytest.mark.parametrize(("name", "scale"), [("masks", 1), ("cont", 1), ("discount", 0.99)])
def test_an_array_that_is_zero_on_last_rows_is_asked_about(tmp_path, path, name, scale):
    source = table(tmp_path, **{name: scale * (1.0 - LASTS)})
    stores = answers(source, path, f"'{name}' may mark episodes")
    assert [lengths(store) for store in stores.values()] == [[4, 3, 5], [12]]
    assert lengths(imported(source, path, split_on=name)[0]) == [4, 3, 5]


def test_pairs_of_first_and_last_rows_cut_the_table(tmp_path, path):
    stores = answers(table(tmp_path, ep_start_end_ids=[[0, 3], [4, 6], [7, 11]]), path, "may mark episodes")
    assert lengths(stores["marks=starts"]) == [4, 3, 5]


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [({"episode_lengths": [4, 3, 5]}, [4, 3, 5]), ({"lengths": [4, 3, 5]}, [4, 3, 5]), ({"bounds": [0, 1]}, [12])],
)
def test_an_attr_that_lists_episodes_cuts_the_table(tmp_path, path, attrs, expected):
    source = write_hdf5(tmp_path / "a.h5", {"observations": SEEN[:12], "actions": ACTIONS}, {"/": attrs})
    assert lengths(imported(source, path)[0]) == expected


def test_an_array_for_each_episode_does_not_become_a_field_each(tmp_path, path):
    arrays = {f"{group}/episode_{number}": ACTIONS for group in ("observations", "actions") for number in range(3)}
    store, _ = imported(write_hdf5(tmp_path / "a.h5", arrays), path)
    assert (lengths(store), sorted(store.signature)) == ([12] * 3, ["action", "obs"])


def test_readings_at_another_rate_are_reported(tmp_path, path):
    store, notes = imported(table(tmp_path, force=np.ones((120, 6))), path)
    assert "'force' to an attr" in notes and np.shape(store.attrs["force"]) == (120, 6)
