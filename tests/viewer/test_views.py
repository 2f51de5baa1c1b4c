"""The answers behind the overview, the grid, a review and the findings, without a browser."""

import numpy as np
import pytest

import episodestore as es
from episodestore.inspect.doctor.report import examine
from episodestore.inspect.scores.kinds import SCORES
from episodestore.store.store import selection_of
from episodestore.viewer import checkup
from episodestore.viewer.checkup import Results
from episodestore.viewer.findings import Findings
from tests.viewer import stores
from tests.viewer.asking import asking
from tests.viewer.stores import LENGTHS, pixels


def ids_listed(ask, filter):
    return [row["id"] for row in ask("rows", filter=filter, first=0, count=500)["rows"]]


def test_each_bar_of_the_episodes_filters_to_those_that_it_counts(path):
    tasks = ['say "hi" \\ now', "", "true", "a=b", "x" * 300, "x" * 300 + "y", "7", "null"]
    with es.Writer(path) as writer:
        for n in range(24):
            attrs = {"steps": n % 2, "my name": tasks[n % 3], "score": n / 10 - 1, "big": 10**400 * n}
            attrs |= {"success": n % 2 == 0} if n % 3 else {}
            writer.add_episode({"x": np.zeros(1 + n * n)}, task=tasks[n % 8], attrs=attrs, terminated=n > 20)
    ask = asking(es.open(path))
    charts = ask("overview", filter="id<10")["labels"]
    assert {"steps", "task", "success", "my name", "score", "ending"} <= {chart["title"] for chart in charts}
    for chart in charts:
        assert sum(bar["all"] for bar in chart["bars"]) == 24 or chart["title"] == "big"
        for bar in chart["bars"]:
            ids = ids_listed(ask, bar["term"])
            assert (len(ids), sum(id_ < 10 for id_ in ids)) == (bar["all"], bar["listed"]), bar


@pytest.mark.parametrize("scale", [1, 0.1, 1e-30, 1e30, 0])
def test_each_bar_of_a_dimension_filters_to_the_episodes_that_reach_it(path, scale):
    values = np.ma.MaskedArray(np.random.default_rng(0).integers(-30, 30, (8, 3, 2)) * scale, dtype=np.float32)
    values[1, 0, 1] = np.nan
    values[2, :, 1] = np.ma.masked
    with es.Writer(path, {"my arm": es.Field((2,), "float32", optional="entries")}) as writer:
        writer.extend({"steps": {"my arm": steps}} for steps in values)
    ask = asking(es.open(path))
    real = values[:, :, 1].astype(float).filled(np.nan)
    bars = ask("distributions", field="my arm", first=0)["charts"][1]["bars"]
    assert sum(bar["all"] for bar in bars) == 20
    for bar in bars:
        inside = (float(bar["low"]) <= real) & (real < float(bar["high"]))
        assert (bar["all"], ids_listed(ask, bar["term"])) == (inside.sum(), np.flatnonzero(inside.any(1)).tolist())


def test_a_strip_has_each_frame_in_its_place(sample):
    strip = asking(sample)("strip", id=1, field="obs/camera")
    sheet = pixels(strip["picture"])
    corners = sheet[:: strip["height"], :: strip["width"]].reshape(-1, 3)
    assert corners[: LENGTHS[1]].tolist() == [[1, step, 200] for step in strip["steps"]]


def test_the_next_take_to_judge_follows_the_list_and_goes_round(store):
    with es.Writer(store.path) as writer:
        writer.relabel([0, 3], attrs={"keep": True})
        writer.relabel([4], attrs={"keep": False})
    ask = asking(store.refresh())
    assert ask("progress", attribute="keep") == {"total": 6, "judged": 3, "failures": 1, "next": 1}
    assert [ask("progress", attribute="keep", after=id_)["next"] for id_ in range(6)] == [1, 2, 5, 5, 5, 1]
    assert ask("progress", attribute="keep", after=1, sort="-length")["next"] == 5
    assert ask("progress", attribute="keep", after=1, filter="jar")["next"] is None
    assert ids_listed(ask, "keep=null") == [1, 2, 5]


