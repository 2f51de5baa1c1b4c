"""Runs the manual. A page's python and sh blocks run in order, in a folder that holds the demo's store."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import episodestore as es
from episodestore.demo import task
from tests.durability.stores import THOROUGH

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n+)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
FIRST_RELEASE = "a012c83"
#: What the changelog tells a user of that release to change.
UPGRADE_STEPS = [
    ("--format lerobot --fps 10", "--format lerobot"),  # An export refuses a rate that contradicts the store's.
]
SHELL = "import subprocess as _shell; _shell.run(['bash', '-e', '-c', {!r}], check=True)\n"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("docs") / "demo.zarr"
    list(task.record(str(path), 100))
    return path


def script_of(page):
    """Return the page's blocks as one program, with each python block on the lines that it has in the page."""
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        assert block[2] in ("python", "sh", "text", "json"), f"{page.name}: a block of the kind {block[2]!r}"
        if not block[1] and block[2] in ("python", "sh"):
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n"))
            script += block[3] if block[2] == "python" else SHELL.format(block[3])
    return script


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, demo, tmp_path):
    run_page(page, demo, tmp_path)


def test_a_format_that_is_added_as_contributing_says_imports(tmp_path):
    page = (ROOT / "CONTRIBUTING.md").read_text()
    shutil.copytree(ROOT / "episodestore", tmp_path / "episodestore")
    module = re.search(r"as `(episodestore/formats/\w+\.py)`", page)[1]
    (tmp_path / module).write_text(BLOCK.search(page)[3])
    entry = re.search(r"Add `(.+)` to `SOURCES`", page)[1]
    registry = tmp_path / "episodestore/formats/__init__.py"
    registry.write_text(registry.read_text().replace('"logs":', f'{entry}, "logs":'))
    (tmp_path / "first.walk").write_text(json.dumps({"states": [[0, 0], [1, 0], [1, 2]], "moves": [[1, 0], [0, 2]]}))

    subprocess.run([sys.executable, "-m", "episodestore", "import", "first.walk", "s.zarr"], cwd=tmp_path, check=True)

    (episode,) = es.open(tmp_path / "s.zarr")
    assert episode["obs"].tolist() == [[0, 0], [1, 0]]
    assert episode["action"].tolist() == [[1, 0], [0, 2]]
    assert episode.final["obs"].tolist() == [1, 2]
    assert episode.terminated


@pytest.mark.skipif(not THOROUGH, reason="only `make thorough` runs the first release's manual")
def test_the_code_in_the_first_releases_manual_still_runs(demo, tmp_path):
    archive = tmp_path / "release.zip"
    subprocess.run(["git", "archive", "--output", archive, FIRST_RELEASE, "README.md", "docs"], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, tmp_path / "release")
    pages = [page for page in sorted((tmp_path / "release").rglob("*.md")) if script_of(page)]
    assert len(pages) > 10
    for page in pages:
        (tmp_path / page.stem).mkdir()
        run_page(page, demo, tmp_path / page.stem, UPGRADE_STEPS)


def run_page(page, demo, tmp_path, replacements=()):
    script = script_of(page)
    for old, new in replacements:
        script = script.replace(old, new)
    shutil.copytree(demo, tmp_path / "demo.zarr")
    (tmp_path / "page.py").write_text(script)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^) ]+)\)", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
