"""d3rlpy's two layouts."""

import numpy as np

from tests.formats.array_sets import (
    d4rl_table,
    endings,
    imported,
    lengths,
    write_hdf5,
)


def test_d3rlpy_1_is_cut_by_episode_terminals_only(tmp_path, path):
    flags = {"terminals": [0, 1, 1, 0, 0, 0, 0], "episode_terminals": [0, 0, 1, 0, 0, 0, 1]}
    store, _ = imported(d4rl_table(tmp_path, **flags, discrete_action=False), path)
    assert (lengths(store), endings(store)) == ([3, 4], ["terminated", "truncated"])


def test_d3rlpy_2_with_tuple_observations(tmp_path, path):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": 11}
    for i in range(11):
        arrays |= {f"observations_{i}_0": np.full((i + 1, 2), i), f"observations_{i}_1": np.ones((i + 1, 3))}
        arrays |= {f"actions_{i}": np.ones((i + 1, 1)), f"rewards_{i}": np.ones((i + 1, 1))}
        arrays[f"terminated_{i}"] = i == 1
    store, _ = imported(write_hdf5(tmp_path / "d.h5", arrays | {"version": "2.1"}), path)
    assert lengths(store) == list(range(1, 12))
    assert endings(store)[:3] == ["truncated", "terminated", "truncated"]
    assert (store[10]["obs/0"][0, 0], store[1]["reward"].shape, store[1].final) == (10, (2,), None)
