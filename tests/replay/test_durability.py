import errno
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage.journal import recover
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from tests.replay.model import SIGNATURE, drawn, play

ACTOR = """
import sys
import episodestore as es
from episodestore.writing import committer
from episodestore.io.folder import Folder
from episodestore.storage.journal import recover
from tests.replay.model import SIGNATURE, play
committer.ALLOWANCE = float(sys.argv[2])
buffer = es.ReplayBuffer(sys.argv[1], SIGNATURE, capacity=int(sys.argv[3]), commit_within=float(sys.argv[4]))
for name in range(int(sys.argv[5])):
    print(play(buffer, name, 3 + name % 5), flush=True)
"""


def actor(path, *, allowance=-1000, capacity=10**6, within=0.5, episodes=10**6):
    arguments = map(str, (path, allowance, capacity, within, episodes))
    root = Path(__file__).parents[2]
    return subprocess.Popen([sys.executable, "-c", ACTOR, *arguments], stdout=subprocess.PIPE, cwd=root)


def names(store):
    """Return the episodes' names, having checked that each is whole."""
    found = [int(episode["obs"][0, 0]) for episode in store]
    for name, episode in zip(found, store):
        assert episode["action"].tolist() == [1000 * name + step for step in range(3 + name % 5)]
        assert episode.truncated and episode.final["obs"].tolist() == [name, len(episode)]
    return found


def committed(path):
    """Open a store as it is, where `es.open` would first commit an abandoned journal."""
    return Store(Selection(Snapshot.latest(Folder(path))))


@pytest.mark.parametrize(("allowance", "count"), [(2, 15), (-1000, 300)])
def test_every_ended_episode_is_there_after_a_kill(path, allowance, count):
    with actor(path, allowance=allowance, within=0.05) as child:
        ended = [child.stdout.readline() for _ in range(count)]
        child.kill()
        ended += child.stdout.readlines()
    found = names(store := es.open(path))  # With no repair, and no buffer.
    with es.ReplayBuffer(path) as buffer:
        assert found == list(range(len(found))) == store.episodes["id"].tolist()
        assert len(found) - len(ended) in (0, 1) and buffer.num_valid == store.num_steps
        play(buffer, len(found), 3 + len(found) % 5)
    assert names(es.open(path)) == list(range(len(found) + 1)) and not es.verify(path)


def test_a_program_that_never_closes_its_buffer_has_committed_all_that_ended(path):
    with actor(path, episodes=40, within=0.1) as child:
        child.communicate()
    assert names(committed(path)) == list(range(40))


UNCLOSED = """
import multiprocessing
import sys
import episodestore as es
from episodestore.writing import committer
from tests.replay.model import SIGNATURE, play

def begin(name, length=4, **options):
    buffer = es.ReplayBuffer(f"{sys.argv[1]}/{name}", SIGNATURE, **options)
    for env in range(2):
        play(buffer, env, length, env=env, end=None)
    return buffer

committer.ALLOWANCE = -1000
kept = begin("kept")
begin("dropped")
outgrown = begin("outgrown", capacity=20)
begin("outgrown", 50, capacity=None).close()
if "fork" in multiprocessing.get_all_start_methods():
    child = multiprocessing.get_context("fork").Process(target=begin, args=["child"])
    child.start()
    child.join()
else:
    begin("child")
raise OSError("the simulator fell over")
"""


