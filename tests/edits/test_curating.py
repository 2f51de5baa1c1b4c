"""Updating a field, splitting, labelling, and the store's attrs."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.durability.stores import check_with_zarr, contents, episode, payload_files, tree


def test_updating_a_field_writes_that_field_alone_and_only_the_chosen_episodes_change(path, writer):
    before = contents(path)
    notes = {name: data for name, data in tree(path).items() if name.startswith("steps/note")}
    files = payload_files(path)
    writer.update_field("obs", lambda found: -found.with_final("obs"), ids=[2])
    before[2]["fields"]["obs"] = (-np.array(before[2]["fields"]["obs"])).tolist()
    before[2]["final"]["obs"] = [-206, -206]
    assert contents(path) == before and tree(path).items() >= notes.items()
    assert len(payload_files(path) - files) == len(list(path.glob("steps/obs/c.*")))
    check_with_zarr(path)


def test_a_field_that_is_renamed_only_in_case_gets_its_new_folder(path, writer):
    writer.rename_field("note", "NOTE")
    assert sorted(folder.name for folder in path.glob("steps/*/")) == ["NOTE", "obs"]
    check_with_zarr(path)


def test_a_ragged_fields_whole_blocks_keep_their_lengths(path):
    writer = es.Writer(path, {"plan": es.Field((3,), "int16", ragged=True)})
    writer.add_episode({"plan": [[1], [2, 3], []]})
    writer.update_field("plan", lambda found: found["plan"] + 1)
    found = es.open(path)[0]
    assert found["plan"].tolist() == [[2, 0, 0], [3, 4, 0], [0, 0, 0]] and found["mask/plan"].sum() == 3


def test_readers_and_their_pickles_follow_arrays_that_edits_move(path, writer):
    before = contents(path)
    unread = [es.open(path) for _ in range(3)]
    pickled = pickle.dumps(unread[0])
    edits = [lambda: writer.update_field("note", lambda found: ["x"] * len(found)), writer.undo]
    for store, edit in zip(unread, [*edits, lambda: writer.rename_field("note", "obs2")]):
        edit()
        assert contents(store) == contents(pickle.loads(pickled)) == before


def test_a_split_loses_no_step_and_each_part_ends_on_the_next_ones_first_observation(path, writer):
    whole = writer.add_episode(**episode(7, 9, terminated=True))
    before = contents(path)[-1]
    assert writer.split_episode(whole, [2, 5]) == [4, 5, 6]
    parts = contents(path)[-3:]
    for name, values in before["fields"].items():
        assert [part["fields"][name] for part in parts] == [values[:2], values[2:5], values[5:]]
    assert [part["final"]["obs"] for part in parts] == [[703, 703], [706, 706], [710, 710]]
    assert [part["ending"] for part in parts] == ["none", "none", "terminated"]


def test_a_later_label_wins_and_none_removes_and_no_step_is_written(path, writer):
    files = payload_files(path)
    with writer.episode() as recording:
        recording.add({"obs": [1, 2], "note": "a"})
        es.Writer(path).annotate(3, "subtask", 0, 5, "reach")
        writer.annotate(3, "subtask", 2, 6, "grasp")
        writer.annotate(3, "subtask", 3, 4, None)
        assert payload_files(path) == files and list(writer.signature) == ["obs", "note"]
    found = es.open(path)[3]
    assert found.segments("subtask") == [(0, 2, "reach"), (2, 3, "grasp"), (4, 6, "grasp")]
    assert found["subtask"].tolist() == ["reach", "reach", "grasp", "", "grasp", "grasp"]


def test_a_label_overrides_a_text_field_and_follows_its_steps_through_trims_splits_and_merges(path, writer):
    writer.annotate(3, "note", 2, 5, "grasp")
    writer.trim(3, 1)
    writer.split_episode(3, 2)
    es.merge(path, path.with_name("merged"))
    notes = [found["note"].tolist() for found in es.open(path.with_name("merged"))]
    assert notes[-2:] == [["é302", "grasp"], ["grasp", "grasp", "é306"]]


def test_the_stores_attrs_are_updated_removed_and_taken_back(path, writer):
    writer.set_attrs({"fps": 30, "lab": "B"})
    writer.set_attrs({"lab": None})
    assert es.open(path).attrs == {"fps": 30}
    writer.undo()
    writer.undo()
    assert es.open(path).attrs == {"fps": 10}


@pytest.mark.parametrize("start", [1, 2, 3])
def test_a_video_keeps_its_pixels_through_a_trim_a_split_an_update_and_their_undos(path, start):
    pytest.importorskip("av")
    frames = np.random.default_rng(0).integers(0, 255, (12, 16, 16, 3), np.uint8)
    writer = es.Writer(path, {"cam": es.Field((16, 16, 3), "uint8", codec="video", observation=True)}, shard_steps=4)
    writer.extend([{"steps": {"cam": frames[:11]}, "final": frames[11]}] * 2)
    shown = es.open(path)[1].with_final("cam")
    writer.trim(1, start)
    writer.split_episode(1, [3, 6])
    writer.update_field("cam", lambda found: 0 * found.with_final("cam"), ids=[0])
    writer.compact()
    for found, (first, stop) in zip(list(es.open(path))[1:], [(0, 4), (3, 7), (6, None)], strict=True):
        assert np.array_equal(found.with_final("cam"), shown[start:][first:stop])
    for version in reversed(es.history(path)[-3:-1]):
        writer.undo(version.version)
    writer.compact(keep_days=0)
    store = es.open(path)
    assert np.array_equal(store[1].with_final("cam"), shown) and store[0]["cam"].max() < 9 and es.verify(path) == []
