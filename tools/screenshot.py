"""Make docs/viewer.png from the demo's takes: `python -m tools.screenshot`. Needs Playwright, Pillow and Chromium."""

import contextlib
import io
import shutil
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

import episodestore as es
from episodestore.demo import task
from episodestore.viewer.reads import Reads
from episodestore.viewer.server import Server

# With these, Chromium looks for no other host, and does not emulate a GPU.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-first-run", "--disable-gpu", "--disable-software-rasterizer"]

#: The episode in the picture.
SHOWN = 9
IDLE_STEPS = 14


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextlib.contextmanager
def serving(store, port=0, token=None, **options):
    """Yield a viewer's server, which answers on loopback from a thread. The options are those of `Reads`."""
    with contextlib.closing(Reads(store, **options)) as reads, Server(reads, port=port, token=token) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def day_of_takes(path, count):
    """Return the demo's takes as they might be in a review: some judged, one labelled, and some that start idle."""
    list(task.record(f"{path}.demo", count))
    with es.Writer(path, task.SIGNATURE, attrs={"fps": 20}) as writer:
        for take in es.open(f"{path}.demo"):
            idle = IDLE_STEPS if take.id % 7 == SHOWN % 7 else 0
            steps = {name: take[name][np.r_[np.zeros(idle, int), : len(take)]] for name in take}
            steps["action"][:idle] = 0
            ending = {"terminated": take.terminated, "truncated": take.truncated}
            writer.add_episode(
                steps, final=take.final, task=take.task, attrs=take.attrs if take.id < SHOWN else {}, **ending
            )
        grasp = int(es.open(path)[SHOWN]["obs/state"][:, 2].argmax())
        writer.annotate(SHOWN, "subtask", IDLE_STEPS, grasp, "reach the block")
        writer.annotate(SHOWN, "subtask", grasp, None, "carry it to the tray")
    return es.open(path)


def screenshot(page, store, destination, examine=True):
    from PIL import Image

    with serving(store, examine=examine) as server:
        page.goto(f"{server.url}#episode={SHOWN}&review=on")
        page.wait_for_selector("#review", state="visible")
        page.locator("#scrubber").fill("30")
        page.wait_for_selector("#player[data-step='30'] [data-field=action][data-drawn]")
        page.wait_for_selector("[data-checkup=running]", state="detached")
        page.wait_for_selector("#rows img:not([src])", state="detached")
        page.evaluate("Promise.all([...document.querySelectorAll('#rows img')].map(image => image.decode()))")
        page.evaluate("document.activeElement.blur()")
        picture = Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(
        destination, optimize=True
    )


def main():
    from playwright.sync_api import sync_playwright

    chromium = find_chromium() or sys.exit("there is no Chromium on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store = day_of_takes(f"{folder}/monday.zarr", 40)
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-lcd-text"])
        page = browser.new_page(viewport={"width": 1400, "height": 818}, device_scale_factor=1.5)
        screenshot(page, store, Path(__file__).parents[1] / "docs" / "viewer.png")


if __name__ == "__main__":
    main()
