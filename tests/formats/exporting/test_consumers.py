"""Exports have the arrays, shapes and rates that their trainers' loaders read."""

import json

import h5py
import numpy as np
import pytest
import zarr

import episodestore as es
from tests.formats.array_sets import imported

FORMATS = ["minari", "robomimic", "diffusion-policy", "d4rl"]


def written(path, steps, signature=None, attrs=None, episodes=None):
    with es.Writer(path, signature, attrs=attrs) as writer:
        for labels in episodes or [{}]:
            writer.add_episode(steps, **{"terminated": True} | labels)
    return es.open(path)


def first_episode(store, dest, format, **options):
    """Export, and return the group that holds the arrays, and the dataset's attrs."""
    es.export_dataset(store, dest, format=format, **options)
    if format == "diffusion-policy":
        root = zarr.open_group(dest, mode="r", zarr_format=2)
        return root["data"], dict(root.attrs)
    if format == "minari":
        info = json.loads((dest / "data/metadata.json").read_text())
        return h5py.File(dest / "data/main_data.hdf5")["episode_0"], info
    file = h5py.File(dest)
    return (file["data/demo_0"], dict(file["data"].attrs)) if format == "robomimic" else (file, dict(file.attrs))


@pytest.mark.parametrize("separator", "/.")
@pytest.mark.parametrize("format", ["robomimic", "diffusion-policy", "d4rl"])
def test_split_actions_become_one_named_vector(tmp_path, path, format, separator):
    arm, gripper = f"action{separator}arm", f"action{separator}gripper"
    signature = {"obs": es.Field((), "f4"), arm: es.Field((2,), "f4", names=["x", "y"]), gripper: es.Field((), "bool")}
    store = written(path, {"obs": [0, 1], arm: [[1, 2], [3, 4]], gripper: [True, False]}, signature)
    arrays, attrs = first_episode(store, tmp_path / "out", format)
    key = "action" if format == "diffusion-policy" else "actions"
    assert (arrays[key][:].tolist(), arrays[key].dtype) == ([[1, 2, 1], [3, 4, 0]], np.float32)
    assert json.loads(attrs["dimension_names"]) == {key: [f"{arm}/x", f"{arm}/y", gripper]}


@pytest.mark.parametrize(
    ("format", "camera", "action"), [("robomimic", "obs/top", "actions"), ("diffusion-policy", "top", "action")]
)
def test_cameras_have_their_channels_last_and_actions_a_width(tmp_path, path, format, camera, action):
    frames = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 20), np.uint8)
    arrays, _ = first_episode(written(path, {"obs/top": frames, "action": [1, 0]}), tmp_path / "out", format)
    assert np.array_equal(arrays[camera][:], frames.transpose(0, 2, 3, 1))
    assert arrays[action][:].tolist() == [[1], [0]]


def test_d4rl_joins_the_chosen_state_and_keeps_tasks_apart(tmp_path, path):
    steps = {"obs/a": [1.0], "obs/b": [2.0], "obs/c": [3.0], "obs/top": np.ones((1, 3, 16, 16), "u1"), "action": [0]}
    store = written(path, steps, episodes=[{"task": "push"}, {"task": "lift"}])
    arrays, attrs = first_episode(store, tmp_path / "all", "d4rl")
    assert arrays["observations"][0].tolist() == [1, 2, 3]
    assert attrs["tasks"][arrays["infos/task_id"][:]].tolist() == ["push", "lift"]
    arrays, _ = first_episode(store, tmp_path / "some", "d4rl", state=["obs/c", "*/a"])
    assert (arrays["observations"][0].tolist(), arrays["infos/obs/b"][0]) == ([3, 1], 2)


def test_a_whole_number_is_not_rounded_into_a_vector(tmp_path, path):
    store = written(path, {"obs/x": [0.5], "obs/stamp": [2**60 + 1], "action": [0]})
    with pytest.raises(ValueError, match=r"'obs/stamp' has numbers.*--state"):
        es.export_dataset(store, tmp_path / "out", format="d4rl")


