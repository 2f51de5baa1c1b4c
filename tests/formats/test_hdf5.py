"""The HDF5 layouts, each written the way its own recorder writes it."""

import io
import json

import h5py
import numpy as np
import pytest
from PIL import Image

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from tests.formats.array_sets import (
    answers,
    encoded,
    endings,
    imported,
    lengths,
    robomimic,
    rows,
    transitions,
    write_hdf5,
)


def table(tmp_path, count=7, **columns):
    steps = np.arange(count, dtype=np.float32)
    arrays = {"observations": steps[:, None], "actions": -steps[:, None], "rewards": np.zeros(count)}
    return write_hdf5(tmp_path / "flat.hdf5", arrays | {k: np.array(v) for k, v in columns.items()})


def test_a_timeout_gives_no_transition_into_the_next_episode(tmp_path, path):
    store, _ = imported(table(tmp_path, terminals=[0, 1, 0, 0, 0, 0, 0], timeouts=[0, 0, 0, 0, 1, 0, 0]), path)
    assert (lengths(store), endings(store)) == ([2, 3, 2], ["terminated", "truncated", None])
    assert set(store.signature) == {"obs", "action", "reward"}
    batch = transitions(store)
    assert batch["obs"][:, 0].tolist() == [0, 1, 2, 3, 5]
    assert batch["discount"].tolist() == [1, 0, 1, 1, 1]


def test_next_observations_show_an_end_that_has_no_flag(tmp_path, path):
    following = np.float32([1, 2, 50, 4, 5, 60, 70])[:, None]
    source = table(tmp_path, terminals=[0, 0, 0, 0, 0, 1, 0], next_observations=following)
    store, notes = imported(source, path)
    assert (lengths(store), endings(store)) == ([3, 3, 1], ["truncated", "terminated", None])
    assert np.array_equal(transitions(store)["next/obs"], following)
    assert "guessed: an episode ends where the next observation" in notes
    assert import_dataset(source, path).existing == 3 == len(es.open(path))


def test_done_with_a_timeout_is_no_termination(tmp_path, path):
    store, _ = imported(table(tmp_path, 4, dones=[0, 1, 0, 1], timeouts=[0, 1, 0, 0]), path)
    assert endings(store) == ["truncated", "terminated"]


def test_antmaze_can_be_cut_by_timeouts_alone(tmp_path, path):
    source = table(tmp_path, terminals=[0, 1, 1, 1, 1, 0, 0], timeouts=[0, 0, 0, 0, 1, 0, 1])
    store, notes = imported(source, tmp_path / "default")
    assert lengths(store) == [2, 1, 1, 1, 2]
    assert "--split-on timeouts" in notes
    store, _ = imported(source, path, split_on=["timeouts"])
    assert lengths(store) == [5, 2]
    assert rows(store, "terminals").tolist() == [0, 1, 1, 1, 1, 0, 0]


def test_a_time_limit_can_be_given(tmp_path, path):
    store, _ = imported(table(tmp_path, terminals=[0, 1, 0, 0, 0, 0, 0]), path, settings={"max_steps": 3})
    assert (lengths(store), endings(store)) == ([2, 3, 2], ["terminated", "truncated", None])


def test_an_episode_number_cuts_a_table(tmp_path, path):
    assert lengths(imported(table(tmp_path, episode_id=[0, 0, 0, 1, 1, 1, 1]), path)[0]) == [3, 4]


def test_columns_of_different_lengths_are_named(tmp_path, path):
    with pytest.raises(es.FormatError, match="'reward' has 5 rows, but there are 7 steps"):
        import_dataset(table(tmp_path, rewards=np.zeros(5), terminals=np.zeros(7)), path)
    assert not path.exists()


@pytest.mark.parametrize("chunk", [1, 7, 50])
def test_pictures_in_chunks_that_span_episodes(tmp_path, path, chunk):
    frames = np.random.default_rng(0).integers(0, 256, (50, 200, 200, 3), np.uint8)
    source = write_hdf5(tmp_path / "a.h5", {"actions": np.arange(50), "timeouts": np.isin(np.arange(50), [2, 44])})
    with h5py.File(source, "r+") as file:
        file.create_dataset("observations", data=frames, chunks=(chunk, 200, 200, 1))
    assert np.array_equal(rows(imported(source, path)[0], "obs"), frames)


def test_d3rlpy_1_is_cut_by_episode_terminals_only(tmp_path, path):
    flags = {"terminals": [0, 1, 1, 0, 0, 0, 0], "episode_terminals": [0, 0, 1, 0, 0, 0, 1]}
    store, _ = imported(table(tmp_path, **flags, discrete_action=False), path)
    assert (lengths(store), endings(store)) == ([3, 4], ["terminated", "truncated"])


