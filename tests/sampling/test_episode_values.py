"""The task's text and the episode's attrs in a batch."""

import pickle

import numpy as np
import pytest

import episodestore as es
from episodestore.errors import NotFoundError, UsageError
from tests.sampling.build import everything, store_of

STEPS = {"obs": np.arange(2.0), "action": np.arange(2.0), "reward": np.zeros(2)}
NAMES = ["sample/task_text", "attrs/operator", "attrs/score", "attrs/goal"]


def with_attrs(path, *attrs, tasks=("pour", None, "stack ☕")):
    return store_of(path, *({"steps": STEPS, "terminated": True, "attrs": a, "task": t} for a, t in zip(attrs, tasks)))


@pytest.fixture
def store(path):
    return with_attrs(path, {"operator": "a", "score": 1, "goal": [1, 2]}, {}, {"operator": None, "score": 2.5})


@pytest.mark.parametrize(
    "make",
    [
        lambda store: es.Windows(store, dict.fromkeys(NAMES, 0), skip_last=1),
        lambda store: es.Transitions(store, fields=["obs", "action", *NAMES], action_horizon=2, pad="drop"),
        lambda store: es.Sequences(store, 3, fields=["obs", *NAMES]),
    ],
)
def test_each_sample_has_its_episodes_values(store, make):
    samples = make(store)
    for batch in (everything(samples), everything(pickle.loads(pickle.dumps(samples)))):
        assert batch["sample/task_text"].tolist() == ["pour", "", "stack ☕"]
        assert batch["attrs/operator"].tolist() == ["a", "", ""]
        assert batch["mask/attrs/operator"].tolist() == [True, False, False]
        assert batch["attrs/score"].tolist() == [1, 0, 2.5]
        assert batch["attrs/goal"].tolist() == [[1, 2], [0, 0], [0, 0]]
    assert samples[2]["sample/task_text"] == "stack ☕"
    assert "'attrs/score' is masked in 1 of 3 samples" in samples.explain()
    assert samples.stats("attrs/score").mean == 1.75
    samples.transform = es.Normalizer({"attrs/score": samples.stats("attrs/score")})
    assert everything(samples)["attrs/score"].tolist() == [-1, 0, 1]


def test_a_view_that_lacks_an_attr_gives_the_same_keys_and_types(store):
    batch = everything(es.Windows(store[1:], {"who": ("attrs/operator", 0), "attrs": {"goal": 0}}))
    assert batch["who"].tolist() == [""] * 4 and not batch["mask/who"].any()
    assert (batch["attrs/goal"].shape, batch["attrs/goal"].dtype) == ((4, 2), np.int64)
    assert len(es.Windows(store[:0], dict.fromkeys(NAMES, 0))) == 0


def test_a_segments_text_is_its_label(store):
    with es.Writer(store.path) as writer:
        writer.annotate(2, "subtask", 0, 1, "reach")
        writer.annotate(2, "subtask", 1, 2, "lift")
    batch = everything(es.Windows(es.open(store.path).segments("subtask"), dict.fromkeys(NAMES, 0)))
    assert batch["sample/task_text"].tolist() == ["reach", "lift"]
    assert batch["attrs/score"].tolist() == [2.5, 2.5]


def test_a_field_of_the_same_name_comes_first(path):
    store = store_of(path, {"steps": {"attrs/x": np.arange(2)}, "attrs": {"x": 7}})
    assert everything(es.Windows(store, {"attrs/x": 0}))["attrs/x"].tolist() == [0, 1]


def test_a_mixture_gives_each_sources_text_and_masks_what_one_lacks(store, tmp_path):
    other = with_attrs(tmp_path / "other", {"operator": "b"}, tasks=["wipe"])
    sources = [es.Windows(one, dict.fromkeys(NAMES[:2], 0), skip_last=1) for one in (other, store)]
    batch = everything(es.Mixture([*sources, es.Sequences(other, 2)]))
    assert batch["sample/task_text"].tolist() == ["wipe", "pour", "", "stack ☕", ""]
    assert batch["mask/sample/task_text"].tolist() == [True, True, True, True, False]
    assert batch["attrs/operator"].tolist() == ["b", "a", "", "", ""]
    assert batch["mask/attrs/operator"].tolist() == [True, True, False, False, False]


def test_a_changed_attr_stops_a_resume_only_if_samples_read_it(store):
    def sampler(name):
        return es.Sampler(es.Windows(es.open(store.path), {name: 0}), 2)

    states = {name: sampler(name).state_dict() for name in NAMES}
    with es.Writer(store.path) as writer:
        writer.relabel(0, attrs={"score": 3})
    sampler("attrs/operator").load_state_dict(states["attrs/operator"])
    with pytest.raises(UsageError, match="cannot resume"):
        sampler("attrs/score").load_state_dict(states["attrs/score"])


@pytest.mark.parametrize(
    "values", [("1", 1), (1, "1"), ([1], [1, 2]), ({"a": 1},), (["a"],), ([[1], [1, 2]],), (-1, 2**63 + 1)]
)
def test_attrs_that_make_no_array_are_refused(path, values):
    store = with_attrs(path, *({"x": value} for value in values))
    with pytest.raises(UsageError, match=r"the attribute 'x' is .* a batch takes text"):
        es.Windows(store, {"attrs/x": 0})


def test_slips_are_refused(store):
    with pytest.raises(NotFoundError, match=r"no episode has the attribute 'operater'.*'operator'"):
        es.Windows(store, {"attrs/operater": 0})
    for offsets in (1, [0], es.Seconds(0)):
        with pytest.raises(UsageError, match="plain 0"):
            es.Windows(store, {"sample/task_text": offsets})
    with pytest.raises(UsageError, match="rename the entry"):
        es.Windows(store, {"sample/task": ("sample/task_text", 0)})
