"""Labels, cuts and old versions go through every export, and come back on import."""

import h5py
import numpy as np
import pytest
import zarr

import episodestore as es
from episodestore.formats import TARGETS
from tests.formats.array_sets import endings, imported, lengths, rows
from tests.formats.labelled import NOTES, SEGMENTS, SUBTASKS, labelled, segments

#: Names that mean something else to a format, or to its reader.
AWKWARD = ["actions", "dones", "done", "episode_id", "states", "rewards", "task", "fps", "index", "observation.x"]


@pytest.fixture
def store(path):
    return labelled(path)


def round_trip(store, tmp_path, format, **options):
    es.export_dataset(store, tmp_path / "out-v0", format=format)
    return imported(tmp_path / "out-v0", tmp_path / "again", **options)[0]


@pytest.mark.parametrize("format", TARGETS)
def test_a_round_trip_keeps_every_segment_and_ending(store, tmp_path, format):
    again = round_trip(store, tmp_path, format)
    assert segments(again) == segments(store) == SEGMENTS
    assert rows(again, "infos/note" if format in ("minari", "d4rl") else "note").tolist() == NOTES
    assert not [name for name in again.signature if "subtask" in name or "hand" in name or "language" in name]
    assert "episodestore_label" not in str([again.attrs, *(episode.attrs for episode in again)])
    first_part = "truncated" if format in ("minari", "d4rl") else None
    last = None if format == "diffusion-policy" else "terminated"
    assert (lengths(again), endings(again)) == ([6, 7, 5], [first_part, last, last])
    if format in ("minari", "d4rl", "robomimic"):
        assert next(iter(again[0].final.values())).tolist() == store[1]["obs/state"][0].tolist()


def test_a_trainer_finds_a_text_for_each_step(store, tmp_path):
    for format in ("d4rl", "robomimic", "minari", "diffusion-policy"):
        es.export_dataset(store, tmp_path / format, format=format)
    with h5py.File(tmp_path / "d4rl") as file:
        assert file["infos/subtask"].asstr()[:].tolist() == SUBTASKS
    with h5py.File(tmp_path / "robomimic") as file:
        assert file["data/demo_1/subtask"].asstr()[:].tolist() == SUBTASKS[6:13]
    with h5py.File(tmp_path / "minari/data/main_data.hdf5") as file:
        assert file["episode_1/infos/subtask"].asstr()[:].tolist() == SUBTASKS[6:13]
    assert zarr.open_group(tmp_path / "diffusion-policy", mode="r")["data/subtask"][:].tolist() == SUBTASKS


@pytest.mark.parametrize("format", TARGETS)
def test_a_label_takes_the_place_of_nothing_else(store, tmp_path, path, format):
    with es.Writer(path) as writer:
        for name in AWKWARD:
            writer.annotate(1, name, 1, 3, name)
    # An import makes fields of these, and labels cannot override numbers.
    lost = {"lerobot": "index", "robomimic": "dones"}.get(format)
    again = round_trip(es.open(path), tmp_path, format)
    assert segments(again) == {name: found for name, found in segments(es.open(path)).items() if name != lost}
    assert (lengths(again), {episode.task for episode in again}) == ([6, 7, 5], {"" if format == "d4rl" else "pour"})


@pytest.mark.parametrize("format", ["lerobot", "robomimic"])
def test_options_choose_and_rename_labels(store, tmp_path, format):
    again = round_trip(store, tmp_path, format, exclude=["hand"], rename={"subtask": "phase"})
    assert segments(again) == {"phase": SEGMENTS["subtask"]}


@pytest.mark.parametrize("format", TARGETS)
def test_a_tagged_view_is_exported_as_it_was(store, tmp_path, path, format):
    with es.Writer(path) as writer:
        writer.tag("paper", store[:2])
        writer.annotate(0, "subtask", 0, 6, "later")
        writer.update_field("action", lambda episode: episode["action"] * 0)
        writer.delete([1])
        writer.compact(keep_days=0)
    again = round_trip(es.open(path, version="paper"), tmp_path, format)
    assert segments(again) == {name: found[:2] for name, found in SEGMENTS.items()}
    assert np.array_equal(rows(again, "action"), -np.arange(4, 30).reshape(-1, 2))


def test_an_old_version_has_none_of_the_later_labels(store, tmp_path, path):
    before = next(entry.version for entry in es.history(path) if entry.summary.startswith("label")) - 1
    again = round_trip(es.open(path, version=before), tmp_path, "lerobot")
    assert (lengths(again), again.labels) == ([14], [])
