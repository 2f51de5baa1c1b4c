"""A Mixture's shares, and how its sources' batches are united."""

import pickle

import numpy as np
import pytest

import episodestore as es
from tests.sampling.build import write


@pytest.fixture
def small(tmp_path):
    steps = {"action": np.full((5, 2), 1, "float32"), "words": ["a"] * 5}
    return write(tmp_path / "small", [steps, steps], tasks=["pour", "wipe"])


@pytest.fixture
def large(tmp_path):
    episodes = [{"action": np.full((n, 3), 3.0), "force": np.arange(n)} for n in (900, 100)]
    return write(tmp_path / "large", episodes, tasks=["wipe", "stack"])


def plain(*stores):
    return [es.Windows(store, {"action": 0}) for store in stores]


def drawn(mixture, key, size=256, **options):
    return np.array([batch[key] for batch in es.Sampler(mixture, size, order="random", num_batches=200, **options)])


def test_half_of_every_batch_is_from_each_store_and_nothing_is_copied(small, large):
    mixture = es.Mixture(plain(small, large), weights=[1, 1])
    sources = drawn(mixture, "sample/source")
    indices = drawn(mixture, "sample/index")
    assert (sources.sum(axis=1) == 128).all()
    assert abs(sources[:, :128].mean() - 0.5) < 0.02
    np.testing.assert_array_equal(sources, indices >= 10)
    assert len(np.unique(indices)) == len(mixture) == 1010
    assert np.ptp(np.bincount(indices[indices < 10])) < 250
    assert len(pickle.dumps(mixture)) < 10_000


def test_fractional_shares_are_rounded_either_way_and_right_on_average(small, large):
    sources = drawn(es.Mixture(plain(small, large, small, large), weights=[1, 2, 0, 7]), "sample/source", size=8)
    counts = np.array([np.bincount(row, minlength=4) for row in sources])
    assert [set(column) for column in counts.T] == [{0, 1}, {1, 2}, {0}, {5, 6}]
    np.testing.assert_allclose(counts.mean(axis=0), [0.8, 1.6, 0, 5.6], atol=0.1)
    assert abs(drawn(es.Mixture(plain(small, large)), "sample/source").mean() - 1000 / 1010) < 0.001


def test_a_shuffled_epoch_visits_every_sample_once(small, large):
    batches = es.Sampler(es.Mixture(plain(small, small[:0], large), weights=[1, 0, 1]), 64, order="shuffle")
    assert sorted(np.concatenate([batch["sample/index"] for batch in batches])) == list(range(1010))


def test_a_mixtures_weights_apply_with_no_second_option(small, large):
    batch = next(iter(es.Sampler(es.Mixture(plain(small, large), weights=[1, 1]), 64)))
    assert batch["sample/source"].sum() == 32
    unweighted = es.Sampler(es.Mixture(plain(small, large)), 64)
    assert sorted(np.concatenate([batch["sample/index"] for batch in unweighted])) == list(range(1010))


def test_keys_shapes_and_tasks_are_united(small, large):
    first = es.Windows(small, {"action": range(3), "words": 0})
    mixture = es.Mixture([first, es.Windows(large, {"action": range(2), "force": 0})])
    batch = mixture[[1009, 3, 5]]
    assert batch["action"][0].tolist() == [[3, 3, 3], [3, 3, 3], [0, 0, 0]]
    assert batch["action"][1].tolist() == [[1, 1, 0]] * 3
    assert batch["mask/action"][0].tolist() == [[True] * 3, [False] * 3, [False] * 3]
    assert batch["mask/action"][1].tolist() == [[True, True, False]] * 2 + [[False] * 3]
    assert (batch["words"].tolist(), batch["mask/words"].tolist()) == (["", "a", "a"], [False, True, True])
    assert (batch["force"].tolist(), batch["mask/force"].tolist()) == ([99, 0, 0], [True, False, False])
    assert mixture.tasks == ["pour", "wipe", "stack"]
    assert [mixture.tasks[task] for task in batch["sample/task"]] == ["stack", "pour", "wipe"]
    assert (batch["sample/source"].tolist(), batch["sample/index"].tolist()) == ([1, 0, 0], [1009, 3, 5])
    for alone in (mixture[[0]], mixture[[10]], mixture[0:0]):
        assert {k: (v.shape[1:], v.dtype) for k, v in alone.items()} == {
            k: (v.shape[1:], v.dtype) for k, v in batch.items()
        }


def test_like_sources_get_no_extra_masks(small):
    assert set(es.Mixture(plain(small, small))[0]) == {*plain(small)[0][0], "sample/source"}


