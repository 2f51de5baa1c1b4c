import collections
import itertools
import os
import pickle
import re

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils.data import DataLoader

import episodestore as es
from episodestore.adapters.robobase import PrioritizedReplayBuffer, UniformReplayBuffer
from tests.adapters.reference import assert_same, corrections, load

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def boxes(elements):
    return spaces.Dict({k: spaces.Box(-9999, 9999, tuple(e["shape"]), e["dtype"]) for k, e in elements.items()})


def recorded(reference, case):
    options = dict(case["constructor"])
    options |= {key: boxes(options[key]) for key in ("observation_elements", "extra_replay_elements")}
    buffer = UniformReplayBuffer(**options)
    for e in (reference["episodes"][number] for number in case.get("episodes_added", range(3))):
        for t in range(e["length"]):
            flags = e["terminal"][t], e["truncated"][t]
            buffer.add({"obs": e["obs"][t]}, e["action"][t], e["reward"][t], *flags, step_id=e["step_id"][t])
        buffer.add_final({"obs": e["final_obs"]})
    return buffer


def make(kind=UniformReplayBuffer, stack=1, **options):
    return kind(
        **{"action_shape": (1, 8), "observation_elements": boxes({"x": {"shape": (stack, 1), "dtype": "f"}})} | options
    )


def fill(buffer, number, length, terminal=True, truncated=False, **options):
    """Add an episode whose observation, action and reward at step t are all 100 * number + t."""
    for t in range(length):
        value, last = 100 * number + t, t == length - 1
        buffer.add({"x": [value]}, np.full(8, value), value, last and terminal, last and truncated, **options)
    buffer.add_final({"x": [100 * number + length]})


@pytest.mark.parametrize("number", range(11))
def test_every_case_is_as_in_robobase(shared, number):
    reference = load(shared, "robobase")
    assert len(reference["cases"]) == 11
    case = reference["cases"][number]
    buffer, call = recorded(reference, case), case["call"]
    if call["method"] == "sample":
        batch = buffer.sample(call["batch_size"], call["indices"])
    else:
        drawn = [buffer.sample_single() for _ in range(100)]
        distinct = {b"".join(value.tobytes() for value in sample.values()): sample for sample in drawn}
        ordered = sorted(distinct.values(), key=lambda sample: sample["indices"])
        batch = {key: np.stack([sample[key] for sample in ordered]) for key in drawn[0]}
    assert batch.keys() - {"mask/action"} == case["result"].keys()
    for key, expected in case["result"].items():
        assert_same(batch[key], expected, key)
    if "len" in case:
        assert len(buffer) == case["len"]
        assert np.unique(buffer.sample(600)["indices"]).tolist() == case["indices_seen_in_600_random_draws"]


def test_robobases_faults_have_the_correct_answers(shared):
    reference = load(shared, "robobase")
    *shortened, sequential = reference["peer_faults"]
    for case in (case for case in reference["cases"] if case["constructor"].get("nstep") == 3):
        buffer = recorded(reference, case)
        for fault in shortened:
            sample = buffer.sample_single(int(re.search(r"\[(\d+)\]", fault["call"])[1]))
            assert [(sample["reward"], sample["obs_tp1"][-1, 0], sample["terminal"])] == corrections(fault["correct"])
            assert fault["correct"].endswith(f"truncated {sample['truncated']} and discount {sample['discount']}.")
    case = next(case for case in reference["cases"] if case["name"] in sequential["correct"])
    batch = recorded(reference, case).sample(batch_size=1, indices=[2])
    assert {key: batch[key][0].tolist() for key in batch} == {k: v["values"][2] for k, v in case["result"].items()}


def test_single_actions_come_back_as_masked_sequences():
    buffer = make(action_shape=(20, 8), stack=2, batch_size=5)
    fill(buffer, 1, 25, truncated=True)
    assert buffer.sample()["action"].shape == (5, 20, 8)
    batch = buffer.sample(2, [0, 24])
    assert batch["action"][..., 0].tolist() == [list(range(100, 120)), [124] + [0] * 19]
    assert batch["mask/action"].tolist() == [[True] * 20, [True] + [False] * 19]
    assert batch["x"][..., 0].tolist() == [[100, 100], [123, 124]]
    assert batch["terminal"].tolist() == batch["truncated"].tolist() == [0, 1]


