"""Every sample class against a loop over plain lists that builds one sample at a time."""

import dataclasses
import pickle
import tempfile
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodestore as es
from episodestore.sampling.samples.base import reader_of

SIGNATURE = {
    "obs/state": es.Field((2,), "float32"),
    "obs/zipped": es.Field((3,), "int32", codec="zstd"),
    "obs/points": es.Field((3,), "int16", ragged=True),
    "obs/wide": es.Field((1024,), "int32"),
    "action": es.Field((2,), "float64"),
    "plan": es.Field((2, 2), "float32", ragged=True, codec="lz4"),
    "reward": es.Field((), "float64"),
    "note": es.Field((), "str"),
    "keyframe": es.Field((), "bool"),
    "goal": es.Field((2,), "int64", per_episode=True),
}
OBSERVATIONS = [name for name in SIGNATURE if name.startswith("obs/")]
STEP_FIELDS = [name for name in SIGNATURE if name != "goal"]


@dataclasses.dataclass
class Model:
    id: int
    task: str
    length: int
    final: bool
    ending: str
    marks: int

    def value(self, name, step):
        """No two steps of the store share a value, and none is zero, so a wrong row or filler shows."""
        field = SIGNATURE[name]
        number = 100 * (self.id + 1) + step
        if name == "note":
            return f"é{number}"
        if name == "keyframe":
            return bool(self.marks >> step & 1)
        rows = (number % (field.shape[0] + 1), *field.shape[1:]) if field.ragged else field.shape
        return np.full(rows, number, field.dtype)

    def last(self, name):
        return self.length - 1 + (self.final and name in OBSERVATIONS)

    def cell(self, name, step, zero=False):
        """Return the padded value at a step that may be outside the episode, and its mask."""
        field = SIGNATURE[name]
        real = 0 <= step <= self.last(name)
        value = self.value(name, min(max(step, 0), self.last(name)))
        if field.ragged:
            block = np.zeros(field.shape, field.dtype)
            block[: len(value)] = value
            value, real = block, [real and row < len(value) for row in range(len(block))]
        if zero and not 0 <= step <= self.last(name):
            value = "" if name == "note" else np.zeros_like(value)
        return value, real

    def put(self, sample, key, name, steps, zero=False, masked=True):
        if isinstance(steps, int):
            values, mask = self.cell(name, steps, zero)
        else:
            values, mask = zip(*(self.cell(name, step, zero) for step in steps))
        sample[key] = values
        if masked or SIGNATURE[name].ragged:
            sample[f"mask/{key}"] = mask


@st.composite
def stores(draw):
    episode = st.tuples(
        st.sampled_from("ab"),
        st.integers(1, 9),
        st.booleans(),
        st.sampled_from(["terminated", "truncated", "neither"]),
        st.integers(0, 511),
    )
    models = [Model(number, *drawn) for number, drawn in enumerate(draw(st.lists(episode, min_size=1, max_size=6)))]
    kept = draw(st.lists(st.sampled_from(["keep"] * 4 + ["delete", "filter"]), min_size=6, max_size=6))
    return models, kept, draw(st.sampled_from([2, 4, 8, 32, None]))


def build(folder, drawn):
    models, kept, shard_steps = drawn
    with es.Writer(folder, SIGNATURE, shard_steps=shard_steps) as writer:
        writer.extend(
            {
                "steps": {name: [m.value(name, step) for step in range(m.length)] for name in STEP_FIELDS},
                "final": {name: m.value(name, m.length) for name in OBSERVATIONS} if m.final else None,
                "values": {"goal": m.value("goal", 0)},
                "task": m.task,
                "terminated": m.ending == "terminated",
                "truncated": m.ending == "truncated",
            }
            for m in models
        )
        writer.delete([m.id for m in models if kept[m.id] == "delete"])
    models = [m for m in models if kept[m.id] == "keep"]
    return es.open(folder).filter(ids=[m.id for m in models]), models


def check(samples, expected):
    """`expected` has the model, the step and the other keys of each sample, in index order."""
    assert len(samples) == len(expected)
    if not expected:
        with pytest.raises(es.NoSamplesError):
            es.Sampler(samples, 4)
        return
    for index, (model, step, sample) in enumerate(expected):
        sample |= {"sample/index": index, "sample/episode_id": model.id, "sample/step": step}
        sample |= {"sample/length": model.length, "sample/task": samples.store.tasks.index(model.task)}
    order = np.random.default_rng(0).integers(0, len(samples), 2 * len(samples))
    shuffled = list(es.Sampler(pickle.loads(pickle.dumps(samples)), 5))
    assert all(batch.pop("sample/real").all() for batch in shuffled)
    single = {key: np.array([value]) for key, value in samples[-1].items()}
    for batch in (samples[order], *shuffled, single):
        wanted = [expected[index][2] for index in batch["sample/index"]]
        assert batch.keys() == wanted[0].keys()
        for key, values in batch.items():
            truth = np.array([sample[key] for sample in wanted])
            assert values.shape == truth.shape, key
            assert values.flags.writeable
            if key in ("reward", "discount"):
                np.testing.assert_allclose(values, truth, rtol=1e-6, err_msg=key)
            else:
                assert (values == truth).all(), key
    assert samples[order]["sample/index"].tolist() == order.tolist()


