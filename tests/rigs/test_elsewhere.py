"""Streams and optional fields in a bucket, and in a loader's workers."""

import numpy as np
import pytest

import episodestore as es
from episodestore.adapters.torch import loader
from episodestore.io.remote.folder import RemoteFolder
from tests.rigs import rig
from tests.rigs.rig import read

WINDOWS = {
    "obs/force": es.Readings(range(-3, 1)),
    "line": ("obs/force", es.Seconds([-0.05, 0], interpolate=True)),
    "obs/side": es.Readings([-1, 0]),
    "obs/wrist": es.Seconds([0, 0.1]),
    "obs/scan": es.Readings([-1, 0]),
    "grip": range(2),
    "weight": 0,
}


@pytest.fixture
def store(path):
    luck = np.random.default_rng(2)
    with es.Writer(path, {"action": rig.SIGNATURE["action"], "obs/top": rig.SIGNATURE["obs/top"]}) as writer:
        writer.add_episode(**rig.take(writer.signature, luck))
        writer.tag("before")
    with es.Writer(path, rig.SIGNATURE) as writer:
        writer.extend(rig.take(writer.signature, luck) for _ in range(5))
        writer.trim(3, 1)
    return es.open(path)


@pytest.mark.parametrize("fits_cache", [True, False])
def test_a_bucket_gives_what_the_folder_does(site, store, fits_cache, monkeypatch):
    monkeypatch.setattr(RemoteFolder, "admit", lambda *_: fits_cache)
    site.publish(store.path)
    remote = site.open()
    assert read(remote) == read(store)
    np.testing.assert_equal(es.Windows(remote, WINDOWS)[:], es.Windows(store, WINDOWS)[:])
    before = es.open(site.url, version="before", storage_options=site.options)
    assert read(before) == read(es.open(store.path, version="before"))
    assert es.verify(site.url, storage_options=site.options) == []


def test_a_loaders_workers_give_what_the_samples_do(store):
    samples = es.Windows(store, WINDOWS)
    [batch] = loader(es.Sampler(samples, len(samples), order="sequential"), num_workers=1)
    for key, values in samples[:].items():
        np.testing.assert_equal(batch[key].numpy(), values)
