"""robomimic and its relatives, each written the way its own recorder writes it."""

import json

import h5py
import numpy as np
import pytest

from tests.formats.array_sets import (
    answers,
    endings,
    imported,
    lengths,
    robomimic,
    transitions,
    write_hdf5,
)


def test_robomimic_next_obs_gives_the_final_observation(tmp_path, path):
    store, notes = imported(source := robomimic(tmp_path / "lift.hdf5", [2] * 12), path)
    assert (store.tasks[0], store.attrs["fps"], notes) == ("Lift", 20, "")
    with h5py.File(source) as file:
        following = np.concatenate([file[f"data/demo_{i}/next_obs/camera"] for i in range(12)])
    assert np.array_equal(transitions(store)["next/obs/camera"], following)


def test_next_obs_that_is_not_the_following_obs_is_asked_about(tmp_path, path):
    with h5py.File(source := robomimic(tmp_path / "lift.hdf5"), "r+") as file:
        file["data/demo_1/next_obs/state"][0] = 9
        del file["data/demo_0"]
    stores = answers(source, path, "the next observation of step 0 is not")
    assert (lengths(stores["next_obs=cut"]), lengths(stores["next_obs=drop"])) == ([1, 3, 2], [4, 2])
    assert stores["next_obs=keep"][0]["next_obs/state"][0].tolist() == [9] * 5


def test_libero_files_give_their_instructions_as_tasks(tmp_path, path):
    for name in ("open the drawer", "pick the bowl"):
        demo = {"actions": np.ones((2, 7)), "obs/ee_pos": np.full((2, 3), len(name)), "dones": np.uint8([0, 1])}
        info = {"problem_info": json.dumps({"language_instruction": name}), "bddl_file_name": name}
        write_hdf5(tmp_path / f"libero/{name}.hdf5", {f"data/demo_0/{k}": v for k, v in demo.items()}, {"data": info})
    store, _ = imported(tmp_path / "libero", path)
    assert [(e.task, e.final) for e in store] == [("open the drawer", None), ("pick the bowl", None)]
    assert (store.attrs["bddl_file_name"], store[1].attrs["bddl_file_name"]) == tuple(store.tasks)


def test_isaac_lab_keeps_its_initial_state_and_an_empty_demo_is_reported(tmp_path, path):
    demo = {"actions": np.ones((1, 2)), "obs": np.ones((1, 4)), "states/robot/pose": np.ones((1, 7))}
    arrays = {f"data/demo_0/{k}": v for k, v in (demo | {"initial_state/robot/pose": [[1, 2]]}).items()}
    attrs = {"data/demo_0": {"success": True, "seed": 3}, "data/demo_1": {"num_samples": 0}}
    store, notes = imported(write_hdf5(tmp_path / "isaac.hdf5", arrays, attrs), path)
    assert set(store.signature) == {"action", "obs", "states/robot/pose"}
    assert dict(store[0].attrs) == {"success": True, "seed": 3, "initial_state/robot/pose": [[1, 2]]}
    assert (len(store), notes) == (1, "skipped: an episode with no steps")


def test_mimicgen_keeps_its_generation_info_and_has_no_ending(tmp_path, path):
    poses = np.arange(48.0).reshape(3, 4, 4)
    demo = {"actions": np.ones((3, 7)), "states": np.ones((3, 9)), "obs/object": np.ones((3, 2))}
    demo |= {"datagen_info/object_poses/nut": poses, "datagen_info/subtask_term_signals/grasp": [0, 1, 1]}
    demo |= {"src_demo_inds": [4, 7], "src_demo_labels": [[4], [4], [7]]}
    env = json.dumps({"env_name": "Square_D0", "env_kwargs": {"control_freq": 20}})
    arrays = {f"data/demo_0/{name}": values for name, values in demo.items()}
    store, notes = imported(write_hdf5(tmp_path / "demo.hdf5", arrays, {"data": {"env_args": env}}), path)
    assert np.array_equal(store[0]["datagen_info/object_poses/nut"], poses)
    assert (store[0]["src_demo_labels"].tolist(), store[0].attrs["src_demo_inds"]) == ([[4], [4], [7]], [4, 7])
    assert (store[0].task, store[0].final, endings(store), notes) == ("Square_D0", None, [None], "")


def scene(path, size):
    rng = np.random.default_rng(size)
    demo = {"actions": np.ones((3, 7)), "states": rng.normal(size=(3, size)), "obs/object": rng.normal(size=(3, size))}
    demo["next_obs/object"] = np.roll(demo["obs/object"], -1, axis=0)
    return write_hdf5(path, {f"data/demo_0/{name}": values for name, values in demo.items()}), demo


def test_scenes_with_other_numbers_of_objects_share_a_store(tmp_path, path):
    demos = [scene(tmp_path / f"suite_{size}/task.hdf5", size) for size in (4, 6, 5)]
    assert "'states' is ragged" in imported([file for file, _ in demos[:2]], path)[1]
    store, _ = imported(demos[2][0], path)
    for episode, (_, demo) in zip(store, demos, strict=True):
        for name in ("states", "obs/object"):
            assert np.array_equal(episode[name][episode[f"mask/{name}"]], demo[name].ravel())
    assert not imported(demos[0][0], tmp_path / "alone")[0].signature["states"].ragged


def test_libero_without_its_metadata_takes_the_task_from_the_files_name(tmp_path, path):
    demo = {"data/demo_3/actions": np.ones((2, 7)), "data/demo_3/obs/agentview_rgb": np.ones((2, 4, 4, 3), np.uint8)}
    store, notes = imported(write_hdf5(tmp_path / "LIVING_ROOM_SCENE2_open_the_top_drawer_demo.hdf5", demo), path)
    assert store[0].task == "open the top drawer" and "guessed: the task" in notes


@pytest.mark.parametrize(
    ("env", "fps"), [({"sim_args": {"dt": 0.01, "decimation": 5}}, 20), ({"env_kwargs": None}, None)]
)
def test_the_rate_comes_from_env_args(tmp_path, path, env, fps):
    source = write_hdf5(tmp_path / "a.h5", {"data/demo_0/actions": [1.0]}, {"data": {"env_args": json.dumps(env)}})
    assert imported(source, path)[0].attrs.get("fps") == fps
