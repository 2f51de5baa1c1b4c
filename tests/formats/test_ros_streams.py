"""A bag's every message is kept, late commands are masked, and a store of plain steps still takes bags."""

import dataclasses
import math
import tracemalloc

import numpy as np
import pytest
from rosbags import rosbag1

import episodestore as es
from episodestore.formats.containers import spool
from episodestore.formats.importing import destination
from episodestore.formats.ros.commands import is_command
from tests.formats.array_sets import imported
from tests.formats.reading import encoded
from tests.formats.test_ros import EPOCH, MS, RGB, TYPES, bag, compressed, foreign_mcap, joints


def number(value):
    return "std_msgs/Float64", {"data": float(value)}


def take(folder, gripper_at=0, offset=0, more=()):
    """Eight seconds of an arm and a camera, with one command for the gripper."""
    messages = [(t, "/joint_states", joints(a=t + offset)) for t in range(0, 8000, 100)]
    messages += [(t, "/arm/command", joints(a=t + 1, b=offset + 1)) for t in range(0, 8000, 400)]
    messages += [(t, "/cam", compressed("png", encoded(RGB + np.uint8(t // 100)))) for t in range(0, 8000, 200)]
    folder.mkdir()
    return bag(folder, [*messages, (gripper_at, "/gripperCmd", number(7)), *more], "bag")


def as_plain_steps(store, path, first_step=0):
    """Return a store as an import by step makes it: the same keys and values, with no streams and no times."""
    plain = {"stream": False, "max_age": None, "optional": False}
    fields = {name: dataclasses.replace(field, **plain) for name, field in store.signature.items()}
    with es.Writer(path, fields, attrs=store.attrs) as writer:
        for episode in store:
            steps = {name: episode[name][first_step:] for name in fields}
            writer.add_episode(steps, key=episode.key, attrs=episode.attrs)
    return path


def test_every_message_is_a_reading_at_its_receipt(tmp_path, path):
    force = [(t, "/force", number(t)) for t in [*range(0, 1000, 50), *range(5000, 8000, 50)]]
    static = [(t, "/tf_static", number(t)) for t in range(12)]
    store, _ = imported(take(tmp_path / "a", more=force + static), path)
    episode = store[0]
    times, values = episode.readings("obs/force")
    assert ((times - EPOCH) // MS).tolist() == values.tolist() == [t for t, _, _ in force]
    np.testing.assert_array_equal(episode.times_ns, episode["timestamp"])
    now = (episode.times_ns - EPOCH) // MS
    np.testing.assert_array_equal(episode["mask/obs/force"], (now <= 1100) | (now >= 5000))
    assert set(episode["obs/force"][~episode["mask/obs/force"]]) == {950}
    assert len(episode.readings("obs/cam")[0]) == 40 and len(episode.readings("stamp/joint_states")[0]) == 80
    holding = {name for name, field in store.signature.items() if field.max_age == math.inf}
    assert holding == {"command/arm/command/position", "stamp/arm/command", "command/gripperCmd", "obs/tf_static"}
    assert not store.signature["action"].optional
    assert es.import_dataset(tmp_path / "a", path).existing == 1


def test_a_latched_topic_holds_unless_it_keeps_sending(tmp_path, path):
    sent = {"/mode": range(12), "/force": range(0, 4000, 100)}
    with rosbag1.Writer(tmp_path / "run.bag") as writer:
        for topic, times in sent.items():
            link = writer.add_connection(topic, "std_msgs/msg/Float64", typestore=TYPES[1], latching=1)
            for time in times:
                writer.write(link, EPOCH + time * MS, bytes(8))
    store, _ = imported(tmp_path / "run.bag", path)
    assert [store.signature[f"obs{topic}"].max_age for topic in sent] == [math.inf, None]


def test_a_late_command_costs_no_steps_and_is_masked_until_it_is_heard(tmp_path, path):
    imported(take(tmp_path / "prompt"), path)
    store, notes = imported(take(tmp_path / "late", gripper_at=6000, offset=1), path)
    assert store.signature["action"].optional == "entries" and "'action' to optional entries" in notes
    assert store[0]["mask/action"].all() and len(store[1]) == 40
    assert store[1]["mask/action"].tolist() == [[True, True, t >= 6000] for t in range(0, 8000, 200)]
    assert store[1]["action"][[0, 30]].tolist() == [[1, 2, 0], [6001, 2, 7]]
    assert es.import_dataset([tmp_path / "late", tmp_path / "prompt"], path).existing == 2
    with es.Writer(path) as writer:
        writer.undo()
    assert len(es.open(path)) == 1 and not es.open(path).signature["action"].optional


def test_steps_wait_for_the_first_command_and_those_that_follow_it(tmp_path, path):
    messages = [(t, "/joint_states", joints(a=t)) for t in range(0, 8000, 100)]
    messages += [(3000, "/arm_cmd", number(1)), (3200, "/hand_cmd", number(2))]
    store, _ = imported(bag(tmp_path, messages, "bag"), path)
    assert store[0].times_ns[0] == EPOCH + 3200 * MS and not store.signature["action"].optional


def test_a_store_of_plain_steps_takes_bags_by_step(tmp_path, path):
    first = take(tmp_path / "a", gripper_at=6000)
    second = take(tmp_path / "b", offset=1)
    as_plain_steps(imported(first, tmp_path / "first")[0], path, first_step=30)
    assert es.import_dataset(first, path, settings={"action": "/arm/command,/gripperCmd"}).existing == 1
    store, notes = imported([first, second], path)
    assert "80 of 281 readings" in notes and not any(field.stream for field in store.signature.values())
    streams, _ = imported(second, tmp_path / "second")
    for name in store.signature:
        np.testing.assert_array_equal(store[1][name], streams[0][name])
    assert es.import_dataset(second, path).existing == 1


def test_a_topic_that_the_store_has_as_an_observation_stays_one(tmp_path, path):
    imported(take(tmp_path / "a"), path, settings={"action": "/arm/command"})
    store, _ = imported(take(tmp_path / "b", offset=1), path)
    assert store[1]["obs/gripperCmd"][0] == 7 and store.signature["action"].shape == (2,)


def test_streams_alone_can_be_chosen_and_encoded_anew(tmp_path, path):
    store, _ = imported(take(tmp_path / "a"), path, fields=["obs/cam"], codecs={"obs/cam": "zstd"})
    np.testing.assert_array_equal(store[0].readings("obs/cam")[1], [RGB + np.uint8(n) for n in range(0, 80, 2)])
    assert list(store.signature) == ["obs/cam"] and len(store[0]) == 40


def test_a_bag_with_another_topic_needs_the_flag(tmp_path, path):
    sources = [take(tmp_path / "a"), take(tmp_path / "b", offset=1, more=[(0, "/force", number(3))])]
    with pytest.raises(es.FormatError, match="--mix-fields"):
        imported(sources, path)
    store, _ = imported(sources, path, mix_fields=True)
    assert ["obs/force" in episode for episode in store] == [False, True]


def test_a_jog_whose_joints_change_is_no_action(tmp_path, path):
    schema = ("control_msgs/msg/JointJog", "jsonschema", b"{}")
    jogs = [b'{"joint_names": ["%s"], "velocities": [1.0]}' % name for name in (b"a", b"b")]
    channels = {"/one": ("json", schema, jogs[:1] * 2), "/any": ("json", schema, jogs)}
    store, notes = imported(foreign_mcap(tmp_path / "jog.mcap", channels), path)
    assert store.signature["action"].names == ("velocities/0",) and "/any is no part of the action" in notes


@pytest.mark.parametrize(
    ("name", "type", "expected"),
    [
        *(
            (name, "", True)
            for name in ("/gripperCmd", "/ARM_COMMAND", "/mavros/setpoint_raw/local", "/cmd/joint_states")
        ),
        *(("/arm/goal", f"a/msg/{type}", True) for type in ("GripperCommand", "LowCmd", "JointTrajectory", "JointJog")),
        *((name, "", False) for name in ("/transaction", "/gripperCommandFeedback", "/arm_cmd/state", "/joint_states")),
        *((name, "a/msg/JointTrajectory", False) for name in ("/arm/controller_state", "/planned_path", "/a/feedback")),
    ],
)
def test_what_is_plainly_a_command(name, type, expected):
    assert is_command(name, type) == expected


def test_a_fast_bag_is_not_held_in_memory(tmp_path, path, monkeypatch):
    monkeypatch.setattr(spool, "_HELD_BYTES", 1 << 18)
    monkeypatch.setattr(destination, "_HELD_BYTES", 1 << 18)
    layout = ("std_msgs/MultiArrayLayout", {"dim": [], "data_offset": 0})
    skin = [
        (t, "/skin", ("std_msgs/Float64MultiArray", {"layout": layout, "data": np.full(2048, t / 2)}))
        for t in range(1200)
    ]
    source = bag(tmp_path, skin, "sqlite")
    (tmp_path / "warm").mkdir()  # A first import loads modules and types, which take memory too.
    es.import_dataset(bag(tmp_path / "warm", skin[:1], "sqlite"), tmp_path / "warm.zarr")
    tracemalloc.start()
    es.import_dataset(source, path, fps=10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    values = es.open(path)[0].readings("obs/skin")[1]
    assert peak < values.nbytes / 3 and values[:, -1].tolist() == [t / 2 for t in range(1200)]
