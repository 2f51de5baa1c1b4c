import collections
import itertools
import re

import numpy as np
import pytest
import torch

import episodestore as es
from episodestore.adapters.yarr import (
    ObservationElement,
    PrioritizedReplayBuffer,
    PyTorchReplayBuffer,
    ReplayElement,
    UniformReplayBuffer,
)
from tests.adapters.reference import assert_same, corrections, load

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    torch.manual_seed(0)


def recorded(reference, case, folder, **changes):
    options = case["constructor"] | changes
    options |= {k: [ReplayElement(**e) for e in options[k]] for k in ("observation_elements", "extra_replay_elements")}
    buffer = UniformReplayBuffer(**options)
    for e in reference[case["input"]]:
        place, goal = (e["task"], folder / e["task"]), np.array([e["lang_goal"]], object)
        for t in range(e["length"]):
            step = (e[name][t] for name in ("action", "reward", "terminal", "timeout"))
            buffer.add(*place, *step, obs=e["obs"][t], step_id=e["step_id"][t], lang_goal=goal)
        buffer.add_final(*place, obs=e["final_obs"])
    return buffer


def assert_case(buffer, case):
    batch = buffer.sample_transition_batch(case["call"]["batch_size"], case["call"]["indices"])
    assert batch.keys() == case["result"].keys() | {"tasks"}
    for key, expected in case["result"].items():
        assert_same(batch[key], expected, key)


def make(kind=UniformReplayBuffer, **options):
    """A buffer with the kinds of elements that RVT has."""
    observations = [ObservationElement("x", (1,), np.float32), ReplayElement("lang_goal", (1,), object)]
    extras = [ReplayElement("demo", (), bool), ReplayElement("keypoint_idx", (), int)]
    usual = {"batch_size": 3, "replay_capacity": 300, "action_shape": (8,), "disk_saving": True}
    return kind(observation_elements=observations, extra_replay_elements=extras, **usual | options)


