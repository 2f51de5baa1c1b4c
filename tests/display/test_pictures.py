"""Frames of every kind and layout as RGB."""

import numpy as np
import pytest

import episodestore as es
from episodestore.display.pictures import limits_of, picture_fields, shown_as, to_rgb
from episodestore.fields.roles import kind_of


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
        ("obs/segmentation", (48, 64), "int32", "labels"),
        ("obs/mask", (1, 48, 64), "bool", "labels"),
        ("embedding", (77, 512), "float32", None),
        ("obs/points", (1024, 3), "float32", None),
        ("obs/flow", (48, 64, 2), "float32", None),
        ("obs/keypoints", (4, 9, 3), "float32", None),
        ("obs/depth", (), "float32", None),
    ],
)
def test_cameras_are_told_from_other_arrays_and_become_rgb(name, shape, dtype, kind):
    field = es.Field(shape, dtype, kind=kind_of(es.Field(shape, dtype), name))
    assert [shown_as(found) for found in picture_fields({name: field}).values()] == ([kind] if kind else [])
    if kind:
        picture = to_rgb(np.ones(shape, dtype), field)
        assert (picture.shape, picture.dtype, picture.flags.c_contiguous) == ((48, 64, 3), np.uint8, True)


def test_floats_and_channels_first_give_the_same_picture():
    picture = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    for other in (picture / 255, picture.astype(np.float32), picture.transpose(2, 0, 1)):
        np.testing.assert_array_equal(to_rgb(other, es.Field(other.shape, other.dtype)), picture)


def test_depth_keeps_its_colours_over_frames_and_is_black_where_unknown():
    frames = np.array([[[1, 2, 0, np.nan, np.inf]], [[2, 3, 3, 3, 3]]])
    field = es.Field((1, 5), "float64", kind="depth")
    first, second = (to_rgb(frame, field, limits_of(frames, field))[0] for frame in frames)
    assert first[1].tolist() == second[0].tolist() != first[0].tolist()
    assert first[:2].all() and not first[2:].any()


def test_each_label_has_a_colour_of_its_own_in_every_frame():
    field = es.Field((1, 256), "int32", kind="labels")
    labels = np.arange(256)[None]
    colours = to_rgb(labels, field)[0].astype(int)
    assert len(np.unique(colours, axis=0)) == 256 and not colours[0].any()
    assert np.abs(np.diff(colours, axis=0)).sum(axis=1).min() > 100
    np.testing.assert_array_equal(to_rgb(labels // 2, field)[0, ::2], colours[:128])
