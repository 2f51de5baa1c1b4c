import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.remote.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
