import functools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from episodestore.codecs import codec_for
from episodestore.fields.field import Field
from tests.codecs.pictures import ENCODERS, decode_file, packets, pictures, psnr

FRAMES = pictures(6)
each_codec = pytest.mark.parametrize("name", ENCODERS)


def make(shape=(64, 96, 3)):
    return codec_for(Field(shape, "uint8", codec="video"))


@functools.cache
def foreign(name):
    return packets(FRAMES, name, **({"max_b_frames": 0} if name == "hevc" else {}))


def encode(codec, values):
    for value in values:
        if isinstance(value, bytes):
            codec.check(value)
    return list(map(codec.encoder(), values))


def decode(codec, chunks):
    outs = np.full((len(chunks), *codec.field.shape), 7, np.uint8)
    codec.decode_run([memoryview(chunk) for chunk in chunks], list(outs))
    return outs


@pytest.mark.parametrize("shape", [(64, 96, 3), (33, 17, 3), (34, 17, 1), (33, 18), (1, 1, 3), (2, 300, 3)])
def test_each_row_comes_back_from_its_keyframe(shape):
    codec, frames = make(shape), pictures(5, shape)
    chunks = encode(codec, frames)
    assert [codec.is_keyframe(chunk) for chunk in chunks] == [True, False, True, False, True]
    for row in (3, 0, 4, 1, 2):
        out = np.empty(shape, np.uint8)
        codec.decode_run(chunks[row - row % 2 : row + 1], [None] * (row % 2) + [out])
        assert psnr(out, frames[row]) > 30
        assert np.array_equal(out, decode(codec, chunks)[row])


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255), 0, 255])
def test_colours_hold_for_us_and_for_a_player(colour, tmp_path):
    frames = np.full((2, 32, 32, np.size(colour)), colour, np.uint8)
    codec = make(frames.shape[1:])
    chunks = encode(codec, frames)
    (tmp_path / "rows.h264").write_bytes(b"".join(chunk[8:] for chunk in chunks))
    for got in decode(codec, chunks), decode_file(tmp_path / "rows.h264"):
        assert np.abs(got.astype(int) - frames).max() <= 3


@each_codec
def test_another_encoders_packets_are_kept_and_decode_as_in_pyav(name):
    (data, expected), codec = foreign(name), make()
    chunks = encode(codec, data)
    assert [chunk[8:] for chunk in chunks] == data
    assert [codec.is_keyframe(chunk) for chunk in chunks] == [True, False] * 3
    for start, stop in (4, 6), (0, 1), (2, 5), (2, 3), (0, 6):
        assert np.array_equal(decode(codec, chunks[start:stop]), expected[start:stop])


def test_codecs_and_arrays_mix_in_one_episode():
    values, expected = [FRAMES[5]], [FRAMES[5]]
    for name in ENCODERS:
        values += [*foreign(name)[0][:3], FRAMES[4]]
        expected += [*FRAMES[:3], FRAMES[4]]
    codec = make()
    assert min(map(psnr, decode(codec, encode(codec, values)), expected)) > 28


def test_one_streams_colour_tags_do_not_leak_into_the_next():
    codec = make()
    for data, expected in [packets(FRAMES, "h264", colorspace=1, color_range=2), foreign("h264")] * 2:
        assert np.array_equal(decode(codec, encode(codec, data)), expected)


@each_codec
def test_a_packet_without_its_keyframe_is_refused(name):
    codec, data = make(), foreign(name)[0]
    for values in [data[1]], [data[0], FRAMES[0], data[1]]:
        with pytest.raises(ValueError, match="start with a keyframe"):
            encode(codec, values)
    decode(codec, encode(codec, data[:1]))
    with pytest.raises(ValueError, match="start with a keyframe"):
        decode(codec, [codec.wrap(data[1])])


@each_codec
def test_a_packet_holds_one_picture_of_its_keyframes_codec(name):
    data = foreign(name)[0]
    with pytest.raises(ValueError, match="got 2"):
        encode(make(), [data[0] + data[1]])
    for other in set(ENCODERS) - {name}:
        with pytest.raises(ValueError, match="packet"):
            encode(make(), [data[0], foreign(other)[0][1]])


