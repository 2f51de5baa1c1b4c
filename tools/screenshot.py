"""Make docs/viewer.png from the demo's store: `python -m tools.screenshot`. Needs Playwright, Pillow and Chromium."""

import contextlib
import io
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import episodestore as es
from episodestore.demo import task
from episodestore.viewer.reads import Reads
from episodestore.viewer.server import Server

# With these, Chromium looks for no other host, and does not emulate a GPU.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-first-run", "--disable-gpu", "--disable-software-rasterizer"]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def serving(store):
    """Yield a viewer's server, which answers on loopback from a thread."""
    with Server(Reads(store)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def screenshot(page, store, destination):
    from PIL import Image

    with serving(store) as server:
        page.goto(f"{server.url}#episode=2&step=21&window=obs/camera=-1..0+action=0..15")
        page.wait_for_selector("[data-field=reward][data-drawn]")
        page.wait_for_selector("#rows img:not([src])", state="detached")
        page.wait_for_load_state("networkidle")
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(
        destination, optimize=True
    )


def main():
    from playwright.sync_api import sync_playwright

    chromium = find_chromium() or sys.exit("there is no Chromium on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        list(task.record(f"{folder}/demo.zarr", 100))
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-lcd-text"])
        page = browser.new_page(viewport={"width": 1400, "height": 818}, device_scale_factor=1.5)
        screenshot(page, es.open(f"{folder}/demo.zarr"), Path(__file__).parents[1] / "docs" / "viewer.png")


if __name__ == "__main__":
    main()
