"""A checked and encoded episode on its way into a store."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.rows import StoredRows, checksum
from episodestore.codecs import codec_for
from episodestore.codecs.base import Chunk, Encoder
from episodestore.errors import SignatureError
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field, is_mapped
from episodestore.fields.signature import Signature, flatten
from episodestore.io import threads
from episodestore.storage import table
from episodestore.storage.conform import check_names, conform, conform_or_none, pad, step_names
from episodestore.storage.names import (
    array_of,
    field_name,
    fields_that_may_be_missing,
    lengths_of,
    payload_arrays,
    present_of,
)
from episodestore.storage.table import Portion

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
    #: For each field that may be missing and is not. Their `start` is left open.
    portions: dict[str, Portion] = dataclasses.field(default_factory=dict)


class Rereadable:
    """Parts that are too large to hold. Each pass over them calls `read` again."""

    def __init__(self, read: Callable[[], Iterable[Part]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Part]:
        return iter(self._read())


def digest_of(arrays: Iterable[str], checksums: Sequence[int]) -> int:
    """Return a hash of which field of an episode holds what.

    It depends neither on the order of the fields, nor on those that the episode lacks, whose checksums are all 0.
    """
    pairs = sorted(zip(arrays, checksums))
    if 0 in checksums:
        optional = fields_that_may_be_missing(array for array, _ in pairs)
        pairs = [(array, crc) for array, crc in pairs if crc or field_name(array) not in optional]
    content = json.dumps(pairs)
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


class RowEncoder:
    """Encodes one episode's rows of a field, in order. After a row that is missing, a video goes on from a keyframe."""

    def __init__(self, field: Field) -> None:
        self._codec = codec_for(field)
        self._encode: Encoder | None = None

    def __call__(self, value: Array | bytes | None) -> Chunk | None:
        if value is None:
            self._encode = None
            return None
        if not self._codec.sequential:
            return self._codec.encode(value)
        self._encode = self._encode or self._codec.encoder()
        return self._encode(value)


def encode(
    name: str, field: Field, values: Array | Sequence[Any], place: str, encoder: RowEncoder | None = None
) -> list[Part]:
    """Return conformed values as stored rows. Pass an `encoder` to continue a video from earlier rows."""
    parts: list[Part] = []
    if field.optional and not field.per_episode:
        parts.append((present_of(name), presence(field, values)))
    if field.ragged:
        values, lengths = pad(field, list(values))
        parts.append((lengths_of(name), lengths))
    try:
        parts.append((array_of(name, field), to_rows(field, values, encoder)))
    except ValueError as error:
        raise SignatureError(f"{place}: {name!r} cannot be stored as {field.codec}: {error}") from None
    return parts


def presence(field: Field, values: Array | Sequence[Any]) -> Array:
    """Return which of an optional field's conformed values are there, or which of their entries."""
    shape = field.shape if field.optional == "entries" else ()
    present = np.ones((len(values), *shape), bool)
    for row, value in enumerate(() if isinstance(values, np.ndarray) else values):
        if value is None:
            present[row] = False
        elif isinstance(value, np.ma.MaskedArray):
            present[row] = ~np.ma.getmaskarray(value)
    return present


def to_rows(field: Field, values: Array | Sequence[Any], encoder: RowEncoder | None) -> StoredRows:
    """Return values of the field's whole shape as its array stores them, with filler for None."""
    if field.optional == "entries":
        values = [None if value is None else np.asarray(value) for value in values]
    if is_mapped(field):
        if isinstance(values, np.ndarray):
            return values
        if field.optional:
            values = [np.zeros(field.shape, field.dtype) if value is None else value for value in values]
        rows: Array = values[0][None] if len(values) == 1 else np.stack(values)
        return rows
    codec = codec_for(field)
    encode_one = encoder or RowEncoder(field)
    chunks: list[Chunk | None] = [None] * len(values)

    def fill(row: int) -> None:
        chunks[row] = encode_one(values[row, ...] if isinstance(values, np.ndarray) else values[row])

    if codec.heavy and not codec.sequential:
        threads.each(fill, range(len(values)))
    else:
        for row in range(len(values)):
            fill(row)
    return chunks


def add_portions(draft: Draft, in_steps: Collection[str], singles: Mapping[str, object]) -> None:
    """Give the draft a portion of each optional field that some step has, or its values or final observation do."""
    for name, field in draft.signature.items():
        if not field.optional or name == CLOCK or (name not in in_steps and singles.get(name) is None):
            continue
        rows = 1 if field.per_episode else draft.length + bool(draft.final and field.observation)
        draft.portions[name] = Portion(length=rows)


def last_parts(draft: Draft, values: Mapping[str, object], final: Mapping[str, object], place: str) -> list[Part]:
    """Check and encode the per-episode values and the final observation, once the draft has its portions."""
    parts = value_parts(draft.signature, values, place)
    if draft.final:
        parts += final_parts(draft.signature, final, place, having=draft.portions)
    return parts


def final_names(signature: Signature) -> list[str]:
    """Return the fields that `final` has. A stream's final value is one of its readings."""
    return [name for name in step_names(signature) if signature[name].observation]


def final_parts(
    signature: Signature, final: Mapping[str, object], place: str, having: Collection[str] = ()
) -> list[Part]:
    """Check and encode the final value of each observation field, but for optional ones that are not in `having`."""
    wanted = final_names(signature)
    check_names(final, wanted, signature, f"{place}: final")
    stored = [name for name in wanted if name in having or not signature[name].optional]
    return _one_row_each(signature, stored, final, f"{place}: final")


def value_parts(signature: Signature, values: Mapping[str, object], place: str) -> list[Part]:
    """Check and encode the value of each per-episode field, but for optional ones that have none."""
    wanted = [name for name, field in signature.items() if field.per_episode]
    check_names(values, wanted, signature, f"{place}: values")
    stored = [name for name in wanted if values.get(name) is not None or not signature[name].optional]
    return _one_row_each(signature, stored, values, f"{place}: values")


def _one_row_each(signature: Signature, names: list[str], given: Mapping[str, object], place: str) -> list[Part]:
    parts = []
    for name in names:
        field = signature[name]
        check = conform if field.per_episode else conform_or_none
        parts += encode(name, field, [check(name, field, given.get(name), place)], place)
    return parts


def flatten_final(final: object, signature: Signature, place: str) -> dict[str, Any]:
    """Return `final` by field name. It may be the observation as an env gives it: a bare value, or without "obs/"."""
    if final is None:
        return {}
    names = set(final_names(signature))
    if not isinstance(final, Mapping):
        if len(names) != 1:
            raise SignatureError(f"{place}: final must be a dict from each observation field to its value")
        return {names.pop(): final}
    flat = flatten(final)
    parents = {name.partition("/")[0] for name in names}
    if len(parents) != 1 or flat.keys() <= names:
        return flat
    nested = flatten({parents.pop(): flat})
    needed = {name for name in names if not signature[name].optional}
    return nested if needed <= nested.keys() <= names else flat
