"""Browsing and playing, in a real browser."""

import re
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from tests.viewer import stores
from tests.viewer.browsing import expect, field, frame, listed, press, reach, readout
from tests.viewer.stores import EPOCH, LENGTHS, MARKUP, pixels
from tools.screenshot import day_of_takes, screenshot


def test_cameras_and_values_follow_links_keys_and_the_pointer(visit, sample):
    page = visit(sample, "#episode=3&step=6")
    for keys, episode, step in [
        ([], 3, 6),
        (["ArrowRight", "ArrowRight", "ArrowLeft"], 3, 7),
        (["Shift+ArrowRight"], 3, 17),
        (["End", "ArrowRight"], 3, 20),
        (["ArrowUp", "ArrowUp"], 1, 0),
    ]:
        for key in keys:
            page.keyboard.press(key)
        reach(page, episode, step)
        assert frame(page, "obs/camera")[0, 0].tolist() == [episode, step, 200]
        assert readout(page, "action") == [str(episode), str(step + 0.5)]
        assert readout(page, "time") + readout(page, "plan") == [str(EPOCH + step), str(step % 4)]
    page.locator("#scrubber").fill("9")
    reach(page, 1, 9)
    track = field(page, "obs/state").locator(".track").bounding_box()
    page.mouse.click(track["x"] + track["width"] * 20 / 29, track["y"] + 20)
    reach(page, 1, 20)
    cursor = field(page, "obs/state").locator(".cursor").bounding_box()
    assert cursor["x"] == pytest.approx(track["x"] + track["width"] * 20 / 29, abs=2)
    page.get_by_label("Next dimensions").click()
    assert readout(page, "obs/state") == [str(2000 + at) for at in range(12, 20)]
    page.click("text=Copy link")
    expect(page.locator("#notice")).to_contain_text("Copied")
    expect(page).to_have_url(re.compile(r"\d/#episode=1&step=20$"))
    assert page.evaluate("navigator.clipboard.readText()") == page.url
    page.goto(page.url.replace("episode=1", "episode=99"))
    expect(page.locator("#empty")).to_contain_text("Episode 99 is not here")


def test_playing_keeps_cameras_and_values_together_up_to_the_final_observation(visit, sample):
    page = visit(sample)
    reach(page, 0, 0)
    page.evaluate("""() => {
        const player = document.getElementById("player");
        const part = (name, tag) => player.querySelector(`[data-field="${name}"] ${tag}`);
        const now = () => [+player.dataset.step, part("obs/camera", "img").src, part("obs/state", "output").value];
        window.seen = [];
        new MutationObserver(() => seen.push(now())).observe(player, { attributes: true });
    }""")
    page.select_option("#speed", "0.25")
    page.keyboard.press("Space")
    reach(page, 0, LENGTHS[0])
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    seen = page.evaluate("seen")
    assert len({step for step, _, _ in seen}) > 2
    assert all(pixels(url)[0, 0, 1] == step and text == str(100 * step) for step, url, text in seen)
    assert (page.text_content("#position"), readout(page, "action")) == ("final observation", ["–", "–"])  # noqa: RUF001


def test_window_marks_padding_and_is_part_of_the_link(visit, sample):
    page = visit(sample, "#episode=1&step=27")
    reach(page, 1, 27)
    page.keyboard.press("w")
    expect(field(page, "action", "#sample").locator("th.padding")).to_have_count(13)
    page.fill("#offsets", "action=0..3")
    page.select_option("#pad", "zero")
    cells = field(page, "action", "#sample").locator("tr:last-child td")
    expect(cells).to_have_text(["27.50", "28.50", "29.50", "0.000"])
    expect(page).to_have_url(re.compile("pad=zero"))
    page.reload()
    expect(cells).to_have_class(["anchor", "", "", "padding"])
    page.select_option("#pad", "drop")
    expect(page.locator("#sample")).to_contain_text("27 of 30 steps are valid")
    page.fill("#offsets", "acton=0")
    expect(page.locator("#sample .error")).to_contain_text("there is no field 'acton'")


