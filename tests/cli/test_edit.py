import json

import numpy as np
import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from tests.durability import stores
from tests.durability.stores import build, contents, tree


@pytest.fixture
def run(path, monkeypatch):
    """Run a command in the folder of a store `s` that has episodes of 6, 7, 8 and 9 steps."""

    def run(line, code=0):
        result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stderr if code else json.loads(result.stdout) if "--json" in line else result.stdout

    monkeypatch.chdir(path.parent)
    build("s", (6, 7, 8, 9), shard_steps=64)
    with stores.no_syncs():
        yield run


@pytest.mark.parametrize(
    "line",
    [
        "delete s --ids 1-3",
        "trim s 0 2 --start 1",
        "relabel s --ids 0- --set-task new --set good=true",
        "field add s weight --value 1.5",
        "field drop s note",
        "field rename s note text",
        "merge t s",
        "set-attrs s robot=arm",
        "field update s obs --scale 2 --ids 1-2",
        "split s 1 --at-steps 2,-2",
        "annotate s 1 --start 2 --label grasp",
        "restore s 2",
    ],
)
def test_an_edit_is_one_version_and_its_dry_run_says_the_same_and_writes_nothing(run, line):
    build("t", (2, 2), first=8)
    before = tree("s")
    store = es.open("s")
    assert run(f"{line} --dry-run").startswith("Would ")
    rehearsed = run(f"{line} --dry-run --json")
    assert tree("s") == before
    assert run(f"{line} --json") == rehearsed | {"dry_run": False, "version": store.version + 1}
    assert es.open("s").version == store.version + 1 and es.verify("s") == []
    run(f"undo s {store.version + 1}")
    assert contents("s") == contents(store) and es.open("s").attrs == store.attrs


@pytest.mark.parametrize("dry", ["", "--dry-run"])
@pytest.mark.parametrize(
    "line, words",
    [
        ("delete s", "say which episodes"),
        ("trim s --start 1", "say which episodes"),
        ("relabel s --set-task x", "say which episodes"),
        ("delete s 1 7", "no episode with id 7"),
        ("delete s --task absent", "no task 'absent'"),
        ("delete absent 1", "no store at"),
        ("compact absent", "no store at"),
        ("trim s 1", "--start, --stop"),
        ("trim s --ids 0- --start 6", "episode 0 has 6 steps"),
        ("relabel s 1", "only select"),
        ("field add s x", "--value or --file"),
        ("field add s note --value 1", "already"),
        ("field add s x --value 300 --dtype uint8", "cannot hold"),
        ("field add s x --value [1,[2]]", "regular list"),
        ("field add s x --file s/zarr.json", "not a .npy"),
        ("field drop s absent", "no field 'absent'"),
        ("field rename s note obs", "already"),
        ("merge s new --codec obs=jpeg", "cannot be stored"),
        ("merge s s new --task absent", "no source has"),
        ("undo s", "no edit to take back"),
        ("undo s 3", "is no edit"),
        ("undo s 9", "its versions are 1 to 3"),
        ("restore s absent", "no tag 'absent'"),
        ("tag s 12", "read as a version's number"),
        ("tag s new --at 9", "no version 9"),
        ("tag s new --length 99", "no episode matches"),
        ("untag s absent", "no tag 'absent'"),
        ("compact s --keep-days nan", "number of days"),
        ("split s 0 --at-steps 6", "from 1 to 5"),
        ("annotate s 0 --stop 7 --label x", "has 6 steps"),
        ("annotate s 0 --name obs --label x", "choose another name"),
        ("annotate s 0 --remove", "no labels named 'subtask'"),
        ("field update s obs", "give one of"),
        ("field update s obs --value 1 --offset 1", "give one of"),
        ("field update s obs --scale 2 --dims 2", "from 0 to 1"),
        ("field update s obs --scale 2 --dims -1", "from 0 to 1"),
        ("field update s obs --scale [1,2,3]", "shaped [2]"),
        ("field update s obs --scale nan", "finite number"),
        ("field update s note --scale 2", "cannot hold"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(run, line, words, dry):
    before = tree(".")
    assert words in run(f"{line} {dry}", code=1)
    assert tree(".") == before


def test_delete_trim_and_relabel_change_the_chosen_episodes_only(run):
    before = contents("s")
    assert run("delete s 3 --ids 0 --length 9- --json") == {"dry_run": False, "version": 4, "ids": [3], "steps": 9}
    assert run("trim s --where number=1 --start 1 --stop -2 --json")["steps"] == 3
    run("relabel s 2 --set-task new --set number=null --set by=me --set-ending terminated")
    first, trimmed, relabelled = contents("s")
    assert first == before[0]
    assert trimmed["fields"]["obs"] == before[1]["fields"]["obs"][1:5] and trimmed["final"] == {"obs": [106, 106]}
    assert relabelled == before[2] | {"task": "new", "attrs": {"by": "me"}, "ending": "terminated"}
    assert run("compact s --dry-run --json")["rows"] == run("compact s --json")["rows"] == 0
    assert run("compact s --keep-days 0 --dry-run --json")["rows"] == 10 + 3
    assert run("compact s --keep-days 0 --json")["rows"] == 10 + 3
    assert contents("s") == [first, trimmed, relabelled] and run("compact s --keep-days 0 --json")["rows"] == 0


def test_a_field_comes_from_a_constant_or_from_a_file(run):
    run("delete s 0")
    for name, count in (("steps", 24), ("observed", 27), ("episodes", 3)):
        np.save(name, np.arange(count))
    assert "needs 27" in run("field add s obs.x --file steps.npy", code=1)
    run("field add s a --file steps.npy --dtype uint8 --codec zstd")
    run("field add s obs.x --file observed.npy")
    run("field add s b --file episodes.npy --per-episode")
    run("field add s c --value [1.5,2]")
    run("field add s d --value left --per-episode")
    found = es.open("s").by_id(2)
    assert found["a"].tolist() == list(range(7, 15)) and found["a"].dtype == np.uint8
    assert [*found["obs.x"], found.final["obs.x"]] == list(range(8, 17))
    assert (found["b"], found["c"].tolist(), found["d"]) == (1, [[1.5, 2]] * 8, "left")


def test_merge_selects_recodes_and_skips_what_it_has(run):
    rehearsed = run("merge s s new --length 8- --dry-run --json")
    assert rehearsed == {"dry_run": True, "version": None, "ids": [0, 1], "skipped": 2}
    assert run("merge s new --length 8- --codec obs=lz4 --json")["ids"] == [0, 1]
    assert "skipping 2" in run("merge s new")
    assert es.open("new").signature["obs"].codec == "lz4"
    assert [found["fields"] for found in contents("new")] == [contents("s")[at]["fields"] for at in (2, 3, 0, 1)]
