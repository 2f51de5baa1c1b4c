"""ALOHA's files, with each way of keeping its cameras."""

import io

import h5py
import numpy as np
import pytest
from PIL import Image

from tests.formats.array_sets import (
    answers,
    encoded,
    imported,
    write_hdf5,
)


def aloha(folder, layout):
    """Write two episodes whose frames are JPEG files in one of the layouts that recorders use."""
    files = [encoded(np.full((16, 24, 3), (200, 40 * i, 0), np.uint8)) for i in range(3)]
    for index in (10, 2):
        arrays = {"action": np.full((3, 14), index), "observations/qpos": np.ones((3, 14))}
        source = write_hdf5(
            folder / f"episode_{index}.hdf5", arrays | {"compress_len": np.ones((1, 3))}, {"/": {"sim": False}}
        )
        with h5py.File(source, "r+") as file:
            padded = np.array(files, "S900")
            if layout == "vlen":
                top = file.create_dataset("observations/images/top", (3,), h5py.vlen_dtype(np.uint8))
                for i, data in enumerate(files):
                    top[i] = np.frombuffer(data, np.uint8)
            else:
                file["observations/images/top"] = padded if layout == "text" else padded.view("u1").reshape(3, -1)
    return np.stack([Image.open(io.BytesIO(data)) for data in files])


@pytest.mark.parametrize("layout", ["padded", "vlen", "text"])
def test_the_colour_order_of_alohas_jpegs_is_asked_about(tmp_path, path, layout):
    pixels = aloha(tmp_path / "aloha", layout)
    stores = answers(tmp_path / "aloha", path, "may have red and blue swapped")
    store = stores["colors=rgb"]
    assert [episode["action"][0, 0] for episode in store] == [2, 10]
    assert (store.signature["obs/images/top"].codec, dict(store[0].attrs)) == ("jpeg", {"sim": False})
    assert np.abs(store[0]["obs/images/top"] - pixels.astype(int)).max() <= 2
    assert np.array_equal(stores["colors=opencv"][0]["obs/images/top"], pixels[..., ::-1])


def test_aloha_jpegs_can_be_decoded_in_either_order(tmp_path):
    pixels = aloha(tmp_path / "aloha", "padded")
    plain, _ = imported(tmp_path / "aloha", tmp_path / "a", codecs={"obs/images": "raw"}, settings={"colors": "rgb"})
    swapped, _ = imported(tmp_path / "aloha", tmp_path / "b", settings={"colors": "opencv"})
    assert np.array_equal(plain[1]["obs/images/top"], pixels)
    assert np.array_equal(swapped[1]["obs/images/top"], pixels[..., ::-1])


def test_an_aloha_file_gives_its_rate(tmp_path, path):
    arrays = {"action": np.ones((3, 14)), "observations/qpos": np.ones((3, 14))}
    assert imported(write_hdf5(tmp_path / "e.h5", arrays, {"/": {"frame_rate": 50}}), path)[0].attrs["fps"] == 50
