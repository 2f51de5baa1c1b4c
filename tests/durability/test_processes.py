"""Real processes, real kills and real disks."""

import contextlib
import errno
import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import episodestore as es
from episodestore.io.folder import Folder
from episodestore.upkeep.episodes import EpisodeScan
from tests.durability import stores
from tests.durability.disk import Disk, Fault, restore
from tests.durability.stores import WINDOWS, build, contents, episode, output, python

forks = pytest.mark.skipif(WINDOWS, reason="it uses fork")

KILLS = """
import itertools, shutil, signal
from tests.durability.disk import Disk
for number in itertools.count():
    shutil.copytree(path, f"{path}.{number}/store")
    if not (child := os.fork()):
        writer = es.Writer(f"{path}.{number}/store")
        disk = Disk(f"{path}.{number}", lambda _: len(disk.calls) > number and os.kill(os.getpid(), signal.SIGKILL))
        with disk.mounted():
            writer.add_episode(**stores.episode(2, 9))
        os._exit(0)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        print(number)
        break
"""


@forks
def test_sigkill_at_each_write_of_a_third_episode_leaves_two_or_three(path):
    whole, counts = contents(build(path.with_name("whole"), (3, 4, 9))), []
    for number in range(int(output(KILLS, build(path, (3, 4)))) + 1):
        killed = f"{path}.{number}/store"
        counts.append(len(contents(killed)))
        es.Writer(killed).add_episode(**episode(2, 9))
        assert contents(killed) == whole and es.verify(killed) == []
    assert len(counts) > 30 and counts == sorted(counts) and set(counts) == {2, 3}


@forks
def test_an_ingestion_that_died_can_be_run_again_and_its_recording_recovered(path):
    code = """
writer = es.Writer(path, stores.SIGNATURE)
writer.extend(map(stores.episode, range(2)))
recording = writer.episode(task="cut off", key="key 2")
for step in range(5):
    recording.add({"obs": [step, step], "note": "x"})
if not os.fork():  # A worker that outlives its parent must not keep the parent's claim on the spool.
    print(flush=True)
sys.stdin.read()
"""
    with python(code, path) as process:
        process.stdout.readline()
        assert es.repair(path).recordings == []  # Its writer is alive.
        process.kill()
        process.wait()
        assert len(es.open(path)) == 2
        assert [(found.steps, found.id) for found in es.repair(path, dry_run=True).recordings] == [(5, None)]
        assert es.Writer(path).extend(map(episode, range(3))) == [None, None, 2]
        assert [found.id for found in es.repair(path).recordings] == [3]
    back = contents(path)[3]
    assert (back["ending"], back["final"], back["task"], back["attrs"]["recovered"]) == ("none", {}, "cut off", True)
    assert back["fields"]["obs"] == [[step, step] for step in range(5)]
    assert es.repair(path).recordings == [] and os.listdir(path / "_store/spool") == []


def test_four_processes_create_and_append_while_a_fifth_reads_verifies_and_compacts(path):
    code = """
writer, first = es.Writer(path, stores.SIGNATURE, shard_steps=512), int(sys.argv[2])
for number in range(first, first + 25):
    writer.add_episode(**stores.episode(number, 1 + number % 5))
"""

    def numbers(store):
        for found in store:
            number = found.attrs["number"]
            assert found["obs"][:, 0].tolist() == [100 * number + 1 + step for step in range(1 + number % 5)]
            yield number

    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(python(code, path, first)) for first in range(0, 100, 25)]
        compacted = False
        while running := [process for process in processes if process.poll() is None]:
            with contextlib.suppress(es.FormatError):  # Until the store is made.
                if len(list(numbers(es.open(path)))) > 10 and not compacted:
                    compacted = es.Writer(path).compact(keep_days=0).versions_forgotten > 0
                assert es.verify(path) == []
            with contextlib.suppress(subprocess.TimeoutExpired):
                running[0].wait(0.05)
    assert [process.returncode for process in processes] == [0] * 4
    assert sorted(numbers(es.open(path))) == [found.id for found in es.open(path)] == list(range(100))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's maps")