def test_d3rlpy_2_with_tuple_observations(tmp_path, path):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": 11}
    for i in range(11):
        arrays |= {f"observations_{i}_0": np.full((i + 1, 2), i), f"observations_{i}_1": np.ones((i + 1, 3))}
        arrays |= {f"actions_{i}": np.ones((i + 1, 1)), f"rewards_{i}": np.ones((i + 1, 1))}
        arrays[f"terminated_{i}"] = i == 1
    store, _ = imported(write_hdf5(tmp_path / "d.h5", arrays | {"version": "2.1"}), path)
    assert lengths(store) == list(range(1, 12))
    assert endings(store)[:3] == ["truncated", "terminated", "truncated"]
    assert (store[10]["obs/0"][0, 0], store[1]["reward"].shape, store[1].final) == (10, (2,), None)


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


def test_maniskill_without_observations_and_with_a_missing_episode(tmp_path, path):
    traj = {"actions": np.ones((3, 2)), "env_states": np.arange(4.0)[:, None], "terminated": [False, True, True]}
    source = write_hdf5(tmp_path / "t.h5", {f"traj_0/{k}": v for k, v in traj.items()}, {"traj_0/obs": {}})
    listed = {"env_info": {"env_id": "PushCube-v1"}, "episodes": [{"episode_id": 0}, {"episode_id": 1}]}
    source.with_suffix(".json").write_text(json.dumps(listed))
    report = import_dataset(source, path, skip_bad=True)
    (episode,) = es.open(path)
    assert (len(episode), episode.terminated, episode.final["env_states"].tolist()) == (3, True, [3.0])
    assert [failure.episode for failure in report.failed] == ["traj_1"]


def aloha(folder, layout):
    """Write two episodes whose frames are JPEG files in one of the layouts that recorders use."""
    files = [encoded(np.full((16, 24, 3), (200, 40 * i, 0), np.uint8)) for i in range(3)]
    for index in (10, 2):
        arrays = {"action": np.full((3, 14), index), "observations/qpos": np.ones((3, 14))}
        source = write_hdf5(
            folder / f"episode_{index}.hdf5", arrays | {"compress_len": np.ones((1, 3))}, {"/": {"sim": False}}
        )
        with h5py.File(source, "r+") as file:
            padded = np.array(files, "S900")
            if layout == "vlen":
                top = file.create_dataset("observations/images/top", (3,), h5py.vlen_dtype(np.uint8))
                for i, data in enumerate(files):
                    top[i] = np.frombuffer(data, np.uint8)
            else:
                file["observations/images/top"] = padded if layout == "text" else padded.view("u1").reshape(3, -1)
    return np.stack([Image.open(io.BytesIO(data)) for data in files])


@pytest.mark.parametrize("layout", ["padded", "vlen", "text"])
def test_the_colour_order_of_alohas_jpegs_is_asked_about(tmp_path, path, layout):
    pixels = aloha(tmp_path / "aloha", layout)
    stores = answers(tmp_path / "aloha", path, "may have red and blue swapped")
    store = stores["colors=rgb"]
    assert [episode["action"][0, 0] for episode in store] == [2, 10]
    assert (store.signature["obs/images/top"].codec, dict(store[0].attrs)) == ("jpeg", {"sim": False})
    assert np.abs(store[0]["obs/images/top"] - pixels.astype(int)).max() <= 2
    assert np.array_equal(stores["colors=opencv"][0]["obs/images/top"], pixels[..., ::-1])


def test_aloha_jpegs_can_be_decoded_in_either_order(tmp_path):
    pixels = aloha(tmp_path / "aloha", "padded")
    plain, _ = imported(tmp_path / "aloha", tmp_path / "a", codecs={"obs/images": "raw"}, settings={"colors": "rgb"})
    swapped, _ = imported(tmp_path / "aloha", tmp_path / "b", settings={"colors": "opencv"})
    assert np.array_equal(plain[1]["obs/images/top"], pixels)
    assert np.array_equal(swapped[1]["obs/images/top"], pixels[..., ::-1])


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


def test_attributes_of_inner_groups_and_arrays_are_kept(tmp_path, path):
    with h5py.File(source := robomimic(tmp_path / "lift.hdf5", [2]), "r+") as file:
        file["data/demo_0"].create_group("datagen_info").attrs["env_interface_name"] = "MG_Square"
        file["data/demo_0/obs/state"].attrs["unit"] = "rad"
    expected = {"datagen_info/env_interface_name": "MG_Square", "obs/state/unit": "rad"}
    assert dict(imported(source, path)[0][0].attrs) == expected


