import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import write

QS = [0, 0.01, 0.25, 0.5, 0.99, 1]


def assert_describes(stats, values):
    values = np.asarray(values, np.float64)
    assert stats.count == len(values)
    for name in ("mean", "std", "min", "max"):
        assert np.asarray(getattr(stats, name)).dtype == np.float64
        np.testing.assert_allclose(getattr(stats, name), getattr(values, name)(axis=0), 1e-9, 1e-12, strict=True)
    np.testing.assert_allclose(stats.quantile(QS), np.quantile(values, QS, axis=0), 1e-12, 1e-12, strict=True)
    np.testing.assert_array_equal(stats.constant, (values == values[0]).all(axis=0))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 150)])
def test_statistics_equal_numpys(path, dtype, shape):
    rng = np.random.default_rng(0)
    episodes = [(rng.random((n, *shape)) * 100 * (rng.random((n, *shape)) > 0.3)).astype(dtype) for n in (5, 900, 1)]
    assert_describes(write(path, [{"x": x} for x in episodes]).stats("x"), np.concatenate(episodes))


def test_narrow_types_neither_overflow_nor_lose_digits(path):
    store = write(path, [{"a": np.uint8([0, 255]), "b": np.float32([1e6, 1e6 + 1]), "c": 1e15 + np.arange(2.0)}])
    assert [store.stats(name).std for name in "abc"] == [127.5, 0.5, 0.5]


def test_quantiles_are_of_the_steps_and_not_an_average_over_episodes(path):
    assert write(path, [{"x": np.zeros(900)}, {"x": np.full(100, 50.0)}]).stats("x").quantile(0.99) == 50


def test_only_real_steps_of_the_view_count(path):
    signature = {
        "obs": es.Field((), "float32"),
        "action": es.Field((), "float32"),
        "plan": es.Field((4, 2), "float32", ragged=True),
        "goal": es.Field((2,), "float32", per_episode=True),
    }
    with es.Writer(path, signature) as writer:
        for at in (10, 20, 30, 40):
            steps = {"obs": [at, at + 1], "action": [at, at + 2], "plan": [np.full((3, 2), at), np.empty((0, 2))]}
            writer.add_episode(steps, final={"obs": 999}, values={"goal": [at, 1]})
        writer.delete([1])
    view = es.open(path)[:2]
    assert_describes(view.stats("obs"), [10, 11, 30, 31])
    assert_describes(view.stats("action"), [10, 12, 30, 32])
    assert_describes(view.stats("plan"), [[10, 10]] * 3 + [[30, 30]] * 3)
    assert_describes(view.stats("goal"), [[10, 1], [30, 1]])
    assert_describes(es.Windows(view, {"plan": [0]}).stats("plan"), [[10, 10]] * 3 + [[30, 30]] * 3)


@pytest.mark.parametrize(("shape", "dtype", "codec"), [((6, 8, 3), "uint8", "raw"), ((6, 8), "uint16", "png")])
def test_images_are_described_by_channel(path, shape, dtype, codec):
    frames = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (7, *shape), dtype)
    store = write(path, [{"x": frames}], {"x": es.Field(shape, dtype, codec=codec)})
    assert_describes(store.stats("x"), frames.reshape(-1, *shape[2:]))
    pairs = es.Windows(store, {"x": [0, 1]}).stats("x")
    assert_describes(pairs, np.concatenate([frames, frames[1:]]).reshape(-1, *shape[2:]))


def test_channels_that_a_transform_moved_first_stay_apart(path):
    frames = np.random.default_rng(0).integers(0, 255, (7, 6, 8, 3), "uint8")
    samples = es.Windows(write(path, [{"x": frames}]), {"x": [0, 1]})
    samples.transform = lambda batch: batch | {"x": np.moveaxis(batch["x"], -1, -3) / 255}
    assert_describes(samples.stats("x"), np.concatenate([frames, frames[1:]]).reshape(-1, 3, 1, 1) / 255)


