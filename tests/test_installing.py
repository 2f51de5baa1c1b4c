"""The package works outside its checkout, with the core's dependencies alone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin"


def install(scripts, *what, **options):
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile", *what, **options)


def test_the_demo_learns_from_a_wheel_and_from_a_git_url_with_no_compiler(scripts, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)  # The wheel is built from the source archive.
    install(scripts, *tmp_path.glob("*.whl"))
    [package] = scripts.parent.glob("lib/*/site-packages/episodestore")
    page = [file.relative_to(ROOT / "episodestore") for file in (ROOT / "episodestore/viewer/page").rglob("*.*")]
    assert page and all((package / file).is_file() for file in [*page, "py.typed"])
    first = json.loads(run(scripts / "episodestore", "demo", "--json", cwd=tmp_path))
    assert first["success_rate"]["untrained"] < 0.1
    assert first["success_rate"]["trained"] > 0.8
    for command in ("info", "ls", "stats", "doctor", "verify"):
        assert json.loads(run(scripts / "episodestore", command, "demo.zarr", "--json", cwd=tmp_path))
    export = [scripts / "episodestore", "export", "demo.zarr", "out.hdf5", "--format", "robomimic"]
    refused = subprocess.run(export, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "'hdf5' extra" in refused.stderr
    assert "Traceback" not in refused.stderr

    if not (ROOT / ".git").exists():
        pytest.skip("the wheel works; this is no git checkout, so the git URL was not tried")
    install(scripts, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}", env=os.environ | {"CC": "false"})
    assert not list(scripts.parent.rglob("gather_kernel*.so"))  # With no compiler, the demo gives the same.
    assert json.loads(run(scripts / "python", "-m", "episodestore", "demo", "--json", cwd=tmp_path)) == first