@pytest.mark.parametrize("name", ["h264", "hevc"])
def test_b_frames_are_refused(name):
    data, _ = packets(np.repeat(FRAMES[:1], 8, axis=0), name, gop=30)
    with pytest.raises(ValueError, match="B-frame"):
        encode(make(), data)


@each_codec
@pytest.mark.parametrize("shape", [(96, 64, 3), (64, 94, 3), (2, 2, 3)])
def test_packets_of_another_size_are_refused(name, shape):
    codec, data = make(shape), foreign(name)[0]
    with pytest.raises(ValueError, match=r"must be .* got \[64, 96\]"):
        codec.check(data[0])
    with pytest.raises(ValueError, match="must be"):
        decode(codec, [codec.wrap(data[0])])


def test_a_picture_far_larger_than_the_field_is_never_decoded():
    data, _ = packets(pictures(1, (400, 400, 3)), "h264")
    with pytest.raises(ValueError, match="damaged"):
        make().check(data[0])


@pytest.mark.parametrize("data", [b"", b"\0\0\0\x05\x65abcd", b"\xff\xd8\xff\xe0", b"hello"])
def test_other_bytes_are_refused(data):
    with pytest.raises(ValueError, match=r"H\.264"):
        make().check(data)


@each_codec
def test_damage_raises_or_at_least_shows_nothing_that_was_decoded_before(name):
    codec, rng, refused = make(), np.random.default_rng(0), 0
    data, expected = foreign(name)
    chunks = encode(codec, data)
    for trial in range(200):
        pair, row = [bytearray(packet) for packet in data[:2]], trial % 2
        place = rng.integers(max(0, len(pair[row]) - 400), len(pair[row]))
        pair[row][place : None if trial % 3 else place + 1] = b"" if trial % 3 else rng.bytes(1)
        results = []
        try:
            for before in 2, 4:
                assert np.array_equal(decode(codec, chunks[before : before + 2]), expected[before : before + 2])
                results.append(decode(codec, [codec.wrap(bytes(packet)) for packet in pair]))
        except ValueError:
            refused += 1
        else:
            assert np.array_equal(*results)
    assert refused > 20


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_children_decode_the_same_and_no_thread_is_started():
    codec = make()
    runs = [(encode(codec, data), expected) for data, expected in map(foreign, ENCODERS)]

    def right(number):
        chunks, expected = runs[number % 3]
        return np.array_equal(decode(codec, chunks), expected)

    def child():
        same = all(map(right, range(3))) and encode(codec, FRAMES)
        os._exit(0 if same and (not os.path.isdir("/proc/self") or len(os.listdir("/proc/self/task")) == 1) else 1)

    assert all(map(right, range(3)))
    with ThreadPoolExecutor(3) as pool:
        busy = pool.map(right, range(300))
        children = [multiprocessing.get_context("fork").Process(target=child, daemon=True) for _ in range(4)]
        for process in children:
            process.start()
        assert all(busy)
    for process in children:
        process.join(60)
    assert [process.exitcode for process in children] == [0] * 4


@each_codec
def test_mangled_packets_are_refused_only_with_value_error(name):
    rng, data, refused = np.random.default_rng(0), foreign(name)[0], 0
    for trial in range(250):
        bad = bytearray(data[2 + trial % 2])
        for place in rng.integers(0, min(len(bad), 48), 2):
            bad[place] = rng.choice([0, 1, 255, rng.integers(256)])
        codec, rows = make(), [data[2], bytes(bad[: rng.integers(60) if trial % 3 == 0 else None])]
        codec.is_keyframe(codec.wrap(rows[1]))
        try:
            chunks = list(map(codec.encoder(), rows))
            codec.check(rows[1])
        except ValueError:
            refused += 1
        else:
            assert chunks[1][8:] == rows[1]
    assert refused > 50
