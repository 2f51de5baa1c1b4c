"""The loader under DDP, Accelerate and Lightning. Each rank is a process that runs `ranks.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import write

ACCELERATE = ["accelerate ranked", "accelerate unranked"]
LIGHTNING = ["lightning ranked", "lightning unranked"]


class Run:
    """What each rank reported, beside what a Sampler gives with no framework."""

    def __init__(self, folder, world):
        self.world = world
        self.size = 4 * world + 1
        steps = {"x": np.ones((self.size, 1), "float32"), "words": list("abcdefghi")[: self.size]}
        self.samples = es.Windows(write(folder / "store.zarr", [steps]), {"x": 0, "words": 0})
        # The ranks meet through a file, so the port is never opened.
        env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "WORLD_SIZE": str(world)}
        env |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, Path(__file__).with_name("ranks.py"), folder]
        processes = []
        with open(folder / "log", "w") as log:
            try:
                for rank in map(str, range(world)):
                    own = {"RANK": rank} | ({"LOCAL_RANK": rank} if world > 1 else {})
                    processes.append(subprocess.Popen(command, cwd=folder, env=env | own, stdout=log, stderr=log))
                codes = [process.wait(600) for process in processes]
            finally:
                for process in processes:
                    process.kill()
                    process.wait()
        assert not any(codes), (folder / "log").read_text()[-5000:]
        self.reports = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(world)]

    def each(self, name, **settings):
        """Yield each rank's report, and the two epochs that it should have seen."""
        for rank, reports in enumerate(self.reports):
            sampler = es.Sampler(self.samples, 2, rank=rank, world_size=self.world, **settings)
            keys = ("sample/index", "sample/real", "words")
            yield reports[name], *([[batch[key].tolist() for key in keys] for batch in sampler] for _ in range(2))


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two processes"])
def run(request, tmp_path_factory):
    return Run(tmp_path_factory.mktemp("ranks"), request.param)


# One test, so that a parallel run of the suite does not start the ranks once on each of its workers.
def test_ddp_accelerate_and_lightning_reshuffle_shard_once_and_resume(run):
    for name in ["ddp", *ACCELERATE, *LIGHTNING]:
        for epoch in (slice(3), slice(3, 6)):
            batches = [batch for reports in run.reports for batch in reports[name]["whole"][epoch]]
            real = [index for indices, flags, _ in batches for index, flag in zip(indices, flags) if flag]
            assert sorted(real) == list(range(run.size)), name
        for report, first, second in run.each(name):
            assert first != second and report["whole"] == first + second, name
            assert report["resumed"] == [(first + second)[done:] for done in range(1, 7)], name
    for name in ACCELERATE:
        for report, first, second in run.each(name):
            assert (report["length"], report["gathered"]) == (3, list(range(run.size)))
            assert (report["skipped"], report["broken off"]) == (second[1:], [first[0], second[0]])
            assert "set_epoch(epoch, start=count)" in report["unplaced"] and "rank 0 of 3" in report["wrong"]
    for report, first, _ in run.each("options"):
        indices = [batch[0] for batch in first]
        assert report == {"loaded": indices[1:], "dispatched": indices, "split": indices if run.world == 1 else None}
    for name in LIGHTNING:
        for report, _, second in run.each(name):
            assert report["after an epoch"] == second and "order='sequential'" in report["overfit"]
        for report, first, second in run.each(name, order="sequential"):
            assert (report["validated"], report["predicted"]) == (first + second, first)
