"""Recording step by step: bounded memory, no waiting on the disk, and spools that come back."""

import contextlib
import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import episodestore as es
from episodestore.writing.crash_log import CrashLog
from tests.durability.disk import Disk, Fault
from tests.durability.stores import SIGNATURE, build, contents, flip, output

CAMERA = {"obs": es.Field((256, 256), "uint8", codec="zstd")}


def interrupted(writer, steps, **options):
    with contextlib.suppress(KeyboardInterrupt), writer.episode(**options) as recording:
        for step in range(steps):
            recording.add({"obs": [step, step], "note": "x" * 100})
        raise KeyboardInterrupt


def test_memory_does_not_grow_with_the_episode(path):
    frame = np.ones(1 << 18, np.uint8)
    with es.Writer(path) as writer:
        tracemalloc.start()
        with writer.episode() as recording:
            for _ in range(400):
                recording.add({"obs": frame})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 400 * frame.nbytes / 2.5 and len(es.open(path)[0]) == 400


def test_add_neither_syncs_nor_takes_the_stores_lock(path):
    writer, disk = es.Writer(build(path)), Disk(path.parent)
    recording = writer.episode()

    def add(found):
        with disk.mounted():
            recording.add({"obs": [1, 2], "note": "while another writer holds the lock"})
        return 0

    es.Writer(path).add_field("n", es.Field((), "int8", per_episode=True), add)
    assert len(recording) == 2 and "write" in disk.calls and "fsync" not in disk.calls
    recording.discard()


def test_encoding_is_off_the_callers_thread_and_a_slow_encoder_makes_add_wait_not_drop(path, monkeypatch):
    go, add, threads = threading.Event(), CrashLog.add, set()

    def slow_add(spool, *row):
        threads.add(threading.current_thread())
        go.wait()
        add(spool, *row)

    def record():
        for step in range(100):
            frame[:] = step
            recording.add({"obs": frame})

    monkeypatch.setattr(CrashLog, "add", slow_add)
    frame = np.zeros((256, 256), np.uint8)
    with es.Writer(path, CAMERA) as writer, writer.episode() as recording:
        (caller := threading.Thread(target=record)).start()
        while caller.is_alive() and len(recording) < 64:
            caller.join(0.01)
        caller.join(0.1)
        accepted = len(recording)
        go.set()
        caller.join()
    assert accepted == 64 and caller not in threads
    assert (es.open(path)[0]["obs"] == np.arange(100)[:, None, None]).all()


def test_a_failure_in_the_background_is_raised_and_leaves_no_hole(path):
    writer, disk = es.Writer(path, CAMERA), Disk(path.parent, Fault("EIO", 7))
    with disk.mounted(), pytest.raises(es.EpisodeStoreError, match="repair"), writer.episode() as recording:
        for step in range(20):
            recording.add({"obs": np.full((256, 256), step)})
    assert len(es.open(path)) == 0
    (found,) = es.repair(path).recordings  # The writer is still open.
    assert 0 < found.steps < 20 and es.open(path)[0]["obs"][:, 0, 0].tolist() == list(range(found.steps))


def test_ending_again_after_any_failure_stores_the_episode_once(path):
    writer = es.Writer(path, SIGNATURE)
    for number in range(30):
        recording = writer.episode()
        recording.add({"obs": [number, number], "note": ""})
        with Disk(path.parent, Fault("EIO", number)).mounted():
            try:
                recording.end()
            except es.EpisodeStoreError:
                recording.end()
    writer.close()
    assert es.repair(path).recordings == []
    assert [found["obs"][0, 0] for found in es.open(path)] == list(range(30))


@pytest.mark.parametrize("cut", [1, 60, 130])
def test_a_torn_spool_gives_its_whole_steps(path, cut):
    interrupted(es.Writer(path, SIGNATURE), 5)
    (spool,) = path.glob("_store/spool/*.steps")
    os.truncate(spool, spool.stat().st_size - cut)
    es.repair(path)
    assert contents(path)[0]["fields"]["obs"] == [[step, step] for step in range(4)]


