"""A table of three episodes, of 4, 3 and 5 steps, in each container that can hold one."""

import numpy as np
import zarr

from tests.formats.array_sets import write_hdf5

RNG = np.random.default_rng(0)
SEEN = RNG.normal(size=(15, 4))
ACTIONS = RNG.normal(size=(12, 2))
IDS = np.repeat([0, 1, 2], [4, 3, 5])
FIRSTS = np.isin(np.arange(12), [0, 4, 7])
LASTS = np.roll(FIRSTS, -1)
STEPS = np.concatenate([np.arange(4), np.arange(3), np.arange(5)])
CONTAINERS = ["npz", "hdf5", "zarr"]


def saved(folder, container="npz", **arrays):
    path = folder / f"my data.{container}"
    if container == "npz":
        np.savez(path, **arrays)
    elif container == "hdf5":
        write_hdf5(path, arrays)
    else:
        root = zarr.open_group(path, mode="w")
        for name, values in arrays.items():
            root.create_array(name, data=np.asarray(values))
    return path


def table(folder, container="npz", **arrays):
    return saved(folder, container, **{"observations": SEEN[:12], "actions": ACTIONS} | arrays)
