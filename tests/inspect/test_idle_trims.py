"""`trim --idle` cuts what stands still, in one edit, and nothing that moves."""

import numpy as np
import pytest

import episodestore as es
from episodestore.inspect.scores.trimming import idle_trims
from tests.cli.running import report, run
from tests.inspect.takes import T, arm, pictures, stored, take, waiting

ROWS = 30 + T + 1 + 40
ALONG = np.arange(ROWS)


def idling(seed=0):
    return waiting(arm(seed), before=30, after=40)


def kept(store, **options):
    return {fix.ids[0]: (fix.start, fix.stop) for fix in idle_trims(store, **options)}


def test_it_is_previewed_then_made_as_one_edit_that_undo_takes_back(path):
    noise = np.random.default_rng(0).normal(0, 3e-4, (ROWS, 4))
    episodes = [
        take(idling() + noise, terminated=True),
        take(arm(1)),
        take(waiting(arm(2), 50)),
        take(arm(3)[[0] * 50]),
    ]
    before = stored(path, episodes)
    assert run("trim", path, "--idle", "--dry-run").stdout.splitlines() == [
        "id  length  cut at start  cut at end  left",
        " 0     170            26          35   109",
        " 2     150            46           0   104",
        "Idle steps stay in episode 3: nothing ever moves",
        "Would trim 107 idle steps from 2 of 4 episodes",
    ]
    assert es.open(path).version == before.version
    done = report("trim", path, "--idle")
    assert done["cuts"][1] == {"id": 2, "length": 150, "start": 46, "stop": 150}
    after = es.open(path)
    assert after.version == done["version"] == before.version + 1
    np.testing.assert_array_equal(after[0].with_final("obs/state"), before[0]["obs/state"][26:136])
    assert after[0].terminated
    assert not es.verify(path)
    assert report("trim", path, "--idle")["version"] is None
    run("undo", path)
    assert es.open(path).episodes["length"].tolist() == before.episodes["length"].tolist()


def test_options(path):
    stored(path, [take(idling(seed)) for seed in range(3)])
    assert report("trim", path, 1, "--idle", "--keep", 1)["cuts"] == [
        {"id": 1, "length": 170, "start": 30, "stop": 131}
    ]
    assert "or else --idle" in run("trim", path, "--idle", "--start", 1, status=None).output
    assert "--keep goes with" in run("trim", path, 1, "--keep", 2, "--start", 1, status=None).output


def with_joint(values):
    return take(np.column_stack([idling(), values]))


def small_thing_crossing():
    frames = np.full((ROWS, 64, 64, 3), 100, np.uint8)
    for step in range(ROWS):
        frames[step, 20:23, step % 60 : step % 60 + 3] = 200
    return take(idling(), {"obs/camera": frames})


def taps():
    times = np.arange(ROWS * 10) / 200
    force = np.random.default_rng(0).normal(0, 0.01, len(times))
    force[[23, -45]] = 5
    return take(idling(), times=ALONG[:-1] / 20, streams={"obs/force": (times, force)})


#: In each, the arm seems to wait at both ends, while something goes on.
MOVING = {
    "a slow joint": lambda: take(idling() + ALONG[:, None] * 1.5e-4),
    "a small joint": lambda: with_joint(1e-4 * np.sin(ALONG / 9)),
    "a shaking joint": lambda: with_joint(np.sin(ALONG * 2.1)),
    "a gripper of bools": lambda: take(idling(), steps={"grip": (ALONG[:-1] > 4) & (ALONG[:-1] < ROWS - 6)}),
    "a float that is no state": lambda: take(idling(), steps={"base": np.sin(ALONG[:-1] / 9)}),
    "a steady speed": lambda: take(idling(), {"obs/base_velocity": np.full(ROWS, 0.3)}),
    "a restless action": lambda: take(idling(), steps={"action": np.random.default_rng(0).normal(size=ROWS - 1)}),
    "the scene": lambda: take(idling(), {"obs/camera": pictures(ROWS)}),
    "a small thing in the scene": small_thing_crossing,
    "a point cloud": lambda: take(idling(), {"obs/cloud": np.ones((ROWS, 3000, 3), "f4") * ALONG[:, None, None]}),
    "taps between steps": taps,
}


@pytest.mark.parametrize("what", MOVING)
def test_motion_is_not_cut(path, what):
    assert kept(stored(path, [MOVING[what]()] * 2)) == {}


def test_noise_and_bookkeeping_are_no_motion(path):
    luck = np.random.default_rng(0)
    frames = waiting(pictures(T + 1), 30, 40) + luck.integers(-4, 5, (ROWS, 32, 32, 3))
    sensed = {"obs/camera": frames.astype(np.uint8), "obs/force": luck.normal(size=ROWS)}
    steps = {"timestamp": ALONG[:-1] / 20, "frame": ALONG[:-1], "reward": np.ones(ROWS - 1)}
    assert kept(stored(path, [take(idling(), sensed, steps)])) == {0: (26, 135)}


def test_the_last_action_may_be_what_moves(path):
    state = idling()
    state[-1] += 0.5
    assert kept(stored(path, [take(state)])) == {0: (26, ROWS - 1)}


def test_an_episode_in_smaller_units_is_judged_by_its_own_motion(path):
    episodes = [take(1000 * arm(seed)) for seed in range(4)] + [take(idling()), take(arm(5))]
    assert all(start <= 30 and stop >= 130 for start, stop in kept(stored(path, episodes)).values())
    assert 5 not in kept(es.open(path))


@pytest.mark.parametrize("name", ["reward", "next.done", "success"])
def test_an_outcome_that_comes_at_rest_stays(path, name):
    stored(path, [take(idling(), steps={name: ALONG[:-1] == ROWS - 2})])
    done = report("trim", path, "--idle")
    assert (done["cuts"][0]["stop"], done["spared"][0]["id"]) == (ROWS - 1, 0)
    assert es.open(path)[0][name][-1]


def test_no_label_is_lost(path):
    stored(path, [take(idling())])
    with es.Writer(path) as writer:
        writer.annotate(0, "subtask", 0, 10, "listen")
        writer.annotate(0, "subtask", 150, 160, "hold")
        writer.apply(idle_trims(es.open(path)))
    assert [segment.task for segment in es.open(path).segments("subtask")] == ["listen", "hold"]
