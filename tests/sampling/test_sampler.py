"""A Sampler's epochs, ranks, weights and resuming."""

import collections
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodestore as es
from tests.sampling.build import counting, joined, store_of


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Task a has episodes of 5 and 25 steps, and task b one of 10."""
    return es.Windows(counting(tmp_path_factory.mktemp("s") / "s", [5, 25, 10], "aab"), {"obs": 0})


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Samples so large that they are read ahead on a thread, from several shards, into reused buffers."""
    images = np.arange(40, dtype="uint8")[:, None, None, None] + np.zeros((256, 512, 3), "uint8")
    store = store_of(tmp_path_factory.mktemp("f") / "f", {"steps": {"obs": images}}, shard_steps=16)
    return es.Windows(store, {"obs": 0})


@pytest.mark.parametrize("start", [0, 120, 390])
def test_blocks_that_are_gathered_ahead_give_each_batch_its_own_rows(path, start):
    numbers = np.arange(100_001)
    store = store_of(path, {"steps": {"obs": numbers[:-1], "action": -numbers[:-1]}, "final": numbers[-1]})
    sampler = es.Sampler(es.Transitions(store, reward=None), 256)
    abandoned = iter(sampler)
    whole = list(itertools.islice(abandoned, 40))
    sampler.set_epoch(0, start)
    batches = list(sampler)
    whole += abandoned
    assert sorted(joined(whole)) == numbers[:-1].tolist() and joined(batches) == joined(whole[start:])
    for batch in batches:
        assert np.array_equal([batch["obs"], batch["next/obs"] - 1, -batch["action"]], [batch["sample/index"]] * 3)


def test_an_epoch_has_each_step_of_each_task_once_and_stops(path):
    sampler = es.Sampler(es.Windows(counting(path, [5, 2], "ab"), {"obs": 0}), 3, order="sequential")
    assert len(sampler) == 3
    assert [batch["obs"].tolist() for batch in sampler] == [[0, 1, 2], [3, 4, 100], [101]]


@pytest.mark.parametrize(("drop_last", "batches", "real"), [(False, 3, 9), (True, 2, 8)])
def test_ranks_get_as_many_batches_and_filler_is_marked(path, drop_last, batches, real):
    nine = es.Windows(counting(path, [9]), {"obs": 0})
    ranks = [list(es.Sampler(nine, 2, rank=rank, world_size=2, drop_last=drop_last)) for rank in range(2)]
    assert [len(rank) for rank in ranks] == [batches, batches]
    seen = [index for batch in itertools.chain(*ranks) for index in batch["sample/index"][batch["sample/real"]]]
    assert len(seen) == len(set(seen)) == real


@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from(["shuffle", "sequential"]))
def test_all_ranks_together_visit_each_sample_once(samples, batch_size, world_size, order):
    samplers = [es.Sampler(samples, batch_size, order=order, rank=r, world_size=world_size) for r in range(world_size)]
    ranks = [list(sampler) for sampler in samplers]
    sizes = {tuple(len(batch["obs"]) for batch in rank) for rank in ranks}
    assert len(sizes) == 1
    assert len(ranks[0]) == len(samplers[0])
    assert min(*sizes) > 0
    batches = list(itertools.chain(*ranks))
    assert sorted(itertools.compress(joined(batches), joined(batches, "sample/real"))) == list(range(40))
    assert joined(batches, "obs") == samples[joined(batches)]["obs"].tolist()


