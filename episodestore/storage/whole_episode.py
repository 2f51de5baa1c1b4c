"""The arguments of `Writer.add_episode` as a draft."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from episodestore.aliases import Array
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import with_clock
from episodestore.fields.field import is_sequential
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io import threads
from episodestore.storage.conform import Given, check_names, conform_steps, count_steps, infer, step_names
from episodestore.storage.draft import (
    Draft,
    IfStored,
    Part,
    add_portions,
    encode,
    ending_of,
    flatten_final,
    last_parts,
)
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.readings import Timeline, checked_step_times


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
    times: object = None,
    times_ns: object = None,
    streams: Mapping[str, object] | None = None,
) -> Draft:
    """Check and encode `add_episode`'s arguments, inferring a signature if there is none.

    Raw parts may be the caller's own arrays.
    """
    if if_stored not in ("compare", "skip"):
        raise UsageError(f"if_stored is 'compare' or 'skip', got {if_stored!r:.60}")
    if times is not None and times_ns is not None:
        raise SignatureError(f"{place}: give times= or times_ns=, not both")
    step_times = times_ns if times is None else times
    steps = _given_steps(signature, steps, place)
    values = {} if values is None else flatten(values)
    streams = {} if streams is None else flatten(streams)
    length = count_steps(steps if steps or step_times is None else {"times": step_times}, place)
    signature = signature or _inferred(steps, values, final, streams, place)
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
    checked = {name: column for name, column in checked.items() if not _is_absent(signature, name, column)}
    add_portions(draft, checked, values | flat_final)
    only_final = [name for name in draft.portions if name not in checked and name not in values]
    checked |= {name: [None] * length for name in only_final}
    parts = last_parts(draft, values, flat_final, place)
    if step_times is not None:
        parts += _timed_parts(draft, step_times, streams, in_seconds=times is not None, place=place)
    elif streams:
        raise SignatureError(f"{place}: streams are lined up with the steps by time; give times= or times_ns= too")
    draft.parts = _step_parts(signature, checked, place) + parts
    return draft


def _given_steps(signature: Signature, steps: object, place: str) -> dict[str, Given]:
    """Return the steps by flat name, without the optional fields that are given as None."""
    if not isinstance(steps, Mapping):
        raise SignatureError(
            f"{place}: expected a dict from field name to T values, got {type(steps).__name__}; "
            "to give one step at a time, use writer.episode()"
        )
    flat = flatten(steps)
    if not signature:
        return flat
    check_names(flat, step_names(signature), signature, place)
    return {name: column for name, column in flat.items() if column is not None or not signature[name].optional}


def _inferred(
    steps: Mapping[str, Given], values: Mapping[str, Given], final: object, streams: Mapping[str, Given], place: str
) -> Signature:
    fields = infer(steps, values, flatten(final) if isinstance(final, Mapping) else (), place)
    readings = {name: pair[-1] if isinstance(pair, tuple | list) and pair else pair for name, pair in streams.items()}
    for name, field in infer(readings, {}, (), place).items():
        fields[name] = dataclasses.replace(field, stream=True)
    signature = resolve(fields)
    check_names(steps, step_names(signature), signature, place)
    return signature


def _is_absent(signature: Signature, name: str, column: Array | Sequence[Any]) -> bool:
    return bool(signature[name].optional) and all(value is None for value in column)


def _timed_parts(
    draft: Draft, step_times: object, streams: Mapping[str, object], *, in_seconds: bool, place: str
) -> list[Part]:
    signature = draft.signature
    check_names(streams, [name for name, field in signature.items() if field.stream], signature, f"{place}: streams")
    timeline = Timeline(draft, checked_step_times(step_times, in_seconds=in_seconds, draft=draft, place=place))
    draft.signature = with_clock(signature)
    parts = timeline.step_parts()
    for name, given in streams.items():
        parts += timeline.given_parts(name, given, in_seconds=in_seconds, place=place)
    return parts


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
