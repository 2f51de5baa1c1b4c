"""The loader gives exactly a Sampler's batches, with any workers."""

import ctypes
import gc
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import episodestore as es
from episodestore.adapters.torch import loader
from episodestore.io import threads
from episodestore.sampling.samples.base import reader_of
from tests.sampling.build import write

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create:UserWarning", "ignore:.*use of fork.. may lead to deadlocks:DeprecationWarning"
)
HAS_FORK = "fork" in multiprocessing.get_all_start_methods()
forks = pytest.mark.skipif(not HAS_FORK, reason="its local functions reach a worker only by fork")


@pytest.fixture
def samples(path):
    episodes = [{"x": np.arange(5.0), "words": list("abcde")}, {"x": np.arange(5.0, 7), "words": list("éf")}]
    return es.Windows(write(path, episodes, tasks=["long", "short"]), {"x": 0, "words": [0, 1]})


def context(workers):
    """Fork where the system can, since each new interpreter takes seconds to import torch."""
    return ("fork" if HAS_FORK else "spawn") if workers else None


def loader_with(sampler, workers, **options):
    return loader(sampler, num_workers=workers, multiprocessing_context=context(workers), **options)


def xs(batches):
    return [batch["x"].tolist() for batch in batches]


def assert_same(batches, expected):
    for batch, arrays in zip(batches, expected, strict=True):
        assert type(batch) is dict and list(batch) == list(arrays)
        for key, values in arrays.items():
            if values.dtype == object:
                assert batch[key] == values.tolist()
            else:
                np.testing.assert_array_equal(batch[key].numpy(), values, strict=True)


@pytest.mark.parametrize("workers", [0, 4])
def test_each_step_comes_once_and_then_it_stops(samples, workers):
    batches = loader_with(es.Sampler(samples, 3, order="sequential"), workers)
    assert isinstance(batches, DataLoader) and (len(batches), len(batches.dataset)) == (3, 7)
    assert xs(batches) == [[0, 1, 2], [3, 4, 5], [6]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loop_has_the_loaders_length_and_claims_its_epoch_at_the_first_batch(samples, workers):
    sampler = es.Sampler(samples, 3)
    loop = iter(loader_with(sampler, workers))
    assert len(loop) == 3
    alone = es.Sampler(samples, 3)
    for each in (sampler, alone):
        each.set_epoch(5)
    assert_same(loop, alone)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (3, True)])
@pytest.mark.parametrize("settings", [{"rank": 1, "world_size": 2}, {"order": "random", "weights": "task"}])
def test_the_batches_are_the_samplers_epoch_after_epoch(samples, workers, persistent, settings):
    mixture = es.Mixture([samples, es.Sequences(samples.store, 2, fields=["words"])])
    alone = es.Sampler(mixture, 2, **settings)
    batches = loader_with(es.Sampler(mixture, 2, **settings), workers, persistent_workers=persistent)
    for _ in range(2):
        assert_same(batches, alone)
        assert batches.state_dict() == alone.state_dict()


