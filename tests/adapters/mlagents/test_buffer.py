import enum
import io
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace as Plain

import numpy as np
import pytest

import episodestore as es
from episodestore.adapters.mlagents import AgentBuffer, AgentBufferField, BufferException
from tests.adapters.reference import assert_same, load

f32, i32 = np.float32, np.int32
Key = enum.Enum("Key", {"OBS": "obs", "ADVANTAGES": "advantages", "MASKS": "masks"})


def action(of):
    return Plain(continuous=f32(of["continuous_action"]), discrete=i32(of["discrete_action"]))


def trajectory_of(episode):
    steps = []
    for t in range(episode["length"]):
        s = {name: values[t] for name, values in episode.items() if name[:5] not in ("lengt", "next_")}
        team = [
            Plain(obs=[f32(m["obs"])], reward=m["reward"], action=action(m), done=m["done"]) for m in s["teammates"]
        ]
        s |= {"obs": [f32(s["obs"])], "action": action(s), "action_mask": [np.array(s["action_mask"])]}
        s |= {"prev_action": i32(s["prev_action"]), "memory": f32(s["memory"]), "group_status": team}
        steps.append(
            Plain(**s, action_probs=Plain(continuous=s["continuous_log_probs"], discrete=s["discrete_log_probs"]))
        )
    mates = [[f32(obs)] for obs in episode["next_teammate_obs"]]
    return Plain(steps=steps, next_obs=[f32(episode["next_obs"])], next_group_obs=mates)


def assert_field(got, expected, place):
    if isinstance(expected, list):
        assert len(got) == len(expected), place
        for slot, one in zip(got, expected):
            assert_same(slot, one, place)
    elif expected.get("ragged"):
        assert [[mate.tolist() for mate in team] for team in got] == expected["values"], place
        assert {mate.dtype.name for team in got for mate in team} == {expected["dtype"]} - {None}, place
    else:
        assert_same(np.array(got), expected | {"dtype": expected.get("real_dtype", expected["dtype"])}, place)


def test_every_case_is_as_in_mlagents(shared):
    reference = load(shared, "mlagents")
    trajectories = [trajectory_of(episode) for episode in reference["episodes"]]
    whole, sizes = AgentBuffer(sequence_length=3, max_teammates=3), []
    singles = [AgentBuffer(max_teammates=2) for _ in trajectories]
    for single, trajectory in zip(singles, trajectories):
        single.add(trajectory)
        whole.add(trajectory)
        sizes.append(whole.num_experiences)
    for case in reference["cases"]:
        call, name = dict(case["call"]), case["name"]
        method, source = call.pop("method"), whole if case["episodes_added"][1:] else singles[case["episodes_added"][0]]
        if "rows" in name:
            source = source.make_mini_batch(*map(int, name.partition("rows")[2].split("to")))
        if "raises" in case:
            with pytest.raises(BufferException):
                source["obs:0"].get_batch(**call)
            continue
        if method in ("Trajectory.to_agentbuffer", "resequence_and_append"):
            assert set(source) == set(case["result"]) and case.get("num_experiences_after_each", sizes) == sizes
        for key, expected in case["result"].items():
            got = source[key]
            if method.endswith("get_batch"):
                got = got.get_batch(**call)
            elif method.endswith("padded_to_batch"):
                got = got.padded_to_batch(float(call["pad_value"]))
            elif "slice" in call:
                got = got[::3]
            assert_field(got, expected, (name, key))
    assert [(e.terminated, e.truncated) for e in es.open(whole.path)] == [(True, False), (False, True), (False, False)]


def fields(first, length, padding=0):
    """A trajectory as a trainer has it, under enum keys, whose step t has first + t and t % 3 teammates."""
    values, zeros = list(f32(range(first, first + length + 1))), [f32(0)] * padding
    teams = [[value + 1000 * (mate + 1) for mate in range(t % 3)] for t, value in enumerate(values)]
    columns = {(Key.OBS, 0): values[:-1] + zeros, "next_obs:0": values[1:] + zeros, Key.ADVANTAGES: values[:-1] + zeros}
    columns |= {"group_obs:0": teams[:-1] + [[]] * padding, "next_group_obs:0": teams[1:] + [[]] * padding}
    return columns | {Key.MASKS: [1.0] * length + zeros}


def filled(path=None):
    return fill(AgentBuffer(path, sequence_length=3, max_teammates=2))


def fill(buffer):
    for columns in (fields(10, 4, 2), fields(20, 3), fields(30, 2, 1)):
        for key, column in columns.items():  # All that ML-Agents' resequence_and_append asks of its target.
            buffer[key].extend(column)
    return buffer


BLOCKS = [[10, 11, 12], [13, 0, 0], [20, 21, 22], [30, 31, 0]]


def blocks(field):
    return np.reshape(field, (-1, 3)).tolist()


