"""An export to LeRobot changes no value."""

import json

import numpy as np
import pandas as pd
import pytest

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from episodestore.formats.lerobot.exporting import files
from tests.codecs.pictures import decode_file, packets, pictures
from tests.formats.lerobot.sets import ANNOTATION, CAMERA, annotate, build
from tests.formats.lerobot.stores import KEYS, RATE, SIGNATURE, meta, odd_pictures, round_trip, written


@pytest.mark.parametrize("small_files", [False, True])
def test_a_round_trip_changes_no_value(store, tmp_path, small_files, monkeypatch):
    if small_files:
        monkeypatch.setattr(files, "DATA_FILE_MB", 0)
        monkeypatch.setattr(files, "EPISODES_PER_FILE", 2)
        monkeypatch.setattr("episodestore.formats.exporting.target._BLOCK_BYTES", 3000)
        for name, value in {"VIDEO_FILE_MB": 0, "FILES_PER_CHUNK": 2}.items():
            monkeypatch.setattr(files, name, value)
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