def fill(buffer, root, task, first, length, **options):
    goal = np.array([f"{task} it"], object)
    for t in range(length):
        step = {"x": [first + t], "lang_goal": goal, "demo": True, "keypoint_idx": t}
        buffer.add(task, root / task, np.zeros(8), first + t, t == length - 1, False, **step, **options)
    buffer.add_final(task, root / task, x=[first + length], lang_goal=goal)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The folders of two tasks, with 5 steps and 2."""
    buffer, root = make(), tmp_path_factory.mktemp("replay")
    for task, first, length in [("open", 0, 3), ("open", 10, 2), ("push", 20, 2)]:
        fill(buffer, root, task, first, length)
    return root


def recovered(root, *args, **options):
    buffer = make(*args, **options)
    for task in ("open", "push"):
        buffer.recover_from_disk(task, root / task)
    return buffer


@pytest.mark.parametrize("number", range(8))
def test_every_case_is_as_in_yarr(shared, tmp_path, number):
    reference = load(shared, "yarr")
    assert len(reference["cases"]) == 8
    case = reference["cases"][number]
    buffer = recorded(reference, case, tmp_path)
    assert_case(buffer, case)
    # YARR wrongly leaves out the last episode's last steps when the horizon is 3.
    wronged = [11, 12] if case["constructor"]["update_horizon"] == 3 else []
    valid = case["valid_indices"] + wronged
    assert buffer.add_count == case["add_count"]
    assert [index for index in range(-1, 102) if buffer.is_valid_transition(index)] == valid
    for run in case.get("enumeration", ()):
        assert buffer.prepare_enumeration() == run["prepare_enumeration"] + len(wronged)
        size = run["batch_size"] or 4
        batches = [valid[at : at + size] for at in range(0, len(valid), size)]
        for expected in [*batches, batches[0]] if wronged else run["indices"]:
            assert buffer.enumerate_next_transition_batch(run["batch_size"])["indices"].tolist() == expected
    with pytest.raises(ValueError, match="index 4"):
        buffer.sample_transition_batch(1, [4])


@pytest.mark.parametrize("number", range(8))
def test_yarrs_faults_have_the_correct_answers(shared, tmp_path, number):
    reference = load(shared, "yarr")
    assert len(reference["peer_faults"]) == 8
    fault = reference["peer_faults"][number]
    shape = {key: value for key, value in fault["constructor"].items() if key != "disk_saving"}.items()
    cases = [c for c in reference["cases"] if c["input"] == fault["input"] and shape <= c["constructor"].items()]
    assert cases
    for at, case in enumerate(cases):
        buffer = recorded(reference, case, tmp_path / str(at), **fault["constructor"])
        if "peer_raises" in fault:
            assert_case(buffer, case)
            continue
        indices = [int(index) for index in re.search(r"\[(.*)\]", fault["call"])[1].split(",")]
        batch = buffer.sample_transition_batch(len(indices), indices)
        assert all(map(buffer.is_valid_transition, indices))
        got = zip(batch["reward"], batch["obs_tp1"][:, -1, 0], batch["terminal"])
        assert list(got) == corrections(fault["correct"])


def test_rvts_fill_replay_finds_what_it_reads_and_the_folders_reopen(tmp_path):
    replay, written = make(), {}
    for task, lengths in {"open": [3, 1], "push": [2]}.items():
        assert replay._disk_saving
        (tmp_path / task).mkdir()
        for length in lengths:
            fill(replay, tmp_path, task, 10 * length, length)
        at = replay._task_index[task]
        start = replay._task_replay_start_index[at]
        written[task] = replay._store["terminal"][start : start + replay._task_add_count[at].value].tolist()
        np.save(tmp_path / task / "replay_info.npy", written[task])
    assert written == {"open": [0, 0, 1, -1, 1, -1], "push": [0, 1, -1]}
    again = recovered(tmp_path)
    again.recover_from_disk("push", tmp_path / "push")
    assert (again.add_count, again.prepare_enumeration()) == (9, 6)
    batch = again.sample_transition_batch(3, [7, 0, 4])
    assert batch["tasks"] == ["push", "open", "open"] and batch["x_tp1"].ravel().tolist() == [22, 31, 11]
    assert batch["lang_goal_tp1"].tolist() == [[["push it"]], [["open it"]], [["open it"]]]
    elements, arrays = again.get_transition_elements(), again.sample_transition_batch(pack_in_dict=False)
    assert [(e.shape, np.dtype(e.type)) for e in elements] == [(array.shape, array.dtype) for array in arrays]
    again.shutdown()
    assert es.open(tmp_path / "open").num_steps == 4


@pytest.mark.parametrize("workers", [0, 1, 4])
def test_enumerating_gives_each_step_once_and_ends(root, workers):
    loader = PyTorchReplayBuffer(recovered(root), workers, "enumerate").dataset()
    assert len(loader) == 3
    for _ in range(2):
        batches = list(loader)
        assert [batch["reward"].tolist() for batch in batches] == [[0, 1, 2], [10, 11, 20], [21]]
    assert batches[1]["tasks"] == ["open", "open", "push"] and batches[2]["lang_goal"][0, 0, 0] == "push it"


@pytest.mark.parametrize(("mode", "share"), [("transition_uniform", 2 / 7), ("task_uniform", 1 / 2)])
def test_workers_draw_different_batches_by_the_distribution_mode(root, mode, share):
    loader = PyTorchReplayBuffer(recovered(root, batch_size=500), 2, sample_distribution_mode=mode).dataset()
    batches = list(itertools.islice(loader, 6))
    assert len({tuple(batch["indices"].tolist()) for batch in batches}) == 6
    counts = collections.Counter(reward for batch in batches for reward in batch["reward"].tolist())
    expected = [(1 - share) / 5] * 5 + [share / 2] * 2
    np.testing.assert_allclose([counts[x] / 3000 for x in (0, 1, 2, 10, 11, 20, 21)], expected, atol=0.03)


def test_steps_are_drawn_by_priority(root, tmp_path):
    buffer = recovered(root, PrioritizedReplayBuffer)
    fill(buffer, tmp_path, "lift", 30, 1, priority=3)
    assert buffer.get_priority(np.arange(13)).tolist() == [1, 1, 1, 0, 1, 1, 0, 1, 1, 0, 3, 0, 0]
    buffer.set_priority(np.array([0, 1, 2, 3, 4, 5, 7], np.int32), [0, 0, 0, 9, 0, 0, 0])
    batch = buffer.sample_transition_batch(40)
    assert collections.Counter(zip(batch["tasks"], batch["sampling_probabilities"])) == {
        ("push", 1): 10,
        ("lift", 3): 30,
    }
    assert set(buffer.sample_index_batch(8)) == {8, 10}
    with pytest.raises(ValueError, match="priorities"):
        buffer.sample_transition_batch(distribution_mode="task_uniform")


@pytest.mark.parametrize("disk_saving", [True, False])
def test_beyond_the_capacity_old_episodes_are_not_drawn_but_a_tasks_folder_keeps_them(tmp_path, disk_saving):
    buffer = make(replay_capacity=10, disk_saving=disk_saving)
    for first, task in enumerate(["open", "push", "open", "lift"]):
        fill(buffer, tmp_path, task, 10 * first, 3)
    batch = buffer.sample_transition_batch(99, distribution_mode="task_uniform")
    assert dict(zip(batch["indices"], batch["reward"])) == {8: 20, 9: 21, 0: 22, 2: 30, 3: 31, 4: 32}
    assert (buffer.is_full(), buffer.cursor()) == (True, 6)
    assert sum(len(es.open(folder)) for folder in tmp_path.iterdir()) == 4 * disk_saving


def test_folders_that_cannot_serve_are_refused(root, tmp_path):
    (tmp_path / "0.replay").write_bytes(b"")
    with pytest.raises(es.FormatError, match="fill it again"):
        make().recover_from_disk("open", tmp_path)
    with pytest.raises(es.SignatureError, match="other elements"):
        recovered(root, action_shape=(7,))
    with pytest.raises(ValueError, match="recover_from_disk first"):
        fill(make(), root, "open", 0, 1)
    with pytest.raises(es.NoSamplesError):
        PyTorchReplayBuffer(make(), sample_mode="enumerate").dataset()
    for modes in [("shuffle",), ("random", "uniform"), ("enumerate", "task_uniform")]:
        with pytest.raises(ValueError, match=modes[-1]):
            PyTorchReplayBuffer(make(), 0, *modes)
