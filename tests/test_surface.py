"""The public surface is forever. To add to it, run `python -m tools.surface > tests/surface.txt`; never remove."""

import re
from pathlib import Path

import episodestore
from tools.surface import RETURNED, surface

ROOT = Path(__file__).parents[1]


def test_the_public_names_arguments_and_flags_are_those_that_were_released():
    assert list(surface()) == (ROOT / "tests/surface.txt").read_text().splitlines()


def test_the_reference_has_every_public_name():
    shown = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/reference/api.md").read_text(), re.MULTILINE)
    assert sorted(shown) == sorted([*episodestore.__all__, *(returned.__name__ for returned in RETURNED)])
