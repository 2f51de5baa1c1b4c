"""Marking those of a caller's own tests that a drop-in cannot pass."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pytest


class Known(NamedTuple):
    error: type[Exception]
    reason: str


def mark(items: Iterable[pytest.Item], known: Mapping[str, Known]) -> None:
    """Have each test that is named in `known` fail with just that error. One that passes then fails the run."""
    for item in items:
        failure = known.get(item.originalname)
        if failure:
            item.add_marker(pytest.mark.xfail(raises=failure.error, reason=failure.reason, strict=True))
