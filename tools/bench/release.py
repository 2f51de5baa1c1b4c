"""This tree against the first release, on each kind of work that the other benchmarks measure.

Each version has a process of its own. They take turns, the first changing each round, and a figure is the median of
the rounds' ratios. Arguments choose the workloads whose names contain them.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from tests.remote import server
from tools.bench import harness, imports
from tools.bench.workloads import steady

ROOT = Path(__file__).parents[2]
RELEASE = "a012c83"
ROUNDS, SECONDS = 15, 0.25


@contextlib.contextmanager
def version(tree, folder):
    """Yield a function that sends a request to the workloads under this tree's package, and returns the seconds."""
    command = [sys.executable, "-P", steady.__file__, folder, folder / "inputs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(tree)}, **pipes) as process:

        def ask(request):
            print(request, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield ask


def compare(name, folder):
    with version(ROOT, folder) as ours, version(folder / "release", folder) as released:
        ours(name)
        released(name)
        os.sync()
        calls = 1
        while released(calls) < SECONDS / 2:
            calls *= 2
        ours(calls)
        times = {ours: [], released: []}
        for turn in range(ROUNDS):
            for ask in (ours, released) if turn % 2 else (released, ours):
                times[ask].append(ask(calls) / calls)
    ratios = [new / old for new, old in zip(times[ours], times[released])]
    low, middle, high = statistics.quantiles(ratios, n=4)
    new, old = (harness.duration(statistics.median(found)) for found in times.values())
    detail = f"{new} against {old}; middle half {low:.2f} to {high:.2f}"
    limit = 1.2 if name == "one commit" else 1.1  # A commit also writes its version's entry.
    harness.report(f"{name}: time against {RELEASE}", middle, at_most=limit, detail=detail)


def unpack(folder):
    """Return a folder that holds the release's package."""
    subprocess.run(
        ["git", "archive", "--output", folder / "release.zip", RELEASE, "episodestore"], cwd=ROOT, check=True
    )
    shutil.unpack_archive(folder / "release.zip", folder / "release")
    return folder / "release"


def prepare(folder):
    """Unpack the release, and write the datasets that both versions import."""
    unpack(folder)
    inputs = folder / "inputs"
    for name, build in (("lerobot", imports.build_lerobot), ("rlds", imports.build_rlds), ("", imports.build_hdf5)):
        (inputs / name).mkdir(parents=True, exist_ok=True)
        build(inputs / name, 20)
    (inputs / "demos.hdf5").rename(inputs / "robomimic.hdf5")


@contextlib.contextmanager
def bucket(folder):
    """Run an S3 server on this machine, and point the workloads at it."""
    with harness.scratch() as data, server.seaweed(data) as port:
        os.environ.update({f"AWS_{name.upper()}": str(value) for name, value in server.options(port).items()})
        os.environ.update(BENCH_BUCKET=f"s3://{server.BUCKET}", EPISODESTORE_CACHE_DIR=str(folder))
        yield


def main():
    names = [name for name in steady.WORKLOADS if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]
    with harness.scratch() as folder:
        prepare(folder)
        for name in names:
            if "bucket" in name and not shutil.which("weed"):
                print(f"skipped {name}: it needs SeaweedFS's `weed` on PATH")
                continue
            with bucket(folder) if "bucket" in name else contextlib.nullcontext():
                compare(name, folder)


if __name__ == "__main__":
    main()
