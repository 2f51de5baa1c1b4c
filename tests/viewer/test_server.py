"""The server and its answers, without a browser."""

import itertools
import json
import re
import signal
import subprocess
import sys
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from tests.viewer import stores
from tests.viewer.asking import TOKEN, asking, fetch
from tests.viewer.stores import LENGTHS, pixels
from tools.screenshot import serving


def at_step(ask, id_, step):
    return {entry["name"]: entry for entry in ask("step", id=id_, step=step)["fields"]}


@pytest.fixture
def port(sample):
    with serving(sample, token=TOKEN) as server:
        yield server.server_address[1]


def test_only_hosts_that_name_this_machine_are_answered(port):
    for host in ("localhost", f"127.0.0.1:{port}", "LOCALHOST:9000", "[::1]:80"):
        assert fetch(port, "/", Host=host)[0] == 200
    for host in ("", "other.example", "localhost.example", "127.0.0.1.example", "a@localhost", "[", "192.0.2.1"):
        assert {fetch(port, target, Host=host)[0] for target in ("/", "/api/store")} == {403}


def test_server_gives_only_its_own_assets(port, sample):
    status, page, headers = fetch(port, "/")
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert {status, *(fetch(port, f"/{name}")[0] for name in re.findall(r'(?:src|href)="(.*?)"', page.decode()))} == {
        200
    }
    for target in (
        "/../server.py",
        "/%2e%2e/server.py",
        "/page/app.js",
        "/_store/commit.json",
        f"{sample.path}/zarr.json",
    ):
        assert fetch(port, target)[0] == 404


@pytest.mark.parametrize(
    ("target", "status", "message"),
    [
        ("step?id=x&step=0", 400, "id must be a whole number"),
        ("step?id=0&step=-1", 400, "step must be a whole number"),
        (f"episode?id={10**30}", 400, "id must be a whole number"),
        ("episode?id=77", 404, "no episode with id 77"),
        ("step?id=1&step=30", 404, "steps 0 to 29"),
        ("series?id=0&field=../x&start=0&stop=5&first=0", 404, "no field '../x'"),
        ("rows?first=0&count=1&filter=speed>1", 400, "no episode has an attribute 'speed'"),
        ("rows?first=0&count=1&filter=0<=action[2]<1", 400, "'action' has no dimension 2"),
        ("rows?first=0&count=1&filter=finding=slow", 400, "a finding is one of 'any'"),
        ("rows?first=0&count=1&filter=jerk>2", 400, "jerk is not worked out yet"),
        ("rows?first=0&count=1&at=99", 404, "no version 99"),
        ("strip?id=0&field=action", 404, "no camera 'action'"),
        ("distributions?field=subtask&first=0", 400, "no numbers"),
    ],
)
def test_bad_questions_get_a_reason(port, target, status, message):
    got, body, _ = fetch(port, f"/api/{target}")
    assert got == status
    assert message in json.loads(body)["error"]


def test_every_field_has_a_series_for_any_range_and_nothing_is_written(port, sample):
    def files():
        return {file: file.stat().st_mtime_ns for file in Path(sample.path).rglob("*")}

    before = files()
    for name, (start, stop, first) in itertools.product(sample.signature, [(0, 99, 0), (50, 3, 0), (2, 3, 10**9)]):
        query = urllib.parse.urlencode({"id": 0, "field": name, "start": start, "stop": stop, "first": first})
        assert fetch(port, f"/api/series?{query}")[0] == 200
    assert files() == before


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("JAR", lambda e: "jar" in e.task),
        ('"close jar" length>=8', lambda e: e.task == "close jar" and len(e) >= 8),
        ('task="open jar"', lambda e: e.task == "open jar"),
        ("success=False", lambda e: not e.attrs["success"]),
        ("ending!=terminated id<5", lambda e: not e.terminated and e.id < 5),
        ("success = FALSE", lambda e: not e.attrs["success"]),
        ("success==false steps>20", lambda e: not e.attrs["success"] and len(e) > 20),
        ("16.5<=action[1]<17", lambda e: len(e) > 16),
        ("4", lambda e: e.id == 4),
    ],
)
def test_table_filters_and_sorts_as_python_does(sample, text, passes):
    ask = asking(sample)
    keys = {
        "id": lambda e: e.id,
        "length": len,
        "task": lambda e: e.task,
        "attrs.success": lambda e: e.attrs["success"],
    }
    for (name, key), sign in itertools.product(keys.items(), ("", "-")):
        wanted = [e.id for e in sorted(filter(passes, sample), key=key, reverse=bool(sign))]
        assert [row["id"] for row in ask("rows", filter=text, sort=sign + name, first=0, count=9)["rows"]] == wanted
        assert ask("place", filter=text, sort=sign + name, id=wanted[-1]) == len(wanted) - 1


