"""Streams and optional fields in the viewer: its answers, and the page in a real browser."""

import json

import numpy as np
import pytest

import episodestore as es
from episodestore.viewer.reads import Reads
from tests.rigs import rig
from tests.viewer.stores import pixels

EPOCH = 1_700_000_000 * 10**9
MS = 10**6
#: In milliseconds. The steps come at 25 Hz for the first minute, and at 10 Hz for four more.
STEP_TIMES = np.r_[0:60_000:40, 60_000:300_001:100]
SPIKE = 200_010
SPIKE_STEP = int(STEP_TIMES.searchsorted(SPIKE)) - 1
SILENT = range(100_000, 130_000)


def frame_of(number):
    return np.full((8, 8, 3), (number % 256, number // 256, 200), np.uint8)


def make(path):
    signature = {
        "obs/top": es.Field((8, 8, 3), "uint8"),
        "obs/wrist": es.Field((8, 8, 3), "uint8", codec="png", optional=True),
        "obs/side": es.Field((8, 8, 3), "uint8", codec="png", stream=True, max_age=1),
        "obs/force": es.Field((), "float32", stream=True),
        "grip": es.Field((2,), "float32", optional="entries"),
    }
    count = len(STEP_TIMES)
    grip = np.ma.MaskedArray(5 + np.sin(STEP_TIMES[:, None] / [9000, 5000]), np.zeros((count, 2), bool))
    grip[2000:3000, 1] = np.ma.masked
    steps = {"obs/top": [frame_of(step) for step in range(count)], "grip": grip}
    steps["obs/wrist"] = [None, frame_of(1), *[None] * (count - 2)]
    times = np.r_[0 : SILENT.start, SILENT.stop : 300_001]
    streams = {
        "obs/force": (EPOCH + times * MS, 5 + 4 * ((times >= SPIKE) & (times < SPIKE + 4))),
        "obs/side": (EPOCH + np.array([10, 30]) * MS, [frame_of(7), frame_of(8)]),
    }
    with es.Writer(path, signature) as writer:
        writer.add_episode(steps, times_ns=EPOCH + STEP_TIMES * MS, streams=streams)
    return es.open(path)


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    return make(tmp_path_factory.mktemp("take") / "take.zarr")


def test_every_answer_agrees_with_the_masks(path):
    luck = np.random.default_rng(3)
    with es.Writer(path, rig.SIGNATURE) as writer:
        signature = es.open(path).signature  # It says which fields are observations.
        writer.extend(rig.take(signature, luck) for _ in range(6))
    store = es.open(path)
    reads = Reads(store)

    def ask(question, **query):
        answer = reads.answer(f"/api/{question}", {name: str(value) for name, value in query.items()})
        assert "sample/time" not in json.dumps(answer, allow_nan=False)
        return answer

    ask("store")
    for episode in store:
        reads.answer("/api/cover", {"id": str(episode.id)})
        outline = ask("episode", id=episode.id)
        assert (outline["fields"][7]["value"] == "missing") == ("weight" not in episode)
        span = {"from": f"{outline['reach'][0]:.9f}", "until": f"{outline['reach'][1]:.9f}"}
        series = {name: ask("series", id=episode.id, field=name, first=0, **span) for name in store.signature}
        touch = np.ma.MaskedArray(episode.with_final("obs/touch")[:, 0], ~episode.with_final("mask/obs/touch"))
        assert series["obs/touch"]["low"][0] == touch.tolist()
        readings = episode.readings("obs/force")[1][:, 0]
        drawn = set(series["obs/force"]["low"][0] + (series["obs/force"]["high"] or [[]])[0]) - {None}
        assert drawn <= set(readings.tolist()) and max(drawn, default=0) == readings.max(initial=0)
        windows = es.Windows(store.filter(ids=[episode.id]), {"obs/force": es.Readings([-1, 0, 1]), "grip": [0, 1]})
        for step in range(len(episode)):
            found = ask("step", id=episode.id, step=step, window="obs/force=-1..1r grip=0,1 obs/wrist=0s obs/scan=0")
            fields = {entry["name"]: entry for entry in found["fields"]}
            for name in ("obs/touch", "obs/wrist", "obs/force", "obs/side", "remark", "event"):
                assert ("absent" not in fields[name]) == episode[f"mask/{name}"][step]
            for entry in found["window"]["entries"][:2]:
                mask = np.array(entry["real"])[:, None] & ~np.array(entry["missing"])
                assert mask.reshape(-1).tolist() == windows[step][f"mask/{entry['name']}"].reshape(-1).tolist()


def part(page, name, selector, within="#stage"):
    return page.locator(f"{within} [data-field='{name}'] {selector}")


def reach(page, step):
    page.wait_for_selector(f"#player[data-step='{step}']")


def curve(page, name):
    """Return the screen's x of each column of a plot, and how far down it the first curve begins there, or NaN."""
    canvas = part(page, name, "canvas")
    red, _, blue = pixels(canvas.evaluate("canvas => canvas.toDataURL()")).astype(int).transpose(2, 0, 1)
    is_curve = (blue > 220) & (red < 110)
    xs = canvas.bounding_box()["x"] + np.arange(is_curve.shape[1]) + 0.5
    return xs, np.where(is_curve.any(axis=0), is_curve.argmax(axis=0), np.nan)


def test_a_spike_of_4_ms_shows_beside_its_frame_at_every_zoom_and_a_silence_is_a_gap(visit, take):
    page = visit(take, f"#episode=0&step={SPIKE_STEP}")
    reach(page, SPIKE_STEP)
    assert pixels(part(page, "obs/top", "img").get_attribute("src")).tolist() == frame_of(SPIKE_STEP).tolist()
    first, last = 0, len(STEP_TIMES) - 1
    for zoom in range(6):
        page.wait_for_selector(f"[data-field='obs/force'][data-drawn='0:{first}-{last}']")
        xs, tops = curve(page, "obs/force")
        track = part(page, "obs/force", ".track").bounding_box()

        def x_of(time, track=track, ends=STEP_TIMES[[first, last]]):
            return np.interp(time, ends, [track["x"], track["x"] + track["width"]])

        assert np.nanmedian(tops) - np.nanmin(tops) > 25
        assert xs[np.nanargmin(tops)] == pytest.approx(x_of(SPIKE + 2), abs=3)
        cursor = part(page, "obs/force", ".cursor").bounding_box()
        assert cursor["x"] == pytest.approx(x_of(STEP_TIMES[SPIKE_STEP]), abs=2)
        if not zoom:
            blank = xs[np.isnan(tops) & (xs > x_of(0)) & (xs < x_of(300_000))]
            assert blank[[0, -1]] == pytest.approx(x_of([SILENT.start, SILENT.stop]), abs=3)
        span = max(8, int((last - first) / 4 + 0.5))
        first = SPIKE_STEP - span // 2
        last = first + span
        page.keyboard.press("+")
    page.mouse.click(x_of(STEP_TIMES[SPIKE_STEP + 2] - 20), track["y"] + 20)
    reach(page, SPIKE_STEP + 2)


def test_what_is_missing_or_stale_says_so_and_playing_follows_the_times(visit, take):
    page = visit(take, "#episode=0&step=0&window=obs/wrist=-1..1")
    reach(page, 0)
    assert [part(page, name, "p").text_content() for name in ("obs/wrist", "obs/side")] == ["No frame at this step"] * 2
    cells = part(page, "obs/wrist", "td", "#sample").evaluate_all("cells => cells.map(cell => cell.className)")
    assert cells == ["padding", "missing anchor", ""]
    page.keyboard.press("ArrowRight")
    reach(page, 1)
    shown = [pixels(part(page, name, "img").get_attribute("src"))[0, 0, 0] for name in ("obs/wrist", "obs/side")]
    assert shown == [1, 8]
    page.locator("#scrubber").fill("2100")
    reach(page, 2100)
    assert part(page, "obs/side", "p").text_content() == "Stale: the latest frame is 120 s old"
    assert part(page, "obs/force", "output").text_content() == "stale"
    assert part(page, "grip", "output").all_text_contents()[1] == "missing"
    page.locator("#scrubber").fill(str(len(STEP_TIMES) - 4))
    page.click("#play")
    reach(page, len(STEP_TIMES) - 1)
    assert page.text_content("#position").endswith("300.000 s")
