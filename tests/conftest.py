import multiprocessing
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.remote.fixtures"]
multiprocessing.get_start_method()  # This settles it. Importing TorchRL would else make it "spawn" for all tests.

# An ordinary run tries the same examples each time, so that it fails only for a change. A thorough one looks further.
settings.register_profile(
    "seeded", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), max_examples=2000, derandomize=False, print_blob=True
)
settings.load_profile("thorough" if os.environ.get("EPISODESTORE_THOROUGH") else "seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not os.environ.get("EPISODESTORE_THOROUGH"):
        pytest.skip("it takes long, so only `make thorough` runs it")


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets and reference outputs, which is not part of the repository."""
    folder = Path(os.environ.get("EPISODESTORE_SHARED") or Path(__file__).parents[2] / "shared")
    if not (folder / "data").is_dir():
        pytest.skip(f"no shared data in {folder}; set EPISODESTORE_SHARED to its folder")
    return folder.resolve()


@pytest.fixture
def path(tmp_path):
    """Where a test's store goes."""
    return tmp_path / "store.zarr"
