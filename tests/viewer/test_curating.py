"""Editing, reviewing and the other views, in a real browser. The store is checked after each edit."""

import numpy as np
import pytest

import episodestore as es
from tests.viewer.browsing import drag, expect, frame, listed, press, reach, told
from tests.viewer.stores import LENGTHS, MARKUP, pixels


def steps(episode):
    return (episode["action"][:, 1] - 0.5).astype(int).tolist()


def test_each_edit_of_one_episode_is_one_version_and_all_are_undone(visit, store):
    page = visit(store, "#episode=3&step=0")
    made = []

    def after(notice):
        told(page, notice)
        made.append(notice)
        assert store.refresh().version == store.version + len(made)
        return store.refresh()

    reach(page, 3, 0)
    page.click("#actions >> text=Failure")
    assert after("Set success to false in episode 3")[3].attrs["success"] is False
    expect(page.locator("#rows [data-id='3'] .verdict")).to_have_text("false")

    press(page, "e")
    page.fill("#new-task", MARKUP)
    page.select_option("#new-ending", "truncated")
    page.get_by_label("<b>by</b>").fill("")
    page.get_by_placeholder("name").last.fill("seed")
    page.get_by_label("Value", exact=True).first.fill(str(2**60 + 1))
    press(page, "Enter")
    episode = after("Relabelled episode 3")[3]
    assert (episode.task, episode.truncated, episode.attrs) == (MARKUP, True, {"success": False, "seed": 2**60 + 1})
    expect(page.locator("#relabel")).to_be_hidden()
    expect(page.locator("#task")).to_have_text(MARKUP)

    drag(page, "#start", 3, length=21)
    drag(page, "#stop", -2, length=21)
    reach(page, 3, 18)
    page.click("#actions >> text=Trim")
    assert steps(after("Trimmed episode 3")[3]) == list(range(3, 19))
    reach(page, 3, 15)
    assert frame(page, "obs/camera")[0, 0].tolist() == [3, 18, 200]

    drag(page, ".lane", 5, length=16, start=2)
    page.fill("#label-name", "phase")
    page.fill("#label-text", "grasp")
    press(page, "Enter")
    assert after("grasp")[3].segments("phase") == [(2, 8, "grasp")]
    expect(page.locator("#label")).to_be_hidden()
    expect(page.locator(".segment")).to_have_text("grasp")

    press(page, "Home", "Shift+ArrowRight", "x")
    assert [steps(after("Split episode 3 at step 10")[3]), steps(store.refresh()[6])] == [
        list(range(3, 13)),
        list(range(13, 19)),
    ]
    press(page, "d")
    assert after("Deleted episode 3").episodes["id"].tolist() == [0, 1, 2, 4, 5, 6]
    reach(page, 4, 0)

    page.locator("#notice button").dispatch_event("click")  # On a slow machine it may have faded.
    reach(page, 3)
    press(page, "Shift+Z")
    listed(page, [0, 1, 2, 4, 5, 6])
    press(page, *["Control+z"] * 6)
    told(page, "Undone: Set success")
    episode = store.refresh()[3]
    assert (len(store.refresh()), steps(episode), episode.labels) == (6, list(range(21)), [])
    assert (episode.task, episode.attrs, episode.truncated) == (store[3].task, store[3].attrs, False)


def test_the_keys_edit_all_that_are_marked_or_only_the_one_shown(visit, store):
    page = visit(store, "#episode=1&step=2")
    reach(page, 1, 2)
    page.get_by_label("Mark episode 3").click()
    page.get_by_label("Mark episode 5").click(modifiers=["Shift"])
    press(page, "i", "End", "ArrowLeft", "o", "t")
    told(page, "Cut the first 2 steps and the last 1 step of 3 marked episodes")
    assert [steps(episode) for episode in store.refresh()] == [
        list(range(2, length - 1) if id_ >= 3 else range(length)) for id_, length in enumerate(LENGTHS)
    ]
    press(page, "Home", "ArrowRight", "l")
    page.fill("#label-text", "approach")
    press(page, "Enter")
    told(page, "approach")
    assert [episode["subtask"][:3].tolist().count("approach") for episode in store.refresh()] == [0, 0, 0, 2, 2, 2]
    expect(page.locator("#label")).to_be_hidden()
    press(page, "Shift+ArrowRight", "x")
    told(page, "Not saved: episode 4 has 5 steps")
    press(page, "e")
    page.fill("#new-task", "wipe")
    press(page, "Enter")
    expect(page.locator("#relabel")).to_be_hidden()
    press(page, "f", "Shift+M", "s")
    told(page, "Set success to true in episode 1")
    latest = store.refresh()
    assert [(e.task == "wipe", e.attrs["success"]) for e in latest] == [(False, True)] * 3 + [(True, False)] * 3
    assert latest.version == store.version + 5


