"""Findings say where they are, and their fixes can be previewed, sent as JSON and applied once."""

import math
import shlex

import numpy as np
import pytest

import episodestore as es
from episodestore.edits.fixes import Fix, StaleFixError
from episodestore.inspect.doctor.report import examine
from tests.cli.running import report, run
from tests.inspect.takes import T, arm, pictures, stored, take, waiting
from tests.inspect.test_doctor import FAULTS, healthy, write


@pytest.mark.parametrize("fault", ["nan", "dark start", "copy", "no camera", "lost reward", "spelling"])
def test_a_fix_mends_as_previewed_and_only_once(path, fault):
    episodes = [healthy(seed) for seed in range(12)]
    FAULTS[fault][0](episodes)
    write(path, episodes)
    (finding,) = report("doctor", path, status=None)["findings"]
    fix = Fix.from_json(finding["fix"])
    before = es.open(path)
    with es.Writer(path) as writer:
        preview = writer.apply(fix, dry_run=True)
        assert es.open(path).version == before.version
        effect = writer.apply(fix)
        assert vars(effect) == vars(preview) | {"version": before.version + 1}
        assert before.num_steps - es.open(path).num_steps == effect.steps
        assert examine(es.open(path)).findings == []
        with pytest.raises(StaleFixError):
            writer.apply(fix)
        writer.undo(effect.version)
        assert writer.apply(fix, dry_run=True) == preview


@pytest.fixture
def writer(path):
    """Episode 0 has NaN at steps 1, 2 and 5 and an idle end, and 3 is a copy of 2."""
    faulty = waiting(arm(0), after=40)
    faulty[[1, 2, 5], 0] = np.nan
    stored(path, [take(faulty), take(arm(1)), take(arm(2)), take(arm(2))])
    with es.Writer(path) as writer:
        yield writer


def fixes(path):
    return {finding.check: finding.fix for finding in examine(es.open(path)).findings}


def test_a_finding_has_its_episodes_and_each_stretch(path, writer):
    writer.relabel([1, 2, 3], task="pour")
    writer.relabel(0, task="Pour")
    found = {finding.check: finding for finding in examine(es.open(path)).findings}
    assert (found["not-finite"].steps, found["not-finite"].ranges) == ((1, 5), [(1, 2), (5, 5)])
    assert (found["duplicate"].episodes, found["duplicate"].ranges) == ([3], [])
    assert (found["task-spelling"].episode, found["task-spelling"].episodes) == (None, [0])
    assert not any(finding.fix for finding in examine(es.open(path, version=2)).findings)


def test_the_fix_and_the_command_for_idle_steps_cut_as_trim_idle_does(path):
    stored(path, [take(waiting(arm(seed), after=40)) | {"terminated": True} for seed in range(2)])
    with es.Writer(path) as writer:
        writer.annotate(1, "subtask", T + 39, T + 40, "rest")
    cut, labelled = examine(es.open(path)).findings
    assert [cut.fix] == es.idle_trims(es.open(path))
    assert (labelled.fix, labelled.command) == (None, None)
    assert labelled.message.endswith("would cut off all of a label)")
    run(*shlex.split(cut.command)[1:])
    assert [(len(episode), episode.terminated) for episode in es.open(path)] == [(T + 5, True), (T + 40, True)]


@pytest.mark.parametrize(
    ("before", "after", "nan", "last_reward", "kept", "remark"),
    [
        (150, 60, 100, 0, (146, 150 + T + 5), ""),
        (0, 40, T + 30, 0, (0, T + 5), ""),
        (400, 0, 398, 0, (399, 400 + T), ""),
        (0, 40, T + 30, 1, (0, T + 29), " (the trim also loses the highest reward and `terminated`)"),
        (0, 200, T + 10, 1, (0, T + 9), " (the trim also loses the highest reward and `terminated`)"),
    ],
    ids=[
        "in the idle start",
        "in the idle end",
        "just before the motion",
        "before the reward",
        "long before the reward",
    ],
)
def test_a_fault_in_an_idle_end_costs_no_motion(path, before, after, nan, last_reward, kept, remark):
    state = waiting(arm(0), before=before, after=after)
    state[nan, 0] = np.nan
    numbers = np.arange(len(state) - 1)
    faulty = take(state, steps={"step": numbers, "reward": last_reward * (numbers == numbers[-1])}, terminated=True)
    stored(path, [faulty, take(arm(1), steps={"step": np.arange(T), "reward": np.zeros(T, int)})])
    found = examine(es.open(path))
    assert {finding.message for finding in found.findings if finding.level == "error"} == {f"NaN in [0]{remark}"}
    said = "".join(run(*shlex.split(command)[1:]).stdout for command in found.commands)
    episode = es.open(path).by_id(0)
    assert episode["step"].tolist() == list(range(*kept))
    assert episode.terminated != bool(remark) == ("clearing `terminated` in 1" in said)


