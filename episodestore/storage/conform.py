"""Checking a caller's values against the signature, and inferring a signature from them."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.errors import SignatureError
from episodestore.fields.clock import CLOCK, without_clock
from episodestore.fields.field import Field, describe, is_mapped, is_media, is_text, may_be_missing, memory_dtype
from episodestore.fields.signature import Signature
from episodestore.storage.labels import check_text
from episodestore.storage.narrowing import Narrowing, check_steps
from episodestore.wording import listing

#: Whatever a caller gave: an array, a tensor, a number, text, bytes, or lists of these.
Given = Any
_BYTES = (bytes, bytearray, memoryview)


def step_names(signature: Signature) -> list[str]:
    """Return the fields whose values come with each step."""
    return [name for name, field in signature.items() if not (field.per_episode or field.stream or name == CLOCK)]


def check_names(given: Collection[str], wanted: Collection[str], signature: Signature, what: str) -> None:
    """Raise unless just the wanted fields are given in `what`, such as "episode 3: final", or may be missing."""
    absent = [name for name in wanted if name not in given]
    missing = [name for name in absent if not may_be_missing(signature[name])]
    if missing:
        unknown = [name for name in given if name not in signature]
        hint = f", and has {listing(unknown)}, unknown to the signature" if unknown else ""
        needed = [name for name in wanted if not may_be_missing(signature[name])]
        raise SignatureError(f"{what} lacks {listing(missing)}{hint}; give all of {listing(needed)}")
    if len(given) == len(wanted) - len(absent):
        return
    for name in given:
        if name not in signature or name == CLOCK:
            remedy = (
                f"the fields are {listing(without_clock(signature))}; leave it out, or add it with a Writer's add_field"
            )
            raise SignatureError(f"{what} has the unknown field {name!r}; {remedy}")
        if name not in wanted:
            kind = "per-episode; give it in values=" if signature[name].per_episode else "a field of the steps"
            if what.endswith("final") and not signature[name].per_episode:
                kind = "not an observation; leave it out, or declare it with observation=True"
            if signature[name].stream:
                kind = "a stream; give its readings to push, or in streams="
            raise SignatureError(f"{what} has {name!r}, which is {kind}")


def conform_or_none(name: str, field: Field, value: Given, place: str) -> Array | bytes | None:
    """Return `conform`, or None where an optional field has no value. Missing entries come back as a masked array."""
    if not field.optional:
        return conform(name, field, value, place)
    if value is None:
        return None
    if not isinstance(value, np.ma.MaskedArray):
        return conform(name, field, value, place)
    hidden = np.ma.getmaskarray(value)
    if hidden.size and hidden.all():
        return None
    if field.optional != "entries":
        return conform(name, field, value if hidden.any() else np.asarray(value), place)
    return np.ma.MaskedArray(conform(name, field, value.filled(0), place), hidden)


def conform(name: str, field: Field, value: Given, place: str) -> Array | bytes:
    """Return one value as a C-contiguous array of the field's dtype, or as bytes that are already encoded.

    The result may be the caller's own array. A ragged value keeps its own number of rows.
    """
    try:
        if isinstance(value, _BYTES) and is_media(field):
            data = bytes(value)
            codec_for(field).check(data)
            return data
        array = _as_array(field, value)
        if field.ragged and array.shape == (0,):
            array = array.reshape(0, *field.shape[1:])
        if not _fits(field, array.shape):
            got = f"{array.dtype.name}{list(array.shape)}"
            raise ValueError(f"got {got}; {_shape_remedy(field, array.shape)}")
        return _cast(field, array)
    except ValueError as error:
        raise SignatureError(f"{place}: {name!r} must be {describe(field)}, {error}") from None


def conform_steps(name: str, field: Field, values: Given, place: str) -> Array | list[Array | bytes | None]:
    """Return an episode's values of one field: as one array where they make one, else one by one."""
    may_have_gaps = bool(field.optional) and type(values) is not np.ndarray
    if not field.ragged and not may_have_gaps and (is_mapped(field) or isinstance(values, np.ndarray)):
        try:
            array = _as_array(field, values)
            stored = _cast(field, array) if array.shape[1:] == field.shape else None
        except ValueError:
            stored = None  # The loop below finds the step.
        if stored is not None:
            check_steps(name, field, array, stored, place)
            return stored
    narrowing = Narrowing({name: field})
    steps = []
    for number, value in enumerate(values):
        step_place = f"{place}, step {number}"
        steps.append(conform_or_none(name, field, value, step_place))
        narrowing.check({name: value}, {name: steps[-1]}, step_place)
    return steps


def count_steps(steps: Mapping[str, Given], place: str) -> int:
    """Return the number of values that each field has, or raise if they differ or there are none."""
    lengths = {}
    for name, values in steps.items():
        if isinstance(values, (str, *_BYTES)) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
            raise SignatureError(
                f"{place}: {name!r} must hold one value for each step, got a single {type(values).__name__}; "
                "repeat it, or make it a per-episode field"
            )
        lengths[name] = len(values)
    if len(set(lengths.values())) > 1:
        by_length = {length: name for name, length in reversed(lengths.items())}
        found = ", ".join(f"{name!r} has {length}" for length, name in sorted(by_length.items()))
        raise SignatureError(
            f"{place}: every field must have the same length, but {found} steps; "
            "an observation after the last action goes in final="
        )
    length = max(lengths.values(), default=0)
    if not length:
        raise SignatureError(f"{place} is empty; an episode needs at least one step")
    return length


