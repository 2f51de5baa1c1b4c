"""Ctrl-C stops an import or an export, quietly, wherever it lands."""

import contextlib
import signal

import pytest

import episodestore as es
from episodestore.formats import TARGETS
from episodestore.formats.robomimic import Robomimic
from tests.formats.array_sets import contents, imported, lengths, robomimic


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def in_a_destructor():
    class Handle:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    Handle()


def swallowed():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)


def as_another_error():
    swallowed()
    raise TypeError("a library's callback failed")


@pytest.mark.parametrize("press", [in_a_destructor, swallowed, as_another_error])
def test_an_import_stops_and_keeps_only_whole_episodes(tmp_path, path, monkeypatch, capsys, press):
    source = robomimic(tmp_path / "lift.hdf5", [2, 3, 4, 5, 6])
    real = Robomimic.read

    def read(self, unit):
        if unit.name == "demo_3":
            press()
        return real(self, unit)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Robomimic, "read", read)
        es.import_dataset(source, path, skip_bad=True)
    assert (lengths(es.open(path)), capsys.readouterr().err) == ([2, 3, 4], "")
    assert contents(imported(source, path)[0]) == contents(imported(source, tmp_path / "whole")[0])


@pytest.mark.parametrize("format", TARGETS)
def test_an_export_stops_and_leaves_nothing(tmp_path, path, capsys, format):
    store, _ = imported(robomimic(tmp_path / "lift.hdf5"), path, fps=20)
    with pytest.raises(KeyboardInterrupt):
        es.export_dataset(store, tmp_path / "new/out", format=format, progress=lambda *_: in_a_destructor())
    assert (list((tmp_path / "new").iterdir()), capsys.readouterr().err) == ([], "")
