"""The MCAP export, read with the mcap library, as a plain bag, and by importing it again."""

import json
from collections import defaultdict

import mcap.reader
import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import episodestore as es
from tests.formats.array_sets import imported, notes
from tests.formats.reading import encoded
from tests.rigs.rig import MS, SIGNATURE, read, take

PICTURE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), "uint8")


def opened(path):
    """Return (time, message) by topic, decoded by the file's own schemas alone, and the metadata by name."""
    types = get_typestore(Stores.EMPTY)
    found = defaultdict(list)
    with path.open("rb") as file:
        reader = mcap.reader.make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2"
        for schema in reader.get_summary().schemas.values():
            assert schema.encoding == "ros2msg"
            types.register(get_types_from_msg(schema.data.decode(), schema.name))
        for schema, channel, record in reader.iter_messages():
            found[channel.topic].append((record.log_time, types.deserialize_cdr(record.data, schema.name)))
        metadata = {one.name: {k: json.loads(v) for k, v in one.metadata.items()} for one in reader.iter_metadata()}
    return found, metadata


def test_a_viewer_finds_every_value_at_its_time(tmp_path, path):
    fields = {
        "action": es.Field((2,), "float32", names=["x", "y"], optional="entries"),
        "obs.cam": es.Field((16, 16, 3), "uint8", codec="jpeg", optional=True),
        "obs/depth": es.Field((16, 16), "uint16", kind="depth"),
        "obs/force": es.Field((), "float64", stream=True),
    }
    jpeg = encoded(PICTURE, "JPEG")
    depth = PICTURE[..., 0].astype("uint16") * 200
    steps = {"action": [np.ma.MaskedArray([1, 2], [0, 1]), None], "obs.cam": [None, jpeg], "obs/depth": [depth] * 2}
    with es.Writer(path, fields) as writer:
        streams = {"obs/force": ([5, 10, 10, 35], [1, 2, 3, 4])}
        writer.add_episode(steps, times_ns=[10, 30], streams=streams, task="wipe", attrs={"day": 2}, truncated=True)
    es.export_dataset(es.open(path), tmp_path / "out.mcap", format="mcap")
    found, metadata = opened(tmp_path / "out.mcap")
    assert [(time, *message.data) for time, message in found["/obs/force"]] == [(5, 1), (10, 2), (10, 3), (35, 4)]
    assert [(time, file.format, file.data.tobytes()) for time, file in found["/obs/cam"]] == [(30, "jpeg", jpeg)]
    _, image = found["/obs/depth"][1]
    assert (image.encoding, image.header.stamp.nanosec, image.data.tobytes()) == ("16UC1", 30, depth.tobytes())
    np.testing.assert_array_equal([message.data for _, message in found["/action"]], [[1, np.nan]])
    assert metadata["episodestore"]["fields"]["action"]["names"] == ["x", "y"]
    assert [metadata["episode/0"][key] for key in ("task", "ending", "attrs")] == ["wipe", "truncated", {"day": 2}]
    as_bag, _ = imported(tmp_path / "out.mcap", tmp_path / "bag", format="ros")
    assert as_bag[0].readings("obs/obs/force")[1].ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("dest", ["out.mcap", "folder"])
def test_an_import_gives_a_rigs_episodes_back(tmp_path, path, dest):
    luck = np.random.default_rng(2)
    with es.Writer(path, SIGNATURE) as writer:
        for _ in range(5):
            given = take(SIGNATURE, luck)
            writer.add_episode(**given | {"times_ns": given["times_ns"] - 150 * MS})
        writer.trim(0, 1, len(es.open(path)[0]))
    store = es.open(path)
    assert "to later times" in notes(es.export_dataset(store, tmp_path / dest, format="mcap"))
    assert read(imported(tmp_path / dest, tmp_path / "again")[0]) == read(store)
    assert es.import_dataset(tmp_path / dest, tmp_path / "again").existing == 5


def test_every_dtype_and_layout_comes_back(tmp_path, path):
    dtypes = ["bool", "int8", "uint64", "float16", "float32", "complex64"]
    steps = {f"{dtype}_{n}": PICTURE[(slice(2), *[0] * n)].astype(dtype) for dtype in dtypes for n in (0, 1, 2)}
    steps |= {"image_first": [PICTURE.T] * 2, "segmentation": [PICTURE[..., 0].astype("int64")] * 2}
    steps |= {"words": [["a", "ü"], ["", "b"]], "nothing": np.zeros((2, 0)), "a.b": [1, 2], "a/b": [3, 4]}
    with es.Writer(path) as writer:
        writer.add_episode(steps, values={"goal_image": PICTURE})
    store = es.open(path)
    es.export_dataset(store, tmp_path / "out.mcap", format="mcap", fps=10)
    again, _ = imported(tmp_path / "out.mcap", tmp_path / "again")
    assert again.signature == store.signature and again[0].times_ns is None and again.attrs == {"fps": 10}
    for name in store.signature:
        np.testing.assert_array_equal(again[0][name], store[0][name])


def test_episodes_are_shifted_only_if_they_overlap_in_a_file(tmp_path, path):
    with es.Writer(path) as writer:
        for times in ([500, 600], [100, 200], None):
            writer.add_episode({"action": [1, 2]}, times_ns=times)
    store = es.open(path)
    with pytest.raises(ValueError, match="episode 2 has neither times nor a rate; pass --fps"):
        es.export_dataset(store, tmp_path / "all.mcap", format="mcap")
    assert not es.export_dataset(store[:2], tmp_path / "apart.mcap", format="mcap").notes
    assert [time for time, _ in opened(tmp_path / "apart.mcap")[0]["/action"]] == [100, 200, 500, 600]
    with es.Writer(path) as writer:
        writer.relabel([2], attrs={"fps": 10})
    assert "2 episodes to later" in notes(es.export_dataset(es.open(path), tmp_path / "all.mcap", format="mcap"))
    found, metadata = opened(tmp_path / "all.mcap")
    assert [time for time, _ in found["/action"]] == [500, 600, 700, 800, 900, 900 + 100 * MS]
    assert [metadata[f"episode/{id_}"]["shift_ns"] for id_ in range(3)] == [0, 600, 900]
    (tmp_path / "cut.mcap").write_bytes((tmp_path / "all.mcap").read_bytes()[:-40])
    with pytest.raises(es.FormatError, match="cut short"):
        imported(tmp_path / "cut.mcap", tmp_path / "again")
