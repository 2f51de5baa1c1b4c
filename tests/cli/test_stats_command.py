import json
from types import SimpleNamespace

import numpy as np
import pytest

import episodestore as es
from episodestore.cli.main import main
from tests.sampling.build import write


@pytest.fixture
def run(path, capsys, monkeypatch):
    signature = {
        "joints": es.Field((2,), "float32", names=["elbow", "wrist"]),
        "reward": es.Field((), "float32"),
        "wide": es.Field((300,), "float32"),
        "plan": es.Field((2, 2), "float32", ragged=True),
        "words": es.Field((), "str"),
    }
    rest = {"reward": [np.nan, 1], "wide": np.ones((2, 300)), "plan": np.empty((2, 0, 2)), "words": ["a", "b"]}
    write(path, [{"joints": [[at, 3], [at + 2, 3]]} | rest for at in (0, 100)], signature, ["near", "far"])

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["episodestore", "stats", str(path), *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(exit_code=stopped.value.code, stdout=printed.out, stderr=printed.err)

    return run


def test_json_describes_the_selected_episodes(run):
    report = json.loads(run("--task", "far", "--json").stdout)
    assert (report["episodes"], report["steps"]) == (1, 2)
    assert list(report["fields"]) == ["joints", "reward", "wide", "plan"]
    joints = report["fields"]["joints"]
    assert (joints["mean"], joints["std"], joints["q50"]) == ([101, 3], [1, 0], [101, 3])
    assert (joints["count"], joints["constant"], report["fields"]["reward"]["finite"]) == (2, [False, True], 1)


def test_the_table_names_dimensions_and_flags_what_is_odd(run):
    lines = [" ".join(line.split()) for line in run("--ids", "0").stdout.splitlines()]
    assert {"elbow 1 1 0 0.02 1 1.98 2", "wrist 3 0 3 3 3 3 3 constant", "plan no rows"} <= set(lines)
    assert "reward 1 0 1 1 1 1 1 constant, 1 not finite" in lines
    assert len(lines) < 20 < 300 < len(run("wide").stdout.splitlines())


@pytest.mark.parametrize(
    ("arguments", "words"), [(["words"], "holds text"), (["nope"], "'joints'"), (["--length", "9"], "no episode")]
)
def test_a_wrong_request_is_one_message(run, arguments, words):
    result = run(*arguments)
    assert result.exit_code and words in result.stderr and "Traceback" not in result.stderr
