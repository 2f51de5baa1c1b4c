"""Importing from a local stand-in for the Hub."""

import numpy as np
import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from tests.formats.array_sets import rows
from tests.formats.lerobot.sets import CAMERA, EPISODES, build, edit_table
from tests.hub.server import Refusal


def fetch(url, path, **options):
    es.import_dataset(url, path, **options)
    return es.open(path)


def payload(hub):
    return sorted(
        name.rpartition("/")[2]
        for name in hub.downloaded()
        if name.endswith(("mp4", "parquet")) and "meta/" not in name
    )


@pytest.mark.parametrize(("version", "stem"), [("v2.1", "episode_000002"), ("v3.0", "file-001")])
def test_only_the_episodes_that_are_asked_for_are_downloaded(hub, tmp_path, path, version, stem):
    root = build(tmp_path / "set", version)
    url = hub.push("lab/demos", root)
    assert rows(fetch(url, path, settings={"episodes": "2"}), "index").tolist() == [11, 12, 13, 14]
    assert payload(hub) == [f"{stem}.mp4", f"{stem}.parquet"]
    assert [len(episode) for episode in fetch(url, path)] == [4, 6, 5]
    assert not any(stem in name for name in payload(hub))
    assert es.import_dataset(root, path).existing == 3


def test_the_command_takes_an_address_and_episodes(hub, tmp_path, path):
    url = hub.push("lab/demos", build(tmp_path / "set", "v2.1"), private=True)
    result = CliRunner().invoke(cli, ["import", url, str(path), "--episodes", "1-", "--fields", "action"])
    assert "Imported 2 episodes" in result.output
    assert payload(hub) == ["episode_000001.parquet", "episode_000002.parquet"]


def test_a_camera_that_is_left_out_is_not_downloaded(hub, tmp_path, path):
    build(tmp_path / "sets/lift")
    store = fetch(hub.push("lab/demos", tmp_path / "sets"), path, exclude=[CAMERA])
    assert len(store) == 3 and CAMERA not in store.signature
    assert payload(hub) == ["file-000.parquet", "file-001.parquet"]


def test_a_second_run_downloads_only_what_the_first_did_not(hub, tmp_path, path):
    def fail(route, name):
        if route == "resolve" and name.endswith("000002.mp4"):
            raise Refusal(404, "EntryNotFound")

    url = hub.push("lab/demos", build(tmp_path / "set", "v2.1"))
    hub.before = fail
    with pytest.raises(OSError, match=r"could not download .*000002\.mp4"):
        fetch(url, path)
    hub.before, hub.log = lambda *_: None, []
    assert len(fetch(url, path)) == 3
    assert payload(hub) == ["episode_000002.mp4"]


def test_a_wrong_pointer_to_a_data_file_loses_no_episode(hub, tmp_path, path):
    root = build(tmp_path / "set", camera=None)
    edit_table(root / EPISODES, **{"data/file_index": [0, 0, 0]})
    assert len(fetch(hub.push("lab/demos", root), path, settings={"episodes": "2"})) == 1


def test_one_file_of_another_format_comes_with_only_its_description(hub, tmp_path, path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(observations=np.zeros((4, 2)), actions=np.ones((4, 1)), rewards=np.ones(4))
        file.update(terminals=[False, True, False, True], timeouts=[False] * 4)
    url = hub.push("lab/demos", {"sets/a.hdf5": (tmp_path / "a.hdf5").read_bytes(), "sets/b.hdf5": b"\0"})
    hub.push("lab/demos", {"sets/a.json": b"{}"})
    assert len(fetch(f"{url}/sets/a.hdf5", path)) == 2
    assert hub.downloaded() == {"sets/a.hdf5", "sets/a.json"}


@pytest.mark.parametrize(
    ("tail", "episodes", "said"),
    [
        ("s", "0", "no dataset lab/demoss"),
        ("@v9", "0", "no branch, tag or commit 'v9'"),
        ("/nothing", "0", "no files at"),
        ("/data", "0", "only of a LeRobot dataset"),
        ("", "7", "no episode 7; it lists episodes 0-2"),
    ],
)
def test_a_wrong_request_downloads_no_data(hub, tmp_path, path, tail, episodes, said):
    url = hub.push("lab/demos", build(tmp_path / "set", camera=None))
    with pytest.raises(ValueError, match=said):
        fetch(url + tail, path, settings={"episodes": episodes})
    assert not payload(hub)
