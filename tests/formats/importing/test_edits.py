"""An import is one edit, and a second run knows its episodes after any other."""

import json
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import episodestore as es
from episodestore.formats import SOURCES
from episodestore.formats.importing import destination, discovery
from episodestore.formats.source import Source, SourceEpisode, Unit, fingerprint
from episodestore.storage.labels import SEGMENTS_KEY
from tests.formats.array_sets import contents, imported, notes, robomimic

EDITS = {
    "update": lambda writer: writer.update_field("action", lambda episode: episode["action"] + 1),
    "label": lambda writer: writer.annotate(0, "subtask", 0, 2, "reach"),
    "override": lambda writer: writer.annotate(0, "note", 0, 2, "slipped"),
    "split": lambda writer: writer.split_episode(0, [1]),
    "trim": lambda writer: writer.trim(0, 0, 2),
}


@pytest.fixture
def source(tmp_path):
    path = robomimic(tmp_path / "in/lift.hdf5", lengths=(3, 4, 2, 3, 2))
    with h5py.File(path, "r+") as file:
        for demo in file["data"].values():
            demo["note"] = ["fine"] * len(demo["actions"])
    return path


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Return a function that writes a file of three steps, whose reader gives whatever else it holds."""

    class Toy(Source):
        @classmethod
        def detect(cls, path):
            return path.suffix == ".toy"

        def units(self):
            return [Unit(self.path.name, fingerprint(self.path))]

        def read(self, unit):
            given = json.loads(self.path.read_text())
            self.attrs = given.pop("about", {})
            return [SourceEpisode({"action": np.zeros(3)}, **given)]

    monkeypatch.setitem(SOURCES, "toy", "toy")
    monkeypatch.setattr(discovery, "load", lambda entry, load=discovery.load: Toy if entry == "toy" else load(entry))

    def write(**given):
        (tmp_path / "one.toy").write_text(json.dumps(given))
        return tmp_path / "one.toy"

    return write


def record(path):
    store = es.open(path)
    with es.Writer(path) as writer:
        return writer.add_episode({name: store[0][name] for name in store.signature}, task="recorded")


def undo(path):
    with es.Writer(path) as writer:
        writer.undo()
    return es.open(path)


@pytest.mark.parametrize("workers", [None, 2])
def test_one_undo_takes_back_an_import_into_a_new_store(source, path, monkeypatch, workers):
    monkeypatch.setattr(destination, "_HELD_BYTES", 0)
    first, _ = imported(source, path, workers=workers)
    assert sum(entry.summary.startswith("import") for entry in es.history(path)) > 3
    assert first.attrs["fps"] == 20
    empty = undo(path)
    assert (len(empty), empty.attrs) == (0, {})
    again, _ = imported(source, path)
    assert (contents(again), again.attrs) == (contents(first), first.attrs)
    assert undo(path).attrs == {}


@pytest.mark.parametrize("workers", [None, 2])
def test_one_undo_keeps_what_was_there_and_what_was_recorded_meanwhile(source, tmp_path, path, monkeypatch, workers):
    monkeypatch.setattr(destination, "_HELD_BYTES", 0)
    earlier = shutil.copy(source, tmp_path / "earlier.hdf5")
    with h5py.File(earlier, "r+") as file:
        for demo in file["data"].values():
            for name in ("obs/state", "next_obs/state"):
                demo[name][:] += 1
    before, _ = imported(earlier, path)
    recorded = []
    es.import_dataset(source, path, workers=workers, progress=lambda done, total: recorded.append(record(path)))
    after = undo(path)
    assert after.episodes["id"].tolist() == [*range(5), *recorded]
    assert (contents(after[:5]), after.attrs) == (contents(before), before.attrs)
    assert es.import_dataset(source, path).episodes == 5
    assert es.verify(path) == []


def test_a_run_that_adds_nothing_is_no_edit(source, path):
    version = imported(source, path)[0].version
    assert imported(source, path)[0].version == version
    assert len(undo(path)) == 0


@pytest.mark.parametrize("edit", EDITS)
def test_a_second_import_or_merge_knows_an_edited_episode(source, tmp_path, path, edit):
    options = {"ending": "terminated", "settings": {"next_obs": "cut"}}
    imported(source, path, **options)
    es.merge(path, tmp_path / "merged")
    es.merge(path, tmp_path / "original")
    for edited in (path, tmp_path / "merged"):
        with es.Writer(edited) as writer:
            EDITS[edit](writer)
    expected = contents(es.open(path))
    source.touch()  # So its values are compared.
    for _ in ("with its history", "without"):
        report = es.import_dataset(source, path, **options)
        assert (report.episodes, report.existing, contents(es.open(path))) == (0, 5, expected)
        assert ("was edited keeps its 'action'" in notes(report)) == (edit == "update")
        assert "ending" not in notes(report)
        assert es.merge(tmp_path / "original", tmp_path / "merged") == []
        for edited in (path, tmp_path / "merged"):
            with es.Writer(edited) as writer:
                writer.compact(keep_days=0)


def test_a_further_field_does_not_hide_a_changed_source(source, path):
    imported(source, path)
    with es.Writer(path) as writer:
        writer.add_field("weight", es.Field((), "float32"), lambda episode: np.ones(len(episode)))
    with h5py.File(source, "r+") as file:
        file["data/demo_1/note"][1] = "changed"
    with pytest.raises(es.FormatError, match="other values of 'note'"):
        es.import_dataset(source, path)


def test_an_import_migrates_a_store_of_format_1_once(source, path):
    shutil.unpack_archive(Path(__file__).with_name("imported-1.0.0.zip"), path)
    before = contents(es.open(path))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = es.import_dataset(source, path, fields=["action"])
    assert [str(warning.message).split()[0] for warning in caught] == ["Migrated"]
    assert (report.existing, report.episodes) == (2, 3)
    assert contents(undo(path)) == before


def test_a_reader_gives_segments_in_any_order(toy, path):
    store, told = imported(toy(segments={"phase": [(1, 3, "b"), (0, 2, "a")], "action": [(0, 1, "x")]}), path)
    assert (store.labels, store[0].segments("phase")) == (["phase"], [(0, 2, "a"), (2, 3, "b")])
    assert "skipped: the labels 'action'" in told
    with pytest.raises(es.FormatError, match="3 steps, but a label 'phase' on steps 2:4"):
        es.import_dataset(toy(segments={"phase": [(2, 4, "a")]}), path)


def test_an_attr_with_the_reserved_name_is_kept_under_another(toy, path):
    store, _ = imported(toy(attrs={SEGMENTS_KEY: 1}, about={SEGMENTS_KEY: 2}), path)
    renamed = f"source/{SEGMENTS_KEY}"
    assert (store[0].attrs, store.attrs, store.labels) == ({renamed: 1}, {renamed: 2}, [])