def test_stored_text_stays_text(visit, tmp_path):
    injected = "[src=x], u, i:not(:empty), b b"
    path = tmp_path / "it's a $(touch ran) <b>.zarr"
    page = visit(stores.make(path), "#episode=2&step=4&window=subtask=0,1+action=0")
    reach(page, 2, 4)
    assert [page.text_content("#task"), *readout(page, "subtask")] == [MARKUP, MARKUP]
    assert page.locator(injected).count() == 0
    assert page.title() == f"{path.name} · episodestore"

    press(page, "h", "2")
    expect(page.locator(".tile")).to_have_count(6)
    press(page, "3")
    page.locator("#overview .categories button", has_text="onerror").click()
    listed(page, [2, 5])
    assert page.locator(injected).count() == 0


def test_page_follows_a_recording_through_edits_and_compaction(visit, path):
    with es.Writer(path, stores.SIGNATURE) as writer:
        page = visit(es.open(path))
        expect(page.locator("#empty")).to_contain_text("No episodes yet")
        for number in range(3):
            stores.add(writer, number, 10)
        listed(page, [0, 1, 2])
        page.click("#rows [data-id='1'] .task")
        reach(page, 1, 0)
        page.keyboard.press("End")
        reach(page, 1, 9)
        writer.delete([0])
        writer.trim(1, 3, 8)
        writer.compact()
        stores.add(writer, 3, 10)
        writer.rename_field("obs/camera", "obs/wrist")
    listed(page, [1, 2, 3])
    expect(field(page, "obs/wrist").locator("img")).to_be_visible()
    reach(page, 1, 5)  # The first step that was cut is now the final observation.
    assert frame(page, "obs/wrist")[0, 0].tolist() == [1, 8, 200]
    expect(page.locator("#trouble")).to_be_hidden()


def test_table_of_100_000_episodes_holds_only_the_rows_in_sight(visit, path):
    count = 100_000
    lengths = np.resize(np.random.default_rng(0).integers(1, 9, 700), count).tolist()
    with es.Writer(path) as writer:
        writer.extend({"steps": {"x": [0] * lengths[i]}, "attrs": {"success": i % 7 > 0}} for i in range(700))
    page = visit(stores.repeated(path, count), "#episode=76543")
    expect(page.locator("#rows [aria-selected=true] .id")).to_have_text("76543")
    page.evaluate("document.getElementById('scroller').scrollTop = 1e9")
    expect(page.locator("#rows .id").last).to_have_text(str(count - 1))
    expect(page.locator("#rows .id").last).to_be_in_viewport()
    assert page.locator("#rows .row").count() < 30

    page.click("#head >> text=steps")
    page.click("#head >> text=steps")
    page.fill("#filter", "success=false length<8")
    wanted = sorted((i for i in range(0, count, 7) if lengths[i] < 8), key=lambda i: -lengths[i])
    expect(page.locator("#count")).to_have_text(f"{len(wanted):,} of 100,000")
    listed(page, wanted[: page.locator("#rows .row").count()])
    page.get_by_label("Mark all that are listed").click()
    expect(page.locator("#marked")).to_have_text(f"{len(wanted):,} marked")
    press(page, "d")
    expect(page.locator("#notice")).to_contain_text(f"Deleted {len(wanted):,} marked episodes")
    np.testing.assert_array_equal(es.open(path).episodes["id"], np.setdiff1d(np.arange(count), wanted))
    page.fill("#filter", "sucess=false")
    expect(page.locator("#filter-error")).to_contain_text("an attribute 'sucess'")


