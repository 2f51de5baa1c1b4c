"""The work that `release` times, in public names only, so that it runs under any version of the package.

Run as a script, it serves one version. A line "NAME" sets a workload up; a line "COUNT" calls it so many times, and is
answered with the seconds that this took. Each workload takes a new folder and the inputs' folder, and returns its call.
"""

import functools
import gc
import itertools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import episodestore as es

BATCH = 256
SMALL = {"obs": es.Field((17,), "float32"), "action": es.Field((6,), "float32"), "reward": es.Field((), "float32")}
rng = np.random.default_rng(0)


def small_steps(length):
    return {name: rng.random((length, *field.shape), np.float32) for name, field in SMALL.items()}


def small_store(folder, episodes=1000, length=1000):
    steps = small_steps(length)
    es.Writer(folder / "store").extend([{"steps": steps, "final": steps["obs"][0], "terminated": True}] * episodes)
    return es.open(folder / "store")


def footage(count, height, width):
    """Return frames of a camera that pans over blocks of colour, with sensor noise."""
    blocks = rng.integers(200, size=(height // 16, width // 16 + count, 3), dtype=np.uint8)
    scene = blocks.repeat(16, axis=0).repeat(16, axis=1)
    frames = np.stack([scene[:, 2 * step : 2 * step + width] for step in range(count)])
    return frames + rng.integers(4, size=frames.shape, dtype=np.uint8)


def camera_store(folder, codec, episodes=4):
    frames = footage(100, 224, 224)
    signature = {"obs": es.Field(frames.shape[1:], "uint8", codec=codec), "action": SMALL["action"]}
    steps = {"obs": frames, "action": small_steps(100)["action"]}
    es.Writer(folder / "store", signature).extend([{"steps": steps}] * episodes)
    return es.open(folder / "store")


def drawing(samples, batch_size=BATCH, order="random"):
    return functools.partial(next, es.Sampler(samples, batch_size, order=order).stream())


def transitions(folder, inputs, order="random"):
    return drawing(es.Transitions(small_store(folder)), order=order)


def by_index(folder, inputs):
    samples = es.Transitions(small_store(folder))
    return lambda: samples[rng.integers(len(samples), size=BATCH)]


def windows(folder, inputs, normalised=False):
    store = small_store(folder)
    normalizer = es.Normalizer({name: store[:10].stats(name) for name in ("obs", "action")}) if normalised else None
    return drawing(es.Windows(store, {"obs": range(16), "action": range(16)}, transform=normalizer))


def mixture(folder, inputs):
    store = small_store(folder)
    return drawing(es.Mixture([es.Transitions(store[:100]), es.Transitions(store[100:])], weights=[1, 1]))


def opening(folder, inputs):
    path = small_store(folder, episodes=30_000, length=2).path
    return lambda: next(iter(es.Sampler(es.Windows(es.open(path), {"obs": range(2)}), BATCH)))


def raw_frames(folder, inputs):
    return drawing(es.Windows(camera_store(folder, "raw", episodes=30), {"obs": 0}))


def camera_windows(folder, inputs, codec, in_bucket=False):
    store = camera_store(folder, codec)
    if in_bucket:
        url = f"{os.environ['BENCH_BUCKET']}/{folder.name}"
        es.publish(store.path, url)
        store = es.open(url)
    return drawing(es.Windows(store, {"obs": range(-1, 1), "action": range(20)}), 32)


def into_new_store(folder, write):
    def call():
        write(folder / "store")
        shutil.rmtree(folder / "store")

    return call


def bulk_write(folder, inputs):
    episodes = [{"steps": {"obs": footage(200, 224, 224)}}] * 3
    return into_new_store(folder, lambda path: es.Writer(path).extend(episodes))


def short_episodes(folder, inputs):
    episodes = [{"steps": small_steps(20)}] * 1000
    return into_new_store(folder, lambda path: es.Writer(path).extend(episodes))


def commit(folder, inputs):
    return functools.partial(es.Writer(folder / "store").add_episode, small_steps(20))


def recording(folder, inputs, codec=None):
    steps = [dict(zip(SMALL, values)) for values in zip(*small_steps(1000).values())]
    signature = SMALL
    if codec:
        signature = {"obs": es.Field((480, 640, 3), "uint8", codec=codec)}
        steps = [{"obs": frame} for frame in footage(20, 480, 640)]
    writer = es.Writer(folder / "store", signature)

    def call():
        with writer.episode() as episode:
            for step in steps:
                episode.add(step)

    return call


def filled(add, capacity):
    for _ in range(capacity):
        add()


def replay(folder, inputs, length, prioritized=False):
    buffer = es.ReplayBuffer(folder / "store", SMALL, capacity=100_000, prioritized=prioritized)
    steps = itertools.cycle(enumerate([dict(zip(SMALL, values)) for values in zip(*small_steps(length).values())], 1))
    errors = rng.exponential(size=BATCH)

    def add():
        number, step = next(steps)
        buffer.add(step)
        if number == length:
            buffer.end(final=step["obs"], truncated=True)

    filled(add, 100_000)
    if prioritized:
        return lambda: buffer.update_priorities(buffer.sample(BATCH), errors)
    return lambda: (add(), buffer.sample(BATCH))


def sb3_drop_in(folder, inputs, length):
    from gymnasium import spaces

    from episodestore.adapters import sb3

    buffer = sb3.ReplayBuffer(100_000, spaces.Box(-9, 9, (17,)), spaces.Box(-1, 1, (6,)), "cpu", path=folder / "store")
    obs = rng.random((length + 1, 1, 17), np.float32)
    action = np.zeros((1, 6), np.float32)
    ends = np.arange(length) == length - 1
    steps = itertools.cycle(
        [
            (obs[t], obs[t + 1], action, np.ones(1), ends[t, None], [{"TimeLimit.truncated": ends[t]}])
            for t in range(length)
        ]
    )
    filled(lambda: buffer.add(*next(steps)), 100_000)
    return lambda: (buffer.add(*next(steps)), buffer.sample(BATCH))


def importing(folder, inputs, source, **options):
    return into_new_store(folder, lambda path: es.import_dataset(inputs / source, path, **options))


def merging(folder, inputs):
    (folder / "source").mkdir()
    source = camera_store(folder / "source", "jpeg", episodes=20)
    return into_new_store(folder, lambda path: es.merge(source, path))


def with_options(workload, **options):
    return functools.partial(workload, **options)


WORKLOADS = {
    "random transitions": transitions,
    "shuffled transitions": with_options(transitions, order="shuffle"),
    "transitions by index": by_index,
    "windows": windows,
    "normalised windows": with_options(windows, normalised=True),
    "a mixture": mixture,
    "open 30,000 episodes, to the first batch": opening,
    "raw frames": raw_frames,
    "jpeg windows": with_options(camera_windows, codec="jpeg"),
    "video windows": with_options(camera_windows, codec="video"),
    "jpeg windows from a bucket": with_options(camera_windows, codec="jpeg", in_bucket=True),
    "write raw frames": bulk_write,
    "write 1,000 short episodes": short_episodes,
    "one commit": commit,
    "record small steps": recording,
    "record a jpeg camera": with_options(recording, codec="jpeg"),
    "merge": merging,
    "replay, episodes of 1,000": with_options(replay, length=1000),
    "replay, episodes of 20": with_options(replay, length=20),
    "prioritized replay": with_options(replay, length=1000, prioritized=True),
    "SB3 drop-in, episodes of 1,000": with_options(sb3_drop_in, length=1000),
    "SB3 drop-in, episodes of 20": with_options(sb3_drop_in, length=20),
    "import LeRobot": with_options(importing, source="lerobot"),
    "import robomimic": with_options(importing, source="robomimic.hdf5"),
    "import robomimic to jpeg": with_options(importing, source="robomimic.hdf5", codecs={"*": "jpeg"}),
    "import RLDS": with_options(importing, source="rlds"),
}


def serve(scratch, inputs):
    call = None
    for line in sys.stdin:
        request = line.strip()
        began = time.perf_counter()
        if request.isdecimal():
            for _ in range(int(request)):
                call()
        else:
            call = None
            gc.collect()
            call = WORKLOADS[request](Path(tempfile.mkdtemp(dir=scratch)), inputs)
            call()
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
