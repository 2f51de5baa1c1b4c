"""A checked and encoded episode on its way into a store."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.rows import StoredRows, checksum
from episodestore.codecs import codec_for
from episodestore.codecs.base import Chunk, Encoder
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import Field, is_mapped, is_sequential
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io import threads
from episodestore.storage import table
from episodestore.storage.conform import check_names, conform, conform_steps, count_steps, infer, pad
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.names import array_of, lengths_of, payload_arrays

#: An array's name and some of its rows. An array's parts come in order, and make up its extent.
Part = tuple[str, StoredRows]
#: What to do with an episode whose key is stored with other content: raise, pass it over, or keep both.
IfStored = Literal["compare", "skip", "suffix"]


class Earlier(NamedTuple):
    """What an edited episode was. A copy keeps it as a superseded record, so that its source is still recognised."""

    length: int
    digest: int


@dataclasses.dataclass
class Draft:
    """The columns of a `Record` that do not depend on where the episode is put, with text in place of rows."""

    signature: Signature
    parts: Iterable[Part]
    length: int
    final: bool = False
    ending: int = table.UNFINISHED
    task: str = ""
    key: str | None = None
    #: As JSON.
    attrs: str | None = None
    lead: int = 0
    #: A copy's is its source's. Otherwise it follows from the rows.
    digest: int | None = None
    origin: int = 0
    earlier: Sequence[Earlier] = ()
    if_stored: IfStored = "compare"


class Rereadable:
    """Parts that are too large to hold. Each pass over them calls `read` again."""

    def __init__(self, read: Callable[[], Iterable[Part]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Part]:
        return iter(self._read())


def digest_of(arrays: Iterable[str], checksums: Sequence[int]) -> int:
    """Return a hash of which field of an episode holds what. It does not depend on the order of the fields."""
    content = json.dumps(sorted(zip(arrays, checksums)))
    return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=7).digest())


def content_digest(draft: Draft) -> int:
    """Return the digest that the draft would be stored with, which may take a pass over its parts."""
    if draft.digest is not None:
        return draft.digest
    checksums = dict.fromkeys(payload_arrays(draft.signature), 0)
    for array, rows in draft.parts:
        checksums[array] = checksum(rows, checksums[array])
    return digest_of(checksums, list(checksums.values()))


def ending_of(terminated: object, truncated: object, place: str) -> int:
    """Return a position in `table.ENDINGS`. Terminated wins."""
    for flag in (terminated, truncated):
        if np.asarray(flag).size != 1 or np.asarray(flag).item() not in (0, 1):
            raise SignatureError(f"{place}: terminated and truncated are each one bool, got {flag!r:.60}")
    if terminated:
        return table.TERMINATED
    return table.TRUNCATED if truncated else table.UNFINISHED


def encode(
    name: str, field: Field, values: Array | Sequence[Any], place: str, encoder: Encoder | None = None
) -> list[Part]:
    """Return conformed values as stored rows. Pass an `encoder` to continue a video from earlier rows."""
    parts: list[Part] = []
    if field.ragged:
        values, lengths = pad(field, list(values))
        parts.append((lengths_of(name), lengths))
    try:
        parts.append((array_of(name, field), to_rows(field, values, encoder)))
    except ValueError as error:
        raise SignatureError(f"{place}: {name!r} cannot be stored as {field.codec}: {error}") from None
    return parts


def to_rows(field: Field, values: Array | Sequence[Any], encoder: Encoder | None) -> StoredRows:
    """Return values of the field's whole shape as its array stores them."""
    if is_mapped(field):
        if isinstance(values, np.ndarray):
            return values
        rows: Array = values[0][None] if len(values) == 1 else np.stack(values)
        return rows
    codec = codec_for(field)
    encode_one = encoder or codec.encoder()
    chunks: list[Chunk | None] = [None] * len(values)

    def fill(row: int) -> None:
        chunks[row] = encode_one(values[row, ...] if isinstance(values, np.ndarray) else values[row])

    if codec.heavy and not codec.sequential:
        threads.each(fill, range(len(values)))
    else:
        for row in range(len(values)):
            fill(row)
    return chunks


