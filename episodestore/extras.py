"""Optional dependencies, which load on use."""

import importlib
import logging  # noqa: F401  A fork then takes our lock before logging's, which a module that loads may need.
import os
import threading
from types import ModuleType

from episodestore.errors import MissingExtraError

# Codecs load on background threads. A child forked meanwhile would inherit half a module, so a fork waits.
_importing = threading.RLock()
_loaded: set[str] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


def require(module: str, extra: str) -> ModuleType:
    """Import and return `module`, or raise an error that names the extra which installs it."""
    try:
        if module not in _loaded:
            with _importing:
                importlib.import_module(module)
            _loaded.add(module)
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which is not installed; install episodestore with its "
            f"'{extra}' extra (in a clone: pip install '.[{extra}]')"
        ) from error
