import importlib
import os

import pytest

from tests.hub.server import TOKEN, Hub


@pytest.fixture
def hub(tmp_path):
    """A Hub on this machine. It is the endpoint, and the proxy of all other hosts, so no test can reach one."""
    library = pytest.importorskip("huggingface_hub")
    constants = importlib.import_module("huggingface_hub.constants")
    server = Hub()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        settings = {
            "HF_ENDPOINT": server.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "EPISODESTORE_CACHE_DIR": str(tmp_path / "cache"),
            "all_proxy": server.url,
            "no_proxy": "127.0.0.1,localhost",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        importlib.reload(constants)  # It reads the environment once.
        library.close_session()
        yield server
        library.close_session()
    importlib.reload(constants)
    server.close()
    assert not server.strays
