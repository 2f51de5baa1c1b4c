"""Reading labels, and keeping fields from hiding them."""

import numpy as np
import pytest

import episodestore as es
from tests.store.labelled import SUBTASKS, labelled, subtask_texts


def test_labels_read_as_segments_and_as_a_text_for_each_step(path):
    store = labelled(path)
    for episode in store:
        texts = subtask_texts(episode.id)
        assert episode.segments("subtask") == SUBTASKS[episode.id]
        assert episode["subtask"].tolist() == episode.with_final("subtask").tolist() == texts
        assert store.take("subtask", episode.id, range(len(episode))).tolist() == texts
        assert ("subtask" in episode) == (episode.labels == ["subtask"]) == any(texts)
        assert episode.keys() == list(store.signature) == ["obs", "action", "reward", "said"]
    assert store.take("subtask", [[0], [1]], [0, 3]).tolist() == [["", "lift"], ["lift", "grasp"]]
    with pytest.raises(IndexError):
        store.take("subtask", 0, 6)


def test_only_names_in_use_are_listed(path):
    store = labelled(path)
    assert store.labels == ["subtask"]
    assert store[2:].labels == []
    with es.Writer(path) as writer:
        writer.annotate(2, "slip", 0, 1, "yes")
        writer.annotate(2, "slip", None, None, None)
    assert es.open(path).labels == ["subtask"]


def test_labels_override_a_text_field_on_their_steps(path):
    assert labelled(path)[0].segments("said") == [(0, 2, "go"), (3, 6, "stop")]
    with es.Writer(path) as writer:
        writer.annotate(0, "said", 1, 4, "wait")
        writer.annotate(0, "said", 4, 5, "stop")
    store = es.open(path)
    texts = ["go", "wait", "wait", "wait", "stop", "stop"]
    assert store[0]["said"].tolist() == store.take("said", 0, range(6)).tolist() == texts
    assert store[0].segments("said") == [(0, 1, "go"), (1, 4, "wait"), (4, 6, "stop")]
    assert "1:4 wait" in store[0]._repr_html_()
    assert "subtask" in store._repr_html_()


def test_an_unknown_name_lists_what_there_is(path):
    store = labelled(path)
    for read in (store.segments, store[0].segments, store[0].__getitem__, lambda name: store.take(name, 0)):
        with pytest.raises(KeyError, match=r"(?=.*'subtask')(?=.*'said')"):
            read("sub")
    with pytest.raises(es.SignatureError, match="not a text for each step"):
        store[0].segments("action")


def test_no_field_may_hide_labels(path):
    version = labelled(path).version
    with es.Writer(path) as writer:
        for name in ("subtask", "subtask/score"):
            with pytest.raises(es.SignatureError, match=r"would hide.*annotate"):
                writer.add_field(name, es.Field((), "int64"), lambda episode: episode["action"])
        with pytest.raises(es.SignatureError, match="would hide"):
            writer.add_field("subtask", es.Field((), "str", per_episode=True), lambda episode: "one")
        with pytest.raises(es.SignatureError, match="would hide"):
            writer.rename_field("reward", "subtask")
        assert es.open(path).version == version

        writer.add_field("subtask", es.Field((), "str"), lambda episode: ["idle"] * len(episode))
        assert es.open(path)[0]["subtask"].tolist() == [text or "idle" for text in subtask_texts(0)]
        with pytest.raises(es.SignatureError, match="would not follow"):
            writer.rename_field("subtask", "phase")
        writer.drop_field("subtask")
        assert es.open(path)[0].segments("subtask") == SUBTASKS[0]


def test_a_name_is_free_once_its_labels_are_gone_and_undo_cannot_hide_them(path):
    labelled(path)
    with es.Writer(path) as writer:
        writer.delete([0, 1])
        deleted = es.open(path).version
        writer.rename_field("reward", "subtask")
        assert es.open(path).take("subtask", 2, 0) == es.open(path)[0]["subtask"][0] == 1
        with pytest.raises(ValueError, match="hide the labels 'subtask'"):
            writer.undo(deleted)

        writer.drop_field("subtask")
        dropped = es.open(path).version
        writer.annotate(2, "subtask", 0, 1, "grasp")
        with pytest.raises(ValueError, match="hide the labels 'subtask'"):
            writer.undo(dropped)


def test_a_merge_does_not_put_labels_under_numbers(path):
    store = labelled(path)
    other = path.with_name("other")
    with es.Writer(other) as writer:
        writer.add_episode(dict(store[0]) | {"subtask": np.zeros(6)})
    with pytest.raises(es.SignatureError, match="subtask"):
        es.merge(store, other)
    assert len(es.open(other)) == 1
