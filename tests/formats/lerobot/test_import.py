"""Importing LeRobot's columns, tasks and attrs, and the published sets."""

import itertools
import json

import av
import numpy as np
import pyarrow as pa
import pytest

import episodestore as es
from tests.codecs.pictures import decode_file, image_file
from tests.formats.array_sets import imported, rows
from tests.formats.lerobot.sets import (
    ANNOTATION,
    CAMERA,
    DATA,
    EPISODES,
    VIDEO,
    annotate,
    build,
    edit_info,
    edit_table,
    film,
    write_video,
)


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_columns_tasks_names_and_splits_are_kept(root, path, version):
    store, notes = imported(build(root, version, camera=None), path)
    assert rows(store, "action").tolist() == [[n, -n] for n in range(15)]
    assert [(len(e), e.task, e.attrs["split"]) for e in store] == [
        (6, "lift", "train"),
        (5, "drop", "train"),
        (4, "lift", "val"),
    ]
    assert store.signature["action"] == es.Field((2,), "float32", names=["pan", "tilt"])
    assert (store.attrs["fps"], store.attrs["robot"]) == (10, "arm")
    assert not any(e.terminated or e.truncated or e.final for e in store)
    assert "skipped" not in notes


def test_every_kind_of_column_keeps_its_values(root, path):
    build(root, lengths=(2,), camera=None)
    (root / "side.png").write_bytes(image_file(film(0, 1)[0], "png"))
    depth = np.array([[0.25, 1e-3]], np.float32)
    edit_table(
        root / DATA,
        grid=pa.array([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], pa.list_(pa.list_(pa.int16()))),
        stamp=[2**62 + 1, 0],
        force=[None, 1.5],
        subtask=["größer", None],
        events=[[{"role": "user"}], []],
        depth=[{"bytes": image_file(depth, "tiff"), "path": None}] * 2,
        side=pa.array([{"path": "side.png"}] * 2, pa.struct({"bytes": pa.binary(), "path": pa.string()})),
    )
    (episode,), notes = imported(root, path)
    assert (episode["grid"].dtype, episode["grid"].tolist()) == (np.int16, [[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
    assert episode["stamp"].tolist() == [2**62 + 1, 0]
    assert np.array_equal(episode["force"], [np.nan, 1.5], equal_nan=True)
    assert episode["subtask"].tolist() == ["größer", ""]
    assert list(map(json.loads, episode["events"])) == [[{"role": "user"}], []]
    assert np.array_equal(episode["depth"][1, ..., 0], depth)
    assert np.array_equal(episode["side"][1], film(0, 1)[0])
    assert "kept as JSON" in notes


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ({"arm": ["a"], "hand": ["b"]}, ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        ([["a", "b"]], ("a", "b")),
        (["state"], None),
    ],
)
def test_dimension_names_come_in_several_forms(root, path, names, kept):
    edit_info(build(root, camera=None), features={"action": {"dtype": "float32", "shape": [2], "names": names}})
    assert imported(root, path)[0].signature["action"].names == kept


def test_the_last_rows_flags_give_the_ending(root, path):
    build(root, lengths=(2, 2, 2), per_file=3, camera=None)
    flags = {"next.done": [0, 1, 0, 1, 1, 0], "next.truncated": [0, 0, 0, 1, 0, 0]}
    edit_table(root / DATA, **{name: np.array(values, bool) for name, values in flags.items()})
    assert [(e.terminated, e.truncated) for e in imported(root, path)[0]] == [(1, 0), (0, 1), (0, 0)]


def test_tasks_that_change_within_an_episode_and_its_metadata_are_kept(root, path):
    build(root, lengths=(3, 1), camera=None)
    edit_table(root / DATA, task_index=[1, 1, 0, 1])
    edit_table(root / EPISODES, tasks=[["lift", "drop"], ["drop"]], success=[True, None])
    (first, second), _ = imported(root, path)
    assert (first.task, first["task"].tolist()) == ("drop", ["drop", "drop", "lift"])
    assert first.attrs == {"split": "train", "success": True, "tasks": {"0": "lift", "1": "drop"}}
    assert second.attrs == {"split": "train"}


def test_a_dataset_that_grew_adds_only_its_new_episodes(root, path):
    imported(build(root, lengths=(6, 5, 4)), path)
    store, _ = imported(build(root, lengths=(6, 5, 4, 3)), path)
    assert [len(episode) for episode in store] == [6, 5, 4, 3]
    write_video(root / VIDEO, [film(8, 6), film(9, 5)])
    assert len(imported(root, path)[0]) == 6


def test_the_real_v3_set_matches_its_source(shared, path):
    root, camera = shared / "data/lerobot/v30_so101_wrist", "observation.images.wrist"
    store, notes = imported(root, path)
    assert [len(episode) for episode in store] == [383, 386, 379, 382, 90, 162]
    assert (list(store.tasks), store.signature["action"].names[5]) == (["pick and place"], "j5")
    assert "converted" not in notes
    with av.open(str(next(root.rglob("*.mp4")))) as container:
        container.seek(51 * av.time_base)  # The last two episodes start at frame 1530.
        frames = container.decode(video=0)
        for ours, frame in zip(itertools.chain(store[4][camera], store[5][camera]), frames, strict=True):
            assert np.array_equal(ours, frame.to_ndarray(format="rgb24"))


def test_the_real_v2_set_matches_its_source(shared, path):
    root = shared / "data/lerobot/v20_gr00t_picknplace"
    store, notes = imported(root, path)
    assert [len(episode) for episode in store] == [416, 470, 470, 412, 328]
    assert store[4].task == "pick the cupcake from the counter and place it in the plate"
    assert all(episode.terminated for episode in store)
    assert "egoview: meta/info.json declares it" in notes
    assert np.array_equal(store[4]["observation.images.ego_view"], decode_file(next(root.rglob("*4.mp4"))))
    assert store.attrs["modality"]["state"]["neck"] == {"start": 19, "end": 22}
    assert "warning" not in notes


def test_missing_text_is_reported(root, path):
    build(root, "v2.1", lengths=(2,), camera="png")
    edit_table(next(root.rglob("*.parquet")), remark=["slip", None])
    store, notes = imported(root, path)
    assert store[0]["remark"].tolist() == ["slip", ""] and "remark: missing values" in notes


@pytest.mark.parametrize("camera", ["h264", "png"])
@pytest.mark.parametrize("left_out", [CAMERA, "action"])
def test_choosing_other_fields_never_adds_an_episode_again(root, path, camera, left_out):
    imported(build(root, camera=camera), path)
    with es.Writer(path) as writer:
        writer.drop_field(left_out)
    assert len(imported(root, path, exclude=[left_out])[0]) == 3
    imported(root, other := path.with_name("other"), exclude=[left_out])
    assert es.import_dataset(root, other).existing == 3


def test_each_annotation_leads_to_its_own_text_when_two_sets_share_a_store(tmp_path, path):
    first = annotate(build(tmp_path / "a", "v2.0", camera=None), ["lift", "drop", "valid", "slipped"], [2, 3, 0])
    second = annotate(build(tmp_path / "b", "v2.0", (3, 2), None), ["lift", "drop", "blurred", "valid"], [2, 3])
    store, _ = imported([first, second], path)
    texts = [episode.attrs["tasks"][str(episode[ANNOTATION][0])] for episode in store]
    assert texts == ["valid", "slipped", "lift", "blurred", "valid"]


def test_transitions_find_the_reward(root, path):
    build(root, lengths=(3,), camera=None)
    columns = {"observation.state": [0.0, 1.0, 2.0], "next.reward": [0.0, 0.5, 1.0], "next.done": [False, False, True]}
    edit_table(root / DATA, **columns)
    assert es.Transitions(imported(root, path)[0], gamma=1.0)[np.arange(3)]["reward"].tolist() == [0, 0.5, 1]


def test_another_rate_is_never_only_a_label(root, path):
    with pytest.raises(es.EpisodeStoreError, match="10 fps"):
        imported(build(root, camera=None), path, fps=30)
