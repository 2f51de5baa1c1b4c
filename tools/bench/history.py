"""What history and checked reads cost, beyond the warm work that `release` compares.

Against the first release, each version reads a store that it wrote itself, in a fresh process for each turn.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import episodestore as es
from tools.bench import harness, release
from tools.bench.workloads import first_reads

TURNS = 7
FEW, MANY = 10, 100_000
FIELDS = {f"obs/sensor{number}": es.Field((7,), "float32") for number in range(14)}
FIELDS["action"] = es.Field((7,), "float32")
STEPS = {name: np.ones((20, 7), np.float32) for name in FIELDS}


def run(tree, *arguments):
    command = [sys.executable, "-P", first_reads.__file__, *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)}))


def in_turns(trees, folder, *arguments):
    """Return the median seconds of this tree, and of the release."""
    times = {name: [] for name in trees}
    for turn in range(TURNS):
        for name in sorted(trees, reverse=bool(turn % 2)):
            times[name].append(run(trees[name], folder / name, *arguments))
    return statistics.median(times["ours"]), statistics.median(times["theirs"])


def checked_reads(folder):
    trees = {"ours": release.ROOT, "theirs": release.unpack(folder)}
    for kind in first_reads.STORES:
        for name, tree in trees.items():
            run(tree, folder / name, kind, "write")
        new, old = in_turns(trees, folder, kind, "cold epoch")
        detail = f"{harness.duration(new)} against {harness.duration(old)}"
        harness.report(f"{kind}: speed of a cold first epoch", 100 * old / new, at_least=75, unit="%", detail=detail)
        new, old = in_turns(trees, folder, kind, "first batch")
        detail = f"{harness.duration(new)} against {harness.duration(old)}"
        harness.report(
            f"{kind}: the first warm batch is later by", 1e3 * (new - old), at_most=100, unit=" ms", detail=detail
        )
        for name in trees:
            shutil.rmtree(folder / name)


def with_versions(path, count):
    """Make a store of 10 episodes and so many versions, in memory where that can be had, as it takes many commits."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as quick:
        writer = es.Writer(Path(quick) / "store", FIELDS)
        writer.extend([{"steps": STEPS}] * 10)
        for number in range(es.open(writer.path).version, count):
            writer.relabel(number % 10, attrs={"note": number})
        shutil.copytree(writer.path, path)
    return es.Writer(path)


def payload(path):
    """Return each file of the steps, whatever its name is now, with its size."""
    files = [file for file in Path(path).rglob("c.*") if file.stat().st_size > 1 << 20]
    return {file.stat().st_ino: file.stat().st_size for file in files}


def many_versions(folder):
    few = with_versions(folder / "few", FEW)
    many = with_versions(folder / "many", MANY)
    os.sync()
    grown = harness.folder_bytes(many.path) - harness.folder_bytes(few.path)
    harness.report("bytes a version, with the relabelling's own", grown / (MANY - FEW), at_most=1000, unit=" B")
    work = {
        "open": lambda writer: es.open(writer.path),
        "open the version before": lambda writer: es.open(writer.path, version=es.open(writer.path).version - 1),
        "an edit": lambda writer: writer.relabel(0, attrs={"note": np.random.random()}),
        "a commit": lambda writer: writer.add_episode(STEPS),
    }
    for name, call in work.items():
        # Few rounds, or the small store would not stay small.
        times = harness.race({"few": lambda call=call: call(few), "many": lambda call=call: call(many)}, seconds=0.03)
        detail = f"{harness.duration(times['many'])} against {harness.duration(times['few'])}"
        harness.report(
            f"{name}: {MANY:,} versions against {FEW}", times["many"] / times["few"], at_most=1.5, detail=detail
        )


def copies(folder):
    writer = es.Writer(folder / "frames")
    writer.extend(
        [{"steps": {"obs": np.ones((100, 224, 224, 3), np.uint8), "action": STEPS["action"].repeat(5, 0)}}] * 10
    )
    before = payload(writer.path)
    writer.tag("all")
    writer.delete(range(5))
    writer.drop_field("obs")
    writer.undo()
    writer.undo()
    copied = sum(size - before.get(file, 0) for file, size in payload(writer.path).items())
    harness.report("frames copied by a tag, a delete, a drop and two undos", copied, at_most=0, unit=" B")


def main():
    for part in (checked_reads, many_versions, copies):
        with harness.scratch() as folder:
            part(folder)


if __name__ == "__main__":
    main()
