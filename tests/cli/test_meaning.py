"""The commands and the viewer go by a field's kind, an episode's own rate, and what training needs."""

import av
import numpy as np
import pytest

import episodestore as es
from episodestore.viewer.reads import Reads
from tests.cli.running import report, run
from tests.sampling.build import store_of


@pytest.fixture
def store(path):
    frames = np.random.default_rng(0).integers(0, 256, (30, 3, 32, 32), "uint8")
    steps = {"obs/front": frames, "obs/segmentation": np.zeros((30, 32, 32), "uint8")}
    other = steps | {"obs/front": frames[::-1]}
    return store_of(path, {"steps": steps}, {"steps": other, "attrs": {"fps": 15}}, attrs={"fps": 30}, mix_fps=True)


def test_channels_first_and_labels_are_pictures_everywhere(store):
    shown = report("show", store.path, 0)["fields"]
    assert [field["picture"] for field in shown.values()] == ["colour", "labels"]
    assert [field["kind"] for field in report("info", store.path)["fields"].values()] == ["image", "labels"]
    assert "labels" in run("info", store.path).stdout
    rows = run("stats", store.path, "obs/front").stdout.splitlines()
    assert [row.split()[0] for row in rows[-3:]] == ["R", "G", "B"]
    assert all("picture" in field for field in Reads(store).answer("/api/step", {"id": "0", "step": "0"})["fields"])
    assert store[0]._repr_html_().count("<img") == 10
    assert report("doctor", store.path)["findings"] == []


def test_an_episodes_own_rate_wins_over_the_stores(store, tmp_path):
    assert "3.0 s at 15 to 30 fps" in run("info", store.path).stdout
    for id_, fps in enumerate((30, 15)):
        assert Reads(store).answer("/api/episode", {"id": str(id_)})["fps"] == fps
        run("show", store.path, id_, "--mp4", tmp_path / "clip.mp4")
        with av.open(tmp_path / "clip.mp4") as clip:
            assert clip.streams.video[0].average_rate == fps


def test_a_pause_lasts_half_a_second_at_the_episodes_own_rate(path):
    episodes = []
    for phase, fps in enumerate((20, 100)):
        state = np.sin(np.minimum(np.arange(100), 80) / 10 + phase)
        episodes.append({"steps": {"obs": state}, "attrs": {"fps": fps}})
    store_of(path, *episodes, mix_fps=True)
    assert [(found["check"], found["episode"]) for found in report("doctor", path)["findings"]] == [("idle", 0)]


@pytest.mark.parametrize("name", ["next.reward", "rewards", "actions", "discount", "next.done", "obs/reward"])
@pytest.mark.parametrize("value", [0, np.nan])
def test_the_doctor_never_advises_dropping_what_training_needs(path, name, value):
    states = [np.sin(np.arange(40) / 10 + phase) for phase in range(3)]
    episodes = ({"obs/state": state, name: np.full(40, value, "float32")} for state in states)
    store_of(path, *({"steps": steps, "terminated": True} for steps in episodes))
    assert report("doctor", path, status=None)["commands"] == []


def test_the_doctor_does_not_trim_away_a_success(path):
    steps = {"obs": np.sin(np.minimum(np.arange(100), 70) / 10), "next.reward": np.arange(100) // 99}
    store_of(path, {"steps": steps, "terminated": True})
    found = report("doctor", path)
    assert ([finding["check"] for finding in found["findings"]], found["commands"]) == (["idle"], [])


def test_info_says_that_an_unfinished_recording_waits_and_what_to_do(path):
    with pytest.raises(KeyboardInterrupt), es.Writer(path) as writer:
        writer.add_episode({"obs": np.zeros(2)})
        with writer.episode() as episode:
            for step in range(7):
                episode.add({"obs": float(step)})
            raise KeyboardInterrupt
    assert report("info", path)["unfinished"] == {"recordings": 1, "steps": 7}
    text = run("info", path).stdout
    assert f"episodestore repair {path}\n" in text and f"episodestore repair {path} --discard\n" in text
    run("repair", path)
    assert "repair" not in run("info", path).stdout


def test_a_billion_ids_work_and_a_billion_offsets_are_refused(store):
    assert report("ls", store.path, "--ids", "0-1000000000")["total"] == 2
    assert "at most 1,000,000" in run("samples", store.path, "--window", "0..1000000000", status=2).output