def test_open_episodes_are_stored_when_a_program_fails_without_closing(tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", UNCLOSED, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.stderr.endswith("the simulator fell over\n")
    for name in ("kept", "dropped", "child"):
        stored = [episode["action"].tolist() for episode in es.open(tmp_path / name)]
        assert stored == [[0, 1, 2, 3], [1000, 1001, 1002, 1003]]
    assert es.open(tmp_path / "outgrown").episodes["length"].tolist() == [50, 50, 4, 4]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_block_that_an_exception_leaves_keeps_its_open_episode_with_no_ending(path, error):
    with pytest.raises(error), es.ReplayBuffer(path, SIGNATURE) as buffer:
        play(buffer, 0, 5, end=None)
        raise error
    (episode,) = es.open(path)
    assert (len(episode), episode.terminated, episode.truncated) == (5, False, False)


def test_a_buffer_goes_on_from_the_open_episode_of_one_that_was_dropped(path):
    play(es.ReplayBuffer(path, SIGNATURE), 0, 5, end=None)
    assert es.ReplayBuffer(path).num_steps == 5


def test_a_store_that_took_the_place_of_a_buffers_own_gets_none_of_its_steps(path):
    old = es.ReplayBuffer(path, SIGNATURE)
    play(old, 0, 5, end=None)
    shutil.rmtree(path)
    es.ReplayBuffer(path, SIGNATURE).close()
    with pytest.raises(es.FormatError, match="moved, deleted or replaced"):
        old.end(truncated=True)
    del old
    assert es.ReplayBuffer(path).num_steps == 0


def test_another_process_samples_the_folder_while_it_is_written_and_evicted(path):
    with actor(path, capacity=400) as child:
        try:
            newest, rng = -1, np.random.default_rng(0)
            for _ in range(30):
                child.stdout.readline()
            while newest < 160:
                try:
                    samples = es.Transitions(store := es.open(path))
                    batch = samples[rng.integers(len(samples), size=64)]
                    newest = names(store)[-1]
                except es.StaleSnapshotError:
                    continue
                assert store.num_steps <= 400 and (batch["next/obs"] - batch["obs"] == [0, 1]).all()
        finally:
            child.kill()


@pytest.mark.usefixtures("grouped")
def test_a_crash_at_any_write_loses_no_ended_episode_and_repeats_none(path, tmp_path, monkeypatch):
    buffer, ended, copies = es.ReplayBuffer(path, SIGNATURE, capacity=10**5, commit_within=60), [], []

    def after(call):
        def copying(file, *arguments, **options):
            call(file, *arguments, **options)
            if "journal" in file or "commit.json" in file or "table" in file:
                copies.append((shutil.copytree(path, tmp_path / str(len(copies))), len(ended)))

        return copying

    with monkeypatch.context() as patch:
        for name in ("write", "replace", "unlink"):
            patch.setattr(files, name, after(getattr(files, name)))
        for name in range(2):
            ended.append(play(buffer, name, 3 + name))
        buffer.flush()
    assert len(copies) > 5
    for copy, count in copies:
        es.ReplayBuffer(copy).close()
        assert names(es.open(copy)) in (list(range(count)), list(range(count + 1))[:2])
        assert [name for name in os.listdir(copy / "_store/journal") if not name.endswith(".lock")] == []


@pytest.mark.usefixtures("grouped")
def test_a_torn_journal_gives_its_whole_episodes(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, commit_within=60) as buffer:
        for name in range(3):
            play(buffer, name, 3 + name)
        copy = shutil.copytree(path, tmp_path / "copy")
    journal = next(file for file in (copy / "_store/journal").iterdir() if file.suffix != ".lock")
    journal.write_bytes(journal.read_bytes()[:-9])
    recover(Folder(copy))
    assert names(es.open(copy)) == [0, 1]


@pytest.mark.parametrize("take_in", [es.repair, lambda path: es.ReplayBuffer(path).close()], ids=["repair", "buffer"])
def test_the_journal_of_a_killed_buffer_of_the_first_release_is_recovered(path, take_in):
    """The archive is a folder of version 1.0.0, copied while three episodes with a text field were in its journal."""
    shutil.unpack_archive(Path(__file__).with_name("killed-1.0.0.zip"), path)
    assert len(es.open(path)) == 0
    take_in(path)
    store = es.open(path)
    assert names(store) == [0, 1, 2] == store.episodes["id"].tolist() and not es.verify(path)
    assert store[0]["note"].tolist() == ["", "x", "xx"]


@pytest.mark.usefixtures("grouped")
def test_a_journal_from_before_a_change_of_fields_is_kept_and_named(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, commit_within=60) as buffer:
        play(buffer, 0, 3)
        buffer.flush()
        play(buffer, 1, 4)
        copy = shutil.copytree(path, tmp_path / "copy")
    with es.Writer(copy) as writer:
        journals = shutil.move(copy / "_store/journal", tmp_path)  # As if the buffer were killed after the change.
        writer.add_field("twice", es.Field((), "int64"), lambda episode: episode["action"] * 2)
        shutil.move(journals, copy / "_store")
        with pytest.raises(es.SignatureError, match=r"'twice' is missing.*undo that change"):
            es.ReplayBuffer(copy)
        writer.drop_field("twice")
    es.ReplayBuffer(copy).close()
    assert names(es.open(copy)) == [0, 1]


@pytest.mark.usefixtures("grouped")
def test_a_recovered_journal_keeps_to_the_capacity(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=80, commit_within=60) as buffer:
        for name in range(21):
            play(buffer, name, 3 + name % 5)
        copy = shutil.copytree(path, tmp_path / "copy")
    assert names(committed(copy)) != names(es.open(path))
    es.ReplayBuffer(copy, capacity=80).close()
    assert names(es.open(copy)) == names(es.open(path)) == list(range(5, 21))


@pytest.mark.usefixtures("grouped")
def test_this_process_always_reads_what_has_ended(path):
    with es.ReplayBuffer(path, SIGNATURE, commit_within=60) as buffer:
        for name in range(3):
            play(buffer, name, 3 + name)
            assert names(es.open(path)) == list(range(name + 1))


@pytest.mark.usefixtures("grouped")
def test_no_wait_means_a_commit_at_every_end(path, tmp_path):
    play(es.ReplayBuffer(path, SIGNATURE, commit_within=0), 0, 3)
    assert names(committed(shutil.copytree(path, tmp_path / "copy"))) == [0]


@pytest.mark.parametrize("failing", ["steps", "_store"], ids=["before the commit", "after it"])
def test_an_episode_that_the_disk_refused_can_be_ended_again(path, monkeypatch, failing):
    buffer, sync = es.ReplayBuffer(path, SIGNATURE), files.sync

    def refuse(file):
        if file.endswith(failing) or (failing == "steps" and "steps" in file):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(file)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(files, "sync", refuse)
        play(buffer, 0, 3)
    assert buffer.num_steps == 3 and buffer.end(truncated=True) == 0
    play(buffer, 1, 4)
    assert names(es.open(path)) == [0, 1] and buffer.num_valid == 7


@pytest.mark.parametrize("allowance", [2, -1000])
def test_other_writers_and_edits_are_taken_in_and_no_id_is_given_twice(path, monkeypatch, allowance):
    monkeypatch.setattr("episodestore.writing.committer.ALLOWANCE", allowance)
    one, other = es.ReplayBuffer(path, SIGNATURE, capacity=999, prioritized=True), es.ReplayBuffer(path)
    play(one, 0, 2, env=1, end=None)
    play(one, 1, 4)
    play(other, 2, 5)
    play(one, 3, 6)
    other.flush()
    one.flush()
    with es.Writer(path) as writer:
        writer.delete(next(episode.id for episode in es.open(path) if episode["obs"][0, 0] == 1))
        writer.compact()
    play(one, 0, 3, first=2, env=1)
    one.flush()
    play(one, 4, 7)
    store, batch = es.open(path), one.sample(500)
    assert sorted(names(store)) == [0, 2, 3, 4] == sorted({name for name, _ in drawn(batch)})
    assert (store.take("obs", batch["sample/episode_id"], batch["sample/step"]) == batch["obs"]).all()
    assert not es.verify(path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_copy_refuses_to_draw_rows_that_its_parent_will_overwrite(path):
    buffer = es.ReplayBuffer(path, SIGNATURE)
    play(buffer, 0, 3, end=None)
    if not (child := os.fork()):
        try:
            buffer.sample(1)
        except es.EpisodeStoreError:
            buffer.close()
            os._exit(7)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7 and len(es.open(path)) == 0


def test_a_buffer_goes_on_when_its_files_are_compacted_away(path):
    signature = SIGNATURE | {"note": es.Field((), "str")}
    with es.Writer(path, signature) as writer:
        writer.add_episode({"obs": np.ones((2, 2)), "action": [1, 2], "reward": [0, 0], "note": ["a", "b"]})
        buffer = es.ReplayBuffer(path, fields=["obs", "note"])
        writer.compact()
    assert buffer.sample(3)["note"].tolist() == ["a"] * 3


@pytest.mark.usefixtures("grouped")
def test_a_waiting_episode_is_committed_with_no_further_call(path, tmp_path):
    before = set(threading.enumerate())
    play(es.ReplayBuffer(path, SIGNATURE, commit_within=0.01), 0, 3)
    for thread in set(threading.enumerate()) - before:
        if isinstance(thread, threading.Timer):
            thread.join()
    assert names(committed(shutil.copytree(path, tmp_path / "copy"))) == [0]


def test_a_folder_whose_episodes_ended_out_of_order_can_be_edited_merged_and_reopened(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=14) as buffer:
        play(buffer, 0, 3)
        play(buffer, 1, 1, env=1, end=None)
        play(buffer, 2, 5)
        play(buffer, 5, 3)
        play(buffer, 1, 4, first=1, env=1)
    assert names(es.open(path)) == [1, 2, 5]
    es.merge([path], tmp_path / "merged")
    with es.Writer(path) as writer:
        writer.add_field("twice", es.Field((), "int64"), lambda episode: episode["action"] * 2)
        assert all((episode["twice"] == episode["action"] * 2).all() for episode in es.open(path))
        writer.compact()
    assert names(es.open(path)) == names(es.open(tmp_path / "merged")) == [1, 2, 5] and not es.verify(path)
    assert es.ReplayBuffer(path, capacity=14).num_valid == 12
