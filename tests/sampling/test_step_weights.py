"""Drawing by a field's value at each anchor."""

import pickle

import numpy as np
import pytest

import episodestore as es
from episodestore.errors import NotFoundError, UsageError
from episodestore.sampling import step_weights
from tests.sampling.build import joined, store_of, write

BY = es.ByField("weight")


def weighing(path, *weights, **options):
    return write(path, [{"x": np.zeros(len(one)), "weight": np.array(one)} for one in weights], **options)


def sampler_of(samples, by=BY):
    return es.Sampler(samples, 1000, order="random", weights=by, num_batches=40)


def assert_shares(samples, weights, by=BY):
    counts = np.bincount(joined(pickle.loads(pickle.dumps(sampler_of(samples, by)))), minlength=len(samples))
    np.testing.assert_array_equal(counts > 0, np.array(weights) > 0)
    np.testing.assert_allclose(counts / counts.sum(), np.divide(weights, sum(weights)), atol=0.01)


def test_samples_come_in_proportion_to_the_value_at_their_anchor(path, monkeypatch):
    monkeypatch.setattr(step_weights, "_SAMPLES_AT_ONCE", 2)
    store = weighing(path, [0.0, 1, 4], [9.0], [2.0, 0, 3, 0])
    assert_shares(es.Windows(store, {"x": 0}), [0, 1, 4, 9, 2, 0, 3, 0])
    assert_shares(es.Windows(store[1:], {"x": [-1, 0]}, pad="drop"), [0, 3, 0])
    assert_shares(es.Sequences(store, 2), [0, 4, 9, 2, 3])


@pytest.mark.parametrize(("values", "shares"), [([True, False, True], [1, 0, 1]), ([[1e308], [1e308]], [1, 1])])
def test_bools_and_huge_numbers_are_weights(path, values, shares):
    assert_shares(es.Windows(weighing(path, values), {"x": 0}), shares)


@pytest.mark.parametrize("per_episode", [False, True])
def test_a_missing_weight_must_be_given(path, per_episode):
    signature = {"x": es.Field((), "f8"), "weight": es.Field((), "f8", optional=True, per_episode=per_episode)}
    weighted = (
        {"steps": {"x": [0, 0]}, "values": {"weight": 3}} if per_episode else {"steps": {"x": [0, 0], "weight": [3, 3]}}
    )
    store = store_of(path, {"steps": {"x": [0]}}, weighted, signature=signature)
    samples = es.Windows(store, {"x": 0})
    with pytest.raises(UsageError, match=r"no value at step 0 of episode 0.*missing=0"):
        sampler_of(samples)
    assert_shares(samples, [2, 3, 3], es.ByField("weight", missing=2))


def test_an_episodes_weight_is_that_of_each_of_its_steps(path):
    signature = {"x": es.Field((), "f8"), "weight": es.Field((), "f8", per_episode=True)}
    episodes = [{"steps": {"x": [0] * length}, "values": {"weight": weight}} for length, weight in ((1, 1), (2, 3))]
    store = store_of(path, *episodes, signature=signature)
    assert_shares(es.Windows(store, {"x": 0}), [1, 3, 3])


def test_in_a_mixture_they_apply_across_sources_or_within_their_shares(tmp_path):
    sources = [es.Windows(weighing(tmp_path / name, w), {"x": 0}) for name, w in (("a", [1, 3]), ("b", [12, 0]))]
    assert_shares(es.Mixture(sources), [1, 3, 12, 0])
    assert_shares(es.Mixture(sources, weights=[1, 1]), [1, 3, 4, 0])
    lacking = es.Windows(write(tmp_path / "c", [{"x": [0.0]}]), {"x": 0})
    with pytest.raises(NotFoundError, match="source 2: there is no field 'weight'"):
        sampler_of(es.Mixture([*sources, lacking]))


def test_a_resume_needs_the_same_weights(path):
    samples = es.Windows(weighing(path, [1.0, 2, 3]), {"x": 0})
    first = sampler_of(samples)
    loop = iter(first)
    next(loop)
    state = first.state_dict()
    second = sampler_of(samples)
    second.load_state_dict(state)
    assert joined(second) == joined(loop)
    with pytest.raises(UsageError, match="weights was 'by weight'"):
        sampler_of(samples, None).load_state_dict(state)
    with es.Writer(path) as writer:
        writer.update_field("weight", lambda episode: episode["weight"][::-1])
    with pytest.raises(UsageError, match="have changed"):
        sampler_of(es.Windows(es.open(path), {"x": 0})).load_state_dict(state)


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([1, -1], UsageError, "is -1.0 at step 1 of episode 0"),
        ([np.nan, 1], UsageError, "is nan at step 0"),
        ([0, 0], es.NoSamplesError, "every sample the weight 0"),
        ([[1, 1]], UsageError, "one number a step"),
        (["a"], UsageError, "one number a step"),
    ],
)
def test_what_is_no_weight_is_refused(path, values, error, message):
    with pytest.raises(error, match=message):
        sampler_of(es.Windows(weighing(path, values), {"x": 0}))


@pytest.mark.parametrize("missing", [-1, np.nan, np.inf, "1"])
def test_missing_is_a_weight(missing):
    with pytest.raises(UsageError, match="missing is a weight"):
        es.ByField("weight", missing=missing)
