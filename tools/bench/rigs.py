"""Sensors at their own rates: five minutes of recording, ending a take, and windows of readings."""

import itertools
import os
import shutil
import threading
import time

import numpy as np

import episodestore as es
from tools.bench.cameras import footage
from tools.bench.harness import duration, memory_mb, race, report, scratch

SECONDS = float(os.environ.get("EPISODESTORE_BENCH_SECONDS", 300))
CAMERAS = ["obs/front", "obs/left", "obs/right"]
SENSORS = ["obs/force", "obs/joints"]
HISTORY = 50
BATCH = 256


def paced(rate, began, call, seconds):
    """Make a call at each tick, with the tick's number and time. Return how long each took, and the worst lateness."""
    waits = np.zeros(round(rate * seconds))
    waits += 0  # Touch its pages now, so that they do not count as growth.
    latest = 0
    for count in range(len(waits)):
        due = began + count / rate
        time.sleep(max(0, due - time.perf_counter()))
        before = time.perf_counter()
        call(count, due)
        waits[count] = time.perf_counter() - before
        latest = max(latest, before - due)
    return waits, latest


def recording(folder, codec):
    """Each camera and each sensor has a thread, and the steps a sixth."""
    frames = footage()
    signature = {name: es.Field((480, 640, 3), "uint8", codec=codec, stream=True) for name in CAMERAS}
    signature |= {name: es.Field((6,), "float32", stream=True) for name in SENSORS}
    signature["action"] = es.Field((7,), "float32")
    results = {}
    memory = []

    def sensor(name):
        def push(count, due):
            value = frames[count % len(frames)] if name in CAMERAS else np.full(6, count, np.float32)
            episode.push(name, value, time=due)

        results[name] = paced(30 if name in CAMERAS else 1000, began, push, SECONDS)

    def step(count, due):
        episode.add({"action": np.zeros(7, np.float32)}, time=due)
        if count % 30 == 0:
            memory.append(memory_mb())

    with es.Writer(folder / codec, signature) as writer, writer.episode() as episode:
        began = time.perf_counter() + 0.5
        threads = [threading.Thread(target=sensor, args=[name]) for name in CAMERAS + SENSORS]
        for thread in threads:
            thread.start()
        paced(30, began, step, SECONDS)
        for thread in threads:
            thread.join()
        ending = time.perf_counter()
        episode.end(wait=False)
        ended = time.perf_counter()
    committed = time.perf_counter()

    [stored] = es.open(folder / codec)
    counts = {name: len(stored.readings(f"mask/{name}")[0]) for name in results}
    lost = sum(len(waits) - counts[name] for name, (waits, _) in results.items())
    for name in SENSORS:
        assert (stored.readings(name)[1][:, 0] == np.arange(counts[name])).all()
    pushes = np.concatenate([results[name][0] for name in SENSORS])
    behind = max(results[name][1] for name in CAMERAS)
    fifth = len(memory) // 5
    report(f"{codec}: readings lost", lost, at_most=0, unit="", detail=f"cameras at most {duration(behind)} behind")
    detail = f"median {duration(np.median(pushes))}, worst {duration(pushes.max())}"
    report(
        f"{codec}: push of 6 floats, 99th percentile",
        np.quantile(pushes, 0.99) * 1e3,
        at_most=1,
        unit=" ms",
        detail=detail,
    )
    early = np.median(memory[fifth : 2 * fifth])
    late = np.median(memory[-fifth:])
    report(f"{codec}: private memory, last fifth over second", late / early, at_most=1.1, detail=f"{late:.0f} MB")
    detail = f"committed after {duration(committed - ending)}"
    report(f"{codec}: end(wait=False)", ended - ending, at_most=0.3, unit=" s", detail=detail)
    shutil.rmtree(folder / codec)


def ending(folder):
    """200 steps of three cameras, as fast as `add` takes them, so that the encoders are as far behind as can be."""
    frames = footage()
    for codec in ("raw", "zstd", "png", "jpeg", "video"):
        signature = {name: es.Field((480, 640, 3), "uint8", codec=codec) for name in CAMERAS}
        waits = []
        for _ in range(3):
            with es.Writer(folder / codec, signature) as writer, writer.episode() as episode:
                for step in range(200):
                    episode.add(dict.fromkeys(CAMERAS, frames[step % len(frames)]))
                began = time.perf_counter()
                episode.end(wait=False)
                waits.append(time.perf_counter() - began)
            assert es.open(folder / codec).num_steps == 200
            shutil.rmtree(folder / codec)
        report(f"end(wait=False) behind full queues, {codec}: worst of 3", max(waits), at_most=0.3, unit=" s")


def store_of(path, episodes):
    """Takes of 20 s: 600 steps and 20,000 readings with jitter. As a field of the steps, each has its last 50."""
    luck = np.random.default_rng(0)
    signature = {"force": es.Field((6,), "float32", stream=True), "block": es.Field((HISTORY, 6), "float32")}
    signature["step"] = es.Field((6,), "float32")

    def episode():
        times = np.arange(20_000) / 1000 + luck.uniform(0, 0.0005, 20_000)
        steps = {"block": luck.random((600, HISTORY, 6), np.float32), "step": luck.random((600, 6), np.float32)}
        streams = {"force": (times, luck.random((20_000, 6), np.float32))}
        return {"steps": steps, "times": np.arange(600) / 30, "streams": streams}

    with es.Writer(path, signature) as writer:
        writer.extend(episode() for _ in range(episodes))
    return es.open(path)


def windows(folder):
    """The same bytes in step fields are either a window of 50 steps, with its mask, or one block of 50 rows."""
    small = store_of(folder / "small", 100)
    large = store_of(folder / "large", 1000)
    history = {"force": es.Readings(range(1 - HISTORY, 1))}
    sets = {
        "readings": es.Windows(small, history),
        "a window of steps": es.Windows(small, {"step": range(1 - HISTORY, 1)}),
        "one block a step": es.Windows(small, {"block": 0}),
        "large": es.Windows(large, history),
    }
    luck = np.random.default_rng(0)

    def indexing(samples):
        indices = itertools.cycle(luck.integers(len(samples), size=(2000, BATCH)))
        return lambda: samples[next(indices)]

    def sampling(samples):
        return es.Sampler(samples, BATCH, order="random").stream().__next__

    for way, drawing in (("samples[indices]", indexing), ("a Sampler", sampling)):
        times = race({name: drawing(samples) for name, samples in sets.items()}, seconds=0.5)
        ours = times["readings"]
        for peer in ("a window of steps", "one block a step"):
            detail = f"{duration(ours)} against {duration(times[peer])}"
            report(f"50 readings by {way}: time over {peer}", ours / times[peer], at_most=2, detail=detail)
        report(f"50 readings by {way}: ten times the store", times["large"] / ours, at_most=1.5)


def main():
    with scratch() as folder:
        windows(folder)
        ending(folder)
        for codec in ("jpeg", "video"):
            recording(folder, codec)


if __name__ == "__main__":
    main()
