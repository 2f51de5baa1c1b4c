"""--resize in `import` and `merge`, and the `cache` command."""

import shutil

import numpy as np
import pytest

import episodestore as es
from episodestore.codecs import ffmpeg
from tests.cli.running import report, run
from tests.store.test_resize import frames_of, worst_psnr, write


def only_picture(store):
    [name] = (name for name, field in store.signature.items() if field.kind == "image")
    return name


@pytest.mark.parametrize(("form", "codec"), [("lerobot", "video"), ("lerobot", "png"), ("robomimic", "raw")])
def test_an_import_stores_what_the_view_gives(path, tmp_path, form, codec):
    store = write(path, codec)
    es.export_dataset(store, tmp_path / "out", format=form, fps=10)
    arguments = ["import", tmp_path / "out", tmp_path / "small", "--resize", "32x32", "--fit", "pad", "--codec", "png"]
    assert any("to 32x32 (pad)" in note["text"] for note in report(*arguments)["notes"])
    small = es.open(tmp_path / "small")
    frames = np.concatenate([episode[only_picture(small)] for episode in small])
    assert worst_psnr(frames, frames_of(store.resize({"obs/front": (32, 32)}, fit="pad"))) >= 35
    assert report(*arguments)["existing"] == 2
    assert "merge --resize" in run(*arguments, "--resize", "24x24", status=1).output


def test_sources_of_two_sizes_share_a_store_with_their_final_frames(tmp_path):
    for edge in (40, 64):
        frames = np.full((6, edge, edge, 3), edge, np.uint8)
        arrays = {"observations": frames[:-1], "next_observations": frames[1:], "actions": np.zeros((5, 2))}
        np.savez(tmp_path / f"{edge}.npz", **arrays, terminals=np.arange(5) == 4)
    es.import_dataset([tmp_path / "40.npz", tmp_path / "64.npz"], tmp_path / "both", resize={"obs": (32, 32)})
    finals = [episode.final["obs"] for episode in es.open(tmp_path / "both")]
    np.testing.assert_equal(finals, [np.full((32, 32, 3), edge) for edge in (40, 64)])


def test_merge_resizes_every_picture_or_those_named(path, tmp_path):
    store = write(path, "png")
    run("merge", path, tmp_path / "all", "--resize", "20 X 28")
    run("merge", path, tmp_path / "named", "--resize", "obs=20x28")
    for name in ("all", "named"):
        assert np.array_equal(frames_of(es.open(tmp_path / name)), frames_of(store.resize({"obs/front": (20, 28)})))


@pytest.mark.parametrize(
    ("size", "message"),
    [("224", "HEIGHTxWIDTH"), ("0x5", "each from 1"), ("wrist=8x8", "matches no"), ("action=8x8", "only pictures")],
)
def test_a_wrong_size_or_field_is_refused_and_makes_no_store(path, tmp_path, size, message):
    es.export_dataset(write(path, "raw"), tmp_path / "in.hdf5", format="robomimic")
    for command, source in (("merge", path), ("import", tmp_path / "in.hdf5"), ("cache", path)):
        result = run(command, source, tmp_path / "new", "--resize", size, status=None)
        assert result.exit_code and message in result.output
        assert not (tmp_path / "new").exists()


def test_a_cache_that_was_filled_ahead_needs_no_decoding(path, tmp_path, monkeypatch):
    write(path)
    with es.Writer(path) as writer:
        writer.trim(0, start=1)
    expected = frames_of(es.open(path).resize({"obs/front": (20, 28)}, fit="crop"))
    filled = report("cache", path, tmp_path / "cache", "--resize", "20x28", "--fit", "crop")
    assert filled == {"sizes": {"obs/front": [20, 28]}, "frames": 16, "cached": 16, "bytes": expected.nbytes}
    monkeypatch.setattr(ffmpeg, "decode", None)
    cached = es.open(path).resize({"obs/front": (20, 28)}, fit="crop", cache=tmp_path / "cache")
    assert np.array_equal(frames_of(cached), expected)


def test_a_cache_with_no_room_says_so(path, tmp_path):
    write(path)
    output = run("cache", path, tmp_path / "cache", "--resize", "20x28", "--gb", "0").output
    assert "has 0 of 17 frames" in output and "at its limit" in output


def test_a_store_never_gets_frames_of_two_fits(path, tmp_path):
    es.export_dataset(write(path, "raw"), tmp_path / "in.hdf5", format="robomimic")
    for command, source in (("merge", path), ("import", tmp_path / "in.hdf5")):
        arguments = [command, source, tmp_path / command, "--resize", "32x32"]
        run(*arguments)
        assert "fit" in run(*arguments, "--fit", "pad", status=1).output
        assert es.open(tmp_path / command).attrs["fit/obs/front"] == "stretch"
        assert "goes with --resize" in run(*arguments[:3], "--fit", "pad", status=None).output


def test_an_import_refuses_a_glob_that_matches_only_numbers(path, tmp_path):
    es.export_dataset(write(path, "raw"), tmp_path / "in.hdf5", format="robomimic")
    refused = run("import", tmp_path / "in.hdf5", tmp_path / "new", "--resize", "act*=8x8", status=1)
    assert "matches no picture" in refused.output


def test_a_compacted_copy_leaves_the_originals_frames_in_the_cache(path, tmp_path):
    write(path)
    run("cache", path, tmp_path / "cache", "--resize", "20x28")
    files = set((tmp_path / "cache").rglob("*"))
    shutil.copytree(path, tmp_path / "copy")
    run("delete", tmp_path / "copy", "--ids", 0)
    run("compact", tmp_path / "copy", "--keep-days", 0)
    run("cache", tmp_path / "copy", tmp_path / "cache", "--resize", "20x28")
    assert files < set((tmp_path / "cache").rglob("*"))
