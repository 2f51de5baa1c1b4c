"""What all sample sets share: indexing, pickling, and the arguments that are refused."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import counting, store_of


def test_nothing_to_sample_is_an_error_that_says_why(tmp_path):
    short = es.Windows(counting(tmp_path / "a", [2, 3]), {"action": range(8)}, pad="drop")
    for use in (lambda: es.Sampler(short, 4), lambda: short[0], lambda: short[[]]):
        with pytest.raises(es.NoSamplesError, match="episodes 0, 1: too short"):
            use()
    with pytest.raises(es.NoSamplesError, match="is empty"):
        es.Sampler(es.Windows(store_of(tmp_path / "b", signature={"x": es.Field((), "int8")}), {"x": 0}), 4)
    with pytest.raises(es.NoSamplesError, match="is empty"):
        es.Transitions(store_of(tmp_path / "c"))


def test_a_batch_is_the_callers_own(path):
    samples = es.Windows(counting(path, [5, 5]), {"obs": [0, 1], "action": [0, 1], "again": ("obs", [0, 1])})
    indices = np.array([1, 1, 4])
    batch = samples[indices]
    arrays = [indices, *batch.values()]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])
    batch["obs"][:] = -1
    assert samples[1]["obs"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda s: es.Windows(s, {"acton": 0}), KeyError, "no field 'acton'; the fields are 'obs'"),
        (lambda s: es.Windows(s, {"action": []}), ValueError, "offsets of 'action'"),
        (lambda s: es.Windows(s, {"action": [0.1]}), ValueError, "whole numbers"),
        (lambda s: es.Windows(s, {"action": "obs"}), ValueError, "whole numbers"),
        (lambda s: es.Windows(s, ["action"]), ValueError, "must be a dict"),
        (lambda s: es.Windows(s, {"mask/a": ("obs", 1)}), ValueError, "rename the entry"),
        (lambda s: es.Windows(s, {"obs": 0}, pad="wrap"), ValueError, "pad must be"),
        (lambda s: es.Windows(s, {"obs": 0}, pad={"action": "zero"}), ValueError, "pad names 'action'"),
        (lambda s: es.Windows(s, {"obs": 0}, skip_last=-1), ValueError, "skip_last"),
        (lambda s: es.Windows(s, {"obs": 0}, anchors="action"), ValueError, "one bool a step"),
        (lambda s: es.Windows(s.path, {"obs": 0}), ValueError, "es.open"),
        (lambda s: es.Windows(s, {"obs": 0})[3], IndexError, "no index 3 among 3"),
        (lambda s: es.Windows(s, {"obs": 0})[[0, -4]], IndexError, "no index -4"),
        (lambda s: es.Windows(s, {"obs": 0})[[True, False, True]], ValueError, "whole numbers"),
        (lambda s: es.Windows(s, {"obs": 0}, transform=lambda batch: None)[0], ValueError, "returned None"),
        (lambda s: es.Transitions(s, fields=["action"]), ValueError, "needs an observation field"),
        (lambda s: es.Transitions(s, fields=["obs", "discount"]), ValueError, "computes 'discount' itself"),
        (lambda s: es.Transitions(s, fields="obs"), ValueError, "list of names"),
        (lambda s: es.Transitions(s, reward="r"), KeyError, "reward=None"),
        (lambda s: es.Transitions(s, action="a"), KeyError, "action=None"),
        (lambda s: es.Transitions(s, n_step=0), ValueError, "n_step"),
        (lambda s: es.Transitions(s, gamma=1.1), ValueError, "gamma"),
        (lambda s: es.Sequences(s, length=0), ValueError, "length"),
        (lambda s: es.Sequences(s, initial=["memory"]), KeyError, "memory"),
    ],
)
def test_a_bad_argument_is_refused_with_its_remedy(path, make, kind, message):
    store = store_of(path, {"steps": dict.fromkeys(["obs", "action", "reward", "discount"], (0, 0, 0))})
    with pytest.raises(es.EpisodeStoreError, match=message) as caught:
        make(store)
    assert isinstance(caught.value, kind)


class Labelled(es.Windows):
    def __init__(self, store, label):
        super().__init__(store, {"obs": [0, 1]})
        self.label = label


def test_a_subclass_pickles_with_what_it_added(path):
    copy = pickle.loads(pickle.dumps(Labelled(counting(path, [3]), "mine")))
    assert (type(copy), copy.label, copy[1]["obs"].tolist()) == (Labelled, "mine", [1, 2])
