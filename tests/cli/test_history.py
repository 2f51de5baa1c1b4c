"""`log`, `diff`, `tag`, `undo`, `restore`, `compact`, and --at on the commands that read."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.formats.importing import destination
from episodestore.io.folder import Folder
from episodestore.storage.change import changing
from episodestore.storage.eviction import keep_only
from episodestore.storage.history import History
from episodestore.viewer.reads import Reads
from tests.cli import running
from tests.durability import stores
from tests.durability.stores import build, contents, tree


def run(line, status=0):
    return running.run(*shlex.split(line), status=status)


def report(line, status=0):
    return running.report(*shlex.split(line), status=status)


def take_back(said):
    return run(re.search("To take it back: episodestore (.*)", said.stdout)[1])


@pytest.fixture(autouse=True)
def writer(tmp_path, monkeypatch):
    """A store `s` at version 3, with episodes of 6, 7, 8 and 9 steps."""
    monkeypatch.chdir(tmp_path)
    build("s", (6, 7, 8, 9), shard_steps=16)
    with stores.no_syncs():
        yield es.Writer("s")


def test_log_lists_the_newest_first_with_tags_and_what_was_undone(writer):
    writer.tag("raw")
    writer.delete(0)
    writer.delete(1)
    writer.undo(4)
    rows = report("log s -n 4")["versions"]
    assert [(row["version"], row["is_edit"], row["undone"], row["tags"]) for row in rows] == [
        (6, True, False, []),
        (5, True, False, []),
        (4, True, True, []),
        (3, False, False, ["raw"]),
    ]
    writer.undo(6)
    assert [row["version"] for row in report("log s --edits")["versions"] if row["undone"]] == [6]
    assert [row["version"] for row in report("log s --at raw")["versions"]] == [3, 2, 1]
    assert "--at 5 the next" in run("log s -n 2").stdout and not report("log s -n 7")["more"]


def test_log_reads_only_the_newest_entries(writer, monkeypatch):
    for number in range(12):
        writer.set_attrs({"number": number})
    monkeypatch.setattr("episodestore.storage.history._ENTRIES_AT_ONCE", 4)
    read = []
    entries = History._recent_entries
    monkeypatch.setattr(History, "_recent_entries", lambda self, some: read.extend(some) or entries(self, some))
    assert len(report("log s -n 3")["versions"]) == 3
    assert read == [12, 13, 14, 15]


@pytest.mark.parametrize("compacts", [False, True])
def test_diff_tells_each_kind_of_change(writer, compacts):
    writer.add_episode(**stores.episode(4))
    writer.add_episode(**stores.episode(5))
    writer.add_field("old", es.Field((), "int64", per_episode=True), lambda episode: 1)
    writer.annotate(1, "subtask", 1, 5, "reach")
    writer.delete(0)
    writer.tag("a")
    writer.trim(1, 2, -1)
    writer.trim(2, 1)
    writer.update_field("obs", lambda episode: episode.with_final("obs") + 1, ids=[2, 3])
    writer.relabel(3, task="new", attrs={"number": None, "good": True}, ending="terminated")
    writer.annotate(3, "subtask", 0, 2, "lift")
    writer.delete(4)
    writer.drop_field("old")
    writer.add_episode(**stores.episode(6))
    writer.rename_field("note", "text")
    writer.add_field("new", es.Field((), "int64"), lambda episode: [1] * len(episode))
    writer.set_attrs({"fps": 20})
    if compacts:
        writer.compact(keep_days=0)
    found = report("diff s a")
    same = {"steps": None, "values": [], "task": None, "ending": None, "attrs": [], "labels": []}
    assert found["episodes"] == {
        "added": [6],
        "removed": [4],
        "changed": [
            same | {"id": 1, "steps": {"before": 7, "after": 4, "shift": 2}},
            same | {"id": 2, "steps": {"before": 8, "after": 7, "shift": 1}, "values": ["obs"]},
            {
                "id": 3,
                "steps": None,
                "values": ["obs"],
                "task": {"before": "task 1", "after": "new"},
                "ending": {"before": "none", "after": "terminated"},
                "attrs": [
                    {"name": "number", "before": 3, "after": None},
                    {"name": "good", "before": None, "after": True},
                ],
                "labels": ["subtask"],
            },
        ],
    }
    assert found["fields"] == {
        "added": ["new"],
        "dropped": ["old"],
        "renamed": [{"before": "note", "after": "text"}],
        "changed": [],
        "updated": ["obs"],
    }
    assert found["attrs"] == [{"name": "fps", "before": 10, "after": 20}]
    assert "1: steps, 2 fewer at the start and 1 fewer at the end" in run("diff s a").stdout
    assert "1: steps, 2 more at the start and 1 more at the end" in run(f"diff s {found['after']} a").stdout


def test_diff_goes_by_content_and_takes_views_and_the_empty_store(writer):
    writer.relabel(0, attrs={"number": 7})
    writer.relabel(0, attrs={"number": 0})
    writer.update_field("obs", lambda episode: episode.with_final("obs"))
    assert "no difference" in run("diff s 3").stdout
    assert report("restore s 3")["version"] is None
    assert report("diff s 1")["episodes"]["added"] == [0, 1, 2, 3]
    writer.tag("view", es.open("s")[:1])
    assert report("diff s 3 view")["episodes"] == {"added": [], "removed": [1, 2, 3], "changed": []}
    writer.drop_field("note")
    writer.add_field("note", es.Field((), "int64"), lambda episode: [1] * len(episode))
    assert [change["name"] for change in report("diff s 3")["fields"]["changed"]] == ["note"]


def test_the_printed_commands_take_back_an_import_a_merge_and_a_tag(writer):
    np.savez("in.npz", observations=np.eye(4), actions=np.ones((4, 2)), terminals=[False, True, False, True])
    said = run("import in.npz 'my store'")
    assert report("import in.npz 'my store'")["version"] is None
    assert "undo" not in run("import in.npz 'my store'").stdout
    take_back(said)
    assert len(es.open("my store")) == 0
    assert report("import in.npz 'my store'")["version"] == es.open("my store").version
    said = run("merge s copy")
    assert report("merge s copy")["version"] is None and "changed nothing" in run("merge s copy").stdout
    take_back(said)
    assert len(es.open("copy")) == 0
    take_back(run("tag s --ids 0,2-3 -- -odd"))
    assert report("tag s")["tags"] == []
    run("tag s --ids 0,2-3 -- -odd")
    writer.delete(2)
    take_back(run("untag s -- -odd"))
    assert [episode.id for episode in es.open("s", version="-odd")] == [0, 2, 3]


def test_an_undo_names_the_episodes_of_all_of_an_imports_commits(writer, monkeypatch):
    monkeypatch.setattr(destination, "_HELD_BYTES", 1)
    np.savez("in.npz", observations=np.eye(6), actions=np.ones((6, 2)), terminals=[False, True] * 3)
    run("import in.npz imported")
    assert es.history("imported")[-1].summary == "import, adding episode 2"
    assert report("undo imported")["summary"] == "import, adding episodes 0-2"


@pytest.mark.parametrize(
    "line",
    [
        "delete s --length 99",
        "set-attrs s fps=10",
        "relabel s 0 --set number=0",
        "field update s obs --scale 1",
        "restore s 3",
    ],
)
def test_an_edit_that_changes_nothing_offers_no_undo(line):
    assert "would change nothing" in run(f"{line} --dry-run").stdout
    assert "undo" not in run(line).stdout
    assert report(line)["version"] is None and es.open("s").version == 3


def test_dry_runs_of_undo_and_tag_refuse_as_the_real_ones_do(writer):
    writer.trim(1, 2)
    writer.update_field("obs", lambda episode: episode.with_final("obs") * 2)
    writer.tag("taken")
    for line, words in (("undo s 4", "episodestore restore"), ("tag s taken --at 3", "already names")):
        assert words in run(f"{line} --dry-run", 1).stderr
        assert run(f"{line} --dry-run", 1).stderr == run(line, 1).stderr
    writer.add_episode(**stores.episode(4))
    before = tree("s")
    assert report("undo s --dry-run")["undone"] == 5 and tree("s") == before
    run("undo s")
    run("undo s")
    assert contents("s")[:4] == contents(es.open("s", version=3))


def test_every_reading_command_at_a_version_says_what_it_said_then(writer):
    run("field add s action --value [1.5,2]")
    lines = ["ls s", "show s 0", "stats s", "samples s --window 0..1 --list", "doctor s --ids 0", "verify s"]
    then = [report(line) for line in lines]
    info = report("info s")
    run("tag s raw")
    run("tag s pair --ids 1-2")
    writer.update_field("obs", lambda episode: episode.with_final("obs") * 2)
    writer.split_episode(3, 2)
    writer.delete([0, 1])
    writer.drop_field("note")
    writer.compact(keep_days=0)
    assert [report(f"{line} --at raw") for line in lines] == then
    now = report("info s --at 4")
    assert {key for key in info if info[key] != now[key]} == {
        "current_version",
        "tags",
        "history_bytes",
        "bytes",
        "fields",
    }
    assert now["fields"]["obs"] == info["fields"]["obs"]
    assert now["fields"]["action"]["bytes"] == 30 * 2 * 4  # Without the filler beside final observations.
    assert report("ls s --at pair")["total"] == 2 and "2 episodes of 4" in run("info s --at pair").stdout
    assert report("export s out.hdf5 --format robomimic --at pair")["steps"] == 7 + 8
    run("merge s s copy --at raw --at pair")
    assert contents("copy") == contents(es.open("s", version=4))
    assert "one for each source" in run("merge s s other --at 3", 2).stderr
    assert "its tags are 'raw', 'pair'" in run("ls s --at absent", 1).stderr
    assert "restore" in run("delete s 2 --at raw", 2).stderr and "--at-steps" in run("split s 2 --at 3", 2).stderr


def test_a_tag_of_segments_is_counted_checked_and_merged_as_segments(writer):
    writer.annotate(1, "subtask", 0, 2, "reach")
    writer.annotate(1, "subtask", 2, 5, "lift")
    writer.tag("parts", es.open("s").segments("subtask"))
    assert report("stats s obs --at parts --task lift --ids 1")["steps"] == 3
    assert report("verify s --at parts")["ok"]
    run("tag s reaching --at parts --task reach")
    run("merge s copy --at reaching")
    assert [(episode.task, len(episode)) for episode in es.open("copy")] == [("reach", 2)]
    assert "episodestore merge" in run("doctor s --at parts", 1).stderr


def test_a_tag_is_restored_after_its_episodes_were_evicted(writer):
    writer.tag("raw")
    then = contents("s")
    with changing(Folder("s"), None) as change:
        keep_only(change, np.array([False, False, False, True]), change.arrays.next_id)
    before = tree("s")
    assert "3 episodes added" in run("restore s raw --dry-run").stdout and tree("s") == before
    assert report("restore s raw")["version"] == es.open("s").version
    assert contents("s") == then


def test_an_import_that_stops_says_how_to_take_back_what_it_stored():
    for name, width in (("a", 2), ("b", 3)):
        np.savez(name, observations=np.ones((2, width)), actions=np.ones((2, 2)), terminals=[False, True])
    said = run("import a.npz b.npz new", 1).stderr
    assert len(es.open("new")) == 1
    run(re.search("`episodestore (undo .*?)`", said)[1])
    assert len(es.open("new")) == 0


def test_verify_at_a_version_finds_damage_in_that_one_only(writer):
    writer.drop_field("note")
    (shard,) = (file for file in Path("s/history/kept").rglob("c.0*") if "é1".encode() in file.read_bytes())
    shard.write_bytes(shard.read_bytes().replace("é1".encode(), "é9".encode(), 1))
    assert report("verify s --at 4")["ok"]
    assert report("verify s --at 3", 1)["damage"][0].items() >= {"episode": 0, "field": "note"}.items()


def test_the_doctor_and_the_viewer_offer_no_edit_of_an_earlier_version():
    writer = es.Writer("faulty")
    for first in (0.0, np.nan):
        writer.add_episode({"obs": [first, *np.cos(np.arange(39))]})
    writer.tag("raw")
    reads = Reads(es.open("faulty", version="raw"), at="raw")
    assert report("doctor faulty --at raw", 1)["commands"]
    writer.delete(1)
    writer.compact(keep_days=0)
    assert report("doctor faulty --at raw", 1)["commands"] == []
    assert "acts on the current one" in run("doctor faulty --at raw", 1).stdout
    overview = reads.answer("/api/store", {})
    assert (overview["episodes"], overview["earlier_version"]) == (2, es.open("faulty", version="raw").version)
    assert "--at" in overview["read_only"]


def test_the_commands_that_info_and_compact_print_free_what_history_holds(writer):
    assert report("info s")["history_bytes"] == 0 and "compact" not in run("info s").stdout
    notes = report("info s")["fields"]["note"]["bytes"]
    writer.tag("my paper")
    writer.delete([0, 2])
    held = report("info s")["history_bytes"]
    assert report("compact s --keep-days 0 --dry-run")["history_bytes"] == pytest.approx(held, rel=0.05)
    assert report("compact s --keep-days 0").items() >= {"history_bytes": held, "tags": ["my paper"]}.items()
    commands = re.findall("^    episodestore (.*)", run("info s").stdout, re.MULTILINE)
    assert commands == re.findall("^    episodestore (.*)", run("compact s").stdout, re.MULTILINE)
    for command in commands:
        run(command)
    after = report("info s")
    assert after["history_bytes"] == 0
    assert held == (7 + 9) * 8 + notes - after["fields"]["note"]["bytes"]


def test_only_a_write_migrates_and_says_so_in_one_line():
    shutil.unpack_archive(Path(__file__).parents[1] / "frozen/format-1.zip", "old")
    before = tree("old")
    at = f"--at {es.open('old').version}"
    reading = [
        "info old",
        f"info old {at}",
        "log old",
        f"diff old {es.open('old').version}",
        "tag old",
        "ls old",
        "show old 1",
    ]
    rehearsed = ["tag old a", "delete old 1", "compact old", "split old 1 --at-steps 2", "annotate old 1 --label a"]
    for line in [*reading, f"verify old {at}", "merge old new", *(f"{line} --dry-run" for line in rehearsed)]:
        assert "Migrated" not in run(line).output
    assert tree("old") == before
    for number, line in enumerate([*rehearsed, "set-attrs old a=1", "field drop old owner"]):
        shutil.copytree("old", f"copy{number}")
        said = run(line.replace("old", f"copy{number}") + " --json")
        assert re.fullmatch("Migrated .* to format 2.*\n", said.stderr) and said.stdout.startswith("{")
