"""Checking one step against the signature, quickly: a buffer does it millions of times."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.codecs import codec_for
from episodestore.errors import SignatureError
from episodestore.fields.field import Field, is_sequential, is_text
from episodestore.fields.signature import Signature, flatten
from episodestore.storage.conform import Given, check_names, conform, pad
from episodestore.storage.names import array_of, lengths_of
from episodestore.storage.narrowing import UNCHECKED_BELOW, Narrowing

#: Values by array: an encoded image, or anything that can be assigned to a row of that array without harm.
Checked = dict[str, Any]
#: The same for many steps: by array, a list of such values, or one array of them.
Columns = dict[str, Array | list[Any]]


class _Shortcut(NamedTuple):
    """The values of a field that need no closer look."""

    #: Arrays of this dtype and shape.
    dtype: Dtype | None
    shape: tuple[int, ...]
    #: Scalars of these types, if they are smaller than `limit`.
    scalars: set[type]
    limit: float
    #: If the field is of narrow floats, any numbers in its shape that are smaller than `limit`.
    narrows: bool


def _shortcut(field: Field) -> _Shortcut:
    if field.ragged or is_text(field):
        return _Shortcut(dtype=None, shape=(), scalars=set(), limit=0, narrows=False)
    dtype = field.dtype
    scalars: set[type]
    if field.shape or dtype.kind == "c":
        scalars = set()
    elif dtype.kind == "f":
        scalars = {dtype.type, float, np.float64}
    else:
        scalars = {dtype.type, bool}
    limit = UNCHECKED_BELOW.get(dtype, math.inf)
    return _Shortcut(dtype=dtype, shape=field.shape, scalars=scalars, limit=limit, narrows=dtype in UNCHECKED_BELOW)


def _small_numbers(value: Given, shape: tuple[int, ...], limit: float) -> Array | None:
    """Return the value as an array, if it is plain numbers in this shape that are all smaller than `limit`."""
    if isinstance(value, np.ma.MaskedArray):
        return None
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    is_small = array.dtype.kind in "fiu" and array.shape == shape and np.fabs(array).max(initial=0) < limit
    return array if is_small else None


class Checker:
    """Turns the values of the named fields into values by array. The place of a fault is left for the caller to add."""

    def __init__(self, signature: Signature, names: list[str], what: str) -> None:
        self._signature = signature
        self._names = dict.fromkeys(names).keys()
        self._what = what
        # Plain tuples unpack fastest.
        self._fields = [(name, array_of(name, signature[name]), *_shortcut(signature[name])) for name in names]

    def check(self, given: Mapping[str, Given], narrowing: Narrowing | None = None) -> tuple[Checked, Narrowing | None]:
        """Return the values, and what to pass as `narrowing` with the next step to check it against this one too."""
        if type(given) is not dict or given.keys() != self._names:
            given = flatten(given)
            check_names(given, self._names, self._signature, self._what)
        checked = {}
        narrowed = {}
        for name, array, dtype, shape, scalars, limit, narrows in self._fields:
            value = checked[array] = given[name]
            kind = type(value)
            if kind is np.ndarray and value.dtype is dtype and value.shape == shape:
                continue
            if kind in scalars and -limit < float(value) < limit:
                continue
            small = _small_numbers(value, shape, limit) if narrows else None
            if small is not None:
                checked[array] = small
                continue
            field = self._signature[name]
            conformed = conform(name, field, value, self._what)
            checked |= self._by_array(name, array, conformed)
            if field.dtype in UNCHECKED_BELOW:
                narrowed[name] = conformed
        if not narrowed:
            return checked, None
        narrowing = narrowing or Narrowing(self._signature)
        narrowing.check(given, narrowed, self._what)
        return checked, narrowing

    def _by_array(self, name: str, array: str, value: Array | bytes) -> Checked:
        field = self._signature[name]
        if isinstance(value, bytes):
            if is_sequential(field):
                raise SignatureError(
                    f"{self._what}: a buffer takes the frames of {name!r}, got bytes; decode them first"
                )
            return {array: value}
        if field.ragged:
            blocks, lengths = pad(field, [value])
            return {array: blocks[0], lengths_of(name): lengths[0]}
        return {array: value[()]}


def decoded(field: Field, data: bytes) -> Array:
    codec = codec_for(field)
    image = np.empty(field.shape, field.dtype)
    codec.decode_run([codec.encoder()(data)], [image])
    return image