def test_trims_by_number_come_before_the_idle_ends_go(path):
    state = waiting(arm(0), before=150, after=40)
    force = state.copy()
    state[20, 0] = np.nan
    force[152, 0] = np.nan
    numbered = [(state, force), (arm(1), arm(1))]
    stored(path, [take(one, {"obs/z": other}, {"step": np.arange(len(one) - 1)}) for one, other in numbered])
    for command in examine(es.open(path)).commands:
        run(*shlex.split(command)[1:])
    assert es.open(path).by_id(0)["step"].tolist() == list(range(153, 150 + T + 5))


def test_many_fixes_are_one_edit_and_survive_labels_and_compaction(path, writer):
    found = fixes(path)
    writer.relabel([0, 3], attrs={"success": True})
    writer.delete(1)
    writer.compact(keep_days=0)
    effect = writer.apply(found.values())
    assert (effect.kept, effect.deleted, effect.steps) == ({0: (6, T + 5)}, [3], 6 + 35 + T)
    assert es.open(path)[0].attrs == {"success": True}
    assert not es.verify(path)


def test_one_stale_fix_stops_all_and_a_last_copy_stays(path, writer):
    found = fixes(path)
    writer.delete(2)
    version = es.open(path).version
    with pytest.raises(StaleFixError, match="episodes 2-3 changed"):
        writer.apply(found.values())
    assert es.open(path).version == version


@pytest.mark.parametrize(
    "change", [{"action": "burn"}, {"ids": "0"}, {"ids": [1 << 70]}, {"start": None}, {"stop": 1.5}, {"speed": 1}]
)
def test_bad_json_is_refused(path, writer, change):
    with pytest.raises(ValueError, match="fix"):
        Fix.from_json(vars(fixes(path)["idle"]) | change)


def test_what_is_no_fix_is_refused(writer):
    with pytest.raises(ValueError, match="expected a finding's fix, got None"):
        writer.apply([None])
    assert writer.apply([]).version is None


def gripping(seed, factor=1.0):
    """The last dimension is a gripper, which is in no units."""
    state = arm(seed) * [factor, factor, factor, 1]
    return take(state, steps={"action": arm(seed)[:-1]})


@pytest.mark.parametrize("by", ["command", "fix"])
@pytest.mark.parametrize("factor", [math.degrees(1), math.radians(1), 1000])
def test_other_units_are_converted_in_the_dimensions_that_have_them(path, factor, by):
    stored(path, [gripping(seed, factor if seed in (2, 4) else 1) for seed in range(7)])
    found = examine(es.open(path))
    assert [(one.check, one.episode, one.field) for one in found.findings] == [
        ("units", id_, "obs/state") for id_ in (2, 4)
    ]
    if by == "command":
        (command,) = found.commands
        run(*shlex.split(command)[1:])
    else:
        with es.Writer(path) as writer:
            with pytest.raises(ValueError, match="apply it alone"):
                writer.apply(finding.fix for finding in found.findings)
            for finding in found.findings:
                writer.apply(finding.fix)
    for episode in es.open(path):
        np.testing.assert_allclose(episode.with_final("obs/state"), arm(episode.id))


def test_a_stream_in_other_units_is_converted(path):
    def streamed(seed):
        streams = {"obs/joints": (np.arange(201) / 40, arm(seed, 200) * (math.degrees(1) if seed == 1 else 1))}
        return {"steps": {"action": arm(seed)[:-1]}, "times": np.arange(T) / 20, "streams": streams}

    stored(path, map(streamed, range(4)))
    with es.Writer(path) as writer:
        writer.apply(fixes(path)["units"])
    np.testing.assert_allclose(es.open(path)[1].readings("obs/joints")[1], arm(1, 200))


def test_an_unknown_factor_gets_no_fix_and_a_field_at_rest_no_finding(path):
    episodes = [take(arm(seed), {"obs/left": arm(seed + 9)}) for seed in range(5)]
    episodes.append(take(arm(5) * 300, {"obs/left": arm(14)}, {"action": arm(5)[:-1]}))
    episodes.append(take(arm(6), {"obs/left": np.random.default_rng(0).normal(0, 0.015, (T + 1, 4))}))
    (finding,) = examine(stored(path, episodes)).findings
    assert (finding.check, finding.episode, finding.fix) == ("units", 5, None)


@pytest.mark.parametrize("codec", ["raw", "video"])
def test_a_black_final_frame_is_cut_unless_that_loses_the_ending(path, codec):
    frames = pictures(31)
    black = np.concatenate([frames[:-1], 0 * frames[:1]])
    episodes = [
        take(arm(seed, 30), {"obs/camera": black if seed else frames}, terminated=seed == 2) for seed in range(3)
    ]
    signature = {name: es.Field((4,), "float64") for name in ("obs/state", "action")}
    signature["obs/camera"] = es.Field((32, 32, 3), "uint8", codec=codec)
    cut, kept = examine(stored(path, episodes, signature)).findings
    assert (cut.check, cut.episode, cut.steps, kept.episode, kept.fix) == ("black-final", 1, (30, 30), 2, None)
    with es.Writer(path) as writer:
        writer.apply(cut.fix)
    assert es.open(path)[1].final["obs/camera"].max() > 100
