"""How much two workers speed up an import that encodes frames, and how fast the driver joins their stores."""

import os
import shutil
import statistics
import time

import h5py
import numpy as np

import episodestore as es
from episodestore.formats.importing.cluster import connect
from tools.bench.harness import duration, folder_bytes, report, scratch

EPISODES, STEPS, HEIGHT, WIDTH, ROUNDS = 25, 48, 480, 640, 2


def write_source(path):
    """Write a robomimic file of a camera that pans over a textured scene, with raw frames as ALOHA and LIBERO have."""
    rng = np.random.default_rng(0)
    scene = rng.integers(0, 16, (HEIGHT + STEPS, WIDTH + 2 * STEPS, 3))
    for side in (8, 64):
        coarse = rng.integers(0, 120, (len(scene) // side + 1, scene.shape[1] // side + 1, 3))
        scene += coarse.repeat(side, 0).repeat(side, 1)[: len(scene), : scene.shape[1]]
    frames = np.stack(
        [scene[t : t + HEIGHT, 2 * t : 2 * t + WIDTH] for t in range(STEPS)], dtype="u1", casting="unsafe"
    )
    with h5py.File(path, "w") as file:
        file["data/demo_0/obs/camera"] = frames
        for index in range(EPISODES):
            file[f"data/demo_{index}/actions"] = rng.normal(size=(STEPS, 7))
            if index:  # A link, so that the source stays in the page cache. Each episode is still encoded.
                file[f"data/demo_{index}/obs/camera"] = file["data/demo_0/obs/camera"]


def timed(call, *arguments, **options):
    began = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - began


def measure(source, folder, codec):
    ways = {"serial": {}, "--workers 2": {"workers": 2}, "--ray --workers 2": {"workers": 2, "ray": True}}
    times, frames = {name: [] for name in ways}, EPISODES * STEPS
    for _ in range(ROUNDS):
        for name, options in ways.items():
            shutil.rmtree(folder / "store", ignore_errors=True)
            times[name].append(timed(es.import_dataset, source, folder / "store", codecs={"*": codec}, **options))
            assert es.open(folder / "store").num_steps == frames
    seconds = {name: statistics.median(found) for name, found in times.items()}
    work, serial = f"Import of {frames:,} {WIDTH}x{HEIGHT} frames to {codec}", seconds.pop("serial")
    for name, spent in seconds.items():
        report(f"{work}: {name} against serial", serial / spent, detail=f"{duration(spent)} against {duration(serial)}")
    rate, stored = frames / seconds["--ray --workers 2"] / 2, folder_bytes(folder / "store")
    detail = f"{rate * HEIGHT * WIDTH * 3 / 1e6:.0f} MB/s of pixels, {stored / frames / 1e3:.0f} KB a frame stored"
    report(f"{work}: frames for each Ray worker", rate, unit="/s", detail=detail)
    joining = timed(es.merge, folder / "store", folder / codec)
    report(
        f"{work}: the driver's join", stored / joining / 1e6, unit="MB/s", detail=f"{frames / joining:,.0f} frames/s"
    )


def main():
    os.environ["RAY_ADDRESS"] = ""
    with scratch() as folder:
        os.environ["RAY_TMPDIR"] = str(folder)  # Hides any cluster of `ray start`: both ways get the same cores.
        write_source(folder / "source.hdf5")
        began = time.perf_counter()
        with connect(cpus=2):
            report("Starting a private Ray, which the imports below leave out", time.perf_counter() - began, unit="s")
            for codec in ("video", "jpeg"):
                measure(folder / "source.hdf5", folder, codec)


if __name__ == "__main__":
    main()
