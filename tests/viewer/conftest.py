"""A sample store, and a browser that visits the viewer."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

import episodestore as es
from tests.viewer import stores
from tools.screenshot import QUIET, find_chromium, serving


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give all browser tests to one worker. Two Chromiums that start together have stalled 2 cores for minutes."""
    for item in items:
        if "page" in item.fixturenames and item.path.parent.name == "viewer":
            item.add_marker(pytest.mark.xdist_group("browser"))


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A store that no test changes."""
    return stores.make(tmp_path_factory.mktemp("viewer") / "sample.zarr")


@pytest.fixture
def store(sample, path):
    """A copy of the sample, to edit."""
    return es.open(shutil.copytree(sample.path, path))


class Command(NamedTuple):
    process: subprocess.Popen
    url: str
    port: int


@pytest.fixture
def command():
    """Run `episodestore view`, as a process that can be stopped."""
    with contextlib.ExitStack() as stack:

        def command(path, port=0, **variables):
            words = [sys.executable, "-m", "episodestore", "view", str(path), "--port", str(port)]
            process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
            stack.enter_context(process)
            stack.callback(process.kill)
            address = re.search(r"http://127.0.0.1:(\d+)/\S*", process.stdout.readline())
            return Command(process, address[0], int(address[1]))

        yield command


@pytest.fixture(scope="module")
def page():
    """One tab for all, as each costs seconds. It ends with the module, since Playwright holds the event loop."""
    api = pytest.importorskip("playwright.sync_api")
    if not find_chromium():
        pytest.skip("these tests need a browser: put `chromium` on PATH")
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()


@pytest.fixture
def visit(page):
    """Open a store's page, or an address.

    A script error, a breach of the content policy or a request to another host fails the test.
    """
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: "Failed to load resource" in message.text or problems.append(message.text),
        "request": lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(sent.url),
    }
    with contextlib.ExitStack() as stack:
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)

        def visit(store, place="", width=1280, theme="light", **options):
            url = store if isinstance(store, str) else stack.enter_context(serving(store, **options)).url
            stack.callback(page.goto, "about:blank")
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=theme)
            page.goto(url + place)
            return page

        yield visit
    assert problems == []
