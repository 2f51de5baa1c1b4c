"""The computed shuffle, and the index that turns its numbers into steps."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodestore as es
from episodestore.sampling.index import Index
from episodestore.sampling.order import Permutation
from tests.sampling.build import store_of


@pytest.mark.parametrize("size", [1, 2, 3, 1000, 16_384, 16_385, 65_536, 70_001, 1_000_003])
def test_the_shuffle_is_a_permutation(size):
    order = Permutation(size, np.uint64(7)).at(np.arange(size))
    assert (np.sort(order) == np.arange(size)).all()


def test_the_shuffle_keeps_no_trace_of_position_or_neighbours():
    size = 300_007
    cells = 30
    order = Permutation(size, np.uint64(1)).at(np.arange(size))
    for a, b in ((np.arange(size), order), (order[:-1], order[1:]), (order[:-1024], order[1024:])):
        for cell in (lambda x: x * cells // size, lambda x: x % cells):
            counts = np.bincount(cell(a) * cells + cell(b), minlength=cells**2)
            # Chi-squared with about 850 degrees of freedom, whose deviation is 41.
            assert 650 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 1050


@given(st.lists(st.integers(0, 3) | st.integers(0, 300), min_size=1, max_size=30), st.integers(1, 3))
def test_the_index_locates_every_anchor_however_uneven_the_episodes(counts, stride):
    index = Index(np.arange(len(counts)), np.full(len(counts), 2), np.array(counts), stride)
    runs, steps = index.locate(np.arange(index.size))
    expected = [(episode, 2 + stride * at) for episode, count in enumerate(counts) for at in range(count)]
    assert list(zip(index.episodes[runs].tolist(), steps.tolist())) == expected


def test_a_shuffled_epoch_of_a_hundred_million_samples_takes_memory_by_episodes(path):
    store_of(path, *[{"steps": {"nothing": np.zeros((1_000_000, 0))}}] * 100)
    tracemalloc.start()
    sampler = es.Sampler(es.Windows(es.open(path), {"nothing": 0}), 256)
    batch = next(iter(sampler))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(sampler) == 100_000_000 // 256
    assert len(set(batch["sample/episode_id"].tolist())) > 80
    assert peak < 5e6
