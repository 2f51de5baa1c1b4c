"""Samples of streams and optional fields, against plain slow loops."""

import bisect
import math
import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodestore as es
from tests.rigs import rig
from tests.rigs.rig import MS

#: Intervals in ms: equal times, jitter and gaps.
INTERVALS = st.sampled_from([0, 9, 10, 11, 33, 34, 400])
EPISODES = st.lists(
    st.tuples(st.lists(INTERVALS, min_size=1, max_size=8), st.integers(-50, 120), st.lists(INTERVALS, max_size=25)),
    min_size=1,
    max_size=3,
)
OFFSETS = st.lists(st.integers(-6, 6), min_size=1, max_size=4) | st.just(list(range(-3, 1)))
PADS = st.sampled_from(["edge", "zero", "drop"])


class Slow:
    """One episode. A reading's or a step's value is its number plus 1. The windows give (value, mask, inside)."""

    def __init__(self, step_intervals, first_reading, intervals, max_age):
        self.steps = np.cumsum(step_intervals).tolist()
        self.times = (first_reading + np.cumsum(intervals, dtype=int)).tolist()
        self.max_age = math.inf
        if max_age is not None:
            self.max_age = max_age * 1000
        elif len(self.times) >= 10:
            step = np.median(np.diff(self.steps)) if len(self.steps) > 1 else 0
            self.max_age = max(round(3 * np.percentile(np.diff(self.times), 90), 6), step)

    def at_time(self, time):
        heard = sum(1 for other in self.times if other <= time)
        return heard, bool(heard) and time - self.times[heard - 1] <= self.max_age

    def by_step(self, anchor, offset):
        step = min(max(anchor + offset, 0), len(self.steps) - 1)
        value, fresh = self.at_time(self.steps[step])
        return value, fresh and step == anchor + offset, step == anchor + offset

    def by_count(self, anchor, offset):
        heard, fresh = self.at_time(self.steps[anchor])
        if not self.times or (not heard and offset <= 0):
            return 0, False, False
        inside = 1 <= heard + offset <= len(self.times)
        return min(max(heard + offset, 1), len(self.times)), inside and (fresh or offset > 0), inside

    def by_time(self, anchor, offset):
        wanted = self.steps[anchor] + 17 * offset
        time = min(max(wanted, min(self.steps + self.times)), max(self.steps + self.times))
        value, fresh = self.at_time(time)
        return value, fresh and time == wanted, time == wanted

    def nearest_step(self, anchor, offset):
        """Return the time of the nearest step, if the wanted time lies among the steps'."""
        wanted = self.steps[anchor] + 17 * offset
        if not self.steps[0] <= wanted <= self.steps[-1]:
            return None
        return min(self.steps, key=lambda time: (abs(time - wanted), time))


def build(path, episodes, max_age):
    signature = {"step": es.Field((), "float64"), "force": es.Field((), "float64", stream=True, max_age=max_age)}
    slows = [Slow(*episode, max_age) for episode in episodes]
    with es.Writer(path, signature) as writer:
        writer.extend(
            {
                "steps": {"step": np.arange(len(slow.steps)) + 1},
                "times_ns": np.array(slow.steps) * MS,
                "streams": {"force": (np.array(slow.times, int) * MS, np.arange(len(slow.times)) + 1)},
            }
            for slow in slows
        )
    return es.open(path), slows


def check_window(store, slows, window, method, offsets, pad):
    expected = []
    for slow in slows:
        for anchor in range(len(slow.steps)):
            cells = [method(slow, anchor, offset) for offset in offsets]
            if pad != "drop" or all(inside for _, _, inside in cells):
                values = [value if inside or pad == "edge" else 0 for value, _, inside in cells]
                expected.append((anchor, values, [mask for _, mask, _ in cells]))
    samples = es.Windows(store, {"force": window}, pad=pad)
    assert len(samples) == len(expected)
    if expected:
        batch = samples[:]
        assert list(zip(*(batch[key].tolist() for key in ("sample/step", "force", "mask/force")))) == expected
        masked = int((~batch["mask/force"]).sum())
        assert f"'force': {masked} of {batch['force'].size} values are masked" in samples.explain()


