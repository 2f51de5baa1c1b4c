"""Edits beside a reader that has the files mapped. Windows is strict about those."""

import os
import shutil
from pathlib import Path

import pytest

import episodestore as es
from tests.durability.stores import WINDOWS, build, check_with_zarr, contents, episode, flip_value


def compact(writer):
    writer.delete(0)
    writer.compact(keep_days=0)


def drop_and_undo(writer):
    writer.drop_field("note")
    writer.undo()


EDITS = {
    "update": lambda writer: writer.update_field("obs", lambda found: 2 * found.with_final("obs")),
    "rename": lambda writer: writer.rename_field("note", "text"),
    "drop and undo": drop_and_undo,
    "compact": compact,
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_reader_keeps_its_data_and_zarr_sees_the_edit_and_appending_goes_on(path, edit):
    reader = es.open(build(path, (7, 7, 5)))
    before = contents(reader)
    with es.Writer(path) as writer:
        EDITS[edit](writer)
        check_with_zarr(path)
        later_reader = es.open(path)
        after = contents(later_reader)
        writer.add_episode(**episode(9, signature=writer.signature))
    assert contents(reader) == before and contents(path)[:-1] == after and es.verify(path) == []
    del reader, later_reader
    es.Writer(path).compact(keep_days=0)
    assert not list(path.glob("_store/*.discarded"))


def test_appending_after_a_repair_leaves_the_saved_files_alone(path):
    flip_value(build(path, (7, 7, 5)) / "steps/obs/c.0.0", 0)
    saved = es.repair(path).saved
    files = {file: file.read_bytes() for file in Path(saved).rglob("c.*")}
    es.Writer(path).add_episode(**episode(9))
    assert len(contents(path)) == 3 and files == {file: file.read_bytes() for file in files}


@pytest.mark.skipif(not WINDOWS, reason="elsewhere the writer takes a copy of its own")
def test_windows_says_why_it_cannot_append_to_a_linked_copy(path):
    twin = shutil.copytree(build(path), path.with_name("twin"), copy_function=os.link)
    before = contents(path)
    with pytest.raises(es.EpisodeStoreError, match=r"has a hard link elsewhere.*Copy the store's folder"):
        es.Writer(twin).add_episode(**episode(9))
    assert contents(path) == contents(twin) == before
    copy = shutil.copytree(twin, path.with_name("copy"))
    assert es.Writer(copy).add_episode(**episode(9)) == 2
