"""What short scripts do to their rows: shuffle them, add one, pad them, or leave a flag out."""

import bz2
import csv
import lzma
import pickle

import numpy as np
import pytest

import episodestore as es
from tests.formats.array_sets import answers, endings, imported, lengths, rows

LENGTHS = [4, 7, 5]
IDS = np.repeat(range(3), LENGTHS)
STEPS = np.concatenate([np.arange(length) for length in LENGTHS])
SEEN, ACTIONS = np.random.default_rng(0).random((2, 16, 2))
REWARDS = np.arange(1.0, 17)
ENDS = np.isin(np.arange(16), np.cumsum(LENGTHS) - 1)
ORDERS = {
    "shuffled": np.random.default_rng(0).permutation(16),
    "interleaved": np.lexsort((IDS, STEPS)),
    "in_blocks": np.lexsort((IDS, STEPS // 2)),
    "wrapped": np.roll(np.arange(16), 2),
    "shuffled_within": np.lexsort((SEEN[:, 0], IDS)),
}


def table(folder, order=slice(None), **columns):
    np.savez(folder / "a.npz", **{name: v[order] for name, v in {"obs": SEEN, "actions": ACTIONS, **columns}.items()})
    return folder / "a.npz"


def pickled(file, content, opener=open):
    with opener(file, "wb") as stream:
        pickle.dump(content, stream)
    return file


def cut(values):
    return np.split(values, np.cumsum(LENGTHS)[:-1])


def check(store):
    assert lengths(store) == LENGTHS
    assert np.array_equal(rows(store, "obs"), SEEN)
    assert np.array_equal(rows(store, "action"), ACTIONS)


@pytest.mark.parametrize("order", ORDERS)
def test_episode_numbers_and_steps_put_rows_in_order(tmp_path, path, order):
    store, notes = imported(table(tmp_path, ORDERS[order], episode=IDS, t=STEPS), path)
    check(store)
    assert "sorted" in notes


@pytest.mark.parametrize(("order", "runs"), [("interleaved", 15), ("in_blocks", 9)])
def test_scattered_numbers_with_no_steps_are_asked_about(tmp_path, path, order, runs):
    stores = answers(table(tmp_path, ORDERS[order], episode=IDS), path, "do not lie together")
    check(stores["order=episode"])
    assert len(stores["order=file"]) == runs


def test_steps_that_count_down_are_asked_about(tmp_path, path):
    stores = answers(table(tmp_path, np.lexsort((-STEPS, IDS)), episode=IDS, t=STEPS), path, "count down")
    check(stores["order=episode"])


@pytest.mark.parametrize("sign", [{"t": STEPS}, {"dones": ENDS}])
def test_a_number_that_a_second_run_uses_again_is_another_episode(tmp_path, path, sign):
    check(imported(table(tmp_path, episode=IDS % 2, **sign), path)[0])


def with_spare(values, spare):
    return np.insert(values, 0 if spare == "first" else len(values), 0)


@pytest.mark.parametrize("spare", ["first", "last"])
@pytest.mark.parametrize("layout", ["list", "files", "flat"])
def test_rewards_with_a_row_for_each_observation(tmp_path, path, layout, spare):
    found = [
        {"obs": np.r_[seen, seen[:1]], "actions": actions, "rewards": with_spare(rewards, spare)}
        | {"dones": with_spare(ends, spare)}
        for seen, actions, rewards, ends in zip(*map(cut, (SEEN, ACTIONS, REWARDS, ENDS)))
    ]
    source = tmp_path / "source"
    source.mkdir()
    if layout == "list":
        pickled(source / "a.pkl", found)
    elif layout == "files":
        for index, episode in enumerate(found):
            np.savez(source / f"episode_{index}.npz", **episode)
    else:
        joined = {name: np.concatenate([episode[name] for episode in found]) for name in ("obs", "actions", "rewards")}
        np.savez(source / "a.npz", **joined, dones=ENDS)
    with pytest.raises(es.FormatError, match=f"--set spare_row={spare}"):
        imported(source, path)
    store, notes = imported(source, path, settings={"spare_row": spare})
    check(store)
    assert np.array_equal(rows(store, "reward"), REWARDS)
    assert endings(store) == ["terminated"] * 3
    assert f"the {spare} row of 'reward'" in notes


@pytest.mark.parametrize("spare", ["first", "last"])
def test_flags_with_one_row_too_many(tmp_path, path, spare):
    source = table(tmp_path, dones=with_spare(ENDS, spare))
    check(answers(source, path, "one more row")[f"spare_row={spare}"])


def test_stacked_rewards_with_one_row_too_many(tmp_path, path):
    rewards = np.arange(10.0).reshape(2, 5)
    np.savez(tmp_path / "a.npz", obs=SEEN[:10].reshape(2, 5, 2), actions=ACTIONS[:8].reshape(2, 4, 2), rewards=rewards)
    stores = answers(tmp_path / "a.npz", path, "one more row")
    assert np.array_equal(rows(stores["spare_row=first"], "reward"), rewards[:, 1:].ravel())
    assert np.array_equal(rows(stores["spare_row=last"], "reward"), rewards[:, :-1].ravel())


@pytest.mark.parametrize("is_flat", [True, False])
def test_gyms_timeout_is_in_the_last_info_alone(tmp_path, path, is_flat):
    steps = [{"obs": seen, "action": action, "done": end, "info": {}} for seen, action, end in zip(SEEN, ACTIONS, ENDS)]
    steps[10]["info"]["TimeLimit.truncated"] = True
    store, _ = imported(pickled(tmp_path / "a.pkl", steps if is_flat else [steps[:4], steps[4:11], steps[11:]]), path)
    check(store)
    assert endings(store) == ["terminated", "truncated", "terminated"]


def test_dones_that_are_set_on_most_rows_are_asked_about(tmp_path, path):
    seen = np.random.default_rng(0).random((60, 2))
    np.savez(tmp_path / "a.npz", observations=seen, actions=-seen, dones=np.arange(60) % 20 != 19)
    stores = answers(tmp_path / "a.npz", path, "may hold 1 - done")
    assert lengths(stores["marks=continues"]) == [20, 20, 20]
    assert endings(stores["marks=continues"]) == 3 * ["terminated"]
    assert len(stores["marks=last_flags"]) == 58


def test_not_done_is_reported_as_hiding_timeouts(tmp_path, path):
    assert "no timeouts are marked" in imported(table(tmp_path, rewards=REWARDS, not_done=~ENDS), path)[1]


@pytest.mark.parametrize("axis", [0, 1])
def test_padding_with_nan_shows_time_and_lengths(tmp_path, path, axis):
    padded = np.full((2, 3, 7, 2), np.nan)
    padded[:, IDS, STEPS] = SEEN, ACTIONS
    seen, actions = np.moveaxis(padded, 1, 1 + axis)
    check(imported(table(tmp_path, obs=seen, actions=actions), path)[0])


def test_one_command_leaves_out_all_that_cannot_be_stored(tmp_path, path):
    steps = [{"obs": {"x": SEEN[i], "a": [0] * (i + 1), "b": [1] * (i + 1)}, "action": 1} for i in range(5)]
    (store,) = answers(pickled(tmp_path / "a.pkl", steps), path, "neither numbers").values()
    assert set(store.signature) == {"obs/x", "action"}


def test_a_csv_file_with_a_line_for_each_array(tmp_path, path):
    seen = np.arange(210.0).reshape(70, 3)
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([seen, -seen[:, :2]])
    with pytest.raises(es.FormatError, match="--set steps=columns"):
        imported(tmp_path / "a.csv", path)
    store, _ = imported(tmp_path / "a.csv", path, settings={"steps": "columns", "columns": "obs_0:obs,obs_1:action"})
    assert np.array_equal(rows(store, "obs"), seen)
    assert np.array_equal(rows(store, "action"), -seen[:, :2])


@pytest.mark.parametrize(("suffix", "opener"), [("bz2", bz2.open), ("xz", lzma.open)])
def test_compressed_pickles(tmp_path, path, suffix, opener):
    content = {"observations": cut(SEEN), "actions": cut(ACTIONS)}
    check(imported(pickled(tmp_path / f"a.pkl.{suffix}", content, opener), path)[0])


@pytest.mark.parametrize("writer", ["new_file", "new_stream"])
def test_arrow_files_and_streams(tmp_path, path, writer):
    arrow = pytest.importorskip("pyarrow")
    content = arrow.table({"episode": IDS, "obs": SEEN.tolist(), "action": ACTIONS.tolist()})
    with getattr(arrow.ipc, writer)(tmp_path / "a.arrow", content.schema) as file:
        file.write_table(content, max_chunksize=5)
    check(imported(tmp_path / "a.arrow", path)[0])


@pytest.mark.parametrize("saved_as", ["index", "levels", "columns", "split"])
def test_a_pandas_table(tmp_path, path, saved_as):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"episode": IDS, "t": STEPS, "obs": list(SEEN), "action": list(ACTIONS)})
    if saved_as in ("columns", "split"):
        source = tmp_path / "a.json"
        frame.to_json(source, orient=saved_as)
    else:
        indexed = frame.set_index(["episode", "t"]) if saved_as == "levels" else frame.set_index("episode")
        source = pickled(tmp_path / "a.pkl", indexed[["obs", "action"]])
    store, _ = imported(source, path)
    assert lengths(store) == LENGTHS
    assert np.allclose(rows(store, "obs"), SEEN)
    assert np.allclose(rows(store, "action"), ACTIONS)


