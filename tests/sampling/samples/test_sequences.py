"""Sequences: blocks and their first memories."""

import numpy as np

import episodestore as es
from tests.sampling.build import everything, store_of

T = True
F = False


def test_the_last_block_is_padded_never_empty_and_has_its_first_memory(path):
    store = store_of(path, *({"steps": {"obs": np.arange(n), "memory": np.arange(n) + 0.5}} for n in (10, 9)))
    batch = everything(es.Sequences(store, length=3, initial=["memory"]))
    assert batch["obs"].tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 0, 0], [0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert batch["sample/mask"].tolist() == [[T, T, T]] * 3 + [[T, F, F]] + [[T, T, T]] * 3
    assert batch["memory"].tolist() == [0.5, 3.5, 6.5, 9.5, 0.5, 3.5, 6.5]
