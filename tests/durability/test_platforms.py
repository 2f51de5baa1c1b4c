"""What macOS, Windows and plain file systems lack, taken away here."""

import errno
import os
import stat
import sys
import types

import pytest

import episodestore as es
from episodestore.io import files, locks, maps, windows
from episodestore.storage import paths
from tests.durability.stores import build, commit_of, contents, episode, flip_value

fcntl = pytest.importorskip("fcntl")


def refusing(code):
    def refuse(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return refuse


def life(path):
    """Take a store through appending, recording, edits, compaction and repair."""
    with es.Writer(build(path, (7, 7, 7))) as writer:
        with writer.episode() as recording:
            recording.add({"obs": [1, 2], "note": "recorded"})
        writer.update_field("note", lambda found: ["new"] * len(found))
        writer.drop_field("obs")
        writer.undo()
        writer.delete(0)
        writer.compact(keep_days=0)
        writer.add_episode(**episode(4))
    flip_value(path / commit_of(path)["arrays"]["steps/obs"][0] / "c.2.0", 4)
    assert es.repair(path).lost == [4] and es.verify(path) == []
    return contents(path)


def as_windows(patch):
    def locking(descriptor, mode, size):
        try:
            fcntl.flock(descriptor, mode)
        except BlockingIOError:
            raise PermissionError from None

    msvcrt = types.SimpleNamespace(locking=locking, LK_NBLCK=fcntl.LOCK_EX | fcntl.LOCK_NB, LK_UNLCK=fcntl.LOCK_UN)
    patch.setattr(files, "sys", types.SimpleNamespace(platform="win32"))
    patch.setattr(windows, "open_shared", lambda path, write=False: os.open(path, os.O_RDONLY))
    patch.setattr(locks, "sys", types.SimpleNamespace(platform="win32"))
    patch.setattr(locks, "msvcrt", msvcrt, raising=False)
    patch.setattr(locks, "_HELD", PermissionError)


def as_macos(patch, code=errno.ENOTSUP):
    patch.setattr(files, "sys", types.SimpleNamespace(platform="darwin"))
    patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    patch.setattr(fcntl, "fcntl", refusing(code))


def no_folder_sync(patch):
    patch.setattr(os, "fsync", lambda file: stat.S_ISDIR(os.fstat(file).st_mode) and refusing(errno.EINVAL)())


LACKS = {
    "no pwrite": lambda patch: patch.delattr(os, "pwrite"),
    "no libc maps": lambda patch: patch.setattr(maps, "_libc", None),
    "no hard links": lambda patch: patch.setattr(os, "link", refusing(errno.EPERM)),
    "no removing files in use": lambda patch: patch.setattr(paths, "_sweep_folder", refusing(errno.EACCES)),
    "no folder sync": no_folder_sync,
    "no full sync": as_macos,
    "windows locks, links and removals": as_windows,
}


@pytest.mark.parametrize("lack", LACKS)
def test_a_store_lives_the_same_life_without(path, monkeypatch, lack):
    expected = life(path.with_name("usual"))
    LACKS[lack](monkeypatch)
    assert life(path) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="plays macOS")
def test_a_failed_full_sync_is_not_hidden_by_the_plain_one(path, monkeypatch):
    writer = es.Writer(build(path))
    as_macos(monkeypatch, errno.EIO)
    with pytest.raises(es.EpisodeStoreError, match="Input/output"):
        writer.add_episode(**episode(2))
