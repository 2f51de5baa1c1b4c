"""A saved state names its data, and a tag gives the batches that it gave."""

import json
import re
import shutil

import numpy as np
import pytest

import episodestore as es
from tests.store.labelled import labelled, steps_of


def sampler_of(store):
    return es.Sampler(es.Windows(store, {"action": [0, 1], "subtask": 0}), 2)


def saved(sampler):
    next(iter(sampler))
    return json.loads(json.dumps(sampler.state_dict()))


def refusal(sampler, state):
    with pytest.raises(ValueError, match="cannot resume") as caught:
        sampler.load_state_dict(state)
    return str(caught.value)


def opened_by(message):
    return [eval(call) for call in re.findall(r"es\.open\(.*?\)", message)]


def assert_resumes(sampler, state):
    sampler.load_state_dict(state)
    assert sampler.state_dict()["batch"] == 1


EDITS = {
    "values": lambda writer: writer.update_field("action", lambda episode: -episode["action"], ids=[1]),
    "a label's text": lambda writer: writer.annotate(0, "subtask", 1, 3, "push"),
    "a label's steps": lambda writer: writer.annotate(0, "subtask", 0, 1, "grasp"),
    "delete": lambda writer: writer.delete([0]),
    "trim": lambda writer: writer.trim(0, 1, None),
}


@pytest.mark.parametrize("view", [lambda store: store, lambda store: store.segments("subtask")], ids=["all", "parts"])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_other_data_is_refused_with_the_call_that_opens_the_right_data(path, edit, view):
    store = labelled(path)
    state = saved(sampler_of(view(store)))
    assert state["version"] == store.version
    with es.Writer(path) as writer:
        edit(writer)
        (right,) = opened_by(refusal(sampler_of(view(es.open(path))), state))
        assert_resumes(sampler_of(view(right)), state)
        writer.undo()
    assert_resumes(sampler_of(view(es.open(path))), state)


def test_the_same_episodes_and_bytes_load_anywhere(path):
    labelled(path)
    with es.Writer(path) as writer:
        writer.delete([0])
        running = sampler_of(es.open(path))
        state = saved(sampler_of(es.open(path)))
        writer.add_episode(steps_of(3, 5), task="new")
        writer.annotate(3, "subtask", 0, 2, "push")
        writer.annotate(1, "unread", 0, 2, "text")
        writer.compact(keep_days=0)
        writer.tag("later")
    assert running.state_dict()["stores"] == state["stores"]
    moved = shutil.move(path, path.with_name("moved"))
    assert_resumes(sampler_of(es.open(moved, version="later").filter(ids=[1, 2])), state)


def test_a_published_tag_loads(site, path):
    train = labelled(path).segments("subtask")[1:]
    state = saved(sampler_of(train))
    with es.Writer(path) as writer:
        writer.tag("train", train)
        EDITS["values"](writer)
    site.publish(path)
    assert f"es.open({site.url!r}, version='train')" in refusal(sampler_of(site.open()), state)
    assert_resumes(sampler_of(es.open(site.url, version="train", storage_options=site.options)), state)


def test_the_call_follows_a_moved_folder_and_names_the_tag_of_a_view(path):
    train = labelled(path).segments("subtask")[1:]
    state = saved(sampler_of(train))
    assert "the same view of 4 'subtask' segments" in refusal(sampler_of(es.open(path)), state)
    with es.Writer(path) as writer:
        writer.tag("train", train)
    moved = shutil.move(path, path.with_name("moved"))
    message = refusal(sampler_of(es.open(moved)), state)
    assert message.endswith(f"es.open({str(moved)!r}, version='train')")
    assert_resumes(sampler_of(*opened_by(message)), state)


def test_a_copy_with_other_labels_is_not_offered(path):
    labelled(path)
    copy = shutil.copytree(path, path.with_name("copy"))
    for folder in (path, copy):
        with es.Writer(folder) as writer:
            writer.annotate(2, "subtask", 0, 1, folder.name)
    state = saved(sampler_of(es.open(path)))
    assert_resumes(sampler_of(*opened_by(refusal(sampler_of(es.open(copy)), state))), state)


def test_a_version_that_is_gone_is_said_to_be(path):
    state = saved(sampler_of(labelled(path)))
    with es.Writer(path) as writer:
        writer.delete([2])
        writer.compact(keep_days=0)
    assert "no longer has this version" in refusal(sampler_of(es.open(path)), state)


