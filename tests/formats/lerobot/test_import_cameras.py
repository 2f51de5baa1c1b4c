"""Importing LeRobot's video and images with their exact pixels."""

import re
import shutil

import av
import numpy as np
import pytest

import episodestore as es
from episodestore.formats.lerobot.importing import growth
from tests.codecs.pictures import image_file, psnr
from tests.formats.array_sets import imported, rows
from tests.formats.lerobot.sets import (
    CAMERA,
    DATA,
    EPISODES,
    FPS,
    VIDEO,
    build,
    edit_table,
    film,
    source_frames,
    write_video,
)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("camera", ["h264", "hevc", "av1"])
def test_short_gop_video_decodes_exactly_as_its_source(root, path, version, camera):
    store, notes = imported(build(root, version, camera=camera), path)
    assert np.array_equal(rows(store, CAMERA), source_frames(root))
    assert "re-encoded" not in notes


@pytest.mark.parametrize(
    ("camera", "settings", "why"),
    [
        ("h264", {"gop": 250}, "more than 10 frames apart"),
        ("h264", {"gop": 6, "options": {"x264-params": "b-adapt=0"}}, "B-frames"),
        ("h264", {"gop": 6, "options": {"x264-params": "b-adapt=0:open-gop=1"}}, "frames apart"),
        ("hevc", {"options": {"x265-params": "log-level=none:pools=none:b-adapt=0"}}, "B-frames"),
    ],
)
def test_other_video_keeps_its_exact_pixels_unless_a_lossy_codec_is_asked_for(root, path, camera, settings, why):
    store, notes = imported(build(root, lengths=(15, 14), camera=camera, **settings), path)
    assert np.array_equal(rows(store, CAMERA), source_frames(root))
    assert why in notes
    lossless, _ = imported(root, path.with_name("png.zarr"), codecs={CAMERA: "png"})
    assert np.array_equal(rows(lossless, CAMERA), source_frames(root))
    lossy, notes = imported(root, path.with_name("lossy.zarr"), codecs={CAMERA: "video"})
    assert 32 < min(map(psnr, rows(lossy, CAMERA), source_frames(root))) < 60
    assert "lossy, as asked" in notes


def test_costly_exact_pixels_stop_the_import_first_with_each_choice(root, path, monkeypatch):
    build(root, lengths=(15, 14), gop=250)
    monkeypatch.setattr(growth, "MOST_BYTES", 10_000)
    with pytest.raises(es.EpisodeStoreError) as stop:
        imported(root, path, skip_bad=True)
    for choice in "--set pixels=exact", *(f"--codec {CAMERA}={codec}" for codec in ("video", "jpeg", "png")):
        assert re.search(rf"{choice} \((exact|lossy), about [\d.]+ GB\)", str(stop.value))
    assert not path.exists()
    assert np.array_equal(rows(imported(root, path, settings={"pixels": "exact"})[0], CAMERA), source_frames(root))
    assert len(imported(root, path.with_name("lossy"), codecs={CAMERA: "video"})[0]) == 2
    assert len(imported(build(root, lengths=(15, 14)), path.with_name("packets"))[0]) == 2
    monkeypatch.setattr(growth, "MOST_GROWTH", 1000)
    assert len(imported(build(root, lengths=(15, 14), gop=250), path.with_name("in proportion"))[0]) == 2


def test_ten_bit_video_is_refused_by_name_or_kept(root, path):
    build(root, lengths=(4,), pix_fmt="yuv420p10le")
    with pytest.raises(es.FormatError, match=f"{CAMERA}.*10-bit.*bits=16.*bits=8"):
        imported(root, path)
    with av.open(str(root / VIDEO)) as container:
        deep = [frame.to_ndarray(format="rgb48le") for frame in container.decode(video=0)]
    assert np.array_equal(rows(imported(root, path, settings={"bits": 16})[0], CAMERA), deep)
    assert np.array_equal(
        rows(imported(root, path.with_name("8"), settings={"bits": 8})[0], CAMERA), source_frames(root)
    )


