"""A store's duration, which must not cost a read of every episode's attributes."""

import pytest

import episodestore as es
from episodestore.display.timing import Duration
from episodestore.inspect import pace
from episodestore.storage.names import ATTRS
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import selection_of

COUNT = 400


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(pace, "_QUICKLY_READ", 20)
    monkeypatch.setattr(pace, "_SAMPLED", 5)


def episodes_at(path, own_rates, store_attrs):
    with es.Writer(path, attrs=store_attrs, mix_fps=True) as writer:
        for_each = ({"n": n} | ({"fps": own_rates[n]} if n in own_rates else {}) for n in range(COUNT))
        writer.extend({"steps": {"x": [0, 1]}, "attrs": attrs} for attrs in for_each)
    return selection_of(es.open(path))


def test_a_large_store_at_one_rate_is_timed_from_a_sample(path, monkeypatch):
    episodes = episodes_at(path, {}, {"fps": 10})
    read = []
    texts = Snapshot.texts

    def counting(snapshot, array, start, stop):
        if array == ATTRS:
            read.extend(range(start, stop))
        return texts(snapshot, array, start, stop)

    monkeypatch.setattr(Snapshot, "texts", counting)
    assert pace.duration(episodes, exact=False) == Duration(pytest.approx(80), 10, 10, estimated=True)
    assert len(read) == 5


def test_a_rate_that_the_sample_misses_is_found_on_request(path):
    episodes = episodes_at(path, {1: 1}, {"fps": 10})
    assert pace.duration(episodes, exact=False).estimated
    assert pace.duration(episodes, exact=True) == Duration(pytest.approx(81.8), 1, 10, estimated=False)


def test_mixed_rates_in_the_sample_have_every_episode_read(path):
    episodes = episodes_at(path, {0: 20, 1: 1}, {"fps": 10})
    assert pace.duration(episodes, exact=False) == Duration(pytest.approx(81.7), 1, 20, estimated=False)


def test_there_is_no_duration_unless_each_episode_has_a_rate(path):
    assert pace.duration(episodes_at(path, {0: 10}, {}), exact=False) is None
