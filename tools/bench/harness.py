"""What the benchmarks share: fair timing, scratch folders, memory readings and one form of report."""

import contextlib
import json
import os
import statistics
import tempfile
import time
from pathlib import Path


def race(contenders, rounds=9, seconds=0.2):
    """Return the median seconds a call of each function. They take turns, so noise falls on all alike."""
    calls = {}
    for name, call in contenders.items():
        call()
        began, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < seconds:
            call()
            count += 1
        calls[name] = max(1, round(count * seconds / spent))
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            began = time.perf_counter()
            for _ in range(calls[name]):
                call()
            times[name].append((time.perf_counter() - began) / calls[name])
    return {name: statistics.median(found) for name, found in times.items()}


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}" if seconds / size < 1000 else f"{seconds:.0f} s"


def report(work, figure, *, at_least=None, at_most=None, unit="x", detail=""):
    """Print one figure beside its target, and log it to the file in EPISODESTORE_BENCH_LOG, if set."""
    target, met = "", True
    if at_least is not None:
        target, met = f"at least {at_least:g}{unit}", figure >= at_least
    elif at_most is not None:
        target, met = f"at most {at_most:g}{unit}", figure <= at_most
    verdict = f"{target}: {'met' if met else 'MISSED'}" if target else ""
    figure = float(figure)
    print(f"{work:<72} {figure:>8.2f}{unit:<4} {verdict:<26} {detail}", flush=True)
    if log := os.environ.get("EPISODESTORE_BENCH_LOG"):
        row = {"work": work, "figure": figure, "unit": unit, "target": target, "met": bool(met), "detail": detail}
        with open(log, "a") as file:
            print(json.dumps(row), file=file)


def speedup(work, times, peer, at_least=None, ours="episodestore"):
    """Report how many times faster we are than a peer, from `race`'s result."""
    detail = f"{duration(times[ours])} against {duration(times[peer])}"
    report(f"{work}: against {peer}", times[peer] / times[ours], at_least=at_least, detail=detail)


@contextlib.contextmanager
def scratch():
    """A folder that is removed afterwards. Set TMPDIR to measure another disk."""
    with tempfile.TemporaryDirectory(prefix="episodestore-bench-") as folder:
        yield Path(folder)


def shared():
    """The folder of real datasets, or None."""
    folder = Path(os.environ.get("EPISODESTORE_SHARED") or Path(__file__).parents[3] / "shared")
    return folder if (folder / "data").is_dir() else None


def memory_mb(kind="RssAnon"):
    """This process's private memory, without mapped files; "VmHWM" gives its peak with them. Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) * 1024 / 1e6


def folder_bytes(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
