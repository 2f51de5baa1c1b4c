import struct

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from episodestore.errors import FormatError
from episodestore.formats.ros.messages import picture
from episodestore.formats.ros.reader import Ros
from tests.formats.array_sets import imported
from tests.formats.reading import encoded, episodes, total

EPOCH, MS = 1_746_806_462_746_505_869, 10**6
TYPES = {1: get_typestore(Stores.ROS1_NOETIC), 2: get_typestore(Stores.LATEST)}
RGB = np.random.default_rng(0).integers(0, 256, (2, 3, 3), "uint8")


def build(ros, kind, parts):
    """Return a message; a nested one is given as (kind, parts), and a header is added where one belongs."""
    make = TYPES[ros].types[kind.replace("/", "/msg/")]
    parts = {k: build(ros, *v) if isinstance(v, tuple) else v for k, v in parts.items()}
    if "header" in make.__annotations__:
        header = {"stamp": ("builtin_interfaces/Time", {"sec": 5, "nanosec": 6}), "frame_id": "base"}
        parts["header"] = build(ros, "std_msgs/Header", header | ({"seq": 0} if ros == 1 else {}))
    return make(**parts)


def joints(**positions):
    values = {"position": np.array([*positions.values()], float), "velocity": np.zeros(0), "effort": np.zeros(0)}
    return "sensor_msgs/JointState", {"name": list(positions), **values}


def image(pixels, encoding, pad=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view("uint8"), [(0, 0), (0, pad)])
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    big = int(pixels.dtype.byteorder == ">")
    return "sensor_msgs/Image", {**size, "encoding": encoding, "is_bigendian": big, "data": rows.ravel()}


def compressed(form, data):
    return "sensor_msgs/CompressedImage", {"format": form, "data": np.frombuffer(data, "uint8")}


def twist(x):
    vectors = [("geometry_msgs/Vector3", {"x": value, "y": 0.0, "z": 0.0}) for value in (x, -x)]
    return "geometry_msgs/Twist", dict(zip(["linear", "angular"], vectors))


def bag(folder, messages, storage="mcap"):
    """Write (milliseconds, topic, message) with rosbags."""
    ros, path, links = (1, folder / "run.bag", {}) if storage == "bag" else (2, folder / "run", {})
    plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
    serialize = TYPES[1].serialize_ros1 if ros == 1 else TYPES[2].serialize_cdr
    with rosbag1.Writer(path) if ros == 1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        for time, topic, spec in sorted(messages, key=lambda message: message[0]):
            message = build(ros, *spec)
            if topic not in links:
                links[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPES[ros])
            writer.write(links[topic], EPOCH + time * MS, serialize(message, message.__msgtype__))
    return path


def test_the_abitobot_bag_has_its_published_sums(shared, path):
    store, notes = imported(shared / "data/rosbag/mcap_abitobot", path)
    sums = {"position": -2871.49134793, "velocity": 1.76130062493, "effort": 6174201.49782}
    assert {name: total(store, f"obs/joint_states/{name}") for name in sums} == pytest.approx(sums, rel=1e-9)
    assert store.num_steps == 1866 and store.signature["obs/joint_states/effort"].names[0] == "arm_1_link_joint"
    assert 0 <= store[0]["age/imu/data"].min() <= store[0]["age/imu/data"].max() < 24 * MS
    assert "2,846 of 4,712 messages" in notes