def test_genimas_chunks_are_named_at_the_first_add_or_stored_as_blocks():
    buffer = make(action_shape=(20, 8))
    with pytest.raises(es.SignatureError, match=r"\(8,\).*\(20, 8\).*ActionSequence.*action_chunks=True"):
        buffer.add({"x": [0]}, np.ones((20, 8)), 0, False, False)
    assert buffer.is_empty()
    buffer = make(action_shape=(20, 8), action_chunks=True)
    for t, rows in enumerate([20, 20, 3]):  # Genima gives each observation twice, and its last chunk is short.
        buffer.add({"x": [t]}, np.full((rows, 8), t + 1), 0, t == 2, False, x=[t])
    buffer.add_final({"x": [3]})
    batch = buffer.sample(indices=[0, 1, 2])
    assert batch["action"][..., 0].tolist() == [[1] * 20, [2] * 20, [3] * 3 + [0] * 17]
    assert batch["mask/action"].sum(axis=1).tolist() == [20, 20, 3]


def test_a_long_window_runs_on_through_whole_episodes():
    buffer = make(sequential=True, transition_seq_len=9)
    fill(buffer, 1, 1)
    fill(buffer, 2, 3)
    batch = buffer.sample(50)
    x = batch["x"][..., 0]
    assert (batch["is_first"] == (x % 100 == 0)).all() and (batch["terminal"] == np.isin(x, [101, 203])).all()
    assert (batch["is_first"][:, 1:] == batch["terminal"][:, :-1]).all()
    assert ((np.diff(x) == 1) == (batch["is_first"][:, 1:] == 0)).all()
    assert (batch["reward"] == np.where(batch["is_first"], 0, x - 1)).all()


@pytest.mark.parametrize("capacity", [100, 9, 7])
def test_the_indices_of_windows_give_the_same_windows_again(capacity):
    buffer, earlier = make(sequential=True, transition_seq_len=4, replay_capacity=capacity), None
    for number, length in enumerate([3, 1, 4, 2]):
        fill(buffer, number, length)
        batch = buffer.sample(200)
        again = buffer.sample(indices=batch["indices"])
        assert all((again[key] == batch[key]).all() for key in batch)
        if earlier and capacity == 100:  # Those that end before the newest episode outlast further ones.
            older = (earlier["x"][..., 0] < 100 * (number - 1)).all(axis=1) & (earlier["x"][:, 0, 0] < 100)
            assert (buffer.sample(indices=earlier["indices"])["x"] == earlier["x"])[older].all()
        earlier = batch
    for index in (-1, 4 + capacity, 7 + 5 * capacity):
        with pytest.raises(ValueError, match=f"index {index} is not"):
            buffer.sample(indices=[index])


