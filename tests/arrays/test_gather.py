"""The copies behind every raw read equal plain indexing."""

import numpy as np
import pytest

from episodestore.arrays import gather


@pytest.fixture(params=[(), (3,), (2, 2)])
def source(request):
    return np.random.default_rng(0).random((10, *request.param), np.float32)


def test_take_fills_the_given_array(source):
    rows = np.array([9, 0, 4, 4])
    out = np.empty_like(source[:4])
    assert gather.take(source, rows, out) is out
    assert np.array_equal(out, source[rows])


def test_a_run_that_would_leave_the_source_is_moved_inside(source):
    runs = gather.take_runs(source, np.array([-2, 0, 3, 6, 9]), 4)
    assert np.array_equal(runs, [source[first : first + 4] for first in (0, 0, 3, 6, 6)])
