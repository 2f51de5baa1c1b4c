"""The commands on stores with optional fields, streams and times. None takes a missing value for a zero."""

import shutil

import av
import numpy as np
import pytest

import episodestore as es
from episodestore.display import timing
from tests.cli.running import report, run
from tests.rigs import rig
from tests.rigs.rig import MS, SIGNATURE

MAY_BE_MISSING = [name for name, field in SIGNATURE.items() if field.optional or field.stream]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig") / "rig.zarr"
    luck = np.random.default_rng(3)
    with es.Writer(path, SIGNATURE) as writer:
        signature = es.open(path).signature  # It says which fields are observations.
        writer.extend(rig.take(signature, luck) for _ in range(8))
    return path


@pytest.fixture
def copied(recorded, path):
    return shutil.copytree(recorded, path)


def has_value(episode, name):
    """Say for each step whether it has a value, of a field that is not ragged."""
    mask = episode[f"mask/{name}"]
    return mask.reshape(len(episode), -1).any(axis=1) if mask.ndim else np.full(len(episode), mask)


@pytest.mark.parametrize("only_times", [False, True])
def test_every_command_runs_and_never_names_the_clock(recorded, path, tmp_path, only_times):
    if only_times:
        with es.Writer(path) as writer:
            writer.add_episode({"action": np.eye(4), "obs/x": np.arange(4.0)}, times=[5, 5.1, 5.2, 5.6])
    else:
        shutil.copytree(recorded, path)
    first = es.open(path).version
    for command, *arguments in [
        ["ls"],
        ["stats"],
        ["samples"],
        ["samples", "--window", "-0.1,0s"],
        ["doctor"],
        ["field add", "extra", "--value", "1"],
        ["field add", "obs/extra", "--value", "[1,2]"],
        ["split", 0, "--at-steps", 1],
        ["field update", "action", "--to-degrees"],
        ["diff", first],
        ["show", 0],
        ["info"],
        ["info", "--at", first],
    ]:
        words = [*command.split(), path, *arguments]
        assert "sample/time" not in run(*words).output
        if command not in ("field add", "split"):
            assert "sample/time" not in str(report(*words))
    run("show", path, 0, "--png", tmp_path / "sheet.png")
    store = es.open(path)
    assert "sample/time" not in store._repr_html_() + "".join(episode._repr_html_() for episode in store)


def test_info_counts_what_the_episodes_have(recorded):
    store = es.open(recorded)
    found = report("info", recorded)
    for name in MAY_BE_MISSING:
        field = SIGNATURE[name]
        coverage = found["fields"][name]["coverage"]
        if not field.ragged:
            assert coverage["share"] == pytest.approx(np.concatenate([has_value(e, name) for e in store]).mean())
        if field.stream:
            times = [times for episode in store if len(times := episode.readings(name)[0])]
            rate = sum(len(some) - 1 for some in times) / sum(np.ptp(some) / 1e9 for some in times)
            assert (coverage["episodes"], coverage["readings"]) == (len(times), sum(map(len, times)))
            assert coverage["rate"] == pytest.approx(rate)
        else:
            assert coverage["episodes"] == sum(name in episode for episode in store)
    force = found["fields"]["obs/force"]
    assert force["bytes"] >= force["coverage"]["readings"] * (8 + 8)
    assert found["bytes"] >= sum(field["bytes"] for field in found["fields"].values()) + 8 * store.num_steps
    assert found["duration"]["seconds"] == pytest.approx(sum(np.diff(e.times_ns).mean() * len(e) for e in store) / 1e9)
    assert f"{force['coverage']['readings']} readings" in store._repr_html_()


def test_info_estimates_a_large_store_from_a_few_episodes(path, monkeypatch):
    monkeypatch.setattr(timing, "_QUICKLY_READ", 3)
    with es.Writer(path, {"x": es.Field((), "f4"), "held": es.Field((), "f4", stream=True, max_age=np.inf)}) as writer:
        take = {"steps": {"x": np.ones(10)}, "times": np.arange(10) / 10, "streams": {"held": ([0.5, 0.7], [1, 2])}}
        writer.extend([take] * 9)
        writer.add_episode({"x": np.ones(10)}, times=np.arange(10) / 10)
    for options, estimated in (([], True), (["--all"], False)):
        found = report("info", path, *options)
        wanted = {"episodes": 9, "share": 0.45, "readings": 18, "rate": 5, "estimated": estimated}
        assert found["fields"]["held"]["coverage"] == pytest.approx(wanted)
        assert found["fields"]["held"]["max_age"] == "inf"
        assert found["duration"] == pytest.approx({"seconds": 10, "min_fps": 10, "max_fps": 10, "estimated": estimated})