def test_an_episode_number_cuts_a_table_where_no_flag_is_set(tmp_path, path):
    store, _ = imported(table(tmp_path, episode_id=[0, 0, 1, 1, 2, 2, 2], dones=[0, 0, 0, 1, 0, 0, 0]), path)
    assert (lengths(store), endings(store)) == ([2, 2, 3], [None, "terminated", None])


def test_next_observations_of_another_precision_cut_nothing(tmp_path, path):
    seen = np.arange(8)[:, None] / 10
    source = table(tmp_path, observations=np.float32(seen[:-1]), next_observations=seen[1:])
    assert lengths(imported(source, path)[0]) == [7]


def test_an_array_of_text_in_each_step_is_kept(tmp_path, path):
    source = table(tmp_path, 2)
    with h5py.File(source, "r+") as file:
        file.create_dataset("held", data=[["cup", "é"], ["", "lid"]], dtype=h5py.string_dtype())
    assert imported(source, path)[0][0]["held"].tolist() == [["cup", "é"], ["", "lid"]]


def test_a_table_of_time_steps_is_not_paired_in_silence(tmp_path, path):
    stores = answers(table(tmp_path, 3, step_type=[0, 1, 2], actions=[1, 2, 3]), path, "step_type")
    assert [rows(stores[f"pairing={row}"], "action").tolist() for row in ("same", "next")] == [[1, 2, 3], [2, 3]]


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_v_d4rl_pairs_an_observation_with_the_next_rows_action(tmp_path, path, suffix):
    kinds, seen = np.array([0.0, 1, 2, 0, 2, 0, 1]), np.arange(7.0)
    led = np.where(kinds == 0, 0, seen)
    arrays = {"observation": seen, "action": -led, "reward": led, "discount": seen != 6, "step_type": kinds}
    for name, span in {"whole": slice(7), "shard": slice(1, 4)}.items():
        source, part = tmp_path / f"{name}.{suffix}", {key: values[span] for key, values in arrays.items()}
        write_hdf5(source, part) if suffix == "hdf5" else np.savez(source, **part)
        store, notes = imported(source, path)
    assert (lengths(store), endings(store)[:3]) == ([2, 1, 1, 1], ["truncated", "truncated", "terminated"])
    batch = transitions(store)
    assert batch["obs"].tolist() == [0, 1, 3, 5, 1] and "in another file" in notes
    assert batch["next/obs"].tolist() == batch["reward"].tolist() == (-batch["action"]).tolist() == [1, 2, 4, 6, 2]


def test_maniskill_gives_its_rate_and_the_kinds_of_its_textures(tmp_path, path):
    textures = {"rgb": (3, "u1"), "depth": (1, "i2"), "segmentation": (1, "i2")}
    arrays = {f"traj_0/obs/sensor_data/top/{k}": np.ones((3, 4, 4, n), dtype) for k, (n, dtype) in textures.items()}
    source = write_hdf5(tmp_path / "t.h5", arrays | {"traj_0/actions": np.ones((2, 2))})
    info = {"env_info": {"env_kwargs": {"sim_config": {"control_freq": 25}}}, "episodes": [{"episode_id": 0}]}
    source.with_suffix(".json").write_text(json.dumps(info))
    store, _ = imported(source, path)
    assert [store.signature[f"obs/sensor_data/top/{name}"].kind for name in textures] == ["image", "depth", "labels"]
    assert store.attrs["fps"] == 25


def test_an_aloha_file_gives_its_rate(tmp_path, path):
    arrays = {"action": np.ones((3, 14)), "observations/qpos": np.ones((3, 14))}
    assert imported(write_hdf5(tmp_path / "e.h5", arrays, {"/": {"frame_rate": 50}}), path)[0].attrs["fps"] == 50


def test_minari_flags_before_the_last_step_are_not_dropped_unasked(tmp_path, path):
    arrays = {"observations": np.ones(4), "actions": np.ones(3), "terminations": [0, 1, 1], "truncations": [0, 0, 0]}
    source = write_hdf5(tmp_path / "m.h5", {f"episode_0/{name}": values for name, values in arrays.items()})
    assert rows(answers(source, path, "goes on after")["flags=keep"], "terminations").tolist() == [0, 1, 1]


def test_a_final_value_that_only_some_observations_have_is_kept_as_an_attr(tmp_path, path):
    demo = {"actions": np.ones(2), "obs/a": [1, 2], "next_obs/a": [2, 3], "obs/b": [5, 6]}
    source = write_hdf5(tmp_path / "a.h5", {f"data/demo_0/{name}": values for name, values in demo.items()})
    assert imported(source, path)[0][0].attrs["final/obs/a"] == 3
