"""The commands that messages suggest can be pasted into this system's shell."""

import subprocess
import sys
import types

import pytest

from episodestore import wording


@pytest.mark.parametrize("word", [r"C:\data\demo.zarr", r"C:\my data\it's.zarr", "a&b", "a,b;(c)", ""])
def test_a_word_reaches_the_program_as_it_is(word):
    command = f'{wording.quoted(sys.executable)} -c "import sys; print(sys.argv[1:])" {wording.quoted(word)}'
    assert subprocess.check_output(command, shell=True, text=True).strip() == repr([word])


@pytest.mark.parametrize(
    ("word", "expected"),
    [(r"C:\a.zarr", r"C:\a.zarr"), ("a b", '"a b"'), ("$it's", "'$it''s'"), ('{"a": 1}', """'{"a": 1}'""")],
)
def test_windows_gets_quotes_that_its_shells_know(monkeypatch, word, expected):
    monkeypatch.setattr(wording, "sys", types.SimpleNamespace(platform="win32"))
    assert wording.quoted(word) == expected
