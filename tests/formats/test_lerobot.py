import itertools
import json
import re
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import episodestore as es
from episodestore.formats.lerobot import footage
from tests.codecs.pictures import decode_file, image_file, psnr
from tests.formats.array_sets import imported, rows
from tests.formats.lerobot_sets import (
    ANNOTATION,
    CAMERA,
    FPS,
    annotate,
    build,
    edit_info,
    edit_table,
    film,
    write_video,
)

DATA, EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


def source_frames(root):
    return np.concatenate([decode_file(file) for file in sorted(root.rglob("*.mp4"))])


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_columns_tasks_names_and_splits_are_kept(root, path, version):
    store, notes = imported(build(root, version, camera=None), path)
    assert rows(store, "action").tolist() == [[n, -n] for n in range(15)]
    assert [(len(e), e.task, e.attrs["split"]) for e in store] == [
        (6, "lift", "train"),
        (5, "drop", "train"),
        (4, "lift", "val"),
    ]
    assert store.signature["action"] == es.Field((2,), "float32", names=["pan", "tilt"])
    assert (store.attrs["fps"], store.attrs["robot"]) == (10, "arm")
    assert not any(e.terminated or e.truncated or e.final for e in store)
    assert "skipped" not in notes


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
    monkeypatch.setattr(footage, "MOST_BYTES", 10_000)
    with pytest.raises(es.EpisodeStoreError) as stop:
        imported(root, path, skip_bad=True)
    for choice in "--set pixels=exact", *(f"--codec {CAMERA}={codec}" for codec in ("video", "jpeg", "png")):
        assert re.search(rf"{choice} \((exact|lossy), about [\d.]+ GB\)", str(stop.value))
    assert not path.exists()
    assert np.array_equal(rows(imported(root, path, settings={"pixels": "exact"})[0], CAMERA), source_frames(root))
    assert len(imported(root, path.with_name("lossy"), codecs={CAMERA: "video"})[0]) == 2
    assert len(imported(build(root, lengths=(15, 14)), path.with_name("packets"))[0]) == 2
    monkeypatch.setattr(footage, "MOST_GROWTH", 1000)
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