def final_parts(signature: Signature, final: Mapping[str, object], place: str) -> list[Part]:
    """Check and encode the final value of each observation field."""
    wanted = [name for name, field in signature.items() if field.observation]
    return _one_row_each(signature, wanted, final, f"{place}: final")


def value_parts(signature: Signature, values: Mapping[str, object], place: str) -> list[Part]:
    """Check and encode the value of each per-episode field."""
    wanted = [name for name, field in signature.items() if field.per_episode]
    return _one_row_each(signature, wanted, values, f"{place}: values")


def _one_row_each(signature: Signature, wanted: list[str], given: Mapping[str, object], place: str) -> list[Part]:
    check_names(given, wanted, signature, place)
    parts = []
    for name in wanted:
        value = conform(name, signature[name], given[name], place)
        parts += encode(name, signature[name], [value], place)
    return parts


def flatten_final(final: object, signature: Signature, place: str) -> dict[str, Any]:
    """Return `final` by field name. It may be the observation as an env gives it: a bare value, or without "obs/"."""
    if final is None:
        return {}
    names = {name for name, field in signature.items() if field.observation}
    if not isinstance(final, Mapping):
        if len(names) != 1:
            raise SignatureError(f"{place}: final must be a dict from each observation field to its value")
        return {names.pop(): final}
    flat = flatten(final)
    parents = {name.partition("/")[0] for name in names}
    if len(parents) != 1 or flat.keys() == names:
        return flat
    nested = flatten({parents.pop(): flat})
    return nested if nested.keys() == names else flat


def whole_episode(
    signature: Signature,
    place: str,
    /,
    steps: Mapping[str, object],
    *,
    final: object = None,
    values: Mapping[str, object] | None = None,
    task: str | None = None,
    key: str | None = None,
    attrs: Mapping[str, object] | None = None,
    terminated: bool = False,
    truncated: bool = False,
    if_stored: IfStored = "compare",
) -> Draft:
    """Check and encode `add_episode`'s arguments, inferring a signature if there is none.

    Raw parts may be the caller's own arrays.
    """
    if if_stored not in ("compare", "skip"):
        raise UsageError(f"if_stored is 'compare' or 'skip', got {if_stored!r:.60}")
    if not isinstance(steps, Mapping):
        raise SignatureError(
            f"{place}: expected a dict from field name to T values, got {type(steps).__name__}; "
            "to give one step at a time, use writer.episode()"
        )
    steps = flatten(steps)
    values = flatten({} if values is None else values)
    if signature:
        check_names(steps, [name for name, field in signature.items() if not field.per_episode], signature, place)
    length = count_steps(steps, place)
    if not signature:
        observations = flatten(final) if isinstance(final, Mapping) else ()
        signature = resolve(infer(steps, values, observations, place))
        check_names(steps, [name for name in steps if name not in values], signature, place)
    flat_final = flatten_final(final, signature, place)
    draft = Draft(
        signature=signature,
        parts=[],
        length=length,
        final=bool(flat_final),
        ending=ending_of(terminated, truncated, place),
        task=label("" if task is None else task, f"{place}: the task"),
        key=key,
        attrs=attrs_to_json(attrs, place),
        if_stored=if_stored,
    )
    checked = {name: conform_steps(name, signature[name], column, place) for name, column in steps.items()}
    last_parts = value_parts(signature, values, place)
    if flat_final:
        last_parts += final_parts(signature, flat_final, place)
    draft.parts = _step_parts(signature, checked, place) + last_parts
    return draft


def _step_parts(signature: Signature, steps: Mapping[str, Array | Sequence[Any]], place: str) -> list[Part]:
    parts: list[Part] = []

    def encode_field(name: str) -> None:
        parts.extend(encode(name, signature[name], steps[name], place))

    # A video is encoded in order, so the way to use several cores is one camera each.
    threads.each(encode_field, [name for name in steps if is_sequential(signature[name])])
    for name in steps:
        if not is_sequential(signature[name]):
            encode_field(name)
    return parts