@pytest.mark.parametrize("options", [{"sequence_length": 3, "max_teammates": 2}, {}])
def test_an_on_policy_update_normalises_shuffles_and_clears(options):
    buffer = fill(AgentBuffer(**options))
    assert blocks(buffer[Key.OBS, 0]) == BLOCKS and Key.MASKS in buffer and len(buffer["memory"]) == 0
    buffer[Key.ADVANTAGES].set(-np.array(buffer[Key.ADVANTAGES].get_batch()))
    np.random.seed(0)
    buffer.shuffle(sequence_length=3)
    batch = buffer.make_mini_batch(0, 12)
    obs = np.asarray(batch[Key.OBS, 0])
    assert blocks(obs) != BLOCKS == sorted(blocks(obs)) and batch.num_experiences == 12
    assert list(batch[Key.ADVANTAGES]) == list(-obs) and list(batch[Key.MASKS]) == list(obs > 0)
    assert list(batch["next_obs:0"]) == list(obs + (obs > 0)) and batch.get(Key.MASKS) is batch["masks"]
    expected = [np.where(obs % 10 % 3 > mate, obs + 1000 * (mate + 1), np.nan) for mate in (0, 1)]
    np.testing.assert_array_equal(batch["group_obs:0"].padded_to_batch(np.nan), expected)
    buffer.add(fields(40, 1, 0 if options else 2))
    assert list(buffer[Key.ADVANTAGES]) == [*-obs, 40, 0, 0]
    buffer.reset_agent()
    assert buffer.num_experiences == len(es.open(buffer.path)) == len(list(buffer[Key.OBS, 0])) == 0
    with pytest.raises(es.NoSamplesError):
        buffer.sample_mini_batch(3)
    buffer.add(fields(50, 2, 0 if options else 1))
    assert list(buffer[Key.ADVANTAGES]) == [50, 51, 0]


def test_an_off_policy_buffer_is_sampled_truncated_and_reopened(path):
    buffer, file = filled(path), io.BytesIO()
    assert sorted(map(list, set(map(tuple, blocks(buffer.sample_mini_batch(300, 3)["obs:0"]))))) == BLOCKS
    buffer.truncate(10, 3)
    assert blocks(buffer["obs:0"]) == BLOCKS[1:] and len(es.open(path)) == 3
    buffer.truncate(6, 3)
    assert blocks(buffer["obs:0"]) == BLOCKS[2:] and len(es.open(path)) == 2
    buffer.save_to_file(file)
    again = AgentBuffer(path, sequence_length=2)
    again.load_from_file(io.BytesIO(file.getvalue()))
    assert list(again["obs:0"]) == [20, 21, 22, 0, 30, 31] and es.verify(path) == []
    again.add(fields(40, 1))
    with pytest.raises(BufferException, match="its own path"):
        buffer.reset_agent()


@pytest.mark.parametrize("kept", range(6))
def test_what_is_truncated_after_a_shuffle_does_not_come_back(path, kept):
    np.random.seed(0)
    buffer = filled(path)
    buffer[Key.ADVANTAGES].set(-np.array(buffer[Key.ADVANTAGES]))
    buffer.shuffle()
    shuffled, newest = blocks(buffer["obs:0"]), BLOCKS[max(0, 4 - kept) :]
    buffer.truncate(3 * kept)
    assert blocks(buffer["obs:0"]) == [block for block in shuffled if block in newest]
    assert list(buffer[Key.ADVANTAGES]) == [-value for value in buffer["obs:0"]]
    buffer.add(fields(40, 1))
    assert blocks(AgentBuffer(path, sequence_length=3)["obs:0"]) == [*newest, [40, 0, 0]] and es.verify(path) == []


def test_a_temporary_store_goes_with_its_buffer_or_after_a_kill_with_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    script = "from episodestore.adapters.mlagents import *; b = AgentBuffer(); print(b.path, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as other:
        theirs, first = Path(other.stdout.readline().strip()), filled()
        assert theirs.is_relative_to(tmp_path) and len(es.open(theirs)) == 0
        other.kill()
    second = AgentBuffer()
    assert not theirs.exists() and blocks(first["obs:0"]) == BLOCKS
    del first, second
    assert list(tmp_path.iterdir()) == []


def test_a_lone_agent_with_continuous_actions_needs_no_options():
    moves, buffer = Plain(continuous=f32([1, 2]), discrete=i32([])), AgentBuffer(sequence_length=2)
    usual = {"action": moves, "action_probs": moves, "action_mask": None, "prev_action": i32([]), "memory": None}
    usual |= {"done": False, "interrupted": False, "group_status": [], "group_reward": 0, "obs": [f32([1])]}
    for reward in (0, 0.5):
        buffer.add(Plain(steps=[Plain(reward=reward, **usual)], next_obs=[f32([2])], next_group_obs=[]))
    batch = buffer.make_mini_batch(0, 4)
    assert list(batch["environment_rewards"]) == [0, 0, 0.5, 0] and np.shape(batch["action_mask"]) == (4, 0)
    assert batch["group_obs:0"].padded_to_batch(np.nan) == [] and "memory" not in batch


