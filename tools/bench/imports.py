"""Import time and peak memory at a size and at ten times it, beside only reading the source.

Every figure is the better of two fresh processes, on a warm cache. An import includes its fsyncs.
"""

import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor

import av
import h5py
import pyarrow.parquet

from episodestore.formats.importing.driver import import_dataset
from tests.formats import array_sets, rlds_builder
from tests.formats.lerobot import sets as lerobot_sets
from tools.bench.harness import duration, folder_bytes, memory_mb, report, scratch

EPISODES = 10


def read_lerobot(folder):
    """Read every table with pyarrow and every video packet with PyAV, without decoding."""
    for path in folder.rglob("*.parquet"):
        pyarrow.parquet.read_table(path)
    for path in folder.rglob("*.mp4"):
        with av.open(str(path)) as container:
            for packet in container.demux():
                bytes(packet)


def read_hdf5(folder):
    """Read with h5py all that an import keeps: of next_obs, only the last row."""
    with h5py.File(folder / "demos.hdf5") as file:

        def read(name, node):
            if isinstance(node, h5py.Dataset):
                node[-1 if "next_obs" in name else ...]

        file.visititems(read)


def read_rlds(folder):
    """Read every record's bytes, without checking or parsing them."""
    for path in folder.rglob("*.tfrecord*"):
        with path.open("rb") as file:
            while header := file.read(12):
                file.read(int.from_bytes(header[:8], "little") + 4)


def build_lerobot(folder, episodes):
    lerobot_sets.build(folder, lengths=[100] * episodes, shape=(96, 128, 3), per_file=20)


def build_hdf5(folder, episodes):
    array_sets.robomimic(folder / "demos.hdf5", [100] * episodes, side=84)


def build_rlds(folder, episodes):
    rlds_builder.build(folder, episodes, rows=101)


KINDS = {
    "LeRobot v3, H.264": (build_lerobot, read_lerobot),
    "robomimic HDF5, raw camera": (build_hdf5, read_hdf5),
    "RLDS, JPEG": (build_rlds, read_rlds),
}


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began, memory_mb("VmHWM")


def measure(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, function, *arguments).result()


def main():
    for kind, (build, read) in KINDS.items():
        results = []
        for episodes in (EPISODES, 10 * EPISODES):
            with scratch() as folder:
                source, store = folder / "source", folder / "store.zarr"
                source.mkdir()
                build(source, episodes)
                runs = []
                for _ in range(2):
                    shutil.rmtree(store, ignore_errors=True)
                    runs.append((measure(import_dataset, source, store), measure(read, source)))
                (ours, peak), (theirs, their_peak) = (min(side) for side in zip(*runs))
                detail = f"{duration(ours)} against {duration(theirs)}; peak {peak:.0f} MB against {their_peak:.0f} MB"
                size = f"{episodes} episodes, {folder_bytes(source) / 1e6:.0f} MB"
                report(f"Import {kind}, {size}: time over reading", ours / theirs, detail=detail)
                results.append((ours, peak))
        (small, small_peak), (large, large_peak) = results
        report(f"Import {kind}: time at ten times the size", large / small, at_most=12)
        report(f"Import {kind}: peak memory at ten times the size", large_peak / small_peak, at_most=1.5)


if __name__ == "__main__":
    main()