@pytest.fixture(autouse=True)
def no_waiting_on_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


offsets = st.integers(-4, 4) | st.lists(st.integers(-10, 10), min_size=1, max_size=4)
runs = st.builds(lambda first, count: list(range(first, first + count)), st.integers(-3, 2), st.integers(1, 6))
pads = st.sampled_from(["edge", "zero", "drop", "edge", "zero"])


@given(
    stores(),
    st.lists(st.tuples(st.sampled_from(STEP_FIELDS), offsets | runs, pads), min_size=1, max_size=4),
    st.sampled_from([0, 0, 1, 3]),
    st.sampled_from([0, 0, 1, 3]),
    st.sampled_from([None, None, "keyframe"]),
)
def test_windows_equal_a_slow_loop(drawn, entries, skip_first, skip_last, anchors):
    with tempfile.TemporaryDirectory() as folder:
        store, models = build(folder, drawn)
        expected = []
        for model in models:
            for step in range(skip_first, model.length - skip_last):
                valid = not anchors or model.value(anchors, step)
                sample = {"goal": model.value("goal", 0)}
                for number, (name, away, pad) in enumerate(entries):
                    steps = step + away if isinstance(away, int) else [step + offset for offset in away]
                    model.put(sample, f"entry{number}", name, steps, pad == "zero", masked=away != 0)
                    if pad == "drop" and (np.min(steps) < 0 or np.max(steps) > model.last(name)):
                        valid = False
                if valid:
                    expected.append((model, step, sample))
        samples = es.Windows(
            store,
            {f"entry{number}": entry[:2] for number, entry in enumerate(entries)} | {"goal": 0},
            pad={f"entry{number}": entry[2] for number, entry in enumerate(entries)},
            skip_first=skip_first,
            skip_last=skip_last,
            anchors=anchors,
        )
        check(samples, expected)
        assert len(samples) + sum(left.steps for left in reader_of(samples).left_out) == store.num_steps


@given(
    stores(),
    st.none() | st.integers(1, 5),
    st.sampled_from([0.0, 0.5, 0.99, 1.0]),
    st.none() | st.integers(1, 4),
    st.none() | st.integers(1, 4),
    pads,
    st.sampled_from([None, ["obs/state", "action", "plan", "note", "goal"]]),
)
def test_transitions_equal_a_slow_loop(drawn, n_step, gamma, frame_stack, horizon, pad, fields):
    with tempfile.TemporaryDirectory() as folder:
        store, models = build(folder, drawn)
        expected = []
        for model in models:
            for step in range(model.length):
                count = 0
                reward = 0.0
                terminated = False
                while count < (n_step or horizon or 1) and step + count < model.length:
                    terminates = model.ending == "terminated" and step + count == model.length - 1
                    if not terminates and step + count + 1 > model.last("obs/state"):
                        break
                    reward += gamma**count * model.value("reward", step + count)
                    count = count + 1
                    terminated = terminates
                if not count or (horizon and pad == "drop" and step + horizon > model.length):
                    continue
                sample = {"reward": reward, "discount": 0 if terminated else gamma**count, "terminated": terminated}
                sample["truncated"] = model.ending == "truncated" and step + count == model.length
                sample["sample/n_step"] = count
                for name in fields or [*OBSERVATIONS, "action"]:
                    if name in OBSERVATIONS:
                        for key, at in ((name, step), (f"next/{name}", min(step + count, model.last(name)))):
                            stack = [max(0, at - back) for back in reversed(range(frame_stack))] if frame_stack else at
                            model.put(sample, key, name, stack, masked=False)
                    elif name == "action" and horizon:
                        model.put(sample, name, name, range(step, step + horizon), pad == "zero")
                    else:
                        model.put(sample, name, name, 0 if name == "goal" else step, masked=False)
                expected.append((model, step, sample))
        options = {"frame_stack": frame_stack, "action_horizon": horizon, "pad": pad, "fields": fields}
        with warnings.catch_warnings(record=True, action="always") as caught:
            samples = es.Transitions(store, n_step=n_step, gamma=gamma, **options)
        assert len(caught) == any(not model.final and model.ending != "terminated" for model in models)
        check(samples, expected)


@given(stores(), st.integers(1, 5), st.none() | st.integers(1, 6), st.sets(st.sampled_from(STEP_FIELDS), max_size=2))
def test_sequences_equal_a_slow_loop(drawn, length, stride, initial):
    with tempfile.TemporaryDirectory() as folder:
        store, models = build(folder, drawn)
        expected = []
        for model in models:
            for first in range(0, model.length, stride or length):
                steps = range(first, first + length)
                sample = {"goal": model.value("goal", 0), "sample/mask": [step < model.length for step in steps]}
                for ending in ("terminated", "truncated"):
                    sample[f"sample/{ending}"] = [model.ending == ending and step == model.length - 1 for step in steps]
                for name in STEP_FIELDS:
                    without_final = dataclasses.replace(model, final=False)
                    without_final.put(sample, name, name, first if name in initial else steps, True, masked=False)
                    if name in OBSERVATIONS and name not in initial:
                        model.put(sample, f"next/{name}", name, [step + 1 for step in steps], True)
                expected.append((model, first, sample))
        check(es.Sequences(store, length=length, stride=stride, initial=sorted(initial)), expected)
