"""Where sources meet, names, kinds, channels and rates count."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import everything, store_of

VALUES = {"a": 1.0, "b": 2.0, "c": 3.0, "d": 4.0, "x": 8.0, "y": 9.0}


@pytest.fixture
def arm(tmp_path_factory):
    def make(names, offsets=0, fps=None, **options):
        signature = {"action": es.Field([len(names)], "float32", names=list(names))}
        steps = {"action": np.float32([[VALUES[name.lower()] for name in names]] * 2)}
        path = tmp_path_factory.mktemp("arm") / "s"
        store = store_of(path, {"steps": steps}, signature=signature, attrs={"fps": fps} if fps else None)
        return es.Windows(store, {"action": offsets}, **options)

    return make


@pytest.mark.parametrize(
    ("first", "second", "align", "rows", "names"),
    [
        ("abc", "ca", None, [[1, 2, 3], [1, 0, 3]], "abc"),
        ("ca", "abc", None, [[1, 0, 3], [1, 2, 3]], "abc"),
        ("abc", "BAC", None, [[1, 2, 3], [1, 2, 3]], "abc"),
        ("abc", "xy", None, [[1, 2, 3], [8, 9, 0]], ""),
        ("abc", "cd", "names", [[1, 2, 3, 0], [0, 0, 3, 4]], "abcd"),
        ("ab", "xy", "names", [[1, 2, 0, 0], [0, 0, 8, 9]], "abxy"),
        ("abc", "cd", "position", [[1, 2, 3], [3, 4, 0]], ""),
    ],
)
def test_dimensions_line_up_by_name(arm, first, second, align, rows, names):
    mixture = pickle.loads(pickle.dumps(es.Mixture([arm(first), arm(second)], align=align)))
    batch = mixture[[0, 2]]
    assert batch["action"].tolist() == rows
    assert (batch.get("mask/action", True) == (np.array(rows) != 0)).all()
    assert "".join(mixture.names.get("action", "")) == names


def test_a_window_keeps_its_mask_and_statistics_by_name(arm):
    mixture = es.Mixture([arm("abc", [0, 1]), arm("ca", [0, 1])])
    assert mixture[3]["action"].tolist() == [[1, 0, 3]] * 2
    assert mixture[3]["mask/action"].tolist() == [[True, False, True], [False] * 3]
    stats = mixture.stats("action")
    assert (stats.mean.tolist(), stats.names) == ([1, 2, 3], ("a", "b", "c"))


def test_two_readings_ask_for_align(arm):
    doubled = arm("ca", transform=lambda batch: batch | {"action": 2 * batch["action"]})
    for second in (arm("cd"), doubled):
        with pytest.raises(ValueError, match=r"'a', 'b', 'c'.*align='names'.*align='position'"):
            es.Mixture([arm("abc"), second])
    assert es.Mixture([arm("abc"), doubled], align="names")[2]["action"].tolist() == [2, 0, 6]


def test_sources_that_are_normalised_apart_still_line_up(arm):
    second = arm("ca")
    second.transform = es.Normalizer({"action": second.store.stats("action")})
    assert es.Mixture([arm("abc"), second])[2]["mask/action"].tolist() == [True, False, True]


def test_statistics_in_another_order_are_refused_also_from_a_file(arm, tmp_path):
    es.Normalizer({"action": arm("abc").store.stats("action")}).save(tmp_path / "saved.json")
    normalizer = es.Normalizer.load(tmp_path / "saved.json")
    with pytest.raises(ValueError, match=r"'a', 'b', 'c'.*'b', 'a', 'c'"):
        arm("bac", transform=normalizer)[0]
    reordered = arm("bac", transform=lambda batch: normalizer({"action": batch["action"][:, [1, 0, 2]]}))
    assert reordered[0]["action"].tolist() == [0, 0, 0]


def test_like_windows_at_different_rates_are_refused_unless_they_cover_one_time(arm):
    slow = arm("ab", range(3), fps=10)
    fast = arm("ab", range(3), fps=30)
    with pytest.raises(ValueError, match=r"10 fps.*30 fps.*mix_fps=True"):
        es.Mixture([slow, fast])
    assert len(es.Mixture([slow, fast], mix_fps=True)) == 4
    for other in (arm("ab", range(0, 9, 3), fps=29.97), arm("ab", range(3)), arm("abc", range(3), fps=30)):
        assert len(es.Mixture([slow, other])) == 4


def camera(path, frames, kind=None):
    signature = {"camera": es.Field(frames.shape[1:], frames.dtype, kind=kind)}
    return es.Windows(store_of(path, {"steps": {"camera": frames}}, signature=signature), {"camera": 0})


FRAMES = np.random.default_rng(0).integers(0, [50, 100, 256], (2, 32, 32, 3), "uint8")


def test_channels_first_is_a_camera_and_meets_channels_last(tmp_path):
    last = camera(tmp_path / "last", FRAMES)
    first = camera(tmp_path / "first", FRAMES.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(everything(es.Mixture([last, first]))["camera"], [*FRAMES, *FRAMES])
    means = FRAMES.mean((0, 1, 2)).reshape(3, 1, 1)
    for samples in (es.Mixture([first, last]), first, es.Sequences(first.store, 3)):
        stats = samples.stats("camera")
        np.testing.assert_allclose(stats.mean, means, strict=True)
        samples.transform = es.Normalizer({"camera": stats})
        np.testing.assert_allclose(samples.stats("camera").mean, 0, atol=1e-5)


def test_pictures_of_other_kinds_or_units_are_refused(tmp_path):
    grey = FRAMES[..., :1]
    image = camera(tmp_path / "image", grey)
    for other in (camera(tmp_path / "labels", grey, "labels"), camera(tmp_path / "floats", grey / 255, "image")):
        with pytest.raises(ValueError, match=r"image uint8.*in source 1"):
            es.Mixture([image, other])
