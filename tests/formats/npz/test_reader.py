"""The npz layouts, each written the way its own recorder writes it."""

import os

import numpy as np
import pytest

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from tests.formats.array_sets import endings, imported, lengths, rows, transitions
from tests.formats.damage import damaged

SEEN = np.float32([[0], [1], [2], [3]])


def saved(path, **arrays):
    path.parent.mkdir(exist_ok=True)
    np.savez_compressed(path, **arrays)
    return path


def test_ogbench_terminals_are_time_limits(tmp_path, path):
    steps = np.arange(6.0)[:, None]
    source = saved(tmp_path / "a.npz", observations=steps, actions=-steps, terminals=[0, 0, 1] * 2, qpos=steps)
    store, _ = imported(source, path)
    assert (lengths(store), endings(store)) == ([3, 3], ["truncated"] * 2)
    assert np.array_equal(rows(store, "qpos"), steps)


def test_stable_baselines_is_cut_at_episode_starts(tmp_path, path):
    arrays = {"obs": np.ones((5, 2)), "actions": np.ones((5, 1)), "rewards": np.arange(5.0)}
    source = saved(tmp_path / "a.npz", **arrays, episode_starts=[1, 0, 1, 0, 0], episode_returns=[1.0, 9.0])
    store, _ = imported(source, path)
    assert (lengths(store), endings(store)) == ([2, 3], [None, None])
    assert [episode.attrs["episode_returns"] for episode in store] == [1, 9]


def imitation(path, infos):
    arrays = {"obs": np.arange(8.0), "acts": np.arange(5), "rews": np.ones(5), "indices": [2, 4]}
    return saved(path, **arrays, terminal=[True, True, False], infos=np.array(infos))


def test_imitation_has_one_more_observation_for_each_episode(tmp_path, path):
    infos = [{"speed": i} | ({"TimeLimit.truncated": True} if i == 3 else {}) for i in range(5)]
    store, notes = imported(imitation(tmp_path / "a.npz", infos), path)
    assert endings(store) == ["terminated", "truncated", "truncated"]
    assert transitions(store)["next/obs"].tolist() == [1, 2, 4, 5, 7]
    assert rows(store, "infos/speed").tolist() == [0, 1, 2, 3, 4]
    assert "'infos/TimeLimit.truncated': only some steps have it" in notes


