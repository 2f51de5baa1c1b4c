"""Where episodes begin in a flat table, in each container that can hold one."""

import zipfile

import h5py
import numpy as np
import pytest
import zarr

import episodestore as es
from tests.formats.array_sets import answers, endings, imported, lengths, replay_zarr, rows, write_hdf5

RNG = np.random.default_rng(0)
SEEN = RNG.normal(size=(15, 4))
ACTIONS = RNG.normal(size=(12, 2))
IDS = np.repeat([0, 1, 2], [4, 3, 5])
FIRSTS = np.isin(np.arange(12), [0, 4, 7])
LASTS = np.roll(FIRSTS, -1)
STEPS = np.concatenate([np.arange(4), np.arange(3), np.arange(5)])
CONTAINERS = ["npz", "hdf5", "zarr"]


def saved(folder, container="npz", **arrays):
    path = folder / f"my data.{container}"
    if container == "npz":
        np.savez(path, **arrays)
    elif container == "hdf5":
        write_hdf5(path, arrays)
    else:
        root = zarr.open_group(path, mode="w")
        for name, values in arrays.items():
            root.create_array(name, data=np.asarray(values))
    return path


def table(folder, container="npz", **arrays):
    return saved(folder, container, **{"observations": SEEN[:12], "actions": ACTIONS} | arrays)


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


# Arrays with an axis for episodes.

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


# Rows that were never written.


def declared(path, count, written, prefix="", **storage):
    with h5py.File(path, "w") as file:
        for name, values in {"observations": SEEN, "actions": ACTIONS}.items():
            dataset = file.create_dataset(prefix + name, (count, values.shape[1]), "f8", **storage)
            if written:
                dataset[:written] = values[:written]
    return path


@pytest.mark.parametrize("storage", [{}, {"chunks": True}])
@pytest.mark.parametrize("prefix", ["", "data/demo_0/", "traj_0/"])
@pytest.mark.parametrize("settings", [{}, {"missing_chunks": "fill"}])
def test_a_billion_rows_that_were_never_written_are_refused(tmp_path, path, storage, prefix, settings):
    with pytest.raises(es.FormatError, match="declares 1,000,000,000 rows, but only 0 were written"):
        imported(declared(tmp_path / "a.h5", 10**9, 0, prefix, **storage), path, settings=settings)


@pytest.mark.parametrize(("count", "storage"), [(10**9, {"chunks": (4, 2)}), (50, {})])
def test_the_written_rows_of_a_larger_table_can_be_imported(tmp_path, path, count, storage):
    stores = answers(declared(tmp_path / "a.h5", count, 10, **storage), path, "written")
    assert np.array_equal(rows(stores["rows=10"], "action"), ACTIONS[:10])


@pytest.mark.parametrize("names", [("action", "observations/qpos"), ("data/demo_0/actions", "data/demo_0/obs/qpos")])
def test_rows_of_zeros_at_the_end_of_an_episode_are_asked_about(tmp_path, path, names):
    source = write_hdf5(tmp_path / "a.h5", dict.fromkeys(names, np.pad(ACTIONS, [(0, 8), (0, 0)])))
    assert [lengths(store) for store in answers(source, path, "last 8 of its 20 rows").values()] == [[12], [20]]


def test_a_zarr_buffer_gives_only_the_rows_that_were_written(tmp_path, path):
    source = replay_zarr(tmp_path / "a.zarr", {"action": ACTIONS, "state": SEEN[:12]}, [4, 7, 12])
    for name, width in {"action": 2, "state": 4}.items():
        zarr.open_array(source / "data" / name, mode="r+").resize((10**9, width))
    (store,) = answers(source, path, "declares 1,000,000,000 rows, but only 12").values()
    assert lengths(store) == [4, 3, 5]


def test_an_npz_header_that_declares_more_than_it_holds_is_refused(tmp_path, path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("actions.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 2)})
    with pytest.raises(es.FormatError, match="does not have the size that its shape"):
        imported(tmp_path / "a.npz", path)
