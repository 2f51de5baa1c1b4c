"""What an episode keeps of an HDF5 group: attributes, text, flags and final values."""

import h5py
import numpy as np

from tests.formats.array_sets import (
    answers,
    d4rl_table,
    imported,
    robomimic,
    rows,
    write_hdf5,
)


def test_attributes_of_inner_groups_and_arrays_are_kept(tmp_path, path):
    with h5py.File(source := robomimic(tmp_path / "lift.hdf5", [2]), "r+") as file:
        file["data/demo_0"].create_group("datagen_info").attrs["env_interface_name"] = "MG_Square"
        file["data/demo_0/obs/state"].attrs["unit"] = "rad"
    expected = {"datagen_info/env_interface_name": "MG_Square", "obs/state/unit": "rad"}
    assert dict(imported(source, path)[0][0].attrs) == expected


def test_an_array_of_text_in_each_step_is_kept(tmp_path, path):
    source = d4rl_table(tmp_path, 2)
    with h5py.File(source, "r+") as file:
        file.create_dataset("held", data=[["cup", "é"], ["", "lid"]], dtype=h5py.string_dtype())
    assert imported(source, path)[0][0]["held"].tolist() == [["cup", "é"], ["", "lid"]]


def test_minari_flags_before_the_last_step_are_not_dropped_unasked(tmp_path, path):
    arrays = {"observations": np.ones(4), "actions": np.ones(3), "terminations": [0, 1, 1], "truncations": [0, 0, 0]}
    source = write_hdf5(tmp_path / "m.h5", {f"episode_0/{name}": values for name, values in arrays.items()})
    assert rows(answers(source, path, "goes on after")["flags=keep"], "terminations").tolist() == [0, 1, 1]


def test_a_final_value_that_only_some_observations_have_is_kept_as_an_attr(tmp_path, path):
    demo = {"actions": np.ones(2), "obs/a": [1, 2], "next_obs/a": [2, 3], "obs/b": [5, 6]}
    source = write_hdf5(tmp_path / "a.h5", {f"data/demo_0/{name}": values for name, values in demo.items()})
    assert imported(source, path)[0][0].attrs["final/obs/a"] == 3
