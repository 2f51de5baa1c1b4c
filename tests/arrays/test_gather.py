"""The compiled kernel and NumPy give the same bytes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from episodestore.arrays import gather

pytestmark = pytest.mark.skipif(not gather.HAS_KERNEL, reason="this install has no compiled kernel")


@given(
    dtype=st.sampled_from(["bool", "int16", "float32", "complex128"]),
    shape=st.sampled_from([(), (1,), (17,), (3, 50)]),
    length=st.integers(1, 40),
    count=st.integers(1, 4),
    rows=st.lists(st.integers(-3, 45), max_size=100) | st.just(list(range(40)) * 110),
)
def test_rows_and_runs_are_numpys(dtype, shape, length, count, rows):
    source = np.random.default_rng(length).integers(0, 100, (length, *shape)).astype(dtype)
    rows = np.array(rows, np.int64).repeat(2)[::2]  # Not contiguous.

    def both():
        taken = gather.take(source, rows, np.empty((len(rows), *shape), dtype))
        return taken, gather.take_runs(source, rows, min(count, length))

    with_kernel = both()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "HAS_KERNEL", False)
        np.testing.assert_equal(with_kernel, both())
    assert np.array_equal(with_kernel[0], source[rows.clip(0, length - 1)])
