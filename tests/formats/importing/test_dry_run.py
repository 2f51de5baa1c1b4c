"""A dry run tells what an import would store, and writes nothing."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from tests.formats.arrays.layouts import LAYOUTS, LENGTHS, save


def test_it_shows_the_fields_and_makes_no_store(tmp_path, path):
    source = save(tmp_path / "a.p", LAYOUTS["paths_final.p"])
    command = ["import", str(source), str(path), "--dry-run", "--workers", "2"]
    text = CliRunner().invoke(cli, command, catch_exceptions=False).output
    assert "Would import 3 episodes (31 steps)" in text and "field action: float64[2]" in text
    assert "3 terminated; 3 with a final observation" in text
    assert json.loads(CliRunner().invoke(cli, [*command, "--json"]).stdout)["preview"]["lengths"] == LENGTHS
    assert list(tmp_path.iterdir()) == [source]


def test_it_counts_what_a_store_has_and_leaves_that_as_it_is(tmp_path, path):
    def contents():
        return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}

    demos = LAYOUTS["paths.pkl"]
    es.import_dataset(save(tmp_path / "a.pkl", demos[:2]), path)
    before = contents()
    report = es.import_dataset(save(tmp_path / "a.pkl", demos), path, dry_run=True)
    assert (report.existing, report.preview.lengths, report.version) == (2, LENGTHS[2:], None)
    assert contents() == before


def test_the_commands_of_a_refusal_are_dry_runs_too(tmp_path, path):
    with pytest.raises(es.FormatError, match="--dry-run --set columns=data:obs"):
        es.import_dataset(save(tmp_path / "a.npy", np.eye(9)), path, dry_run=True)