def test_missing_and_mixed_attributes_sort_last_and_follow_edits(path):
    with es.Writer(path) as writer:
        for attrs in ({"n": 10}, None, {"n": "007"}, {"n": float("nan")}, {"n": 2**60 + 1}, {"n": 9.5}):
            writer.add_episode({"x": [1]}, attrs=attrs)
        ask = asking(es.open(path))

        def ids(**query):
            ask("store")
            return [row["id"] for row in ask("rows", first=0, count=9, **query)["rows"]]

        assert (ids(sort="attrs.n"), ids(sort="-attrs.n")) == ([5, 0, 4, 2, 1, 3], [2, 4, 0, 5, 1, 3])
        assert (ids(filter="n=007"), ids(filter=f"n>{2**60}")) == ([2], [4])
        writer.relabel([1], attrs={"n": 1})
        assert ids(filter="n<10") == [1, 5]
        writer.delete([0])
        writer.compact()
        assert ids(filter="n<=10") == [1, 5]


def test_series_keeps_each_stretchs_extremes_across_blocks(path, monkeypatch):
    monkeypatch.setattr("episodestore.inspect.series.BLOCK_BYTES", 64 * 1001)
    values = np.random.default_rng(0).normal(size=(9000, 14))
    values[4003, 0] = np.inf
    values[503:508, 13] = np.nan
    with es.Writer(path) as writer:
        writer.add_episode({"x": values})
    found = asking(es.open(path))("series", id=0, field="x", start=3, stop=10**6, first=12)
    stretches = [[x for x in values[at : at + 5, 13] if x == x] for at in range(3, 9000, 5)]
    assert (found["stride"], found["bad"]) == (5, [100, 800])
    assert found["low"][1] == [min(stretch, default=None) for stretch in stretches]
    assert found["high"][1] == [max(stretch, default=None) for stretch in stretches]


def test_text_gives_its_changes_and_values_are_exact(sample):
    ask = asking(sample)
    assert ask("series", id=0, field="subtask", start=1, stop=9, first=0)["changes"] == [
        (0, "reach"),
        (3, stores.MARKUP),
    ]
    assert ask("episode", id=5)["fields"][-1]["value"] == "5, 7"


@pytest.mark.parametrize(("id_", "pad"), list(itertools.product((2, 4, 5), ("edge", "zero", "drop"))))
def test_window_is_the_sample_that_training_gets(sample, id_, pad):
    offsets = {"obs/camera": [-1, 0, 1], "action": [0, 2], "plan": [0, 1]}
    batches = {int(s["sample/step"]): s for s in es.Windows(sample, offsets, pad=pad) if s["sample/episode_id"] == id_}
    ask = asking(sample[1:])
    for step in range(LENGTHS[id_]):
        found = ask("step", id=id_, step=step, window="obs/camera=-1..1 action=0,2 plan=0..1", pad=pad)["window"]
        if step not in batches:
            assert "pad is 'drop'" in found["note"]
            continue
        camera, action, plan = found["entries"]
        wanted = batches[step]
        np.testing.assert_array_equal([pixels(url) for url in camera["pictures"]], wanted["obs/camera"])
        np.testing.assert_array_equal(np.array(action["cells"], float), wanted["action"])
        assert [camera["real"], action["real"]] == [
            wanted[f"mask/{name}"].tolist() for name in ("obs/camera", "action")
        ]
        assert plan["real"] == [True, step + 1 < LENGTHS[id_]]


