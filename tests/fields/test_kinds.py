import json

import numpy as np
import pytest

import episodestore as es
from tests.cli.running import report


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "kind"),
    [
        ("obs/front", (48, 64, 3), "uint8", "image"),
        ("obs/front", (3, 32, 32), "uint8", "image"),
        ("obs/front", (3, 32, 32), "float32", "image"),
        ("obs", (84, 84), "uint8", "image"),
        ("obs/front", (48, 64), "uint16", "depth"),
        ("obs/Depth", (48, 64), "float32", "depth"),
        ("obs/front_seg", (48, 64, 1), "uint8", "labels"),
        ("obs/segmentation", (48, 64, 3), "uint8", "labels"),
        ("obs/mask", (48, 64), "bool", "labels"),
        ("obs/tactile", (16, 16), "uint8", "numbers"),
        ("obs/action_mask", (4, 5), "bool", "numbers"),
        ("obs/points", (1024, 3), "float32", "numbers"),
        ("action", (7,), "float32", "numbers"),
        ("note", (), "str", None),
    ],
)
def test_a_kind_is_inferred_and_needs_nothing_new_of_a_reader(path, name, shape, dtype, kind):
    es.Writer(path, {name: es.Field(shape, dtype)})
    assert es.open(path).signature[name].kind == kind
    commit = json.loads((path / "_store/commit.json").read_text())
    assert "kind" not in commit["signature"][name]
    assert commit["requires"] == []


def test_a_declared_kind_is_stored_and_outlives_writers_renames_and_merges(path, tmp_path):
    es.Writer(path, {"obs": es.Field((8, 8, 1), "uint8", kind="labels")})
    writer = es.Writer(path, {"obs": es.Field((8, 8, 1), "uint8")})
    writer.add_episode({"obs": np.ones((2, 8, 8, 1))})
    writer.rename_field("obs", "obs/camera")
    es.merge(path, tmp_path / "copy", codecs={"obs/camera": "png"})
    assert es.open(tmp_path / "copy").signature["obs/camera"].kind == "labels"
    assert json.loads((path / "_store/commit.json").read_text())["signature"]["obs/camera"]["kind"] == "labels"
    with pytest.raises(es.SignatureError, match="jpeg would change the labels"):
        es.merge(path, tmp_path / "lossy", codecs={"obs/camera": "jpeg"})
    with pytest.raises(es.SignatureError, match="stored as labels, got depth"):
        es.Writer(path, {"obs/camera": es.Field((8, 8, 1), "uint8", kind="depth")})


def test_an_edit_changes_the_kind_and_so_the_statistics(path):
    frames = np.random.default_rng(0).integers(256, size=(5, 3, 32, 32), dtype="uint8")
    es.Writer(path).add_episode({"obs": frames})
    stats = es.open(path).stats("obs")
    assert stats.mean.shape == stats.quantile(0.5).shape == (3, 1, 1)
    assert np.allclose(stats.std, frames.std(axis=(0, 2, 3), keepdims=True)[0])
    report("field", "set-kind", path, "obs", "numbers")
    assert np.allclose(es.open(path).stats("obs").mean, frames.mean(axis=0))
    es.Writer(path).set_kind("obs", "image")
    assert es.open(path).stats("obs").mean.shape == (3, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (7,), "dtype": "uint8", "kind": "image"}, "a picture is"),
        ({"shape": (8, 8), "dtype": "float32", "kind": "labels"}, "whole numbers"),
        ({"shape": (8, 8), "dtype": "uint8", "kind": "depth", "codec": "video"}, "would change the depth"),
        ({"shape": (8, 8), "dtype": "uint8", "kind": "photo"}, "one of image, depth, labels, numbers"),
        ({"shape": (), "dtype": "str", "kind": "labels"}, "text has no kind"),
    ],
)
def test_a_kind_that_does_not_fit_is_refused(options, message):
    with pytest.raises(es.SignatureError, match=message):
        es.Field(**options)
