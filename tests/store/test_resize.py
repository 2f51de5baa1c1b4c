"""Pictures at another size, with and without the cache."""

import errno
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import episodestore as es
from episodestore.codecs import ffmpeg
from episodestore.io import frame_cache
from tests.codecs.pictures import pictures
from tests.rigs import rig

SIZE = (20, 28)
SHAPE = (48, 64, 3)


def antialiased(frames, size):
    """This is the call that torchvision's `resize` makes."""
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(np.array(frames, np.float32)).permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(tensor, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1).numpy()


def worst_psnr(frames, reference):
    errors = np.square(frames.astype(np.float64) - reference).reshape(len(frames), -1).mean(axis=1)
    return 10 * np.log10(255**2 / max(errors.max(), 1e-9))


def write(path, codec="video", lengths=(9, 8), shape=SHAPE):
    frames = pictures(sum(lengths), shape)
    with es.Writer(
        path, {"obs/front": es.Field(shape, "uint8", codec=codec), "action": es.Field((), "int64")}
    ) as writer:
        for part in np.split(frames, np.cumsum(lengths)[:-1]):
            writer.add_episode({"obs/front": part, "action": np.arange(len(part))})
    return es.open(path)


def frames_of(store):
    return np.concatenate([episode["obs/front"] for episode in store])


@pytest.mark.parametrize("codec", ["raw", "zstd", "lz4", "png", "jpeg", "video"])
@pytest.mark.parametrize("shape", [SHAPE, (45, 63, 1)])
def test_every_codec_gives_torchvisions_pixels_and_the_same_through_the_cache(path, tmp_path, codec, shape):
    store = write(path, codec, shape=shape)
    for size in (SIZE, (70, 30)):
        small = store.resize({"obs/front": size})
        assert small.signature["obs/front"].shape == (*size, shape[2]) and store.signature["obs/front"].shape == shape
        frames = frames_of(small)
        assert worst_psnr(frames, antialiased(frames_of(store), size)) >= 35
        assert worst_psnr(frames, np.array([es.resize(frame, size) for frame in frames_of(store)])) >= 35
        for _ in range(2):
            assert np.array_equal(frames_of(store.resize({"obs/front": size}, cache=tmp_path / "cache")), frames)


@pytest.mark.parametrize("codec", ["jpeg", "video"])
def test_fine_and_saturated_detail_keeps_the_bound_too(path, codec):
    luck = np.random.default_rng(0)
    patterns = [luck.integers(0, 2, (96, 128, 3)).repeat(edge, 0).repeat(edge, 1)[:96, :128] for edge in (1, 3, 7, 21)]
    frames = np.array([100 + contrast * pattern for pattern in patterns for contrast in (10, 30, 60, 150)], np.uint8)
    es.Writer(path, {"obs/front": es.Field((96, 128, 3), "uint8", codec=codec)}).add_episode({"obs/front": frames})
    store = es.open(path)
    for size in ((48, 64), (45, 45), (20, 20)):
        assert worst_psnr(frames_of(store.resize({"obs/front": size})), antialiased(frames_of(store), size)) >= 35


@pytest.mark.parametrize("codec", [None, "jpeg"])
def test_real_footage_keeps_the_bound(shared, path, codec):
    camera = "observation.images.cam_high"
    es.import_dataset(shared / "data/lerobot/v21_unitree_g1_partial", path, skip_bad=True, fields=[camera])
    frames = es.open(path).take(camera, 0, range(0, 390, 49))
    store = es.open(path)
    steps = range(0, 390, 49)
    if codec:
        es.Writer(path.with_name(codec), {camera: es.Field((480, 640, 3), "uint8", codec=codec)}).add_episode(
            {camera: frames}
        )
        store = es.open(path.with_name(codec))
        steps = range(len(frames))
    full = store.take(camera, 0, steps)
    assert worst_psnr(store.resize({camera: (224, 224)}).take(camera, 0, steps), antialiased(full, (224, 224))) >= 42
    cropped = store.resize({camera: (224, 224)}, fit="crop").take(camera, 0, steps)
    assert worst_psnr(cropped, antialiased(full[:, :, 80:560], (224, 224))) >= 35


def test_crop_and_pad_keep_the_aspect_ratio(path):
    store = write(path, "raw")
    full = frames_of(store)
    cropped = frames_of(store.resize({"obs/front": (24, 24)}, fit="crop"))
    padded = frames_of(store.resize({"obs/front": (32, 32)}, fit="pad"))
    assert worst_psnr(cropped, antialiased(full, (24, 32))[:, :, 4:28]) >= 50
    assert worst_psnr(padded[:, 4:28], antialiased(full, (24, 32))) >= 50
    assert not padded[:, :4].any() and not padded[:, 28:].any()
    assert np.array_equal(es.resize(full[0], (32, 32), fit="pad"), padded[0])


