import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

import episodestore as es
from episodestore.codecs.text import CheckedText
from episodestore.formats.importing.driver import import_dataset
from tests.cli.running import report, run

LENGTHS = [12, 3, 30, 7, 12]
TASKS = ["stack", "pour", "stack", "stack", "pour"]
SCORES = [0.5, None, 2, "n/a", -1]
SIGNATURE = {
    "obs/state": es.Field((2,), "float32", names=["x", "y"]),
    "obs/camera": es.Field((24, 32, 3), "uint8", codec="png"),
    "obs/depth": es.Field((24, 32), "uint16", codec="zstd"),
    "action": es.Field((12,), "float64"),
    "reward": es.Field((), "float32"),
    "plan": es.Field((4, 2), "float32", ragged=True),
    "subtask": es.Field((), "str"),
    "keep": es.Field((), "bool"),
    "goal": es.Field((2,), "int64", per_episode=True),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "store.zarr"
    with es.Writer(path, SIGNATURE, attrs={"fps": 10}, shard_steps=16) as writer:
        for at, length in enumerate(LENGTHS):
            t = np.arange(length)
            steps = {
                "obs/state": np.stack([t, np.where(t == 5, np.nan, -t)], 1),
                "obs/camera": np.broadcast_to((8 * t)[:, None, None, None] * [1, 0, 0], (length, 24, 32, 3)),
                "obs/depth": np.broadcast_to(np.arange(32) * 100, (length, 24, 32)),
                "action": np.outer(t, np.arange(12.0)),
                "reward": np.zeros(length),
                "plan": [np.ones((step % 5, 2)) for step in t],
                "subtask": ["reach" if step < 4 else "lift" for step in t],
                "keep": t % 4 != 3,
            }
            final = {name: steps[name][0] for name in steps if name.startswith("obs")} if at == 2 else None
            labels = {"task": TASKS[at], "attrs": {} if SCORES[at] is None else {"score": SCORES[at]}}
            writer.add_episode(
                steps, final=final, values={"goal": [at, 9]}, terminated=at < 2, truncated=at == 2, **labels
            )
    return path


def test_info_counts_what_was_written(store):
    found = report("info", store)
    assert (found["episodes"], found["steps"], found["with_final"], found["attrs"]) == (5, 64, 1, {"fps": 10})
    assert found["endings"] == {"terminated": 2, "truncated": 1, "none": 2}
    assert found["tasks"] == [
        {"task": "stack", "episodes": 3, "steps": 49},
        {"task": "pour", "episodes": 2, "steps": 15},
    ]
    histogram = found["lengths"].pop("histogram")
    assert found["lengths"] == {"min": 3, "median": 12, "mean": 12.8, "max": 30}
    assert [row["episodes"] for row in histogram] == [
        sum(r["min"] <= n <= r["max"] for n in LENGTHS) for r in histogram
    ]
    assert sum(row["episodes"] for row in histogram) == 5
    assert found["fields"]["action"]["bytes"] == 65 * 12 * 8
    chunks = es.open(store)._snapshot.field("obs/camera").stored(0, 65)
    assert found["fields"]["obs/camera"]["bytes"] == sum(map(len, chunks))
    assert report("info", store, "--task", "pour")["steps"] == 15
    text = run("info", store).stdout
    assert "5 episodes, 64 steps, 6.4 s at 10 fps" in text and "float32[<=4, 2]" in text


def test_info_reads_no_payload(store, path):
    shutil.copytree(store, path)
    for shard in (*path.glob("steps/**/c.*"), *path.glob("values/**/c.*"), *path.glob("lengths/**/c.*")):
        shard.write_bytes(bytes(shard.stat().st_size))
    assert report("info", path) == report("info", store) | {"path": str(path)}


def test_info_decodes_only_the_tasks_that_it_shows(path, monkeypatch):
    with es.Writer(path) as writer:
        writer.extend({"steps": {"obs": np.zeros(1 + at // 50)}, "task": f"task {at}"} for at in range(60))
        writer.delete(59)
    assert len(report("info", path)["tasks"]) == 59 and run("info", path, "--all").stdout.count("  task ") == 60
    decoded, decode = [], CheckedText.text
    monkeypatch.setattr(CheckedText, "text", lambda chunk: decoded.append(chunk) or decode(chunk))
    text = run("info", path).stdout
    assert len(decoded) == 10 and "task 58" in text and "and 49 more" in text and "episodestore compact" in text


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("", [0, 1, 2, 3, 4]),
        ("--sort length", [1, 3, 0, 4, 2]),
        ("--sort length --reverse --limit 3", [2, 0, 4]),
        ("--sort task", [1, 4, 0, 2, 3]),
        ("--sort ending", [3, 4, 0, 1, 2]),
        ("--sort score", [4, 0, 2, 3, 1]),
        ("--sort score -r", [3, 2, 0, 4, 1]),
        ("--ids 1,3-", [1, 3, 4]),
        ("--task stack --length -12", [0, 3]),
        ("--where score=2", [2]),
        ("--ended none", [3, 4]),
        ("--length 99-", []),
    ],
)
def test_ls_filters_and_sorts(store, options, ids):
    assert [row["id"] for row in report("ls", store, *options.split())["episodes"]] == ids
    assert [int(line.split()[0]) for line in run("ls", store, *options.split()).stdout.splitlines()[1:]] == ids


def test_ls_lists_every_episode_when_piped(store, monkeypatch):
    monkeypatch.setattr("episodestore.cli.ls._PAGE", 2)
    rows = [line.split() for line in run("ls", store).stdout.splitlines()]
    assert rows[0] == ["id", "length", "ending", "task", "score"]
    assert [(int(row[1]), row[3]) for row in rows[1:]] == list(zip(LENGTHS, TASKS))


def test_show_describes_every_kind_of_field(store):
    found = report("show", store, 0)
    fields = found.pop("fields")
    assert found == report("ls", store)["episodes"][0] | {"files": [], "segments": []}
    assert fields["obs/state"]["dimensions"] == [
        {"name": "x", "min": 0, "max": 11, "not_finite": 0},
        {"name": "y", "min": -11, "max": 0, "not_finite": 1},
    ]
    assert (fields["obs/camera"]["picture"], fields["obs/depth"]["picture"]) == ("colour", "depth")
    assert fields["subtask"]["texts"] == [{"step": 0, "text": "reach"}, {"step": 4, "text": "lift"}]
    assert fields["plan"]["dimensions"] == [{"name": "rows", "min": 0, "max": 4, "not_finite": 0}]
    assert fields["goal"]["value"] == [0, 9]
    text = run("show", store, 0).stdout
    assert "!" in text and "and 4 more; name the field" in text and "always 0" in text
    assert len(run("show", store, 0, "action").stdout.partition("action")[2].splitlines()) == 13


def test_show_leaves_out_the_padding_of_ragged_text(path):
    with es.Writer(path, {"words": es.Field((3,), "str", ragged=True)}) as writer:
        writer.add_episode({"words": [["a"], ["a"], ["a", ""], []]})
    texts = report("show", path, 0)["fields"]["words"]["texts"]
    assert [(entry["step"], entry["text"]) for entry in texts] == [(0, ["a"]), (2, ["a", ""]), (3, [])]


def test_show_gives_a_flags_range_as_numbers(path):
    with es.Writer(path) as writer:
        writer.add_episode({"done": [False, True]})
    (found,) = report("show", path, 0)["fields"]["done"]["dimensions"]
    assert repr((found["min"], found["max"])) == "(0, 1)"


def test_the_sheet_shows_the_first_and_the_last_frame(store, tmp_path):
    run("show", store, 2, "--png", tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        colours = {colour: count for count, colour in sheet.getcolors(1 << 24)}
    assert colours[8 * 29, 0, 0] > 10_000 and colours[0, 0, 0] > 10_000


def test_the_clip_has_each_step_of_each_camera(store, tmp_path):
    run("show", store, 2, "--mp4", tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        assert clip.streams.video[0].average_rate == 10
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)])
    assert frames.shape == (30, 264, 704, 3)
    np.testing.assert_allclose(frames[:, 100, 100, 0], 8 * np.arange(30), atol=6)
    near, far = frames[0, 100, [352 + 16, -3]].astype(int)
    assert near[0] > near[2] + 100 and far[2] > far[0] + 50


@pytest.mark.parametrize(
    ("options", "valid"),
    [
        ("--window -1..2 --pad drop", lambda step, length, _: 1 <= step < length - 2),
        ("--window action=0..3 --window obs/state=-4,0 --pad drop", lambda step, length, _: 4 <= step < length - 3),
        ("--window 0 --skip-first 2 --anchors keep", lambda step, *_: step >= 2 and step % 4 != 3),
        ("--n-step 3", lambda step, length, id_: step < length - (id_ > 2)),
        ("--action-horizon 4 --pad drop", lambda step, length, _: step < length - 3),
    ],
)
def test_samples_lists_the_steps_that_a_loop_finds(store, options, valid):
    expected = [(id_, step) for id_, length in enumerate(LENGTHS) for step in range(length) if valid(step, length, id_)]
    found = report("samples", store, "--list", *options.split())
    listed = {r["index"] + at: (r["id"], r["step"] + at) for r in found["runs"] for at in range(r["count"])}
    assert listed == dict(enumerate(expected)) and found["valid"] == len(expected)
    assert sum(left["steps"] for left in found["left_out"]) == 64 - len(expected)
    assert f"{len(expected)} of 64 steps are valid" in run("samples", store, "--list", *options.split()).stdout


def test_samples_are_counted_whatever_the_other_fields_are(path, tmp_path):
    with es.Writer(path) as writer:
        writer.add_episode({"obs": np.zeros(4), "reward": np.ones((4, 2))}, values={"goal": 1.0})
    assert report("samples", path)["valid"] == 3 and report("samples", path, "--window", "goal=0")["valid"] == 4
    with es.Writer(tmp_path / "blind") as writer:
        writer.add_episode({"action": np.zeros(4)})
    assert "give --window" in run("samples", tmp_path / "blind", status=1).stderr


def test_pusht_has_the_samples_of_diffusion_policy(shared, path):
    import_dataset([shared / "data/zarr/pusht_cchi_lowdim"], path)
    found = report("samples", path, "--window", "-1..14", "--skip-last", 7)
    assert (found["episodes"], found["steps"], found["valid"]) == (206, 25_650, 24_208)
    assert "24208" in json.dumps(json.loads((shared / "reference/diffusion_policy.json").read_text()))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("show", "`episodestore ls` lists"),
        ("show 99999999999999999999999", "whole numbers"),
        ("ls --all --limit 3", "--all or --limit"),
        ("show 9", "no episode with id 9"),
        ("show 0 nope", "there is no field 'nope'"),
        ("show 0 action --mp4 clip.mp4", "needs a camera"),
        ("show 0 --png nowhere/sheet.png", "No such file"),
        ("show 0 --mp4 nowhere/clip.mp4", "No such file"),
        ("show 0 --fps 3", "with --mp4"),
        ("ls --sort lenght", "no episode has one named 'lenght'"),
        ("ls --task stak", "its tasks are 'stack', 'pour'"),
        ("info --ids 5-2", "such as 3,7-9"),
        ("samples --window 3..1", "such as -1..14"),
        ("samples --window nope=0", "there is no field 'nope'"),
        ("samples --window 0 --n-step 2", "leave out --window"),
        ("samples --skip-last 2", "give --window too"),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(store, tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(tmp_path)
    command, *options = line.split()
    result = run(command, store, *options, status=None)
    assert result.exit_code and not result.stdout and words in result.stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("signature", [None, SIGNATURE])
def test_an_empty_store_has_empty_reports(path, signature):
    es.Writer(path, signature).close()
    assert report("info", path)["lengths"] is None and "0 episodes" in run("info", path).stdout
    assert report("ls", path, "--sort", "task") == {"total": 0, "episodes": []}
    assert report("doctor", path)["findings"] == []


@pytest.mark.parametrize("length", [1, 6000])
def test_odd_fields_and_extreme_values_can_be_shown_and_examined(path, tmp_path, length):
    rng = np.random.default_rng(0)
    steps = {
        "obs/huge": rng.choice([-1.7e308, 1.7e308], (length, 2)),
        "obs/void": np.full(length, np.nan, np.float16),
        "obs/empty": np.zeros((length, 0, 3)),
        "obs/complex": np.full((length, 2), 1 + 1j),
        "obs/pixel": np.ones((length, 1, 1, 3), np.uint8),
        "obs/words": np.full((length, 2), "ü"),
        "action": np.full(length, 2**64 - 1, np.uint64),
        "timestamp": np.arange(length, dtype=np.uint32),
    }
    with es.Writer(path) as writer:
        writer.add_episode(steps, values={"note": "hi", "goal": np.ones((16, 16, 3), np.uint8)}, task="拿起")
    assert list(report("show", path, 0, "--png", tmp_path / "a.png")["fields"]) == list(es.open(path).signature)
    assert "nan to" in run("show", path, 0).stdout and "拿起" in run("info", path).stdout
    assert "complex128[2], magnitudes" in run("show", path, 0, "obs/complex").stdout
    assert report("doctor", path, status=1)["findings"][0]["field"] == "obs/void"