@pytest.mark.parametrize("storage", ["bag", "mcap", "sqlite"])
def test_each_step_has_the_latest_known_value_of_every_topic(tmp_path, path, storage):
    messages = [(t, "/cam", image(RGB + np.uint8(t // 100), "bgr8", pad=3)) for t in (0, 100, 200, 300)]
    messages += [(t, "/cam/compressed", compressed("png", encoded(RGB + np.uint8(t // 2)))) for t in range(0, 330, 60)]
    messages += [
        (t, "/joint_states", joints(j10=t, j2=-t) if t % 20 else joints(j2=-t, j10=t)) for t in range(10, 330, 30)
    ]
    messages += [(50, "/joint_states", joints(finger=1)), (201, "/joint_states", joints(finger=2))]
    messages += [(20, "/cmd_vel", twist(1.0)), (200, "/cmd_vel", twist(2.0))]
    messages += [(0, "/phase", ("std_msgs/String", {"data": "reach"}))]
    store, notes = imported(bag(tmp_path, messages, storage), path)
    episode = store[0]
    assert episode["timestamp"].tolist() == [EPOCH + t * MS for t in (100, 200, 300)]
    assert store.signature["obs/joint_states/position"].names == ("finger", "j2", "j10")
    assert episode["obs/joint_states/position"].tolist() == [[1, -100, 100], [1, -190, 190], [2, -280, 280]]
    assert episode["action"].tolist() == [[x, 0, 0, -x, 0, 0] for x in (1, 2, 2)]
    assert store.signature["action"].names[3] == "angular/x"
    assert episode["age/cmd_vel"].tolist() == [80 * MS, 0, 100 * MS]
    assert episode["stamp/joint_states"].tolist() == [5_000_000_006] * 3
    np.testing.assert_array_equal(episode["obs/cam/value"], [RGB[..., ::-1] + n for n in (1, 2, 3)])
    np.testing.assert_array_equal(episode["obs/cam/compressed"], [RGB + n for n in (30, 90, 150)])
    assert episode["obs/phase"].tolist() == ["reach"] * 3 and store.attrs["fps"] == 10
    assert episode.final is None and not episode.terminated and "before /joint_states" in notes


def test_gaps_and_late_topics_are_reported(tmp_path, path):
    messages = [(t, "/joint_states", joints(a=t)) for t in range(0, 6000, 100)]
    messages += [(t, "/force", ("std_msgs/Float64", {"data": 1.0})) for t in [*range(0, 1000, 100), 3000, 3100]]
    messages += [(5000, "/event", ("std_msgs/Int32", {"data": 7}))]
    store, notes = imported(bag(tmp_path, messages), path)
    gaps = [[EPOCH + 900 * MS, 2100 * MS], [EPOCH + 3100 * MS, 2800 * MS]]
    assert store[0].attrs["topics"]["/force"]["gaps"] == gaps and "/force has 2 gap" in notes
    assert store[0]["obs/event"].tolist() == [0] * 50 + [7] * 10 and "/event starts late" in notes
    assert store[0]["age/event"][49:52].tolist() == [-1, 0, 100 * MS]


def test_the_clock_and_the_action_can_be_chosen(tmp_path):
    messages = [(t, "/leader", joints(a=t)) for t in (0, 70, 140)] + [(t, "/arm", joints(a=t)) for t in range(141)]
    source = bag(tmp_path, messages)
    (episode,) = episodes(Ros, source, fps=20, settings={"action": "leader"})
    assert np.ravel([episode.steps["obs/arm/position"], episode.steps["action"]]).tolist() == [0, 50, 100, 0, 0, 70]
    (episode,) = episodes(Ros, next(source.glob("*.mcap")), settings={"clock": "/leader"})
    assert np.ravel(episode.steps["obs/arm/position"]).tolist() == [0, 70, 140]
    with pytest.raises(FormatError, match="topics are '/arm', '/leader'"):
        episodes(Ros, source, settings={"clock": "/camera"})


def test_transforms_and_arrays_of_varying_length(tmp_path, path):
    def link(child, x):
        shift = ("geometry_msgs/Vector3", {"x": x, "y": 0.0, "z": 0.0})
        turn = ("geometry_msgs/Quaternion", {"x": 0.0, "y": 0.0, "z": 0.0, "w": 1.0})
        transform = ("geometry_msgs/Transform", {"translation": shift, "rotation": turn})
        one = build(2, "geometry_msgs/TransformStamped", {"child_frame_id": child, "transform": transform})
        return "tf2_msgs/TFMessage", {"transforms": [one]}

    layout = ("std_msgs/MultiArrayLayout", {"dim": [], "data_offset": 0})
    messages = [(0, "/tf", link("hand", 1.0)), (1, "/tf", link("cup", 2.0)), (15, "/tf", link("hand", 3.0))]
    for size in (1, 3, 0, 2):
        touches = ("std_msgs/Float64MultiArray", {"layout": layout, "data": np.ones(size)})
        messages.append((10 * len(messages) - 20, "/touches", touches))
    store, _ = imported(bag(tmp_path, messages), path)
    assert store[0]["obs/tf/base_to_hand/translation"][:, 0].tolist() == [1, 3, 3, 3]
    assert store[0]["obs/tf/base_to_cup/translation"][:, 0].tolist() == [2] * 4
    assert [row.sum() for row in store[0]["obs/touches"]] == [1, 3, 0, 2]


DEPTH = np.array([[0, 1], [256, 65535]], "uint16")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (image(DEPTH.astype(">u2"), "16UC1"), DEPTH),
        (image(DEPTH / np.float32(8), "32FC1"), DEPTH / 8),
        (compressed("16UC1; compressedDepth png", bytes(12) + encoded(DEPTH)), encoded(DEPTH)),
        (
            compressed("32FC1; compressedDepth", struct.pack("<iff", 0, 8, -1) + encoded(DEPTH)),
            [[np.nan, 4], [np.float32(8 / 257), 8 / 65536]],
        ),
    ],
)
def test_depth_images_keep_their_values(message, expected):
    value = picture(build(2, *message))[1]
    np.testing.assert_array_equal(value if isinstance(value, bytes) else value[..., 0], expected)


@pytest.mark.parametrize("storage", ["bag", "mcap"])
def test_a_bag_that_was_cut_short_names_the_remedy(tmp_path, storage):
    source = bag(tmp_path, [(t, "/arm", joints(a=t)) for t in range(9)], storage)
    file = source if storage == "bag" else next(source.glob("*.mcap"))
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(FormatError, match="mcap recover"):
        episodes(Ros, source)


def test_a_bag_is_the_same_as_a_folder_a_renamed_folder_or_a_file(tmp_path, path):
    imported(folder := bag(tmp_path, [(t, "/joint_states", joints(a=t)) for t in (0, 10)]), path)
    folder = folder.rename(tmp_path / "kitchen")
    assert len(imported([folder, *folder.glob("*.mcap")], path)[0]) == 1


def test_ros_1_keeps_a_cameras_calibration_and_no_constants(tmp_path):
    region = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
    info = {"height": 2, "width": 3, "distortion_model": "plumb_bob", "binning_x": 0, "binning_y": 0}
    info |= {"D": np.ones(5), "K": np.arange(9.0), "R": np.ones(9), "P": np.ones(12)}
    messages = [(0, "/info", ("sensor_msgs/CameraInfo", info | {"roi": ("sensor_msgs/RegionOfInterest", region)}))]
    messages += [(0, "/fix", ("sensor_msgs/NavSatStatus", {"status": 1, "service": 2}))]
    (episode,) = episodes(Ros, bag(tmp_path, messages, "bag"))
    assert episode.steps["obs/info/K"][0].tolist() == [*range(9)]
    assert [name for name in episode.steps if name.startswith("obs/fix")] == ["obs/fix/status", "obs/fix/service"]


def test_a_joint_state_with_no_joints_changes_nothing(tmp_path):
    messages = [(t, "/joint_states", joints(a=t) if t % 2 else joints()) for t in range(4)]
    (episode,) = episodes(Ros, bag(tmp_path, messages))
    assert np.ravel(episode.steps["obs/joint_states/position"]).tolist() == [1, 1, 3]


def test_what_a_controller_reports_is_no_action(tmp_path):
    reports = ["/joint_trajectory_controller/state", "/arm/follow_joint_trajectory/feedback", "/gripper_action/result"]
    messages = [(t, "/joint_trajectory_controller/joint_trajectory", joints(a=t)) for t in (0, 10, 20)]
    messages += [(0, topic, joints(a=7)) for topic in reports]
    (episode,) = episodes(Ros, bag(tmp_path, messages), fps=100)
    assert np.ravel(episode.steps["action"]).tolist() == [0, 10, 20]