@pytest.mark.parametrize("order", ["shuffle", "random"])
def test_each_loop_is_a_new_epoch_and_set_epoch_names_one(samples, order):
    sampler = es.Sampler(samples, 8, order=order)
    epochs = [joined(sampler) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    sampler.set_epoch(1, start=2)
    assert joined(sampler) == epochs[1][16:]
    assert joined(sampler) == epochs[2]
    assert joined(es.Sampler(samples, 8, order=order, seed=1)) not in epochs
    stream = es.Sampler(samples, 8, order=order).stream()
    assert joined(itertools.islice(stream, 15)) == list(itertools.chain(*epochs))


@pytest.mark.parametrize("order", ["shuffle", "random"])
@pytest.mark.parametrize("kind", ["samples", "frames"])
def test_a_run_resumed_after_any_batch_equals_the_unbroken_one(request, kind, order):
    samples = request.getfixturevalue(kind)
    unbroken = joined(itertools.islice(es.Sampler(samples, 12, order=order).stream(), 10))
    for stop in range(1, 10):
        first, second = (es.Sampler(samples, 12, order=order) for _ in range(2))
        before = joined(itertools.islice(first.stream(), stop))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert before + joined(itertools.islice(second.stream(), 10 - stop)) == unbroken


def test_naming_the_epoch_of_a_resume_keeps_its_position(samples):
    first = es.Sampler(samples, 8)
    second = es.Sampler(samples, 8)
    loop = iter(first)
    next(loop)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert joined(second) == joined(loop)
    assert (first.state_dict()["epoch"], first.state_dict()["batch"]) == (1, 0)


def test_resuming_refuses_changed_data_or_settings_but_not_a_compaction(path):
    def sampler(offset=0, batch_size=2, **options):
        return es.Sampler(es.Windows(es.open(path), {"obs": offset}), batch_size, **options)

    counting(path, [4, 4])
    state = sampler().state_dict()
    for other, message in (({"seed": 1}, "seed"), ({"batch_size": 4}, "batch_size"), ({"offset": 1}, "changed")):
        with pytest.raises(ValueError, match=f"cannot resume.*{message}"):
            sampler(**other).load_state_dict(state)
    writer = es.Writer(path)
    writer.compact()
    sampler().load_state_dict(state)
    writer.delete(0)
    writer.add_episode(dict.fromkeys(["obs", "action", "reward"], range(4)))
    with pytest.raises(ValueError, match="episodes or samples have changed"):
        sampler().load_state_dict(state)


@pytest.mark.parametrize(
    ("make", "options", "indices", "data"),
    [
        (
            lambda s: es.Windows(s, {"obs": 0, "action": range(3)}, pad={"action": "drop"}),
            {},
            [3456, 10636, 19002, 1043],
            "c1c61a2147ffacf096ffdd25",
        ),
        (
            lambda s: es.Transitions(s[:2], n_step=2),
            {"rank": 1, "world_size": 2},
            [4, 25, 0, 15],
            "59c86573c330eb719e0af32a",
        ),
        (lambda s: es.Sequences(s[:2], 3), {"order": "random"}, [0, 7, 6, 1], "ecc9af130e4432638b95ca11"),
        (
            lambda s: es.Mixture([es.Transitions(s[:2], n_step=2)] * 2, [1, 3]),
            {"order": "shuffle"},
            [19, 24, 26, 7],
            "b58656f39e1d59377163232b",
        ),
    ],
    ids=["windows", "transitions", "sequences", "mixture"],
)
def test_a_state_of_the_first_release_resumes_at_the_batch_that_it_did(path, make, options, indices, data):
    sampler = es.Sampler(make(counting(path, [5, 25, 20_000], "aab")), 4, seed=7, **options)
    sampler.load_state_dict(sampler.state_dict() | {"epoch": 2, "batch": 1, "data": data})
    assert next(iter(sampler))["sample/index"].tolist() == indices


@pytest.mark.parametrize(
    ("weights", "shares"),
    [
        (None, [5 / 40, 25 / 40, 10 / 40]),
        ("episode", [1 / 3, 1 / 3, 1 / 3]),
        ("task", [1 / 12, 5 / 12, 1 / 2]),
        ({"a": 3, "b": 1}, [1 / 8, 5 / 8, 1 / 4]),
        ({"a": 0, "b": 1}, [0, 0, 1]),
        ([1, 0, 3], [1 / 4, 0, 3 / 4]),
    ],
)
def test_a_weight_is_a_groups_share_spread_evenly_over_its_samples(samples, weights, shares):
    drawn = collections.Counter(joined(es.Sampler(samples, 1000, order="random", weights=weights, num_batches=200)))
    expected = 200_000 * np.repeat(np.divide(shares, [5, 25, 10]), [5, 25, 10])
    assert (abs([drawn[index] for index in range(40)] - expected) <= 4.5 * np.sqrt(expected)).all()


def test_ranks_draw_different_random_batches(samples):
    ranks = [es.Sampler(samples, 8, order="random", rank=rank, world_size=2) for rank in range(2)]
    assert len(ranks[0]) == 3
    assert joined(ranks[0]) != joined(ranks[1])


def test_a_buffer_is_reused_only_once_the_caller_lets_go_of_it(frames):
    sampler = es.Sampler(frames, 4)
    kept = [(batch["obs"][:, 7, 9, 0], batch["sample/step"]) for _ in range(3) for batch in sampler]
    assert all((corner == steps).all() for corner, steps in kept)
    kept.clear()
    assert len({batch["obs"].ctypes.data for _ in range(5) for batch in sampler}) < 12


def test_an_error_while_reading_ahead_reaches_the_loop(path):
    images = np.ones((8, 512, 1024), "uint8")
    samples = es.Windows(store_of(path, {"steps": {"obs": images}}, shard_steps=4), {"obs": 0})
    (path / "steps/obs/c.1.0.0").unlink()
    with pytest.raises(es.CorruptStoreError, match=r"c\.1\.0\.0 is missing"):
        list(es.Sampler(samples, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "sorted"}, "order must be"),
        ({"weights": "task"}, "need order='random'"),
        ({"num_batches": 3}, "need order='random'"),
        ({"batch_size": 0}, "batch_size"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"seed": -1}, "seed"),
        ({"batch_size": 64, "drop_last": True}, "no full batch"),
        ({"order": "random", "weights": {"a": 1}}, "lack the tasks 'b'"),
        ({"order": "random", "weights": {"a": 1, "b": 1, "c": 1}}, "unknown tasks 'c'"),
        ({"order": "random", "weights": [1, 2]}, "one number for each episode"),
        ({"order": "random", "weights": [1, np.nan, 1]}, "finite"),
        ({"order": "random", "weights": [0, 0, 0]}, "not all zero"),
        ({"order": "random", "weights": "length"}, "not 'length'"),
    ],
)
def test_a_bad_setting_is_refused(samples, options, message):
    with pytest.raises(es.EpisodeStoreError, match=message):
        es.Sampler(samples, **options)