@settings(max_examples=settings().max_examples // 2)
@given(EPISODES, OFFSETS, PADS, st.sampled_from([None, None, 0.02, math.inf]))
def test_windows_agree_with_a_slow_loop(episodes, offsets, pad, max_age):
    with tempfile.TemporaryDirectory() as folder:
        store, slows = build(folder, episodes, max_age)
        seconds = np.array(offsets) * 0.017
        check_window(store, slows, offsets, Slow.by_step, offsets, pad)
        check_window(store, slows, es.Readings(offsets), Slow.by_count, offsets, pad)
        check_window(store, slows, es.Seconds(seconds), Slow.by_time, offsets, pad)
        windows = {"step": es.Seconds(seconds), "line": ("force", es.Seconds(seconds, interpolate=True))}
        for sample in es.Windows(store, windows):
            slow = slows[sample["sample/episode_id"]]
            anchor = sample["sample/step"]
            for place, offset in enumerate(offsets):
                step = int(sample["step"][place]) - 1
                assert step <= anchor if offset < 0 else step >= anchor if offset else step == anchor
                if slow.nearest_step(anchor, offset) is not None:
                    assert slow.steps[step] == slow.nearest_step(anchor, offset) and sample["mask/step"][place]
                if offset <= 0:
                    assert sample["line"][place] <= bisect.bisect_right(slow.times, slow.steps[anchor])
                assert 0 <= sample["line"][place] - slow.by_time(anchor, offset)[0] < 1


def test_case_66(path):
    with es.Writer(path, {"action": es.Field((), "int8"), "force": es.Field((), "int8", stream=True)}) as writer:
        times = [0, 0.04, 0.08, 0.101, 0.16, 0.2]
        writer.add_episode({"action": [0, 0, 0]}, times=[0, 0.1, 0.2], streams={"force": (times, range(6))})
    store = es.open(path)
    assert store[0]["force"].tolist() == [0, 2, 5] and store[0].times_ns.tolist() == [0, 100 * MS, 200 * MS]
    assert es.Windows(store, {"force": es.Readings(range(-2, 1))})[1]["force"].tolist() == [0, 1, 2]
    assert es.Windows(store, {"force": [-1, 0]})[1]["force"].tolist() == [0, 2]
    assert [part.tolist() for part in store[0].readings("force")] == [[round(t * 1e9) for t in times], list(range(6))]
    assert es.Windows(store, {"force": es.Readings(-1)})[1]["force"] == 1
    assert store.stats("force").mean == 2.5


@pytest.mark.parametrize("codec", ["raw", "jpeg"])
def test_case_68(path, codec):
    frames = np.full((40, 96, 96, 3), 200, np.uint8)
    signature = {
        "action": es.Field((), "int8"),
        "obs/wrist": es.Field((96, 96, 3), "uint8", codec=codec, optional=True),
    }
    sizes = []
    with es.Writer(path, signature) as writer:
        for wrist in (frames, None, frames):
            writer.add_episode({"action": np.zeros(40), "obs/wrist": wrist})
            sizes.append(sum(file.stat().st_size for file in path.rglob("*") if file.is_file()))
    store = es.open(path)
    assert [episode["mask/obs/wrist"].sum() for episode in store] == [40, 0, 40] and not store[1]["obs/wrist"].any()
    assert ["obs/wrist" in episode for episode in store] == [True, False, True]
    samples = es.Windows(store, {"obs/wrist": 0})
    assert (store.stats("obs/wrist").mean == 200).all() and (samples.stats("obs/wrist").mean == 200).all()
    assert "40 in episodes that lack it" in samples.explain()
    assert sizes[1] - sizes[0] < 2000


def test_case_75(path):
    times = 1.7e9 + np.arange(200) / 30 + np.random.default_rng(0).uniform(-0.001, 0.001, 200)
    with es.Writer(path) as writer:
        writer.add_episode({"action": np.arange(200)}, times=times)
    store = es.open(path)
    assert list(store.signature) == list(store[0]) == ["action"]
    for pad in ("edge", "zero", "drop"):
        by_time, by_step = (
            es.Windows(store, {"action": w}, pad=pad)[:] for w in (es.Seconds(np.arange(16) / 30), range(16))
        )
        np.testing.assert_equal(by_time, by_step)


def test_seconds_give_the_same_windows_at_any_rate(path):
    with es.Writer(path, attrs={"fps": 10}, mix_fps=True) as writer:
        writer.add_episode({"action": np.arange(11) / 10})
        writer.add_episode({"action": np.arange(51) / 50}, attrs={"fps": 50})
        writer.add_episode({"action": np.arange(21) / 20}, times=np.arange(21) / 20)
    windows = {"action": es.Seconds([0, 0.1, 0.2]), "line": ("action", es.Seconds([-0.03, 0.03], interpolate=True))}
    samples = pickle.loads(pickle.dumps(es.Windows(es.open(path), windows, pad="drop")))
    batch = samples[:]
    assert set(batch["sample/episode_id"]) == {0, 1, 2}
    assert np.allclose(batch["action"] - batch["action"][:, :1], [0, 0.1, 0.2])
    assert np.allclose(batch["line"] - batch["action"][:, :1], [-0.03, 0.03])
    assert np.allclose(samples[2]["line"], [0.27, 0.33])


def test_interpolation_crosses_neither_a_gap_nor_the_anchor(path):
    signature = {"x": es.Field((), "float32", optional=True), "f": es.Field((), "float32", stream=True, max_age=1.5)}
    with es.Writer(path, signature) as writer:
        readings = ([0, 1, 2.5, 9], [0, 10, 25, 90])
        writer.add_episode({"x": [0, 10, None, 30]}, times=[0, 1, 2, 3], streams={"f": readings})
    line = es.Seconds([-1.75, -0.75, 0, 0.25, 1], interpolate=True)
    sample = es.Windows(es.open(path), {"x": line, "f": line})[2]
    assert sample["f"].tolist() == [2.5, 10, 10, 22.5, 25]
    assert sample["x"].tolist() == [2.5, 10, 0, 0, 30] and sample["mask/x"].tolist() == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"action": es.Readings(0)}, "is no stream"),
        ({"action": es.Seconds([0.1])}, "episode 0 .* has neither"),
        ({"action": es.Seconds([0.1], interpolate=True)}, "only floats"),
    ],
)
def test_offsets_that_do_not_suit_the_field_are_refused(path, window, message):
    es.Writer(path).add_episode({"action": [1, 2]})
    with pytest.raises(ValueError, match=message):
        es.Windows(es.open(path), window)


