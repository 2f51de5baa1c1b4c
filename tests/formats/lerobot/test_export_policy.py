"""An export has what LeRobot's policies read."""

import json
import shlex

import numpy as np
import pytest

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from tests.codecs.pictures import pictures
from tests.formats.lerobot.stores import meta, round_trip, written


def test_parts_are_joined_into_one_state_and_one_action(path, tmp_path):
    rng = np.random.default_rng(0)
    sizes = {"obs/qpos": (2,), "obs/qvel": (2,), "obs/object": (3,), "action/arm": (2,), "action/gripper": ()}
    signature = {name: es.Field(shape, "float32") for name, shape in sizes.items()}
    signature["action/arm"] = es.Field((2,), "float32", names=["pan", "tilt"])
    steps = {name: rng.normal(size=(4, *shape)).astype(np.float32) for name, shape in sizes.items()}
    back, _ = round_trip(written(path, steps, signature), tmp_path)
    state = np.hstack([steps["obs/qpos"], steps["obs/qvel"]])
    assert np.array_equal(back[0]["observation.state"], state)
    assert back.signature["observation.state"].names == ("qpos.0", "qpos.1", "qvel.0", "qvel.1")
    assert np.array_equal(back[0]["action"], np.column_stack([steps["action/arm"], steps["action/gripper"]]))
    assert back.signature["action"].names == ("pan", "tilt", "gripper")
    assert [name for name in back.signature if name.startswith("action")] == ["action"]
    assert meta(tmp_path, "stats.json")["observation.state"]["std"] == pytest.approx(state.std(axis=0))
    assert np.array_equal(back[0]["observation.environment_state"], steps["obs/object"])


@pytest.mark.parametrize(
    ("names", "globs", "joined"),
    [
        ("object robot0_eef_pos Can_pos Can_to_robot0_eef_pos robot0_gripper_qpos", None, [1, 4]),
        ("agent/qpos extra/obj_pose extra/tcp_pose extra/tcp_to_obj_pos sensor_param/hand_camera/k", None, [0, 2]),
        ("position gripper timestamp task_low_dim_state", None, [0, 1]),
        ("a b", None, [0, 1]),
        ("state qvel object", ["obs/o*", "obs/state"], [2, 0]),
    ],
)
def test_the_state_is_what_the_robot_senses_unless_it_is_chosen(path, tmp_path, names, globs, joined):
    steps = {f"obs/{name}": [[number, number]] for number, name in enumerate(names.split())}
    store = written(path, steps | {"obs/camera": pictures(1, (8, 8, 3))})
    back, _ = round_trip(store, tmp_path, state=globs)
    assert back[0]["observation.state"][0].tolist() == np.repeat(joined, 2).tolist()
    assert "observation.environment_state" not in back.signature
    with pytest.raises(ValueError, match="'obs/camera' matches no field of numbers"):
        export_dataset(store, tmp_path / "other", format="lerobot", state=["obs/camera"])


def advised_inputs(store, tmp_path):
    """Return the inputs that the report's flag for lerobot-train names, as a shell would pass them."""
    notes = export_dataset(store, tmp_path / "set", format="lerobot").notes
    flags = [text.partition("lerobot-train ")[2] for _, text in notes if "lerobot-train" in text]
    if not flags:
        return None
    (flag,) = shlex.split(flags[0])
    return json.loads(flag.removeprefix("--policy.input_features="))


@pytest.mark.parametrize(
    ("has_colour", "eye"),
    [
        (True, {"observation.images.top": {"type": "VISUAL", "shape": [3, 32, 40]}}),
        (False, {"observation.environment_state": {"type": "ENV", "shape": [2]}}),
    ],
)
def test_the_report_gives_the_flag_that_trains_without_depth(path, tmp_path, has_colour, eye):
    steps = {"obs/qpos": np.ones((2, 2)), "action": np.ones((2, 2)), "obs/depth": np.ones((2, 32, 40), np.uint16)}
    if has_colour:
        steps["obs/top"] = pictures(2, (32, 40, 3))
    state = {"observation.state": {"type": "STATE", "shape": [2]}}
    assert advised_inputs(written(path, steps), tmp_path) == eye | state


@pytest.mark.parametrize(
    ("names", "joined"),
    [("qpos states qvel base_action", [0, 2]), ("next_state state object_pos", [1]), ("joint_target joint_pos", [1])],
)
def test_fields_in_no_group_reach_the_policy(path, tmp_path, names, joined):
    steps = {name: [[number, number]] for number, name in enumerate(names.split())}
    store = written(path, steps | {"wrist": pictures(1, (8, 8, 3))})
    back, notes = round_trip(store, tmp_path)
    assert back[0]["observation.state"][0].tolist() == np.repeat(joined, 2).tolist()
    assert np.array_equal(back[0]["observation.images.wrist"], store[0]["wrist"])
    assert "lerobot-train" not in notes


def test_a_picture_of_the_next_step_is_no_input(path, tmp_path):
    store = written(path, dict.fromkeys(("obs/top", "next_obs/top"), pictures(1, (8, 8, 3))))
    assert list(advised_inputs(store, tmp_path)) == ["observation.images.top"]


def test_a_whole_number_is_never_rounded_into_the_state(path, tmp_path):
    store = written(path, {"obs/qpos": [0.5], "obs/joint_ticks": [2**62 + 1]})
    with pytest.raises(ValueError, match=r"'obs/joint_ticks'.*would round.*--state"):
        round_trip(store, tmp_path)
