"""Sampling labels, and sampling from segments."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import everything, joined
from tests.store.labelled import LENGTHS, SEGMENTS, labelled, subtask_texts, unlabelled

KINDS = {
    "edge": lambda store: es.Windows(store, {"subtask": range(-2, 3), "now": ("subtask", 0), "obs": range(4)}),
    "zero": lambda store: es.Windows(store, {"subtask": [-1, 2], "action": 1}, pad="zero"),
    "drop": lambda store: es.Windows(store, {"subtask": [-1, 1], "obs": 2}, pad="drop", skip_first=2, skip_last=1),
    "sequences": lambda store: es.Sequences(store, 3, stride=1, fields=["subtask", "obs"]),
    "initial": lambda store: es.Sequences(store, 3, stride=1, initial=["subtask"]),
    "transitions": lambda store: es.Transitions(store, n_step=3, frame_stack=2, fields=["obs", "action", "subtask"]),
    "mixture": lambda store: es.Mixture([es.Windows(store, {"subtask": [0, 1]}), es.Windows(store, {"obs": 0})]),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return labelled(tmp_path_factory.mktemp("labels") / "store")


@pytest.fixture(scope="module")
def with_field(tmp_path_factory):
    path = tmp_path_factory.mktemp("field") / "store"
    unlabelled(path)
    with es.Writer(path) as writer:
        writer.add_field("subtask", es.Field((), "str"), lambda episode: subtask_texts(episode.id))
    return es.open(path)


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_labels_are_sampled_like_a_text_field(store, with_field, make):
    expected = everything(make(with_field))
    samples = pickle.loads(pickle.dumps(make(store)))
    np.testing.assert_equal(everything(samples), expected)
    assert joined(es.Sampler(samples, 4, order="sequential"), "subtask") == expected["subtask"].tolist()


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_segments_give_the_stores_samples_whose_anchors_they_hold(store, make):
    labels = {(id_, step): label for id_, start, stop, label in SEGMENTS for step in range(start, stop)}
    whole = everything(make(store))
    anchors = list(zip(whole["sample/episode_id"].tolist(), whole["sample/step"].tolist()))
    inside = [anchor in labels for anchor in anchors]
    samples = pickle.loads(pickle.dumps(make(store.segments("subtask"))))
    batch = everything(samples)
    for key in whole.keys() - {"sample/index", "sample/task"}:
        np.testing.assert_equal(batch[key], whole[key][inside], key)
    assert [samples.tasks[task] for task in batch["sample/task"]] == [labels[at] for at in anchors if at in labels]


def test_blocks_start_with_each_segment(store):
    batch = everything(es.Sequences(store[:1].segments("subtask"), 2))
    assert batch["action"].tolist() == [[1, 2], [3, 4], [5, 0]]


def test_weights_go_by_label(store):
    samples = es.Windows(store.segments("subtask"), {"subtask": 0})
    drawn = joined(es.Sampler(samples, 4000, order="random", weights="task", num_batches=1), "subtask")
    assert drawn.count("grasp") == pytest.approx(2000, abs=150)
    only = es.Sampler(samples, 50, order="random", weights={"grasp": 0, "lift": 1})
    assert set(joined(only, "subtask")) == {"lift"}
    assert "in 5 segments" in samples.explain()


def test_marked_anchors_lie_in_the_segments(path):
    labelled(path)
    with es.Writer(path) as writer:
        writer.add_field("even", es.Field((), "bool"), lambda episode: episode["action"] % 2 == 0)
    samples = es.Windows(es.open(path).segments("subtask"), {"action": 0}, anchors="even")
    assert everything(samples)["action"].tolist() == [2, 4, 100, 104, 106]


def test_labelling_changes_only_the_batches_that_read_its_name(path):
    before = unlabelled(path)
    with es.Writer(path) as writer:
        for name in ("subtask", "action.note", "obs.note", "next.reward"):
            writer.annotate(1, name, 0, 3, "label")
        for make in (es.Sequences, es.Transitions):
            np.testing.assert_equal(everything(make(es.open(path))), everything(make(before)))
        writer.annotate(2, "said", 1, 3, "wait")
    assert es.Sequences(es.open(path), max(LENGTHS))[2]["said"].tolist() == ["go", "wait", "wait", "stop", *[""] * 4]


def test_the_torch_loader_gives_labels(store):
    loader = pytest.importorskip("episodestore.adapters.torch").loader
    sampler = es.Sampler(es.Windows(store.segments("subtask"), {"subtask": 0}), 4, order="sequential")
    texts = [text for batch in loader(sampler) for text in batch["subtask"]]
    assert texts == [label for _, start, stop, label in SEGMENTS for _ in range(start, stop)]
