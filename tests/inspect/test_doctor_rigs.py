"""The doctor on rigs with streams and optional fields: it finds each planted fault, and nothing in what is ordinary."""

import math
import shlex

import numpy as np
import pytest

import episodestore as es
from tests.cli.running import report, run

T = 200
SECONDS = T / 20
SIGNATURE = {
    "action": es.Field((2,), "float32"),
    "obs/state": es.Field((2,), "float32", optional=True),
    "obs/wrist": es.Field((16, 16, 3), "uint8", optional=True),
    "obs/force": es.Field((), "float32", stream=True),
    "obs/slow": es.Field((16, 16, 3), "uint8", stream=True),
    "mode": es.Field((), "str", stream=True, max_age=math.inf),
    "command": es.Field((), "str", stream=True),
}


def healthy(seed):
    """The state lies far from zero and drops out, the wrist camera comes and goes, and the other has 1 Hz."""
    luck = np.random.default_rng(seed)
    times = (np.arange(T) + luck.uniform(-0.2, 0.2, T)) / 20
    state = 50 + np.sin(times[:, None] * [2, 1.3] + seed)
    frames = luck.integers(0, 255, (T, 16, 16, 3), np.uint8)
    steps = {"action": state - 50, "obs/state": [None] * 30 + list(state[30:100]) + [None] * 3 + list(state[103:])}
    if seed % 2:
        steps["obs/wrist"] = [*frames[:100], *[None] * 100]
    streams = {
        "obs/force": force((np.arange(SECONDS * 200) + luck.uniform(-0.4, 0.4, int(SECONDS * 200))) / 200, seed),
        "obs/slow": (np.arange(11.0) - 0.2, frames[:11]),
        "mode": (np.sort(luck.uniform(3, 4, 20)), ["on", "off"] * 10),
        "command": ([2.0, 2.1, 7.0], ["open", "close", "open"]),
    }
    return {"steps": steps, "times": times, "streams": streams}


def force(times, seed=0):
    return times, np.random.default_rng(seed).normal(9, 1, len(times))


def findings(path, episodes):
    with es.Writer(path, SIGNATURE) as writer:
        writer.extend(episodes)
    return report("doctor", path, status=None)["findings"]


def timed(change):
    def plant(episode):
        episode["streams"]["obs/force"] = force(change(episode["streams"]["obs/force"][0]))

    return plant


def put(name, where, value):
    def plant(episode):
        values = episode["streams"][name][1]
        values[where] = values[where.start] if value is None else value

    return plant


def pause_all(episode):
    episode["times"] = episode["times"] + 0.6 * (episode["times"] > 9.02)
    timed(lambda times: times + 0.6 * (times > 9.02))(episode)


def rest(episode):
    episode["steps"]["action"][:41] = episode["steps"]["action"][40]
    episode["steps"]["obs/state"][:41] = [None] * 2 + [episode["steps"]["obs/state"][40]] * 39
    put("obs/slow", slice(0, 3), None)(episode)


FAULTS = {
    "gap": (timed(lambda t: t[(t < 4.02) | (t > 4.52)]), "stream-gap", [81, 90]),
    "long gap": (timed(lambda t: t[(t < 1.02) | (t > 9.02)]), "stream-gap", [21, 180]),
    "late": (timed(lambda t: t[t > 1.02]), "late-start", [0, 20]),
    "early": (timed(lambda t: t[t < 8.52]), "early-stop", [171, 199]),
    "dead": (timed(lambda t: t[3:8]), "early-stop", [1, 199]),
    "shifted": (timed(lambda t: t + 0.4), "drift", None),
    "fast clock": (timed(lambda t: t * 1.015), "drift", None),
    "slowing": (timed(lambda t: np.r_[t[:1000], t[1000::2]]), "drift", None),
    "other rate": (timed(lambda t: np.arange(0, SECONDS, 1 / 180)), "drift", None),
    "pause": (pause_all, "time-gap", [181, 181]),
    "NaN between steps": (put("obs/force", 104, np.nan), "not-finite", [11, 11]),
    "spike between steps": (put("obs/force", 1904, 900), "spike", [191, 191]),
    "black": (put("obs/slow", 1, 0), "black-camera", None),
    "frozen": (put("obs/slow", slice(3, 8), None), "frozen-camera", None),
    "idle": (rest, "idle", [0, 40]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_alone_and_its_command_mends_it(path, fault):
    plant, check, steps = FAULTS[fault]
    episodes = [healthy(seed) for seed in range(4)]
    plant(episodes[2])
    (found,) = findings(path, episodes)
    assert (found["check"], found["episode"]) == (check, 2)
    assert steps is None or found["steps"] == steps
    if found["command"]:
        run(*shlex.split(found["command"])[1:])
        assert report("doctor", path)["findings"] == []


ORDINARY = {
    "jitter": lambda luck: np.sort(np.arange(2000) / 200 + luck.normal(0, 0.005, 2000)),
    "short bursts": lambda luck: (np.arange(0, SECONDS, 0.2)[:, None] + np.arange(40) * 1e-5).reshape(-1),
    "long bursts": lambda luck: (np.arange(0, SECONDS, 0.3)[:, None] + np.arange(100) * 2e-3).reshape(-1),
    "random bursts": lambda luck: np.sort(luck.uniform(0, SECONDS, 90)).repeat(10),
    "random": lambda luck: np.sort(luck.uniform(0, SECONDS, 300)),
    "beyond the steps": lambda luck: np.arange(-luck.uniform(0, 2), SECONDS + luck.uniform(0, 2), 0.01),
}


@pytest.mark.parametrize("sort", ORDINARY)
def test_jitter_bursts_held_streams_and_missing_values_raise_no_alarm(path, sort):
    episodes = [healthy(seed) for seed in range(6)]
    for seed, episode in enumerate(episodes):
        episode["streams"]["obs/force"] = force(ORDINARY[sort](np.random.default_rng(seed)), seed)
    assert findings(path, episodes) == []


def test_a_copy_under_other_times_is_a_duplicate(path):
    later = healthy(1)
    later["times"] = later["times"] + 64
    later["streams"] = {name: (np.add(times, 64), values) for name, (times, values) in later["streams"].items()}
    assert [found["check"] for found in findings(path, [healthy(1), later])] == ["duplicate"]
