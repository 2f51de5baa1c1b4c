"""D4RL's and V-D4RL's flat tables."""

import h5py
import numpy as np
import pytest

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from tests.formats.array_sets import (
    answers,
    d4rl_table,
    endings,
    imported,
    lengths,
    rows,
    transitions,
    write_hdf5,
)


def test_a_timeout_gives_no_transition_into_the_next_episode(tmp_path, path):
    store, _ = imported(d4rl_table(tmp_path, terminals=[0, 1, 0, 0, 0, 0, 0], timeouts=[0, 0, 0, 0, 1, 0, 0]), path)
    assert (lengths(store), endings(store)) == ([2, 3, 2], ["terminated", "truncated", None])
    assert set(store.signature) == {"obs", "action", "reward"}
    batch = transitions(store)
    assert batch["obs"][:, 0].tolist() == [0, 1, 2, 3, 5]
    assert batch["discount"].tolist() == [1, 0, 1, 1, 1]


def test_next_observations_show_an_end_that_has_no_flag(tmp_path, path):
    following = np.float32([1, 2, 50, 4, 5, 60, 70])[:, None]
    source = d4rl_table(tmp_path, terminals=[0, 0, 0, 0, 0, 1, 0], next_observations=following)
    store, notes = imported(source, path)
    assert (lengths(store), endings(store)) == ([3, 3, 1], ["truncated", "terminated", None])
    assert np.array_equal(transitions(store)["next/obs"], following)
    assert "guessed: an episode ends where the next observation" in notes
    assert import_dataset(source, path).existing == 3 == len(es.open(path))


def test_done_with_a_timeout_is_no_termination(tmp_path, path):
    store, _ = imported(d4rl_table(tmp_path, 4, dones=[0, 1, 0, 1], timeouts=[0, 1, 0, 0]), path)
    assert endings(store) == ["truncated", "terminated"]


def test_antmaze_can_be_cut_by_timeouts_alone(tmp_path, path):
    source = d4rl_table(tmp_path, terminals=[0, 1, 1, 1, 1, 0, 0], timeouts=[0, 0, 0, 0, 1, 0, 1])
    store, notes = imported(source, tmp_path / "default")
    assert lengths(store) == [2, 1, 1, 1, 2]
    assert "--split-on timeouts" in notes
    store, _ = imported(source, path, split_on=["timeouts"])
    assert lengths(store) == [5, 2]
    assert rows(store, "terminals").tolist() == [0, 1, 1, 1, 1, 0, 0]


def test_a_time_limit_can_be_given(tmp_path, path):
    store, _ = imported(d4rl_table(tmp_path, terminals=[0, 1, 0, 0, 0, 0, 0]), path, settings={"max_steps": 3})
    assert (lengths(store), endings(store)) == ([2, 3, 2], ["terminated", "truncated", None])


def test_an_episode_number_cuts_a_table(tmp_path, path):
    assert lengths(imported(d4rl_table(tmp_path, episode_id=[0, 0, 0, 1, 1, 1, 1]), path)[0]) == [3, 4]


def test_columns_of_different_lengths_are_named(tmp_path, path):
    with pytest.raises(es.FormatError, match="'reward' has 5 rows, but there are 7 steps"):
        import_dataset(d4rl_table(tmp_path, rewards=np.zeros(5), terminals=np.zeros(7)), path)
    assert not path.exists()


@pytest.mark.parametrize("chunk", [1, 7, 50])
def test_pictures_in_chunks_that_span_episodes(tmp_path, path, chunk):
    frames = np.random.default_rng(0).integers(0, 256, (50, 200, 200, 3), np.uint8)
    source = write_hdf5(tmp_path / "a.h5", {"actions": np.arange(50), "timeouts": np.isin(np.arange(50), [2, 44])})
    with h5py.File(source, "r+") as file:
        file.create_dataset("observations", data=frames, chunks=(chunk, 200, 200, 1))
    assert np.array_equal(rows(imported(source, path)[0], "obs"), frames)


def test_an_episode_number_cuts_a_table_where_no_flag_is_set(tmp_path, path):
    store, _ = imported(d4rl_table(tmp_path, episode_id=[0, 0, 1, 1, 2, 2, 2], dones=[0, 0, 0, 1, 0, 0, 0]), path)
    assert (lengths(store), endings(store)) == ([2, 2, 3], [None, "terminated", None])


def test_next_observations_of_another_precision_cut_nothing(tmp_path, path):
    seen = np.arange(8)[:, None] / 10
    source = d4rl_table(tmp_path, observations=np.float32(seen[:-1]), next_observations=seen[1:])
    assert lengths(imported(source, path)[0]) == [7]


def test_a_table_of_time_steps_is_not_paired_in_silence(tmp_path, path):
    stores = answers(d4rl_table(tmp_path, 3, step_type=[0, 1, 2], actions=[1, 2, 3]), path, "step_type")
    assert [rows(stores[f"pairing={row}"], "action").tolist() for row in ("same", "next")] == [[1, 2, 3], [2, 3]]


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_v_d4rl_pairs_an_observation_with_the_next_rows_action(tmp_path, path, suffix):
    kinds, seen = np.array([0.0, 1, 2, 0, 2, 0, 1]), np.arange(7.0)
    led = np.where(kinds == 0, 0, seen)
    arrays = {"observation": seen, "action": -led, "reward": led, "discount": seen != 6, "step_type": kinds}
    for name, span in {"whole": slice(7), "shard": slice(1, 4)}.items():
        source, part = tmp_path / f"{name}.{suffix}", {key: values[span] for key, values in arrays.items()}
        write_hdf5(source, part) if suffix == "hdf5" else np.savez(source, **part)
        store, notes = imported(source, path)
    assert (lengths(store), endings(store)[:3]) == ([2, 1, 1, 1], ["truncated", "truncated", "terminated"])
    batch = transitions(store)
    assert batch["obs"].tolist() == [0, 1, 3, 5, 1] and "in another file" in notes
    assert batch["next/obs"].tolist() == batch["reward"].tolist() == (-batch["action"]).tolist() == [1, 2, 4, 6, 2]
