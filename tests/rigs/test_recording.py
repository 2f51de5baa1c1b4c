"""Pushing readings, clocks, and ending without a wait."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import episodestore as es
from episodestore.io.folder import Folder
from episodestore.storage.locking import lock
from tests.rigs import rig
from tests.rigs.rig import MS, read

SIGNATURE = {"action": es.Field((), "int32"), "obs/force": es.Field((), "int32", stream=True)}


@pytest.mark.parametrize("burst", [True, False])
def test_case_67(path, burst):
    with es.Writer(path, SIGNATURE) as writer, writer.episode() as episode:
        for now in range(0, 2000, 2):
            if burst and now == 1500:
                for late in range(1000, 1500, 2):
                    episode.push("obs/force", late, time_ns=late * MS)
            if not 1000 <= now < 1500:
                episode.push("obs/force", now, time_ns=now * MS)
            if now % 50 == 0:
                episode.add({"action": 0}, time_ns=now * MS)
    episode = es.open(path)[0]
    assert len(episode.readings("obs/force")[0]) == (1000 if burst else 750)
    assert np.flatnonzero(~episode["mask/obs/force"]).tolist() == ([] if burst else list(range(21, 30)))
    assert burst or (episode["obs/force"][20:30] == 998).all()


@pytest.mark.parametrize("codec", ["raw", "zstd", "png", "jpeg", "video"])
def test_late_readings_are_put_in_order_in_any_codec(path, codec):
    camera = es.Field((160, 160, 3), "uint8", codec=codec, stream=True)
    with es.Writer(path, {"action": es.Field((), "int8"), "obs/side": camera}) as writer, writer.episode() as episode:
        episode.add({"action": 0}, time=0)
        for number in [0, 1, 2, 5, 3, 4, 9, 8, 7, 6, 10]:
            episode.push("obs/side", np.full(camera.shape, 20 + 20 * number, np.uint8), time=number)
    times, frames = es.open(path)[0].readings("obs/side")
    assert times.tolist() == [number * 10**9 for number in range(11)]
    assert np.allclose(frames.mean(axis=(1, 2, 3)), 20 + 20 * np.arange(11), atol=3)


def test_threads_push_until_the_end_and_every_reading_that_was_taken_is_stored(path):
    taken = [[], [], []]

    def sensor(number):
        for count in range(10**9):
            try:
                episode.push("obs/force", 3 * count + number)
            except ValueError:
                return
            taken[number].append(3 * count + number)

    before = time.time_ns()
    with es.Writer(path, SIGNATURE) as writer, writer.episode() as episode:
        sensors = [threading.Thread(target=sensor, args=[number]) for number in range(3)]
        for thread in sensors:
            thread.start()
        while min(map(len, taken)) < 200:
            episode.add({"action": 0})
    for thread in sensors:
        thread.join()
    stored = es.open(path)[0]
    times, values = stored.readings("obs/force")
    assert [values[values % 3 == number].tolist() for number in range(3)] == taken
    assert (np.diff(times) >= 0).all() and before <= stored.times_ns[0] <= stored.times_ns[-1] <= time.time_ns() + MS


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda episode: episode.add({"action": 9}, time=99.9), "before the last step's"),
        (lambda episode: episode.add({"action": 9}), "another clock"),
        (lambda episode: episode.push("obs/force", 9, time=time.time()), "another clock"),
        (lambda episode: episode.push("obs/force", 9, time=time.time_ns()), "time_ns"),
        (lambda episode: episode.push("obs/force", 9, time_ns=100.5), "integers"),
        (lambda episode: episode.push("obs/force", 9, time=float("nan")), "finite"),
        (lambda episode: episode.push("obs/force", 9, time=100, time_ns=1), "not both"),
        (lambda episode: episode.push("obs/force", [9, 9], time=100), r"must be int32\[\]"),
        (lambda episode: episode.push("action", 9, time=100), "no stream 'action'"),
        (lambda episode: episode.add({"action": 9, "obs/force": 9}, time=100), "give its readings to push"),
        (lambda episode: episode.add({"action": None}, time=100), "optional=True"),
        (lambda episode: episode.end(final={"obs/force": 1}, wait=False), "a stream"),
    ],
)
def test_a_wrong_call_is_refused_and_the_take_goes_on(path, call, message):
    with es.Writer(path, SIGNATURE) as writer, writer.episode() as episode:
        episode.add({"action": 1}, time=100)
        with pytest.raises(es.EpisodeStoreError, match=message):
            call(episode)
        episode.push("obs/force", 5, time=100.05)
        episode.add({"action": 2}, time=100.1)
    stored = es.open(path)[0]
    assert stored["action"].tolist() == [1, 2] and stored.readings("obs/force")[1].tolist() == [5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"streams": {"obs/force": ([0], [1])}}, "give times="),
        ({"times": [1, 0]}, "before the last step's"),
        ({"times": [0]}, "one for each"),
        ({"times": np.array([1.7e9, 1.7e9], np.float32)}, "too coarse"),
        ({"times": [0, 1], "streams": {"obs/force": ([1.7e9], [1])}}, "another clock"),
        ({"times": [0, 1], "streams": {"obs/force": ([0, 1], [1])}}, "give one each"),
        ({"times": [0, 1], "streams": {"obs/forse": ([0], [1])}}, "unknown field"),
    ],
)
def test_wrong_times_of_a_whole_episode_are_refused(path, arguments, message):
    with es.Writer(path, SIGNATURE) as writer, pytest.raises(es.SignatureError, match=message):
        writer.add_episode({"action": [1, 2]}, **arguments)
    assert not len(es.open(path))


def test_without_streams_an_episode_has_times_at_all_steps_or_none(path):
    with es.Writer(path) as writer:
        for first, second in ((None, 1.0), (1.0, None)):
            with writer.episode() as episode:
                episode.add({"action": 1}, time=first)
                with pytest.raises(es.SignatureError, match="with every step"):
                    episode.add({"action": 1}, time=second)
    untimed, timed = es.open(path)
    assert untimed.times_ns is None and timed.times_ns.tolist() == [10**9]


def test_readings_without_a_step_are_not_dropped_in_silence(path):
    with (
        pytest.warns(UserWarning, match="1 reading"),
        es.Writer(path, SIGNATURE) as writer,
        writer.episode() as episode,
    ):
        episode.push("obs/force", 1)
    assert not len(es.open(path)) and not list(path.glob("_store/spool/*"))


def test_an_end_without_a_wait_needs_no_lock_and_neither_does_the_next_take(path):
    with es.Writer(path, SIGNATURE) as writer:
        writer.add_episode({"action": [0]}, key="stored")
        with lock(Folder(path)):
            for key in (None, "b"):
                with writer.episode(key=key) as episode:
                    episode.add({"action": 1})
                    assert episode.end(wait=False, terminated=True) is None
                    assert "stored" in writer and "c" not in writer and ("b" in writer) == (key == "b")
                assert episode.id is None
        assert [stored.key for stored in es.open(path)] == ["stored", None, "b"] and episode.id == 2
    assert not list(path.glob("_store/spool/*"))


def test_a_commit_that_fails_later_is_reported_and_its_steps_are_kept(path):
    with es.Writer(path, SIGNATURE) as writer, pytest.warns(UserWarning, match="was not stored"):
        episode = writer.episode()
        episode.add({"action": 1})
        es.Writer(path).rename_field("action", "move")
        episode.end(wait=False)
        with pytest.raises(es.SignatureError):
            writer.close()
    (recovered,) = es.repair(path).recordings
    assert es.open(recovered.store)[0]["action"].tolist() == [1]


KILLED = """
import os, sys, numpy as np, episodestore as es
from episodestore.io.folder import Folder
from episodestore.storage.locking import lock
from episodestore.writing.recording import Recording
from tests.rigs import rig

