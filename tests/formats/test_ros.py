import base64
import json
import struct

import mcap.reader
import mcap.writer
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from episodestore.errors import FormatError
from episodestore.formats.containers import image_files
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
    readings = {name: store[0].readings(f"obs/joint_states/{name}")[1] for name in sums}
    assert {name: values.sum() for name, values in readings.items()} == pytest.approx(sums, rel=1e-9)
    counted = ["obs/joint_states/position", "stamp/joint_states", "obs/imu/data/angular_velocity", "stamp/imu/data"]
    assert [len(store[0].readings(name)[0]) for name in counted] == [1866, 1866, 4712, 4712]
    assert "messages" not in notes and {field.max_age for field in store.signature.values()} == {None}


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
        (compressed("16UC1; compressedDepth png", bytes(12) + encoded(DEPTH)), DEPTH),
        (
            compressed("32FC1; compressedDepth", struct.pack("<iff", 0, 8, -1) + encoded(DEPTH)),
            [[np.nan, 4], [np.float32(8 / 257), 8 / 65536]],
        ),
    ],
)
def test_depth_images_keep_their_values(tmp_path, path, message, expected):
    store, _ = imported(bag(tmp_path, [(0, "/range", message)]), path)
    np.testing.assert_array_equal(store[0]["obs/range"][0, ..., 0], expected)
    assert store.signature["obs/range"].kind == "depth"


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


def flag(left, right):
    return np.concatenate([np.tile(np.uint8(colour), (16, 16, 1)) for colour in (left, right)], axis=1)


FLAG = flag((0, 255, 0), (255, 0, 0))


def mosaic(pattern):
    return np.array([[FLAG[y, x, "rgb".index(pattern[y % 2 * 2 + x % 2])] for x in range(32)] for y in range(16)])


def yuv(order):
    """Green and red in BT.601, as the bytes of two pixels in the given order."""
    colours = [{"y": 145, "u": 54, "v": 34}, {"y": 81, "u": 90, "v": 240}]
    return flag(*([colour[part] for part in order] for colour in colours))[:, ::2].reshape(16, 32, 2)


@pytest.mark.parametrize(
    "message",
    [
        compressed("rgb8; jpeg compressed rgb8", encoded(FLAG[..., ::-1], "JPEG")),
        compressed("bgr8; png compressed rgb8", encoded(FLAG[..., ::-1])),
        compressed("rgb8; jpeg compressed bgr8", encoded(FLAG, "JPEG")),
        compressed("jpeg", encoded(FLAG, "JPEG")),
        compressed("bayer_bggr8; png compressed ", encoded(mosaic("bggr"))),
        compressed("bayer_bggr8; jpeg compressed bgr8", encoded(FLAG, "JPEG")),
        compressed("yuv422; jpeg compressed bgr8", encoded(FLAG, "JPEG")),
        *(image(mosaic(pattern), f"bayer_{pattern}8") for pattern in ("bggr", "rggb", "gbrg", "grbg")),
        image(yuv("uyvy"), "yuv422", pad=2),
        image(yuv("yuyv"), "yuv422_yuy2"),
    ],
    ids=lambda message: message[1].get("format") or message[1]["encoding"],
)
def test_a_frame_has_the_colours_that_ross_subscribers_show(tmp_path, path, message):
    store, _ = imported(bag(tmp_path, [(0, "/cam", message)]), path)
    away_from_the_border = np.r_[:12, 20:32]
    np.testing.assert_allclose(store[0]["obs/cam"][0][:, away_from_the_border], FLAG[:, away_from_the_border], atol=8)


def test_a_grey_camera_is_an_image_unless_its_topic_says_otherwise(tmp_path, path):
    grey = np.ones((16, 16), "uint16")
    messages = [(0, topic, image(grey, "mono16")) for topic in ("/depth", "/infrared")]
    store, _ = imported(bag(tmp_path, [*messages, (0, "/segmentation", image(grey, "16UC1"))]), path)
    kinds = [store.signature[f"obs/{name}"].kind for name in ("depth", "infrared", "segmentation")]
    assert kinds == ["depth", "image", "labels"]


def test_arms_that_share_a_topic_have_their_own_rate_and_ages(tmp_path, path):
    messages = [(t, "/joint_states", joints(left=t)) for t in range(0, 2000, 40)]
    messages += [(t, "/joint_states", joints(right=t)) for t in range(3, 1000, 40)]
    store, notes = imported(bag(tmp_path, messages), path)
    episode = store[0]
    assert store.attrs["fps"] == 25 and store.signature["age/joint_states"].names == ("left", "right")
    sent = EPOCH + episode["obs/joint_states/position"].astype(int) * MS
    np.testing.assert_array_equal(episode["age/joint_states"], episode["timestamp"][:, None] - sent)
    assert episode["age/joint_states"][-1].tolist() == [0, 997 * MS] and "has 1 gap" in notes