def test_depth_and_labels_take_the_nearest_pixel_and_other_layouts_keep_theirs(path):
    luck = np.random.default_rng(0)
    steps = {
        "obs/depth": luck.integers(1, 60000, (2, 48, 63), np.uint16),
        "obs/seg": luck.integers(0, 5, (2, 48, 63, 1), np.uint8) * 50,
        "obs/first": luck.random((2, 3, 48, 63), np.float32),
    }
    es.Writer(path).add_episode(steps)
    [small] = es.open(path).resize(dict.fromkeys(steps, (16, 21)))
    for name in ("obs/depth", "obs/seg"):
        assert np.array_equal(small[name], steps[name][:, 1::3, 1::3])
    expected = antialiased(np.moveaxis(steps["obs/first"], 1, 3), (16, 21))
    assert np.allclose(np.moveaxis(small["obs/first"], 1, 3), expected, atol=1e-4)
    assert np.array_equal(es.resize(steps["obs/depth"][0], (16, 21)), small["obs/depth"][0])
    assert np.array_equal(es.resize(steps["obs/seg"][0], (16, 21), kind="labels"), small["obs/seg"][0])


def test_a_resized_view_works_wherever_a_store_does(path, tmp_path):
    luck = np.random.default_rng(2)
    with es.Writer(path, rig.SIGNATURE) as writer:
        writer.extend(rig.take(writer.signature, luck) for _ in range(6))
        writer.trim(3, 1)
        writer.annotate(2, "part", 1, 2, "middle")
    store = es.open(path)
    cameras = dict.fromkeys(["obs/top", "obs/wrist", "obs/side"], (8, 6))
    small = pickle.loads(pickle.dumps(store[1:].resize(cameras, cache=tmp_path / "cache"))).refresh()
    for make in (
        lambda one: es.Windows(one, {"obs/top": [-1, 0], "obs/wrist": es.Seconds([0.1]), "obs/side": es.Readings(-1)}),
        lambda one: es.Transitions(one, reward=None, frame_stack=2),
        lambda one: es.Mixture([es.Sequences(one, 2), es.Sequences(one.segments("part"), 2)]),
    ):
        batch = make(small)[:]
        for key, values in make(store[1:])[:].items():
            is_camera = key.removeprefix("next/") in cameras
            assert (
                np.allclose(batch[key], values[..., :8, :6, :], atol=3)
                if is_camera
                else np.array_equal(batch[key], values)
            )
    assert small.stats("obs/top").count == small.num_steps * 48
    es.merge(small, tmp_path / "copy", codecs=dict.fromkeys(cameras, "png"))
    assert list(rig.read(es.open(tmp_path / "copy")).values()) == list(rig.read(small).values())
    es.merge(small, tmp_path / "video")
    assert es.open(tmp_path / "video").signature == small.signature and es.verify(tmp_path / "video") == []


@pytest.mark.parametrize("codec", ["jpeg", "video"])
@pytest.mark.parametrize("form", ["lerobot", "robomimic", "mcap"])
def test_an_export_has_the_resized_frames(path, tmp_path, codec, form):
    small = write(path, codec).resize({"obs/front": (32, 32)})
    es.export_dataset(small, tmp_path / "out", format=form, fps=10)
    es.import_dataset(tmp_path / "out", tmp_path / "back")
    back = es.open(tmp_path / "back")
    [name] = (name for name, field in back.signature.items() if field.kind == "image")
    assert worst_psnr(back[0][name], small[0]["obs/front"]) >= 25


def test_a_bucket_gives_the_same_frames(site, path, tmp_path):
    store = write(path, shape=(96, 128, 3))
    site.publish(path)
    for cache in (None, tmp_path / "cache", tmp_path / "cache"):
        windows = [
            es.Windows(one.resize({"obs/front": SIZE}, cache=where), {"obs/front": [-1, 0]})
            for one, where in ((site.open(), cache), (store, None))
        ]
        np.testing.assert_equal(*(list(es.Sampler(samples, 4)) for samples in windows))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.resize({"action": SIZE}), "only pictures"),
        (lambda store: store.resize({"obs/back": SIZE}), "no field"),
        (lambda store: store.resize({"obs/front": 224}), r"\(height, width\)"),
        (lambda store: store.resize({"obs/front": (0, 5)}), "each from 1"),
        (lambda store: store.resize((224, 224)), "takes a dict"),
        (lambda store: store.resize({"obs/front": SIZE}, cache=__file__), "is a file"),
        (lambda store: store.resize({"obs/front": SIZE}, cache=""), "a folder on this machine"),
        (lambda _: es.resize(None, SIZE), "takes one picture"),
        (lambda store: es.export_dataset(store.path, "out", format="mcap"), "call es.open"),
        (lambda store: store.resize({"obs/front": SIZE}, fit="cover"), "stretch"),
        (lambda store: store.resize({"obs/front": SIZE}, cache_gb=5), "goes with cache="),
        (lambda store: store.resize({"obs/front": SIZE}).resize({"obs/front": SIZE}), "resized already"),
        (lambda store: es.Writer(store.path).tag("small", store.resize({"obs/front": SIZE})), "before you resize"),
        (lambda store: es.resize(np.zeros((2, 8, 8, 3), np.uint8), SIZE), "one picture"),
    ],
)
def test_what_cannot_be_resized_is_refused(path, call, message):
    with pytest.raises(es.EpisodeStoreError, match=message):
        call(write(path, "raw"))


