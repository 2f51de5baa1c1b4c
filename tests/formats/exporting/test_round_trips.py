"""Exports, read with h5py or zarr and imported again."""

import re

import h5py
import numpy as np
import pytest
import zarr

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from tests.formats.array_sets import contents, endings, imported, lengths, notes, rows, transitions

FORMATS = ["minari", "robomimic", "diffusion-policy", "d4rl"]


@pytest.fixture
def store(path):
    rng = np.random.default_rng(0)
    signature = {
        "obs/state": es.Field((3,), "float32"),
        "obs/grip": es.Field((), "float32"),
        "obs/camera": es.Field((8, 8, 3), "uint8", codec="zstd"),
        "action": es.Field((2,), "float32"),
        "reward": es.Field((), "float32"),
        "subtask": es.Field((), "str"),
    }
    with es.Writer(path, signature, attrs={"fps": 10}) as writer:
        for i, length in enumerate([4, 1, 6]):
            seen = {"obs/state": rng.normal(size=(length + 1, 3)), "obs/grip": rng.normal(size=length + 1)}
            seen["obs/camera"] = rng.integers(0, 256, (length + 1, 8, 8, 3), np.uint8)
            steps = {"action": rng.normal(size=(length, 2)), "reward": rng.normal(size=length)}
            steps |= {name: values[:-1] for name, values in seen.items()} | {"subtask": ["größe"] * length}
            attrs = {"split": "valid" if i else "train", "scene": {"lights": [1.5, 2.0], "tags": ["a", "é"]}}
            final = {name: values[-1] for name, values in seen.items()}
            writer.add_episode(
                steps, final=final, task=f"task {i % 2}", attrs=attrs, terminated=i == 0, truncated=i > 0
            )
    return es.open(path)


def test_robomimic_round_trip(store, tmp_path):
    report = export_dataset(store, tmp_path / "out.hdf5", format="robomimic")
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert (file["data"].attrs["total"], file["data/demo_2"].attrs["num_samples"]) == (11, 6)
        assert file["mask/valid"][()].tolist() == [b"demo_1", b"demo_2"]
        assert [file[f"data/demo_{i}/dones"][-1] for i in range(3)] == [1, 0, 0]
    again, _ = imported(tmp_path / "out.hdf5", tmp_path / "again", exclude=["dones"])
    found = contents(again)
    assert [episode["about"][3].pop("masks") for episode in found] == [["train"], ["valid"], ["valid"]]
    assert (found, again.attrs["fps"], report.steps) == (contents(store), 10, 11)


def test_minari_round_trip(store, tmp_path):
    export_dataset(store, tmp_path / "out-v0", format="minari")
    found = contents(imported(tmp_path / "out-v0", tmp_path / "again", rename={"infos/subtask": "subtask"})[0])
    assert [episode["about"][3].pop("id") for episode in found] == [0, 1, 2]
    assert found == contents(store)


def test_diffusion_policy_round_trip_of_a_view(store, tmp_path):
    view = store.filter(task="task 0")
    report = export_dataset(view, tmp_path / "out.zarr", format="diffusion-policy")
    root = zarr.open_group(tmp_path / "out.zarr", mode="r", zarr_format=2)
    assert root["meta/episode_ends"][:].tolist() == [4, 10]
    assert np.array_equal(root["data/state"], rows(view, "obs/state"))
    again, _ = imported(tmp_path / "out.zarr", tmp_path / "again")
    assert (lengths(again), list(again.tasks), again.attrs["fps"]) == ([4, 6], ["task 0"], 10)
    assert all(np.array_equal(rows(again, name), rows(view, name)) for name in store.signature)
    assert "skipped: endings and final observations" in notes(report) and "skipped: attrs" in notes(report)


def test_d4rl_round_trip_keeps_every_transition(store, tmp_path):
    report = export_dataset(store, tmp_path / "out.hdf5", format="d4rl")
    again, _ = imported(tmp_path / "out.hdf5", tmp_path / "again")
    before, after = transitions(store), transitions(again)
    assert (lengths(again), endings(again)) == (lengths(store), endings(store))
    for side in ("obs", "next/obs"):
        assert np.array_equal(after[side], np.column_stack([before[f"{side}/state"], before[f"{side}/grip"]]))
    assert all(np.array_equal(after[key], before[key]) for key in ("action", "reward", "discount"))
    assert np.array_equal(rows(again, "infos/obs/camera"), rows(store, "obs/camera"))
    assert "'obs/state', 'obs/grip' to one vector" in notes(report)


@pytest.mark.parametrize("final", [None, {"obs": 3.0}])
def test_d4rl_keeps_every_step_and_makes_up_no_next_observation(tmp_path, path, final):
    with es.Writer(path) as writer:
        for known in (final, None):
            writer.add_episode({"obs": np.arange(3.0), "action": np.ones(3)}, final=known, truncated=True)
    export_dataset(es.open(path), tmp_path / "out.hdf5", format="d4rl")
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert (file["observations"][()].tolist(), file["timeouts"][()].sum()) == ([0, 1, 2] * 2, 2)
        assert "next_observations" not in file
        if final:
            assert file["infos/next_observations"][()][file["infos/has_next_observation"][()]].tolist() == [
                1,
                2,
                3,
                1,
                2,
            ]


