"""The first release itself, taken from the repository's history and run in another process."""

import atexit
import functools
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

COMMIT = "a012c83"
_HEAD = "import sys, numpy as np, episodestore as es; path = sys.argv[1]; assert not hasattr(es, 'history')\n"
_BUILD = """
with es.Writer(path, {"obs": es.Field((2,), "int32"), "note": es.Field((), "str")}, shard_steps=8) as writer:
    for number in range(3):
        rows = 100 * number + np.arange(1, 9).reshape(4, 2)
        writer.add_episode({"obs": rows[:3], "note": list("abc")}, final={"obs": rows[3]}, key=f"key {number}")
    writer.trim(2, 1)
"""


@functools.cache
def _folder():
    command = ["git", "archive", COMMIT, "episodestore"]
    archive = shutil.which("git") and subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"release 1.0.0 is the commit {COMMIT}, which this checkout lacks")
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def python(code, path):
    """Start a process that has the `es` of 1.0.0, `np`, `sys` and `path`."""
    environment = os.environ | {"PYTHONPATH": str(_folder())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", _HEAD + code, str(path)]
    return subprocess.Popen(command, cwd=_folder(), env=environment, text=True, **pipes)


def output(code, path):
    with python(code, path) as process:
        text = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return text


@functools.cache
def format_1_store():
    """Return a store to copy, with three episodes of `stores.SIGNATURE`."""
    output(_BUILD, _folder() / "store")
    return _folder() / "store"
