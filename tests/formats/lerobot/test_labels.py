"""Subtasks in the forms that LeRobot has had for them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import episodestore as es
from tests.formats.array_sets import imported
from tests.formats.labelled import SUBTASKS, labelled, segments
from tests.formats.lerobot.sets import DATA, FPS, build, edit_table
from tests.formats.lerobot.stores import round_trip, written

SAY = {"type": "function", "function": {"name": "say", "arguments": {"text": "done"}}}


def row(style, content, step):
    return {"role": "assistant", "content": content, "style": style, "timestamp": step / FPS, "tool_calls": None}


def annotated(root):
    """Write a dataset as LeRobot's annotation pipeline leaves it: its second episode has no language."""
    build(root, lengths=(6, 2), camera=None)
    rows = [row("subtask", "grasp", 3), row("subtask", "reach", 1), row("plan", "1. reach", 0.5)]
    rows.append(row("task_aug", "raise it", 0))
    events = [[]] * 4 + [[{"role": "assistant", "content": None, "style": None, "tool_calls": [SAY]}]] + [[]] * 3
    edit_table(root / DATA, language_persistent=pa.array([rows] * 6 + [[]] * 2), language_events=pa.array(events))
    return root


def active(frame, style):
    """Return the text that holds at a frame, by LeRobot's rule."""
    begun = [r for r in frame["language_persistent"] if r["style"] == style and r["timestamp"] <= frame["timestamp"]]
    return max(begun, key=lambda r: r["timestamp"])["content"] if begun else ""


def frames(tmp_path):
    return pq.read_table(tmp_path / "set" / DATA).to_pylist()


def test_each_frame_has_its_subtask_in_both_forms(path, tmp_path):
    round_trip(labelled(path), tmp_path)
    assert [frame["subtask"] for frame in frames(tmp_path)] == SUBTASKS
    assert [active(frame, "subtask") for frame in frames(tmp_path)] == SUBTASKS


def test_a_recorded_subtask_reaches_recipes_and_comes_back_a_field(path, tmp_path):
    back, _ = round_trip(written(path, {"action": [0.0, 1.0, 2.0], "subtask": ["a", "", "b"]}), tmp_path)
    assert [active(frame, "subtask") for frame in frames(tmp_path)] == ["a", "", "b"]
    assert (back.labels, back[0]["subtask"].tolist()) == ([], ["a", "", "b"])


def test_language_rows_become_labels_and_stay_a_field(tmp_path, path):
    store, _ = imported(annotated(tmp_path / "source"), path)
    assert segments(store) == {"subtask": [[(1, 3, "reach"), (3, 6, "grasp")], []], "plan": [[(1, 6, "1. reach")], []]}
    assert json.loads(store[0]["language_persistent"][5])[0]["content"] == "grasp"
    lean, _ = imported(tmp_path / "source", tmp_path / "lean", exclude=["language_*"])
    assert segments(lean) == segments(store) and "language_persistent" not in lean.signature


def test_imported_language_goes_back_as_it_was_edited(tmp_path, path):
    imported(annotated(tmp_path / "source"), path)
    with es.Writer(path) as writer:
        writer.annotate(0, "subtask", 5, 6, "lift")
        writer.annotate(0, "plan", 0, 6, None)
        writer.trim(0, 2, 6)
    back, _ = round_trip(es.open(path), tmp_path)
    first = frames(tmp_path)[:4]
    assert [active(frame, "subtask") for frame in first] == ["reach", "grasp", "grasp", "lift"]
    assert {(active(frame, "plan"), active(frame, "task_aug")) for frame in first} == {("", "raise it")}
    assert json.loads(first[2]["language_events"][0]["tool_calls"][0]) == SAY
    assert segments(back) == segments(es.open(path))


def test_a_part_can_be_cut_and_exported_again_and_again(tmp_path):
    source = build(tmp_path / "source", lengths=(6,), camera=None)
    for turn in range(2):
        imported(source, tmp_path / f"{turn}.zarr")
        with es.Writer(tmp_path / f"{turn}.zarr") as writer:
            writer.split_episode(0, [4 - turn])
        source = tmp_path / f"set{turn}"
        es.export_dataset(es.open(tmp_path / f"{turn}.zarr"), source, format="lerobot")
    assert pq.read_table(source / DATA)["frame_index"].to_pylist() == [0, 1, 2, 0, 1, 0]


@pytest.mark.parametrize("index_name", ["subtask", None])
def test_numbered_subtasks_become_labels_and_keep_their_numbers(root, path, index_name):
    build(root, lengths=(4, 2), camera=None)
    edit_table(root / DATA, subtask_index=np.array([1, 1, -1, 0, 7, 0]))
    table = pd.DataFrame({"subtask_index": [0, 1]}, index=pd.Index(["grasp", "reach"], name=index_name))
    table.to_parquet(root / "meta/subtasks.parquet")
    store, notes = imported(root, path)
    assert segments(store) == {"subtask": [[(0, 2, "reach"), (3, 4, "grasp")], [(1, 2, "grasp")]]}
    assert store[0]["subtask_index"].tolist() == [1, 1, -1, 0]
    assert "not in meta's subtasks" in notes and "skipped" not in notes


def test_no_label_overrides_a_column_of_its_name(tmp_path, path):
    edit_table(annotated(tmp_path / "source") / DATA, subtask=["own"] * 8, plan=np.arange(8))
    store, _ = imported(tmp_path / "source", path)
    assert (store.labels, store[0]["subtask"].tolist()) == ([], ["own"] * 6)
