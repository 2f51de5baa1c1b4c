"""Commands that are given the tag of a view of segments."""

import episodestore as es
from tests.cli.running import report, run
from tests.store.labelled import SEGMENTS, labelled, spans


def test_commands_take_the_segments_or_refuse_them(path):
    view = labelled(path).segments("subtask")
    with es.Writer(path) as writer:
        writer.tag("parts", view)
    rows = report("ls", path, "--at", "parts", "--ids", 1)["episodes"]
    assert [(row["length"], row["task"]) for row in rows] == [(2, "lift"), (2, "grasp"), (2, "lift")]
    assert [task["task"] for task in report("info", path, "--at", "parts")["tasks"]] == ["lift", "grasp"]
    assert "5 'subtask' segments" in run("info", path, "--at", "parts").output
    run("verify", path, "--at", "parts")
    run("tag", path, "grasps", "--at", "parts", "--task", "grasp")
    assert spans(es.open(path, version="grasps")) == [SEGMENTS[0], SEGMENTS[3]]
    for command in ("diff", "restore"):
        refused = run(command, path, "parts", status=None)
        assert refused.exit_code
        assert "needs whole episodes" in refused.output
