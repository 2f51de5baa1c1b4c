import json
import shlex

import numpy as np
import pandas as pd
import pytest

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from episodestore.formats.lerobot import cameras as lerobot_cameras
from episodestore.formats.lerobot import export as lerobot_export
from tests.codecs.pictures import decode_file, packets, pictures
from tests.formats.lerobot_sets import ANNOTATION, CAMERA, annotate, build, run_lerobot

SIGNATURE = {
    "obs/front": es.Field((64, 96, 3), "uint8", codec="video"),
    "obs/odd": es.Field((9, 7, 3), "uint8", codec="video"),
    "obs/wrist": es.Field((16, 16, 3), "uint8", codec="jpeg"),
    "obs/raw": es.Field((8, 8, 3), "uint8"),
    "obs/depth": es.Field((8, 8, 1), "uint16", codec="png"),
    "obs/state": es.Field((3,), "float32", names=["x", "y", "z"]),
    "action": es.Field((2,), "float64"),
    "reward": es.Field((), "float32"),
    "info/grid": es.Field((2, 3), "int16"),
    "subtask": es.Field((), "str"),
    "timestamp": es.Field((), "int64"),
}
KEYS = {name: f"observation.images.{name[4:]}" for name in list(SIGNATURE)[:5]}
KEYS |= {"obs/state": "observation.state", "action": "action", "reward": "next.reward"}
KEYS |= {"info/grid": "info.grid", "subtask": "subtask", "timestamp": "source.timestamp"}
RATE = {"fps": 20}
LABELS = [
    {"task": "größer", "terminated": True, "attrs": {"success": True, "split": "train", "length": 2}},
    {"task": "lift", "truncated": True, "attrs": {"success": False, "split": "val", "seen": [1, None]}},
    {"attrs": {"split": "train"}},
]


@pytest.fixture
def store(path):
    rng = np.random.default_rng(0)
    with es.Writer(path, SIGNATURE) as writer:
        for seed, (length, labels) in enumerate(zip((5, 4, 1), LABELS)):
            steps = {
                name: pictures(length, field.shape, seed)
                if field.dtype == np.uint8
                else rng.uniform(0, 30000, (length, *field.shape)).astype(field.dtype)
                for name, field in SIGNATURE.items()
            }
            steps["timestamp"] = 500 + 33 * np.arange(length)
            writer.add_episode(steps, **labels)
    return es.open(path)


def round_trip(store, tmp_path, **options):
    """Return the store that the export imports as, and the export's notes as one text."""
    notes = export_dataset(store, tmp_path / "set", format="lerobot", **options).notes
    import_dataset([tmp_path / "set"], tmp_path / "back.zarr")
    return es.open(tmp_path / "back.zarr"), str(notes)


@pytest.mark.parametrize("small_files", [False, True])
def test_a_round_trip_changes_no_value(store, tmp_path, small_files, monkeypatch):
    if small_files:
        monkeypatch.setattr(lerobot_export, "DATA_FILE_MB", 0)
        monkeypatch.setattr(lerobot_export, "EPISODES_PER_FILE", 2)
        monkeypatch.setattr("episodestore.formats.exporting.target._BLOCK_BYTES", 3000)
        for name, value in {"VIDEO_FILE_MB": 0, "FILES_PER_CHUNK": 2}.items():
            monkeypatch.setattr(lerobot_cameras, name, value)
    back, notes = round_trip(store, tmp_path, fps=29.97)
    for old, new in zip(store, back, strict=True):
        for name, key in KEYS.items():
            assert np.array_equal(old[name], new[key]), name
            assert old[name].dtype == new[key].dtype
        for label in "task", "terminated", "truncated", "attrs":
            assert getattr(old, label) == getattr(new, label)
    assert back.attrs["fps"] == 29.97
    assert back.signature["observation.state"].names == ("x", "y", "z")
    assert len(list(tmp_path.glob("set/[dv]*/**/file-*"))) == (6 if small_files else 2)
    assert "re-encoded" not in notes


