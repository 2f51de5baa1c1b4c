"""Each score singles out its own fault, is the same in every view, and says NaN where a store cannot tell."""

import tracemalloc

import numpy as np
import pytest

import episodestore as es
from episodestore.inspect import series
from episodestore.inspect.doctor import parts
from episodestore.inspect.doctor.report import examine
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.scoring import scores
from episodestore.storage.snapshot import Snapshot
from tests.cli.running import report, run
from tests.inspect.takes import T, arm, pictures, stored, take, waiting
from tools import plant_faults


def filmed(state, frames=None, times=None):
    frames = pictures(len(state)) if frames is None else frames
    return take(state, {"obs/camera": frames}, times=np.arange(len(state) - 1) / 20 if times is None else times)


@pytest.fixture
def day(path):
    """Episodes 0 to 5 are sound, and each of the others has one fault."""
    frozen = pictures(T + 1)
    frozen[41:44] = frozen[40]
    along = np.arange(T + 1)[:, None]
    episodes = [filmed(arm(seed)) for seed in range(6)]
    episodes += [
        filmed(arm(6) + 0.01 * np.sin(along * 2)),
        filmed(arm(7, 3 * T)),
        filmed(arm(8), times=np.delete(np.arange(T + 4), [30, 31, 32, 70]) / 20),
        filmed(arm(9), frozen),
        filmed(arm(10) + np.sin(along * np.pi / T)),
    ]
    return stored(path, episodes)


def suspects(found):
    return {name: np.flatnonzero(SCORES[name].is_suspect(values)).tolist() for name, values in found.items()}


def assert_same(found, expected):
    for name in SCORES:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, err_msg=name)


def test_each_score_singles_out_its_fault(day):
    found = scores(day)
    assert {name: ids for name, ids in suspects(found).items() if ids} == {
        "jerk": [6],
        "length_ratio": [7],
        "dropped_frames": [8],
        "frozen_frames": [9],
        "distance": [10],
    }
    assert (found["length_ratio"][7], found["dropped_frames"][8], found["frozen_frames"][9]) == pytest.approx((3, 4, 3))


def test_scores_depend_on_neither_the_view_nor_the_size_of_parts(day, monkeypatch):
    whole = scores(day)
    assert_same(scores(day[6::2]), {name: values[6::2] for name, values in whole.items()})
    monkeypatch.setattr(parts, "_PART_STEPS", 250)
    monkeypatch.setattr(series, "BLOCK_BYTES", 6400)
    assert_same(scores(day), whole)


def test_an_episode_is_compared_with_its_own_task(path):
    episodes = [take(arm(seed), task="pour") for seed in range(6)]
    episodes += [take(-arm(seed, 4 * T), task="fold") for seed in range(4)]
    episodes.append(take(arm(9), task="fold"))
    found = suspects(scores(stored(path, episodes)))
    assert found["length_ratio"] == found["distance"] == [10]


def test_the_same_motion_scores_alike_at_any_rate(path):
    def at(fps, seed):
        state = waiting(arm(seed, 5 * fps), before=2 * fps)
        return take(state + np.random.default_rng(seed).normal(0, 1e-5, state.shape), attrs={"fps": fps})

    episodes = [at(fps, seed) for seed, fps in enumerate([20, 20, 20, 20, 60, 100])]
    found = scores(stored(path, episodes, attrs={"fps": 20}, mix_fps=True))
    assert found["length_ratio"] == pytest.approx([1] * 6)
    assert found["jerk"] == pytest.approx([1] * 6, abs=0.35)
    assert found["idle_seconds"] == pytest.approx([2] * 6, abs=0.06)


def test_streams_and_optional_fields_count_where_they_have_values(path):
    signature = {
        "obs/state": es.Field((4,), "float64", optional=True),
        "obs/wrist": es.Field((32, 32, 3), "uint8", optional=True),
        "obs/top": es.Field((32, 32, 3), "uint8", stream=True),
    }
    episodes = []
    for seed in range(6):
        steps = {"obs/state": list(arm(seed)[:T]), "obs/wrist": [None] * 5 + list(pictures(T - 5))}
        streams = {"obs/top": (np.arange(50) / 10, pictures(50))}
        episodes.append({"steps": steps, "times": np.arange(T) / 20, "streams": streams})
    episodes[0]["steps"]["obs/state"][40:50] = [None] * 10
    episodes[1]["steps"]["obs/wrist"][20:22] = [None] * 2
    episodes[2]["streams"]["obs/top"] = (np.delete(np.arange(50), range(10, 15)) / 10, pictures(45))
    episodes[3]["steps"]["obs/state"] = [None] * T
    del episodes[4]["steps"]["obs/wrist"], episodes[4]["streams"]["obs/top"]
    found = scores(stored(path, episodes, signature))
    assert found["dropped_frames"].tolist() == [0, 2, 5, 0, 0, 0]
    lacking = {name: np.flatnonzero(np.isnan(found[name])).tolist() for name in ("jerk", "distance", "idle_start")}
    assert lacking == {"jerk": [3], "distance": [3], "idle_start": [3]}
    assert np.flatnonzero(np.isnan(found["frozen_frames"])).tolist() == [4]
    assert suspects(found)["jerk"] == []