@pytest.mark.parametrize("text", ["", "action", "action=3..1", "0..999999999", "goal=0..1", "nothing=0"])
def test_bad_window_is_explained_and_the_step_still_shows(sample, text):
    found = asking(sample)("step", id=0, step=0, window=text)
    assert found["window"]["error"]
    assert len(found["fields"]) == len(sample.signature)


def test_depth_has_one_colour_scale_an_episode_and_is_black_where_unknown(sample):
    ask = asking(sample)
    first, second = (pixels(at_step(ask, 1, step)["obs/depth"]["picture"]).reshape(-1, 3) for step in (4, 9))
    np.testing.assert_array_equal(first[::2], second[:128])  # The depths at step 9 are twice those at step 4.
    assert first[0].tolist() == [0, 0, 0]
    assert second[1, 0] > second[1, 2] + 100
    assert second[1].tolist() != second[-1].tolist()


def test_a_question_after_compaction_is_answered_from_the_new_files(path):
    ask = asking(stores.make(path))
    with es.Writer(path) as writer:
        writer.delete([0])
        writer.compact()
    assert pixels(at_step(ask, 3, 5)["obs/camera"]["picture"])[0, 0].tolist() == [3, 5, 200]


def test_a_damaged_camera_leaves_the_other_fields_in_sight(path):
    store = stores.make(path)
    next((path / "steps/obs/depth").glob("c.*")).unlink()
    found = at_step(asking(store), 0, 0)
    assert "verify" in found["obs/depth"]["error"]
    assert found["action"]["values"] == ["0", "0.5"]


def test_command_serves_a_selection_with_only_the_core_installed(path, monkeypatch):
    pytest.importorskip("simplejpeg")
    frames = np.random.default_rng(0).integers(0, 255, (1, 300, 300, 3), np.uint8)
    signature = {codec: es.Field(frames.shape[1:], "uint8", codec=codec) for codec in ("raw", "png", "jpeg")}
    script = "import sys; sys.modules.update(PIL=None, simplejpeg=None, av=None)\n"
    # A shell starts its background jobs, and so their children, with Ctrl-C ignored.
    script += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "from episodestore.cli.main import main; main()"
    command = [sys.executable, "-c", script, "view", path, "--port", "0", "--where", "keep=true"]
    monkeypatch.setenv("EPISODESTORE_TOKEN", TOKEN)
    with es.Writer(path, signature) as writer, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"http://127.0.0.1:(\d+)/", process.stdout.readline())[1])
            for keep in (False, True):
                writer.add_episode(dict.fromkeys(signature, frames), attrs={"keep": keep})
            assert json.loads(fetch(port, "/api/store")[1])["episodes"] == 1
            assert fetch(port, "/api/step?id=0&step=0")[0] == 404
            for entry in json.loads(fetch(port, "/api/step?id=1&step=0")[1])["fields"]:
                wanted = es.open(path)[1][entry["name"]][0].astype(int)
                tolerance = 2 if entry["name"] == "jpeg" else 0
                assert np.abs(pixels(entry["picture"]) - wanted).mean() <= tolerance
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_command_explains_a_taken_port_and_a_mistyped_task(port, sample):
    for options, message in ((["--port", port], "give another --host or --port"), (["--task", "x"], "no task 'x'")):
        result = CliRunner().invoke(cli, ["view", sample.path, *map(str, options)])
        assert result.exit_code == 1
        assert message in result.stderr