def _as_array(field: Field, value: Given) -> Array:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    if isinstance(value, np.number):
        return np.asarray(value)
    if value is None:
        remedy = "leave that reading out" if field.stream else "declare the field with optional=True"
        raise ValueError(f"got None; for a value that can be missing, {remedy}")
    if isinstance(value, _BYTES):
        raise ValueError("got bytes; decode them first (only jpeg, png and video fields take bytes)")
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise ValueError("got a masked array; fill it first")
    try:
        plain = value.tolist() if isinstance(value, np.ndarray) and value.dtype.hasobject else value
        array = np.asarray(plain, object if is_text(field) else None)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"got a {type(value).__name__} that makes no array ({error})") from None
    if isinstance(plain, list | tuple) and array.dtype == np.float64 and (abs(array) >= 2.0**53).any():
        return _unrounded(field, np.array(plain, object), array)
    return array


def _unrounded(field: Field, exact: Array, floats: Array) -> Array:
    """NumPy rounds a list's large integers if it also holds a float, or both signed and unsigned ones."""
    numbers = [np.asarray(number).item() for number in exact.flat]
    pairs = zip(numbers, floats.reshape(-1).tolist())
    rounded = [number for number, as_float in pairs if isinstance(number, int) and number != as_float]
    if not rounded:
        return floats
    with contextlib.suppress(OverflowError, ValueError):
        whole = list(map(int, numbers))
        if field.dtype.kind in "iu" and whole == numbers:
            return np.array(whole, field.dtype).reshape(exact.shape)
    raise ValueError(f"got {rounded[0]} in a list that {field.dtype.name} cannot hold; give an array, or a wider dtype")


def _fits(field: Field, shape: tuple[int, ...]) -> bool:
    if not field.ragged:
        return shape == field.shape
    return len(shape) == len(field.shape) and shape[1:] == field.shape[1:] and shape[0] <= field.shape[0]


def _shape_remedy(field: Field, got: tuple[int, ...]) -> str:
    want = field.shape
    if field.ragged and got == want[1:]:
        return f"reshape a single row to {(1, *got)}"
    if field.ragged and got[1:] == want[1:]:
        return f"it has more than {want[0]} rows: declare a larger first axis"
    if len(got) == 3 and (*got[1:], got[0]) == want:
        return "move the channels last"
    if [edge for edge in got if edge != 1] == [edge for edge in want if edge != 1]:
        return f"reshape it from {got} to {want}"
    if got[1:] == want and not field.per_episode:
        return (
            f"it looks like a chunk {got} of steps of shape {want}: store single steps and sample chunks "
            f"(es.Windows, or action_horizon=), or declare it ragged: Field({got}, {field.dtype.name!r}, ragged=True)"
        )
    if got and got[1:] == want[1:]:
        return f"give shape {want}, not {got}; if its length varies, declare it with ragged=True"
    return f"give shape {want}, not {got}, or change the signature"


def _cast(field: Field, array: Array) -> Array:
    """Return the array in the field's dtype, or raise ValueError if a value would change its meaning."""
    want = field.dtype
    kind = array.dtype.kind
    if is_text(field):
        texts = array.astype(object)
        for text in texts.flat:
            check_text(text)
        return texts
    if array.dtype == want or not array.size:
        return np.asarray(array if array.size else np.empty(array.shape, want), order="C")
    if kind not in "biuf" and not kind == want.kind == "c":
        raise ValueError(f"got {array.flat[0]!r:.60} ({array.dtype.name}); convert it to plain numbers")
    with np.errstate(all="ignore"):
        cast = array.astype(want, order="C")
        if kind in "fc" and want.kind in "fc":
            changed = np.isinf(cast) & ~np.isinf(array)
        else:
            # The second test catches a wrap-around, such as -1 to 255, that casting back would undo.
            changed = (cast.real.astype(array.dtype) != array) | ((cast.real < 0) != (array < 0))
    if changed.any():
        raise ValueError(
            f"got the {array.dtype.name} value {array[changed][0]}, which {want.name} cannot hold; "
            "convert it yourself, or declare a wider dtype"
        )
    return cast


def pad(field: Field, values: Sequence[Array | None]) -> tuple[Array, Array]:
    """Return ragged values as zero-padded blocks, and their lengths. One that is missing has no rows."""
    blocks = np.full((len(values), *field.shape), "" if is_text(field) else 0, memory_dtype(field))
    for block, value in zip(blocks, values):
        if value is not None:
            block[: len(value)] = value
    return blocks, np.array([0 if value is None else len(value) for value in values], np.int32)


def infer(steps: Mapping[str, Given], values: Mapping[str, Given], final: Collection[str], place: str) -> Signature:
    """Return lossless fields for an episode, from each field's sequence of values."""
    columns = [*steps.items(), *((name, [value]) for name, value in values.items())]
    fields = {}
    for name, column in columns:
        try:
            first = np.asarray(column[0])
            dtype = first.dtype
            if dtype.hasobject and all(isinstance(text, str) for text in first.flat):
                dtype = np.dtype(str)
            elif dtype.kind in "biuf" and not hasattr(column, "dtype"):
                dtype = np.result_type(*{np.asarray(value).dtype for value in column})
            observation = True if name in final else None  # Else its name decides.
            fields[name] = Field(first.shape, dtype, per_episode=name in values, observation=observation)
        except (ValueError, TypeError, RuntimeError, LookupError) as error:
            raise SignatureError(f"{place}: cannot infer a field for {name!r} ({error}); give a signature") from None
    return fields
