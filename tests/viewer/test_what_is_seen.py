"""An action applies to what the user sees, and what the user must see is on the screen. In a real browser."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import episodestore as es
from tests.viewer import stores
from tests.viewer.browsing import expect, field, frame, listed, press, reach, told


def test_marking_down_a_filter_takes_exactly_what_it_lists(visit, path):
    with es.Writer(path) as writer:
        writer.extend({"steps": {"x": np.zeros(60)}, "attrs": {"success": n % 13 != 5}} for n in range(100))
    store = es.open(path)
    failures = store.filter(success=False).episodes["id"].tolist()
    page = visit(store)
    reach(page, 0, 0)
    page.keyboard.type("/success=false\n")
    press(page, *["m", "ArrowDown"] * 8)
    expect(page.locator("#marked")).to_have_text("8 marked")
    page.fill("#filter", "success = FALSE steps>50 id>5")
    told(page, "Unmarked 1 episode that the filter hides")
    with es.Writer(path) as writer:
        writer.delete(failures[-1])
    expect(page.locator("#marked")).to_have_text("6 marked")
    page.fill("#filter", "")
    expect(page.locator("#count")).to_be_empty()
    page.reload()
    expect(page.locator("#marked")).to_have_text("6 marked")
    page.click("#actions >> text=Delete")
    told(page, "Deleted 6 marked episodes")
    assert np.setdiff1d(np.arange(100), store.refresh().episodes["id"]).tolist() == failures[1:]
    expect(page.locator("#marked")).to_be_hidden()


def test_a_click_leaves_the_keys_to_the_page_and_the_keyboard_keeps_its_place(visit, store):
    page = visit(store, "#episode=0&step=0&window=action=0")
    reach(page, 0, 0)
    page.click("#actions >> text=Relabel")
    expect(page.locator("#new-task")).to_be_focused()
    press(page, "Escape", "ArrowDown")
    reach(page, 1, 0)
    page.get_by_label("Mark episode 1").click()
    page.click("#on-shown")
    press(page, "ArrowDown")
    reach(page, 2, 0)
    page.locator("#pad").press("ArrowDown")
    press(page, "ArrowDown")
    expect(page.locator("#pad")).to_have_value("drop")
    expect(page.locator("#pad")).to_be_focused()
    assert page.get_attribute("#player", "data-episode") == "2"
    heading = page.locator("#head button", has_text="steps")
    heading.press("Enter")
    listed(page, [2, 4, 0, 5, 3, 1])
    press(page, "Enter")
    listed(page, [1, 3, 5, 0, 4, 2])
    expect(heading).to_be_focused()
    for control in (page.get_by_label("Next dimensions"), field(page, "action").locator(".legend button").first):
        control.press("Enter")
        expect(control).to_be_focused()
    assert store.refresh().version == store.version


def test_on_a_phone_the_window_is_in_sight_with_all_dimensions_and_stays_scrolled(visit, sample):
    page = visit(sample, "#episode=1", width=390, theme="dark")
    reach(page, 1, 0)
    page.click("#tools >> text=Window")
    page.fill("#offsets", "obs/state=0..15")
    expect(page.locator("#sample tr")).to_have_count(1 + 20)
    for part in ("#window", "#transport", "#actions"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    page.evaluate("sample.scrollTop = 90; sample.firstChild.scrollLeft = 120")
    press(page, "Escape", "ArrowRight")
    reach(page, 1, 1)
    assert page.evaluate("[sample.scrollTop, sample.firstChild.scrollLeft]") == [90, 120]
    assert page.evaluate("document.body.scrollWidth") == 390


def test_a_full_disk_says_that_the_edit_was_not_saved_and_keeps_what_was_typed(visit, store, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    page = visit(store)
    reach(page, 0, 0)
    press(page, "e")
    page.fill("#new-task", "wipe")
    with monkeypatch.context() as patch:
        patch.setattr("episodestore.io.files._write_at", no_space)
        press(page, "Enter")
        expect(page.locator("#relabel .error")).to_contain_text("Not saved")
    told(page, "No space left")
    assert store.refresh().version == store.version
    press(page, "Enter")
    told(page, "Relabelled episode 0")
    assert store.refresh()[0].task == "wipe"


def test_a_stopped_server_saves_nothing_and_a_restart_finds_the_place_but_not_in_another_store(
    visit, command, store, sample
):
    first = command(store.path)
    page = visit(first.url, "#episode=3&review=on&verdict=keep", width=390)
    reach(page, 3)
    press(page, "s")
    reach(page, 4)
    first.process.kill()
    first.process.wait()
    press(page, "ArrowDown")
    expect(page.locator("#trouble")).to_contain_text("not answering")
    expect(page.locator("#trouble")).to_be_in_viewport(ratio=1)
    press(page, "f")
    told(page, "Not saved")
    expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
    press(page, "m")
    expect(page.locator("#marked")).to_have_text("1 marked")
    assert page.locator("#rows .row:has(:checked)").evaluate_all("rows => rows.map(row => row.dataset.id)") in (
        [],
        ["4"],
    )
    expect(page.locator("[data-do=mark]")).to_have_attribute("aria-pressed", "true")
    assert frame(page, "obs/camera")[0, 0, 0] == 4
    assert [episode.attrs.get("keep") for episode in store.refresh()] == [None, None, None, True, None, None]

    second = command(store.path, first.port)
    expect(page.locator("#login")).to_be_visible()
    page.goto(second.url)
    reach(page, 4)
    expect(page.locator("#judged")).to_have_text("1 of 6 judged, 0 failed")
    expect(page.locator("#marked")).to_have_text("1 marked")

    second.process.kill()
    second.process.wait()
    page.fill("#token", command(sample.path, first.port).url)
    press(page, "Enter")
    expect(page.locator("#name")).to_have_text("sample.zarr")
    reach(page, 0, 0)
    expect(page.locator("#marked")).to_be_hidden()


@pytest.mark.thorough
def test_a_hung_server_is_told_and_the_keys_pressed_meanwhile_do_nothing(visit, command, store):
    viewer = command(store.path)
    page = visit(viewer.url)
    reach(page, 0, 0)
    page.wait_for_selector("[data-checkup=done]", timeout=120_000)
    press(page, "ArrowRight")
    reach(page, 0, 1)
    viewer.process.send_signal(signal.SIGSTOP)
    press(page, "f", "ArrowDown", "d")
    expect(page.locator("#trouble")).to_contain_text("The edit is not saved yet")
    viewer.process.send_signal(signal.SIGCONT)
    told(page, "Set success to false in episode 0")
    expect(page.locator("#trouble")).to_be_hidden()
    press(page, "ArrowRight")
    reach(page, 0, 2)
    assert [episode.attrs["success"] for episode in store.refresh()] == [False, False, True, True, True, False]


def test_a_recorder_in_another_process_goes_on_while_its_takes_are_edited(visit, store):
    script = """if True:
        import select, sys, episodestore as es
        from tests.viewer import stores
        with es.Writer(sys.argv[1], stores.SIGNATURE) as writer:
            for number in range(6, 256):
                stores.add(writer, number, 10)
                if select.select([sys.stdin], [], [], 0.2)[0]:
                    break
            print(number)
    """
    page = visit(store)
    words = [sys.executable, "-c", script, store.path]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as recorder:
        page.click("#rows [data-id='6'] .task")
        press(page, "ArrowRight", "i", "t", "f", "ArrowUp", "d")
        told(page, "Deleted episode 5")
        last = int(recorder.communicate()[0])
    latest = store.refresh()
    assert recorder.returncode == 0 and es.verify(store.path) == []
    assert [(e["action"][0, 0], len(e)) for e in latest[5:]] == [(6, 9), *((n, 10) for n in range(7, last + 1))]
    assert latest.by_id(6).attrs["success"] is False
    expect(page.locator("#totals")).to_contain_text(f"{last} episodes")


def test_a_store_in_a_bucket_plays_follows_a_new_publication_and_is_only_read(visit, site, store):
    site.publish(store.path)
    page = visit(site.open(), "#episode=3&step=6", examine=True)
    reach(page, 3, 6)
    assert frame(page, "obs/camera")[0, 0].tolist() == [3, 6, 200]
    expect(page.locator("#totals")).to_contain_text("read-only")
    expect(page.locator("#actions")).to_be_hidden()
    with es.Writer(store.path) as writer:
        writer.delete(0)
        stores.add(writer, 6, 4)
    site.publish(store.path)
    listed(page, range(1, 7))
    press(page, "p")
    page.click("text=Run the checks")
    page.wait_for_selector("[data-checkup=done]", timeout=120_000)
    expect(page.locator("#details")).to_contain_text("length_ratio")
    expect(page.locator("#findings .error")).to_have_count(0)