def test_statistics_leave_out_the_dimensions_that_a_source_lacks(small, large):
    renamed = [es.Windows(s, {"a": ("action", 0)}, transform=lambda b: {"action": b["a"]}) for s in (small, large)]
    for sources in (plain(small, large), renamed, [es.Sequences(store, 7) for store in (small, large)]):
        stats = es.Mixture(sources).stats("action")
        assert (stats.count, stats.finite.tolist(), stats.constant.tolist()) == (1010, [1010, 1010, 1000], [0, 0, 1])
        np.testing.assert_allclose(stats.mean, [3010 / 1010, 3010 / 1010, 3])
        assert stats.quantile(0.001).tolist() == [1, 1, 3]
    assert es.Mixture([es.Sequences(small, 2), es.Windows(small, {"action": [0, 1]})]).stats("action").count == 10 + 18


def centred(batch):
    return {"place": batch["sample/step"] - batch["sample/step"].mean()}


def test_a_sources_transform_sees_its_own_part_of_each_batch(small, large):
    sources = [es.Windows(store, {"action": 0}, transform=centred) for store in (small, large)]
    mixture = es.Mixture(sources, [1, 1], transform=lambda batch: batch | {"twice": 2 * batch["place"]})
    for batch in es.Sampler(mixture, 8, order="random", num_batches=5):
        assert [batch["twice"][batch["sample/source"] == source].sum() for source in (0, 1)] == [0, 0]


def test_a_samplers_weights_apply_within_each_source(small, large):
    mixture = es.Mixture(plain(small, large), weights=[1, 3])
    for weights, expected in [
        ("task", [1 / 8, 1 / 2, 3 / 8]),
        ({"pour": 0, "wipe": 1, "stack": 2}, [0, 1 / 2, 1 / 2]),
        ([1, 0, 0, 1], [1 / 4, 0, 3 / 4]),
    ]:
        tasks = drawn(mixture, "sample/task", weights=weights)
        np.testing.assert_allclose(np.bincount(tasks.ravel()) / tasks.size, expected, atol=0.01)
    halves = es.Mixture(plain(small[:1], small[1:]), weights=[1, 1])
    assert drawn(halves, "sample/task", weights={"pour": 1, "wipe": 9}).mean() == 0.5


def test_a_copy_resumes_anywhere_and_other_weights_are_refused(small, large):
    sampler = es.Sampler(es.Mixture(plain(small, large), [1, 2]), 7, order="random", num_batches=9)
    copy = pickle.loads(pickle.dumps(sampler))
    seen = [(b["sample/index"].tolist(), sampler.state_dict()) for b in sampler]
    for done, (_, state) in enumerate(seen, 1):
        copy.load_state_dict(state)
        assert [batch["sample/index"].tolist() for batch in copy] == [indices for indices, _ in seen[done:]]
    with pytest.raises(ValueError, match="cannot resume"):
        es.Sampler(es.Mixture(plain(small, large), [2, 1]), 7, order="random", num_batches=9).load_state_dict(state)


def test_what_cannot_be_mixed_says_why(small, large):
    both = plain(small, large)
    short = es.Windows(small, {"action": range(9)}, pad="drop")
    late = es.Mixture(plain(small))
    late.sources[0].transform = centred
    for call, words in [
        (lambda: es.Mixture([]), "flat list"),
        (lambda: es.Mixture([small]), "flat list"),
        (lambda: es.Mixture([es.Mixture(both)]), "flat list"),
        (lambda: es.Mixture(both, [1]), "each source"),
        (lambda: es.Mixture(both, [1, -1]), "not negative"),
        (lambda: es.Mixture([both[0], es.Windows(large, {"action": [0]})]), r"float32\[2\] in source 0"),
        (lambda: drawn(es.Mixture([both[0], short], [1, 1]), ""), "(?s)source 1 has a weight.*too short"),
        (lambda: drawn(es.Mixture([short]), ""), "(?s)source 0.*too short"),
        (lambda: drawn(es.Mixture(both, [1, 1]), "", weights={"pour": 1, "wipe": 1}), "source 1.*'stack'"),
        (lambda: drawn(es.Mixture(both), "", weights={"fly": 1}), "unknown tasks 'fly'"),
        (lambda: late[0], "set its transform before"),
    ]:
        with pytest.raises(es.EpisodeStoreError, match=words):
            call()


def test_a_renamed_key_keeps_its_axes_in_masks_and_statistics(path):
    with es.Writer(path) as writer:
        writer.add_episode({"obs": np.ones((5, 2)), "memory": np.arange(20).reshape(5, 4)}, terminated=True)
    store = es.open(path)

    def rename(batch):
        return {{"memory": "hidden", "obs": "state"}.get(key, key): values for key, values in batch.items()}

    # The memory is as wide as a block is long, so the blocks' mask would fit it.
    blocks = es.Sequences(store, 4, fields=[], initial=["memory"], transform=rename)
    mixture = es.Mixture([blocks, es.Windows(store, {"obs": 0})])
    assert mixture[1]["mask/hidden"].all()
    assert blocks.stats("hidden").mean.tolist() == mixture.stats("hidden").mean.tolist() == [8, 9, 10, 11]
    stacks = es.Transitions(store, frame_stack=3, action=None, reward=None, transform=rename)
    assert stacks.stats("state").mean.shape == (2,)
