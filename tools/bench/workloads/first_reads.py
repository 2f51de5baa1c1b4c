"""The part of `history` that runs under either version of the package: `PATH KIND ACTION` prints the seconds taken."""

import os
import sys
import time
from pathlib import Path

import numpy as np

import episodestore as es

SMALL = {"obs": ((17,), np.float32), "action": ((6,), np.float32), "reward": ((), np.float32)}
#: The shape and dtype of each field, the number of episodes, and their length.
STORES = {
    "1M small steps": (SMALL, 1000, 1000),
    "10M small steps": (SMALL, 1000, 10_000),
    "10,000 raw frames": ({"obs": ((224, 224, 3), np.uint8)}, 50, 200),
}


def write(path, fields, episodes, length):
    rng = np.random.default_rng(0)
    steps = {name: rng.integers(255, size=(length, *shape)).astype(dtype) for name, (shape, dtype) in fields.items()}
    es.Writer(path).extend([{"steps": steps}] * episodes)


def batches(path):
    store = es.open(path)
    return iter(es.Sampler(es.Windows(store, dict.fromkeys(store.signature, 0)), 256))


def shards(path):
    return [file for file in Path(path).rglob("*") if file.is_file()]


def make_cold(path):
    for file in shards(path):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_warm(path):
    for file in shards(path):
        with file.open("rb") as opened:
            while opened.read(1 << 24):
                pass


def main(path, kind, action):
    if action != "write":
        (make_cold if action == "cold epoch" else make_warm)(path)
    began = time.perf_counter()
    if action == "write":
        write(path, *STORES[kind])
    elif action == "cold epoch":
        for _ in batches(path):
            pass
    else:
        next(batches(path))
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