def test_an_empty_list_says_which_term_fits_nothing(sample):
    ask = asking(sample)
    for filter, hint in [
        ("jar success=flase", "has success=flase"),
        ("id=1 id=2", "them all"),
        ("lid", "contains lid"),
    ]:
        assert hint in ask("rows", filter=filter, first=0, count=1)["hint"]


def test_words_and_commas_between_comparisons_are_not_looked_for_in_the_tasks(path):
    with es.Writer(path) as writer:
        for number, task in enumerate(["pick and place", "open the door", "push", "push"]):
            writer.add_episode({"x": np.zeros(3)}, task=task, attrs={"success": number == 3})
    ask = asking(es.open(path))
    for joint in (" and ", " AND ", " && ", ", ", " , "):
        assert ids_listed(ask, f"success=false{joint}steps>2") == [0, 1, 2]
    assert (ids_listed(ask, "pick and place"), ids_listed(ask, 'steps>2 "or"')) == ([0], [1])
    with pytest.raises(ValueError, match="there is no 'or'"):
        ids_listed(ask, "success=false or steps>2")


def test_fix_all_changes_no_episode_that_the_filter_hides(path):
    with es.Writer(path) as writer:
        for seed in (0, 0, 1, 1):
            writer.add_episode({"action": np.random.default_rng(seed).random((20, 2))})
    store = es.open(path)
    episodes = selection_of(store)
    results = Results(episodes.column("id"), episodes.column("digest"), scores={}, findings=examine(store).findings)
    fixes = Findings(episodes, results).fixes("duplicate", np.array([True, False, True, True]))
    assert [fix["ids"] for fix in fixes] == [(3,)]


def test_labels_over_a_text_field_are_what_the_player_shows(store):
    with es.Writer(store.path) as writer:
        writer.annotate(0, "subtask", 2, 3, "grasp")
    ask = asking(store.refresh())
    changes = ask("series", id=0, field="subtask", start=1, stop=9, first=0)["changes"]
    assert changes == [(0, "reach"), (1, "grasp"), (2, "reach"), (3, stores.MARKUP)]
    assert {"name": "subtask", "values": ["grasp"]} in ask("step", id=0, step=2)["fields"]


def test_the_checks_take_a_store_that_is_still_empty(path):
    es.Writer(path).close()
    *_, results = checkup._stages(es.open(path), {})
    assert (results.findings, [len(values) for values in results.scores.values()]) == ([], [0] * len(SCORES))


def test_the_fix_for_idle_steps_keeps_a_margin_and_the_ending(path):
    with es.Writer(path, attrs={"fps": 20}) as writer:
        for number, idle in enumerate([0, 30, 0]):
            moving = np.sin(np.pad(np.arange(60), idle, "edge") / 9 + number)[:, None] * [1, 2]
            writer.add_episode({"obs": moving, "action": np.gradient(moving, axis=0)}, terminated=True)
        store = es.open(path)
        *_, results = checkup._stages(store, {})
        idle = [finding for finding in results.findings if finding.check == "idle"]
        assert [finding.fix for finding in idle] == es.idle_trims(store) * 2
        assert not any("terminated" in finding.message for finding in idle)
        writer.apply(idle[1].fix)
    assert (len(store.refresh()[1]), store.refresh()[1].terminated) == (pytest.approx(70, abs=2), True)


def test_findings_and_scores_leave_an_episode_whose_steps_have_changed(path):
    with es.Writer(path) as writer:
        writer.extend({"steps": {"obs": [np.nan, *np.cos(np.arange(39) / 9 + n)]}} for n in range(3))
        store = es.open(path)
        column = selection_of(store).column
        results = Results(column("id"), column("digest"), {"jerk": np.arange(3.0)}, examine(store).findings)
        writer.delete(0)
        writer.trim(1, 1)
        writer.relabel(2, attrs={"success": True})
    findings = Findings(selection_of(es.open(path)), results)
    np.testing.assert_array_equal(findings.score("jerk"), [np.nan, 2])
    assert findings.having("not-finite").tolist() == [False, True]