def test_files_are_unmapped_by_no_python_code_in_which_ctrl_c_would_be_ignored(path):
    def is_mapped():
        with open("/proc/self/maps") as maps:
            return str(path) in maps.read()

    view, events = Folder(build(path)).open("steps/obs/c.0.0").view(0, 8), []
    gc.collect()
    assert is_mapped()
    sys.setprofile(lambda frame, event, _: events.append(event))
    del view
    sys.setprofile(None)
    assert "call" not in events and not is_mapped()


def test_verify_does_not_take_a_compaction_for_damage(path, monkeypatch):
    writer, scan_episodes = es.Writer(build(path, (7, 7, 7))), EpisodeScan.__init__
    writer.delete(0)

    def compact_first(*arguments):
        monkeypatch.undo()
        assert writer.compact(keep_days=0).freed_bytes
        scan_episodes(*arguments)

    monkeypatch.setattr(EpisodeScan, "__init__", compact_first)
    assert es.verify(path) == []


@forks
def test_a_child_forked_while_a_recorder_loads_its_codec_can_use_that_codec(path):
    code = """
import numpy as np, signal, time
frame = np.zeros((240, 320, 3), "uint8")
with es.Writer(path, {"obs": es.Field(frame.shape, "uint8", codec="video")}) as writer, writer.episode() as recording:
    recording.add({"obs": frame})
    while "av" not in sys.modules:
        time.sleep(0.0001)
    if not os.fork():
        signal.alarm(60)
        es.Writer(path).add_episode({"obs": [frame, frame]})
        os._exit(0)
    assert os.wait()[1] == 0
"""
    pytest.importorskip("av")
    with python(code, path) as process:
        assert process.wait(300) == 0
    assert [len(one) for one in es.open(path)] == [2, 1]


@forks
def test_a_child_forked_under_the_lock_neither_keeps_it_nor_touches_the_parents_episode(path):
    code = """
writer, children = es.Writer(path), []
def fork(found):
    if not children:
        children.append(os.fork())
        if not children[0]:
            es.Writer(path).add_episode(**stores.episode(5, 1, stores.SIGNATURE | {"n": es.Field((), "int8")}))
            os._exit(0)
    return [0] * len(found)
writer.add_field("n", es.Field((), "int8"), fork)
assert os.wait()[1] == 0
with writer, writer.episode() as recording:
    recording.add({"obs": [1, 2], "note": "parent", "n": 0})
    if not os.fork():
        recording.add({"obs": [3, 4], "note": "child", "n": 0})
    assert os.wait()[1] != 0
"""
    with python(code, build(path), stderr=subprocess.PIPE) as process:
        assert "belongs to the process that opened it" in process.communicate(timeout=300)[1]
    assert process.returncode == 0
    assert [found["fields"]["note"] for found in contents(path)[2:]] == [["é501"], ["parent"]]


def test_a_key_is_skipped_only_once_its_episode_is_durable(path):
    writer, disk = es.Writer(build(path)), Disk(path.parent)

    def die_after_the_rename(call):
        if "rename" in disk.calls[:-1]:
            Fault("Ctrl-C", 0)(call)

    with disk.mounted():
        disk.before = die_after_the_rename
        with pytest.raises(KeyboardInterrupt):
            writer.add_episode(**episode(2))
        disk.before = lambda call: None
        assert writer.add_episode(**episode(2)) is None
    restore(disk.image(power_cut=True), path.parent / "cut")
    assert len(es.open(path.parent / "cut" / path.name)) == 3


