"""Draws the benchmarks page's chart from a run's log: `python -m tools.chart LOG docs/benchmarks.png`."""

import json
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

BARS = {
    r"later epochs, from the cache": "Frames at 224, cached / LeRobot",
    r"stored at 224 as JPEG": "Frames at 224, a JPEG copy / LeRobot",
    r"no cache: against": "Frames at 224, no cache / LeRobot",
    r"256 windows.*SliceSampler": "Windows of 16 steps / TorchRL",
    r"256 random transitions.*: against TorchRL": "Transitions / TorchRL memmap",
    r"256 random transitions.*: against Stable": "Transitions / Stable-Baselines3 in RAM",
    r"256 random transitions.*: against cpprb": "Transitions / cpprb in RAM",
    r"warm: against TorchRL": "Raw frames, warm / TorchRL memmap",
    r"cold: against h5py, [^1]": "Raw frames, cold / h5py's best",
    r"jpeg \(quality 90\)": "JPEG frames / LeRobot",
    r"video \(the source": "The same video / LeRobot",
    r"prioritized sample": "Prioritized sample and update / cpprb",
    r"of 1,000, sb3": "Add and sample, drop-in / Stable-Baselines3",
    r"of 20, sb3": "The same, episodes of 20 steps",
}


def main(log, picture):
    rows = [json.loads(line) for line in Path(log).read_text().splitlines()]
    ratios = {label: row["figure"] for work, label in BARS.items() for row in rows if re.search(work, row["work"])}
    figure, axes = plt.subplots(figsize=(8.5, 4.2), layout="constrained")
    bars = axes.barh(list(ratios), ratios.values(), color=["#4f5fe0" if x >= 1 else "#c77700" for x in ratios.values()])
    axes.bar_label(bars, fmt="%.1fx", padding=6)
    axes.axvline(1, color="#888", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the peer, on the same work in the same run")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