def test_a_view_is_numbered_anew_and_has_its_own_statistics(store, tmp_path):
    back, _ = round_trip(store.filter(ids=[1, 2]), tmp_path, fps=30)
    table, meta = pd.read_parquet(tmp_path / "set/data"), tmp_path / "set/meta"
    assert table[["episode_index", "frame_index", "index"]].T.values.tolist() == [
        [0, 0, 0, 0, 1],
        [0, 1, 2, 3, 0],
        [0, 1, 2, 3, 4],
    ]
    assert pd.read_parquet(meta / "tasks.parquet").index.tolist() == ["lift", ""]
    assert json.loads((meta / "info.json").read_text())["splits"] == {"val": "0:1", "train": "1:2"}
    stats = json.loads((meta / "stats.json").read_text())
    for key, scale in ("action", 1), ("observation.images.front", 255), ("observation.images.depth", 1):
        values = np.concatenate([episode[key] for episode in back]) / scale
        values = values.reshape(-1, values.shape[-1])
        for label in "min", "max", "mean", "std":
            assert np.ravel(stats[key][label]) == pytest.approx(getattr(np, label)(values, axis=0))
        assert np.ravel(stats[key]["q50"]) == pytest.approx(np.median(values, axis=0), rel=0.05)
    second = pd.read_parquet(meta / "episodes").iloc[1]
    assert second["stats/action/mean"].tolist() == store[2]["action"][0].tolist()


@pytest.mark.parametrize("camera", ["av1", "hevc"])
def test_an_imported_sets_packets_come_out_unchanged(path, tmp_path, camera):
    root = build(tmp_path / "source", per_file=3, camera=camera)
    import_dataset([root], path)
    back, notes = round_trip(es.open(path), tmp_path)
    (ours,), (theirs,) = (folder.rglob("*.mp4") for folder in (tmp_path / "set", root))
    assert np.array_equal(decode_file(ours), decode_file(theirs))
    assert back.signature == es.open(path).signature
    assert "re-encoded" not in notes


def test_trimmed_and_mixed_video_keeps_its_exact_pixels(path, tmp_path):
    frames = pictures(6)
    av1 = packets(frames, "av1")[0]
    with es.Writer(path, {CAMERA: SIGNATURE["obs/front"]}, attrs=RATE) as writer:
        for rows in frames, av1, av1, [*av1[:3], frames[3]]:
            writer.add_episode({CAMERA: rows})
        writer.trim(0, 1, 6)
        writer.trim(2, 1, 6)
    store = es.open(path)
    back, notes = round_trip(store, tmp_path)
    for old, new in zip(store, back, strict=True):
        assert np.array_equal(old[CAMERA], new[CAMERA])
    assert all(text in notes for text in ("do not fit one file", "several codecs"))


def test_what_lerobot_has_no_place_for_is_converted_or_reported(path, tmp_path):
    signature = {
        "obs": es.Field((1,), "float16"),
        "plan": es.Field((3, 2), "float32", ragged=True),
        "goal": es.Field((2,), "float32", per_episode=True),
        "words": es.Field((2,), "str"),
        "wave": es.Field((), "complex64"),
        "task": es.Field((), "str"),
    }
    steps = {"obs": [[1], [2]], "plan": [np.ones((1, 2)), np.ones((3, 2))], "wave": [1j, 2j]}
    steps |= {"words": [["a", "b"], ["c", "d"]], "task": ["reach", "grasp"]}
    with es.Writer(path, signature, attrs=RATE) as writer:
        writer.add_episode(steps, values={"goal": [4, 5]}, final={"obs": [3]}, task="reach")
    (episode,), notes = round_trip(es.open(path), tmp_path)
    assert episode["observation.state"].tolist() == [1, 2]
    assert (episode["plan"].sum(), episode["plan_length"].tolist()) == (8, [1, 3])
    assert episode["goal"].tolist() == [[4, 5], [4, 5]]
    assert json.loads(episode["words"][1]) == ["c", "d"]
    assert episode["task"].tolist() == ["reach", "grasp"]
    assert all(text in notes for text in ("wave: LeRobot has no", "final observations", "goal: repeated"))


def test_fields_that_would_share_a_name_are_refused(path, tmp_path):
    with es.Writer(path, attrs=RATE) as writer:
        writer.add_episode({"a/b": [1], "a.b": [2]})
    with pytest.raises(ValueError, match=r"both be 'a\.b'"):
        export_dataset(es.open(path), tmp_path / "set", format="lerobot")
    assert not (tmp_path / "set").exists()


def written(path, steps, signature=None, attrs=RATE, **labels):
    with es.Writer(path, signature, attrs=attrs) as writer:
        writer.add_episode(steps, **labels)
    return es.open(path)


def meta(tmp_path, file):
    return json.loads((tmp_path / "set/meta" / file).read_text())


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