def test_a_pickle_in_an_npz_runs_no_code(tmp_path, path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    store, notes = imported(imitation(tmp_path / "a.npz", [Trap()] * 5), path)
    assert (len(store), (tmp_path / "ran").exists()) == (3, False)
    assert "skipped: 'infos'" in notes


def check_pairs(store, name):
    """Observation i goes with action 10 + i and reward 20 + i."""
    batch = transitions(store)
    assert (batch[name].ravel().tolist(), batch[f"next/{name}"].ravel().tolist()) == ([0, 1, 2], [1, 2, 3])
    assert (batch["action"].ravel().tolist(), batch["reward"].tolist()) == ([10, 11, 12], [20, 21, 22])


@pytest.mark.parametrize(("last", "ending"), [(1, "truncated"), (0, "terminated")])
def test_drq_has_a_filler_first_row(tmp_path, path, last, ending):
    columns = {"action": [0, 10, 11, 12], "reward": [0, 20, 21, 22], "discount": [1, 1, 1, last]}
    columns = {name: np.float32(values)[:, None] for name, values in columns.items()}
    store, _ = imported(saved(tmp_path / "20240101T000000_0_3.npz", observation=SEEN, **columns), path)
    check_pairs(store, "obs")
    assert endings(store) == [ending]


def test_dreamer_trusts_is_terminal_over_discount(tmp_path, path):
    flags = {"is_first": [1, 0, 0, 0], "is_last": [0, 0, 0, 1], "is_terminal": [0] * 4, "discount": [1, 1, 1, 0]}
    source = saved(tmp_path / "e-4.npz", image=SEEN, action=[0, 10, 11, 12], reward=[0, 20, 21, 22], **flags)
    store, _ = imported(source, path)
    check_pairs(store, "obs/image")
    assert endings(store) == ["truncated"]


def test_dreamer_3_episodes_run_across_chunks(tmp_path, path):
    columns = {"image": [7, 0, 1, 2, 3, 50, 51], "action": [0, 10, 11, 12, 0, 60, 61]}
    columns |= {"reward": [9, 0, 20, 21, 22, 0, 70], "is_first": [0, 1, 0, 0, 0, 1, 0]}
    columns |= {"is_last": [1, 0, 0, 0, 1, 0, 0], "is_terminal": [0, 0, 0, 0, 1, 0, 0]}
    for i, (start, stop) in enumerate([(0, 2), (2, 4), (4, 7)]):
        name = f"20240101T00000{i}F000000-{'abc'[i] * 22}-{'bc0'[i] * 22}-{stop - start}.npz"
        saved(tmp_path / "replay" / name, **{key: values[start:stop] for key, values in columns.items()})
    store, notes = imported(tmp_path / "replay", path)
    assert (lengths(store), endings(store)) == ([3, 1], ["terminated", None])
    check_pairs(store.filter(ids=[store[0].id]), "obs/image")
    assert "whose first chunk is gone" in notes


@pytest.mark.parametrize("sequential", [False, True])
def test_robobase_in_both_layouts(tmp_path, path, sequential):
    columns = {"action": [10, 11, 12], "reward": [20, 21, 22], "terminal": [0, 0, 0], "truncated": [0, 0, 1]}
    columns = {name: np.int8([0, *values] if sequential else [*values, -1]) for name, values in columns.items()}
    for name in ("20240101T000000_0_3_0.npz", "120240101T000000_1_3_0.npz"):
        saved(tmp_path / "replay" / name, low_dim_state=SEEN, **columns)
    store, notes = imported(tmp_path / "replay", path)
    check_pairs(store, "obs/low_dim_state")
    assert endings(store) == ["truncated"]
    assert "a copy of the first episode" in notes


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_array_is_read_in_parts(tmp_path, path, order):
    frames = np.asarray(np.arange(60 * 20000, dtype=np.int32).reshape(60, -1), order=order)
    np.savez(tmp_path / "a.npz", observations=frames, actions=np.ones(60), terminals=np.arange(60) == 55)
    assert np.array_equal(rows(imported(tmp_path / "a.npz", path)[0], "obs"), frames)


def test_a_damaged_npz_is_refused_or_read_exactly(tmp_path):
    steps = np.arange(40.0)
    source = saved(tmp_path / "a.npz", observations=steps, actions=-steps, terminals=steps % 20 == 19)
    refused = 0
    for i, data in enumerate(damaged(source.read_bytes(), 60)):
        source.write_bytes(data)
        try:
            import_dataset(source, tmp_path / str(i))
        except es.FormatError:
            refused += 1
        else:
            assert np.array_equal(rows(es.open(tmp_path / str(i)), "obs"), steps)
    assert refused > 20


def test_a_flat_file_with_dreamers_names_is_not_shifted(tmp_path, path):
    columns = {"action": [0, 1, 2, 3], "reward": [4, 5, 6, 7], "discount": [1, 0, 1, 0], "done": [0, 1, 0, 1]}
    store, _ = imported(saved(tmp_path / "a.npz", observation=SEEN, **columns), path)
    assert [episode["action"].tolist() for episode in store] == [[0, 1], [2, 3]]


def test_an_end_at_the_given_time_limit_is_a_timeout(tmp_path):
    flat = saved(tmp_path / "flat.npz", obs=np.ones((5, 1)), actions=np.ones(5), dones=[0, 0, 1, 0, 1])
    rollouts = saved(tmp_path / "rollouts.npz", obs=np.ones((7, 1)), acts=np.ones(5), indices=[3], terminal=[True] * 2)
    for source in (flat, rollouts):
        store, _ = imported(source, tmp_path / source.stem, settings={"max_steps": "3"})
        assert (lengths(store), endings(store)) == ([3, 2], ["truncated", "terminated"])


def test_episodes_with_the_same_actions_are_all_stored(tmp_path, path):
    for name, start in {"a/ep": 0, "b/ep": 1, "b/twin": 1}.items():
        saved(tmp_path / f"{name}.npz", position=SEEN + start, action=[1, 1, 2, 2])
    store, _ = imported([tmp_path / "a", tmp_path / "b"], path)
    assert [episode["position"][0, 0] for episode in store] == [0, 1, 1]


def test_states_with_next_states_are_the_observations(tmp_path, path):
    columns = {"actions": [10, 11, 12], "rewards": [20, 21, 22], "dones": [0, 0, 1]}
    check_pairs(imported(saved(tmp_path / "a.npz", states=SEEN[:-1], next_states=SEEN[1:], **columns), path)[0], "obs")


def test_the_splits_of_ogbench_and_dreamer_are_kept(tmp_path):
    for i, name in enumerate(["og/maze-v0", "og/maze-v0-val", "og/other", "run/eval_eps/a-4", "run/train_eps/a-4"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        saved(tmp_path / f"{name}.npz", observation=SEEN + i, action=SEEN, reward=np.ones(4), discount=np.ones(4))
    store, _ = imported([tmp_path / "og", tmp_path / "run"], tmp_path / "store")
    splits = {int(episode["obs"][0, 0]): episode.attrs.get("split") for episode in store}
    assert splits == {0: "train", 1: "val", 2: None, 3: "eval", 4: "train"}


def test_a_dreamer_3_chunk_that_was_saved_again_adds_only_its_new_episodes(tmp_path, path):
    t = np.arange(9)
    columns = {"image": t, "action": t, "reward": t, "is_first": t % 3 == 0, "is_last": t % 3 == 2}
    for length in (6, 9):
        name = f"20240101T000000F000000-{'a' * 22}-{'0' * 22}-{length}.npz"
        store, _ = imported(saved(tmp_path / "replay" / name, **columns).parent, path)
    assert [episode["action"].tolist() for episode in store] == [[0, 1], [3, 4], [6, 7]]


def test_a_file_with_nothing_to_store_says_why(tmp_path, path):
    uneven = np.array([np.ones((3, 2)), np.ones((4, 2))], object)
    with pytest.raises(es.FormatError, match="'obs' holds neither numbers of one shape"):
        import_dataset(saved(tmp_path / "a.npz", obs=uneven, actions=np.ones(2)), path)