def test_a_reward_before_the_action_in_a_tuple(tmp_path, path):
    steps = list(zip(np.tile(SEEN, 2), REWARDS.tolist(), ACTIONS))
    stores = answers(pickled(tmp_path / "a.pkl", steps), path, "tuples have no names")
    assert np.array_equal(rows(stores["columns=0:obs,1:reward,2:action"], "action"), ACTIONS)


def episodes_with(tmp_path, make):
    """Save what `make` returns for each episode's T + 1 observations and T actions."""
    found = [make(np.r_[seen, -seen[:1]], actions) for seen, actions in zip(cut(SEEN), cut(ACTIONS))]
    return pickled(tmp_path / "a.pkl", found)


def test_a_first_observation_that_is_kept_apart(tmp_path, path):
    source = episodes_with(tmp_path, lambda seen, actions: {"init_obs": seen[0], "obs": seen[1:], "actions": actions})
    check(answers(source, path, "not the first")["first_obs=init_obs"])
    source = episodes_with(tmp_path, lambda seen, actions: {"init_obs": seen[0], "obs": seen[:-1], "actions": actions})
    check(imported(source, path)[0])


def test_a_first_action_of_zeros_in_every_episode(tmp_path, path):
    source = episodes_with(tmp_path, lambda seen, actions: {"obs": seen, "actions": np.insert(actions, 0, 0, axis=0)})
    check(answers(source, path, "first row has no action")["pairing=next"])


