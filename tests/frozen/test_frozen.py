"""A store written by a release opens, whole, in every later one. Never change these files or expectations."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.storage.commit import FORMAT
from tools.freeze import SENSORS, SIGNATURE, value

# By id: the steps as first written, whether a final observation follows, task, ending and attrs.
EPISODES = {
    1: (range(1, 7), True, "pour", (True, False), {"success": True}),
    2: (range(4), False, "wipe", (False, False), {"note": ["ü", 1.5]}),
    3: (range(2), True, "merged", (False, True), {}),
    4: (range(1, 4), True, "pour", (False, False), {}),
}


@pytest.fixture(params=range(1, FORMAT + 1))
def frozen(request, path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), path)
    return path


def check(name, got, expected):
    if SIGNATURE[name].codec in ("jpeg", "video"):  # Neighbouring steps differ by 2.
        assert got.shape == expected.shape
        assert abs(got.mean() - expected.mean()) <= 1
    else:
        assert np.array_equal(got, expected)


def check_all(store):
    assert store.signature == SIGNATURE | {"owner": es.Field((), "int64")}
    assert (store.attrs, store.tasks[:5]) == ({"fps": 10}, ["gone", "pour", "", "merged", "wipe"])
    for id_, (steps, final, *labels) in EPISODES.items():
        episode = store.by_id(id_)
        assert [episode.task, (episode.terminated, episode.truncated), episode.attrs] == labels
        assert (episode.key, episode["owner"].tolist()) == (f"key {id_}", [id_] * len(steps))
        assert (episode.final is not None) == final
        for name, field in store.signature.items():
            if field.per_episode:
                check(name, episode[name], value(name, id_, 0))
            for at, step in enumerate(steps if name not in ("goal", "owner") else ()):
                got = episode[name][at]
                check(name, got[episode[f"mask/{name}"][at]] if field.ragged else got, value(name, id_, step))
            if final and field.observation:
                check(name, episode.final[name], value(name, id_, steps.stop))


def test_a_frozen_store_opens_whole(frozen):
    assert es.open(frozen).episodes["id"].tolist() == list(EPISODES)
    check_all(es.open(frozen))
    assert es.verify(frozen) == []


def test_a_frozen_store_can_be_recovered_appended_to_and_compacted(frozen):
    (recovered,) = es.repair(frozen).recordings
    assert (recovered.id, recovered.steps, recovered.task) == (6, 1, "cut")
    es.Writer(frozen).compact()
    check_all(es.open(frozen))
    assert es.open(frozen).by_id(6)["say"].tolist() == [value("say", 6, 0)]


@pytest.mark.parametrize("compacted", [False, True])
def test_the_history_of_a_frozen_store_opens_whole(path, compacted):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), path)
    versions = es.history(path)
    assert [version.summary for version in versions[-3:]] == [
        "drop the field 'scratch'",
        "rename the field 'old' to 'owner'",
        "label 'subtask' in episode 2",
    ]
    assert es.open(path, version=versions[-5].version).by_id(2)["old"].tolist() == [-1] * 4
    if compacted:
        es.Writer(path).compact(keep_days=0)
    check_all(es.open(path))
    assert es.open(path).by_id(2).segments("subtask") == [(0, 2, "reach")]
    # By tag and id: the episode as first written, and its steps.
    tagged = {"first": {0: (0, range(3)), 1: (1, range(7))}, "split": {4: (4, range(3)), 5: (4, range(3, 5))}}
    for tag, episodes in tagged.items():
        store = es.open(path, version=tag)
        assert store.signature == SIGNATURE
        for id_, (source, steps) in episodes.items():
            for name in ("obs/state", "obs/video", "action", "say"):
                check(name, store.by_id(id_)[name], np.array([value(name, source, step) for step in steps]))
    assert es.open(path, version="first").episodes["id"].tolist() == [0, 1]
    assert [(grasp.id, grasp.task, len(grasp)) for grasp in es.open(path, version="grasps")] == [(4, "grasp", 2)]


def test_a_seed_gives_the_split_and_the_batches_that_it_gave(frozen):
    store = es.open(frozen)
    samples = es.Windows(store, {"action": range(2)})
    got = [[part.episodes["id"].tolist() for part in store.split(0.5, seed=1)]]
    for options in ({}, {"order": "random"}, {"order": "random", "weights": "task"}):
        got.append(next(iter(es.Sampler(samples, 6, seed=1, **options)))["sample/index"].tolist())
    assert got == [[[2, 4], [1, 3]], [12, 1, 7, 10, 6, 8], [9, 13, 9, 11, 13, 13], [11, 14, 11, 11, 10, 10]]


def test_the_store_with_sensors_opens_whole_and_its_ended_take_is_committed(path):
    shutil.unpack_archive(Path(__file__).with_name("format-2-own-rows.zip"), path)
    assert es.open(path).signature == SENSORS and es.verify(path) == []
    assert es.open(path, version="before")[0]["action"].tolist() == [7, 8]
    es.Writer(path).close()
    early, trimmed, ended = es.open(path)
    assert early.times_ns is None and [name for name in SENSORS if name in early] == ["action"]
    assert ended.terminated and ended.readings("obs/force")[1].tolist() == [0, 1, 2, 3]
    assert trimmed.readings("obs/force")[1].tolist() == [2, 3]
    for episode in (trimmed, ended):
        assert episode.times_ns[-3:].tolist() == [10**8, 2 * 10**8, 3 * 10**8] and episode["weight"] == 2
        assert episode["obs/touch"][-3:].tolist() == [[1, 5], [0, 0], [3, 5]]
        assert episode["mask/grip"][-3:].tolist() == [[True, False], [True, True], [True, True]]
        assert episode["obs/force"][-3:].tolist() == [2, 3, 3]
        assert episode["mask/obs/force"][-3:].tolist() == [True, True, False]
        assert np.allclose(episode["obs/side"][-3:].mean(axis=(1, 2, 3)), [80, 120, 160], atol=2)
        assert episode["mask/scan"][-3:].sum(axis=1).tolist() == [0, 2, 2]


def test_a_killed_buffer_goes_on_with_its_episodes_settings_and_priorities(path):
    shutil.unpack_archive(Path(__file__).with_name("format-2-buffer.zip"), path)
    with es.ReplayBuffer(path, returns=True, gamma=1) as buffer:
        assert (buffer.capacity, buffer.num_steps) == (80, 47)
        batch = buffer.sample(2000)
    assert [episode["obs"].tolist() for episode in es.open(path)] == [[*range(41)], [41, 42], [50, 51, 52, 53]]
    assert np.array_equal(batch["action"], -batch["obs"]) and np.array_equal(batch["next/obs"], batch["obs"] + 1)
    assert np.array_equal(batch["mask/sample/return"], batch["obs"] >= 41)
    is_high = (batch["obs"] == 3) | (batch["obs"] >= 50)  # A new step gets the largest priority.
    assert np.allclose(batch["sample/weight"], np.where(is_high, 0.01**0.4, 1))
    assert es.verify(path) == []