def test_every_kind_of_column_keeps_its_values(root, path):
    build(root, lengths=(2,), camera=None)
    (root / "side.png").write_bytes(image_file(film(0, 1)[0], "png"))
    depth = np.array([[0.25, 1e-3]], np.float32)
    edit_table(
        root / DATA,
        grid=pa.array([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], pa.list_(pa.list_(pa.int16()))),
        stamp=[2**62 + 1, 0],
        force=[None, 1.5],
        subtask=["größer", None],
        events=[[{"role": "user"}], []],
        depth=[{"bytes": image_file(depth, "tiff"), "path": None}] * 2,
        side=pa.array([{"path": "side.png"}] * 2, pa.struct({"bytes": pa.binary(), "path": pa.string()})),
    )
    (episode,), notes = imported(root, path)
    assert (episode["grid"].dtype, episode["grid"].tolist()) == (np.int16, [[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
    assert episode["stamp"].tolist() == [2**62 + 1, 0]
    assert np.array_equal(episode["force"], [np.nan, 1.5], equal_nan=True)
    assert episode["subtask"].tolist() == ["größer", ""]
    assert list(map(json.loads, episode["events"])) == [[{"role": "user"}], []]
    assert np.array_equal(episode["depth"][1, ..., 0], depth)
    assert np.array_equal(episode["side"][1], film(0, 1)[0])
    assert "kept as JSON" in notes


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ({"arm": ["a"], "hand": ["b"]}, ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        ([["a", "b"]], ("a", "b")),
        (["state"], None),
    ],
)
def test_dimension_names_come_in_several_forms(root, path, names, kept):
    edit_info(build(root, camera=None), features={"action": {"dtype": "float32", "shape": [2], "names": names}})
    assert imported(root, path)[0].signature["action"].names == kept


def test_the_last_rows_flags_give_the_ending(root, path):
    build(root, lengths=(2, 2, 2), per_file=3, camera=None)
    flags = {"next.done": [0, 1, 0, 1, 1, 0], "next.truncated": [0, 0, 0, 1, 0, 0]}
    edit_table(root / DATA, **{name: np.array(values, bool) for name, values in flags.items()})
    assert [(e.terminated, e.truncated) for e in imported(root, path)[0]] == [(1, 0), (0, 1), (0, 0)]


def test_tasks_that_change_within_an_episode_and_its_metadata_are_kept(root, path):
    build(root, lengths=(3, 1), camera=None)
    edit_table(root / DATA, task_index=[1, 1, 0, 1])
    edit_table(root / EPISODES, tasks=[["lift", "drop"], ["drop"]], success=[True, None])
    (first, second), _ = imported(root, path)
    assert (first.task, first["task"].tolist()) == ("drop", ["drop", "drop", "lift"])
    assert first.attrs == {"split": "train", "success": True, "tasks": {"0": "lift", "1": "drop"}}
    assert second.attrs == {"split": "train"}


def test_a_wrong_pointer_to_a_data_file_does_no_harm(root, path):
    edit_table(build(root, camera=None) / EPISODES, **{"data/file_index": [1, 7, 0]})
    assert rows(imported(root, path)[0], "index").tolist() == list(range(15))


def test_a_dataset_that_grew_adds_only_its_new_episodes(root, path):
    imported(build(root, lengths=(6, 5, 4)), path)
    store, _ = imported(build(root, lengths=(6, 5, 4, 3)), path)
    assert [len(episode) for episode in store] == [6, 5, 4, 3]
    write_video(root / VIDEO, [film(8, 6), film(9, 5)])
    assert len(imported(root, path)[0]) == 6


def cut(file):
    file.write_bytes(file.read_bytes()[:-200])


def blank(file):
    data = file.read_bytes()
    middle = (data.index(b"mdat") + data.index(b"moov")) * 2 // 3
    file.write_bytes(data[:middle] + bytes(500) + data[middle + 500 :])


@pytest.mark.parametrize(
    ("suffix", "harm", "cause"),
    [
        ("parquet", lambda file: file.unlink(), "missing"),
        ("parquet", cut, "cannot be read"),
        ("parquet", lambda file: pq.write_table(pq.read_table(file)[:3], file), "5 steps, but .* has 3"),
        ("parquet", lambda file: edit_table(file, action=[[1.0]] * 4 + [[1.0, 2.0]]), "different lengths"),
        ("mp4", lambda file: file.unlink(), "No such file"),
        ("mp4", cut, "mp4"),
        ("mp4", blank, "damaged"),
        ("mp4", lambda file: file.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        ("mp4", lambda file: write_video(file, [film(0, 3)]), "3 frames for its 5 steps"),
    ],
)
def test_a_bad_episode_is_named_and_can_be_skipped(root, path, suffix, harm, cause):
    harm(next(build(root, "v2.1").rglob(f"episode_000001.{suffix}")))
    with pytest.raises(es.FormatError, match=f"episode_000001.*{cause}"):
        imported(root, path)
    assert [len(episode) for episode in imported(root, path, skip_bad=True)[0]] == [6, 4]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda root: edit_info(root, codebase_version="v4.0"), r"v4\.0.*convert it"),
        (lambda root: edit_info(root, data_path="../{file_index}.parquet"), "outside the dataset"),
        (lambda root: (root / "meta/info.json").write_text("{"), r"info\.json is damaged"),
        (lambda root: cut(root / EPISODES), "is damaged"),
        (lambda root: shutil.rmtree(root / "meta/episodes"), "no meta/episodes"),
    ],
)
def test_bad_metadata_is_refused(root, path, harm, cause):
    harm(build(root, camera=None))
    with pytest.raises(es.FormatError, match=cause):
        imported(root, path)


def test_the_real_v3_set_matches_its_source(shared, path):
    root, camera = shared / "data/lerobot/v30_so101_wrist", "observation.images.wrist"
    store, notes = imported(root, path)
    assert [len(episode) for episode in store] == [383, 386, 379, 382, 90, 162]
    assert (list(store.tasks), store.signature["action"].names[5]) == (["pick and place"], "j5")
    assert "converted" not in notes
    with av.open(str(next(root.rglob("*.mp4")))) as container:
        container.seek(51 * av.time_base)  # The last two episodes start at frame 1530.
        frames = container.decode(video=0)
        for ours, frame in zip(itertools.chain(store[4][camera], store[5][camera]), frames, strict=True):
            assert np.array_equal(ours, frame.to_ndarray(format="rgb24"))


