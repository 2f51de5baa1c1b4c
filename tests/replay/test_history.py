"""A buffer's folder stays bounded with its history, a tag outlives eviction, and others may edit meanwhile."""

import numpy as np
import pytest

import episodestore as es
from episodestore.edits.own_episodes import OwnEpisodes
from episodestore.io.folder import Folder
from episodestore.replay.checkpoints import keep_only_run, link_store
from episodestore.storage.runs import SHARED
from tests.durability.stores import contents, no_syncs

SIGNATURE = {"obs": es.Field((256,), "float32"), "action": es.Field((), "int32"), "reward": es.Field((), "float32")}
LENGTH = 8


@pytest.fixture(autouse=True)
def quickly():
    with no_syncs():
        yield


def play(buffer, numbers):
    for number in numbers:
        for step in range(number * LENGTH, (number + 1) * LENGTH):
            buffer.add({"obs": np.full(256, step), "action": step, "reward": 1})
        buffer.end(terminated=True, attrs={"number": number})
        es.Writer(buffer.path).close()  # It commits what the buffer holds back.


def size(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def test_a_tag_outlives_eviction_in_a_folder_that_stays_bounded(path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=32) as buffer:
        play(buffer, range(16))
        untagged = size(path)
        es.Writer(path).tag("early")
        early = contents(path)
        play(buffer, range(16, 48))
        tagged = size(path)
        play(buffer, range(48, 96))
        assert untagged * 1.2 < size(path) <= tagged * 1.05
        assert contents(es.open(path, version="early")) == early
        assert len(es.history(path)) == 2 and es.verify(path) == []
        es.Writer(path).untag("early")
        play(buffer, range(96, 112))
        assert size(path) <= untagged * 1.05


@pytest.mark.parametrize("edit", ["tag", "undo", "restore", "update", "compact"])
def test_a_live_buffer_goes_on_after_another_writer(path, edit):
    with es.ReplayBuffer(path, SIGNATURE, capacity=32) as buffer, es.Writer(path) as writer:
        play(buffer, range(4))
        writer.tag("early")
        early = contents(path)
        play(buffer, range(4, 12))
        buffer.add({"obs": np.full(256, -1), "action": -1, "reward": 1})
        if edit in ("update", "undo"):
            writer.update_field("reward", lambda episode: episode["reward"] * 2)
        {
            "tag": lambda: writer.tag("late"),
            "undo": writer.undo,
            "restore": lambda: writer.restore("early"),
            "update": lambda: None,
            "compact": lambda: writer.compact(keep_days=0),
        }[edit]()
        assert edit != "restore" or contents(path) == early
        buffer.end(terminated=True)
        for number in range(12, 22):
            batch = buffer.sample(200)
            assert np.array_equal(batch["obs"][:, 0], batch["action"])
            doubled = (edit == "update") & (batch["action"] >= 0) & (batch["action"] < 12 * LENGTH)
            assert number == 12 or np.array_equal(batch["reward"], 1 + doubled)
            play(buffer, [number])
    assert [episode.attrs["number"] for episode in es.open(path)] == [18, 19, 20, 21]
    assert contents(es.open(path, version="early")) == early and es.verify(path) == []


def test_a_linked_copy_has_the_tags_and_a_checkpoint_has_only_its_episodes(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=32) as buffer:
        play(buffer, range(4))
        es.Writer(path).tag("early")
        early = contents(path)
        play(buffer, range(4, 16))
    copy = tmp_path / "copy.zarr"
    copy.mkdir()
    link_store(Folder(path), Folder(copy))
    assert es.verify(copy) == [] and contents(es.open(copy, version="early")) == early
    keep_only_run(Folder(copy), SHARED)
    assert es.verify(copy) == [] and contents(copy) == contents(path)
    assert len(es.history(copy)) == 1 and not (copy / "steps/obs/c.0.0").exists()


@pytest.mark.parametrize("demos", [0, 1])
def test_the_folder_of_a_drop_in_stays_bounded_beside_a_tag(path, demos):
    """The YARR, RoboBase and ML-Agents buffers all delete through `OwnEpisodes`."""
    writer = es.Writer(path, SIGNATURE, shard_steps=16)
    own = OwnEpisodes(str(path))
    sizes = []
    for number in range(96):
        steps = {"obs": np.full((LENGTH, 256), number), "action": [number] * LENGTH, "reward": [1] * LENGTH}
        id_ = writer.add_episode(steps)
        if number >= demos:
            own.ids.add(id_)
        own.delete([id_ - 4])
        if number == 8:
            writer.tag("early")
            early = contents(path)
        sizes.append(size(path))
    assert max(sizes[56:]) <= max(sizes[:56]) * 1.05
    assert contents(es.open(path, version="early")) == early and es.verify(path) == []