def test_values_that_are_not_finite_are_left_out_and_counted(path):
    stats = write(path, [{"x": np.array([[1, np.nan, 1], [np.inf, np.nan, 2], [3, np.nan, 6]])}]).stats("x")
    assert (stats.count, stats.finite.tolist(), stats.constant.any()) == (3, [2, 0, 3], False)
    np.testing.assert_array_equal(stats.mean, [2, np.nan, 3])
    np.testing.assert_array_equal(stats.max, [3, np.nan, 6])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(stats)).quantile(0.5), [2, np.nan, 2])


def test_a_large_field_takes_bounded_memory_and_keeps_the_stated_error(path):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((4_000_000, 8), np.float32)
    values[:, 1], values[:, 2], values[::2, 3] = np.arange(len(values)), values[:, 2] > 2, np.nan
    store = write(path, [{"x": part} for part in np.split(values, 4)])
    tracemalloc.start()
    stats = store.stats("x")
    found, peak = stats.quantile(QS), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    shutil.rmtree(path)
    assert peak < values.nbytes / 2
    for column in range(4):
        ordered = np.sort(values[:, column])[: stats.finite[column]].astype(np.float64)
        np.testing.assert_allclose([stats.mean[column], stats.std[column]], [ordered.mean(), ordered.std()], 1e-9)
        ranks, slack = np.multiply(QS, len(ordered)), len(values) * 1e-4
        assert (ordered.searchsorted(found[:, column], "left") <= ranks + slack).all()
        assert (ordered.searchsorted(found[:, column], "right") >= ranks - slack).all()


def test_other_fields_are_not_read(path):
    write(path, [{"action": np.arange(4.0), "camera": np.zeros((4, 8, 8, 3), "uint8")}])
    shutil.rmtree(path / "steps" / "camera")
    assert es.open(path).stats("action").mean == 1.5
    assert es.Windows(es.open(path), {"camera": 0, "action": 0}).stats("action").mean == 1.5


def test_relative_actions_are_described_after_the_transform_and_under_the_mask(path):
    store = write(path, [{"state": np.float32([10, 20]), "action": np.float32([11, 22])}])

    def relative(batch):
        return batch | {"action": batch["action"] - batch["state"][:, None]}

    stats = es.Windows(store, {"state": 0, "action": range(2)}, transform=relative).stats("action")
    assert_describes(stats, [1, 12, 2])
    assert stats.mean == 5


def test_sequences_and_stacks_pool_their_steps_without_padding(path):
    rows = np.arange(1.0, 13).reshape(4, 3)
    store = write(path, [{"obs": rows, "action": rows, "memory": rows}])
    blocks = es.Sequences(store, 3, initial=["memory"])
    assert_describes(blocks.stats("action"), rows)
    assert_describes(blocks.stats("next/obs"), rows[1:])
    assert_describes(blocks.stats("memory"), rows[[0, 3]])
    assert_describes(es.Transitions(store, frame_stack=2, reward=None).stats("obs"), rows[[0, 0, 0, 1, 1, 2]])


def test_what_has_no_statistics_says_why(path):
    store = write(path, [{"x": np.arange(3.0), "words": ["a", "b", "c"]}])
    for call, error, words in [
        (lambda: store.stats("words"), ValueError, "holds text"),
        (lambda: store.stats("y"), KeyError, "'x'"),
        (lambda: store[:0].stats("x"), es.NoSamplesError, "this view"),
        (lambda: store.stats("x").quantile(99), ValueError, "from 0 to 1"),
        (lambda: es.Windows(store, {"x": 0}).stats("y"), KeyError, "'x'"),
        (lambda: es.Windows(store, {"x": range(9)}, pad="drop").stats("x"), es.NoSamplesError, "too short"),
    ]:
        with pytest.raises(error, match=words) as caught:
            call()
        assert isinstance(caught.value, es.EpisodeStoreError)
