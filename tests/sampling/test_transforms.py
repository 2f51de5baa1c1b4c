"""What a transform is given, and what it may return."""

import collections

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import counting, everything, store_of

T = True
F = False


def test_the_transform_sees_batches_even_for_one_sample(path):
    def relative(batch):
        return batch | {"action": batch["action"] - batch["obs"][:, None]}

    samples = es.Windows(counting(path, [3, 3]), {"obs": 0, "action": [0, 1]}, transform=relative)
    assert samples[3]["action"].tolist() == [0, 1]
    assert next(iter(es.Sampler(samples, 2, order="sequential")))["action"].tolist() == [[0, 1], [0, 1]]


def test_one_sample_keeps_the_structure_that_a_transform_gives(path):
    samples = es.Windows(counting(path, [3]), {"obs": 0}, transform=lambda b: ({"x": b["obs"], "scale": 2}, b["obs"]))
    assert samples[2] == ({"x": 2, "scale": 2}, 2)


def test_padding_stays_masked_when_a_transform_drops_the_mask_or_renames_the_key(path):
    store = store_of(path, {"steps": {"state": [10, 20], "action": [11, 22]}})
    offsets = {"state": 0, "action": range(2)}
    samples = es.Windows(store, offsets, transform=lambda b: {"action": b["action"] - b["state"][:, None]})
    stats = samples.stats("action")
    samples.transform = None
    assert (stats.count, stats.mean, stats.quantile(0.5)) == (3, 5, 2)

    def rename(batch):
        batch["target"] = batch.pop("action")
        return batch

    mixture = es.Mixture(
        [es.Windows(store, offsets, transform=rename), es.Windows(store, {"target": ("action", [0, 1])})]
    )
    assert everything(mixture)["mask/target"].tolist() == [[T, T], [T, F]] * 2
    assert "mask/action" not in mixture[0]


Pair = collections.namedtuple("Pair", "inputs target")


@pytest.mark.parametrize(
    "transform",
    [
        lambda b: {"obs": {"a": b["obs"], "b": -b["obs"]}, "scale": 2},
        lambda b: ({"a": b["obs"]}, b["sample/step"], {}),
        lambda b: Pair({"a": b["obs"]}, b["sample/step"]),
        lambda b: b["obs"],
    ],
)
def test_a_plain_dataloader_gets_the_samples_of_a_transform_that_nests(path, transform):
    samples = es.Windows(counting(path, [3, 2]), {"obs": 0}, transform=transform)
    expected = [transform(es.Windows(samples.store, {"obs": 0})[index]) for index in (4, 0, 2)]
    assert samples.__getitems__([4, 0, 2]) == [samples[index] for index in (4, 0, 2)] == expected
    assert type(samples[0]) is type(expected[0])


def test_a_transforms_value_without_a_row_a_sample_is_not_taken_apart(path):
    samples = es.Windows(counting(path, [5]), {"obs": 0}, transform=lambda b: b | {"limits": np.ones(2)})
    for read in (lambda: samples[0], lambda: samples.__getitems__([0, 1, 2])):
        with pytest.raises(es.EpisodeStoreError, match="one row a sample"):
            read()