def test_a_spool_with_damage_in_the_middle_is_kept_after_its_start_is_recovered(path):
    interrupted(es.Writer(path, SIGNATURE), 200)
    (spool,) = path.glob("_store/spool/*.steps")
    flip(spool, spool.stat().st_size // 2)
    (path / "_store/spool/stray.steps").write_text("not ours")
    damaged = spool.read_bytes()
    assert 90 < es.repair(path).recordings[0].steps < 100 and es.repair(path).recordings == []
    assert spool.with_name(spool.name + ".damaged").read_bytes() == damaged


def test_a_recording_that_no_longer_fits_is_recovered_into_a_store_of_its_own(path):
    writer = es.Writer(build(path))
    interrupted(writer, 3)
    writer.drop_field("note")
    assert es.repair(path, recover=False).recordings[0].id is None
    (found,) = es.repair(path).recordings
    assert len(es.open(path)) == 2 and es.open(found.store)[found.id]["note"].tolist() == ["x" * 100] * 3


def test_the_values_given_at_the_start_are_recovered_though_others_were_still_to_come(path):
    each = es.Field((), "int32", per_episode=True)
    writer = es.Writer(path, SIGNATURE | {"goal": each, "score": each})
    interrupted(writer, 3, values={"goal": 7})
    (found,) = es.repair(path).recordings
    back = es.open(found.store)[found.id]
    assert (len(back), back["goal"], "score" in back) == (3, 7, False)
    with pytest.raises(es.SignatureError, match=r"unknown field 'gaol'.*'goal'"):
        writer.episode(values={"gaol": 7}).add({"obs": [0, 0], "note": ""})


def test_a_thread_goes_on_recording_after_the_main_thread_has_ended(path):
    code = """
import threading
recording = es.Writer(path, {"obs": es.Field((256, 256), "uint8", codec="zstd")}).episode()
recording.add({"obs": np.full((256, 256), 0)})
def record():
    threading.main_thread().join()
    with recording:
        for step in range(1, 5):
            recording.add({"obs": np.full((256, 256), step)})
threading.Thread(target=record).start()
"""
    output(code, path)
    assert es.open(path)[0]["obs"][:, 0, 0].tolist() == list(range(5))


@pytest.mark.parametrize("owner, call", [(threading.Thread, "start"), (ThreadPoolExecutor, "submit")])
@pytest.mark.parametrize("steps", [1, 30])
def test_ctrl_c_while_a_step_is_handed_to_the_encoders_leaves_the_steps_in_order(path, monkeypatch, owner, call, steps):
    def then_ctrl_c(*arguments):
        monkeypatch.undo()
        getattr(owner, call)(*arguments)
        raise KeyboardInterrupt

    with es.Writer(path, CAMERA) as writer, writer.episode() as recording:
        monkeypatch.setattr(owner, call, then_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            recording.add({"obs": np.full((256, 256), 0)})
        for step in range(len(recording), steps):
            recording.add({"obs": np.full((256, 256), step)})
    assert es.open(path)[0]["obs"][:, 0, 0].tolist() == list(range(steps))


@pytest.mark.parametrize("field", [es.Field((), "int32"), es.Field((128, 128), "int32", codec="zstd")])
def test_an_episode_that_one_thread_ends_holds_every_step_that_others_have_added(path, field):
    recording, added, busy = es.Writer(path, {"obs": field}).episode(), [], threading.Event()

    def record(first):
        with pytest.raises(es.EpisodeStoreError, match="has ended"):
            for number in range(first, first + 10**6):
                recording.add({"obs": np.full(field.shape, number)})
                added.append(number)
                if len(added) > 100:
                    busy.set()
                time.sleep(0.0001)

    with ThreadPoolExecutor(2) as pool:
        recorders = pool.map(record, (0, 10**6))
        busy.wait(60)
        try:
            recording.end()
        finally:
            recording._abandon()
        list(recorders)
    stored = es.open(path)[0]["obs"]
    assert sorted(stored.reshape(len(stored), -1)[:, 0]) == sorted(added)
    assert not list(path.glob("_store/spool/*.steps"))
