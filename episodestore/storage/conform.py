"""Checking a caller's values against the signature, and inferring a signature from them."""

import contextlib
import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.codecs.text import MAX_TEXT_BYTES
from episodestore.errors import SignatureError
from episodestore.fields.field import MEDIA_CODECS, Field, describe, is_text, memory_dtype
from episodestore.fields.signature import Signature
from episodestore.storage.narrowing import Narrowing, check_steps
from episodestore.wording import listing

MAX_ATTRS_NESTING = 32
_BYTES = (bytes, bytearray, memoryview)


def check_names(given: Collection[str], wanted: Collection[str], signature: Signature, what: str) -> None:
    """Raise unless exactly the wanted fields are given in `what`, such as "episode 3: final"."""
    if missing := [name for name in wanted if name not in given]:
        unknown = [name for name in given if name not in signature]
        hint = f", and has {listing(unknown)}, unknown to the signature" if unknown else ""
        raise SignatureError(f"{what} lacks {listing(missing)}{hint}; give all of {listing(wanted)}")
    for name in given if len(given) > len(wanted) else ():
        if name not in signature:
            remedy = f"the fields are {listing(signature)}; leave it out, or use writer.add_field"
            raise SignatureError(f"{what} has the unknown field {name!r}; {remedy}")
        if name not in wanted:
            kind = "per-episode; give it in values=" if signature[name].per_episode else "a field of the steps"
            if what.endswith("final") and not signature[name].per_episode:
                kind = "not an observation; leave it out, or declare it with observation=True"
            raise SignatureError(f"{what} has {name!r}, which is {kind}")


def conform(name: str, field: Field, value: Any, place: str) -> Array | bytes:
    """Return one value as a C-contiguous array of the field's dtype, or as bytes that are already encoded.

    The result may be the caller's own array. A ragged value keeps its own number of rows.
    """
    try:
        if isinstance(value, _BYTES) and field.codec in MEDIA_CODECS:
            codec_for(field).check(data := bytes(value))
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


def conform_steps(name: str, field: Field, values: Any, place: str) -> Array | list[Array | bytes]:
    """Return an episode's values of one field: as one array where they make one, else one by one."""
    if not field.ragged and (field.codec == "raw" or isinstance(values, np.ndarray)):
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
        steps.append(conform(name, field, value, step_place))
        narrowing.check({name: value}, {name: steps[-1]}, step_place)
    return steps


def count_steps(steps: Mapping[str, Any], place: str) -> int:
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
    if not (length := max(lengths.values(), default=0)):
        raise SignatureError(f"{place} is empty; an episode needs at least one step")
    return length


def _as_array(field: Field, value: Any) -> Array:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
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
    if not (rounded := [a for a, b in zip(numbers, floats.reshape(-1).tolist()) if isinstance(a, int) and a != b]):
        return floats
    with contextlib.suppress(OverflowError, ValueError):
        if field.dtype.kind in "iu" and (whole := list(map(int, numbers))) == numbers:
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
    want, kind = field.dtype, array.dtype.kind
    if is_text(field):
        texts = array.astype(object)
        for text in texts.flat:
            if not isinstance(text, str):
                raise ValueError(f"got {text!r:.60}; convert it with str()")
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


def check_text(text: str) -> None:
    """Raise ValueError unless the text can be stored."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError(f"got {text!r:.60}, which is not valid Unicode") from None
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"got {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}; keep large data in a field")


def pad(field: Field, values: list[Any]) -> tuple[Array, Array]:
    """Return ragged values as zero-padded blocks, and their lengths."""
    blocks = np.full((len(values), *field.shape), "" if is_text(field) else 0, memory_dtype(field))
    for block, value in zip(blocks, values):
        block[: len(value)] = value
    return blocks, np.array([len(value) for value in values], np.int32)


def infer(steps: Mapping[str, Any], values: Mapping[str, Any], final: Collection[str], place: str) -> Signature:
    """Return lossless fields for an episode, from each field's sequence of values."""
    fields = {}
    for name, column in (*steps.items(), *((name, [value]) for name, value in values.items())):
        try:
            first = np.asarray(column[0])
            dtype = first.dtype
            if dtype.hasobject and all(isinstance(text, str) for text in first.flat):
                dtype = np.dtype(str)
            elif dtype.kind in "biuf" and not hasattr(column, "dtype"):
                dtype = np.result_type(*{np.asarray(value).dtype for value in column})
            observation = name in final or None
            fields[name] = Field(first.shape, dtype, per_episode=name in values, observation=observation)
        except (ValueError, TypeError, RuntimeError, LookupError) as error:
            raise SignatureError(f"{place}: cannot infer a field for {name!r} ({error}); give a signature") from None
    return fields


def label(text: Any, what: str) -> str:
    """Return a task or a key, checked."""
    try:
        if not isinstance(text, str):
            raise ValueError(f"got {text!r:.60}; convert it with str()")
        check_text(text)
    except ValueError as error:
        raise SignatureError(f"{what} must be text, {error}") from None
    return str(text)


def attrs_to_json(attrs: Mapping[str, Any] | None, place: str) -> str | None:
    """Return attrs as JSON, or None if there are none. NumPy values become plain ones."""

    def plain(value: Any, depth: int) -> Any:
        if depth > MAX_ATTRS_NESTING:
            raise ValueError(f"they nest more than {MAX_ATTRS_NESTING} levels deep")
        if hasattr(value, "tolist"):  # Arrays, NumPy's scalars and tensors.
            value = value.tolist()
        if isinstance(value, Mapping):
            if wrong := [key for key in value if not isinstance(key, str)]:
                raise ValueError(f"the name {wrong[0]!r} is not a string")
            return {key: plain(item, depth + 1) for key, item in value.items()}
        return [plain(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value

    if attrs is None:
        return None
    try:
        if not isinstance(attrs, Mapping):
            raise ValueError(f"got a {type(attrs).__name__}")
        check_text(text := json.dumps(plain(attrs, 0), ensure_ascii=False))
    except (ValueError, TypeError) as error:
        raise SignatureError(f"{place}: attrs must be a dict of numbers, text, lists and dicts: {error}") from None
    return text if attrs else None