def test_an_edit_of_an_episode_that_changed_is_refused_and_the_page_shows_how_it_is(visit, store):
    page = visit(store, "#episode=1")
    reach(page, 1, 0)
    press(page, "e")
    page.fill("#new-task", "mine")
    with es.Writer(store.path) as writer:
        writer.relabel(1, task="theirs")
    press(page, "Enter")
    told(page, "Not saved: episode 1 changed in the meantime")
    expect(page.locator("#task")).to_have_text("theirs")
    expect(page.locator("#relabel")).to_be_hidden()
    assert store.refresh()[1].task == "theirs"


def test_review_goes_from_take_to_take_and_undo_comes_back(visit, store):
    with es.Writer(store.path) as writer:
        writer.relabel([1, 2, 4, 5], attrs={"success": None})
    page = visit(store.refresh())
    reach(page, 0, 0)
    press(page, "]", "]", "]", "r")
    reach(page, 1, LENGTHS[1] - 1)  # It has played.
    assert page.input_value("#speed") == "8"
    expect(page.locator("#judged")).to_have_text("2 of 6 judged, 0 failed")
    press(page, "f", "n", "s")
    expect(page.locator("#judged")).to_have_text("4 of 6 judged, 1 failed")
    reach(page, 5)
    assert [episode.attrs.get("success") for episode in store.refresh()] == [True, False, None, True, True, None]
    press(page, "z")
    reach(page, 4)
    press(page, "f", "d", "s")
    expect(page.locator("#judged")).to_have_text("All 5 judged, 2 failed")
    assert {e.id: e.attrs["success"] for e in store.refresh()} == {0: True, 1: False, 2: True, 3: True, 4: False}
    page.select_option("#speed", "1")


def test_history_tags_the_filter_and_shows_an_old_version(visit, store):
    page = visit(store, "#filter=success=true")
    listed(page, [0, 2, 3, 4])
    press(page, "d", "h")
    listed(page, [2, 3, 4])
    page.fill("#tag-name", "train")
    press(page, "Enter")
    page.get_by_label("Copy train").click()
    told(page, "Copied")
    assert eval(page.evaluate("navigator.clipboard.readText()"), {"es": es}).episodes["id"].tolist() == [2, 3, 4]
    page.get_by_label(f"Show version {store.version}").click()
    listed(page, [0, 2, 3, 4])
    expect(page.locator("#past")).to_contain_text(f"version {store.version}, not the current one")
    expect(page.locator("#actions")).to_be_hidden()
    press(page, "d", "Shift+H")
    listed(page, [2, 3, 4])
    page.get_by_label(f"Undo version {store.version + 1}").click()
    listed(page, [0, 2, 3, 4])
    assert (len(store.refresh()), store.refresh().version) == (6, store.version + 2)


def test_history_restores_the_shown_version_and_undo_takes_that_back(visit, store):
    page = visit(store, f"#at={store.version - 2}")
    listed(page, [0, 1, 2, 3])
    press(page, "h")
    page.get_by_label(f"Restore version {store.version - 2}").click()
    expect(page.locator("#past")).to_be_hidden()
    assert store.refresh().episodes["id"].tolist() == [0, 1, 2, 3]
    press(page, "z")
    listed(page, range(6))
    assert len(store.refresh()) == 6


def test_a_verdict_in_the_grid_names_its_attribute_and_uses_up_the_ticks(visit, store):
    page = visit(store, "#view=grid&verdict=keep")
    page.click(".tile[data-id='1'] [type=checkbox]")
    page.click("#actions >> text=keep: false")
    expect(page.locator(".tile[data-id='1'] .verdict")).to_have_text("false")
    expect(page.locator("#marked")).to_be_hidden()
    page.click(".tile[data-id='2'] [type=checkbox]")
    press(page, "s")
    told(page, "Set keep to true in 1 marked episode")
    assert [episode.attrs.get("keep") for episode in store.refresh()] == [None, False, True, None, None, None]


def test_a_review_stays_on_its_take_through_a_reload_and_an_undone_verdict_that_changed_nothing(visit, store):
    page = visit(store, "#episode=1&review=on", width=390)
    expect(page.locator("#judged")).to_contain_text("All 6")
    expect(page.locator("#facts .verdict")).to_be_in_viewport(ratio=1)
    press(page, "m", "ArrowDown")
    page.wait_for_url("**episode=2*")
    page.reload()
    expect(page.locator("#judged")).to_contain_text("All 6")
    press(page, "f", "s", "z")
    told(page, "Back at episode 3")
    reach(page, 3)
    assert [episode.attrs["success"] for episode in store.refresh()] == [True, False, False, True, True, False]


@pytest.mark.thorough
def test_leaving_asks_first_while_edits_wait_and_a_trim_tells_of_a_lost_ending(visit, store):
    page = visit(store, "#episode=0&step=2")
    reach(page, 0, 2)
    leave = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    keys = "for (const key of 'ot') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}));"
    assert page.evaluate(f"() => {{ {keys} return {leave}; }}")
    told(page, "no longer terminated")
    assert (len(store.refresh()[0]), store.refresh()[0].terminated) == (3, False)
    assert not page.evaluate(leave)