def odd_pictures():
    """Return fields of pictures in other forms than LeRobot's, and each one's key and value there."""
    colour = pictures(2, (32, 40, 3))
    grey = colour[..., :1]
    depth = grey.astype(np.uint16) * 250
    return {
        "obs/first": (np.moveaxis(colour, -1, 1), "observation.images.first", colour),
        "obs/scaled": (np.moveaxis(colour, -1, 1) / np.float32(255), "observation.images.scaled", colour),
        "obs/grey": (grey[..., 0], "observation.images.grey", grey.repeat(3, axis=-1)),
        "obs/opaque": (np.insert(colour, 3, 255, axis=-1), "observation.images.opaque", colour),
        "obs/fine": (colour / np.float32(1000), "observation.fine", colour / np.float32(1000)),
        "obs/depth": (depth[..., 0], "observation.images.depth", depth),
        "obs/signed_depth": (grey.astype(np.int16) * 9, "observation.images.signed_depth", grey.astype(np.uint16) * 9),
        "obs/float_depth": (depth / np.float32(999), "observation.images.float_depth", depth / np.float32(999)),
        "obs/segmentation": (grey, "observation.segmentation", grey),
    }


def test_every_form_of_picture_comes_out_exactly(path, tmp_path):
    cases = odd_pictures()
    back, _ = round_trip(written(path, {name: case[0] for name, case in cases.items()}), tmp_path)
    features = meta(tmp_path, "info.json")["features"]
    for _, key, expected in cases.values():
        assert np.array_equal(back[0][key], expected), key
        assert back[0][key].dtype == expected.dtype, key
        assert (features[key]["dtype"] == "image") == (".images." in key)
    assert features["observation.images.depth"]["info"] == {"is_depth_map": True, "depth_unit": "mm"}
    assert back.signature["observation.images.float_depth"].kind == "depth"
    farthest = meta(tmp_path, "stats.json")["observation.images.float_depth"]["max"]
    assert farthest == [[[cases["obs/float_depth"][0].max()]]]


@pytest.mark.parametrize(("attrs", "said"), [({}, "states none; pass --fps"), ({"fps": "fast"}, "'fast'.*--fps")])
def test_no_rate_is_made_up(path, tmp_path, attrs, said):
    with pytest.raises(ValueError, match=said):
        round_trip(written(path, {"action": [0.0]}, attrs=attrs), tmp_path)
    assert not (tmp_path / "set").exists()


def test_each_episodes_own_rate_counts(path, tmp_path):
    written(path, {"action": [0.0, 1.0]}, attrs={"fps": "25 Hz"})
    with es.Writer(path) as writer:
        writer.add_episode({"action": [0.0, 1.0]})
        writer.relabel(1, attrs={"fps": 10})
    store = es.open(path)
    with pytest.raises(ValueError, match=r"25 fps in episodes 0; 10 fps in episodes 1.*--ids"):
        round_trip(store, tmp_path)
    with pytest.raises(ValueError, match="does not resample"):
        round_trip(store, tmp_path, fps=25)
    for position, rate in enumerate((25, 10)):
        back, _ = round_trip(store[position : position + 1], tmp_path / str(rate))
        assert back.attrs["fps"] == rate
        assert back[0]["timestamp"][1] == pytest.approx(1 / rate)


@pytest.mark.parametrize("ids", [[1, 2], [0, 1, 2, 3, 4]])
def test_annotations_lead_to_their_own_texts_in_the_new_table(path, tmp_path, ids):
    first = annotate(build(tmp_path / "a", "v2.0", camera=None), ["lift", "drop", "valid", "slipped"], [2, 3, 0])
    second = annotate(build(tmp_path / "b", "v2.0", (3, 2), None), ["lift", "drop", "blurred", "valid"], [2, 3])
    import_dataset([first, second], path)
    back, _ = round_trip(es.open(path).filter(ids=ids), tmp_path)
    table = pd.read_parquet(tmp_path / "set/meta/tasks.parquet").index
    firsts = pd.read_parquet(tmp_path / "set/data").query("frame_index == 0")
    expected = np.array(["valid", "slipped", "lift", "blurred", "valid"])[ids].tolist()
    assert table[firsts[ANNOTATION]].tolist() == expected
    assert table[firsts["task_index"]].tolist() == np.array(["lift", "drop", "lift", "lift", "drop"])[ids].tolist()
    assert [episode.attrs["tasks"][str(episode[ANNOTATION][0])] for episode in back] == expected


def test_an_annotation_with_no_text_is_not_pointed_at_another(path, tmp_path):
    import_dataset(annotate(build(tmp_path / "a", "v2.0", (2,), None), ["lift"], [5]), path)
    with pytest.raises(ValueError, match="no text for its number 5"):
        round_trip(es.open(path), tmp_path)


def test_a_stores_attrs_come_back(path, tmp_path):
    attrs = {"fps": 20, "robot": "arm", "rig": {"serial": 7}, "modality": {"action": {"arm": {"start": 0, "end": 1}}}}
    back, notes = round_trip(written(path, {"action": [0.0]}, attrs=attrs), tmp_path)
    assert back.attrs == attrs
    assert meta(tmp_path, "modality.json") == attrs["modality"]
    assert "skipped" not in notes


