"""The `site` fixture: a place in a bucket on a local S3 server, which the tests of several packages use."""

import datetime
import itertools
import os
import shutil

import pytest

import episodestore as es

_numbers = itertools.count()


class Site:
    """A prefix of its own in the bucket, reached through a proxy; `direct` goes around the proxy."""

    def __init__(self, server, proxy):
        prefix = f"tests/{next(_numbers)}.zarr"
        self.proxy, self.url = proxy, f"s3://{server.BUCKET}/{prefix}"
        self.direct = server.client(proxy.upstream, prefix)
        pause = datetime.timedelta(milliseconds=2)
        retries = {"max_retries": 4, "backoff": {"init_backoff": pause, "max_backoff": pause * 2}}
        self.options = server.options(proxy.port) | {"retry_config": retries}

    def open(self, **options):
        return es.open(self.url, storage_options=self.options | options)

    def publish(self, path, **settings):
        return es.publish(path, self.url, storage_options=self.options, **settings)

    def copy(self, path):
        """Upload a folder as it is, as any tool would."""
        for file in path.rglob("*"):
            if file.is_file():
                self.direct.put(file.relative_to(path).as_posix(), file)

    def get(self, name):
        return bytes(self.direct.get(name).bytes())

    def names(self):
        return {found["path"] for found in self.direct.list().collect()}

    def requests(self, method="GET", naming=""):
        return [r for r in self.proxy.log if r.method == method and naming in r.target]


@pytest.fixture(scope="session")
def server():
    pytest.importorskip("obstore")
    if not shutil.which("weed"):
        pytest.skip("these tests need an S3 server: put SeaweedFS's `weed` on PATH")
    from tests.remote import server

    return server


@pytest.fixture(scope="session")
def s3_port(server, tmp_path_factory):
    with server.seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


@pytest.fixture
def site(server, s3_port, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("EPISODESTORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("EPISODESTORE_CACHE_GB", raising=False)
    with server.Proxy(s3_port) as proxy:
        yield Site(server, proxy)