def test_the_grid_plays_each_episodes_own_frames_and_the_overview_filters(visit, store):
    page = visit(store, "#view=grid&filter=jar")
    expect(page.locator(".tile[data-step]")).to_have_count(4)
    page.wait_for_selector(".tile[data-id='1']:not([data-step='0'])")
    now = "tiles => tiles.map(tile => [+tile.dataset.id, +tile.dataset.step, tile.querySelector('canvas').toDataURL()])"
    shown = page.locator(".tile").evaluate_all(now)
    assert [pixels(url)[0, 0].tolist() for _, _, url in shown] == [[id_, step, 200] for id_, step, _ in shown]
    page.click(".tile[data-id='3'] .screen")
    press(page, "f")
    expect(page.locator(".tile[data-id='3'] .verdict")).to_have_text("false")
    assert store.refresh()[3].attrs["success"] is False

    press(page, "3")
    page.get_by_label("success false").click()
    listed(page, [1, 3])
    page.get_by_label("dx 3:").click()
    listed(page, [3])
    page.get_by_label("success false").press("Enter")
    expect(page.locator("#filter")).to_have_value("jar 3<=action[0]<4")
    expect(page.get_by_label("success false")).to_be_focused()


def test_findings_show_on_rows_and_timeline_and_a_fix_previews_what_it_then_does(visit, path):
    with es.Writer(path, attrs={"fps": 20}) as writer:
        for number, idle in enumerate([0, 15, 0, 25, 20, 0]):
            moving = np.sin(np.r_[np.zeros(idle), np.arange(60)] / 9 + number)[:, None] * [1, 2]
            writer.add_episode({"obs": moving, "action": np.gradient(moving, axis=0)})
    store = es.open(path)
    fixes = {fix.ids[0]: fix for fix in es.idle_trims(store)}
    page = visit(store, "#episode=3", examine=True)
    page.wait_for_selector("[data-checkup=done]", timeout=120_000)
    expect(page.locator("#rows .row:has([title='Idle steps']) .id")).to_have_text(["1", "3", "4"])
    track, spot = (page.locator(part).bounding_box() for part in ("#track", ".spot"))
    assert (spot["x"], spot["width"]) == pytest.approx((track["x"], track["width"] * 25 / 85), abs=track["width"] / 80)
    page.click("#alerts .small")
    expect(page.locator("#cuts")).to_contain_text(f"keeps steps {fixes[3].start}")
    assert store.refresh().version == store.version
    press(page, "Enter")
    expect(page.locator("#preview")).to_be_hidden()
    assert len(store.refresh()[3]) == fixes[3].stop - fixes[3].start
    expect(page.locator("#alerts")).to_be_hidden()

    page.select_option("#sort", "idle_start")
    page.fill("#filter", "idle_start>10")
    listed(page, [4, 1])
    page.click("nav >> text=Findings")
    page.click("text=Fix all")
    expect(page.locator("#cuts b")).to_have_text(["1", "4"])
    page.click("#preview >> text=Apply")
    listed(page, [])
    assert [len(store.refresh()[id_]) for id_ in fixes] == [fix.stop - fix.start for fix in fixes.values()]
    assert store.refresh().version == store.version + 2


def test_a_preview_says_what_trims_lose_beside_steps(visit, path):
    with es.Writer(path) as writer:
        for number, bad_step in enumerate([95, 96, 3]):
            moving = np.sin(np.arange(100) / 9 + number)
            moving[bad_step] = np.nan
            reward = np.arange(100.0) == (99 if number else 50)
            writer.add_episode({"obs": moving, "reward": reward}, terminated=True)
    page = visit(es.open(path), examine=True)
    page.wait_for_selector("[data-checkup=done]", timeout=120_000)
    page.click("nav >> text=Findings")
    page.click("text=Fix all")
    losses = ["Loses terminated in 2 episodes: 0, 1", "Loses the highest reward in 1 episode: 1"]
    expect(page.locator("#effects li")).to_have_text(["Trims 3 episodes", *losses, "Removes 15 steps in all"])


def test_a_page_that_only_reads_has_no_controls_and_every_button_has_a_listed_key(visit, store):
    page = visit(store, read_only=True)
    reach(page, 0, 0)
    press(page, "f", "d", "m", "e", "ArrowDown", "?")
    reach(page, 1, 0)
    assert page.locator(":is(#actions, .handle, .lane, [type=checkbox], [data-do=undo]):visible").count() == 0
    assert store.refresh().version == store.version
    keyless = page.locator("[data-do]:not([title])").evaluate_all("buttons => buttons.map(one => one.dataset.do)")
    assert keyless == ["on-shown", "on-marked", "unmark", "close"]  # Shift+M and Escape do these.
    helped = page.locator("[data-do][title]").evaluate_all("all => all.map(one => one.title.split(' (')[0])")
    assert set(helped) <= set(page.locator("#keys dt").all_text_contents())
