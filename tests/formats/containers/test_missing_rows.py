"""Rows that were never written."""

import zipfile

import h5py
import numpy as np
import pytest
import zarr

import episodestore as es
from tests.formats.array_sets import answers, imported, lengths, replay_zarr, rows, write_hdf5
from tests.formats.containers.tables import ACTIONS, SEEN


def declared(path, count, written, prefix="", **storage):
    with h5py.File(path, "w") as file:
        for name, values in {"observations": SEEN, "actions": ACTIONS}.items():
            dataset = file.create_dataset(prefix + name, (count, values.shape[1]), "f8", **storage)
            if written:
                dataset[:written] = values[:written]
    return path


@pytest.mark.parametrize("storage", [{}, {"chunks": True}])
@pytest.mark.parametrize("prefix", ["", "data/demo_0/", "traj_0/"])
@pytest.mark.parametrize("settings", [{}, {"missing_chunks": "fill"}])
def test_a_billion_rows_that_were_never_written_are_refused(tmp_path, path, storage, prefix, settings):
    with pytest.raises(es.FormatError, match="declares 1,000,000,000 rows, but only 0 were written"):
        imported(declared(tmp_path / "a.h5", 10**9, 0, prefix, **storage), path, settings=settings)


@pytest.mark.parametrize(("count", "storage"), [(10**9, {"chunks": (4, 2)}), (50, {})])
def test_the_written_rows_of_a_larger_table_can_be_imported(tmp_path, path, count, storage):
    stores = answers(declared(tmp_path / "a.h5", count, 10, **storage), path, "written")
    assert np.array_equal(rows(stores["rows=10"], "action"), ACTIONS[:10])


@pytest.mark.parametrize("names", [("action", "observations/qpos"), ("data/demo_0/actions", "data/demo_0/obs/qpos")])
def test_rows_of_zeros_at_the_end_of_an_episode_are_asked_about(tmp_path, path, names):
    source = write_hdf5(tmp_path / "a.h5", dict.fromkeys(names, np.pad(ACTIONS, [(0, 8), (0, 0)])))
    assert [lengths(store) for store in answers(source, path, "last 8 of its 20 rows").values()] == [[12], [20]]


def test_a_zarr_buffer_gives_only_the_rows_that_were_written(tmp_path, path):
    source = replay_zarr(tmp_path / "a.zarr", {"action": ACTIONS, "state": SEEN[:12]}, [4, 7, 12])
    for name, width in {"action": 2, "state": 4}.items():
        zarr.open_array(source / "data" / name, mode="r+").resize((10**9, width))
    (store,) = answers(source, path, "declares 1,000,000,000 rows, but only 12").values()
    assert lengths(store) == [4, 3, 5]


def test_an_npz_header_that_declares_more_than_it_holds_is_refused(tmp_path, path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("actions.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 2)})
    with pytest.raises(es.FormatError, match="does not have the size that its shape"):
        imported(tmp_path / "a.npz", path)
