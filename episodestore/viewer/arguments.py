"""What a request brings, checked as it is taken: a question's parameters, and an edit's JSON."""

import json
import re
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import UsageError

T = TypeVar("T")

_MOST_IDS = 20_000_000
_LARGEST_ID = 1 << 53


class Query:
    """A GET's parameters."""

    def __init__(self, parameters: Mapping[str, str]) -> None:
        self.parameters = parameters

    def text(self, name: str, default: str = "") -> str:
        return self.parameters.get(name, default)

    def number(self, name: str) -> int:
        text = self.text(name)
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise UsageError(f"{name} must be a whole number, got {text!r:.60}")
        return int(text)

    def seconds(self, name: str) -> float:
        text = self.text(name)
        if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]{1,9})?", text):
            raise UsageError(f"{name} must be a number of seconds, got {text!r:.60}")
        return float(text)


class Body:
    """A POST's JSON object."""

    def __init__(self, content: dict[str, Json]) -> None:
        self._content = content

    @classmethod
    def parse(cls, data: bytes) -> "Body":
        try:
            content = json.loads(data)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise UsageError("an edit is a JSON object")
        return cls(content)

    def required(self, name: str, kind: type[T]) -> T:
        value = self._content.get(name)
        if type(value) is not kind:
            raise UsageError(f"the edit's {name} must be of the type {kind.__name__}, got {value!r:.60}")
        return value

    def optional(self, name: str, kind: type[T]) -> T | None:
        return None if self._content.get(name) is None else self.required(name, kind)

    def ids(self) -> Array:
        """Return the ascending ids, which come as the first and the last of each run."""
        runs = self.required("ids", list)
        if not runs or not all(map(_is_run, runs)) or sum(last + 1 - first for first, last in runs) > _MOST_IDS:
            raise UsageError(f"the edit's ids must be runs such as [[3, 3], [7, 9]], got {runs!r:.60}")
        return np.unique(np.concatenate([np.arange(first, last + 1) for first, last in runs]))


def _is_run(run: Json) -> bool:
    return isinstance(run, list) and list(map(type, run)) == [int, int] and 0 <= run[0] <= run[1] < _LARGEST_ID