@pytest.mark.parametrize("short", [0, 1, 2])
@pytest.mark.parametrize("missing", [1, 2, 3])
@pytest.mark.parametrize("table", ["true", "true starts", "from the rows"])
def test_a_short_clip_never_takes_a_neighbours_frames(root, path, short, missing, table):
    build(root, lengths=(6, 6, 6), per_file=3)
    counts = [6 - missing * (index == short) for index in range(3)]
    write_video(root / VIDEO, [film(index, count) for index, count in enumerate(counts)])
    edges = np.cumsum([0, *counts])
    if table != "from the rows":
        stops = edges[1:] if table == "true" else edges[:-1] + 6
        times = {f"videos/{CAMERA}/from_timestamp": edges[:-1] / FPS, f"videos/{CAMERA}/to_timestamp": stops / FPS}
        edit_table(root / EPISODES, **times)
    # Where the file's length is the only sign, and its keyframes give no other, any of its episodes may be short.
    stated_end_is_wrong = table == "from the rows" or (table == "true starts" and short == 2)
    if stated_end_is_wrong and missing == 2:
        with pytest.raises(es.FormatError, match=r"episode_000000.*meta gives it 1\.8 s"):
            imported(root, path, skip_bad=True)
        return
    with pytest.raises(es.FormatError, match=f"episode_00000{short}.*{CAMERA}"):
        imported(root, path)
    sound = [index for index in range(3) if index < short or (index > short and table != "from the rows")]
    store = imported(root, path, skip_bad=True)[0] if sound else []
    for index, episode in zip(sound, store, strict=True):
        assert np.array_equal(episode[CAMERA], source_frames(root)[edges[index] : edges[index + 1]])


def test_an_episode_that_starts_between_keyframes_keeps_its_exact_pixels(root, path):
    build(root, lengths=(5, 6))
    write_video(root / VIDEO, [film(0, 11)], options={"x264-params": "scenecut=0"})
    assert np.array_equal(rows(imported(root, path)[0], CAMERA), source_frames(root))


def test_a_video_with_more_frames_than_steps_is_paired_by_timestamp(root, path):
    build(root, "v2.1", lengths=(4,))
    write_video(next(root.rglob("*.mp4")), [film(0, 9)])
    edit_table(next(root.rglob("*.parquet")), timestamp=[0.1, 0.29, 0.31, 0.7])
    store, notes = imported(root, path, codecs={CAMERA: "zstd"})
    assert np.array_equal(store[0][CAMERA], source_frames(root)[[1, 3, 3, 7]])
    assert "paired by timestamp" in notes


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("camera", ["png", "jpeg"])
def test_images_in_parquet_are_stored_as_they_are(root, path, version, camera):
    store, _ = imported(build(root, version, lengths=(20, 3, 9), camera=camera), path)
    stored = b"".join(file.read_bytes() for file in (path / "steps").rglob("*") if file.is_file())
    assert store.signature[CAMERA].codec == camera
    for index, episode in enumerate(store):
        assert psnr(episode[CAMERA], film(index, len(episode))) > 35
        assert image_file(film(index, len(episode))[-1], camera) in stored


def test_videos_that_arrive_later_add_no_episode_again(root, path):
    shutil.rmtree(build(root) / "videos")
    imported(root, path)
    assert len(imported(build(root), path, exclude=[CAMERA])[0]) == 3


def test_a_later_image_is_never_changed_to_fit_the_first(root, path):
    build(root, lengths=(2,), camera=None)
    first, second = film(0, 2)
    edit_table(
        root / DATA, side=[{"bytes": image_file(*one), "path": ""} for one in ((first, "jpeg"), (second, "png"))]
    )
    with pytest.raises(es.FormatError, match="--codec side=png"):
        imported(root, path)
    assert np.array_equal(imported(root, path.with_name("png"), codecs={"side": "png"})[0][0]["side"][1], second)
    edit_table(root / DATA, side=[{"bytes": image_file(one, "png"), "path": ""} for one in (first[..., 0], second)])
    with pytest.raises(es.FormatError, match=r"cannot hold a later one of uint8\[64, 96, 3\]"):
        imported(root, path.with_name("grey"))
