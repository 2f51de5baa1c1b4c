import pickle
import types

import numpy as np
import pytest

from episodestore.errors import FormatError
from episodestore.formats.rlbench.actions import keyframes
from episodestore.formats.rlbench.reader import RLBench
from tests.formats.array_sets import imported
from tests.formats.reading import encoded, episodes, refusals

RGB = np.random.default_rng(0).integers(0, 256, (4, 2, 2, 3), "uint8")
POSE = np.array([1, 2, 3, 0.5, 0.5, 0.5, -0.5])


def demo(folder, *, state=3, old=False, commands=()):
    """Write four observations, in which the joints are at t * t and the gripper closes at t = 2."""
    rows = []
    for t in range(4):
        row = types.SimpleNamespace(
            joint_positions=np.full(7, t * t, float),
            joint_velocities=np.ones(7),
            gripper_open=float(t < 2),
            gripper_pose=POSE,
            task_low_dim_state=np.arange(state, dtype=float),
            front_rgb=None,
        )
        if not old:
            row.misc = {"front_camera_near": 0.01, "front_camera_far": 4.5, "front_camera_intrinsics": np.eye(3)}
            row.misc |= {"joint_position_action": np.full(8, t + 0.5)} if t in commands else {}
        rows.append(row)
        depth = np.full((2, 2), 250, "uint8") if old else np.tile(np.uint8([64, 1, t]), (2, 2, 1))
        for kind, pixels in {"rgb": RGB[t], "depth": depth, "mask": np.tile(np.uint8([t, 1, 2]), (2, 2, 1))}.items():
            (folder / f"front_{kind}").mkdir(parents=True, exist_ok=True)
            (folder / f"front_{kind}/{t}.png").write_bytes(encoded(pixels))
    (folder / "wrist_rgb").mkdir()
    seed = np.random.RandomState(0).get_state()
    data = pickle.dumps(types.SimpleNamespace(_observations=rows, random_seed=seed), 3)
    (folder / "low_dim_obs.pkl").write_bytes(data.replace(b"types\nSimpleNamespace", b"rlbench.demo\nDemo"))
    return folder


def test_a_peract_tree_keeps_its_meaning(tmp_path, path):
    for task, number, state in ("open_drawer", 10, 3), ("open_drawer", 2, 3), ("stack", 0, 5):
        folder = demo(tmp_path / f"data/val/{task}/all_variations/episodes/episode{number}", state=state)
        (folder / "variation_descriptions.pkl").write_bytes(pickle.dumps([f"{task} {number}", "other"]))
        (folder / "variation_number.pkl").write_bytes(pickle.dumps(number))
    store, notes = imported(tmp_path / "data", path)
    assert [episode.task for episode in store] == ["open_drawer 2", "open_drawer 10", "stack 0"]
    episode = store[0]
    assert {"split": "val", "task_name": "open_drawer", "variation_number": 2}.items() <= episode.attrs.items()
    assert episode["action"].tolist() == [[1] * 7 + [1], [4] * 7 + [0], [9] * 7 + [0]]
    assert episode["reward"].tolist() == [0, 0, 1] and episode.terminated
    assert episode["keyframe"].tolist() == [False] * 3 and episode.final["keyframe"]
    np.testing.assert_array_equal([*episode["obs/front_rgb"], episode.final["obs/front_rgb"]], RGB)
    metres = [0.01 + (64 * 65536 + 256 + t) / 16777215 * 4.49 for t in range(3)]
    assert episode["obs/front_depth"][:, 0, 0].tolist() == np.float32(metres).tolist()
    assert episode["obs/front_mask"][:, 0, 0].tolist() == [t + 256 + 2 * 65536 for t in range(3)]
    assert store[2]["obs/task_low_dim_state"][0].tolist() == [0, 1, 2, 3, 4]
    assert episode["random_seed"].tolist() == np.random.RandomState(0).get_state()[1].tolist()
    assert [store.signature[f"obs/front_{shows}"].kind for shows in ("depth", "mask")] == ["depth", "labels"]
    assert "between episode2 and episode10" in notes


def test_a_2020_demo_has_no_metres_and_says_so(tmp_path, path):
    demo(tmp_path / "reach/variation1/episodes/episode0", old=True)
    (tmp_path / "reach/variation1/variation_descriptions.pkl").write_bytes(b"\x80\x03crlbench.x\nObservation\n)\x81.")
    store, notes = imported(tmp_path / "reach", path)
    assert store[0].task == "reach" and store[0].attrs["variation_number"] == 1
    assert (store[0]["obs/front_depth_unit"] == 0.25).all() and "not metres" in notes


@pytest.mark.parametrize(
    ("rule", "commands", "expected"),
    [
        ("joint", (1, 2, 3), [2.5] * 7),
        ("delta", (1, 2, 3), [1.5] * 7),
        ("joint", (2,), [2.5] * 7),
        ("joint", (1, 3), [4] * 7),
        ("delta", (), [3] * 7),
        ("pose", (), [1, 2, 3, -0.5, -0.5, -0.5, 0.5]),
    ],
)
def test_actions_follow_the_chosen_rule(tmp_path, rule, commands, expected):
    (episode,) = episodes(RLBench, demo(tmp_path, commands=commands), settings={"action": rule})
    assert episode.steps["action"][1].tolist() == [*expected, 0]


def test_what_only_some_observations_have_is_an_attr(tmp_path, path):
    store, _ = imported(demo(tmp_path / "episode0", commands=(2,)), path)
    assert store[0].attrs["joint_position_action"] == [None, None, [2.5] * 8, None]


def test_deltas_do_not_join_absolute_targets(tmp_path, path):
    imported(demo(tmp_path / "episode0"), path)
    with pytest.raises(FormatError, match="joint1_delta"):
        imported(demo(tmp_path / "episode1"), path, settings={"action": "delta"})


def test_keyframes_equal_a_plain_loop():
    rng = np.random.default_rng(0)
    for count in rng.integers(2, 40, 300):
        speed, grip = (rng.choice([0.1, -0.2], (count, 2), p=[0.7, 0.3]), np.cumsum(rng.random(count) < 0.15) % 2)
        stops, frames = [], []
        for i in range(count):
            still = i < count - 2 and abs(speed[i]).max() <= 0.1 and len({grip[i + d] for d in (-2, -1, 0, 1)}) == 1
            stops.append(still and not any(stops[-4:]))
            if i and (stops[i] or grip[i] != grip[i - 1] or i == count - 1):
                frames.append(i)
        if len(frames) > 1 and frames[-1] - frames[-2] == 1:
            del frames[-2]
        assert np.flatnonzero(keyframes(speed, grip)).tolist() == frames


@pytest.mark.parametrize("lost", ["front_depth/1.png", "low_dim_obs.pkl"])
def test_a_missing_file_is_named_and_its_episode_can_be_passed_over(tmp_path, path, lost):
    demo(tmp_path / "episodes/episode0")
    (demo(tmp_path / "episodes/episode1") / lost).unlink()
    with pytest.raises(FormatError, match=f"episode1.*{lost} is missing"):
        imported(tmp_path / "episodes", path)
    assert len(imported(tmp_path / "episodes", path, skip_bad=True)[0]) == 1


def test_damage_raises_only_format_errors(tmp_path):
    assert refusals(RLBench, demo(tmp_path), tmp_path / "low_dim_obs.pkl", 150) > 30