def test_a_step_finds_both_arms_fresh(tmp_path, path):
    rounds = range(0, 400, 40)
    messages = [(t + lag, "/joint_states", joints(**{arm: t})) for t in rounds for arm, lag in [("a", 0), ("b", 3)]]
    store, _ = imported(bag(tmp_path, messages), path)
    assert len(store[0].readings("obs/joint_states/position")[0]) == len(messages)
    assert store[0]["obs/joint_states/position"].tolist() == [[t, t] for t in rounds]


def test_messages_that_arrive_in_bursts_have_their_mean_rate(tmp_path, path):
    messages = [(t + lag, "/joint_states", joints(a=t)) for t in range(0, 4000, 40) for lag in (0, 3)]
    assert imported(bag(tmp_path, messages), path)[0].attrs["fps"] == pytest.approx(50, rel=0.01)


@pytest.mark.parametrize("at", [0, 7])
@pytest.mark.parametrize("fault", ["empty", "short", "cut file", "no file"])
def test_a_damaged_frame_costs_only_itself(tmp_path, path, at, fault):
    frames = [RGB + np.uint8(i) for i in range(20)]
    if "file" in fault:
        sent = [compressed("png", encoded(frame)) for frame in frames]
        sent[at] = compressed("png", encoded(RGB)[:-20] if fault == "cut file" else b"noise")
    else:
        sent = [image(frame, "rgb8") for frame in frames]
        sent[at][1]["data"] = np.zeros(0 if fault == "empty" else 5, "uint8")
    store, notes = imported(bag(tmp_path, [(50 * i, "/cam", message) for i, message in enumerate(sent)]), path)
    np.testing.assert_array_equal(store[0]["obs/cam"], frames[:at] + frames[at + 1 :])
    assert f"/cam: the message at {EPOCH + 50 * at * MS}" in notes and store.attrs["fps"] == 20
    assert store[0].attrs["topics"]["/cam"]["damaged"][0][0] == EPOCH + 50 * at * MS


def test_a_camera_that_cannot_be_read_is_not_dropped_unasked(tmp_path, path):
    messages = [(0, "/arm", joints(a=1)), (0, "/cam", image(RGB, "nv24")), (0, "/idle", compressed("jpeg", b""))]
    source = bag(tmp_path, messages)
    with pytest.raises(FormatError, match=r"'nv24'.*--exclude obs/cam"):
        imported(source, path)
    store, notes = imported(source, path, exclude=["obs/cam"])
    assert store[0]["obs/arm/position"] == 1 and "/idle is not imported: the image is empty" in notes


@pytest.mark.parametrize("filmed", [range(0, 2000, 100), range(4000, 8000, 100), [*range(0, 900, 100), 7900]])
def test_steps_go_on_while_the_camera_is_silent(tmp_path, path, filmed):
    messages = [(t, "/joint_states", joints(a=t)) for t in range(0, 7901, 20)]
    messages += [(t, "/cam", compressed("png", encoded(RGB))) for t in filmed]
    store, _ = imported(bag(tmp_path, messages), path)
    assert store[0]["obs/joint_states/position"].ravel().tolist() == [*range(0, 8000, 100)]
    assert ((store[0]["age/cam"] == 0).sum(), store.attrs["fps"]) == (len(filmed), 10)
    np.testing.assert_array_equal(store[0]["obs/cam"].any((1, 2, 3)), store[0]["age/cam"] >= 0)


def test_a_paused_recording_gets_no_steps_for_the_pause(tmp_path):
    times = [*range(0, 1000, 20), *range(9000, 10000, 20)]
    messages = [(t, "/joint_states", joints(a=t)) for t in times]
    (episode,) = episodes(Ros, bag(tmp_path, messages + [(t, "/cam", image(RGB, "rgb8")) for t in times[::5]]))
    assert np.ravel(episode.steps["obs/joint_states/position"]).tolist() == times[::5]


def test_snapshots_and_slow_reports_cost_no_steps(tmp_path):
    messages = [(t, "/joint_states", joints(a=t)) for t in range(0, 8000, 50)]
    messages += [(t, "/snapshot", image(RGB, "rgb8")) for t in (4000, 7000)]
    messages += [(t, "/battery", ("std_msgs/Float64", {"data": 1.0})) for t in range(900, 8000, 1000)]
    (episode,) = episodes(Ros, bag(tmp_path, messages))
    assert np.ravel(episode.steps["obs/joint_states/position"]).tolist() == [*range(0, 8000, 50)]


def test_an_absurd_rate_is_refused_before_its_steps_are_made(tmp_path):
    with pytest.raises(FormatError, match="lower --fps"):
        episodes(Ros, bag(tmp_path, [(t, "/arm", joints(a=t)) for t in (0, 100_000)]), fps=900_000)


