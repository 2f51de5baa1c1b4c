"""Statistics for each place of a window, and a Normalizer of them."""

import pickle

import numpy as np
import pytest

import episodestore as es
from episodestore.errors import UsageError
from tests.sampling.build import everything, write


@pytest.fixture
def store(path):
    random = np.random.default_rng(0)
    actions = [random.normal(5, 1, (length, 2)).cumsum(axis=0) for length in (9, 3, 7)]
    actions[0][-1] = 0  # Its repeats look like zero padding.
    return write(path, [{"action": one, "level": one[:, 0].astype(np.uint8)} for one in actions])


def relative(batch):
    return batch | {"action": batch["action"] - batch["action"][:, :1]}


@pytest.mark.parametrize(("key", "transform"), [("action", None), ("action", relative), ("level", None)])
def test_each_place_has_the_statistics_of_its_real_values(store, key, transform):
    samples = es.Windows(store, {key: range(10)}, transform=transform)
    stats = samples.stats(key, per_offset=True)
    batch = everything(samples)
    for place in range(9):
        real = batch[key][batch[f"mask/{key}"][:, place], place]
        for name in ("mean", "std", "min", "max"):
            np.testing.assert_allclose(getattr(stats, name)[place], getattr(real, name)(axis=0), atol=1e-12)
        np.testing.assert_allclose(stats.quantile(0.3)[place], np.quantile(real, 0.3, axis=0))
        assert (stats.finite[place] == len(real)).all()
    assert np.isnan(stats.mean[9]).all()


def test_a_mixture_counts_only_what_each_source_has(store):
    short, long = (es.Windows(store, {"action": range(length)}) for length in (2, 4))
    stats = es.Mixture([short, long]).stats("action", per_offset=True)
    np.testing.assert_allclose(stats.mean, long.stats("action", per_offset=True).mean)
    assert stats.finite[:, 0].tolist() == [38, 32, 13, 10]


@pytest.mark.parametrize("kind", ["edge", "zero", "sequence"])
def test_a_normalizer_scales_each_place_and_treats_padding_as_ever(store, tmp_path, kind):
    samples = es.Sequences(store, 4) if kind == "sequence" else es.Windows(store, {"action": range(4)}, pad=kind)
    stats = samples.stats("action", per_offset=True)
    raw = everything(samples)
    expected = (raw["action"] - stats.mean) / stats.std
    if kind != "edge":
        expected[~raw["sample/mask" if kind == "sequence" else "mask/action"]] = 0
    made = es.Normalizer({"action": stats})
    made.save(tmp_path / "saved.json")
    for normalizer in (made, es.Normalizer.load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(made))):
        samples.transform = normalizer
        np.testing.assert_allclose(everything(samples)["action"], expected)
        np.testing.assert_allclose(normalizer(raw)["action"], expected)
        np.testing.assert_allclose(normalizer.invert(normalizer(raw))["action"], raw["action"], atol=1e-12)
        np.testing.assert_allclose(normalizer.invert({"action": expected[0]})["action"], raw["action"][0])


@pytest.mark.parametrize("key", ["action", "level"])
@pytest.mark.parametrize("mode", ["mean_std", "quantile"])
def test_a_place_that_no_episode_reaches_is_scaled_like_its_neighbour(store, key, mode):
    samples = es.Windows(store, {key: range(-10, 11)})
    samples.transform = es.Normalizer({key: samples.stats(key, per_offset=True)}, mode=mode)
    values = everything(samples)[key]
    for place, neighbour in (0, 2), (1, 2), (19, 18), (20, 18):
        np.testing.assert_array_equal(values[:, place], values[:, neighbour])


def test_only_whole_windows_fit(store):
    normalizer = es.Normalizer({"action": es.Windows(store, {"action": range(4)}).stats("action", per_offset=True)})
    for shape in [(2,), (3, 2), (5, 1, 2)]:
        with pytest.raises(UsageError, match="give whole windows"):
            normalizer.invert({"action": np.zeros(shape)})
    with pytest.raises(UsageError, match="one value a sample"):
        es.Windows(store, {"action": 0}, transform=normalizer)[:4]  # The batch has a window's shape.
    with pytest.raises(UsageError, match="per_offset needs a window"):
        es.Windows(store, {"action": 0}).stats("action", per_offset=True)


def test_pictures_are_refused(path):
    store = write(path, [{"obs/camera": np.zeros((2, 16, 16, 3), np.uint8)}])
    with pytest.raises(UsageError, match="numbers of a fixed shape"):
        es.Windows(store, {"obs/camera": [0, 1]}).stats("obs/camera", per_offset=True)
