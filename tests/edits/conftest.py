import time

import pytest

import episodestore as es
from tests.durability import stores


@pytest.fixture
def path():
    with stores.no_syncs(), stores.quick_folder() as folder:
        yield folder / "store.zarr"


@pytest.fixture
def writer(path):
    """A writer of four episodes, of 3 to 6 steps."""
    return es.Writer(stores.build(path, (3, 4, 5, 6)))


@pytest.fixture
def set_day(monkeypatch):
    """Set the clock to this many days from now."""
    now = time.time()
    return lambda day: monkeypatch.setattr(time, "time", lambda: now + day * 24 * 60 * 60)