@pytest.mark.parametrize("format", ["minari", "robomimic", "d4rl"])
def test_a_lerobot_reward_becomes_one_number_a_step(tmp_path, path, format):
    store = written(path, {"observation.state": [0.0, 1.0], "action": [0.0, 1.0], "next.reward": [[0.5], [2.0]]})
    assert first_episode(store, tmp_path / "out", format)[0]["rewards"][:].tolist() == [0.5, 2.0]


@pytest.mark.parametrize("name", ["rew", "reward/dense", "env_reward"])
@pytest.mark.parametrize("format", ["minari", "d4rl"])
def test_zeros_do_not_stand_for_a_reward_of_another_name(tmp_path, path, format, name):
    with pytest.raises(ValueError, match=f"field rename STORE {name} reward"):
        es.export_dataset(written(path, {"obs": [0.0], "action": [0.0], name: [1.0]}), tmp_path / "out", format=format)


def test_minari_loses_no_last_step_and_no_only_reward(tmp_path):
    steps = {"obs": [0.0, 1.0], "action": [3.0, 4.0], "reward": [1.0, 2.0]}
    dense = written(tmp_path / "dense", steps, episodes=[{"terminated": False}])
    attrs = first_episode(dense, tmp_path / "out", "minari")[0].attrs
    assert (attrs["last_step/action"], attrs["last_step/reward"]) == (4, 2)
    sparse = written(tmp_path / "sparse", steps | {"reward": [0.0, 1.0]}, episodes=[{"terminated": False}])
    with pytest.raises(ValueError, match=r"only reward.*--set-ending terminated"):
        es.export_dataset(sparse, tmp_path / "other", format="minari")


@pytest.mark.parametrize("format", [*FORMATS, "lerobot"])
@pytest.mark.parametrize("stated", [30, "30 Hz"])
def test_another_rate_is_never_only_a_new_label(tmp_path, path, format, stated):
    store = written(path, {"obs": [0.0], "action": [0.0]}, attrs={"fps": stated})
    with pytest.raises(ValueError, match=r"has 30 fps.*set-attrs \S+ fps=10"):
        es.export_dataset(store, tmp_path / "out", format=format, fps=10)
    assert not (tmp_path / "out").exists()


def test_a_given_rate_must_fit_the_times_of_the_steps(tmp_path, path):
    store = written(path, {"obs": np.ones(9), "action": np.ones(9), "timestamp": np.arange(9) * 20_000_000})
    with pytest.raises(ValueError, match="shows 50 steps a second"):
        es.export_dataset(store, tmp_path / "out", format="d4rl", fps=10)
    assert first_episode(store, tmp_path / "out", "d4rl", fps=50)[1]["fps"] == 50


@pytest.mark.parametrize("format", FORMATS)
def test_each_episode_is_exported_at_its_own_rate(tmp_path, path, format):
    written(path, {"obs": [0.0, 1.0], "action": [0.0, 1.0]}, attrs={"fps": 20}, episodes=[{}, {}])
    with es.Writer(path) as writer:
        writer.relabel(1, attrs={"fps": 15})
    assert first_episode(es.open(path)[1:], tmp_path / "slow", format)[1]["fps"] == 15
    es.export_dataset(es.open(path), tmp_path / "both", format=format)
    again, _ = imported(tmp_path / "both", tmp_path / "again", mix_fps=True)
    rates = [e["infos/fps"][0] if format == "d4rl" else e.attrs.get("fps", again.attrs["fps"]) for e in again]
    assert rates == [20, 15]


def test_a_given_rate_must_fit_the_times_of_every_episode(tmp_path, path):
    for fps in (20, 10):
        store = written(path, {"obs": np.ones(9), "action": np.ones(9), "time": np.arange(9) / fps})
    with pytest.raises(ValueError, match="shows 10 steps a second in episode 1"):
        es.export_dataset(store, tmp_path / "out", format="d4rl", fps=20)
