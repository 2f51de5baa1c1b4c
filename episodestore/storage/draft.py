"""A checked and encoded episode on its way into a store."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays.layout import Rows
from episodestore.codecs import codec_for
from episodestore.codecs.base import Chunk, Encoder
from episodestore.errors import SignatureError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io import threads
from episodestore.storage import table
from episodestore.storage.commit import array_of
from episodestore.storage.conform import (
    attrs_to_json,
    check_names,
    conform,
    conform_steps,
    count_steps,
    infer,
    label,
    pad,
)

#: An array's name and some of its rows. An array's parts come in order, and make up its extent.
Part = tuple[str, Rows]


@dataclasses.dataclass
class Draft:
    signature: Signature
    parts: Iterable[Part]
    length: int
    final: bool = False
    ending: int = table.UNFINISHED
    task: str = ""
    key: str | None = None
    attrs: str | None = None
    lead: int = 0
    digest: int | None = None
    origin: int = 0


def ending_of(terminated: Any, truncated: Any, place: str) -> int:
    for flag in (terminated, truncated):
        if np.asarray(flag).size != 1 or np.asarray(flag).item() not in (0, 1):
            raise SignatureError(f"{place}: terminated and truncated are each one bool, got {flag!r:.60}")
    return table.TERMINATED if terminated else table.TRUNCATED if truncated else table.UNFINISHED


def encode(
    name: str, field: Field, values: Array | Sequence[Any], place: str, encoder: Encoder | None = None
) -> list[Part]:
    """Return conformed values as stored rows. Pass an `encoder` to continue a video from earlier rows."""
    parts: list[Part] = []
    if field.ragged:
        values, lengths = pad(field, list(values))
        parts.append((f"lengths/{name}", lengths))
    try:
        return [*parts, (array_of(name, field), to_rows(field, values, encoder))]
    except ValueError as error:
        raise SignatureError(f"{place}: {name!r} cannot be stored as {field.codec}: {error}") from None


def to_rows(field: Field, values: Array | Sequence[Any], encoder: Encoder | None) -> Rows:
    if field.codec == "raw":
        return values if isinstance(values, np.ndarray) else values[0][None] if len(values) == 1 else np.stack(values)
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


def single_parts(signature: Signature, given: Mapping[str, Any], kind: str, place: str) -> list[Part]:
    """Check and encode the one row of each field that `kind`, "final" or "values", must hold."""
    wanted = [name for name, f in signature.items() if (f.observation if kind == "final" else f.per_episode)]
    place = f"{place}: {kind}"
    check_names(given, wanted, signature, place)
    parts = []
    for name in wanted:
        parts += encode(name, signature[name], [conform(name, signature[name], given[name], place)], place)
    return parts


def flatten_final(final: Any, signature: Signature, place: str) -> dict[str, Any]:
    """Return `final` by field name. It may be the observation as an env gives it: a bare value, or without "obs/"."""
    if final is None:
        return {}
    names = [name for name, field in signature.items() if field.observation]
    if isinstance(final, Mapping):
        flat, parents = flatten(final), {name.partition("/")[0] for name in names}
        if len(parents) == 1 and flat.keys() != set(names):
            nested = flatten({parents.pop(): flat})
            return nested if nested.keys() == set(names) else flat
        return flat
    if len(names) != 1:
        raise SignatureError(f"{place}: final must be a dict from each observation field to its value")
    return {names[0]: final}


def whole_episode(
    signature: Signature,
    place: str,
    /,
    steps: Mapping[str, Any],
    *,
    final: Any = None,
    values: Mapping[str, Any] | None = None,
    task: str | None = None,
    key: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    terminated: bool = False,
    truncated: bool = False,
) -> Draft:
    """Check and encode `add_episode`'s arguments. Raw parts may be the caller's own arrays."""
    steps, values = flatten(steps), flatten({} if values is None else values)
    if signature:
        wanted = [name for name, field in signature.items() if not field.per_episode]
        check_names(steps, wanted, signature, place)
    length = count_steps(steps, place)
    if not signature:
        signature = resolve(infer(steps, values, flatten(final) if isinstance(final, Mapping) else (), place))
        check_names(steps, [name for name in steps if name not in values], signature, place)
    final = flatten_final(final, signature, place)
    draft = Draft(signature, [], length, bool(final), ending_of(terminated, truncated, place))
    draft.task = label("" if task is None else task, f"{place}: the task")
    draft.key, draft.attrs = key, attrs_to_json(attrs, place)
    checked = {name: conform_steps(name, signature[name], column, place) for name, column in steps.items()}
    last = single_parts(signature, values, "values", place)
    if final:
        last += single_parts(signature, final, "final", place)
    parts: list[Part] = []

    def encode_steps(name: str) -> None:
        parts.extend(encode(name, signature[name], checked[name], place))

    # A video is encoded in order, so the way to use several cores is one camera each.
    threads.each(encode_steps, [name for name in steps if signature[name].codec == "video"])
    for name in steps:
        if signature[name].codec != "video":
            encode_steps(name)
    draft.parts = parts + last
    return draft