writer = es.Writer(sys.argv[1], rig.SIGNATURE)
given = rig.take(writer.signature, np.random.default_rng(int(sys.argv[2])))
if sys.argv[3] == "open":
    Recording.end = lambda *_, **__: os._exit(0)
if sys.argv[3] == "unclosed":
    rig.record(writer, given, wait=False, terminated=True, task="wipe")
else:
    with lock(Folder(sys.argv[1])):
        rig.record(writer, given, wait=False, terminated=True, task="wipe")
        os._exit(0)
"""


@pytest.mark.parametrize(
    ("seed", "how", "mend"),
    [(3, "open", es.repair), (4, "ended", es.repair), (5, "ended", es.Writer), (6, "unclosed", es.open)],
)
def test_a_take_survives_the_end_of_its_process(path, seed, how, mend):
    subprocess.run([sys.executable, "-c", KILLED, path, str(seed), how], check=True)
    mend(path)
    given = rig.take(es.open(path).signature, np.random.default_rng(seed))
    if how == "open":
        given |= {"final": None, "values": {}}
    es.Writer(path).add_episode(**given)
    recovered, expected = read(es.open(path)).values()
    episode = es.open(path)[0]
    assert recovered == expected and not es.repair(path).recordings
    assert (episode.terminated, episode.task, episode.attrs) == (
        (False, "", {"recovered": True}) if how == "open" else (True, "wipe", {})
    )


def test_frames_that_wait_for_the_encoders_at_the_end_are_encoded_later(path):
    camera = {"shape": (240, 320, 3), "dtype": "uint8", "codec": "video"}
    signature = {"obs/top": es.Field(**camera, optional=True), "obs/side": es.Field(**camera, stream=True)}
    levels = [0 if step % 7 == 3 else 20 + 4 * step for step in range(50)]
    with es.Writer(path, signature) as writer, writer.episode() as episode:
        for step, level in enumerate(levels):
            episode.add({"obs/top": np.full((240, 320, 3), level, np.uint8) if level else None}, time=step)
            episode.push("obs/side", np.full((240, 320, 3), level, np.uint8), time=step)
        episode.end(wait=False)
    for name in signature:
        assert np.allclose(es.open(path)[0][name].mean(axis=(1, 2, 3)), levels, atol=3)


def test_a_torn_reading_costs_only_itself(path):
    with pytest.raises(KeyboardInterrupt), es.Writer(path, SIGNATURE) as writer, writer.episode() as episode:
        episode.add({"action": 1}, time=0)
        for number in range(3000):
            episode.push("obs/force", number, time=number / 1000)
        raise KeyboardInterrupt
    (log,) = path.glob("_store/spool/*.readings")
    log.write_bytes(log.read_bytes()[:-3])
    es.repair(path)
    assert es.open(path)[0].readings("obs/force")[1].tolist() == list(range(2999))
    assert not list(path.glob("_store/spool/*"))


def test_a_replay_buffer_refuses_fields_that_may_be_missing_and_takes_a_store_with_times(path):
    with pytest.raises(es.SignatureError, match="may be missing"):
        es.ReplayBuffer(path, SIGNATURE)
    es.Writer(path).add_episode({"obs": [1, 2], "action": [1, 1], "reward": [0.0, 1.0]}, times=[0, 1], terminated=True)
    with es.ReplayBuffer(path, capacity=4) as buffer:
        for _ in range(5):
            buffer.add({"obs": 3, "action": 1, "reward": 1.0})
            buffer.end(terminated=True)
        assert len(buffer.sample(8)["obs"]) == 8
    assert es.verify(path) == []
