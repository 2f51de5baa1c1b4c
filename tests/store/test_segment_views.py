"""`Store.segments`: it works where a store does, or refuses."""

import pickle

import numpy as np
import pytest

import episodestore as es
from episodestore.formats.exporting.driver import export_dataset
from tests.store.labelled import LENGTHS, SEGMENTS, labelled, spans, steps_of


def test_each_segment_is_an_episode_with_its_label_as_its_task(path):
    view = labelled(path).segments("subtask")
    assert spans(view) == spans(pickle.loads(pickle.dumps(view))) == SEGMENTS
    assert spans([view[-1], *view[1:3]]) == [SEGMENTS[-1], *SEGMENTS[1:3]]
    assert view.tasks == ["grasp", "lift"]
    assert view.num_steps == 11
    for one, (id_, start, stop, label) in zip(view, SEGMENTS):
        assert one["action"].tolist() == list(range(100 * id_ + start, 100 * id_ + stop))
        assert one.final == {"obs": 100 * id_ + stop}
        assert one.terminated == (stop == LENGTHS[id_])
        assert one["subtask"].tolist() == [label] * len(one)
        assert one.segments("subtask") == [(0, len(one), label)]
        assert f"from step {start}: {label}" in one._repr_html_()
    table = view.episodes
    labels = [view.tasks[task] for task in table["task"]]
    assert list(zip(table["id"], table["first_step"], table["first_step"] + table["length"], labels)) == SEGMENTS
    assert view.stats("action").mean == pytest.approx(np.concatenate([one["action"] for one in view]).mean())
    assert view.take("action", 1, [2, 7]).tolist() == [102, 107]
    assert "5 'subtask' segments" in repr(view)
    assert "5 segments" in view._repr_html_()


def test_filters_choose_segments(path):
    store = labelled(path)
    view = store.segments("subtask")
    assert spans(view.filter(task="grasp")) == [SEGMENTS[0], SEGMENTS[3]]
    assert spans(view.filter(ids=[1])) == spans(view.filter(odd=1)) == SEGMENTS[2:]
    assert spans(view.filter(lambda one: len(one) == 3)) == spans(view.filter(view.episodes["length"] == 3))
    assert not len(view.filter(task="stack"))
    assert store[1:].segments("subtask").tasks == view.tasks
    empty = pickle.loads(pickle.dumps(store[2:].segments("subtask")))
    assert (len(empty), empty.num_steps, len(empty.refresh())) == (0, 0, 0)


def test_runs_of_a_text_field_are_segments(path):
    assert spans(labelled(path)[2:].segments("said")) == [(2, 0, 2, "go"), (2, 3, 4, "stop")]


def test_what_needs_whole_episodes_refuses(path):
    view = labelled(path).segments("subtask")
    with pytest.raises(ValueError, match=r"filter\(ids="):
        view.by_id(1)
    with es.Writer(path) as writer:
        writer.tag("parts", view)
        for call in (
            lambda: view.segments("said"),
            lambda: export_dataset(view, path.with_name("out.hdf5"), format="d4rl"),
            lambda: writer.restore("parts"),
        ):
            with pytest.raises(ValueError, match=r"needs whole episodes.*es.merge"):
                call()


def test_refresh_keeps_to_the_views_own_segments(path):
    view = labelled(path).segments("subtask")
    first_lift = view[2:3]
    with es.Writer(path) as writer:
        writer.trim(0, 1, None)
        writer.annotate(2, "subtask", 0, 2, "grasp")
        writer.annotate(1, "subtask", 3, 5, None)
        writer.compact(keep_days=0)
    assert spans(view.refresh()) == [(0, 0, 2, "grasp"), (0, 2, 5, "lift"), SEGMENTS[2], SEGMENTS[4]]
    assert spans(first_lift.refresh()) == [SEGMENTS[2]]


def test_merge_makes_each_segment_an_episode_once(path):
    view = labelled(path).segments("subtask")
    target = path.with_name("parts")
    assert es.merge(view, target) == [0, 1, 2, 3, 4]
    assert es.merge(view, target) == []
    for copy, one in zip(es.open(target), view):
        np.testing.assert_equal(dict(copy), dict(one))
        assert (copy.task, copy.final, copy.terminated, copy.attrs) == (one.task, one.final, one.terminated, one.attrs)
        assert copy.segments("subtask") == one.segments("subtask")
    sides = es.open(target).split(0.5)
    assert sorted(side.episodes["id"].tolist() for side in sides) == [[0, 1], [2, 3, 4]]


@pytest.mark.parametrize("by", [None, "task"])
def test_split_keeps_a_take_on_one_side(path, by):
    with es.Writer(path) as writer:
        for id_ in range(8):
            writer.add_episode(steps_of(id_, 6))
        for id_ in (2, 5):
            writer.annotate(id_, "said", 5, 6, "rare")
        writer.split_episode(0, [4])
    view = es.open(path).segments("said")
    for seed in range(10):
        sides = view.split(0.5, seed=seed, by=by)
        first, rest = ({one["action"][0] // 100 for one in side} for side in sides)
        assert (len(first), len(rest), len(first | rest)) == (4, 4, 8)
        assert sum(map(len, sides)) == len(view)
        assert by is None or [len(side.filter(task="rare")) for side in sides] == [1, 1]


def test_a_tag_gives_the_view(path):
    view = labelled(path).segments("subtask").filter(task="lift")[1:]
    with es.Writer(path) as writer:
        writer.tag("lifts", view)
        writer.tag("lifts", view)
        with pytest.raises(ValueError, match="already names"):
            writer.tag("lifts", view[1:])
        writer.delete([0, 1])
        writer.compact(keep_days=0)
    tagged = es.open(path, version="lifts")
    assert spans(tagged) == [SEGMENTS[2], SEGMENTS[4]]
    assert tagged.tasks == view.tasks
