"""A capacity counts and evicts only what a buffer added."""

import shutil

import numpy as np
import pytest

import episodestore as es
from tests.replay.model import SIGNATURE, assert_fair, drawn, observation, play, step_of


def write_demo(writer, name, length=40, **more):
    steps = [step_of(name, step) for step in range(length)]
    columns = {key: [step[key] for step in steps] for key in SIGNATURE}
    return writer.add_episode(columns, final=observation(name, length), truncated=True, **more)


def names(path):
    return [int(episode["obs"][0, 0]) for episode in es.open(path)]


def described(store):
    return [(e.id, e.key, e.task, e.attrs, e["obs"].tolist(), e.final["obs"].tolist()) for e in store]


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize("prioritized", [False, True])
def test_demos_in_the_folder_stay_as_they_are_and_are_drawn(path, prioritized):
    with es.Writer(path, SIGNATURE) as writer:
        for name in range(5):
            write_demo(writer, name, key=f"demo {name}", task="shown", attrs={"rank": name})
    demos = described(es.open(path))
    with es.ReplayBuffer(path, capacity=100, prioritized=prioritized) as buffer:
        for name in range(5, 25):
            play(buffer, name, 50)
        assert buffer.num_steps == buffer.num_valid == 300
        counts = np.bincount(buffer.sample(6000)["obs"][:, 0].astype(int))
        assert np.flatnonzero(counts).tolist() == [0, 1, 2, 3, 4, 23, 24]
        assert_fair(counts[counts > 0], [40] * 5 + [50] * 2)
    assert names(path) == [0, 1, 2, 3, 4, 23, 24] and not es.verify(path)
    assert described(es.open(path))[:5] == demos and "demo 3" in es.Writer(path)


@pytest.mark.usefixtures("grouped")
def test_a_demos_priority_is_kept_while_its_rows_move(path):
    write_demo(es.Writer(path, SIGNATURE), 0, 5)
    with es.ReplayBuffer(path, capacity=20, prioritized={"alpha": 1}) as buffer:
        buffer.update_priorities({"sample/episode_id": [0] * 5, "sample/step": range(5)}, [0, 0, 1, 0, 0])
        for name in range(1, 8):
            play(buffer, name, 10)
        assert {step for name, step in drawn(buffer.sample(2000)) if name == 0} == {2}
    assert es.open(path).episodes["start"][0] > 0


def test_a_demo_that_is_written_during_a_run_stays_too(path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=20) as buffer:
        play(buffer, 0, 10)
        write_demo(es.Writer(path), 1)
        for name in range(2, 6):
            play(buffer, name, 10)
        assert {name for name, _ in drawn(buffer.sample(999))} == {1, 4, 5}
    assert names(path) == [1, 4, 5]


def test_a_merged_copy_of_a_buffers_episode_is_not_evicted(path, tmp_path):
    with es.ReplayBuffer(tmp_path / "played", SIGNATURE, capacity=20) as buffer:
        play(buffer, 0, 10)
    es.merge([buffer.path], path)
    with es.ReplayBuffer(path, capacity=20) as buffer:
        for name in range(1, 4):
            play(buffer, name, 10)
    assert names(path) == [0, 2, 3]


def test_a_reopened_buffer_goes_on_from_its_run_after_any_edit(path):
    with es.Writer(path, SIGNATURE) as writer:
        write_demo(writer, 0)
        with es.ReplayBuffer(path, capacity=20) as buffer:
            play(buffer, 1, 10)
            play(buffer, 2, 10)
        writer.trim(1, 1)
        writer.relabel(2, task="other")
        writer.compact()
    with pytest.raises(ValueError, match="has 19 steps, so capacity=15 would delete some"):
        es.ReplayBuffer(path, capacity=15)
    with es.ReplayBuffer(path, capacity=20) as buffer:
        play(buffer, 3, 10)
    assert names(path) == [0, 2, 3]


@pytest.mark.usefixtures("grouped")
def test_a_journal_that_is_recovered_evicts_no_demo(path, tmp_path):
    write_demo(es.Writer(path, SIGNATURE), 0)
    with es.ReplayBuffer(path, capacity=160, commit_within=60) as buffer:
        for name in range(1, 39):
            play(buffer, name, 5)
        copy = shutil.copytree(path, tmp_path / "copy")
    assert es.repair(copy).journaled
    assert names(copy) == names(path) == [0, *range(7, 39)]


@pytest.mark.usefixtures("grouped")
def test_the_folder_stays_bounded_behind_its_demos(path):
    signature = SIGNATURE | {"obs": es.Field((4096,), "uint8")}
    frames = np.random.default_rng(0).integers(1, 256, (64, 4096), np.uint8)
    with es.Writer(path, signature, shard_steps=32) as writer:
        writer.add_episode({"obs": frames, "action": [1] * 64, "reward": [0] * 64}, terminated=True)
    sizes = []
    with es.ReplayBuffer(path, capacity=256, demos=path) as buffer:
        for _ in range(50):
            for frame in frames[:32]:
                buffer.add({"obs": frame, "action": 0, "reward": 0.0})
            buffer.end(terminated=True)
            sizes.append(sum(file.stat().st_size for file in (path / "steps/obs").iterdir()))
        batch = buffer.sample(64)
    assert (batch["obs"] == frames[batch["sample/step"]]).all()
    assert max(sizes) < 1.3 * (256 + 2 * 64 + 2 * 32) * 4096
    assert (es.open(path)[0]["obs"] == frames).all() and not es.verify(path)
    assert len(list((path / "episodes/table").iterdir())) < 5
