"""Trying again, where another process has got in between."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def retried(work: Callable[[], T], *, on: type[Exception], attempts: int, pause: float = 0) -> T:
    """Return `work()`, calling it again `pause` seconds after an error of this type. The last attempt's is raised."""
    for _ in range(attempts - 1):
        try:
            return work()
        except on:
            time.sleep(pause)
    return work()