@pytest.fixture
def decodes(monkeypatch):
    """The number of packets in each decoding."""
    counts = []
    decode = ffmpeg.decode
    monkeypatch.setattr(ffmpeg, "decode", lambda *given: (counts.append(len(given[2])), decode(*given)))
    return counts


def cached(store, cache, **options):
    return store.resize({"obs/front": SIZE}, cache=cache, **options)


def check(store, cache, **options):
    assert np.array_equal(frames_of(cached(store, cache, **options)), frames_of(cached(store, None)))


def slot_files(cache):
    return list(cache.glob("*/*/*/*"))


def test_a_miss_keeps_its_whole_keyframe_group_so_an_epoch_decodes_each_packet_once(path, tmp_path, decodes):
    small = cached(write(path), tmp_path / "cache")
    decodes.clear()
    for _ in range(2):
        for step in np.random.default_rng(0).permutation(9):
            small.take("obs/front", 0, step)
    assert sorted(decodes) == [1, 2, 2, 2, 2]


@pytest.mark.parametrize("harm", ["delete", "cut", "flip", "swap", "file in its place"])
def test_a_harmed_cache_gives_no_wrong_frame(path, tmp_path, harm):
    cache = tmp_path / "cache"
    small = cached(write(path), cache)
    expected = frames_of(small)
    [file] = slot_files(cache)
    data = bytearray(file.read_bytes())
    slot = np.prod(SIZE) * 3 + 16
    if harm in ("delete", "file in its place"):
        shutil.rmtree(cache)
    else:
        data[100] ^= harm == "flip"
        file.write_bytes(data[: 3 * slot + 50] if harm == "cut" else data[slot:] if harm == "swap" else data)
    if harm == "file in its place":
        cache.touch()
    assert np.array_equal(frames_of(small), expected) and np.array_equal(frames_of(small), expected)


def test_edits_and_copies_that_went_their_own_way_get_their_own_frames(path, tmp_path):
    cache = tmp_path / "cache"
    check(write(path), cache)
    twin = shutil.copytree(path, tmp_path / "twin")
    for level, where in ((50, path), (200, twin)):
        es.Writer(where).add_episode({"obs/front": np.full((4, *SHAPE), level, np.uint8), "action": range(4)})
    check(es.open(path), cache)
    shutil.rmtree(path)
    twin.rename(path)  # The same place, array and rows, with other frames.
    check(es.open(path), cache)
    with es.Writer(path) as writer:
        writer.trim(0, 3)
        check(es.open(path), cache)
        writer.update_field("obs/front", lambda episode: 255 - episode["obs/front"], ids=[1])
        check(es.open(path), cache)
        check(es.open(path, version=3), cache)
        writer.compact(keep_days=0)
    check(es.open(path), cache)
    assert len(slot_files(cache)) == 1


def test_a_full_cache_stops_filling(path, tmp_path, monkeypatch, decodes):
    monkeypatch.setattr(frame_cache, "_FILE_BYTES", 8000)
    store = write(path)
    check(store, tmp_path / "cache", cache_gb=15e-6)
    assert 0 < sum(file.stat().st_size for file in slot_files(tmp_path / "cache")) <= 15_000
    decodes.clear()
    frames_of(cached(store, tmp_path / "cache", cache_gb=15e-6))
    assert sum(decodes) == 17 - 8


def test_by_default_the_cache_leaves_half_of_the_free_disk(path, tmp_path, monkeypatch):
    monkeypatch.setattr(frame_cache, "_FILE_BYTES", 8000)
    monkeypatch.setattr(frame_cache, "_LEFT_FREE", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**6, 0, 30_000))
    check(write(path), tmp_path / "cache")
    assert len(slot_files(tmp_path / "cache")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_full_disk_does_not_stop_the_reading(path, tmp_path):
    store = write(path)
    check(store, tmp_path / "cache")
    [file] = slot_files(tmp_path / "cache")
    file.unlink()
    file.symlink_to("/dev/full")
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        file.write_bytes(b"x")
    check(store, tmp_path / "cache")


FILLING = """
import sys, episodestore as es
small = es.open(sys.argv[1]).resize({"obs/front": (20, 28)}, cache=sys.argv[2])
plain = es.open(sys.argv[1]).resize({"obs/front": (20, 28)})
for step in range(300):
    assert (small.take("obs/front", 0, step % 40) == plain.take("obs/front", 0, step % 40)).all()
    print(flush=True)
"""


def test_ranks_fill_one_cache_while_it_is_deleted_and_one_is_killed(path, tmp_path):
    store = write(path, lengths=(40,))
    command = [sys.executable, "-c", FILLING, path, tmp_path / "cache"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as first,
        subprocess.Popen(command, stdout=subprocess.PIPE) as second,
    ):
        second.stdout.readline()
        for number, _ in enumerate(first.stdout):
            if number % 60 == 0:
                shutil.rmtree(tmp_path / "cache", ignore_errors=True)
            if number == 200:
                second.kill()
    assert first.returncode == 0 and second.returncode in (0, 1 if sys.platform == "win32" else -9)
    check(store, tmp_path / "cache")