def test_an_ending_wins_over_a_stale_flag(path, tmp_path):
    (episode,), _ = round_trip(written(path, {"next.done": [False, False]}, terminated=True), tmp_path)
    assert episode.terminated
    assert episode["source.next.done"].tolist() == [False, False]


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


READ = """
import pickle
from lerobot.datasets.lerobot_dataset import LeRobotDataset
def read(name):
    dataset = LeRobotDataset("local/" + name, root=name, return_uint8=True)
    plain = lambda value: value.numpy() if hasattr(value, "numpy") else value
    return [{key: plain(value) for key, value in dataset[row].items()} for row in range(len(dataset))]
"""


def assert_lerobot_saw(items, store, keys):
    """Compare with LeRobot's items: pictures come channels first, and images other than depth from 0 to 1."""
    assert [item["task"] for item in items] == [episode.task for episode in store for _ in range(len(episode))]
    for name, key in keys.items():
        ours, theirs = np.concatenate([e[name] for e in store]), np.array([item[key] for item in items])
        if ours.ndim == 4:
            scale = 255 if ours.dtype == np.uint8 and theirs.dtype != np.uint8 else 1
            assert np.abs(np.moveaxis(theirs, 1, -1) * float(scale) - ours).max() <= 3, name
        elif ours.dtype == object:
            assert ours.tolist() == theirs.tolist()
        else:
            assert np.allclose(ours, theirs), name


def test_lerobot_reads_what_we_write_and_we_read_what_it_writes(store, tmp_path):
    export_dataset(store, tmp_path / "ours", format="lerobot", fps=30)
    import_dataset([build(tmp_path / "source", camera="av1")], tmp_path / "av1.zarr")
    export_dataset(es.open(tmp_path / "av1.zarr"), tmp_path / "av1", format="lerobot")
    odd = odd_pictures()
    odd_store = written(tmp_path / "odd.zarr", {name: case[0] for name, case in odd.items()})
    export_dataset(odd_store, tmp_path / "odd", format="lerobot")
    np.save(tmp_path / "frames.npy", pictures(12))
    write = """
import numpy as np
frames, names = np.load("frames.npy"), ["height", "width", "channels"]
features = {
    "observation.images.video": {"dtype": "video", "shape": (64, 96, 3), "names": names},
    "observation.images.image": {"dtype": "image", "shape": (64, 96, 3), "names": names},
    "observation.depth": {"dtype": "video", "shape": (64, 96, 1), "names": names, "info": {"is_depth_map": True}},
    "observation.tiff": {"dtype": "image", "shape": (64, 96, 1), "names": names, "info": {"is_depth_map": True}},
    "action": {"dtype": "float32", "shape": (2, 3), "names": None},
}
dataset = LeRobotDataset.create("local/theirs", 10, features=features, root="theirs")
for episode in frames[:7], frames[7:]:
    for frame in episode:
        depth = frame[..., :1].astype("uint16") * 20
        values = [frame, frame, depth, depth, frame[0, :2].astype("float32")]
        dataset.add_frame(dict(zip(features, values), task=f"{len(episode)} steps"))
    dataset.save_episode(parallel_encoding=False)
dataset.finalize()
from lerobot.datasets.dataset_tools import delete_episodes
rest = delete_episodes(LeRobotDataset("local/av1", root="av1"), [0, 1], "rest", "local/rest")
assert rest.meta.stats["action"]["mean"].tolist() == [12.5, -12.5], rest.meta.stats
assert rest.meta.stats["observation.images.top"]["mean"].shape == (3, 1, 1)
with open("items.pickle", "wb") as file:
    pickle.dump([read(name) for name in ("ours", "av1", "theirs", "odd")], file)
"""
    run_lerobot(READ + write, tmp_path)
    ours, av1, theirs, odd_items = pd.read_pickle(tmp_path / "items.pickle")
    for _, key, expected in odd.values():
        seen = np.array([item[key] for item in odd_items])
        seen = np.moveaxis(seen, 1, -1) if ".images." in key else seen
        scale = 255 if expected.dtype == np.uint8 and seen.dtype.kind == "f" else 1
        assert np.allclose(seen * scale, expected), key
    assert_lerobot_saw(ours, store, KEYS)
    assert_lerobot_saw(av1, es.open(tmp_path / "av1.zarr"), {CAMERA: CAMERA, "action": "action"})
    import_dataset([tmp_path / "theirs"], tmp_path / "theirs.zarr")
    imported = es.open(tmp_path / "theirs.zarr")
    assert imported.signature.keys() == theirs[0].keys() - {"task"}
    assert_lerobot_saw(theirs, imported, {name: name for name in imported.signature})
