"""The memory and time that it takes to open, index and start shuffling up to a billion samples. Linux only."""

import time

import numpy as np

import episodestore as es
from tools.bench.frames import in_new_process
from tools.bench.harness import memory_mb, report, scratch


def start_epoch(path):
    before, began = memory_mb(), time.perf_counter()
    sampler = es.Sampler(es.Windows(es.open(path), {"action": range(16)}), 256, order="shuffle")
    batches = iter(sampler)
    next(batches)
    return memory_mb() - before, time.perf_counter() - began


def main():
    steps = np.ones(1000, np.uint8)
    for episodes, most_megabytes in ((100_000, 50), (1_000_000, 300)):
        with scratch() as folder:
            with es.Writer(folder / "store") as writer:
                writer.extend({"steps": {"action": steps}} for _ in range(episodes))
            megabytes, seconds = in_new_process(start_epoch, folder / "store")
        work = f"to open {episodes * len(steps):,} steps in {episodes:,} episodes and give a shuffled batch"
        report(f"Private memory {work}", megabytes, at_most=most_megabytes, unit=" MB")
        report(f"Time {work}", seconds, at_most=2, unit=" s")


if __name__ == "__main__":
    main()
