"""The real LeRobot reads our exports, and we read its recordings."""

import numpy as np
import pandas as pd

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from tests.codecs.pictures import pictures
from tests.formats.labelled import NOTES, SEGMENTS, SUBTASKS, labelled, segments
from tests.formats.lerobot.sets import CAMERA, build, run_lerobot
from tests.formats.lerobot.stores import KEYS, odd_pictures, written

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


def test_lerobot_gives_each_frame_its_subtask_and_we_read_its_annotations(path, tmp_path):
    export_dataset(labelled(path), tmp_path / "ours", format="lerobot")
    build(tmp_path / "theirs", lengths=(6, 2), camera=None)
    annotate = """
from pathlib import Path
from lerobot.annotations.steerable_pipeline.executor import Executor
from lerobot.annotations.steerable_pipeline.reader import iter_episodes
from lerobot.annotations.steerable_pipeline.staging import EpisodeStaging
from lerobot.annotations.steerable_pipeline.writer import LanguageColumnsWriter, speech_atom
root, staging = Path("theirs"), Path("staging")
records = list(iter_episodes(root))
times = records[0].frame_timestamps
said = [("subtask", "reach", 1), ("subtask", "grasp", 3), ("task_aug", "raise it", 0)]
rows = [{"role": "assistant", "style": style, "content": text, "timestamp": times[step]} for style, text, step in said]
EpisodeStaging(staging, 0).write("plan", rows)
EpisodeStaging(staging, 0).write("interjections", [speech_atom(times[4], "done")])
LanguageColumnsWriter().write_all(records, staging, root)
Executor._ensure_annotation_metadata_in_info(root)
"""
    run_lerobot(annotate, tmp_path)
    import_dataset(tmp_path / "theirs", tmp_path / "theirs.zarr")
    assert es.open(tmp_path / "theirs.zarr")[0].segments("subtask") == [(1, 3, "reach"), (3, 6, "grasp")]
    with es.Writer(tmp_path / "theirs.zarr") as writer:
        writer.trim(0, 2, 6)
    export_dataset(es.open(tmp_path / "theirs.zarr"), tmp_path / "back", format="lerobot")
    look = """
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.language_render import active_at
def with_active(items):
    for item in items:
        row = active_at(float(item["timestamp"]), persistent=item["language_persistent"], style="subtask")
        item["active"] = row["content"] if row else ""
    return items
delete_episodes(LeRobotDataset("local/ours", root="ours"), [0], "rest", "local/rest")
with open("items.pickle", "wb") as file:
    pickle.dump([with_active(read(name)) for name in ("ours", "back")], file)
"""
    run_lerobot(READ + look, tmp_path)
    ours, back = pd.read_pickle(tmp_path / "items.pickle")
    assert [item["active"] for item in ours] == [item["subtask"] for item in ours] == SUBTASKS
    assert [item["note"] for item in ours] == NOTES
    assert [item["hand.left"] for item in ours] == [""] * 7 + ["open"] * 6 + [""] * 5
    assert [item["active"] for item in back] == ["reach", "grasp", "grasp", "grasp", "", ""]
    assert back[2]["language_events"][0]["tool_calls"][0]["function"]["arguments"] == {"text": "done"}
    import_dataset(tmp_path / "rest", tmp_path / "rest.zarr")
    assert segments(es.open(tmp_path / "rest.zarr")) == {name: found[1:] for name, found in SEGMENTS.items()}