@pytest.mark.parametrize("make", [lambda: es.Seconds([np.nan]), lambda: es.Seconds([]), lambda: es.Readings([0.5])])
def test_offsets_that_mean_nothing_are_refused(make):
    with pytest.raises(es.EpisodeStoreError):
        make()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig")
    luck = np.random.default_rng(2)
    with es.Writer(path, rig.SIGNATURE) as writer:
        writer.extend(rig.take(writer.signature, luck) for _ in range(12))
    return es.open(path)


MAY_BE_MISSING = [name for name, field in rig.SIGNATURE.items() if field.optional or field.stream]


@pytest.mark.parametrize("kind", ["windows", "transitions", "sequences", "mixture"])
def test_every_sample_class_gives_what_the_episode_has(store, kind):
    windows = es.Windows(store, dict.fromkeys(MAY_BE_MISSING, 0))
    samples = {
        "windows": windows,
        "transitions": es.Transitions(store, fields=MAY_BE_MISSING, reward=None),
        "sequences": es.Sequences(store, 2),
        "mixture": es.Mixture([windows, windows]),
    }[kind]
    batch = next(iter(es.Sampler(samples, len(samples))))
    for name in MAY_BE_MISSING:
        for key in (name, f"mask/{name}"):
            values = batch[key][:, 0] if kind == "sequences" and name != "weight" else batch[key]
            np.testing.assert_equal(values, store.take(key, batch["sample/episode_id"], batch["sample/step"]))
    if kind == "transitions":
        goes_on = batch["sample/step"] + 1 < batch["sample/length"]
        expected = store.take("mask/obs/force", batch["sample/episode_id"][goes_on], batch["sample/step"][goes_on] + 1)
        np.testing.assert_equal(batch["mask/next/obs/force"][goes_on], expected)


def test_statistics_and_the_normaliser_leave_out_what_is_missing(store):
    for name in ("obs/touch", "grip"):
        values = np.concatenate([episode[name] for episode in store])
        real = np.concatenate([episode[f"mask/{name}"] for episode in store]).reshape(len(values), -1)
        real = np.broadcast_to(real, values.shape)
        samples = es.Windows(store, {name: 0})
        for stats in (store.stats(name), samples.stats(name)):
            assert np.allclose(stats.mean, values.mean(axis=0, where=real)) and (stats.min > 0).all()
        normalizer = es.Normalizer({name: store.stats(name)})
        for batch in (normalizer(samples[:]), es.Windows(store, {name: 0}, transform=normalizer)[:]):
            assert not batch[name][~real].any() and np.allclose(batch[name].mean(axis=0, where=real), 0, atol=1e-5)


def test_a_reward_that_is_missing_is_masked(path):
    with es.Writer(path, {"obs": es.Field((), "int8"), "reward": es.Field((), "float32", optional=True)}) as writer:
        writer.add_episode({"obs": [0, 1, 2], "reward": [1, None, 2]}, terminated=True)
    batch = es.Transitions(es.open(path), action=None, n_step=2, gamma=1)[:]
    assert batch["reward"].tolist() == [1, 2, 2] and batch["mask/reward"].tolist() == [False, False, True]