def test_the_oldest_episodes_leave_the_buffer_and_the_disk(path):
    buffer = make(replay_capacity=25, save_dir=path)
    for number in range(12):
        fill(buffer, number, 10)
    batch = buffer.sample(400)
    assert set(batch["x"].flat) == {*range(1000, 1010), *range(1100, 1110)}
    assert (batch["indices"] == (batch["reward"] // 100 * 10 + batch["reward"] % 100) % 25).all()
    assert (buffer.sample(indices=batch["indices"])["x"] == batch["x"]).all()
    assert (len(buffer), buffer.add_count, buffer.is_full(), es.open(path).num_steps) == (25, 120, True, 20)
    assert len(os.listdir(path / "steps/action")) <= 4 and es.verify(path) == []


def test_a_store_is_reopened_and_only_what_a_buffer_added_is_purged(path):
    first = make(save_dir=path, purge_replay_on_shutdown=False)
    fill(first, 1, 3)
    first.shutdown()
    second = make(PrioritizedReplayBuffer, save_dir=path)
    fill(second, 2, 2)
    assert set(second.sample(100)["x"].flat) == {100, 101, 102, 200, 201}
    second.shutdown()
    assert [episode["x"][0, 0] for episode in es.open(path)] == [100]
    with pytest.raises(ValueError, match="shut down"):
        second.sample()
    with pytest.raises(ValueError, match="has 3 steps"):
        make(save_dir=path, replay_capacity=2)


def test_two_buffers_cannot_mix_their_episodes_in_one_folder(path):
    online, demos = make(save_dir=path), make(save_dir=path)
    fill(online, 1, 2)
    with pytest.raises(ValueError, match="its own folder"):
        fill(demos, 2, 2)
    online.shutdown()
    assert len(es.open(path)) == 0


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_draw_their_own_batches_and_follow_new_episodes(context):
    buffer = make(replay_capacity=60, batch_size=16)
    fill(buffer, 0, 30)
    workers = 2 if context == "fork" else 1
    options = {"num_workers": workers, "multiprocessing_context": context}
    same_seed = (lambda _: np.random.seed(0)) if context == "fork" else None
    batches = iter(DataLoader(buffer, batch_size=16, worker_init_fn=same_seed, **options))
    assert len({tuple(next(batches)["indices"].tolist()) for _ in range(8)}) == 8
    for number in range(1, 7):
        fill(buffer, number, 30)
        batch = next(batches)
        assert (batch["x_tp1"] == batch["x"] + 1).all() and (batch["action"] == batch["x"]).all()
    late = list(itertools.islice(batches, 2 * workers, 2 * workers + 6))
    assert {int(x) // 100 for batch in late for x in batch["reward"]} == {5, 6}


def test_steps_are_drawn_by_priority():
    buffer = make(PrioritizedReplayBuffer, replay_capacity=6)
    fill(buffer, 0, 2, priority=3)
    fill(buffer, 1, 2)
    assert buffer.get_priority(np.arange(6)).tolist() == [3, 3, 3, 3, 0, 0]
    for priorities in ([1, 0, 2, 5], [4, 2, 2, 0]):
        buffer.set_priority(np.arange(4), priorities)
        batch = buffer.sample(800)
        np.testing.assert_allclose(np.bincount(batch["indices"], minlength=4) / 100, priorities, atol=0.05)
        assert (batch["sampling_probabilities"] == np.take(priorities, batch["indices"])).all()
    fill(buffer, 2, 3)
    buffer.set_priority([1], [99])  # It has left the buffer.
    assert collections.Counter(buffer.sample(170)["reward"].tolist()) == {100: 20, 200: 50, 201: 50, 202: 50}
    with pytest.raises(ValueError, match="finite"):
        buffer.set_priority([2], [np.nan])
    buffer.set_priority(np.arange(6), np.zeros(6))
    with pytest.raises(es.NoSamplesError, match="priority 0"):
        buffer.sample()
    with pytest.raises(es.EpisodeStoreError, match="priorities must make an array of numbers"):
        buffer.set_priority([3], ["high"])
    buffer.set_priority(torch.tensor([3]), torch.ones(1, requires_grad=True))
    assert set(buffer.sample()["reward"].tolist()) == {101}


def test_an_open_episodes_steps_have_priorities_which_they_keep_when_it_ends():
    buffer = make(PrioritizedReplayBuffer, replay_capacity=6)
    fill(buffer, 0, 4, priority=2)
    for t in range(3):
        buffer.add({"x": [100 + t]}, np.zeros(8), 100 + t, t == 2, False)
    assert buffer.get_priority([4, 5, 6, -2]).tolist() == [2, 2, 0, 0]
    buffer.set_priority([5, 4, 0], [0, 7, 3])  # The last step will take 0, which still names a step that is drawn.
    assert buffer.get_priority(np.arange(6)).tolist() == [3, 2, 2, 2, 7, 0]
    assert set(buffer.sample(50)["reward"].tolist()) == {0, 1, 2, 3}
    buffer.add_final({"x": [103]})
    assert collections.Counter(buffer.sample(90)["reward"].tolist()) == {100: 70, 102: 20}
    fill(buffer, 2, 1)
    assert buffer.get_priority([1]) == 7
    with pytest.raises(AssertionError, match="must be an array"):
        buffer.get_priority(1)


def test_a_converted_episode_is_laid_out_as_a_window():
    buffer = make(sequential=True, transition_seq_len=4)
    fill(buffer, 1, 3)
    rows = np.arange(100, 104)
    episode = buffer.convert_episode_layout({"x": rows[:, None], "reward": rows, "terminal": np.int8([0, 0, 1, -1])})
    window = buffer.sample_single(3)
    assert {key: values.tolist() for key, values in episode.items()} == {key: window[key].tolist() for key in episode}
    with pytest.raises(NotImplementedError, match="sequential=True"):
        make().convert_episode_layout(episode)


def test_windows_are_not_drawn_by_priority_since_none_would_hold_a_last_reward():
    with pytest.raises(ValueError, match="use UniformReplayBuffer"):
        make(PrioritizedReplayBuffer, sequential=True, transition_seq_len=2)


def test_workers_draw_by_the_priorities_that_the_learner_sets():
    buffer = make(PrioritizedReplayBuffer, batch_size=8)
    fill(buffer, 0, 10)
    batches = iter(DataLoader(buffer, batch_size=8, num_workers=2))
    assert next(batches)["sampling_probabilities"].tolist() == [1] * 8
    fill(buffer, 1, 5)
    buffer.set_priority(np.arange(15), np.arange(15) == 12)
    assert [batch["reward"].tolist() for batch in itertools.islice(batches, 4, 6)] == [[102] * 8] * 2


def test_a_copy_draws_but_does_not_add():
    buffer = make(PrioritizedReplayBuffer)
    copy = pickle.loads(pickle.dumps(buffer))
    fill(buffer, 1, 1)
    assert copy.sample(1)["reward"] == 100
    with pytest.raises(ValueError, match="can only draw"):
        fill(copy, 2, 1)


def test_preprocessing_sees_every_observation():
    buffer = make(preprocessing_fn=[lambda steps: [step | {"x": np.multiply(step["x"], 2)} for step in steps]])
    fill(buffer, 1, 1)
    sample = buffer.sample_single()
    assert (sample["x"].item(), sample["x_tp1"].item()) == (200, 202)


def test_calls_out_of_turn_are_refused_and_cost_nothing():
    buffer, step = make(replay_capacity=2), ({"x": [1]}, np.zeros(8), 0)
    with pytest.raises(es.NoSamplesError, match="add_final"):
        buffer.sample()
    with pytest.raises(ValueError, match="none is open"):
        buffer.add_final({"x": [0]})
    buffer.add(*step, False, False)
    with pytest.raises(ValueError, match="neither terminal nor truncated"):
        buffer.add_final({"x": [0]})
    with pytest.raises(es.SignatureError, match="unknown field 'demo'"):
        buffer.add(*step, True, False, demo=1)
    buffer.add(*step, True, False)
    with pytest.raises(ValueError, match="call add_final"):
        buffer.add(*step, False, False)
    with pytest.raises(es.SignatureError, match="lacks 'x'"):
        buffer.add_final({})
    buffer.add_final({"x": [7]})
    assert buffer.sample(indices=[0, 1])["x_tp1"].ravel().tolist() == [1, 7]
    for size, indices in [(1, [2]), (1, [-1]), (2, [0])]:
        with pytest.raises(ValueError, match=r"index|indices"):
            buffer.sample(size, indices)
    with pytest.raises(ValueError, match="longer than replay_capacity"):
        fill(buffer, 0, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_shape": ()}, "action sequence"),
        ({"action_shape": (4, 8), "sequential": True}, "single actions"),
        ({"reward_shape": (3,)}, "one number"),
        ({"reward_dtype": np.float64}, "float32"),
        ({"stack": 4, "replay_capacity": 3}, "not enough capacity.* 4 steps"),
        ({"stack": 2, "nstep": 5, "replay_capacity": 5}, "not enough capacity.* 6 steps"),
        ({"sequential": True, "transition_seq_len": 4, "replay_capacity": 3}, "not enough capacity"),
        ({"nstep": 0}, "nstep .* at least 1"),
        ({"observation_elements": None}, "frame-stack"),
        ({"extra_replay_elements": boxes({"x_tp1": {"shape": (), "dtype": "f"}})}, "taken"),
        ({"preprocessing_fn": [list], "preprocess_every_sample": True}, "collate_fn"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message, path):
    with pytest.raises(es.EpisodeStoreError, match=message):
        make(save_dir=path, **options)
    assert not path.exists()


def test_a_step_that_someone_trimmed_away_is_refused_and_not_read_from_other_rows(path):
    buffer = make(save_dir=path)
    fill(buffer, 1, 5)
    fill(buffer, 2, 5)
    with es.Writer(path) as writer:
        writer.trim(0, 0, 2)
    with pytest.raises(es.EpisodeStoreError, match="trimmed"):
        buffer.sample(indices=[3])
