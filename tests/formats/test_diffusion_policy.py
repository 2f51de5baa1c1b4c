"""Diffusion Policy and UMI replay buffers."""

import json
import shutil

import numpy as np
import pytest
import zarr

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from tests.formats.array_sets import endings, imported, lengths, replay_zarr, rows

STEPS = np.arange(24, dtype=np.float32).reshape(12, 2)


@pytest.fixture
def source(tmp_path):
    return replay_zarr(tmp_path / "in/replay.zarr", {"action": STEPS, "state": -STEPS}, [3, 8, 12])


@pytest.mark.parametrize("root", ["in", "in/replay.zarr"])
def test_a_zip_gives_the_same_episodes_as_its_folder(tmp_path, source, path, root):
    store, _ = imported(shutil.make_archive(tmp_path / "replay.zarr", "zip", tmp_path / root), path)
    assert (lengths(store), endings(store)) == ([3, 5, 4], [None] * 3)
    assert np.array_equal(rows(store, "obs/state"), -STEPS)
    assert import_dataset(source, path).existing == 3


def test_a_buffer_that_grew_adds_only_its_new_episodes(tmp_path, source, path):
    import_dataset(replay_zarr(tmp_path / "old.zarr", {"action": STEPS[:8], "state": -STEPS[:8]}, [3, 8]), path)
    report = import_dataset(source, path)
    assert (report.existing, report.episodes) == (2, 1)


def test_a_missing_chunk_is_not_read_as_zeros(source, path):
    chunk = source / "data/state/1.0"
    kept = chunk.read_bytes()
    chunk.unlink()
    with pytest.raises(es.FormatError, match=r"episode_1: the chunk data/state/1\.0 is missing"):
        import_dataset(source, path)
    assert import_dataset(source, path, skip_bad=True).episodes == 1
    chunk.write_bytes(kept)
    assert import_dataset(source, path).episodes == 1
    assert lengths(es.open(path)) == [3, 4, 5]


def test_chunks_that_zarr_3_leaves_out_are_reported(tmp_path, path):
    root = zarr.open_group(tmp_path / "new.zarr", mode="w")
    root.create_array("data/obs", data=np.ones((4, 2)))
    root.create_array("data/reward", data=np.zeros(4))
    root.create_array("meta/episode_ends", data=np.array([3]))
    store, notes = imported(tmp_path / "new.zarr", path)
    assert (lengths(store), rows(store, "reward").any()) == ([3, 1], False)
    assert "lacks chunks" in notes and "after the last listed episode" in notes


def test_umi_jpeg_xl_frames_are_decoded(tmp_path, path):
    imagecodecs = pytest.importorskip("imagecodecs")
    frames = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    source = replay_zarr(tmp_path / "umi.zarr", {"camera0_rgb": frames, "robot0_eef_pos": STEPS[:3]}, [3], chunk=1)
    folder = source / "data/camera0_rgb"
    unset = ("effort", "distance", "lossless", "decodingspeed", "photometric", "planar", "usecontainer")
    codec = {"id": "imagecodecs_jpegxl", "level": 99, "numthreads": 1, "index": None} | dict.fromkeys(unset)
    (folder / ".zarray").write_text(json.dumps(json.loads((folder / ".zarray").read_text()) | {"compressor": codec}))
    for i, frame in enumerate(frames):
        (folder / f"{i}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(frame, lossless=True))
    store, _ = imported(shutil.make_archive(source, "zip", source), path)
    assert np.array_equal(store[0]["obs/camera0_rgb"], frames)


def test_an_episode_past_the_end_of_the_arrays_is_named(tmp_path, path):
    report = import_dataset(replay_zarr(tmp_path / "a.zarr", {"action": STEPS}, [8, 15]), path, skip_bad=True)
    assert (report.steps, [failure.episode for failure in report.failed]) == (8, ["episode_1"])


def test_zarr_3_attrs_are_kept_and_other_groups_reported(tmp_path, path):
    root = zarr.open_group(tmp_path / "in.zarr", mode="w", attributes={"fps": 10})
    for name, values in {"data/action": STEPS + 1, "meta/episode_ends": np.array([12]), "labels/good": STEPS}.items():
        root.create_array(name, data=values)
    root["data/action"].attrs["unit"] = "m"
    store, notes = imported(tmp_path / "in.zarr", path)
    assert dict(store.attrs) == {"fps": 10, "data/action/unit": "m"}
    assert notes == "skipped: 'labels': it lies outside data and meta"
