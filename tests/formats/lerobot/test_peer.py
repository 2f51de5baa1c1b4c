"""The real LeRobot reads our exports, and we read its recordings."""

import numpy as np
import pandas as pd

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from tests.codecs.pictures import pictures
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