def test_what_does_not_fit_is_refused_and_costs_nothing(path):
    buffer, joined = filled(path), {key: column * 2 for key, column in fields(1, 3).items()}
    for call, message in [
        (lambda: AgentBuffer(max_teammates=1).add(fields(1, 3)), "max_teammates"),
        (lambda: AgentBuffer(path, max_teammates=5), "max_teammates=2"),
        (lambda: buffer.add(fields(1, 3, 1)), "sequence_length=3"),
        (lambda: buffer.add(joined), "one trajectory at a time"),
        (lambda: buffer.add(fields(1, 3) | {Key.ADVANTAGES: [1]}), "one length"),
        (lambda: buffer.shuffle(4), "sequence_length=3"),
        (lambda: buffer.shuffle(3, [Key.MASKS]), "together"),
        (lambda: buffer[Key.ADVANTAGES].set([1]), "12 steps"),
        (lambda: buffer.load_from_file(io.BytesIO(b"\x89HDF")), "HDF"),
        (lambda: np.asarray(buffer["group_obs:0"]), "padded_to_batch"),
    ]:
        with pytest.raises(BufferException, match=message):
            call()
    assert blocks(buffer["obs:0"]) == BLOCKS


def test_with_no_sequence_length_the_padding_outlasts_a_truncation_and_a_restart(path):
    buffer = fill(AgentBuffer(path))
    assert set(map(tuple, blocks(buffer.sample_mini_batch(300, 3)["obs:0"]))) == set(map(tuple, BLOCKS))
    buffer.truncate(10)  # As SAC calls it.
    assert blocks(buffer["obs:0"]) == blocks(AgentBuffer(path)["obs:0"]) == BLOCKS[1:]
    assert es.open(path).num_steps == 6
    with pytest.raises(BufferException, match=r"3 teammate.*room for 2"):
        buffer.add(fields(1, 1) | {"next_group_obs:0": [[1, 2, 3]]})


@pytest.mark.parametrize("kept", range(13))
def test_a_truncation_may_cut_anywhere_in_a_trajectory_or_its_padding(kept):
    buffer = fill(AgentBuffer())
    buffer.truncate(kept)
    buffer.add(fields(40, 1))
    assert list(buffer["obs:0"]) == [*np.ravel(BLOCKS)[12 - kept :], 40]
    buffer.reset_agent()
    assert len(es.open(buffer.path)) == 0


def test_a_shuffle_leaves_the_steps_after_the_last_whole_sequence_at_the_end():
    buffer = fill(AgentBuffer())
    buffer.shuffle(5)
    assert list(buffer["obs:0"][10:]) == [31, 0] and sorted(buffer["obs:0"]) == sorted(np.ravel(BLOCKS))


def test_a_temporary_buffer_is_saved_whole_and_loaded_into_another():
    file, loaded = io.BytesIO(), filled()
    saved = fill(AgentBuffer())
    saved.truncate(9)
    saved.save_to_file(file)
    del saved
    with pytest.raises(BufferException, match="not one that a temporary AgentBuffer has saved"):
        loaded.load_from_file(io.BytesIO(b"\x89HDF"))
    assert blocks(loaded["obs:0"]) == BLOCKS
    loaded.load_from_file(file)
    loaded.add(fields(40, 1))
    assert blocks(loaded["obs:0"]) == [*BLOCKS[1:], [40, 0, 0]] and es.verify(loaded.path) == []
    loaded.reset_agent()
    assert len(es.open(loaded.path)) == 0


def test_steps_that_are_appended_are_one_trajectory_which_another_buffer_takes_padded():
    source, target = AgentBuffer(), AgentBuffer()
    for t in range(3):
        source["action_mask"].append([1, t % 2], padding_value=1)
        source["group_obs:0"].append([f32([t]), f32([-t])])
    assert np.shape(source["group_obs:0"]) == (3, 2, 1) and len(es.open(source.path)) == 1
    source.resequence_and_append(target, training_length=2)
    assert target["masks"] == [1, 1, 1, 0] and np.array(target["action_mask"])[:, 1].tolist() == [0, 1, 0, 0]
    assert [len(team) for team in target["group_obs:0"]] == [2, 2, 2, 0]
    with pytest.raises(BufferException, match="always 0"):
        source["obs:0"].append(1, padding_value=1)
    with pytest.raises(BufferException, match="other keys"):
        source.resequence_and_append({})


def test_a_field_of_ones_own_is_a_list_of_steps():
    numbers, teams = AgentBufferField([4, 5, 6]), AgentBufferField()
    tail = numbers[1:]
    tail.append(7)
    assert tail == [5, 6, 7] and numbers == [4, 5, 6] and numbers != tail
    for team in ([], [f32(1), f32(2)], [f32(3)]):
        teams.append(team)
    assert np.array(teams.padded_to_batch(9)).tolist() == [[9, 1, 3], [9, 2, 9]] and teams[0] == []