@pytest.mark.skipif(WINDOWS, reason="it uses POSIX users and modes")
def test_a_read_only_folder_is_read_and_checked_and_a_writer_is_told_why_not(path):
    code = """
from episodestore import verify, repair, Writer
stores.contents(path), verify(path)  # Python's own files may be closed to the other user.
if os.getuid() == 0:
    os.setuid(65534)
print(len(stores.contents(path)), verify(path), len(repair(path, dry_run=True).recordings))
try:
    Writer(path)
except es.EpisodeStoreError as error:
    print(error)
"""
    with contextlib.suppress(KeyboardInterrupt), es.Writer(build(path)) as writer, writer.episode() as recording:
        recording.add({"obs": [1, 2], "note": ""})
        raise KeyboardInterrupt
    (path / "_store/spool/left.lock").touch()
    for file in (path.parent, path, *path.rglob("*")):
        file.chmod(0o555)
    read, refusal = output(code, path).splitlines()
    assert read == "2 [] 1" and "Permission denied" in refusal and str(path) in refusal


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path]
    if sys.platform != "linux" or os.getuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_a_clear_error_that_gives_the_space_back(small_disk):
    path, rows = small_disk / "store", np.arange(1, 400_001).reshape(-1, 100)
    writer = es.Writer(path)
    writer.delete(writer.add_episode({"obs": rows[:1]}))
    writer.add_episode({"obs": rows[:1200]})
    for too_much in (lambda: writer.add_episode({"obs": rows}), lambda: writer.compact(keep_days=0)):
        with pytest.raises(es.EpisodeStoreError, match=r"No space.*intact") as caught:
            too_much()
        assert caught.value.errno == errno.ENOSPC
        writer.add_episode({"obs": rows[:10]})
    with pytest.raises(es.EpisodeStoreError, match=r"No space.*repair"), writer.episode() as recording:
        for row in rows:
            recording.add({"obs": row})
    with pytest.raises(es.EpisodeStoreError, match="No space"):
        es.repair(path)
    subprocess.run(["mount", "-o", "remount,size=8m", small_disk], check=True)
    es.repair(path)
    assert [len(found) for found in es.open(path)] == [1200, 10, 10, len(recording)] and es.verify(path) == []
    assert all(np.array_equal(found["obs"], rows[: len(found)]) for found in es.open(path))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_thousand_episodes_need_few_files_few_descriptors_and_flat_memory(path):
    code = """
import resource
from tools.bench.harness import memory_mb
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
es.Writer(path).extend({"steps": {"obs": np.full((3, 64), n)}, "key": str(n)} for n in range(10_000))
sampler = es.Sampler(es.Windows(es.open(path), {"obs": 0}), batch_size=256)
for epoch in range(2):
    print(sum((batch["obs"][:, 0] == batch["sample/episode_id"]).sum() for batch in sampler), memory_mb())
"""
    first, second = (list(map(float, line.split())) for line in output(code, path).splitlines())
    assert first[0] == second[0] == 30_000 and second[1] - first[1] < 10
    assert len(stores.tree(path)) < 200


def test_a_writer_killed_at_a_random_moment_has_lost_nothing_that_it_reported(path):
    code = """
writer = es.Writer(path, stores.SIGNATURE, shard_steps=8)
for number in range(10_000):
    print(writer.add_episode(**stores.episode(number)), flush=True)
    if number % 4 == 3:
        writer.compact(keep_days=0)
"""
    with python(code, path) as process:
        reported = [process.stdout.readline() for _ in range(8)]
        process.kill()
        reported += process.stdout.readlines()
    found = contents(path)
    assert len(found) - len(reported) in (0, 1) and es.verify(path) == []
    assert found == contents(build(path.with_name("again"), [3] * len(found)))


def test_a_killed_recorders_steps_are_recovered_only_once_it_is_dead(path):
    code = """
recording = es.Writer(path, stores.SIGNATURE).episode()
for step in range(5):
    recording.add({"obs": [step, step], "note": "x"})
print(flush=True)
sys.stdin.read()
"""
    with python(code, path) as process:
        process.stdout.readline()
        assert es.repair(path).recordings == []
        process.kill()
    assert [found.steps for found in es.repair(path).recordings] == [5]
    assert contents(path)[0]["fields"]["obs"] == [[step, step] for step in range(5)]
