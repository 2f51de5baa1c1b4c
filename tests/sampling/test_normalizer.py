"""A Normalizer's modes, its inverse, and its files."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import write

MODES = ["mean_std", "min_max", "quantile"]
VALUES = np.random.default_rng(0).normal([5, -1e6], [2, 1], (500, 2)).astype("float32")


@pytest.fixture
def store(path):
    return write(path, [{"obs": VALUES, "action": VALUES[::-1]}])


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_reaches_its_targets_and_inverts(store, mode, tmp_path):
    normalizer = es.Normalizer({"obs": store.stats("obs")}, mode=mode)
    batch = {"obs": VALUES.copy(), "other": "kept"}
    result = normalizer(batch)
    values = result["obs"].astype("float64")
    ends = {"mean_std": [values.mean(0) - values.std(0), values.mean(0) + values.std(0)]}
    ends |= {"min_max": np.quantile(values, [0, 1], 0), "quantile": np.quantile(values, [0.01, 0.99], 0)}
    np.testing.assert_allclose(ends[mode], [[-1, -1], [1, 1]], atol=1e-6)
    assert (result["obs"].dtype, result["other"]) == (np.float32, "kept")
    np.testing.assert_array_equal(batch["obs"], VALUES)
    np.testing.assert_allclose(normalizer.invert(result)["obs"], VALUES, rtol=1e-7, atol=1e-6)
    normalizer.save(tmp_path / "n.json")
    for copy in (es.Normalizer.load(tmp_path / "n.json"), pickle.loads(pickle.dumps(normalizer))):
        np.testing.assert_array_equal(copy(batch)["obs"], result["obs"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("values", [[3, 3], [3, 3.0000002]])
def test_a_joint_that_stays_at_three_is_only_shifted(path, mode, values):
    stats = write(path, [{"x": np.float32(values)}]).stats("x")
    normalizer = es.Normalizer({"x": stats}, mode=mode)
    exact = values == [3, 3]
    assert stats.constant == exact
    assert normalizer({"x": 3})["x"] == pytest.approx(0, abs=0 if exact else 1e-6)
    assert normalizer.invert({"x": 0})["x"] == pytest.approx(3, abs=0 if exact else 1e-6)
    assert normalizer({"x": 3.001})["x"] == pytest.approx(0.001, abs=1e-6)


def test_equal_quantiles_give_way_to_the_range_and_no_values_to_no_change(path):
    stats = write(path, [{"x": np.array([[0, np.nan]] * 999 + [[80, np.nan]])}]).stats("x")
    assert es.Normalizer({"x": stats}, mode="quantile")({"x": [[0, 7], [80, 7]]})["x"].tolist() == [[-1, 7], [1, 7]]


def test_as_a_transform_it_covers_next_and_renamed_entries(store):
    stats = store.stats("obs")
    normalizer = es.Normalizer({"obs": stats, "goal": stats})
    expected = (VALUES - stats.mean) / stats.std
    batch = es.Transitions(store, reward=None, frame_stack=2, transform=normalizer)[[7]]
    np.testing.assert_allclose([batch["obs"][0], batch["next/obs"][0]], [expected[6:8], expected[7:9]], rtol=1e-6)
    goal = es.Windows(store, {"goal": ("obs", 9)}, transform=normalizer)[1]["goal"]
    np.testing.assert_allclose(goal, expected[10], rtol=1e-6)


def test_padding_stays_what_it_was(path):
    store = write(path, [{"action": np.float32([[4], [0]]), "memory": np.float32([[1, 2, 3], [3, 4, 5]])}])
    stats = {name: store.stats(name) for name in store.signature}
    for pad, expected in (("edge", [1, -1, -1]), ("zero", [1, -1, 0])):
        normalizer = es.Normalizer(stats, pad=pad)
        batch = es.Windows(store, {"action": range(3)}, pad=pad, transform=normalizer)[[0]]
        assert batch["action"].ravel().tolist() == expected
        assert normalizer.invert(batch)["action"].ravel().tolist() == [4, 0, 0]
    block = es.Sequences(store, 3, initial=["memory"], transform=es.Normalizer(stats))[0]
    assert (block["action"].ravel().tolist(), block["memory"].tolist()) == ([1, -1, 0], [-1, -1, -1])


def test_images_are_normalised_by_channel(path):
    frames = np.random.default_rng(0).integers(0, [50, 100, 256], (4, 6, 8, 3), "uint8")
    result = es.Normalizer({"x": write(path, [{"x": frames}]).stats("x")})({"x": frames})["x"]
    np.testing.assert_allclose(result, (frames - frames.mean((0, 1, 2))) / frames.std((0, 1, 2)), atol=1e-5)


def test_tensors_are_mapped_like_arrays_and_keep_their_gradients(store):
    import torch

    stats = store.stats("action")
    normalizer = es.Normalizer({"action": stats}, pad="zero")
    output = torch.ones(1, 2, 2, requires_grad=True)
    action = normalizer.invert({"action": output, "mask/action": torch.tensor([[True, False]])})["action"]
    np.testing.assert_allclose(action.detach()[0], [stats.mean + stats.std, [0, 0]], rtol=1e-6)
    action.sum().backward()
    np.testing.assert_allclose(output.grad[0], [stats.std, [0, 0]], rtol=1e-6)
    exact = VALUES.astype("float64")
    np.testing.assert_array_equal(
        normalizer({"action": torch.tensor(exact)})["action"], normalizer({"action": exact})["action"]
    )


@pytest.mark.parametrize("text", ["", "[]", '{"x": 1}', '{"x": {"center": [0], "scale": [0], "pad": "edge"}}', None])
def test_another_file_is_refused(tmp_path, text):
    if text is not None:
        (tmp_path / "n.json").write_text(text)
    with pytest.raises(es.FormatError, match=r"n\.json"):
        es.Normalizer.load(tmp_path / "n.json")


class AsReleased:
    """Pickles as a Normalizer of 1.0 did."""

    def __reduce__(self):
        rules = {"x": (np.array([2.0]), np.array([4.0]), "edge")}
        return object.__new__, (es.Normalizer,), {"_rules": rules}


def test_one_from_an_old_checkpoint_still_normalises():
    normalizer = pickle.loads(pickle.dumps(AsReleased()))
    assert normalizer({"next/x": [10]})["next/x"].tolist() == [2]


def test_a_pickle_keeps_names_and_added_attributes_and_needs_no_inner_class(path):
    store = write(path, [{"x": VALUES}], {"x": es.Field([2], "float32", names=["a", "b"])})
    normalizer = es.Normalizer({"x": store.stats("x")})
    normalizer.label = "mine"
    pickled = pickle.dumps(normalizer)
    assert pickled.count(b"episodestore") == 1
    copy = pickle.loads(pickled)
    assert copy.label == "mine"
    swapped = write(path.with_name("swapped"), [{"x": VALUES}], {"x": es.Field([2], "float32", names=["b", "a"])})
    with pytest.raises(es.EpisodeStoreError, match="in the order 'a', 'b'"):
        es.Windows(swapped, {"x": 0}, transform=copy)[0]


def test_misuse_says_why(store):
    stats = {"obs": store.stats("obs")}
    for call, words in [
        (lambda: es.Normalizer(store), "takes a dict"),
        (lambda: es.Normalizer(stats, mode="z"), "'min_max'"),
        (lambda: es.Normalizer(stats, pad={"action": "zero"}), "names 'action'"),
        (lambda: es.Normalizer(stats, quantiles=(0.9, 0.1)), "lower and a higher"),
        (lambda: es.Normalizer(stats)(VALUES), "takes a dict"),
        (lambda: es.Normalizer(stats)({"state": VALUES}), "the keys are 'state'"),
        (lambda: es.Normalizer(stats)({"obs": VALUES[:, :1]}), r"\(500, 1\)"),
    ]:
        with pytest.raises(es.EpisodeStoreError, match=words):
            call()


def test_a_picture_as_high_as_a_sequence_is_long_is_not_taken_for_its_steps(path):
    frames = np.random.default_rng(0).integers(256, size=(5, 4, 4, 3), dtype="uint8")
    with es.Writer(path) as writer:
        writer.add_episode({"camera": frames, "first": frames}, values={"goal": frames[0]})
    store = es.open(path)
    normalizer = es.Normalizer(dict.fromkeys(store.signature, store.stats("camera")))
    last = es.Sequences(store, 4, initial=["first"], transform=normalizer)[1]
    expected = normalizer({"camera": frames})
    np.testing.assert_array_equal(last["goal"], expected["camera"][0])
    np.testing.assert_array_equal(last["first"], expected["camera"][4])
    np.testing.assert_array_equal(last["camera"], [expected["camera"][4], *np.zeros((3, 4, 4, 3))])