def test_long_episode_shows_a_lone_spike_and_zooms_to_single_steps(visit, path):
    values = np.zeros(1_000_000, np.float32)
    values[250_000] = 5
    values[900_001] = np.nan
    with es.Writer(path) as writer:
        writer.add_episode({"x": values})
    page = visit(es.open(path), "#episode=0&step=250000", width=400, theme="dark")
    expect(field(page, "x")).to_contain_text("NaN or infinity near step 900,000")
    reach(page, 0, 250_000)
    assert readout(page, "x") == ["5"]
    drawn = pixels(field(page, "x").locator("canvas").evaluate("canvas => canvas.toDataURL()")).astype(int)
    blue = np.flatnonzero((drawn[:20, :, 2] > drawn[:20, :, 0] + 100).any(axis=0))
    track, canvas = (field(page, "x").locator(part).bounding_box() for part in (".track", "canvas"))
    assert blue.mean() == pytest.approx(track["x"] - canvas["x"] + track["width"] / 4, abs=2)
    for _ in range(9):
        page.keyboard.press("+")
    expect(field(page, "x")).to_have_attribute("data-drawn", "0:249996-250004")
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_axis_labels_tell_large_neighbours_apart(visit, path):
    with es.Writer(path) as writer:
        writer.add_episode({"index": 1_000_000 + np.arange(401)})
    page = visit(es.open(path))
    expect(field(page, "index")).to_have_attribute("data-drawn", "0:0-400")
    spy = """canvas => {
        window.labels = [];
        const pen = canvas.getContext("2d");
        pen.fillText = (text) => pen.textAlign === "right" && labels.push(text);
    }"""
    field(page, "index").locator("canvas").evaluate(spy)
    page.keyboard.press("+")
    expect(field(page, "index")).to_have_attribute("data-drawn", "0:0-100")
    assert page.evaluate("labels")[-3:] == ["1e6", "+50", "+100"]


def test_robomimic_shows_the_files_own_pixels_and_numbers(visit, shared, path):
    source = shared / "data/robomimic/tfds_lift_mh_image/lift_image.hdf5"
    h5py = pytest.importorskip("h5py")
    es.import_dataset([source], path)
    page = visit(es.open(path), "#episode=0&step=40")
    reach(page, 0, 40)
    with h5py.File(source) as file:
        for name in ("obs/agentview_image", "obs/robot0_eye_in_hand_image"):
            np.testing.assert_array_equal(frame(page, name), file[f"data/demo_0/{name}"][40])
        np.testing.assert_allclose(np.array(readout(page, "action"), float), file["data/demo_0/actions"][40], 1e-4)


def test_lerobot_shows_the_videos_own_frame_and_dimension_names(visit, shared, path):
    source = shared / "data/lerobot/v30_so101_wrist"
    av = pytest.importorskip("av")
    parquet = pytest.importorskip("pyarrow.parquet")
    es.import_dataset([source], path)
    page = visit(es.open(path), "#episode=0&step=61")
    reach(page, 0, 61)
    with av.open(next(source.rglob("*.mp4"))) as video:
        wanted = next(f.to_ndarray(format="rgb24") for n, f in enumerate(video.decode(video=0)) if n == 61)
    assert np.abs(frame(page, "observation.images.wrist") - wanted.astype(int)).mean() < 1.5
    action = parquet.read_table(next((source / "data").rglob("*.parquet")))["action"][61].as_py()
    np.testing.assert_allclose(np.array(readout(page, "action"), float), action, 1e-4)
    assert field(page, "action").locator(".legend span").all_text_contents() == [f"j{n}" for n in range(6)]


def test_screenshot_of_the_demo_is_small_enough_for_the_readme(page, path, tmp_path):
    page.set_viewport_size({"width": 1400, "height": 818})
    screenshot(page, day_of_takes(path, 10), tmp_path / "viewer.png", examine=False)
    for file in (tmp_path / "viewer.png", Path(__file__).parents[2] / "docs/viewer.png"):
        assert 20_000 < file.stat().st_size < 200_000