@pytest.mark.parametrize("format", FORMATS)
def test_an_interrupted_export_leaves_nothing(store, tmp_path, format):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export_dataset(store, tmp_path / "new/out", format=format, progress=interrupt)
    assert not any((tmp_path / "new").iterdir())


def test_an_export_never_overwrites(store, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(ValueError, match="never overwrites"):
        export_dataset(store, tmp_path / "out", format="d4rl")
    assert (tmp_path / "out").read_text() == "mine"


def test_a_store_that_does_not_fit_is_refused_with_the_reason(tmp_path, path):
    with es.Writer(path) as writer:
        writer.add_episode({"obs/a/b": [0.0], "obs/a_b": [1.0]})
    with pytest.raises(ValueError, match="needs a field named 'action'"):
        export_dataset(es.open(path), tmp_path / "out", format="minari")
    with pytest.raises(ValueError, match="would be written to 'a_b'"):
        export_dataset(es.open(path), tmp_path / "out", format="diffusion-policy")


@pytest.mark.parametrize("format", [*FORMATS, "lerobot"])
def test_a_view_with_every_kind_of_field_is_written_or_reported(tmp_path, path, format):
    signature = {"obs/state": es.Field((), "float32"), "action": es.Field((2,), "float32")}
    signature |= {"obs/camera": es.Field((16, 16, 3), "uint8", codec="video"), "task": es.Field((), "str")}
    signature |= {"obs/points": es.Field((2, 3), "float32", ragged=True), "plan": es.Field((3,), "int64", ragged=True)}
    signature["goal"] = es.Field((3,), "int64", per_episode=True, ragged=True)
    with es.Writer(path, signature, attrs={"fps": 10}) as writer:
        for i in range(3):
            camera, points = np.full((3, 16, 16, 3), 60 * i, np.uint8), [np.ones((n, 3)) for n in (i, 1, 2)]
            seen = {"obs/state": [i, 1, 2], "obs/camera": camera, "obs/points": points}
            steps = {"action": np.full((2, 2), i), "plan": [[i], [2, 0]], "task": ["reach", "öffne"]}
            steps |= {name: values[:2] for name, values in seen.items()}
            final = {name: values[2] for name, values in seen.items()}
            writer.add_episode(steps, values={"goal": [i, 0]}, final=final, task="tidy", attrs={"odd": [1, "a", None]})
    view = es.open(path)[::2]
    said = notes(export_dataset(view, tmp_path / "out", format=format))
    again, _ = imported(tmp_path / "out", tmp_path / "again")

    def found(name):
        (field,) = (field for field in again.signature if re.split("[./]", field)[-1] == name)
        return rows(again, field).tolist()

    assert (found("plan"), found("plan_length")) == ([[0, 0, 0], [2, 0, 0], [2, 0, 0], [2, 0, 0]], [1, 2, 1, 2])
    assert (found("task"), found("camera")) == (["reach", "öffne"] * 2, rows(view, "obs/camera").tolist())
    assert found("action") == rows(view, "action").tolist() and "plan_length" in said
    if format == "d4rl":
        assert rows(again, "obs", finals=True)[:, -1].tolist() == [0, 1, 2, 2, 1, 2]
    else:
        assert found("points_length") == [0, 1, 2, 1]
    if format in ("minari", "robomimic"):
        assert (again[1].attrs["goal"], again[1].attrs["goal_length"]) == ([2, 0, 0], 2)
        assert again[0].final["obs/points_length"] == 2
    elif format in ("lerobot", "d4rl"):
        assert (found("goal")[2], found("goal_length")) == ([2, 0, 0], [2] * 4)
    else:
        meta = zarr.open_group(tmp_path / "out/meta", mode="r", zarr_format=2)
        assert (meta["goal"][:].tolist(), meta["goal_length"][:].tolist()) == ([[0, 0, 0], [2, 0, 0]], [2, 2])


@pytest.mark.parametrize(("format", "attr"), [("minari", "id"), ("robomimic", "ending")])
def test_an_attr_whose_place_the_format_takes_is_reported(tmp_path, path, format, attr):
    with es.Writer(path) as writer:
        writer.add_episode({"obs": [0.0], "action": [0.0]}, terminated=True, attrs={attr: "mine"})
    assert f"skipped: the attr {attr!r}" in notes(export_dataset(es.open(path), tmp_path / "out", format=format))


@pytest.mark.parametrize(
    ("steps", "message"),
    [({"obs": [0.0], "action": [0.0]}, "no episode has one"), ({"obs": ["a\0b"] * 2, "action": [0, 1]}, "has a NUL")],
)
def test_what_minari_cannot_hold_is_refused(tmp_path, path, steps, message):
    with es.Writer(path) as writer:
        writer.add_episode(steps)
    with pytest.raises(es.EpisodeStoreError, match=message):
        export_dataset(es.open(path), tmp_path / "out", format="minari")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("format", "note"), [("lerobot", "named source.next.done"), ("robomimic", "skipped: an attr with an empty name")]
)
def test_a_stale_flag_and_a_nameless_attr_are_reported(tmp_path, path, format, note):
    with es.Writer(path, attrs={"fps": 10}) as writer:
        writer.add_episode({"obs": [0.0], "action": [0.0], "next.done": [False]}, terminated=True, attrs={"": 1})
    assert note in notes(export_dataset(es.open(path), tmp_path / "out", format=format))
