import contextlib
import json
import shutil

from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from episodestore.writing import committer
from tests.durability.stores import build, contents, flip_value, tree
from tests.replay.model import SIGNATURE, play


def run(*arguments, code=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def test_verify_fails_on_damage_until_repair_has_said_what_was_lost(path):
    assert run("verify", build(path), "--json") == {"ok": True, "damage": []}
    flip_value(path / "steps/obs/c.0.0", 0)
    assert "episode 0, 'obs'" in run("verify", path, code=1)
    (fault,) = run("verify", path, "--json", code=1)["damage"]
    assert (fault["episode"], fault["field"]) == (0, "obs")
    damaged = tree(path)
    assert "Would lose 1, with ids 0" in run("repair", path, "--dry-run") and tree(path) == damaged
    report = run("repair", path, "--json")
    assert (report["kept"], report["lost"], report["damage"]) == (1, [0], [fault])
    assert "is sound" in run("verify", path)


def test_repair_offers_an_interrupted_recording_back(path):
    with contextlib.suppress(KeyboardInterrupt), es.Writer(build(path)).episode(task="\x1b[2J") as recording:
        recording.add({"obs": [1, 2], "note": ""})
        raise KeyboardInterrupt
    assert "Would recover a recording of 1 step" in run("repair", path, "--dry-run")
    assert "Left in the spool" in run("repair", path, "--no-recover") and len(es.open(path)) == 2
    said = run("repair", path)
    assert "as episode 2" in said and "\x1b" not in said and len(es.open(path)) == 3


def test_a_folder_that_is_no_store_is_left_as_it_is(tmp_path):
    for command in ("verify", "repair"):
        assert "not an episode store" in run(command, tmp_path, code=1)
    assert list(tmp_path.iterdir()) == []


def test_repair_stores_what_a_killed_replay_buffer_had_journaled(path, monkeypatch):
    monkeypatch.setattr(committer, "ALLOWANCE", -1000)
    with es.ReplayBuffer(path, SIGNATURE, commit_within=60) as buffer:
        play(buffer, 0, 3)
        killed = shutil.copytree(path, path.with_name("killed"))
    assert run("repair", killed, "--json")["journaled"] == [0] and contents(killed) == contents(path)