def test_show_gives_the_extremes_of_real_values_and_of_all_readings(recorded):
    for episode in es.open(recorded):
        fields = report("show", recorded, episode.id)["fields"]
        real = {
            name: episode[name][:, 0][episode[f"mask/{name}"].reshape(len(episode), -1)[:, 0]]
            for name in ("obs/touch", "grip")
        }
        real["obs/force"] = episode.readings("obs/force")[1][:, 0]
        for name, values in real.items():
            first = fields[name]["dimensions"][0]
            assert [first["min"], first["max"]] == ([values.min(), values.max()] if len(values) else ["nan", "nan"])
            assert fields[name]["missing"] == np.count_nonzero(~has_value(episode, name))
        assert ("value" in fields["weight"]) == ("weight" in episode)


def test_sparklines_and_clips_show_gaps(path, tmp_path):
    signature = {
        "camera": es.Field((16, 16, 3), "uint8", optional=True),
        "force": es.Field((), "float32", stream=True),
    }
    times = np.r_[0:2000, 5000:9001]
    frames = [np.zeros((16, 16, 3), np.uint8), None] * 5
    with es.Writer(path, signature) as writer:
        writer.add_episode(
            {"camera": frames}, times_ns=np.arange(10) * 1000 * MS, streams={"force": (times * MS, times == 6500)}
        )
    line = "".join(glyph * 4 for glyph in "▁▁▁  ▁▁█▁▁")
    assert line in run("show", path, 0).output
    run("show", path, 0, "--mp4", tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        assert clip.streams.video[0].average_rate == 1
        assert [frame.to_ndarray(format="rgb24").mean() > 50 for frame in clip.decode()] == [False, True] * 5


def test_samples_takes_readings_and_seconds_and_explains_masks(recorded):
    offsets = {"obs/force": es.Readings(range(-3, 1)), "grip": es.Seconds([-0.1, 0, 0.25])}
    wanted = es.Windows(es.open(recorded), offsets, pad="drop").explain().split("\n")
    words = ["samples", recorded, "--window", "obs/force=-3..0r", "--window", "grip=-.1,0,0.25s", "--pad", "drop"]
    assert all(line in run(*words).output for line in wanted)
    masked = report(*words)["masked"]
    assert masked == wanted[-len(masked) :]
    assert "0,0.1s" in run("samples", recorded, "--window", "grip=0.1", status=2).output
    assert "is no stream" in run("samples", recorded, "--window", "grip=0r", status=1).output


def test_a_conversion_changes_readings_and_real_values_and_keeps_masks(copied):
    with es.Writer(copied) as writer:
        writer.trim([episode.id for episode in es.open(copied) if len(episode) > 3], 1, 3)
    before = es.open(copied)
    names = ["obs/force", "obs/scan", "obs/touch", "obs/points", "grip", "weight"]
    for name in names:
        run("field", "update", copied, name, "--offset", "-1")
    run("field", "update", copied, "event", "--value", "same")
    for old, new in zip(before, es.open(copied)):
        for name in [*names, "event"]:
            np.testing.assert_array_equal(new.with_final(f"mask/{name}"), old.with_final(f"mask/{name}"))
        for name in names:
            read = (lambda e, key: e.readings(key)[1]) if SIGNATURE[name].stream else es.Episode.with_final
            real = read(old, f"mask/{name}")
            np.testing.assert_array_equal(read(new, name)[real], read(old, name)[real] - 1)
            assert not read(new, name)[~real].any()
        np.testing.assert_array_equal(new.readings("event")[0], old.readings("event")[0])
    lacking = next(episode.id for episode in before if "weight" not in episode)
    assert "has no value" in run("field", "update", copied, "weight", "--value", 1, "--ids", lacking, status=1).output


def test_diff_tells_updates_from_trims_and_copies(copied):
    store = es.open(copied)
    trimmed, updated = [e.id for e in store if len(e) > 3 and "obs/force" in e and "grip" in e][:2]
    run("trim", copied, "--ids", trimmed, "--start", 1, "--stop", -1)
    run("field", "optional", copied, "action")
    run("field", "optional", copied, "obs/top")
    assert report("diff", copied, store.version)["fields"]["updated"] == []
    for name in ("action", "grip", "obs/force"):
        run("field", "update", copied, name, "--scale", 2, "--ids", updated)
    found = report("diff", copied, store.version)
    changed = {change["id"]: (bool(change["steps"]), change["values"]) for change in found["episodes"]["changed"]}
    assert changed == {trimmed: (True, []), updated: (False, ["action", "grip", "obs/force"])}
    assert [change["name"] for change in found["fields"]["changed"]] == ["action", "obs/top"]
