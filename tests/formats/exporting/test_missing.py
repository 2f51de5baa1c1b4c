"""Formats with one rate get each step's value, flags for what is missing, and a report of the rest."""

import json

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import zarr

import episodestore as es
from tests.formats.array_sets import imported, notes
from tests.rigs.rig import MS, SIGNATURE, take

FIELDS = SIGNATURE | {"obs/photo": es.Field((16, 16, 3), "uint8", codec="png", stream=True)}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig") / "store"
    luck = np.random.default_rng(1)
    with es.Writer(path, FIELDS, attrs={"fps": 10}) as writer:
        for number in range(4):
            given = take(FIELDS, luck)
            if number % 2:
                given["final"] = {"obs/top": given["steps"]["obs/top"][0]}
            writer.add_episode(**given, terminated=True)
    return es.open(path)


def column(store, name):
    return np.concatenate([episode[name] for episode in store])


def written(dest, format, name):
    """Return the steps of a field's flags, as a trainer finds them."""
    if format == "lerobot":
        key = "present." + name.replace("obs/", "observation.")
        return pyarrow.parquet.read_table(dest / "data")[key].to_pylist()
    if format == "diffusion-policy":
        return zarr.open_group(dest, mode="r")["data/present_" + name.replace("/", "_")][:].tolist()
    with h5py.File(dest / "data/main_data.hdf5" if format == "minari" else dest) as file:
        if format == "d4rl":
            return file[f"infos/present/{name}"][:].tolist()
        if format == "minari":
            return [
                row for one in file.values() for row in one[f"infos/present/{name}"][: len(one["rewards"])].tolist()
            ]
        return [row for demo in file["data"].values() for row in demo[f"present/{name}"][:].tolist()]


@pytest.mark.parametrize("format", ["lerobot", "minari", "robomimic", "diffusion-policy", "d4rl"])
def test_what_is_missing_is_flagged_and_reported(store, tmp_path, format):
    said = notes(es.export_dataset(store, tmp_path / "out-v0", format=format))
    for name in ("obs/force", "obs/touch", "grip"):
        assert written(tmp_path / "out-v0", format, name) == column(store, f"mask/{name}").tolist()
        assert f"{name!r} is missing in places" in said
    times = [(episode.readings("obs/force")[0], episode.times_ns) for episode in store]
    total = sum(len(readings) for readings, _ in times)
    used = sum(len({(readings <= step).sum() for step in steps} - {0}) for readings, steps in times)
    assert f"{total - used} of {total} readings of 'obs/force'" in said and "the times of the steps" in said


def test_a_next_observation_has_flags_too(store, tmp_path):
    view = store.filter(store.episodes["has_final"])
    expected = [flag for episode in view for flag in episode.with_final("mask/obs/touch")[1:].tolist()]
    for format in ("d4rl", "robomimic"):
        es.export_dataset(view, tmp_path / format, format=format)
    with h5py.File(tmp_path / "d4rl") as flat, h5py.File(tmp_path / "robomimic") as demos:
        assert flat["infos/next_present/obs/touch"][:].tolist() == expected
        assert [flag for demo in demos["data"].values() for flag in demo["next_present/obs/touch"]] == expected


def test_lerobot_has_each_steps_picture_and_statistics_of_real_values(store, tmp_path):
    es.export_dataset(store, tmp_path / "out", format="lerobot")
    again, _ = imported(tmp_path / "out", tmp_path / "again")
    stats = json.loads((tmp_path / "out/meta/stats.json").read_text())
    for name in ("wrist", "side", "photo"):
        pictures = column(store, f"obs/{name}")
        np.testing.assert_allclose(column(again, f"observation.images.{name}"), pictures, atol=1)
        real = pictures[column(store, f"mask/obs/{name}")]
        assert np.ravel(stats[f"observation.images.{name}"]["mean"]) == pytest.approx(real.mean((0, 1, 2)) / 255)
    force = column(store, "obs/force")[column(store, "mask/obs/force")]
    assert stats["observation.force"]["mean"] == pytest.approx(force.mean(0))
    assert stats["observation.force"]["count"] == [len(force)] and min(stats["grip"]["min"]) >= 1
    table = pyarrow.parquet.read_table(tmp_path / "out/meta/episodes")
    assert all(np.isfinite(table[key].to_pylist()).all() for key in table.column_names if key.startswith("stats/"))


def timed(path, *episodes):
    with es.Writer(path) as writer:
        for times in episodes:
            writer.add_episode({"obs": np.ones((len(times), 2)), "action": np.ones((len(times), 2))}, times_ns=times)
    return es.open(path)


def test_steady_times_give_the_rate(tmp_path, path):
    jitter = np.random.default_rng(0).integers(-MS, MS, 60)
    store = timed(path, np.arange(60) * 10**9 // 30 + jitter, np.arange(60) ** 2 * MS)
    assert "30 fps, from the times" in notes(es.export_dataset(store[:1], tmp_path / "out", format="lerobot"))
    assert json.loads((tmp_path / "out/meta/info.json").read_text())["fps"] == 30
    with pytest.raises(ValueError, match="show 30 steps a second"):
        es.export_dataset(store[:1], tmp_path / "other", format="lerobot", fps=10)
    with pytest.raises(ValueError, match="no steady one; pass --fps"):
        es.export_dataset(store[1:], tmp_path / "other", format="lerobot")
    with pytest.raises(ValueError, match=r"30 fps in episodes 0; no fps in episodes 1"):
        es.export_dataset(store, tmp_path / "other", format="lerobot")
