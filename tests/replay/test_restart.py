"""What outlives a buffer's process besides its episodes, and a learner beside actors."""

import shutil
import time

import numpy as np
import pytest

import episodestore as es
from tests.replay.model import SIGNATURE, drawn, play
from tests.replay.test_durability import actor, names


@pytest.fixture(params=["close", "kill"])
def restart(request, tmp_path):
    """Return the folder that a buffer leaves."""

    def restart(buffer):
        if request.param == "kill":
            return shutil.copytree(buffer.path, tmp_path / "killed")
        buffer.close()
        return buffer.path

    return restart


def set_error(buffer, id_, step, error):
    buffer.update_priorities({"sample/episode_id": [id_], "sample/step": [step]}, [error])


@pytest.mark.usefixtures("grouped")
def test_a_step_with_most_of_the_priority_keeps_it_and_the_capacity_stays(path, restart):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=500, prioritized={"alpha": 1, "epsilon": 0})
    play(buffer, 0, 21)
    set_error(buffer, 0, 0, 1)
    play(buffer, 1, 40)
    play(buffer, 2, 30, end=None)
    set_error(buffer, 2, 7, 360)
    play(buffer, 2, 30, first=30)
    set_error(buffer, 2, 29, 1)
    again = es.ReplayBuffer(restart(buffer))
    assert drawn(again.sample(5000)).count((2, 7)) / 5000 == pytest.approx(0.8, abs=0.001)
    assert again.capacity == 500
    play(again, 3, 1)
    assert drawn(again.sample(5000)).count((3, 0)) / 5000 == pytest.approx(360 / 810, abs=0.02)


def test_the_draws_go_on_where_they_were(path, tmp_path, restart):
    buffer, steady = (es.ReplayBuffer(folder, SIGNATURE, seed=5) for folder in (path, tmp_path / "steady"))
    for one in (buffer, steady):
        play(one, 0, 50)
        first = drawn(one.sample(20))
    folder = restart(buffer)
    assert drawn(es.ReplayBuffer(folder).sample(20)) == drawn(steady.sample(20)) != first
    assert drawn(es.ReplayBuffer(folder, seed=5).sample(20)) == drawn(steady.sample(20))
    assert drawn(es.ReplayBuffer(folder, seed=6).sample(20)) != drawn(steady.sample(20))


def test_what_is_given_replaces_what_the_folder_remembers(path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=10, prioritized={"alpha": 1, "epsilon": 0}) as buffer:
        play(buffer, 0, 2)
        set_error(buffer, 0, 1, 9)
    with es.ReplayBuffer(path, capacity=None, prioritized={"alpha": 0.5}) as buffer:
        assert drawn(buffer.sample(400)).count((0, 1)) == 300
    assert es.ReplayBuffer(path, prioritized=False).sample(1).keys().isdisjoint({"sample/weight"})
    (path / "_store/buffer.json").write_text("{")
    with pytest.raises(es.CorruptStoreError, match="capacity= and prioritized= again"):
        es.ReplayBuffer(path)
    assert es.ReplayBuffer(path, capacity=5, prioritized=False).capacity == es.ReplayBuffer(path).capacity == 5


def test_the_file_of_priorities_stays_bounded_and_a_torn_end_costs_one_update(path, monkeypatch):
    monkeypatch.setattr("episodestore.replay.priority_log._SPARE_BYTES", 500)
    with es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": 1, "epsilon": 0}) as buffer:
        play(buffer, 0, 2)
        for error in [*range(200, 0, -1), 3, 7]:
            set_error(buffer, 0, 1, error)
    file = path / "_store/priorities"
    assert file.stat().st_size < 1500
    file.write_bytes(file.read_bytes()[:-1])
    assert drawn(es.ReplayBuffer(path).sample(400)).count((0, 1)) == 300


def test_priorities_stay_with_an_episode_that_gets_another_id(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": 1})
    play(buffer, 0, 5, end=None)
    buffer.update_priorities({"sample/episode_id": [0] * 4, "sample/step": range(4)}, [0, 0, 1, 0])
    with es.ReplayBuffer(path) as other:
        play(other, 1, 4)
    batch = buffer.sample(500)
    assert set(drawn(batch)) == {(0, 2), (1, 0), (1, 1), (1, 2), (1, 3)}
    assert (batch["sample/episode_id"] != batch["obs"][:, 0]).all()


def test_errors_reach_an_episode_whose_id_went_to_another_since_its_batch(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": 1})
    play(buffer, 0, 5, end=None)
    batch = buffer.sample(4)
    with es.ReplayBuffer(path) as other:
        play(other, 1, 4)
    assert buffer.num_valid == 8
    buffer.update_priorities(batch, np.zeros(4))
    assert {name for name, _ in drawn(buffer.sample(100))} == {1}


def test_a_learner_that_adds_nothing_draws_all_that_a_killed_actor_had_ended(path):
    learner = es.ReplayBuffer(path, SIGNATURE, prioritized=True)
    with actor(path, within=600, episodes=10**4) as child:
        ended = [child.stdout.readline() for _ in range(50)]
        child.kill()
        ended += child.stdout.readlines()
    time.sleep(0.002)
    batch = learner.sample(20 * learner.num_valid)
    found = sorted({name for name, _ in drawn(batch)})
    assert found == list(range(len(found))) == names(es.open(path)) and len(found) - len(ended) in (0, 1)
    learner.update_priorities(batch, np.where(batch["obs"][:, 0] == 7, 1e9, 0))
    assert {name for name, _ in drawn(learner.sample(20))} == {7}
