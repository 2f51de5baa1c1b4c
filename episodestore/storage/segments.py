"""Labels on ranges of an episode's steps.

They are stored in the episode's attrs, under a key that users cannot give and never see. So they follow the episode
through every copy, and through its history, at no cost to a recorder.
"""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from episodestore.aliases import Attrs
from episodestore.errors import SignatureError
from episodestore.fields.field import Field, describe, is_text, may_be_missing
from episodestore.fields.signature import Signature, resolve
from episodestore.storage.labels import SEGMENTS_KEY, attrs_to_json, check_text


class Segment(NamedTuple):
    """The steps from `start` to `stop - 1`, and their label."""

    start: int
    stop: int
    label: str


#: By the label's name, such as "subtask": segments in order, none of which overlap.
Segments = dict[str, list[Segment]]


def holds_step_text(field: Field) -> bool:
    return is_text(field) and not field.shape and not field.per_episode


def takes_labels(field: Field) -> bool:
    """Say whether labels can override a field: it has one text for each step, and never lacks it."""
    return holds_step_text(field) and not may_be_missing(field)


def check_label_name(signature: Signature, name: str) -> None:
    """Raise unless steps can be labelled under this name: a new one that could be a field's, or a text field's."""
    field = signature.get(name)
    if field is None:
        resolve(signature | {name: Field((), "str")})
    elif not takes_labels(field):
        raise SignatureError(
            f"{name!r} is a field of {describe(field)}, and labels can override only a text that every step has; "
            "choose another name, or use update_field"
        )


def clashing(signature: Signature, names: Iterable[str]) -> list[str]:
    """Return those of the names that labels could not have beside these fields."""
    found = []
    for name in names:
        try:
            check_label_name(signature, name)
        except SignatureError:
            found.append(name)
    return found


def parse_attrs(text: str | None) -> tuple[Attrs, Segments]:
    """Return the attrs and the segments in an episode's stored text."""
    attrs = dict(json.loads(text or "{}"))
    stored = attrs.pop(SEGMENTS_KEY, {})
    return attrs, {name: [Segment(*segment) for segment in segments] for name, segments in stored.items()}


def attrs_text(attrs: Mapping[str, object], segments: Segments, place: str) -> str | None:
    """Return the text that stores an episode's attrs and segments, or None if it has neither."""
    text = attrs_to_json(attrs, place)
    labelled = {name: found for name, found in segments.items() if found}
    if not labelled:
        return text
    text = json.dumps(json.loads(text or "{}") | {SEGMENTS_KEY: labelled}, ensure_ascii=False)
    try:
        check_text(text)
    except ValueError as error:
        raise SignatureError(f"{place}: its labels cannot be stored: {error}") from None
    return text


def label_names(text: str | None) -> list[str]:
    """Return the names of the labels in an episode's stored text."""
    if text is None or SEGMENTS_KEY not in text:
        return []
    return list(parse_attrs(text)[1])


def overlaid(segments: list[Segment], start: int, stop: int, label: str | None) -> list[Segment]:
    """Return the segments with another label on these steps, or with none. Neighbours with one label become one."""
    before = [old._replace(stop=min(old.stop, start)) for old in segments if old.start < start]
    after = [old._replace(start=max(old.start, stop)) for old in segments if old.stop > stop]
    if not label:
        return before + after
    if before and (before[-1].stop, before[-1].label) == (start, label):
        start = before.pop().start
    if after and (after[0].start, after[0].label) == (stop, label):
        stop = after.pop(0).stop
    return [*before, Segment(start=start, stop=stop, label=label), *after]


def within(segments: Segments, steps: range) -> Segments:
    """Return the segments of an episode that has only these of the steps."""
    kept: Segments = {}
    for name, found in segments.items():
        kept[name] = [
            old._replace(start=max(old.start, steps.start) - steps.start, stop=min(old.stop, steps.stop) - steps.start)
            for old in found
            if old.start < steps.stop and old.stop > steps.start
        ]
    return kept
