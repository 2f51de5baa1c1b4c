import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from episodestore.codecs import codec_for
from episodestore.fields.field import Field
from tests.codecs.pictures import image_file, pictures, psnr


def make(name, shape=(64, 96, 3), dtype="uint8", **options):
    return codec_for(Field(shape, dtype, codec=name, **options))


def decode(codec, chunk):
    out = np.full(codec.field.shape, 7, codec.field.dtype)
    codec.decode(memoryview(chunk), out)
    return out


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 7, *rest), "uint8") for rest in [(), (1,), (3,), (4,)]]
    + [((5, 7), "uint16"), ((5, 7, 1), "uint16"), ((1, 1), "uint8"), ((4, 3), "uint8")],
)
def test_png_is_lossless_and_a_plain_file(shape, dtype):
    picture = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    codec = make("png", shape, dtype)
    chunk = codec.encode(picture)
    assert np.array_equal(decode(codec, chunk), picture)
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(chunk[8:]))).reshape(shape), picture)


@pytest.mark.parametrize("shape", [(64, 96, 3), (33, 17, 3), (33, 17, 1), (33, 17), (1, 1, 3)])
def test_jpeg_is_close_and_a_plain_file(shape):
    (picture,) = pictures(1, shape)
    codec = make("jpeg", shape)
    chunk = codec.encode(picture)
    assert psnr(decode(codec, chunk), picture) > 40
    assert psnr(np.asarray(Image.open(io.BytesIO(chunk[8:]))).reshape(shape), picture) > 40


@pytest.mark.parametrize("name", ["jpeg", "video"])
def test_a_higher_quality_is_larger_and_closer(name):
    (picture,) = pictures(1)
    codecs = [make(name, quality=quality) for quality in (1, 50, None, 100)]
    sizes = [len(codec.encode(picture)) for codec in codecs]
    errors = [psnr(decode(codec, codec.encode(picture)), picture) for codec in codecs]
    assert sizes == sorted(set(sizes))
    assert errors == sorted(set(errors))


@pytest.mark.parametrize(
    ("name", "options"), [("png", {}), ("jpeg", {}), ("jpeg", {"progressive": True, "subsampling": 1})]
)
def test_files_are_stored_as_they_are(name, options):
    data = image_file(pictures(1)[0], name, **options)
    codec = make(name)
    codec.check(data)
    assert codec.encode(data)[8:] == data
    assert psnr(decode(codec, codec.encode(data)), Image.open(io.BytesIO(data))) > 50


@pytest.mark.parametrize("name", ["png", "jpeg"])
@pytest.mark.parametrize("shape", [(96, 64, 3), (32, 96, 3), (64, 96), (64, 97, 3)])
def test_a_file_of_another_shape_is_refused(name, shape):
    codec, data = make(name), image_file(pictures(1, shape)[0], name)
    with pytest.raises(ValueError, match=rf"must be \[64, 96.* got \[{shape[0]}, {shape[1]}"):
        codec.check(data)
    with pytest.raises(ValueError, match="must be"):
        decode(codec, codec.wrap(data))


def test_an_8_bit_png_is_not_taken_for_depth():
    with pytest.raises(ValueError, match=r"16-bit grey, got .* 8-bit grey"):
        make("png", (64, 96), "uint16").check(image_file(pictures(1, (64, 96))[0], "png"))


@pytest.mark.parametrize(("name", "other"), [("png", "jpeg"), ("jpeg", "png")])
def test_a_cut_or_foreign_file_is_refused_when_written_and_when_read(name, other, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    codec, data = make(name), image_file(pictures(1)[0], name)
    for bad in [image_file(pictures(1)[0], other), *(data[:end] for end in range(0, len(data) - 2, 41))]:
        with pytest.raises(ValueError, match=name.upper()):
            codec.check(bad)
        with pytest.raises(ValueError, match=name.upper()):
            decode(codec, codec.wrap(bad))


def test_any_flipped_bit_in_a_png_is_noticed():
    codec = make("png", (6, 6))
    data = codec.encode(pictures(1, (6, 6))[0])
    for place in range(len(data)):
        with pytest.raises(ValueError, match=r"PNG|length"):
            decode(codec, data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])


def test_a_damaged_jpeg_raises_or_fills_the_whole_picture():
    codec, rng = make("jpeg"), np.random.default_rng(0)
    chunk, refused = codec.encode(pictures(1)[0]), 0
    for _ in range(300):
        bad = bytearray(chunk)
        bad[rng.integers(8, len(bad))] = rng.integers(256)
        outs = np.zeros((64, 96, 3), np.uint8), np.full((64, 96, 3), 255, np.uint8)
        try:
            codec.decode_run([bytes(bad)] * 2, outs)
        except ValueError:
            refused += 1
        else:
            assert np.array_equal(*outs)
    assert refused > 30


def test_a_header_that_claims_a_huge_picture_is_refused():
    png, jpeg = (bytearray(image_file(pictures(1)[0], name)) for name in ("png", "jpeg"))
    struct.pack_into(">II", png, 16, 60000, 60000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    for codec, data in ((make("png"), png), (make("jpeg"), jpeg)):
        with pytest.raises(ValueError, match=r"got \[60000, 60000"):
            decode(codec, codec.wrap(bytes(data)))


def test_the_extras_are_needed_only_to_code_a_row():
    script = """
import sys
sys.modules.update(av=None, PIL=None, simplejpeg=None)
import numpy
from episodestore.codecs import codec_for
from episodestore.fields.field import Field
for name in ("jpeg", "png", "video"):
    codec = codec_for(Field((4, 4), "uint8", codec=name))
    print(codec.metadata().data_type)
    try:
        picture = numpy.zeros((4, 4), "uint8")
        codec.decode(codec.encode(picture), picture)
    except ImportError as error:
        print(str(error).split("'")[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["bytes", "images", "bytes", "images", "bytes", "video"]
