"""Damaged and contradictory LeRobot datasets."""

import shutil

import pyarrow.parquet as pq
import pytest

import episodestore as es
from tests.formats.array_sets import imported, rows
from tests.formats.lerobot.sets import (
    EPISODES,
    annotate,
    build,
    edit_info,
    edit_table,
    film,
    write_video,
)


def test_a_wrong_pointer_to_a_data_file_does_no_harm(root, path):
    edit_table(build(root, camera=None) / EPISODES, **{"data/file_index": [1, 7, 0]})
    assert rows(imported(root, path)[0], "index").tolist() == list(range(15))


def cut(file):
    file.write_bytes(file.read_bytes()[:-200])


def blank(file):
    data = file.read_bytes()
    middle = (data.index(b"mdat") + data.index(b"moov")) * 2 // 3
    file.write_bytes(data[:middle] + bytes(500) + data[middle + 500 :])


@pytest.mark.parametrize(
    ("suffix", "harm", "cause"),
    [
        ("parquet", cut, "cannot be read"),
        ("parquet", lambda file: pq.write_table(pq.read_table(file)[:3], file), "5 steps, but .* has 3"),
        ("parquet", lambda file: edit_table(file, action=[[1.0]] * 4 + [[1.0, 2.0]]), "different lengths"),
        ("mp4", cut, "mp4"),
        ("mp4", blank, "damaged"),
        ("mp4", lambda file: write_video(file, [film(0, 3)]), "3 frames for its 5 steps"),
    ],
)
def test_a_bad_episode_is_named_and_can_be_skipped(root, path, suffix, harm, cause):
    harm(next(build(root, "v2.1").rglob(f"episode_000001.{suffix}")))
    with pytest.raises(es.FormatError, match=f"episode_000001.*{cause}"):
        imported(root, path)
    assert [len(episode) for episode in imported(root, path, skip_bad=True)[0]] == [6, 4]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda root: edit_info(root, codebase_version="v4.0"), r"v4\.0.*convert it"),
        (lambda root: edit_info(root, data_path="../{file_index}.parquet"), "outside the dataset"),
        (lambda root: (root / "meta/info.json").write_text("{"), r"info\.json is damaged"),
        (lambda root: cut(root / EPISODES), "is damaged"),
        (lambda root: shutil.rmtree(root / "meta/episodes"), "no meta/episodes"),
    ],
)
def test_bad_metadata_is_refused(root, path, harm, cause):
    harm(build(root, camera=None))
    with pytest.raises(es.FormatError, match=cause):
        imported(root, path)


def test_a_column_that_is_wider_in_a_later_file_is_not_rounded(root, path):
    edit_table(next(build(root, "v2.1", camera=None).rglob("*1.parquet")), action=[[0.1, 0.2]] * 5)
    with pytest.raises(es.FormatError, match=r"episode_000001: .*float32.*float64"):
        imported(root, path)


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda root: annotate(root, ["drop", "lift"], [0]), "task_index contradicts"),
        (lambda root: annotate(root, ["lift"], [7]), "validity: it has a number that is not in meta's tasks"),
        (lambda root: edit_info(root, fps=30), "gives 30 fps, but timestamps give 10"),
        (lambda root: edit_info(root, total_frames=9), "counts 9 steps, but meta lists 4"),
        (lambda root: edit_info(root, features={"action": {"shape": [7]}}), "shape [7], but its rows have [2]"),
        (lambda root: edit_table(next(root.rglob("*.parquet")), episode_index=[5] * 4), "another episode_index"),
    ],
)
def test_parts_that_contradict_each_other_are_reported(root, path, harm, said):
    harm(build(root, "v2.1", lengths=(4,), camera=None))
    assert said in imported(root, path)[1]


def test_a_task_number_with_two_texts_is_refused(root, path):
    with (build(root, "v2.1", camera=None) / "meta/tasks.jsonl").open("a") as file:
        file.write('{"task_index": 1, "task": "throw"}')
    with pytest.raises(es.FormatError, match="task 1 two texts, 'drop' and 'throw'"):
        imported(root, path)
