"""Checking one step against the signature, quickly: a buffer does it millions of times."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import SignatureError
from episodestore.fields.field import Field, is_text
from episodestore.fields.signature import Signature, flatten
from episodestore.storage.commit import array_of
from episodestore.storage.conform import check_names, conform, pad
from episodestore.storage.narrowing import UNCHECKED_BELOW, Narrowing


class Checker:
    """Turns values by field into values by array. The place of a fault is left for the caller to add."""

    def __init__(self, signature: Signature, names: list[str], what: str) -> None:
        self._signature, self._names, self._what = signature, dict.fromkeys(names).keys(), what
        self._fields = [(name, array_of(name, signature[name]), *_shortcuts(signature[name])) for name in names]

    def __call__(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return self.following(given, None)[0]

    def following(
        self, given: Mapping[str, Any], narrowing: Narrowing | None
    ) -> tuple[dict[str, Any], Narrowing | None]:
        """Check a step against the one before it too. `narrowing` is what that call returned beside its values."""
        if type(given) is not dict or given.keys() != self._names:
            check_names(given := flatten(given), self._names, self._signature, self._what)
        checked = {}
        conformed = {}
        for name, array, dtype, shape, scalars, limit in self._fields:
            value = checked[array] = given[name]
            kind = type(value)
            if kind is np.ndarray and value.dtype is dtype and value.shape == shape:
                continue
            if kind not in scalars or not -limit < float(value) < limit:
                conformed[name] = conform(name, self._signature[name], value, self._what)
                checked |= self._by_array(name, array, conformed[name])
        if not conformed:
            return checked, None
        narrowing = narrowing or Narrowing(self._signature)
        narrowing.check(given, conformed, self._what)
        return checked, narrowing

    def _by_array(self, name: str, array: str, value: Array | bytes) -> dict[str, Any]:
        field = self._signature[name]
        if field.ragged:
            blocks, lengths = pad(field, [value])
            return {array: blocks[0], f"lengths/{name}": lengths[0]}
        if isinstance(value, bytes) and field.codec == "video":
            raise SignatureError(f"{self._what}: a buffer takes the frames of {name!r}, got bytes; decode them first")
        return {array: value if isinstance(value, bytes) else value[()]}


def _shortcuts(field: Field) -> tuple[Any, tuple[int, ...], set[type], float]:
    """Return the dtype and shape of arrays, and the types and size of scalars, that need no closer look."""
    if field.ragged or is_text(field):
        return None, (), set(), 0
    dtype = field.dtype
    if field.shape or dtype.kind == "c":
        return dtype, field.shape, set(), 0
    if dtype.kind == "f":
        return dtype, (), {dtype.type, float, np.float64}, UNCHECKED_BELOW.get(dtype, np.inf)
    return dtype, (), {dtype.type, bool}, np.inf