def test_point_clouds_and_lists_of_messages_are_ragged(tmp_path, path):
    def cloud(points):
        members = [{"name": name, "offset": 4 * i, "datatype": 7, "count": 1} for i, name in enumerate("xyzi")]
        layout = {"height": 1, "width": len(points), "point_step": 20, "row_step": 20 * len(points)}
        data = np.pad(points, [(0, 0), (0, 1)]).view("uint8").ravel()
        fields = [build(2, "sensor_msgs/PointField", member) for member in members]
        rest = {"fields": fields, "data": data, "is_bigendian": False, "is_dense": True}
        return "sensor_msgs/PointCloud2", layout | rest

    def polygon(points):
        corners = [build(2, "geometry_msgs/Point32", dict(zip("xyz", point.tolist()))) for point in points]
        return "geometry_msgs/Polygon", {"points": corners}

    sets = [np.arange(4 * count, dtype="float32").reshape(count, 4) + 1 for count in (0, 2, 0, 3)]
    topics = {"/lidar": cloud, "/outline": polygon}
    messages = [(t, topic, make(points)) for t, points in enumerate(sets) for topic, make in topics.items()]
    store, _ = imported(bag(tmp_path, messages), path)
    for step, points in enumerate(sets):
        padded = np.pad(points, [(0, 64 - len(points)), (0, 0)])
        np.testing.assert_array_equal(store[0]["obs/lidar/xyz"][step], padded[:, :3])
        np.testing.assert_array_equal(store[0]["obs/lidar/i"][step], padded[:, 3])
        np.testing.assert_array_equal(store[0]["obs/outline/points"][step], padded[:, :3])


def test_the_foxglove_file_has_its_frames_and_calibrations(shared, path):
    (file,) = (shared / "data/rosbag/mcap_foxglove_json").glob("*.mcap")
    with file.open("rb") as stream:
        sent = [json.loads(m.data) for _, _, m in mcap.reader.make_reader(stream).iter_messages("/image/compressed")]
    store, _ = imported(file, path)
    assert (store.num_steps, store.attrs["fps"]) == (10, 10)
    frames = [image_files.decode(base64.b64decode(message["data"])) for message in sent]
    assert store[0]["obs/image/compressed"].mean() == pytest.approx(np.mean(frames), rel=1e-2)
    assert store[0]["obs/camera_calibration/custom/P"][9].tolist() == [800, 0, 320, 0, 0, 800, 240, 0, 0, 0, 1, 0]


def foreign_mcap(file, channels):
    """Write {topic: (message encoding, (type, schema encoding, schema) or None, messages)}, 10 ms apart."""
    with file.open("wb") as stream:
        writer = mcap.writer.Writer(stream)
        writer.start()
        for topic, (encoding, schema, messages) in channels.items():
            channel = writer.register_channel(topic, encoding, writer.register_schema(*schema) if schema else 0)
            for i, data in enumerate(messages):
                writer.add_message(channel, EPOCH + 10 * i * MS, data, 0)
        writer.finish()
    return file


def test_an_mcap_file_may_mix_encodings(tmp_path, path):
    descriptors = descriptor_pb2.FileDescriptorSet()
    descriptor_pb2.DESCRIPTOR.CopyToProto(descriptors.file.add())
    location = descriptor_pb2.SourceCodeInfo.Location
    protobuf = (location.DESCRIPTOR.full_name, "protobuf", descriptors.SerializeToString())
    ros1 = ("sensor_msgs/JointState", "ros1msg", TYPES[1].generate_msgdef("sensor_msgs/msg/JointState")[0].encode())
    states = [bytes(TYPES[1].serialize_ros1(build(1, *joints(a=t)), "sensor_msgs/msg/JointState")) for t in (1, 2)]
    channels = {
        "/arm": ("ros1", ros1, states),
        "/cmd": ("json", None, [b'{"speed": 1, "to": {"x": 0, "y": 0, "z": 0}}', b'{"speed": 1.5}']),
        "/place": ("protobuf", protobuf, [location(span=[t, 7]).SerializeToString() for t in (3, 4)]),
        "/other": ("flatbuffer", None, [b"?"]),
    }
    store, notes = imported(foreign_mcap(tmp_path / "mixed.mcap", channels), path)
    assert store[0]["obs/arm/position"].tolist() == [[1], [2]]
    assert store[0]["action"].tolist() == [[1, 0, 0, 0], [1.5, 0, 0, 0]]
    assert store[0]["obs/place/span"].tolist() == [[3, 7], [4, 7]]
    assert "/other is not imported: its messages are encoded as 'flatbuffer'" in notes


def test_an_encoding_that_cannot_be_read_is_named_and_not_called_a_cut_file(tmp_path):
    with pytest.raises(FormatError, match="encoded as 'flatbuffer'") as refusal:
        episodes(Ros, foreign_mcap(tmp_path / "other.mcap", {"/pose": ("flatbuffer", None, [b"?"])}))
    assert "cut" not in str(refusal.value)
