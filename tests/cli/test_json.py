import re
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.cli.main import cli
from episodestore.inspect.doctor.findings import CHECKS
from tests.cli.running import report

DOCS = Path(__file__).parents[2] / "docs"
LINES = [
    "export s.zarr out.hdf5 --format d4rl",
    "import in.npz new.zarr",
    "info s.zarr",
    "ls s.zarr",
    "show s.zarr 0",
    "stats s.zarr",
    "samples s.zarr --window 0 --skip-last 1 --list",
    "doctor s.zarr",
    "verify s.zarr",
    "repair s.zarr",
    "delete s.zarr --ids 0",
    "trim s.zarr --ids 0 --start 1",
    "relabel s.zarr --ids 0 --set a=1",
    "set-attrs s.zarr fps=null",
    "field drop s.zarr reward",
    "merge s.zarr new.zarr",
    "compact s.zarr",
    "compact s.zarr --dry-run",
    "log s.zarr",
    "diff s.zarr first",
    "tag s.zarr",
    "tag s.zarr second --ids 0",
    "untag s.zarr first",
    "undo s.zarr",
    "restore s.zarr first",
    "split s.zarr 0 --at-steps 1",
    "annotate s.zarr 0 --label grasp",
]


def documented():
    """Return each command's keys, and all the names in its row."""
    rows = re.findall(
        r"^\| (`.*?) \| (.*?) \|(.*)\|$", (DOCS / "reference/json.md").read_text().split("## JSON")[1], re.MULTILINE
    )
    names = re.compile(r"`(\w[\w-]*)`").findall
    return {command: (names(keys), names(keys + more)) for commands, keys, more in rows for command in names(commands)}


def keys_in(value, parent=None):
    if isinstance(value, dict):
        yield from () if parent == "fields" else value
        for key, item in value.items():
            yield from keys_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from keys_in(item)


@pytest.mark.parametrize("line", LINES)
def test_json_has_the_documented_keys_and_no_others(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    steps = {"obs": np.eye(3), "action": np.ones((3, 2)), "reward": np.zeros(3)}
    np.savez("in.npz", observations=steps["obs"], actions=steps["action"], terminals=[False, False, True])
    with es.Writer("s.zarr") as writer:
        writer.extend([{"steps": steps, "terminated": True}] * 2)
        writer.tag("first")
        writer.annotate(0, "subtask", 0, 2, "reach")
        writer.trim(1, 1)
        writer.relabel(1, ending="truncated")
    found, (keys, names) = report(*line.split()), documented()[line.split()[0]]
    assert sorted(found) == sorted(keys) and set(keys_in(found)) <= set(names)


def test_the_manual_has_every_command_and_every_check():
    assert set(documented()) == set(cli.list_commands(None)) - {"view", "lerobot-train"}
    rows = re.findall(r"^\| `([\w-]+)` \| (\w+) \|", (DOCS / "reference/doctor.md").read_text(), re.MULTILINE)
    assert rows == [(name, check.level) for name, check in CHECKS.items()]