@pytest.mark.parametrize("is_first", [True, False])
def test_an_action_of_nan_at_one_end_is_no_step(tmp_path, path, is_first):
    def make(seen, actions):
        return {"obs": seen, "actions": np.insert(actions, 0 if is_first else len(actions), np.nan, axis=0)}

    check(imported(episodes_with(tmp_path, make), path)[0])


def test_matrices_with_a_column_for_each_step(tmp_path, path):
    source = episodes_with(tmp_path, lambda seen, actions: {"x": seen.T, "u": actions[:, :1].T})
    with pytest.raises(es.FormatError, match="--set time_axis=last"):
        imported(source, path)
    store, _ = imported(source, path, settings={"time_axis": "last"})
    assert lengths(store) == LENGTHS
    assert np.array_equal(rows(store, "obs"), SEEN)


@pytest.mark.parametrize("has_final", [True, False])
@pytest.mark.parametrize("filler", ["constant", "repeated", "leading"])
def test_other_kinds_of_padding_are_asked_about(tmp_path, path, filler, has_final):
    def padded(values, missing):
        widths = [(missing, 0) if filler == "leading" else (0, missing), (0, 0)]
        how = {"constant": {"constant_values": -1}, "repeated": {"mode": "edge"}, "leading": {}}[filler]
        return np.pad(values, widths, **how)

    seen = [padded(np.r_[part, -part[:1]] if has_final else part, 7 - len(part)) for part in cut(SEEN)]
    actions = [padded(part, 7 - len(part)) for part in cut(ACTIONS)]
    source = table(tmp_path, obs=np.stack(seen), actions=np.stack(actions))
    with pytest.raises(es.FormatError, match=f"--set padding={filler}"):
        imported(source, path, settings={"episode_axis": "0"})
    check(imported(source, path, settings={"episode_axis": "0", "padding": filler})[0])
