"""Stores to export to LeRobot, and ways to look at what comes out."""

import json

import numpy as np

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from tests.codecs.pictures import pictures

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


def round_trip(store, tmp_path, **options):
    """Return the store that the export imports as, and the export's notes as one text."""
    notes = export_dataset(store, tmp_path / "set", format="lerobot", **options).notes
    import_dataset([tmp_path / "set"], tmp_path / "back.zarr")
    return es.open(tmp_path / "back.zarr"), str(notes)


def written(path, steps, signature=None, attrs=RATE, **labels):
    with es.Writer(path, signature, attrs=attrs) as writer:
        writer.add_episode(steps, **labels)
    return es.open(path)


def meta(tmp_path, file):
    return json.loads((tmp_path / "set/meta" / file).read_text())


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
