"""`annotate`, and the files of labels that it reads."""

import re
import shlex
from pathlib import Path

import pytest

import episodestore as es
from tests.cli import running
from tests.durability import stores

EXPECTED = [[(0, 10, "reach"), (10, 25, "grasp, é")], [(5, 30, "007")]]


def run(line, status=0):
    return running.run(*shlex.split(line), status=status)


def segments(name="subtask"):
    return [episode.segments(name) for episode in es.open("s")]


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Two episodes of 30 steps at 10 fps, with the keys "key 0" and "key 1"."""
    monkeypatch.chdir(tmp_path)
    stores.build("s", (30, 30), shard_steps=64)
    with stores.no_syncs():
        yield


def test_a_range_is_labelled_shown_and_removed():
    run("annotate s 1 --start 5 --label 007")
    run("annotate s 1 --start 10 --stop -10 --remove")
    assert segments() == [[], [(5, 10, "007"), (20, 30, "007")]]
    assert running.report("show", "s", 1)["segments"][0] == {"name": "subtask", "start": 5, "stop": 10, "label": "007"}
    assert "steps 20-29  007" in run("show s 1 subtask").stdout
    assert running.report("info", "s")["labels"] == ["subtask"]
    assert "either --label" in run("annotate s 1", 2).stderr


@pytest.mark.parametrize(
    "text, encoding, options",
    [
        ('episode,start,stop,label\n0,0,10,reach\n0,10,25,"grasp, é"\n1,5,30,007', "utf-8-sig", ""),
        (
            "Labels of May;;;\r\n\r\nSubtask;Episode ID;First Frame;Last Frame\r\n"
            "reach;0;0;9\r\n;;;\r\ngrasp, é;0;10;24\r\n# the next day\r\n007;1.0;5;29\r\n",
            "cp1252",
            "",
        ),
        (
            "key\tfrom\tto\ttext\nkey 0\t0\t9\treach\nkey 0\t10\t24\tgrasp, é\nkey 1\t5\t29\t007\n",
            "utf-16",
            "--set end=inclusive",
        ),
        ("id;ep;Start (s);End (s);label\n1;0;0;1,0;reach\n2;0;1;2,500;grasp, é\n3;key 1;0,48;3,06;007\n", "utf-8", ""),
        ("demo|start|end|label\n0|0:00|0:01|reach\n0|0:01|0:02.5|grasp, é\n1|0:00.5|0:03|007\n", "utf-8", ""),
        (
            "id;name;start_ms;duration_ms;label\n0;subtask;0;1000;reach\n"
            "0;subtask;1000;1500;grasp, é\n1;subtask;500;2500;007\n",
            "utf-8",
            "",
        ),
        (
            "id;von;bis;was\n0;0;10;reach\n0;10;25;grasp, é\n1;5;30;007\n",
            "utf-8",
            "--set columns=von:start,bis:stop,was:label",
        ),
    ],
    ids=["bom", "spreadsheet", "keys", "seconds", "clock", "durations", "renamed"],
)
@pytest.mark.filterwarnings("default:.*Windows-1252")
def test_a_file_as_people_save_it_is_one_edit(text, encoding, options):
    Path("labels.csv").write_bytes(text.encode(encoding))
    run(f"annotate s --csv labels.csv {options}")
    assert segments() == EXPECTED and es.open("s").version == 4


@pytest.mark.parametrize(
    "text, words",
    [
        ("episode,start,end,label\n0,0,10,a", "line 1: 'end' may be a range's last step"),
        ("episode,start,label\n0,0,a", "line 1: no column is the stop"),
        ("episode,start,stop,label,phase\n0,0,5,a,b", "could each be the label"),
        ("episode,start_s,stop_frame,label\n0,0,5,a", "both seconds and steps"),
        ("0,0,5,a", "found no header"),
        ("episode,start,stop,label", "no row under the header"),
        ("episode,start,stop,label\nx,y,z,a\n0,0,5,a", "line 2: no episode has the key 'x'"),
        ("episode,start,stop,label\n0,0,5,a\n\n7,0,5,a", "line 4: .* no episode with id 7"),
        ("episode,start,stop,label\n0,0,5,a\n0,5,31,a", "line 3: .* reaches step 30"),
        ("episode,start,stop,label\n0,0,5,a\n0,5,5,a", "line 3: .* holds no step"),
        ("episode,start,stop,label\n0,0,5,a\n0,5,-1,a", "line 3: 'stop' is '-1'"),
        ("episode,start,stop,label\n0,0,5,a\n0,1.5,3,a", "line 3: .* --set unit=seconds"),
        ("episode,start,stop,label\n0,0,5,a\n0,1 s,3 s,a", "line 3: .* number of steps"),
        ("episode,start,stop,label\n0,0,5,a\n0,5,9,a, b", "line 3: it has more cells"),
        ("episode,start,stop,label\n0,0,5,a\n0,5,9", "line 3: 'label' is empty"),
        ('episode,start,stop,label\n0,0,5,"a\n0,5,9,b"\n', "line 2: it opens a quote"),
        ("episode,name,start,stop,label\n0,a,0,5,a\n0,obs,5,9,b", "line 3: 'obs' is a field"),
    ],
)
def test_a_bad_file_names_its_line_and_writes_nothing(text, words):
    Path("labels.csv").write_text(text)
    before = stores.tree("s")
    assert re.search(words, run("annotate s --csv labels.csv", 1).stderr)
    assert stores.tree("s") == before


def test_seconds_need_a_rate_and_a_number_that_is_also_a_key_is_not_guessed():
    writer = es.Writer("s")
    writer.add_episode(**stores.episode(2, key="0"))
    Path("labels.csv").write_text("episode,start_time,end_time,phase\n0,0,0.2,a\n")
    assert "may be an id, or the key of episode 2" in run("annotate s --csv labels.csv", 1).stderr
    run("annotate s --csv labels.csv --set columns=episode:key")
    assert segments("phase") == [[], [], [(0, 2, "a")]]
    writer.set_attrs({"fps": None})
    assert "has no rate" in run("annotate s --csv labels.csv --set columns=episode:key", 1).stderr
