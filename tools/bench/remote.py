"""JPEG windows from an S3 server with 30 ms added to each request, against the same store on a warm disk.

Needs SeaweedFS's `weed` on PATH, Linux and two cores. A real bucket takes none of the reader's cores, so the server
and the proxy get one half of them, and the reader, with its client process, the other half for both contenders.
"""

import itertools
import multiprocessing
import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import episodestore as es
from episodestore.codecs import codec_for
from episodestore.io import threads
from tests.codecs.pictures import pictures
from tests.remote import server
from tools.bench import harness

DELAY, BATCH, STEPS, EPISODE = 0.03, 64, 8000, 200
WINDOW = {"obs/camera": range(-1, 1), "obs/state": range(-1, 1), "action": range(16)}
#: Height and width, the batches of one round, and the target. Small frames show where requests cost more than decoding.
CASES = [((480, 640), 12, 70), ((224, 224), 24, 70)]
ROUNDS, SETTLE = 5, 8
_streams = {}


def build(path, size):
    camera, rng = es.Field((*size, 3), "uint8", codec="jpeg"), np.random.default_rng(0)
    codec = codec_for(camera)
    # A little noise gives the files about the size of a real camera's.
    scenes = pictures(8, camera.shape) + rng.integers(6, size=(8, *size, 1), dtype=np.uint8)
    frames = [bytes(codec.unwrap(codec.encode(scene))) for scene in scenes]
    signature = {"obs/camera": camera, "obs/state": es.Field((14,), "float32"), "action": es.Field((14,), "float32")}
    with es.Writer(path, signature, shard_steps=2048) as writer:
        for _ in range(STEPS // EPISODE):
            numbers = rng.random((2, EPISODE, 14), np.float32)
            cameras = [frames[step % len(frames)] for step in range(EPISODE)]
            writer.add_episode({"obs/camera": cameras, "obs/state": numbers[0], "action": numbers[1]})


def confine(cores):
    os.sched_setaffinity(0, cores)
    threads.limit(len(cores))


def run(place, options, batches):
    """In the reader's process: return the seconds a batch, once those that were fetched in the pause are gone."""
    if place not in _streams:
        samples = es.Windows(es.open(place, storage_options=options), WINDOW)
        _streams[place] = iter(es.Sampler(samples, BATCH, order="random", num_batches=1 << 30))
    moments = [time.perf_counter() for _ in itertools.islice(_streams[place], SETTLE + batches)]
    return (moments[-1] - moments[SETTLE - 1]) / batches


def measure(reader, proxy, path, size, batches, target):
    build(path, size)
    url, options = f"s3://{server.BUCKET}/{path.name}", server.options(proxy.port)
    es.publish(path, url, storage_options=server.options(proxy.upstream))
    contenders = {"disk": (str(path), None, batches), "bucket": (url, options, batches)}
    reader.submit(run, *contenders["bucket"]).result()  # Fetches the small fields and the indexes.
    time.sleep(1)  # What is fetched ahead arrives.
    proxy.log.clear()
    times = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for file in (path / "steps").rglob("c.*"):
            file.read_bytes()  # Keeps the disk's side in the page cache.
        for name, arguments in contenders.items():
            times[name].append(reader.submit(run, *arguments).result())
    time.sleep(1)
    disk, bucket = (statistics.median(times[name]) for name in contenders)
    work, count = f"JPEG windows, {BATCH} x 2 frames of {size[1]}x{size[0]}", ROUNDS * (SETTLE + batches)
    detail = f"{harness.duration(bucket)} a batch against {harness.duration(disk)}"
    harness.report(
        f"{work}, S3 + 30 ms: of the local rate", 100 * disk / bucket, at_least=target, unit="%", detail=detail
    )
    harness.report(f"{work}: requests a batch", len(proxy.log) / count, unit="")
    frames = 2 * BATCH * harness.folder_bytes(path / "steps/obs/camera") / STEPS / 1e6
    fetched = sum(request.received for request in proxy.log) / count / 1e6
    harness.report(f"{work}: fetched a batch", fetched, unit=" MB", detail=f"its frames are {frames:.2f} MB")


def main():
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    if len(cores) < 2 or not shutil.which("weed"):
        sys.exit("this benchmark needs Linux, two cores, and SeaweedFS's `weed` on PATH")
    half = len(cores) // 2
    confine(cores[half:])
    with harness.scratch() as folder:
        os.environ["EPISODESTORE_CACHE_DIR"] = str(folder)
        (folder / "server").mkdir()
        with (
            server.seaweed(folder / "server") as port,
            server.Proxy(port, DELAY) as proxy,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), confine, (cores[:half],)) as reader,
        ):
            for size, batches, target in CASES:
                measure(reader, proxy, folder / f"{size[0]}.zarr", size, batches, target)


if __name__ == "__main__":
    main()
