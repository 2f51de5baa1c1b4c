"""The viewer in a real browser: `python -m tools.bench.viewer`. Needs Playwright, Chromium and the `all` extra.

Each time is taken in the page, from the key or the input to the first frame that is drawn with its result. The
server is `episodestore view`, in its own process. Beside the tables, its checks may still be running.
"""

import contextlib
import re
import statistics
import subprocess
import sys

import numpy as np

import episodestore as es
from tools.bench.harness import duration, report, scratch
from tools.screenshot import QUIET, find_chromium

TAKES = 12
ROUNDS = 9
LIMIT_MS = 200
#: Does `action`, and gives the milliseconds until a frame is drawn in which `selector` finds `text`.
TIMER = """async ([action, selector, text]) => {
    const [verb, value] = action;
    const began = verb === "load" ? 0 : performance.now();
    if (verb === "key") document.body.dispatchEvent(new KeyboardEvent("keydown", { key: value, bubbles: true }));
    if (verb === "click") document.querySelector(value).click();
    if (verb === "scroll") document.getElementById("scroller").scrollTop = value;
    if (verb === "filter") {
        const filter = document.getElementById("filter");
        filter.value = value;
        filter.oninput();
        filter.onblur();
    }
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)?.textContent.includes(text));
    return performance.now() - began;
}"""


def make_takes(path):
    """Two cameras of 480 x 640, one as JPEG and one as H.264, and the joints of two arms."""
    steps = 30
    rows, columns = np.mgrid[:480, :640]
    scene = np.stack([rows // 2, columns // 3, (rows + columns) // 5], axis=-1).astype(np.uint8)
    scene += np.random.default_rng(0).integers(0, 12, scene.shape, np.uint8)
    frames = np.stack([np.roll(scene, 4 * step, axis=1) for step in range(steps)])
    cameras = {
        "obs/top": es.Field(scene.shape, "uint8", codec="video"),
        "obs/wrist": es.Field(scene.shape, "uint8", codec="jpeg"),
    }
    numbers = dict.fromkeys(("obs/joints", "action"), es.Field((14,), "float32"))
    with es.Writer(path, cameras | numbers, attrs={"fps": 30}) as writer:
        for take in range(TAKES):
            joints = np.sin(np.arange(steps)[:, None] / 9 + np.arange(14) + take)
            writer.add_episode(dict.fromkeys(cameras, frames) | dict.fromkeys(numbers, joints), task="fold the towel")


def make_table(path, count):
    def episode(number):
        attrs = {"success": number % 4 > 0, "seed": number}
        return {"steps": {"obs": np.arange(2.0 + number % 7) + number}, "task": f"task {number % 5}", "attrs": attrs}

    with es.Writer(path) as writer:
        writer.extend(map(episode, range(count)))


@contextlib.contextmanager
def viewing(page, path, *, wait_for_checks):
    words = [sys.executable, "-m", "episodestore", "view", str(path), "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            page.goto(url)
            page.wait_for_selector("#player[data-step]")
            if wait_for_checks:
                page.wait_for_selector("[data-checkup=done]", timeout=300_000)
            yield url
        finally:
            page.goto("about:blank")
            server.terminate()


def timed(page, action, selector, text=""):
    milliseconds = page.evaluate(TIMER, [action, selector, text])
    page.wait_for_timeout(100)  # A person would not be back sooner, and the plots and covers are still loading.
    return milliseconds


def edits(page, ids):
    """Return the median time of judging an episode, until its row shows the verdict."""
    times = []
    for id_ in ids:
        timed(page, ["click", f"#rows [data-id='{id_}'] .id"], f"#player[data-episode='{id_}']")
        times.append(timed(page, ["key", "f"], f"#rows [data-id='{id_}'] .verdict", "false"))
    return statistics.median(times)


def takes(page):
    nexts = [timed(page, ["key", "ArrowDown"], f"#player[data-episode='{id_}']") for id_ in range(1, TAKES)]
    work = "Viewer: the next episode's first frame, two cameras of 480 x 640"
    report(work, statistics.median(nexts), at_most=LIMIT_MS, unit=" ms", detail=f"slowest {max(nexts):.0f} ms")
    report("Viewer: an edit is saved and shown", edits(page, range(TAKES)), at_most=LIMIT_MS, unit=" ms")


def table(page, url, count):
    """Return the median milliseconds of what one does with the table."""
    times = {"open": [], "scroll": [], "sort": [], "filter": []}
    top = "#rows .row:first-child"
    for round_ in range(ROUNDS):
        page.goto("about:blank")
        page.goto(f"{url}#episode=0")
        times["open"].append(page.evaluate(TIMER, [["load"], "#rows .row", ""]))
        page.wait_for_selector("#player[data-step]")
        row = count * (round_ + 1) // (ROUNDS + 4)
        times["scroll"].append(timed(page, ["scroll", row * 40], f"#rows [data-id='{row + 5}']"))
        times["sort"].append(timed(page, ["click", "#head [name=length]"], f"{top}[data-id='0'] + [data-id='7']"))
        timed(page, ["click", "#head [name=id]"], f"{top}[data-id='0'] + [data-id='1']")
        typed = f"success=false id>{4 * round_}"
        times["filter"].append(timed(page, ["filter", typed], f"{top}[data-id='{4 * round_ + 4}']"))
    timed(page, ["filter", "success=true"], f"{top}[data-id='1']")
    timed(page, ["filter", ""], f"{top}[data-id='0']")
    medians = {work: statistics.median(found) for work, found in times.items()}
    medians["first filter"] = times["filter"][0]  # It reads every episode's attrs.
    return medians | {"edit": edits(page, [1, 2, 3, 5, 6, 7, 9, 10, 11])}


def main():
    from playwright.sync_api import sync_playwright

    chromium = find_chromium() or sys.exit("there is no Chromium on PATH")
    with scratch() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 820})
        make_takes(folder / "takes.zarr")
        with viewing(page, folder / "takes.zarr", wait_for_checks=True):
            takes(page)
        times = {}
        for count in (100, 100_000):
            make_table(folder / f"{count}.zarr", count)
            with viewing(page, folder / f"{count}.zarr", wait_for_checks=False) as url:
                times[count] = table(page, url, count)
    for work, large in times[100_000].items():
        detail = f"{duration(large / 1000)} against {duration(times[100][work] / 1000)}"
        report(f"Viewer: {work}, 100,000 episodes against 100", large / times[100][work], detail=detail)
    report("Viewer: an edit among 100,000 episodes", times[100_000]["edit"], at_most=LIMIT_MS, unit=" ms")


if __name__ == "__main__":
    main()