def test_a_validation_loop_inside_training_changes_neither(samples):
    train, val = (loader_with(es.Sampler(samples, 3, seed=seed), 2, persistent_workers=True) for seed in (0, 1))
    train_alone, val_alone = (es.Sampler(samples, 3, seed=seed) for seed in (0, 1))
    assert [(xs([b]), xs(val)) for b in train] == [(xs([b]), xs(val_alone)) for b in train_alone]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_resumed_after_any_batch_equals_the_unbroken_one(samples, workers):
    first, second = (loader_with(es.Sampler(samples, 2), workers, persistent_workers=workers > 0) for _ in range(2))
    run = [(batch["x"].tolist(), first.state_dict()) for _ in range(2) for batch in first]
    unbroken = [values for values, _ in run]
    assert unbroken[:4] != unbroken[4:]
    for done, (_, state) in enumerate(run, 1):
        next(iter(second))  # Batches of an abandoned loop are still on their way.
        second.load_state_dict(state)
        assert [values for _ in range(state["epoch"], 2) for values in xs(second)] == unbroken[done:]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_what_the_parent_read_with_every_codec(path, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    frames = np.random.default_rng(0).integers(0, 256, (12, 96, 96, 3), "uint8")
    codecs = ["raw", "zstd", "lz4", "jpeg", "png", "video"]
    signature = {codec: es.Field(frames.shape[1:], "uint8", codec=codec) for codec in codecs}
    steps = dict.fromkeys(codecs, frames) | {"words": list("abcdefghijkl")}
    store = write(path, [steps, steps], signature | {"words": es.Field((), "str")})
    samples = es.Windows(store, dict.fromkeys(store.signature, range(2)))
    alone = es.Sampler(samples, 5)
    expected = [list(alone), list(alone)]
    reading = iter(alone)
    next(reading)  # The parent's threads are at work while the workers start.
    workers = 2 if method == "fork" else 1  # Each new interpreter takes seconds to import torch.
    options = {"num_workers": workers, "multiprocessing_context": method, "persistent_workers": True, "timeout": 300}
    batches = loader(es.Sampler(samples, 5), **options)
    assert len(pickle.dumps(batches.dataset)) < 8000
    for epoch in expected:
        assert_same(batches, epoch)


def test_shared_memory_is_used_again_but_never_under_a_view(path):
    store = write(path, [{"x": np.repeat(np.arange(40.0), 10_000).reshape(40, -1)}])
    batches = loader_with(es.Sampler(es.Windows(store, {"x": 0}), 1, order="sequential"), 1, persistent_workers=True)
    kept = [batch["x"][0, 5:7] for batch in batches]
    assert [view.tolist() for view in kept] == [[n, n] for n in range(40)]
    # The worker overwrites only the array, so a mark in the gap before it shows that the buffer came back.
    del kept
    gc.collect()
    marks = []
    for batch in batches:
        gap = ctypes.c_uint8.from_address(batch["x"].data_ptr() - 1)
        marks.append(gap.value == 77)
        gap.value = 77
    assert sum(marks) >= 30


@forks
def test_workers_share_the_cores_and_fetch_their_next_batch_ahead(path, monkeypatch):
    samples = es.Windows(write(path, [{"x": np.zeros((6, 1 << 17))}]), {"x": 0})
    fetched = []
    monkeypatch.setattr(threads, "count", 8)
    monkeypatch.setattr(reader_of(samples), "prefetch", lambda indices, _: fetched.extend(indices.tolist()))
    samples.transform = lambda batch: {"threads": threads.count, "fetched": list(fetched)}
    batches = list(loader_with(es.Sampler(samples, 1, order="sequential"), 2))
    assert [batch["fetched"] for batch in batches[:4]] == [[0, 2], [1, 3], [0, 2, 4], [1, 3, 5]]
    assert {batch["threads"] for batch in batches} == {4} and threads.count == 8


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=forks)])
def test_transforms_and_collate_functions_may_return_anything(samples, workers):
    samples.transform = lambda b: {
        "x": b["x"][::-1],
        "one": np.broadcast_to(1, 2),
        "t": torch.ones(1),
        "in": {"x": b["x"]},
    }
    sampler = es.Sampler(samples, 7, order="sequential")
    (batch,) = loader_with(sampler, workers)
    assert [batch["x"][0], batch["one"].sum(), batch["t"].sum(), batch["in"]["x"].max()] == [6, 2, 1, 6]
    assert list(loader_with(sampler, workers, collate_fn=lambda batch: (batch["x"].sum().item(), "b"))) == [(21, "b")]


@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set as true but no accelerator:UserWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_pinned_where_there_is_a_gpu(samples, workers):
    batches = list(loader_with(es.Sampler(samples, 3), workers, pin_memory=True))
    assert_same(batches, es.Sampler(samples, 3))
    assert batches[0]["x"].is_pinned() == torch.cuda.is_available()


@pytest.mark.parametrize("workers", [0, 1])
def test_samples_are_plain_map_style_datasets(samples, workers):
    blocks = es.Sequences(samples.store, 2)
    for dataset in (samples, blocks, es.Mixture([samples, samples])):
        (batch,) = DataLoader(dataset, 99, num_workers=workers, multiprocessing_context=context(workers))
        expected = dataset[:]
        assert [list(words) for words in zip(*batch.pop("words"))] == expected.pop("words").tolist()
        assert_same([batch], [expected])


@forks
def test_a_sampler_refuses_to_repeat_itself_in_every_worker(samples):
    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(es.Sampler(samples, 2))

    with pytest.raises(ValueError, match=r"adapters\.torch\.loader") as caught:
        list(DataLoader(Wrapped(), None, num_workers=1, multiprocessing_context="fork"))
    caught.value.__traceback__ = None  # It holds the workers.


@pytest.mark.parametrize("options", [{"batch_size": 4}, {"shuffle": True}, {"sampler": [0]}, {"in_order": False}])
def test_options_that_would_choose_other_batches_are_refused(samples, options):
    with pytest.raises(es.EpisodeStoreError, match=next(iter(options))):
        loader(es.Sampler(samples, 2), **options)
    with pytest.raises(es.EpisodeStoreError, match=r"pass es\.Sampler"):
        loader(samples)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_tasks_text_comes_as_a_list_and_weights_by_step_hold(samples, workers):
    told = es.Mixture(
        [es.Windows(part, {"x": 0, "sample/task_text": 0}) for part in (samples.store[:1], samples.store[1:])]
    )
    (batch,) = loader_with(es.Sampler(told, 200, order="random", weights=es.ByField("x")), workers)
    assert batch["sample/task_text"] == ["long" if x < 5 else "short" for x in batch["x"]]
    assert set(batch["x"].tolist()) == {1, 2, 3, 4, 5, 6}