def test_the_real_v2_set_matches_its_source(shared, path):
    root = shared / "data/lerobot/v20_gr00t_picknplace"
    store, notes = imported(root, path)
    assert [len(episode) for episode in store] == [416, 470, 470, 412, 328]
    assert store[4].task == "pick the cupcake from the counter and place it in the plate"
    assert all(episode.terminated for episode in store)
    assert "egoview: meta/info.json declares it" in notes
    assert np.array_equal(store[4]["observation.images.ego_view"], decode_file(next(root.rglob("*4.mp4"))))
    assert store.attrs["modality"]["state"]["neck"] == {"start": 19, "end": 22}
    assert "warning" not in notes


def test_missing_text_is_reported(root, path):
    build(root, "v2.1", lengths=(2,), camera="png")
    edit_table(next(root.rglob("*.parquet")), remark=["slip", None])
    store, notes = imported(root, path)
    assert store[0]["remark"].tolist() == ["slip", ""] and "remark: missing values" in notes


@pytest.mark.parametrize("camera", ["h264", "png"])
@pytest.mark.parametrize("left_out", [CAMERA, "action"])
def test_choosing_other_fields_never_adds_an_episode_again(root, path, camera, left_out):
    imported(build(root, camera=camera), path)
    with es.Writer(path) as writer:
        writer.drop_field(left_out)
    assert len(imported(root, path, exclude=[left_out])[0]) == 3
    imported(root, other := path.with_name("other"), exclude=[left_out])
    assert es.import_dataset(root, other).existing == 3


def test_videos_that_arrive_later_add_no_episode_again(root, path):
    shutil.rmtree(build(root) / "videos")
    imported(root, path)
    assert len(imported(build(root), path, exclude=[CAMERA])[0]) == 3


def test_a_column_that_is_wider_in_a_later_file_is_not_rounded(root, path):
    edit_table(next(build(root, "v2.1", camera=None).rglob("*1.parquet")), action=[[0.1, 0.2]] * 5)
    with pytest.raises(es.FormatError, match=r"episode_000001: .*float32.*float64"):
        imported(root, path)


def test_each_annotation_leads_to_its_own_text_when_two_sets_share_a_store(tmp_path, path):
    first = annotate(build(tmp_path / "a", "v2.0", camera=None), ["lift", "drop", "valid", "slipped"], [2, 3, 0])
    second = annotate(build(tmp_path / "b", "v2.0", (3, 2), None), ["lift", "drop", "blurred", "valid"], [2, 3])
    store, _ = imported([first, second], path)
    texts = [episode.attrs["tasks"][str(episode[ANNOTATION][0])] for episode in store]
    assert texts == ["valid", "slipped", "lift", "blurred", "valid"]


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda root: annotate(root, ["drop", "lift"], [0]), "task_index contradicts"),
        (lambda root: annotate(root, ["lift"], [7]), "validity: it has a number that is not in meta's tasks"),
        (lambda root: edit_info(root, fps=30), "gives 30 fps, but timestamps give 10"),
        (lambda root: edit_info(root, total_frames=9), "counts 9 steps, but meta lists 4"),
        (lambda root: edit_info(root, features={"action": {"shape": [7]}}), "shape [7], but its rows have [2]"),
        (lambda root: edit_table(next(root.rglob("*.parquet")), episode_index=[5] * 4), "another episode_index"),
    ],
)
def test_parts_that_contradict_each_other_are_reported(root, path, harm, said):
    harm(build(root, "v2.1", lengths=(4,), camera=None))
    assert said in imported(root, path)[1]


def test_a_task_number_with_two_texts_is_refused(root, path):
    with (build(root, "v2.1", camera=None) / "meta/tasks.jsonl").open("a") as file:
        file.write('{"task_index": 1, "task": "throw"}')
    with pytest.raises(es.FormatError, match="task 1 two texts, 'drop' and 'throw'"):
        imported(root, path)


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


def test_transitions_find_the_reward(root, path):
    build(root, lengths=(3,), camera=None)
    columns = {"observation.state": [0.0, 1.0, 2.0], "next.reward": [0.0, 0.5, 1.0], "next.done": [False, False, True]}
    edit_table(root / DATA, **columns)
    assert es.Transitions(imported(root, path)[0], gamma=1.0)[np.arange(3)]["reward"].tolist() == [0, 0.5, 1]


def test_another_rate_is_never_only_a_label(root, path):
    with pytest.raises(es.EpisodeStoreError, match="10 fps"):
        imported(build(root, camera=None), path, fps=30)