@pytest.mark.parametrize(
    ("steps", "known"),
    [
        ({"obs": pictures(20)}, {"length_ratio", "frozen_frames"}),
        ({"note": ["a", "b"]}, {"length_ratio"}),
        ({"obs": [1.0]}, {"length_ratio", "idle_start", "idle_end"}),
        ({"obs": np.full((20, 2), np.nan)}, {"length_ratio", "idle_start", "idle_end"}),
        ({"obs": np.arange(20) % 7}, {"length_ratio", "idle_start", "idle_end", "distance"}),
        ({"obs": arm(0)}, {"length_ratio", "idle_start", "idle_end", "distance", "jerk"}),
    ],
)
def test_what_a_store_cannot_tell_is_nan(path, steps, known):
    store = stored(path, [{"steps": steps}] * 3)
    assert {name for name, values in scores(store).items() if not np.isnan(values).all()} == known
    assert [len(values) for values in scores(store[:0]).values()] == [0] * len(SCORES)


def test_a_camera_at_half_the_rate_repeats_frames_under_the_video_codec_too(shared, path):
    es.import_dataset([shared / "data/lerobot/v21_unitree_g1_partial"], path, skip_bad=True)
    with es.Writer(path) as writer:
        writer.trim(0, 190, 240)
    assert scores(es.open(path)[:1], "frozen_frames")["frozen_frames"][0] >= 10


def test_a_wrong_name_is_refused(day):
    with pytest.raises(ValueError, match=r"no score 'jerks'.*'jerk'"):
        scores(day, "jerks")


def test_a_memo_spares_the_frames_of_unchanged_episodes(day, monkeypatch):
    memo = {}
    assert_same(scores(day, memo=memo), scores(day))
    examine(day, memo=memo)
    with es.Writer(day.path) as writer:
        writer.trim(9, 50)
        writer.relabel(0, attrs={"success": True})
    read = []
    gather = Snapshot.gather

    def counting(self, name, rows):
        read.append(len(rows) if name == "obs/camera" else 0)
        return gather(self, name, rows)

    monkeypatch.setattr(Snapshot, "gather", counting)
    assert not scores(day.refresh(), memo=memo)["frozen_frames"].any()
    examine(day.refresh(), memo=memo)
    assert sum(read) == 51


@pytest.mark.thorough
def test_memory_does_not_follow_the_steps(path, monkeypatch):
    monkeypatch.setattr(parts, "_PART_STEPS", 1 << 13)
    peaks = []
    for count in (10, 50):
        store = stored(path, (take(arm(seed, 5000)) for seed in range(count)))
        tracemalloc.start()
        scores(store)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_ls_sorts_and_filters_by_scores(day):
    (first,) = report("ls", day.path, "--sort", "jerk", "-r", "-n", 1)["episodes"]
    assert (first["id"], first["scores"]) == (6, {"jerk": scores(day)["jerk"][6]})
    lines = run("ls", day.path, "--where", "dropped_frames > 0").stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [["id", "length", "dropped_frames"], ["8", "100", "4"]]
    listed = report("ls", day.path, "--scores", "--sort", "steps", "-r", "-n", 2)["episodes"]
    assert [list(row["scores"]) for row in listed] == [list(SCORES)] * 2
    assert [row["scores"]["length_ratio"] for row in listed] == pytest.approx([3, 1])
    assert report("delete", day.path, "--where", "distance>=2")["ids"] == [10]


@pytest.mark.thorough
def test_faults_planted_in_a_real_set_are_found(shared, monkeypatch):
    monkeypatch.setattr(plant_faults, "NOISE", 0)  # As the manual says, the planted noise passes for motion here.
    outcomes, alarms, largest_cut = plant_faults.measure(shared, "Adroit door")
    assert all(sum(outcome["found"] for outcome in trials) >= 8 for trials in outcomes.values())
    assert not any("wrong fixes" in outcome for trials in outcomes.values() for outcome in trials)
    assert not alarms["units"].any()
    assert largest_cut < 0.01
