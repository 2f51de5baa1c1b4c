"""The examples under docs/, run small."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.demo.task import record

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


def figures(output):
    return {name: float(value) for name, value in re.findall(r"^(\w+): ([\d.]+)", output, re.MULTILINE)}


def run(example, *arguments, **options):
    command = [sys.executable, EXAMPLES / example, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, **options)
    assert done.returncode == 0, done.stderr
    return figures(done.stdout)


@pytest.mark.thorough
def test_pusht_learns_and_a_resumed_run_ends_with_the_same_weights(shared, path, tmp_path):
    torch = pytest.importorskip("torch")
    es.import_dataset(shared / "data/zarr/pusht_cchi_lowdim/pusht_cchi_v7_replay.zarr", path)
    errors = run("pusht.py", path, "--steps", 250, "--checkpoint", tmp_path / "unbroken.pt")
    assert errors["trained"] < 0.8 * errors["untrained"]  # The untrained policy about stands still.
    for options in (["--stop-after", 130, "--workers", 2], []):  # An epoch is 91 batches.
        run("pusht.py", path, "--steps", 250, "--checkpoint", tmp_path / "resumed.pt", *options)
    unbroken, resumed = (torch.load(tmp_path / f"{name}.pt")["model"] for name in ("unbroken", "resumed"))
    assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)


@pytest.mark.thorough
def test_a_policy_learnt_offline_beats_random_play_and_goes_on_in_the_same_store(path):
    returns = run("offline_to_online.py", path, "--episodes", 300, "--updates", 1000, "--online-steps", 500)
    assert min(returns["offline"], returns["online"]) > 4 * returns["random"]
    store = es.open(path)
    assert len(store.filter(task="random")) == 300
    assert store.filter(task="online").num_steps >= 500
    assert es.verify(path) == []


def test_the_recorder_keeps_labelled_takes_and_drops_retakes(path):
    run("teleop.py", path, "close the jar", input="r\ns\nwhat\nr\nf\nq\n")
    store = es.open(path)
    assert [(e.task, e.attrs["success"], e.terminated) for e in store] == [
        ("close the jar", True, True),
        ("close the jar", False, False),
    ]
    assert store[0].final["obs/camera"].shape == (240, 320, 3)
    assert np.diff([episode["time"][0] for episode in store]) > 0
    assert es.repair(path).recordings == []


def test_a_policy_learns_from_a_force_history_though_a_sensor_drops_out(path):
    errors = run("sensors.py", path, "--takes", 4, "--seconds", 1, "--updates", 120)
    assert errors["history"] < 0.3 * errors["latest"]
    store = es.open(path)
    assert [len(episode.readings("obs/force")[0]) for episode in store] == [1000, 1000, 500, 1000]
    assert [episode["mask/obs/force"].sum() for episode in store] == [30, 30, 16, 30]


@pytest.mark.thorough
@pytest.mark.parametrize("options", [[], ["--grain"]])
def test_a_jax_policy_learns_to_follow_its_instruction(path, options):
    missing = [name for name in ("jax", "optax", "grain") if not importlib.util.find_spec(name)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")
    list(record(path, 100))
    errors = run("jax_policy.py", path, *options)
    assert errors["trained"] < 0.5 * min(errors["untrained"], errors["misled"])
