"""Datasets written by the real Minari, and exports opened in it."""

import shutil

import numpy as np
import pytest

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from tests.formats.array_sets import contents, endings, imported, lengths, notes

minari = pytest.importorskip("minari")
spaces = pytest.importorskip("gymnasium.spaces")


def written(folder, format):
    """Write two episodes with every kind of space, and return Minari's own reading of them."""
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    pair = spaces.Tuple([spaces.Discrete(5), spaces.MultiDiscrete([3, 4])])
    picture, grid = spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.Box(-9, 9, (2, 3))
    space = spaces.Dict(image=picture, grid=grid, pair=pair, said=spaces.Text(9))
    folder.mkdir()
    storage = MinariStorage.new(folder / "data", space, spaces.Discrete(7), data_format=format)
    for length in (3, 2):
        t, last = np.arange(length + 1), np.arange(length) == length - 1
        seen = {"image": np.stack([np.full(picture.shape, 40 * i, np.uint8) for i in t])}
        seen |= {"grid": np.float32(t[:, None, None] + np.arange(6).reshape(2, 3)), "said": [f"é{i}" for i in t]}
        seen["pair"] = (t, np.stack([t % 3, t], axis=1))
        flags = {"terminations": last & (length == 3), "truncations": last & (length == 2)}
        infos = {"pose": np.ones((length + 1, 2, 2)) * t[:, None, None]}
        storage.update_episodes([EpisodeBuffer(None, length, None, seen, t[1:], t[1:] / 2, **flags, infos=infos)])
    return list(storage.get_episodes([0, 1]))


@pytest.mark.parametrize("format", ["hdf5", "arrow", "parquet"])
def test_import_equals_minaris_own_reading(tmp_path, path, format):
    expected = written(tmp_path / "toy-v0", format)
    store, _ = imported(tmp_path / "toy-v0", path)
    assert (endings(store), store.signature["obs/image"].codec) == (["terminated", "truncated"], "jpeg")
    for episode, theirs in zip(store, expected, strict=True):
        seen = {f"obs/{name}": values for name, values in theirs["observations"].items()}
        seen["obs/pair/0"], seen["obs/pair/1"] = seen.pop("obs/pair")
        for name, values in (seen | {"infos/pose": theirs["infos"]["pose"]}).items():
            assert np.array_equal(episode[name], values[:-1]) and np.array_equal(episode.final[name], values[-1])
        assert np.array_equal(episode["action"], theirs["actions"])
        assert np.array_equal(episode["reward"], theirs["rewards"])
        assert episode.attrs["seed"] == len(episode)


def test_a_missing_arrow_episode_is_named(tmp_path, path):
    written(tmp_path / "toy-v0", "arrow")
    shutil.rmtree(tmp_path / "toy-v0/data/1")
    with pytest.raises(es.FormatError, match="episode_1: the dataset lists it"):
        import_dataset(tmp_path / "toy-v0", path)


def test_an_export_opens_in_minari_with_its_spaces(tmp_path, path, monkeypatch):
    expected = written(tmp_path / "toy-v0", "hdf5")
    store, _ = imported(tmp_path / "toy-v0", path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    export_dataset(store, tmp_path / "root/mine/toy-v1", format="minari")
    assert list(minari.list_local_datasets()) == ["mine/toy-v1"]
    dataset = minari.load_dataset("mine/toy-v1")
    assert (dataset.spec.total_steps, dataset.action_space) == (5, spaces.Discrete(7))
    assert dataset.observation_space["grid"] == spaces.Box(-9, 9, (2, 3))
    for episode, theirs in zip(dataset, expected, strict=True):
        for name in ("image", "grid", "said"):
            assert np.array_equal(episode.observations[name], theirs["observations"][name])
        for name in ("actions", "rewards", "terminations", "truncations"):
            assert np.array_equal(getattr(episode, name), theirs[name])
    assert contents(imported(tmp_path / "root", tmp_path / "again")[0]) == contents(store)


def test_an_export_invents_no_observation_to_bootstrap_from(tmp_path, path):
    with es.Writer(path) as writer:
        steps = {"obs": np.arange(3.0), "action": np.arange(3)}
        writer.add_episode(steps, terminated=True)
        writer.add_episode(steps, truncated=True)
        writer.add_episode({"obs": [0.0], "action": [0]})
    report = export_dataset(es.open(path), tmp_path / "toy", format="minari")
    dataset = minari.MinariDataset(tmp_path / "toy/data")
    assert dataset.spec.dataset_id == "toy-v0"
    assert [episode.observations.tolist() for episode in dataset] == [[0, 1, 2, 2], [0, 1, 2]]
    assert (report.episodes, report.steps, dataset.action_space) == (2, 5, spaces.Discrete(3))
    assert "skipped: the last action" in notes(report)
    again, _ = imported(tmp_path / "toy", tmp_path / "again")
    assert (lengths(again), again[0].final) == ([3, 2], None)
