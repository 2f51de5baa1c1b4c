"""What all drop-ins promise: they delete only what they added, copy what they are given, and refuse absurd sizes."""

import numpy as np
import pytest
import torch

import episodestore as es
from episodestore.adapters import robobase, yarr
from episodestore.adapters.mlagents import AgentBuffer
from episodestore.adapters.torch import loader
from tests.adapters import test_robobase as robo
from tests.adapters.mlagents import test_buffer as agents
from tests.adapters.yarr import test_buffers as rvt

HUGE = 10**9


def contents(path, name):
    return [episode[name].reshape(-1).tolist() for episode in es.open(path)]


def size_of(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize("kept", range(8))
def test_an_agent_buffer_truncates_demos_out_of_itself_but_not_off_the_disk(path, kept):
    agents.filled(path)
    demos = contents(path, "obs:0")
    buffer = AgentBuffer(path, sequence_length=3)
    buffer.add(agents.fields(40, 4))
    buffer.add(agents.fields(50, 1))
    buffer.shuffle()
    buffer.truncate(3 * kept)
    buffer.add(agents.fields(60, 1))
    held = [*agents.BLOCKS, [40, 41, 42], [43, 0, 0], [50, 0, 0], [60, 0, 0]][7 - kept :]
    assert sorted(agents.blocks(buffer["obs:0"])) == held
    own = [value for block in held for value in block if value >= 40]
    assert contents(path, "obs:0")[:3] == demos and np.concatenate(contents(path, "obs:0")[3:]).tolist() == own
    buffer.reset_agent()
    assert buffer.num_experiences == 0 and contents(path, "obs:0") == demos and es.verify(path) == []


def test_robobases_capacity_and_purge_leave_demos_alone_and_bound_the_disk(path):
    demos = robo.make(save_dir=path, purge_replay_on_shutdown=False)
    robo.fill(demos, 1, 10)
    demos.shutdown()
    before = contents(path, "x")
    buffer = robo.make(save_dir=path, replay_capacity=25)
    sizes = []
    for number in range(2, 22):
        robo.fill(buffer, number, 10)
        assert buffer.sample(50)["x"].min() >= 100 * (number - 1)
        sizes.append(size_of(path))
    assert [steps[0] for steps in contents(path, "x")] == [100, 2000, 2100]
    assert max(sizes[10:]) < 1.1 * max(sizes[:10])
    later = robo.make(save_dir=path, replay_capacity=25)
    assert set(later.sample(200)["x"].reshape(-1) // 100) == {20, 21}
    later.shutdown()
    buffer.shutdown()
    assert contents(path, "x") == before and es.verify(path) == []


def test_yarrs_capacity_and_purge_leave_recovered_episodes_alone(tmp_path):
    rvt.fill(rvt.make(), tmp_path, "open", 0, 3)
    buffer = rvt.make(replay_capacity=8)
    buffer.recover_from_disk("open", tmp_path / "open")
    for first in (10, 20, 30):
        rvt.fill(buffer, tmp_path, "open", first, 3)
    buffer.shutdown()
    assert contents(tmp_path / "open", "x") == [[0, 1, 2]]


def test_a_shutdown_that_keeps_the_replay_leaves_an_open_episode_to_repair(path):
    buffer = robo.make(save_dir=path, purge_replay_on_shutdown=False)
    for step in range(3):
        buffer.add({"x": [step]}, np.zeros(8), 0, False, False)
    with pytest.warns(UserWarning, match="repair"):
        buffer.shutdown()
    es.repair(path)
    assert contents(path, "x") == [[0, 1, 2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_step_keeps_its_own_values_of_a_reused_tensor_with_a_gradient(tmp_path, dtype):
    state = torch.zeros(8, dtype=dtype, requires_grad=True)
    first = robo.make(save_dir=tmp_path / "robobase")
    second = rvt.make()
    goal = np.array(["open"], object)
    for step in range(3):
        first.add({"x": state[:1]}, state, state[0], torch.tensor(step == 2), False)
        extras = {"lang_goal": goal, "demo": True, "keypoint_idx": step}
        second.add("open", tmp_path / "yarr", state, state[0], step == 2, False, x=state[:1], **extras)
        state.data += 1
    first.add_final({"x": state[:1]})
    second.add_final("open", tmp_path / "yarr", x=state[:1], lang_goal=goal)
    for name in ("robobase", "yarr"):
        (episode,) = es.open(tmp_path / name)
        assert episode["x"][:, 0].tolist() == episode["reward"].tolist() == [0, 1, 2] and episode.final["x"] == 3


@pytest.mark.parametrize("state", [np.zeros((2, 1), "f"), torch.zeros((2, 1), requires_grad=True)])
def test_an_agent_buffer_copies_a_field_that_waits_for_the_others(state):
    buffer = AgentBuffer()
    values = state.data if torch.is_tensor(state) else state
    for name in ("obs:0", "advantages"):
        buffer[name].extend(state)
        values += 1
    buffer.add({"obs:0": state, "advantages": state})
    assert np.ravel(buffer["obs:0"]).tolist() == [0, 0, 2, 2]
    assert np.ravel(buffer["advantages"]).tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: robo.make(action_shape=(HUGE, 8)), "action_shape"),
        (lambda: robo.make(sequential=True, transition_seq_len=HUGE), "transition_seq_len"),
        (lambda: robo.make(robobase.PrioritizedReplayBuffer, replay_capacity=HUGE), "replay_capacity"),
        (lambda: robo.make().sample(HUGE**2), "batch_size"),
        (lambda: rvt.make(timesteps=HUGE), "timesteps"),
        (lambda: rvt.make(yarr.PrioritizedReplayBuffer, replay_capacity=HUGE), "replay_capacity"),
        (lambda: rvt.make(timesteps=10**6).sample_transition_batch(HUGE), "batch_size"),
        (lambda: rvt.make().sample_index_batch(HUGE**2), "batch_size"),
        (lambda: AgentBuffer(sequence_length=HUGE), "sequence_length"),
        (lambda: AgentBuffer(max_teammates=HUGE), "max_teammates"),
        (lambda: agents.filled().sample_mini_batch(HUGE**2), "batch_size"),
        (lambda: agents.filled()["obs:0"].get_batch(training_length=HUGE), "training_length"),
    ],
)
def test_an_absurd_size_is_refused_by_name(call, name):
    with pytest.raises(es.EpisodeStoreError, match=name):
        call()


def test_a_huge_capacity_or_horizon_costs_nothing(tmp_path):
    first = robo.make(replay_capacity=HUGE, nstep=HUGE, gamma=1)
    robo.fill(first, 1, 3)
    assert first.sample(2)["reward"].tolist() == [303, 303]
    second = rvt.make(replay_capacity=HUGE, update_horizon=HUGE, gamma=1)
    rvt.fill(second, tmp_path, "open", 10, 3)
    assert second.sample_transition_batch(indices=[0])["reward"].tolist() == [33]
    assert second._store["terminal"].tolist() == [0, 0, 1, -1]  # RVT reads this.


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_says_that_its_store_was_moved(path, workers):
    with es.Writer(path) as writer:
        writer.add_episode({"x": np.arange(5.0)})
    batches = loader(es.Sampler(es.Windows(es.open(path), {"x": 0}), 2), num_workers=workers)
    path.rename(path.with_name("elsewhere"))
    with pytest.raises(es.EpisodeStoreError, match="moved") as caught:
        list(batches)
    assert "compact" not in str(caught.value).splitlines()[-1]
