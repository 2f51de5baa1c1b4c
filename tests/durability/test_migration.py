"""Stores and processes of the first release, beside this one."""

import shutil
import sys

import pytest

import episodestore as es
from tests.durability import release, stores
from tests.durability.stores import commit_of, contents, episode, payload_files, tree

OBS = [[[1, 2], [3, 4], [5, 6]], [[101, 102], [103, 104], [105, 106]], [[203, 204], [205, 206]]]
BUFFER = """
import episodestore.replay.journal
episodestore.replay.journal.ALLOWANCE = {allowance}
buffer = es.ReplayBuffer(path, {{"obs": es.Field((), "int32"), "action": es.Field((), "int8"),
    "reward": es.Field((), "float32")}}, commit_within=600)
def add(obs):
    buffer.add({{"obs": obs, "action": 0, "reward": 0.0}})
add(1)
buffer.end(final={{"obs": 2}})
add(3)
print(flush=True)
sys.stdin.readline()
"""


@pytest.fixture
def old(path):
    return shutil.copytree(release.format_1_store(), path)


def test_a_format_1_store_is_read_checked_and_opened_by_a_writer_untouched(old):
    before = tree(old)
    assert [found["obs"].tolist() for found in es.open(old)] == OBS and es.verify(old) == []
    [version] = es.history(old)
    assert contents(es.open(old, version=version.version)) == contents(old)
    assert "key 1" in es.Writer(old, stores.SIGNATURE)
    assert tree(old) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it needs permission bits")
def test_a_format_1_store_is_read_on_a_read_only_disk(old):
    code = """
def read():
    return [found["obs"].tolist() for found in es.open(path)], es.verify(path), len(es.history(path))
read()  # Python's own files may be closed to the other user.
if os.getuid() == 0:
    os.setuid(65534)
print(read(), os.access(path, os.W_OK))
"""
    for file in (old.parent, old, *old.rglob("*")):
        file.chmod(0o555)
    assert stores.output(code, old) == f"{(OBS, [], 1)} False\n"


@pytest.mark.parametrize("edit", [lambda writer: writer.delete([0, 1, 2]), lambda writer: writer.drop_field("obs")])
def test_the_first_write_migrates_with_no_copy_of_steps_and_says_so_and_can_be_undone(old, edit):
    before = contents(old)
    steps = payload_files(old)
    writer = es.Writer(old)
    with pytest.warns(UserWarning, match="Migrated .* from format 1 to format 2"):
        edit(writer)
    assert commit_of(old)["format"] == 2 and payload_files(old) == steps
    writer.compact()
    writer.undo()
    assert contents(old) == before
    assert writer.add_episode(**episode(7)) == 3 and es.verify(old) == []
    stores.check_with_zarr(old)


def test_the_first_release_refuses_format_2_clearly_and_changes_nothing(path):
    code = """
for use in (es.open, es.Writer, es.verify, es.repair):
    try:
        print(use(path))
    except es.FormatError as error:
        print(error)
"""
    before = tree(stores.build(path))
    lines = release.output(code, path).splitlines()
    assert len(lines) == 4 and all("needs format 2" in line and "upgrade" in line for line in lines)
    assert tree(path) == before


def test_migration_is_refused_while_the_first_release_records(old):
    code = """
with es.Writer(path) as writer, writer.episode() as recording:
    recording.add({"obs": [7, 8], "note": "a"})
    print(flush=True)
    sys.stdin.readline()
"""
    writer = es.Writer(old)
    with release.python(code, old) as process:
        process.stdout.readline()
        before = tree(old)
        for write in (lambda: writer.drop_field("note"), lambda: writer.tag("a"), writer.compact, writer.episode):
            with pytest.raises(ValueError, match=r"open in a recording of episodestore 1\.0\.0.*nothing was changed"):
                write()
        assert tree(old) == before
    with pytest.warns(UserWarning, match="Migrated"):
        writer.delete(0)
    assert process.returncode == 0 and es.open(old)[-1]["obs"].tolist() == [[7, 8]]


def test_migration_is_refused_while_a_buffer_of_the_first_release_has_a_journal(path):
    with release.python(BUFFER.format(allowance=-1) + "buffer.close()", path) as process:
        process.stdout.readline()
        with pytest.raises(ValueError, match=r"open in a replay buffer of episodestore 1\.0\.0"):
            es.Writer(path).tag("paper")
    assert process.returncode == 0 and [found["obs"].tolist() for found in es.open(path)] == [[1], [3]]


def test_a_buffer_of_the_first_release_with_no_journal_loses_only_its_open_episodes_and_is_told(path):
    """It holds no lock and no file that a reader would not, so nothing on disk tells of it."""
    code = """
try:
    buffer.end(final={"obs": 4})
except es.FormatError as error:
    print(error)
"""
    with release.python(BUFFER.format(allowance=60) + code, path) as process:
        process.stdout.readline()
        with pytest.warns(UserWarning, match="Migrated"):
            es.Writer(path).tag("paper")
        assert "needs format 2" in process.communicate("\n", timeout=300)[0]
    assert [found["obs"].tolist() for found in es.open(path)] == [[1]] and es.verify(path) == []
