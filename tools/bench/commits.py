"""A commit's cost does not grow with the store, and opening a store grows no faster than its episodes."""

import json
import statistics
import subprocess
import sys
import time
import timeit
import tracemalloc

import numpy as np

import episodestore as es
from tools.bench.harness import duration, report, scratch

STEPS = {"obs": np.ones((20, 8), np.float32), "action": np.ones((20, 2), np.float32)}


def commit_cost(folder, label, task):
    """Commits near number 10 and near number 10,000 take turns, so that the disk's moods fall on both."""

    def filled(name, count):
        writer = es.Writer(folder / name)
        writer.extend({"steps": STEPS, "task": task(number)} for number in range(count - 1))
        writer.add_episode(STEPS, task=task(count - 1))
        return writer

    def timed(writer, number):
        began = time.perf_counter()
        writer.add_episode(STEPS, task=task(number))
        return time.perf_counter() - began

    # A commit depends on the store's content, not on how many commits brought it, so groups fill the large one.
    large, early, late = filled(f"{label} large", 10_000), [], []
    for turn in range(20):
        small = filled(f"{label} {turn}", 5)
        for step in range(10):
            early.append(timed(small, 5 + step))
            late.append(timed(large, 10_000 + 10 * turn + step))
    early, late = statistics.median(early), statistics.median(late)
    detail = f"{duration(late)} against {duration(early)}"
    report(f"commit 10,000 against commit 10, {label}", late / early, at_most=1.5, detail=detail)


def open_and_index(path):
    """Run in a process of its own, so that its memory is this work's alone."""

    def work():
        windows = es.Windows(es.open(path), {"obs": range(2)})
        windows[np.arange(0, len(windows), len(windows) // 256)]

    work()
    tracemalloc.start()
    work()
    memory = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    column = es.open(path).episodes["length"]
    print(json.dumps([cpu_seconds(work), memory, cpu_seconds(column.copy)]))


def cpu_seconds(call):
    return statistics.median(timeit.repeat(call, timer=time.process_time, repeat=7, number=1))


def fill(path, episodes):
    """Write that many episodes of two steps, with their records made in bulk: the writer would take minutes."""
    from episodestore.io.folder import Folder
    from episodestore.storage import table
    from episodestore.storage.names import LEDGER, TABLE
    from episodestore.storage.transaction import transaction

    es.Writer(path).add_episode({"obs": np.ones((2, 4), np.float32)})
    with transaction(Folder(path)) as change:
        change.appender("steps/obs").append(np.ones((2 * episodes - 2, 4), np.float32))
        for array in (TABLE, LEDGER):
            rows = change.base.sealed(array, 0, 1).repeat(episodes - 1, axis=0)
            rows[:, table.ID] = np.arange(1, episodes)
            rows[:, table.START] = 2 * rows[:, table.ID]
            change.appender(array).append(table.seal(rows, 1))
        change.next_id = episodes


def open_cost(folder):
    costs = []
    for episodes in (100_000, 1_000_000):
        fill(path := folder / str(episodes), episodes)
        costs.append(json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, path])))
    (small_time, small_memory, small_pass), (large_time, large_memory, large_pass) = costs
    work = "open and index 1,000,000 episodes against 100,000"
    # The smaller table fits in the processor's cache, so even one plain pass can grow by more than ten.
    detail = f"{duration(large_time)} against {duration(small_time)}; copying a column: {large_pass / small_pass:.1f}x"
    report(f"{work}: CPU time", large_time / small_time, at_most=10, detail=detail)
    detail = f"{large_memory:.0f} MB against {small_memory:.1f} MB"
    report(f"{work}: peak memory allocated", large_memory / small_memory, at_most=10, detail=detail)


def main():
    if len(sys.argv) > 1:
        return open_and_index(sys.argv[1])
    with scratch() as folder:
        commit_cost(folder, "one task", lambda number: "close the jar")
        commit_cost(folder, "a new task each", lambda number: f"close jar number {number}")
        open_cost(folder)


if __name__ == "__main__":
    main()