def test_a_weighted_task_with_no_sample_is_refused(path):
    samples = es.Windows(counting(path, [9, 2], "ab"), {"obs": range(4)}, pad="drop")
    with pytest.raises(es.NoSamplesError, match="'b' have a weight but no valid sample"):
        es.Sampler(samples, 4, order="random", weights={"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("weights", "share"), [("task", 0.5), ("episode", 0.5), ({"a": 9, "b": 1}, 0.9), ([1, 3], 0.25)]
)
def test_weights_reach_across_the_sources_of_a_mixture_that_has_none(tmp_path, weights, share):
    sources = [es.Windows(counting(tmp_path / task, [n], task), {"obs": 0}) for task, n in (("a", 10), ("b", 1000))]
    (batch,) = es.Sampler(es.Mixture(sources), 20_000, order="random", weights=weights, seed=2**64 - 1)
    assert (batch["sample/source"] == 0).mean() == pytest.approx(share, abs=0.015)


def test_a_loop_refuses_to_go_on_in_a_forked_process(frames, monkeypatch):
    loop = es.Sampler(frames, 4).stream()
    next(loop)
    monkeypatch.setattr("os.getpid", lambda: 1)
    with pytest.raises(es.EpisodeStoreError, match="forked process"):
        next(loop)


def test_a_split_and_the_first_epoch_are_unrelated(path):
    store = counting(path, [1] * 50)
    order = joined(es.Sampler(es.Windows(store, {"obs": 0})))
    assert len(set(order[40:]) & set(store.split(0.8)[1].episodes["id"])) < 7
