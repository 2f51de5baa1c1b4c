import numpy as np
import pytest

import episodestore as es
from episodestore.display.pictures import kind_of, limits_of, to_rgb


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "kind"),
    [
        ("obs/wrist", (48, 64, 3), "uint8", "colour"),
        ("obs/wrist", (48, 64, 4), "uint8", "colour"),
        ("obs/wrist", (3, 48, 64), "uint8", "colour"),
        ("obs", (48, 64), "uint8", "colour"),
        ("obs", (48, 64, 3), "float32", "colour"),
        ("obs/front", (48, 64), "uint16", "depth"),
        ("obs/front", (48, 64, 1), "float32", "depth"),
        ("obs/front_depth", (48, 64), "float16", "depth"),
        ("obs/front_depth", (1, 48, 64), "uint8", "depth"),
        ("embedding", (77, 512), "float32", None),
        ("obs/points", (1024, 3), "float32", None),
        ("obs/flow", (48, 64, 2), "float32", None),
        ("obs/keypoints", (4, 9, 3), "float32", None),
        ("obs/depth", (), "float32", None),
    ],
)
def test_cameras_are_told_from_other_arrays_and_become_rgb(name, shape, dtype, kind):
    assert kind_of(name, es.Field(shape, dtype)) == kind
    if kind:
        picture = to_rgb(np.ones(shape, dtype), kind)
        assert (picture.shape, picture.dtype, picture.flags.c_contiguous) == ((48, 64, 3), np.uint8, True)


def test_floats_and_channels_first_give_the_same_picture():
    picture = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    for other in (picture / 255, picture.astype(np.float32), picture.transpose(2, 0, 1)):
        np.testing.assert_array_equal(to_rgb(other, "colour"), picture)


def test_depth_keeps_its_colours_over_frames_and_is_black_where_unknown():
    frames = np.array([[[1, 2, 0, np.nan, np.inf]], [[2, 3, 3, 3, 3]]])
    first, second = (to_rgb(frame, "depth", limits_of(frames, "depth"))[0] for frame in frames)
    assert first[1].tolist() == second[0].tolist() != first[0].tolist()
    assert first[:2].all() and not first[2:].any()
