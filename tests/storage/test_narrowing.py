import numpy as np
import pytest

import episodestore as es

TIMES = 1.8e9 + np.arange(10) / 50
REMEDY = r"step 1: 'time'.*1800000000.0.*1800000000.02.*float64.*subtract"


@pytest.mark.parametrize("codec", ["raw", "zstd"])
@pytest.mark.parametrize("given", [TIMES, TIMES.tolist()], ids=["array", "list"])
def test_times_that_float32_would_merge_are_refused(path, codec, given):
    writer = es.Writer(path, {"time": es.Field((), "float32", codec=codec)})
    with pytest.raises(es.SignatureError, match=REMEDY):
        writer.add_episode({"time": given})
    assert len(es.open(path)) == 0


def test_add_refuses_them_too_and_the_take_goes_on(path):
    reading = np.zeros(2)
    with es.Writer(path, {"time": es.Field((2,), "float32")}).episode() as episode:
        reading[1] = TIMES[0]
        episode.add({"time": reading})
        reading[1] = TIMES[1]
        with pytest.raises(es.SignatureError, match=REMEDY):
            episode.add({"time": reading})
        episode.add({"time": [0, 5.0]})
    assert es.open(path)[0]["time"][:, 1].tolist() == [1.8e9, 5]


def test_a_new_field_is_checked_too(path):
    writer = es.Writer(path)
    writer.add_episode({"x": TIMES})
    with pytest.raises(es.SignatureError, match=REMEDY):
        writer.add_field("time", es.Field((), "float32"), lambda episode: episode["x"])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_ordinary_readings_and_a_lone_large_value_still_narrow(path, dtype):
    values = np.random.default_rng(0).normal(size=(300, 8)).cumsum(axis=0)
    values[100:102, 0] = 1e20 if dtype == "float32" else 6e4
    values[200:202, 1] = np.inf
    writer = es.Writer(path, {"x": es.Field((8,), dtype)})
    writer.add_episode({"x": values})
    with writer.episode() as episode:
        for row in values:
            episode.add({"x": row})
    for stored in es.open(path):
        assert np.array_equal(stored["x"], values.astype(dtype))