def test_a_mixture_names_each_store(path):
    def mixed(stores):
        return es.Sampler(es.Mixture([sampler_of(store).samples for store in stores]), 2)

    paths = [path, path.with_name("second")]
    stores = [labelled(one) for one in paths]
    state = saved(mixed(stores))
    assert state["version"] == [store.version for store in stores]
    with es.Writer(paths[1]) as writer:
        EDITS["values"](writer)
    right = opened_by(refusal(mixed(map(es.open, paths)), state))
    assert [store.path for store in right] == [store.path for store in stores]
    assert_resumes(mixed(right), state)


def test_a_lossy_copy_is_other_data(path):
    def frames(source):
        return es.Sampler(es.Windows(es.open(source), {"image": 0}), 2)

    with es.Writer(path) as writer:
        writer.add_episode({"image": np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)})
    state = saved(frames(path))
    for codec in ("png", "jpeg"):
        es.merge(path, path.with_name(codec), codecs={"image": codec})
    assert_resumes(frames(path.with_name("png")), state)
    assert opened_by(refusal(frames(path.with_name("jpeg")), state))[0].path == es.open(path).path


def test_a_state_of_the_first_release_loads(path):
    state = {
        "epoch": 0,
        "batch": 1,
        "data": "94e4523bf1a434095a0a55a0",
        "order": "shuffle",
        "weights": None,
        "seed": 0,
        "batch_size": 2,
        "world_size": 1,
        "batches": 9,
    }
    sampler = es.Sampler(es.Windows(labelled(path), {"action": [0, 1], "said": 0}), 2)
    assert_resumes(sampler, state)
    with es.Writer(path) as writer:
        writer.annotate(0, "said", 0, 1, "wait")
    assert "have changed" in refusal(es.Sampler(es.Windows(es.open(path), {"action": [0, 1], "said": 0}), 2), state)


def test_a_tag_gives_its_batches_bit_for_bit(path):
    pytest.importorskip("av")
    signature = {
        "obs/cam": es.Field((32, 32, 3), "uint8", codec="video"),
        "action": es.Field((2,), "float32"),
        "reward": es.Field((), "float32"),
    }

    def batches(store):
        windows = es.Windows(store, {"obs/cam": [-1, 0, 2], "action": range(3), "subtask": [0, 1]})
        samplers = [
            es.Sampler(windows, 8, order="random", weights="task", seed=3),
            es.Sampler(es.Transitions(store, n_step=2), 8),
            es.Sampler(es.Sequences(store, 4), 8),
        ]
        found = [batch for sampler in samplers for batch in sampler]
        return found, [store.tasks[task] for batch in found for task in batch["sample/task"]]

    rng = np.random.default_rng(0)
    with es.Writer(path, signature) as writer:
        for id_ in range(6):
            frames = rng.integers(256, size=(13, 32, 32, 3), dtype=np.uint8)
            steps = {"obs/cam": frames[:12], "action": rng.random((12, 2), "f"), "reward": rng.random(12, "f")}
            writer.add_episode(steps, final={"obs/cam": frames[12]}, task=f"task {id_}")
            writer.annotate(id_, "subtask", id_, id_ + 5, f"label {id_ % 4}")
        writer.trim(3, 1, None)
        writer.delete([0])
        train = es.open(path).filter(ids=[2, 3, 5])
        views = {"episodes": train, "segments": train.segments("subtask")}
        expected = {name: batches(view) for name, view in views.items()}
        for name, view in views.items():
            writer.tag(name, view)
        writer.delete([1, 2])
        writer.trim(5, 3, 9)
        writer.relabel(3, task="other")
        writer.annotate(3, "subtask", None, None, "other")
        writer.update_field("action", lambda episode: -episode["action"])
        writer.update_field("obs/cam", lambda episode: 255 - episode.with_final("obs/cam"), ids=[3])
        writer.compact(keep_days=0)
    for name in views:
        np.testing.assert_equal(batches(es.open(path, version=name)), expected[name])

    segments = es.open(path, version="segments")
    es.merge(segments, path.with_name("parts"))
    for copy, segment in zip(es.open(path.with_name("parts")), segments, strict=True):
        np.testing.assert_equal(copy.with_final("obs/cam"), segment.with_final("obs/cam"))
