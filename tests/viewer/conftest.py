"""A sample store, and a browser that visits the viewer."""

import contextlib

import pytest

from tests.viewer import stores
from tools.screenshot import QUIET, find_chromium, serving


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A store that no test changes."""
    return stores.make(tmp_path_factory.mktemp("viewer") / "sample.zarr")


@pytest.fixture(scope="module")
def page():
    """One tab for all, as each costs seconds. It ends with the module, since Playwright holds the event loop."""
    api = pytest.importorskip("playwright.sync_api")
    if not find_chromium():
        pytest.skip("these tests need a browser: put `chromium` on PATH")
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def visit(page):
    """Open a store's page. A script error, a breach of the content policy or a request to another host fails."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: "status of 40" in message.text or problems.append(message.text),
        "request": lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(sent.url),
    }
    with contextlib.ExitStack() as stack:

        def visit(store, place="", width=1280, theme="light"):
            server = stack.enter_context(serving(store))
            stack.callback(page.goto, "about:blank")
            for event, listener in listeners.items():
                page.on(event, listener)
                stack.callback(page.remove_listener, event, listener)
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=theme)
            page.goto(server.url + place)
            return page

        yield visit
    assert problems == []
